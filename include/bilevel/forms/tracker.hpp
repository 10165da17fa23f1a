#pragma once

#include <algorithm>

#include "bilevel/lower/lower_solver.hpp"

namespace bilevel::detail {

/// F(x, y*(x)) and its gradient, from lower-level solves that are only as exact as a descent needs.
/// Each trial begins at the point that was last kept. A value is NaN where a solve fails.
template <Real T>
class Tracker : public LowerSolver<T> {
 public:
  /// The value at a trial x. An error of `accuracy` will do.
  virtual T follow(ConstRef<T> x, T accuracy) = 0;
  /// Keeps the last trial. Writes the gradient there, and returns the value again.
  virtual T keep(Ref<T> gradient) = 0;
  /// The same for the kept point, solved more exactly, and to `accuracy` at least.
  virtual T refine(T accuracy, Ref<T> gradient) = 0;
  /// The error of the kept value that no trial can lessen, but only `refine`.
  [[nodiscard]] virtual T bias() const { return 0; }

  /// Takes a better reply at the kept x, from which `refine` goes on.
  void adopt(const Vector<T>& point) { kept_ = point; }

  /// The kept point, and the last trial.
  [[nodiscard]] const Vector<T>& point() const { return kept_; }
  [[nodiscard]] const Vector<T>& trial() const { return trial_; }

  Deadline deadline;
  /// If it has entries, the value includes each upper row's violation times its price.
  Vector<T> prices;
  /// Over F's slope, the price of the lower rows' violation at an x where they cannot hold.
  T severity = 10;

 protected:
  /// The oracle must outlive it.
  Tracker(const Oracle<T>& oracle, const Vector<T>& point)
      : o_(oracle), kept_(point), trial_(point), rows_(oracle.upper_row_count) {}

  T upper_value(const Vector<T>& point) {
    T value = o_.upper_value(point);
    if (prices.size() > 0) o_.upper_rows(point, rows_);
    for (Index i = 0; i < prices.size(); ++i)
      value += prices[i] * std::max(o_.upper_miss(i, rows_[i]), T(0));
    return value;
  }

  void upper_gradient(const Vector<T>& point, Vector<T>& out) {
    o_.upper_gradient(point, out);
    if (prices.size() == 0) return;
    o_.upper_rows(point, rows_);
    blas::generate(rows_, [&](Index i) {
      return o_.upper_miss(i, rows_[i]) > 0 ? std::copysign(prices[i], rows_[i]) : T(0);
    });
    o_.add_upper_rows_gradient(point, rows_, out);
  }

  const Oracle<T>& o_;
  Vector<T> kept_, trial_;

 private:
  Vector<T> rows_;
};

}  // namespace bilevel::detail

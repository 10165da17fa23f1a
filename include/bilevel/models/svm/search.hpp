#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

#include "bilevel/models/svm/lower_solver.hpp"

namespace bilevel::detail {

/// An x, the lower level's solution there with a column for each fold, and its validation error.
template <Real T>
struct SvmRefit {
  Vector<T> x{};
  Matrix<T> y{};
  T error = infinity<T>;
  bool solved = false;

  [[nodiscard]] auto weights() const { return y.topRows(y.rows() - 1); }
};

/// What the stages of an SVM's search share: the lower level's solver, and the best point so far.
template <Real T>
struct SvmSearch {
  /// Hears of each iteration, with iP-DCA's violation, step and penalty. It may end the search.
  using Observer = std::function<std::optional<Status>(const SvmRefit<T>& best, T, T, T)>;
  struct Settings {
    T w_max, tolerance;
    int threads;
    Deadline deadline;
  };

  SvmSearch(const SvmFolds<T>& folds, const Settings& given, Observer observer)
      : data(folds),
        settings(given),
        observe(std::move(observer)),
        accuracy(std::min(T(1e-4), given.tolerance / 10)),
        lower(folds, given.threads),
        loosest((given.w_max * folds.scale()).cwiseMin(T(1e8))) {}

  /// Whether fits are so costly that the search spares them. With fewer rows the errors of a rough
  /// fit would not average out, and the validation error may dip twice by chance.
  [[nodiscard]] bool frugal() const { return has_many_features(data) && data.store().rows() > 500; }

  /// For fits that are only compared with each other.
  [[nodiscard]] HingeRequest<T> rough() const {
    const T factor = frugal() ? 500 : has_many_features(data) ? 20 : 1;
    return {.tolerance = factor * accuracy, .deadline = settings.deadline};
  }

  /// For the fits that are returned.
  [[nodiscard]] HingeRequest<T> exact() const {
    return {.tolerance = has_many_features(data) ? T(1e-7) : T(1e-9), .threads = settings.threads};
  }

  /// Bounds far above the best point's weights restrict nothing.
  void tighten_loosest() {
    loosest = loosest.cwiseMin(10 * (1 + max_abs(best.weights())));
    best.x.tail(loosest.size()) = loosest;
  }

  /// The folds' last solutions.
  SvmRefit<T> collect(FoldFits<T>& fits, bool solved) const {
    SvmRefit<T> found{.y = Matrix<T>(data.features() + 1, data.folds()), .solved = solved};
    for (Index t = 0; t < data.folds(); ++t) found.y.col(t) = fits[t].y();
    found.error = SvmValidationError<T>{&data}(found.x, flat(found.y));
    return found;
  }

  SvmRefit<T> refit(const Vector<T>& x, const HingeRequest<T>& request) {
    FoldFits<T>& fits = lower.fits();
    SvmRefit<T> found = collect(fits, fits.solve([&](Index) { return ConstRef<T>(x); }, request));
    found.x = x;
    return found;
  }

  static Eigen::Map<const Vector<T>> flat(const Matrix<T>& y) { return {y.data(), y.size()}; }

  std::optional<Status> report() const { return observe(best, 0, not_a_number<T>, 0); }

  const SvmFolds<T>& data;
  Settings settings;
  Observer observe;
  T accuracy;
  SvmLowerSolver<T> lower;
  Vector<T> loosest;  ///< The bounds that restrict nothing but what `w_max` does.
  SvmRefit<T> best{};
};

}  // namespace bilevel::detail

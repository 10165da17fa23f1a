#pragma once

#include <algorithm>
#include <cmath>

#include "bilevel/convex/saddle_view.hpp"

namespace bilevel::detail {

/// The primal-dual active-set method: Newton's steps with some entries held on their bounds. Each
/// step holds those that crossed a bound, and frees those that no longer press. From near a
/// solution it lands on it exactly, and elsewhere it may be lost.
template <Real T>
class FaceNewton {
 public:
  SaddlePoint<T> point;
  Index changes = 0;         ///< Of the face, by the last step.
  T distance = infinity<T>;  ///< That the variables were asked to move, in local lengths.

  /// Holds the entries whose force on a bound is greater than their gap to it. `keeps_rows` is
  /// for dependent constraints, which no step may take to zero together. They then keep their
  /// values, and the rows are springs, so that their multipliers take the least change.
  void start(const SaddleView<T>& view, const SaddlePoint<T>& from, bool keeps_rows) {
    point = from;
    keeps_rows_ = keeps_rows;
    for (Vector<T>* v : {&stiffness_, &move_, &force_, &kept_}) v->resize(view.size());
    for (Index i = 0; i < view.size(); ++i) {
      const T wish = from.v[i] - from.slope[i] * view.unit[i] * view.unit[i] / view.energy;
      const bool held =
          wish < view.lower[i] || wish > view.upper[i] || view.lower[i] == view.upper[i];
      stiffness_[i] = held ? infinity<T> : when_free(view, i);
      move_[i] =
          held && snaps(view, i) ? std::clamp(wish, view.lower[i], view.upper[i]) - from.v[i] : 0;
      kept_[i] = keeps_rows && !held && i >= view.variables() ? from.slope[i] : 0;
    }
  }

  /// False if there is no factor, or the step leaves the program's domain.
  bool advance(SaddleView<T>& view) {
    if (!view.linearise(point) || !view.factor(stiffness_)) return false;
    predict(view, move_);
    blas::scale(force_, -1, force_);
    view.solve(force_, step_);
    blas::add(step_, 1, move_);
    predict(view, step_);
    changes = 0;
    distance = 0;
    Vector<T>& v = point.v;
    for (Index i = 0; i < view.size(); ++i) {
      if (i < view.variables())
        distance = std::max(distance, std::abs(step_[i]) / local_length(v[i]));
      v[i] += step_[i];
      const T least = view.lower[i], most = view.upper[i];
      if (std::isfinite(stiffness_[i])) {
        const T beyond = std::max(least - v[i], v[i] - most);
        if (beyond > 0) v[i] = std::clamp(v[i], least, most);
        if (beyond > slight * view.unit[i]) stiffness_[i] = infinity<T>, ++changes;
      } else if (least < most) {
        const bool below = v[i] - least < most - v[i];
        if (snaps(view, i)) v[i] = below ? least : most;
        if ((below ? -force_[i] : force_[i]) * view.unit[i] > slight * view.energy)
          stiffness_[i] = when_free(view, i), ++changes;
      }
    }
    blas::fill(move_, 0);
    return view.evaluate(point);
  }

  /// After `start`: whether the point solves an LP as it stands, to rounding. That takes no factor,
  /// which a degenerate vertex may not have. Any other program needs one, to show that it is
  /// convex.
  bool needs_no_step(SaddleView<T>& view) {
    for (Index i = 0; i < view.size(); ++i) {
      if (std::abs(move_[i]) > slight * view.unit[i]) return false;
    }
    step_.resize(view.size());
    return view.fill_system(point) && view.is_flat && holds_to_rounding(view);
  }

  /// Whether each free entry's slope is within the rounding of its own terms. On a singular face
  /// further steps would only follow that noise.
  bool holds_to_rounding(const SaddleView<T>& view) {
    blas::generate(step_, [&](Index i) { return std::abs(point.v[i]) + view.unit[i]; });
    view.system.magnitudes(step_, force_);
    for (Index i = 0; i < view.size(); ++i) {
      if (std::isfinite(stiffness_[i]) && std::abs(point.slope[i]) > slight * force_[i])
        return false;
    }
    return true;
  }

 private:
  static constexpr T slight = 64 * machine_epsilon<T>;
  /// Of a spring, over its natural size. Mere floors under both a row and a variable would lose
  /// every digit.
  static constexpr T give = std::same_as<T, float> ? T(1e-2) : T(1e-5);

  [[nodiscard]] bool snaps(const SaddleView<T>& view, Index i) const {
    return !keeps_rows_ || i >= view.variables();
  }
  [[nodiscard]] T when_free(const SaddleView<T>& view, Index i) const {
    if (!keeps_rows_ || i < view.variables()) return 0;
    return give * view.energy / (view.unit[i] * view.unit[i]);
  }

  /// The slope after a step, to first order.
  void predict(const SaddleView<T>& view, const Vector<T>& step) {
    view.system.multiply(step, force_);
    blas::generate(force_,
                   [&](Index i) { return point.slope[i] - kept_[i] + view.sign(i) * force_[i]; });
  }

  Vector<T> stiffness_, move_, step_, force_, kept_;
  bool keeps_rows_ = false;
};

}  // namespace bilevel::detail

#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>
#include <vector>

#include "bilevel/algebra/line_search.hpp"
#include "bilevel/core/types.hpp"
#include "bilevel/models/cleaning/weighted_gram.hpp"

namespace bilevel::detail {

/// For a cache's key: comparing bytes is several times faster than Eigen's ==.
template <Real T>
bool identical(ConstRef<T> a, ConstRef<T> b) {
  return a.size() == b.size() &&
         std::memcmp(a.data(), b.data(), sizeof(T) * static_cast<std::size_t>(a.size())) == 0;
}

/// f(y) = |w|^2 / 2 + sum_i u_i max{0, 1 - a_i . y}^2 / 2 over some rows of a store, where
/// y = (w, b) and each row carries its label's sign. It is piecewise quadratic, so Newton's method
/// ends once it has found the rows inside the margin.
template <Real T>
class WeightedSvm {
 public:
  /// The store must outlive the SVM.
  WeightedSvm(const RowStore<T>& store, const std::vector<Index>& rows)
      : store_(store),
        rows_(Vector<Index>::Map(rows.data(), std::ssize(rows))),
        hessian_(store, rows),
        weights_(rows_.size()),
        slope_(rows_.size()),
        total_gradient_(store.columns()),
        step_(store.columns()) {
    for (Point& point : points_) {
      point.y.setConstant(store.columns(), not_a_number<T>);
      point.gradient.resize(store.columns());
      point.slack.setZero(size());
    }
  }

  /// One for each row of the store.
  void set_weights(ConstRef<T> weights) {
    for (Index k = 0; k < size(); ++k) weights_[k] = weights[rows_[k]];
    for (Point& point : points_) point.has_gradient = false;
  }

  T value(ConstRef<T> y) {
    const Vector<T>& slack = visit(y).slack;
    return (y.head(features()).squaredNorm() + weights_.dot(slack.cwiseMax(T(0)).cwiseAbs2())) / 2;
  }

  const Vector<T>& gradient(ConstRef<T> y) {
    Point& at = visit(y);
    if (std::exchange(at.has_gradient, true)) return at.gradient;
    at.gradient = y;
    at.gradient[features()] = 0;
    for (Index k = 0; k < size(); ++k) {
      const T pull = weights_[k] * at.slack[k];
      if (pull > 0) store_.add_to(rows_[k], -pull, at.gradient.data());
    }
    return at.gradient;
  }

  /// Adds the derivative in the logarithm of each weight to its row of the store.
  void add_weight_gradient(ConstRef<T> y, Ref<T> by_row) {
    const Vector<T>& slack = visit(y).slack;
    for (Index k = 0; k < size(); ++k) {
      const T hinge = std::max(slack[k], T(0));
      by_row[rows_[k]] += weights_[k] * hinge * hinge / 2;
    }
  }

  /// After a minimisation: about twice the fall that this gradient promises there.
  T decrement(ConstRef<T> gradient) { return hessian_.energy(gradient); }

  /// Minimises f from y, to this relative accuracy in value. False if that fails.
  bool minimise(Ref<T> y, T accuracy) {
    return descend(
        y, [&] { total_gradient_ = gradient(y); }, [&] { return accuracy * value(y); });
  }

  /// The same for f + tilt . y, to a decrement of `enough`.
  bool minimise(Ref<T> y, ConstRef<T> tilt, T enough) {
    return descend(
        y, [&] { total_gradient_ = gradient(y) + tilt; }, [&] { return enough; });
  }

 private:
  struct Point {
    Vector<T> y, gradient;
    Vector<T> slack;  ///< 1 - margin, by position in rows_.
    bool has_gradient = false;
  };

  [[nodiscard]] Index size() const { return rows_.size(); }
  [[nodiscard]] Index features() const { return store_.columns() - 1; }

  /// The last two points are remembered, since the search goes back and forth between two.
  Point& visit(ConstRef<T> y) {
    if (!identical<T>(y, points_[0].y)) {
      std::swap(points_[0], points_[1]);
      if (Point& at = points_[0]; !identical<T>(y, at.y)) {
        at.y = y;
        at.has_gradient = false;
        for (Index k = 0; k < size(); ++k) at.slack[k] = 1 - store_.dot(rows_[k], y.data());
      }
    }
    return points_[0];
  }

  bool descend(Ref<T> y, const auto& update_gradient, const auto& enough) {
    constexpr int most_steps = 200;
    T last = infinity<T>;
    for (int k = 0; k < most_steps; ++k) {
      update_gradient();
      const T size = value(y);
      if (!std::isfinite(size)) return false;
      if (k > 0 && decrement(total_gradient_) <= enough()) return true;
      const T fall = newton_step(y, enough());
      if (!std::isfinite(fall)) return false;
      const bool lost_in_rounding = fall >= last && fall <= machine_epsilon<T> * size;
      if (fall <= enough() || lost_in_rounding) return true;
      last = fall;
    }
    return false;
  }

  /// With an exact line search. Returns the squared Newton decrement, twice the distance in value
  /// from the minimum. The step is rough if that is at most `enough`.
  T newton_step(Ref<T> y, T enough) {
    Point& at = visit(y);
    hessian_.weights() = (at.slack.array() > 0).select(weights_, T(0));
    hessian_.prepare(weights_.mean());
    step_ = -total_gradient_;
    hessian_.solve(step_, enough);
    const T fall = -step_.dot(total_gradient_);
    if (fall > 0) {
      const T length = step_length(at.slack, fall);
      y += length * step_;
      at.y = y;
      at.slack -= length * slope_;
      at.has_gradient = false;
    }
    return fall;
  }

  /// The root of the derivative along the step, which is piecewise linear and rises from
  /// -fall.
  T step_length(const Vector<T>& slacks, T fall) {
    for (Index k = 0; k < size(); ++k) slope_[k] = store_.dot(rows_[k], step_.data());
    const T own_curvature = step_.head(features()).squaredNorm();
    const auto slope = slope_.array();
    const auto slack = slacks.array();
    const auto pull = weights_.array() * slope;
    return minimise_along(
        -fall, infinity<T>, T(1e-2),
        [&](T t, T /*low*/, T /*high*/) {
          // The fall of the hinge, in a form that does not cancel when the step is tiny.
          return t * own_curvature + (pull * ((t * slope).min(slack) - slack.min(T(0)))).sum();
        },
        [&](T t) { return own_curvature + (slack > t * slope).select(pull * slope, T(0)).sum(); });
  }

  const RowStore<T>& store_;
  Vector<Index> rows_;
  WeightedGram<T> hessian_;
  Vector<T> weights_, slope_;  // by position in rows_
  Vector<T> total_gradient_, step_;
  std::array<Point, 2> points_;  // the last first
};

}  // namespace bilevel::detail

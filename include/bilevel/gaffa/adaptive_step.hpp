#pragma once

#include <algorithm>
#include <cmath>

#include "bilevel/core/checks.hpp"
#include "bilevel/gaffa/curvature.hpp"
#include "bilevel/gaffa/state.hpp"
#include "bilevel/lower/scales.hpp"

namespace bilevel {

/// The default step rule. It measures the problem's curvature to choose gamma1, gamma2 and a metric
/// in which F / c + G has curvature about 1, takes its step length from the last two directions,
/// and adds momentum that restarts when the direction opposes it. Rescaling F, f or a row of g
/// leaves its iterates the same.
template <Real T = double>
class AdaptiveStep {
 public:
  /// gamma1 is `smoothing` over the Lagrangian's curvature in y.
  explicit AdaptiveStep(double smoothing = 0.5) : smoothing_(static_cast<T>(smoothing)) {
    detail::require(smoothing > 0 && smoothing < 1,
                    "AdaptiveStep's smoothing must lie between 0 and 1, but is ", smoothing);
  }

  void start(const Oracle<T>& o, GaffaState<T>& s) {
    anchor_.resize(o.size());
    last_direction_.resize(o.size());
    for (Vector<T>* v : {&upper_base_, &upper_change_}) v->resize(o.upper_row_count);
    norms_ = detail::ProblemRowNorms<T>(o);
    longest_ = 2;
    length_ = T(0.5);
    next_measurement_ = 12;
    retreats_ = 0;
    restart(o, s);
  }

  /// Measures the problem again. `state.previous` and `state.direction` serve as scratch space.
  void restart(const Oracle<T>& o, GaffaState<T>& s) {
    measure_y(o, s);
    measure_z(o, s);
    measure_x(o, s);
    s.previous = anchor_ = s.point;
    since_restart_ = 0;
    has_secant_ = false;
  }

  /// True when the curvature is due to be measured again, at ever longer intervals.
  bool wants_restart(const GaffaState<T>& s) {
    if (s.iteration < next_measurement_) return false;
    next_measurement_ = 3 * s.iteration;
    return true;
  }

  bool retreat() {
    length_ /= 4;
    longest_ = std::min(longest_, 2 * length_);
    return ++retreats_ <= 12;
  }

  /// With the step gamma1 this is the fixed-point map of theta*, which contracts by `smoothing`.
  void move_theta(GaffaState<T>& s, Ref<T> gradient) const {
    s.theta = s.y() - s.gamma1 * gradient;
  }

  void move(const Oracle<T>& o, GaffaState<T>& s) {
    const Vector<T>& current = s.previous;
    Vector<T>& next = s.point;
    s.x_metric = 1 / (lower_x_curvature_ + s.upper_curvature / s.penalty);
    if (has_secant_) adapt_length(o, s);
    last_direction_ = s.direction;
    has_secant_ = true;

    o.x(next) = o.x(current) - (length_ * s.x_metric) * o.x(s.direction);
    o.y(next) = o.y(current) - (length_ * s.gamma1) * o.y(s.direction);
    o.z(next) = o.z(current) - length_ * s.gamma2.cwiseProduct(o.z(s.direction));
    o.project_point(next);

    if (product(o, s, current - next, next - anchor_) > 0) since_restart_ = 0;
    const T momentum = static_cast<T>(since_restart_) / static_cast<T>(since_restart_ + 3);
    ++since_restart_;
    anchor_ = next + momentum * (next - anchor_);
    next.swap(anchor_);
    o.project_point(next);

    // theta* and lambda* move nearly as y and z do.
    s.theta += o.y(next) - o.y(current);
    o.project(Block::Y, s.theta);
    if (o.minimax) {
      s.lambda += o.z(next) - o.z(current);
      o.project(Block::Z, s.lambda);
    }
  }

 private:
  /// The inner product of two moves in the inverse of the metric.
  template <class A, class B>
  static T product(const Oracle<T>& o, const GaffaState<T>& s, const A& a, const B& b) {
    return o.x(a).dot(o.x(b)) / s.x_metric + o.y(a).dot(o.y(b)) / s.gamma1 +
           o.z(a).dot(o.z(b).cwiseQuotient(s.gamma2));
  }

  void adapt_length(const Oracle<T>& o, const GaffaState<T>& s) {
    const auto move = s.previous - s.point;
    const auto change = s.direction - last_direction_;
    const T squared_change = o.x(change).squaredNorm() * s.x_metric +
                             o.y(change).squaredNorm() * s.gamma1 +
                             o.z(change).cwiseAbs2().dot(s.gamma2);
    const T squared_move = product(o, s, move, move);
    // Over a move lost in rounding, the change of direction says nothing.
    if (!(squared_move > 0)) return;
    const T secant = T(0.8) * std::sqrt(squared_move / squared_change);
    length_ = std::clamp(secant, length_ / 8, std::min(T(1.3) * length_, longest_));
    longest_ = std::min(T(1.05) * longest_, T(2));
  }

  void measure_y(const Oracle<T>& o, GaffaState<T>& s) {
    const auto x = s.x();
    const auto y = s.y();
    const auto z = s.z();
    auto base = o.y(s.direction);
    auto probe = o.y(s.previous);
    auto change = o.y(anchor_);
    o.gradient_y(x, y, z, base);
    const T curvature = detail::largest_curvature<T>(
        y, base, [&](ConstRef<T> at, Ref<T> out) { o.gradient_y(x, at, z, out); },
        [&](Ref<T> at) { o.project(Block::Y, at); }, probe, change);

    // A linear f has no curvature, and its slope per unit length stands in. That slope is also
    // taken at another x, since it can vanish at the start.
    auto without_rows = o.z(anchor_);
    without_rows = z * T(o.minimax ? 1 : 0);
    o.gradient_y(x, y, without_rows, change);
    T slope = change.norm();
    auto other_x = o.x(s.previous);
    x_distance_ = detail::random_probe<T>(
        x, [&](Ref<T> at) { o.project(Block::X, at); }, other_x);
    o.gradient_y(other_x, y, z, change);
    coupling_ = finite_or_zero((change - base).norm() / x_distance_);
    slope =
        std::max(finite_or_zero(slope), coupling_ * T(detail::neighbourhood) * detail::extent(x));
    const T level = std::max(curvature, slope / detail::extent(y));
    s.gamma1 = smoothing_ / detail::positive_or_one(level);
  }

  void measure_z(const Oracle<T>& o, GaffaState<T>& s) {
    const auto stiffness = [&](const Vector<T>& norms) {
      return (s.gamma1 * norms.cwiseAbs2()).cwiseInverse();
    };
    s.upper_stiffness = stiffness(norms_.upper(o, s.point, anchor_));
    auto base = o.z(s.direction);
    o.gradient_z(s.x(), s.y(), s.z(), base);
    if (!o.minimax) {
      s.gamma2 = stiffness(norms_.lower(o, s.point, anchor_));
      return;
    }
    auto probe = o.z(s.previous);
    auto change = o.z(anchor_);
    const auto project = [&](Ref<T> at) { o.project(Block::Z, at); };
    const T own = detail::largest_curvature<T>(
        s.z(), base, [&](ConstRef<T> at, Ref<T> out) { o.gradient_z(s.x(), s.y(), at, out); },
        project, probe, change);
    // The curvature in z that theta's response gives: gamma1 |d2f / dy dz|^2.
    const T through_y = detail::largest_curvature<T>(
        s.z(), base,
        [&](ConstRef<T> at, Ref<T> out) {
          auto response = o.y(anchor_);
          o.gradient_y(s.x(), s.y(), at, response);
          response = s.y() + s.gamma1 * (response - o.y(s.direction));
          o.gradient_z(s.x(), response, s.z(), out);
        },
        project, probe, change);
    const T slope = finite_or_zero(base.norm()) / detail::extent(s.z());
    const T level = std::max({own / smoothing_, through_y, slope});
    s.gamma2.setConstant(level > 0 ? 1 / level : s.gamma1);
  }

  /// G's curvature in x is that of the squared residuals of the lower level's optimality
  /// conditions.
  void measure_x(const Oracle<T>& o, GaffaState<T>& s) {
    auto other = o.xy(s.previous);  // its x is measure_y's probe
    o.y(other) = s.y();
    auto change = o.z(anchor_);
    o.gradient_z(o.x(other), s.y(), s.z(), change);
    o.upper_rows(s.point, upper_base_);
    o.upper_rows(other, upper_change_);
    const T rows = (change - o.z(s.direction)).cwiseAbs2().dot(s.gamma2) +
                   (upper_change_ - upper_base_).cwiseAbs2().dot(s.upper_stiffness);
    lower_x_curvature_ =
        s.gamma1 * coupling_ * coupling_ + finite_or_zero(rows / (x_distance_ * x_distance_));
  }

  static T finite_or_zero(T value) { return std::isfinite(value) ? value : 0; }

  T smoothing_;
  Vector<T> anchor_;  // the last iterate before momentum
  Vector<T> last_direction_, upper_base_, upper_change_;
  detail::ProblemRowNorms<T> norms_;
  T length_ = 0, longest_ = 0;
  T coupling_ = 0, x_distance_ = 0, lower_x_curvature_ = 0;
  Index since_restart_ = 0, next_measurement_ = 0;
  int retreats_ = 0;
  bool has_secant_ = false;
};

}  // namespace bilevel

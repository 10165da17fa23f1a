#pragma once

#include <algorithm>
#include <cmath>

#include "bilevel/gaffa/curvature.hpp"
#include "bilevel/gaffa/state.hpp"
#include "bilevel/lower/scales.hpp"

namespace bilevel::detail {

/// Measures the problem at the iterate, to choose gamma1, gamma2 and the steps in x and z so that
/// G has curvature about 1 in each block.
template <Real T>
class GapMetric {
 public:
  void resize(const Oracle<T>& o) {
    z_step_.resize(o.nz);
    for (Vector<T>* v : {&upper_base_, &upper_change_}) v->resize(o.upper_row_count);
    norms_ = ProblemRowNorms<T>(o);
    norms_in_y_ = RowNorms<T>(o.minimax ? 0 : o.nz);
  }

  /// gamma1 becomes `smoothing` over the curvature in y, or, where there is little, what moves
  /// theta by `reach` times that share of y's extent. `state.previous`, `state.direction` and
  /// `scratch` are overwritten.
  void measure(const Oracle<T>& o, GaffaState<T>& s, T smoothing, T reach, Vector<T>& scratch) {
    o.gradient_y(s.x(), s.y(), s.z(), o.y(s.direction));
    o.gradient_z(s.x(), s.y(), s.z(), o.z(s.direction));
    s.gamma1 = smoothing / positive_or_one(level_in_y(o, s, reach, scratch));
    s.upper_stiffness = stiffness(s, norms_.upper(o, s.point, scratch));
    if (o.minimax) {
      const T level = level_in_z(o, s, smoothing, scratch);
      s.gamma2.setConstant(level > 0 ? 1 / level : s.gamma1);
      z_step_ = s.gamma2;
    } else {
      // G's curvature in a multiplier comes through theta, and so from the row's slope in y alone.
      measure_rows(o, s, scratch);
      z_step_ = T(0.7) * stiffness(s, z_step_.cwiseMin(s.gamma2).cwiseMax(s.gamma2 / 4));
      s.gamma2 = stiffness(s, s.gamma2);
    }
    measure_x(o, s, scratch);
  }

  [[nodiscard]] T x_step(const GaffaState<T>& s) const {
    return 1 / (x_curvature_ + s.upper_curvature / s.penalty);
  }
  [[nodiscard]] const Vector<T>& z_step() const { return z_step_; }

 private:
  static T finite_or_zero(T value) { return std::isfinite(value) ? value : 0; }

  template <class Norms>
  static auto stiffness(const GaffaState<T>& s, const Norms& norms) {
    return (s.gamma1 * norms.cwiseAbs2()).cwiseInverse();
  }

  /// L's curvature in y. A linear f has none, and its slope per unit length stands in. That slope
  /// is also taken at another x, left in state.previous, since it can vanish at the start.
  T level_in_y(const Oracle<T>& o, GaffaState<T>& s, T reach, Vector<T>& scratch) {
    const auto base = o.y(s.direction);
    auto change = o.y(scratch);
    const T curvature = largest_curvature<T>(
        s.y(), base, [&](ConstRef<T> at, Ref<T> out) { o.gradient_y(s.x(), at, s.z(), out); },
        [&](Ref<T> at) { o.project(Block::Y, at); }, o.y(s.previous), change);

    o.z(scratch) = s.z() * T(o.minimax ? 1 : 0);
    o.gradient_y(s.x(), s.y(), o.z(scratch), change);
    const T slope = finite_or_zero(change.norm());
    auto other_x = o.x(s.previous);
    x_distance_ = random_probe<T>(
        s.x(), [&](Ref<T> at) { o.project(Block::X, at); }, other_x);
    o.gradient_y(other_x, s.y(), s.z(), change);
    coupling_ = finite_or_zero((change - base).norm() / x_distance_);
    const T nearby_slope = coupling_ * T(neighbourhood) * extent(s.x());
    return std::max(curvature, std::max(slope, nearby_slope) / (reach * extent(s.y())));
  }

  /// f's own curvature in z, or gamma1 |d2f / dy dz|^2, which comes through theta.
  static T level_in_z(const Oracle<T>& o, GaffaState<T>& s, T smoothing, Vector<T>& scratch) {
    const auto base = o.z(s.direction);
    const auto curvature_of = [&](const auto& gradient) {
      return largest_curvature<T>(
          s.z(), base, gradient, [&](Ref<T> at) { o.project(Block::Z, at); }, o.z(s.previous),
          o.z(scratch));
    };
    const T own =
        curvature_of([&](ConstRef<T> at, Ref<T> out) { o.gradient_z(s.x(), s.y(), at, out); });
    const T through_theta = curvature_of([&](ConstRef<T> at, Ref<T> out) {
      auto response = o.y(scratch);
      o.gradient_y(s.x(), s.y(), at, response);
      response = s.y() + s.gamma1 * (response - o.y(s.direction));
      o.gradient_z(s.x(), response, s.z(), out);
    });
    return std::max({own / smoothing, through_theta, finite_or_zero(base.norm()) / extent(s.z())});
  }

  /// Leaves the rows' gradient norms in gamma2, and those in y alone in z_step_. A few long rows
  /// are worth their exact gradients; secants serve the rest, and where a gradient nearly vanishes.
  void measure_rows(const Oracle<T>& o, GaffaState<T>& s, Vector<T>& scratch) {
    bool exact = o.nz <= 6 && o.ny > 10;
    for (Index i = 0; exact && i < o.nz; ++i) {
      scratch.setZero();
      o.z(scratch)[i] = 1;
      o.add_rows_gradient(s.x(), s.y(), o.z(scratch), o.xy(scratch));
      s.gamma2[i] = o.xy(scratch).norm();
      z_step_[i] = o.y(scratch).norm();
      exact = 10 * z_step_[i] * extent(s.y()) > std::abs(o.z(s.direction)[i]);
    }
    if (exact) return;
    s.gamma2 = norms_.lower(o, s.point, scratch);
    z_step_ = norms_in_y_.estimate(
        s.y(), o.y(scratch),
        [&](ConstRef<T> at, Ref<T> rows) { o.gradient_z(s.x(), at, s.z(), rows); },
        [&](Ref<T> at) { o.project(Block::Y, at); });
  }

  /// G's curvature in x is that of the squared residuals of the lower level's optimality
  /// conditions.
  void measure_x(const Oracle<T>& o, GaffaState<T>& s, Vector<T>& scratch) {
    Vector<T>& other = s.previous;
    o.yz(other) = o.yz(s.point);
    auto rows = o.z(scratch);
    o.gradient_z(o.x(other), s.y(), s.z(), rows);
    o.upper_rows(s.point, upper_base_);
    o.upper_rows(other, upper_change_);
    const T squared = (rows - o.z(s.direction)).cwiseAbs2().dot(s.gamma2) +
                      (upper_change_ - upper_base_).cwiseAbs2().dot(s.upper_stiffness);
    x_curvature_ =
        s.gamma1 * coupling_ * coupling_ + finite_or_zero(squared / (x_distance_ * x_distance_));
  }

  Vector<T> z_step_, upper_base_, upper_change_;
  ProblemRowNorms<T> norms_;
  RowNorms<T> norms_in_y_;
  T coupling_ = 0, x_distance_ = 0, x_curvature_ = 0;
};

}  // namespace bilevel::detail

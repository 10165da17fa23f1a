#pragma once

#include <algorithm>
#include <cmath>

#include "bilevel/gaffa/curvature.hpp"
#include "bilevel/gaffa/state.hpp"
#include "bilevel/oracle/scales.hpp"

namespace bilevel::detail {

/// Measures the problem at the iterate, to choose gamma1, gamma2 and the steps in x and z so that
/// G has curvature about 1 in each block.
template <Real T>
class GapMetric {
 public:
  void resize(const Oracle<T>& o) {
    z_step_.resize(o.nz);
    heading_.resize(o.nx);
    for (Vector<T>* v : {&upper_base_, &upper_change_}) v->resize(o.upper_row_count);
    norms_ = ProblemRowNorms<T>(o);
    norms_in_y_ = RowNorms<T>(o.minimax ? 0 : o.nz);
  }

  /// gamma1 becomes `smoothing` over the curvature in y, or, where there is little, what moves
  /// theta by `reach` times that share of y's extent. `state.previous`, `state.direction` and
  /// `scratch`, which holds the last direction or zeros, are overwritten.
  void measure(const Oracle<T>& o, GaffaState<T>& s, T smoothing, T reach, Vector<T>& scratch) {
    blas::copy(heading_, o.x(scratch));
    o.gradient_y(s.x(), s.y(), s.z(), o.y(s.direction));
    o.gradient_z(s.x(), s.y(), s.z(), o.z(s.direction));
    s.gamma1 = smoothing / positive_or_one(level_in_y(o, s, reach, scratch));
    const auto stiffness = [&](T norm) { return 1 / (s.gamma1 * norm * norm); };
    const Vector<T>& upper_norms = norms_.upper(o, s.point, scratch);
    blas::generate(s.upper_stiffness, [&](Index i) { return stiffness(upper_norms[i]); });
    if (o.minimax) {
      const T level = level_in_z(o, s, smoothing, scratch);
      s.gamma2.setConstant(level > 0 ? 1 / level : s.gamma1);
      z_step_ = s.gamma2;
    } else {
      // G's curvature in a multiplier comes through theta, and so from the row's slope in y alone.
      measure_rows(o, s, scratch);
      for (Index i = 0; i < o.nz; ++i) {
        z_step_[i] = T(0.7) * stiffness(std::clamp(z_step_[i], s.gamma2[i] / 4, s.gamma2[i]));
        s.gamma2[i] = stiffness(s.gamma2[i]);
      }
    }
    measure_x(o, s, scratch);
    s.x_metric = s.iteration > 0 ? x_step(s) : x_curvature_ > 0 ? 1 / x_curvature_ : s.gamma1;
  }

  [[nodiscard]] T x_step(const GaffaState<T>& s) const {
    return 1 / (x_curvature_ + upper_x_curvature_ / s.penalty);
  }
  [[nodiscard]] const Vector<T>& z_step() const { return z_step_; }

 private:
  static T finite_or_zero(T value) { return std::isfinite(value) ? value : 0; }

  /// L's curvature in y. A linear f has none, and its slope per unit length stands in. That slope
  /// is also taken at another x, left in state.previous, since it can vanish at the start.
  T level_in_y(const Oracle<T>& o, GaffaState<T>& s, T reach, Vector<T>& scratch) {
    const auto base = o.y(s.direction);
    auto change = o.y(scratch);
    const T curvature = largest_curvature<T>(
        s.y(), base, [&](ConstRef<T> at, Ref<T> out) { o.gradient_y(s.x(), at, s.z(), out); },
        [&](Ref<T> at) { o.project(Block::Y, at); }, o.y(s.previous), change);

    blas::scale(o.z(scratch), o.minimax ? 1 : 0, s.z());
    o.gradient_y(s.x(), s.y(), o.z(scratch), change);
    const T slope = finite_or_zero(blas::norm(change));
    auto other_x = o.x(s.previous);
    const T distance = random_probe<T>(
        s.x(), [&](Ref<T> at) { o.project(Block::X, at); }, other_x);
    o.gradient_y(other_x, s.y(), s.z(), change);
    const T coupling = finite_or_zero(blas::distance(change, base) / distance);
    const T nearby_slope = coupling * T(neighbourhood) * extent(s.x());
    return std::max(curvature, std::max(slope, nearby_slope) / (reach * extent(s.y())));
  }

  /// f's own curvature in z, or gamma1 |d2f / dy dz|^2, which comes through theta. It may lower
  /// gamma1.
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
      blas::add(response, -1, o.y(s.direction));
      blas::combine(response, s.y(), s.gamma1, response);
      o.gradient_z(s.x(), response, s.z(), out);
    });
    // A gamma1 beyond the inverse of the coupling would leave x and z only short steps.
    const T balance = std::max(std::sqrt(s.gamma1 * through_theta), T(1));
    s.gamma1 /= balance;
    return std::max({own / smoothing, through_theta / balance,
                     finite_or_zero(blas::norm(base)) / extent(s.z())});
  }

  /// Leaves the rows' gradient norms in gamma2, and those in y alone in z_step_. A few long rows
  /// are worth their exact gradients; secants serve the rest, and where a gradient nearly vanishes.
  void measure_rows(const Oracle<T>& o, GaffaState<T>& s, Vector<T>& scratch) {
    bool exact = o.nz <= 6 && o.ny > 10;
    for (Index i = 0; exact && i < o.nz; ++i) {
      scratch.setZero();
      o.z(scratch)[i] = 1;
      o.add_rows_gradient(s.x(), s.y(), o.z(scratch), o.xy(scratch));
      s.gamma2[i] = blas::norm(o.xy(scratch));
      z_step_[i] = blas::norm(o.y(scratch));
      exact = 10 * z_step_[i] * extent(s.y()) > std::abs(o.z(s.direction)[i]);
    }
    if (exact) return;
    s.gamma2 = norms_.lower(o, s.point, scratch);
    z_step_ = norms_in_y_.estimate(
        s.y(), o.y(scratch),
        [&](ConstRef<T> at, Ref<T> rows) { o.gradient_z(s.x(), at, s.z(), rows); },
        [&](Ref<T> at) { o.project(Block::Y, at); });
    pool_similar<T>(s.gamma2);
    pool_similar<T>(z_step_);
  }

  /// The curvatures in x along the move to the x in state.previous. G's is that of the squared
  /// residuals of the lower level's optimality conditions.
  void probe_x(const Oracle<T>& o, GaffaState<T>& s, Vector<T>& scratch) {
    Vector<T>& other = s.previous;
    const T distance = blas::distance(o.x(other), s.x());
    blas::copy(o.yz(other), o.yz(s.point));
    o.gradient_y(o.x(other), s.y(), s.z(), o.y(scratch));
    o.gradient_z(o.x(other), s.y(), s.z(), o.z(scratch));
    o.upper_rows(other, upper_change_);
    const T in_y = blas::distance(o.y(scratch), o.y(s.direction)) / distance;
    const T in_rows = weighted_distance<1, T>(o.z(scratch), o.z(s.direction), s.gamma2) +
                      weighted_distance<1, T>(upper_change_, upper_base_, s.upper_stiffness);
    x_curvature_ = std::max(
        x_curvature_, finite_or_zero(s.gamma1 * in_y * in_y + in_rows / (distance * distance)));
  }

  void measure_x(const Oracle<T>& o, GaffaState<T>& s, Vector<T>& scratch) {
    x_curvature_ = 0;
    upper_x_curvature_ = s.upper_curvature;
    o.upper_rows(s.point, upper_base_);
    probe_x(o, s, scratch);
    const T heading = blas::norm(heading_);
    if (!(heading > 0 && std::isfinite(heading)) || o.nx <= 10) return;
    // Among many variables a random move misses the few directions that matter; the heading finds
    // them. That makes it safe to go by F's curvature in x alone, which may be far below that in y.
    blas::combine(o.x(s.previous), s.x(), -probe_length<T>(s.x()) / heading, heading_);
    o.project(Block::X, o.x(s.previous));
    probe_x(o, s, scratch);
    o.upper_gradient(s.point, s.direction);
    o.upper_gradient(s.previous, scratch);
    const T own = finite_or_zero(blas::distance(scratch, s.direction) /
                                 blas::distance(o.x(s.previous), s.x()));
    const T slope = std::max(blas::norm(o.x(s.direction)), s.penalty * heading) / extent(s.x());
    upper_x_curvature_ = std::min(std::max(2 * own, 10 * slope), s.upper_curvature);
  }

  Vector<T> heading_;  // the last direction in x
  Vector<T> z_step_, upper_base_, upper_change_;
  ProblemRowNorms<T> norms_;
  RowNorms<T> norms_in_y_;
  T x_curvature_ = 0, upper_x_curvature_ = 0;
};

BILEVEL_PRECOMPILED(class GapMetric<double>);

}  // namespace bilevel::detail

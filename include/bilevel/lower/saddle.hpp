#pragma once

#include <algorithm>
#include <cmath>

#include "bilevel/convex/program.hpp"
#include "bilevel/convex/scales.hpp"
#include "bilevel/convex/solver.hpp"
#include "bilevel/oracle/oracle.hpp"

namespace bilevel::detail {

/// L(x, y, z). `scratch` is as long as z.
template <Real T>
T lagrangian(const Oracle<T>& o, ConstRef<T> x, ConstRef<T> y, ConstRef<T> z, Ref<T> scratch) {
  if (o.minimax) return o.lower_value(x, y, z);
  o.gradient_z(x, y, z, scratch);
  return o.lower_value(x, y, z) + blas::dot(z, scratch);
}

/// The monotone map (grad_y L, -grad_z L) at (x, v), with v = (y, z).
template <Real T>
void saddle_map(const Oracle<T>& o, ConstRef<T> x, ConstRef<T> v, Ref<T> out) {
  o.gradient_yz(x, blas::head(v, o.ny), blas::tail(v, o.nz), out);
  blas::scale(blas::tail(out, o.nz), -1, blas::tail(out, o.nz));
}

template <Real T>
void project_saddle(const Oracle<T>& o, Ref<T> v) {
  o.project(Block::Y, blas::head(v, o.ny));
  o.project(Block::Z, blas::tail(v, o.nz));
}

/// One player's best response to a point: min L over y, or min -L over z, with a proximal term.
template <Real T>
class BestResponse final : public ConvexProgram<T> {
 public:
  BestResponse(const Oracle<T>& oracle, const Vector<T>& point, Block player, T proximal_weight)
      : o_(oracle), point_(point), player_(player), weight_(proximal_weight), rows_(oracle.nz) {}

  [[nodiscard]] auto start() const { return player_ == Block::Y ? o_.y(point_) : o_.z(point_); }

  [[nodiscard]] Index size() const override { return start().size(); }
  [[nodiscard]] Index rows() const override { return 0; }

  T evaluate(ConstRef<T> v, Ref<T> /*values*/) const override {
    const T loss = player_ == Block::Y ? lagrangian<T>(o_, o_.x(point_), v, o_.z(point_), rows_)
                                       : -lagrangian<T>(o_, o_.x(point_), o_.y(point_), v, rows_);
    return loss + weight_ / 2 * blas::squared_distance(v, start());
  }

  void gradient(ConstRef<T> v, ConstRef<T> /*weights*/, Ref<T> out) const override {
    if (player_ == Block::Y) {
      o_.gradient_y(o_.x(point_), v, o_.z(point_), out);
    } else {
      o_.gradient_z(o_.x(point_), o_.y(point_), v, out);
    }
    const T sign = player_ == Block::Y ? 1 : -1;
    const auto centre = start();
    blas::generate(out, [&](Index j) { return sign * out[j] + weight_ * (v[j] - centre[j]); });
  }

  void rows_gradient(ConstRef<T> /*v*/, ConstRef<T> /*weights*/, Ref<T> out) const override {
    blas::fill(out, 0);
  }
  void multiplier_bounds(Ref<T> /*lower*/, Ref<T> /*upper*/) const override {}
  void project(Ref<T> v) const override { o_.project(player_, v); }
  bool describe(SetDescription<T>& description) const override {
    return o_.describe(player_, description, 0);
  }
  [[nodiscard]] bool separable() const override { return o_.separable(player_); }

 private:
  const Oracle<T>& o_;
  const Vector<T>& point_;
  Block player_;
  T weight_;
  mutable Vector<T> rows_;
};

/// Moves (y, z) to a saddle point at the point's x, by Korpelevich's extragradient method with a
/// backtracked step. `scale` is the typical norm of f's gradient.
template <Real T>
ConvexStatus solve_saddle(const Oracle<T>& o, Vector<T>& point, T scale,
                          const ConvexRequest<T>& request) {
  auto v = o.yz(point);
  Vector<T> map(v.size());
  Vector<T> middle(v.size());
  Vector<T> middle_map(v.size());
  const T too_far = std::sqrt(request.divergence) * extent(v);
  T step = T(neighbourhood) * extent(v) / scale;
  saddle_map<T>(o, o.x(point), v, map);
  if (!all_finite(map)) return ConvexStatus::NotFinite;
  const Index limit = request.max_iterations > 0 ? request.max_iterations : 20'000;
  T residual = infinity<T>;  // the least so far
  T halfway = infinity<T>;
  for (Index k = 0; k < limit && !request.deadline.passed(); ++k) {
    blas::combine(middle, v, -step, map);
    project_saddle<T>(o, middle);
    const T move = blas::distance(middle, v);
    saddle_map<T>(o, o.x(point), middle, middle_map);
    if (!(step * blas::distance(middle_map, map) <= T(0.8) * move)) {
      step /= 2;
      continue;
    }
    residual = std::min(residual, move / step);
    if (residual <= request.tolerance * scale) return ConvexStatus::Solved;
    if (k <= limit / 2) halfway = residual;
    blas::add(v, -step, middle_map);
    project_saddle<T>(o, v);
    if (blas::norm(v) > too_far) return ConvexStatus::Unbounded;
    saddle_map<T>(o, o.x(point), v, map);
    step *= T(1.1);
  }
  // Without a saddle point the iterates drift along a ray, and the residual stays as it is.
  const bool drifts =
      residual > T(0.999) * halfway && residual > std::sqrt(request.tolerance) * scale;
  return drifts && !request.deadline.passed() ? ConvexStatus::Unbounded : ConvexStatus::Inaccurate;
}

}  // namespace bilevel::detail

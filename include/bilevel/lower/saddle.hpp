#pragma once

#include <algorithm>
#include <cmath>

#include "bilevel/convex/program.hpp"
#include "bilevel/convex/scales.hpp"
#include "bilevel/convex/solver.hpp"
#include "bilevel/lower/oracle.hpp"

namespace bilevel::detail {

/// The monotone map (grad_y L, -grad_z L) at (x, v), with v = (y, z).
template <Real T>
void saddle_map(const Oracle<T>& o, ConstRef<T> x, ConstRef<T> v, Ref<T> out) {
  o.gradient_y(x, v.head(o.ny), v.tail(o.nz), out.head(o.ny));
  o.gradient_z(x, v.head(o.ny), v.tail(o.nz), out.tail(o.nz));
  out.tail(o.nz) *= -1;
}

template <Real T>
void project_saddle(const Oracle<T>& o, Ref<T> v) {
  o.project(Block::Y, v.head(o.ny));
  o.project(Block::Z, v.tail(o.nz));
}

/// One player's best response to a point: min L over y, or min -L over z, with a proximal term.
template <Real T>
class BestResponse final : public ConvexProgram<T> {
 public:
  BestResponse(const Oracle<T>& oracle, const Vector<T>& point, Block player, T proximal_weight)
      : o_(oracle), point_(point), player_(player), weight_(proximal_weight) {}

  [[nodiscard]] auto start() const { return player_ == Block::Y ? o_.y(point_) : o_.z(point_); }

  [[nodiscard]] Index size() const override { return start().size(); }
  [[nodiscard]] Index rows() const override { return 0; }

  T evaluate(ConstRef<T> v, Ref<T> /*values*/) const override {
    const T loss = player_ == Block::Y ? lagrangian(v, o_.z(point_)) : -lagrangian(o_.y(point_), v);
    return loss + weight_ / 2 * (v - start()).squaredNorm();
  }

  void gradient(ConstRef<T> v, ConstRef<T> /*weights*/, Ref<T> out) const override {
    if (player_ == Block::Y) {
      o_.gradient_y(o_.x(point_), v, o_.z(point_), out);
    } else {
      o_.gradient_z(o_.x(point_), o_.y(point_), v, out);
      out *= -1;
    }
    out += weight_ * (v - start());
  }

  void rows_gradient(ConstRef<T> /*v*/, ConstRef<T> /*weights*/, Ref<T> out) const override {
    out.setZero();
  }
  void multiplier_bounds(Ref<T> /*lower*/, Ref<T> /*upper*/) const override {}
  void project(Ref<T> v) const override { o_.project(player_, v); }
  bool describe(SetDescription<T>& description) const override {
    return o_.describe(player_, description, 0);
  }
  [[nodiscard]] bool separable() const override { return o_.separable(player_); }

 private:
  [[nodiscard]] T lagrangian(ConstRef<T> y, ConstRef<T> z) const {
    const T value = o_.lower_value(o_.x(point_), y, z);
    if (o_.minimax) return value;
    rows_.resize(o_.nz);
    o_.gradient_z(o_.x(point_), y, z, rows_);
    return value + z.dot(rows_);
  }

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
  const T far = std::sqrt(request.divergence) * extent(v);
  T step = T(neighbourhood) * extent(v) / scale;
  saddle_map<T>(o, o.x(point), v, map);
  if (!all_finite(map)) return ConvexStatus::NotFinite;
  const Index limit = request.max_iterations > 0 ? request.max_iterations : 20'000;
  for (Index k = 0; k < limit && !request.deadline.passed(); ++k) {
    middle = v - step * map;
    project_saddle<T>(o, middle);
    const T move = (middle - v).norm();
    saddle_map<T>(o, o.x(point), middle, middle_map);
    if (!(step * (middle_map - map).norm() <= T(0.8) * move)) {
      step /= 2;
      continue;
    }
    if (move <= step * request.tolerance * scale) return ConvexStatus::Solved;
    v -= step * middle_map;
    project_saddle<T>(o, v);
    if (v.norm() > far) return ConvexStatus::Unbounded;
    saddle_map<T>(o, o.x(point), v, map);
    step *= T(1.1);
  }
  return ConvexStatus::Inaccurate;
}

}  // namespace bilevel::detail

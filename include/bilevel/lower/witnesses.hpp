#pragma once

#include <algorithm>
#include <cmath>

#include "bilevel/convex/exact_solver.hpp"
#include "bilevel/core/thresholds.hpp"
#include "bilevel/lower/nearest_feasible.hpp"
#include "bilevel/lower/saddle.hpp"

/// A back end also says Infeasible or Unbounded where it is only lost. These check its word.
namespace bilevel::detail {

/// A ray is followed until it is this many times as long as the point that it began at.
template <Real T>
inline constexpr T endless = std::same_as<T, float> ? T(1e7) : T(1e13);

/// Half the sum of the squared violations of g and h, each over its norm, in (x, y).
template <Real T>
class Violation final : public JointDomain<T> {
 public:
  /// Both must outlive it.
  Violation(const Oracle<T>& oracle, const Vector<T>& norms)
      : JointDomain<T>(oracle),
        norms_(norms),
        weights_(oracle.nz),
        unused_(Vector<T>::Zero(oracle.nz)) {}

  [[nodiscard]] Index rows() const override { return 0; }

  T evaluate(ConstRef<T> u, Ref<T> /*values*/) const override { return weigh(u); }
  void gradient(ConstRef<T> u, ConstRef<T> /*weights*/, Ref<T> out) const override {
    weigh(u);
    blas::fill(out, 0);
    o_.add_rows_gradient(o_.x(u), o_.y(u), weights_, out);
  }
  void rows_gradient(ConstRef<T> /*u*/, ConstRef<T> /*weights*/, Ref<T> out) const override {
    blas::fill(out, 0);
  }
  void multiplier_bounds(Ref<T> /*lower*/, Ref<T> /*upper*/) const override {}

 private:
  using JointDomain<T>::o_;

  T weigh(ConstRef<T> u) const {
    o_.gradient_z(o_.x(u), o_.y(u), unused_, weights_);
    T sum = 0;
    for (Index i = 0; i < o_.nz; ++i) {
      const T distance =
          (i < o_.inequalities ? std::max(weights_[i], T(0)) : weights_[i]) / norms_[i];
      sum += distance * distance;
      weights_[i] = distance / norms_[i];
    }
    return sum / 2;
  }

  const Vector<T>& norms_;
  mutable Vector<T> weights_;
  Vector<T> unused_;
};

/// True if a descent on the violation from (x, y) ends where it is stationary, and not zero. The
/// rows' weights there are Farkas's certificate.
template <Real T>
bool rows_conflict(const Oracle<T>& o, const Vector<T>& point, const Vector<T>& norms, T tolerance,
                   const Deadline& deadline, ExactSolver<T>& solver) {
  const Violation<T> violation(o, norms);
  ConvexSolution<T> least{.point = blas::copy_of(o.xy(point))};
  Vector<T> none;
  Vector<T> step(violation.size());
  // Each round's tolerance is relative to the violation that it begins with.
  for (int round = 0; round < 4; ++round) {
    const T distance = std::sqrt(2 * violation.evaluate(least.point, none));
    const T rounding = 16 * machine_epsilon<T> * extent(least.point);
    if (!(distance > tolerance + 1000 * rounding)) return false;
    violation.gradient(least.point, none, step);
    blas::combine(step, least.point, -1, step);
    violation.project(step);
    const T flat = std::sqrt(machine_epsilon<T>);
    if (blas::distance(step, least.point) <= flat * distance + rounding) return true;
    const ProgramScales<T> scales{distance};
    const bool dense = thresholds.is_dense(violation.size(), 0);
    const ConvexRequest<T> request{
        .tolerance = flat / 100, .deadline = deadline, .scales = &scales};
    solver.solve(violation, dense, request, least);
    // In a narrow conflict the values that guide those steps are mostly rounding.
    if (dense && least.status == ConvexStatus::Inaccurate)
      solver.refine(violation, dense, request, flat * distance, least);
  }
  return false;
}

/// True if the objective still falls, within the rows, far beyond where a solve from `start` gave
/// up.
template <Real T>
bool falls_for_good(const ConvexProgram<T>& program, ConstRef<T> start, const Vector<T>& end,
                    const Vector<T>& norms) {
  Vector<T> values(program.rows());
  Vector<T> least(program.rows());
  Vector<T> most(program.rows());
  program.multiplier_bounds(least, most);
  Vector<T> ray(end.size());
  Vector<T> u(end.size());
  blas::combine(ray, end, -1, start);
  T last = infinity<T>;
  for (const T beyond : {T(0), T(10), T(100)}) {
    blas::combine(u, end, beyond, ray);
    program.project(u);
    const T value = program.evaluate(u, values);
    if (!(value < last)) return false;
    if (std::isinf(value)) break;
    last = value;
    const T allowed = std::sqrt(machine_epsilon<T>) * max_abs(u);
    for (Index i = 0; i < values.size(); ++i) {
      if (!((least[i] < 0 ? std::abs(values[i]) : values[i]) <= allowed * norms[i])) return false;
    }
  }
  return true;
}

/// True if the players are pushed on for good along the ray from one point's (y, z) through
/// another's. The ray's own error limits how far that can be seen.
template <Real T>
bool drifts_for_good(const Oracle<T>& o, const Vector<T>& from, const Vector<T>& to) {
  const Index size = o.ny + o.nz;
  Vector<T> ray(size);
  Vector<T> v(size);
  Vector<T> map(size);
  blas::combine(ray, o.yz(to), -1, o.yz(from));
  const T length = blas::norm(ray);
  if (!(length > 0)) return false;
  for (T distance = length;; distance *= 4) {
    blas::combine(v, o.yz(to), distance / length, ray);
    project_saddle<T>(o, v);
    saddle_map<T>(o, o.x(to), v, map);
    if (!(blas::dot(map, ray) < 0) || blas::distance(v, o.yz(to)) < distance / 2) return false;
    if (distance > std::sqrt(endless<T>) * extent(o.yz(from))) return true;
  }
}

}  // namespace bilevel::detail

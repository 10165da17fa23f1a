#pragma once

#include <algorithm>
#include <cmath>

#include "bilevel/convex/projected_lbfgs.hpp"
#include "bilevel/convex/scales.hpp"
#include "bilevel/convex/solver.hpp"

namespace bilevel {
namespace detail {

/// phi(u) + sum_i max { z c_i(u) - (z - centre_i)^2 / (2 rho_i) : least_i <= z <= most_i }, over
/// the objective's scale. The clamp on z is what treats beta max{c, 0} exactly.
template <Real T>
struct AugmentedLagrangian {
  T value(const Vector<T>& u) {
    objective = program->evaluate(u, values);
    multipliers = (centre + rho.cwiseProduct(values)).cwiseMax(least).cwiseMin(most);
    const T proximal = (multipliers - centre).dot((multipliers - centre).cwiseQuotient(rho)) / 2;
    return (objective + multipliers.dot(values) - proximal) / scale;
  }
  void gradient(const Vector<T>& u, Vector<T>& out) const {
    program->gradient(u, multipliers, out);
    out *= 1 / scale;
  }
  void project(Vector<T>& u) const { program->project(u); }
  [[nodiscard]] bool separable() const { return program->separable(); }

  const ConvexProgram<T>* program = nullptr;
  T scale = 1, objective = 0;
  Vector<T> centre, rho, least, most, values, multipliers;
};

}  // namespace detail

/// The back end for smooth programs of any size over any projection: the method of multipliers
/// around projected L-BFGS. It forms no matrix, and its memory is linear in the size.
template <Real T = double>
class FirstOrder {
 public:
  FirstOrder() = default;
  /// The rows start this many times as stiff as the objective.
  explicit FirstOrder(T stiffness) : first_stiffness_(stiffness) {}

  void solve(const ConvexProgram<T>& program, const ConvexRequest<T>& request,
             ConvexSolution<T>& solution) {
    Vector<T>& u = solution.point;
    program.project(u);
    if (request.scales == nullptr) own_scales_ = estimate_scales(program, u);
    const ProgramScales<T>& scales = request.scales == nullptr ? own_scales_ : *request.scales;
    solution.iterations = 0;
    const T reach = T(detail::neighbourhood) * detail::extent(u);
    start(program, scales, solution.multipliers, reach);
    const bool finite = inner_.start(lagrangian_, u, reach / 10);
    solution.status = finite ? iterate(request, scales, reach, solution) : ConvexStatus::NotFinite;
    solution.multipliers = lagrangian_.multipliers;
    solution.value = lagrangian_.objective;
    solution.residual = inner_.residual() * scales.objective;
  }

 private:
  void start(const ConvexProgram<T>& program, const ProgramScales<T>& scales,
             const Vector<T>& multipliers, T reach) {
    auto& l = lagrangian_;
    const Index rows = program.rows();
    l.program = &program;
    l.scale = scales.objective;
    for (Vector<T>* v : {&l.least, &l.most, &l.values, &l.multipliers}) v->resize(rows);
    program.multiplier_bounds(l.least, l.most);
    l.centre.setZero(rows);
    if (multipliers.size() == rows && detail::all_finite(multipliers)) {
      l.centre = multipliers.cwiseMax(l.least).cwiseMin(l.most);
    }
    l.rho =
        (first_stiffness_ * scales.objective / reach / scales.rows.array()) / scales.rows.array();
  }

  /// The largest error in feasibility or complementarity, as a distance.
  [[nodiscard]] T row_error(const ProgramScales<T>& scales) const {
    const auto& l = lagrangian_;
    return detail::max_abs(l.values.cwiseMax((l.least - l.multipliers).cwiseQuotient(l.rho))
                               .cwiseMin((l.most - l.multipliers).cwiseQuotient(l.rho))
                               .cwiseQuotient(scales.rows));
  }

  ConvexStatus iterate(const ConvexRequest<T>& request, const ProgramScales<T>& scales, T reach,
                       ConvexSolution<T>& solution) {
    constexpr T stiffest = std::same_as<T, float> ? T(1e5) : T(1e10);
    auto& l = lagrangian_;
    Vector<T>& u = solution.point;
    const Index limit = request.max_iterations > 0 ? request.max_iterations : 20'000;
    const T far = request.divergence * (1 + detail::max_abs(u));
    const T early_stop = request.residual / scales.objective;
    const T goal = std::max(request.tolerance, early_stop);
    T stiffness = 1;
    T last_error = infinity<T>;
    for (int stalls = 0, round = 0; stalls < 4 && round < 200; ++round) {
      // The inner solve need only be as accurate as the multipliers' next move.
      const auto pull = [&] {
        return (l.multipliers - l.centre).cwiseProduct(scales.rows).norm() / scales.objective;
      };
      const T loosest = std::pow(T(0.3), static_cast<T>(round + 1));
      bool stalled = false;
      while (!stalled && inner_.residual() > std::max(goal, std::min(pull() / 10, loosest))) {
        if (solution.iterations >= limit || request.deadline.passed())
          return ConvexStatus::Inaccurate;
        ++solution.iterations;
        stalled = !inner_.step(l, u);
        if (detail::max_abs(u) > far) return ConvexStatus::Unbounded;
      }
      if (stalled) l.value(u);

      const T error = row_error(scales);
      const T rounding = 16 * machine_epsilon<T> * reach;
      const T allowed = std::max({request.tolerance, early_stop * reach / stiffness, rounding});
      if (error <= allowed && inner_.residual() <= goal) return ConvexStatus::Solved;
      stalls += stalled && (error <= allowed || error > last_error / 2) ? 1 : 0;
      l.centre = l.multipliers;
      if (error > allowed && error > last_error / 4 && !stalled) {
        if (stiffness >= stiffest && error > T(0.9) * last_error) return ConvexStatus::Infeasible;
        if (stiffness < stiffest) {
          stiffness *= 5;
          l.rho *= 5;
          inner_.forget(T(0.2));
        }
      }
      last_error = error;
      if (!inner_.refresh(l, u)) return ConvexStatus::Inaccurate;
    }
    const bool stuck = last_error > std::sqrt(request.tolerance) && stiffness > 100;
    return stuck ? ConvexStatus::Infeasible : ConvexStatus::Inaccurate;
  }

  detail::AugmentedLagrangian<T> lagrangian_;
  detail::ProjectedLbfgs<T> inner_;
  ProgramScales<T> own_scales_;
  T first_stiffness_ = 1;
};

}  // namespace bilevel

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
    T sum = 0;
    for (Index i = 0; i < values.size(); ++i) {
      const T z = multipliers[i] = std::clamp(centre[i] + rho[i] * values[i], least[i], most[i]);
      sum += z * values[i] - (z - centre[i]) * (z - centre[i]) / (2 * rho[i]);
    }
    return (objective + sum) / scale;
  }
  void gradient(const Vector<T>& u, Vector<T>& out) const {
    program->gradient(u, multipliers, out);
    blas::scale(out, 1 / scale, out);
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
  void solve(const ConvexProgram<T>& program, const ConvexRequest<T>& request,
             ConvexSolution<T>& solution);

 private:
  void start(const ConvexProgram<T>& program, const ProgramScales<T>& scales,
             const Vector<T>& multipliers, T stiffness) {
    auto& l = lagrangian_;
    const Index rows = program.rows();
    l.program = &program;
    l.scale = scales.objective;
    for (Vector<T>* v : {&l.least, &l.most, &l.values, &l.multipliers, &l.rho}) v->resize(rows);
    program.multiplier_bounds(l.least, l.most);
    l.centre.setZero(rows);
    if (multipliers.size() == rows && detail::all_finite(multipliers)) {
      blas::generate(l.centre,
                     [&](Index i) { return std::clamp(multipliers[i], l.least[i], l.most[i]); });
    }
    const T curvature = stiffness * scales.objective;
    blas::copy(l.rho, scales.rows);
    detail::pool_similar<T>(l.rho);
    blas::generate(l.rho, [&](Index i) { return curvature / l.rho[i] / l.rho[i]; });
  }

  /// The largest error in feasibility or complementarity, as a distance.
  [[nodiscard]] T row_error(const ProgramScales<T>& scales) const {
    const auto& l = lagrangian_;
    T worst = 0;
    for (Index i = 0; i < l.values.size(); ++i) {
      const T error = std::clamp(l.values[i], (l.least[i] - l.multipliers[i]) / l.rho[i],
                                 (l.most[i] - l.multipliers[i]) / l.rho[i]);
      worst = std::max(worst, std::abs(error) / scales.rows[i]);
    }
    return worst;
  }

  /// How much the multipliers' next move will change the gradient.
  [[nodiscard]] T pull(const ProgramScales<T>& scales) const {
    T sum = 0;
    for (Index i = 0; i < scales.rows.size(); ++i) {
      const T change =
          (lagrangian_.multipliers[i] - lagrangian_.centre[i]) * scales.rows[i] / scales.objective;
      sum += change * change;
    }
    return std::sqrt(sum);
  }

  ConvexStatus iterate(const ConvexRequest<T>& request, const ProgramScales<T>& scales, T reach,
                       ConvexSolution<T>& solution) {
    constexpr T stiffest = std::same_as<T, float> ? T(1e3) : T(1e6);
    auto& l = lagrangian_;
    Vector<T>& u = solution.point;
    const Index limit = request.max_iterations > 0 ? request.max_iterations : 20'000;
    const T too_far = request.divergence * (1 + detail::max_abs(u));
    const T early_stop = request.residual / scales.objective;
    // The rounding of a row grows with its length, and stiffer rows would only magnify it.
    const Index length = l.values.size() > 0 ? u.size() / l.values.size() : 0;
    const T of_long_rows = std::min(machine_epsilon<T> * reach * static_cast<T>(length) / 16,
                                    std::sqrt(machine_epsilon<T>));
    const T row_rounding = std::max(16 * machine_epsilon<T> * reach, of_long_rows);
    const T goal = std::max({request.tolerance, early_stop, of_long_rows / reach / 4});
    T stiffness = 1;
    T stride = 1;
    T last_error = infinity<T>;
    T least_error = infinity<T>;
    for (int stalls = 0, stuck_rounds = 0, round = 0;; ++round) {
      // The inner solve need only be as accurate as the multipliers' next move, whose rounding also
      // limits it.
      const T loosest = std::pow(T(0.3), static_cast<T>(round + 1));
      bool stalled = false;
      const auto accuracy = [&, rounding = std::sqrt(machine_epsilon<T>)](T move) {
        return std::max({goal, std::min(move / 10, loosest), rounding * move});
      };
      while (!stalled && inner_.residual() > accuracy(pull(scales))) {
        if (solution.iterations >= limit || request.deadline.passed())
          return ConvexStatus::Inaccurate;
        ++solution.iterations;
        stalled = !inner_.step(l, u);
        if (detail::max_abs(u) > too_far) return ConvexStatus::Unbounded;
      }
      if (stalled) l.value(u);

      const T error = row_error(scales);
      const T allowed = std::max({request.tolerance, early_stop * reach / stiffness, row_rounding});
      if (error <= allowed && inner_.residual() <= goal) return ConvexStatus::Solved;
      const bool slow = error > allowed && error > last_error / 4;
      // Long strides make the error jitter, so it is held against the least so far.
      const bool stuck = error > T(0.9) * least_error;
      if (!stuck) least_error = error;
      stuck_rounds = stuck && stiffness >= stiffest ? stuck_rounds + 1 : 0;
      const bool pressed = stiffness * stride >= stiffest * stiffest || stuck_rounds > 20;
      if (stuck && pressed && error > std::max(allowed, std::sqrt(request.tolerance) / 100)) {
        return ConvexStatus::Infeasible;
      }
      stalls += stalled && (error <= allowed || inner_.residual() > pull(scales)) ? 1 : 0;
      if (stalls == 4 || round == 200) return ConvexStatus::Inaccurate;

      // Rows that are any stiffer would magnify rounding, so from there on the multipliers stride.
      stride = slow && stiffness >= stiffest && error < last_error * T(1.01) ? 3 * stride : 1;
      blas::generate(l.centre, [&](Index i) {
        return std::clamp(l.centre[i] + stride * (l.multipliers[i] - l.centre[i]), l.least[i],
                          l.most[i]);
      });
      if (slow && stiffness < stiffest) {
        stiffness *= 5;
        blas::scale(l.rho, 5, l.rho);
        inner_.forget(T(0.2));
      }
      last_error = error;
      if (!inner_.refresh(l, u)) return ConvexStatus::Inaccurate;
    }
  }

  detail::AugmentedLagrangian<T> lagrangian_;
  detail::ProjectedLbfgs<T> inner_;
  ProgramScales<T> own_scales_;
};

template <Real T>
void FirstOrder<T>::solve(const ConvexProgram<T>& program, const ConvexRequest<T>& request,
                          ConvexSolution<T>& solution) {
  Vector<T>& u = solution.point;
  const ProgramScales<T>& scales = detail::begin_solve(program, request, solution, own_scales_);
  const T reach = T(detail::neighbourhood) * detail::extent(u);
  start(program, scales, solution.multipliers, request.first_stiffness / reach);
  const bool finite = inner_.start(lagrangian_, u, reach / 10);
  solution.status = finite ? iterate(request, scales, reach, solution) : ConvexStatus::NotFinite;
  solution.multipliers = lagrangian_.multipliers;
  solution.value = lagrangian_.objective;
  solution.residual = inner_.residual() * scales.objective;
}

BILEVEL_PRECOMPILED(class FirstOrder<double>);

}  // namespace bilevel

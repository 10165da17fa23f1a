#pragma once

#include "bilevel/driver/run.hpp"
#include "bilevel/forms/penalised_gap.hpp"

namespace bilevel::detail {

/// The finish for a Y or Z that has only a projection: L-BFGS on F + c G, with c rising until the
/// point all but solves the lower level.
template <Real T>
void finish_by_penalty(Run<T>& run, const Candidate<T>& from) {
  if (run.follower.gap_weights == nullptr) return;
  const Oracle<T>& o = run.oracle();
  const T tolerance = run.tolerance();
  constexpr T growth = 5;
  const Index most_iterations = std::min<Index>(100 + 20 * o.size(), 3000);
  PenalisedGap<T> program(o, *run.follower.gap_weights, from.point);
  const ProblemScales<T> scales = estimate_scales(o, from.point);
  const ProgramScales<T> units{scales.upper, scales.upper_rows};
  const T goal = Certifier<T>::nearness(tolerance) / 4;
  ConvexSolution<T> path{.point = program.lift(from.point)};
  FirstOrder<T> solver;
  Vector<T> last = path.point;
  T infeasibility = program.infeasibility(path.point);
  for (int stage = 0; stage < 14; ++stage) {
    // The minimiser is nearly linear in 1 / c, which predicts the next one, and the limit.
    const auto extrapolated = [&](T share) {
      Vector<T> u = path.point;
      blas::generate(u, [&](Index j) { return u[j] + (stage > 0 ? share * (u[j] - last[j]) : 0); });
      return u;
    };
    const bool final = infeasibility <= growth * growth * goal;
    const T accuracy =
        final ? tolerance / 4 : std::max(std::min(infeasibility, T(1)) / 100, tolerance);
    // The gradient is as large as F's, and rests on the maximisers' distance from the point.
    program.accuracy = accuracy * std::min(infeasibility, T(1)) / 100;
    solver.solve(program,
                 {.tolerance = accuracy,
                  .max_iterations = most_iterations,
                  .deadline = run.deadline(),
                  .scales = &units},
                 path);
    if (path.status != ConvexStatus::Solved && path.status != ConvexStatus::Inaccurate) return;
    const T before = std::exchange(infeasibility, program.infeasibility(path.point));
    if (final && stage > 0 && infeasibility <= goal) {
      Vector<T> limit = program.point(extrapolated(T(1) / (growth - 1)));
      o.project_point(limit);
      if (run.offer({std::move(limit), path.residual}) || path.status != ConvexStatus::Solved)
        return;
    }
    if (path.iterations >= most_iterations || run.interruption() ||
        (stage > 1 && infeasibility > T(0.7) * before))
      return;
    program.penalty *= growth;
    last = std::exchange(path.point, extrapolated(1 / growth));
  }
}

}  // namespace bilevel::detail

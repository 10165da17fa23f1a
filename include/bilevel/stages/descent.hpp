#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include "bilevel/driver/run.hpp"
#include "bilevel/forms/reduced_problem.hpp"

namespace bilevel::detail {

/// L-BFGS on F(x, y*(x)) from a point's x, where y* is unique and smooth. Each step costs three
/// lower-level solves, but the true F never rises, and neither the lower level's conditioning nor
/// the units of y can mislead it.
template <Real T>
void descend_in_x(Run<T>& run, const Candidate<T>& from) {
  const Oracle<T>& o = run.oracle();
  const T tolerance = run.tolerance();
  ConvexSolution<T> path{.point = blas::copy_of(o.x(from.point))};
  ReducedProblem<T> reduced(o, from.point, run.deadline());
  reduced.set_rough(true);
  FirstOrder<T> solver;
  // The second round takes its units near the solution.
  for (const bool rough : {true, false}) {
    if (!rough) reduced.set_rough(false);
    if (!reduced.follow(path.point)) return;
    ProgramScales<T> scales = estimate_scales(reduced, path.point);
    const T upper =
        rough && !o.steep_bounds ? 0 : estimate_scales(o, reduced.point(path.point)).upper;
    if (!rough) scales.objective = std::min(scales.objective, upper);
    // An entry of y that is kept off its steep bound gives F a slope that is not the problem's.
    const T artefact = o.steep_bounds ? 10 * SetDescription<T>::margin(0) * upper : 0;
    const T accuracy = rough ? std::sqrt(tolerance) : tolerance / (reduced.rows() > 0 ? 20 : 2);
    const ConvexRequest<T> request{.tolerance = accuracy,
                                   .residual = artefact,
                                   .max_iterations = 300,
                                   .deadline = run.deadline(),
                                   .scales = &scales};
    solver.solve(reduced, request, path);
    if (path.status != ConvexStatus::Solved && path.status != ConvexStatus::Inaccurate) return;
    if (run.interruption()) break;
  }
  const T best = run.solution().upper_value;
  run.offer({reduced.point(path.point), path.residual},
            run.certified() ? best - tolerance * std::abs(best) : infinity<T>);
}

}  // namespace bilevel::detail

#pragma once

#include <functional>

#include "bilevel/certificate/nearby.hpp"
#include "bilevel/forms/pairs.hpp"
#include "bilevel/forms/reduced_problem.hpp"

namespace bilevel::detail {

/// The KKT program, with its scales and its pairs as they stand at the examined point.
template <Real T>
struct PiecesAtSolution {
  explicit PiecesAtSolution(const Examination<T>& e)
      : program(e.oracle, estimate_scales(e.oracle, e.solution.point), e.solution.point),
        pairs(program),
        centre(program.lift(e.solution.point)) {
    pairs.rescale(centre);
    pairs.look_at(centre);
  }

  KktProgram<T> program;
  Pairs<T> pairs;
  Vector<T> centre;
};

/// Rounds of quasi-Newton steps, for as long as each gains. The search sees the point that `whole`
/// makes of each round's end. Until the rows are met closely that may lie up a wall, so only the
/// program's own value says whether to go on.
template <Real T>
void descend_while_gaining(const Examination<T>& e, NearbySearch<T>& search,
                           const ConvexProgram<T>& program, const ProgramScales<T>& scales,
                           Vector<T> start, const std::function<Vector<T>(ConstRef<T>)>& whole) {
  FirstOrder<T> solver;
  ConvexSolution<T> path{.point = std::move(start),
                         .status = ConvexStatus::Inaccurate,
                         .value = e.solution.upper_value};
  for (int round = 0; round < 50 && path.status == ConvexStatus::Inaccurate; ++round) {
    const T to_beat = path.value - search.least_gain();
    search.allow(thresholds.valley_work);
    solver.solve(program,
                 {.tolerance = search.telling_slope() / 10,
                  .max_iterations = 200,
                  .deadline = search.deadline(),
                  .scales = &scales},
                 path);
    if (!(path.value < to_beat)) return;
    search.allow(thresholds.valley_work);
    Vector<T> point = whole(path.point);
    search.value_at(point);
  }
}

/// F has fallen to zero as a sum of squares does, and what its slope could gain at a curvature of 1
/// is within the tolerance.
template <Real T>
bool has_vanished(const Examination<T>& e) {
  const Verdict<T>& at = e.solution;
  const T slope =
      at.certificate.stationarity * at.upper_scale * (1 + max_abs(e.oracle.xy(at.point)));
  return std::abs(at.upper_value) <= std::sqrt(e.tolerance) * slope && slope * slope <= e.tolerance;
}

/// Beside the walls of a stiff valley the slope of its floor passes for zero, and if the floor
/// curves no straight line can follow it. The steps of a solver can.
template <Real T>
Finding<T> follow_slope(const Examination<T>& e, NearbySearch<T>& search) {
  const Traits& t = e.traits;
  if (e.solution.certificate.stationarity <= search.telling_slope() || t.steep ||
      (!t.dense && has_vanished(e)))
    return {};
  const Index budget = search.work_left();
  if (t.pieces) {
    PiecesAtSolution<T> at(e);
    at.program.set_sides(at.pairs.identify(-infinity<T>));
    descend_while_gaining<T>(e, search, at.program, at.pairs.scales(), at.centre,
                             [&](ConstRef<T> u) { return at.program.projected_point(u); });
  } else if (!t.minimax && !t.priced && t.nx > 0) {
    const ReducedProblem<T> reduced(e.oracle, e.solution.point, e.deadline);
    descend_while_gaining<T>(e, search, reduced,
                             {e.solution.upper_scale, Vector<T>::Ones(t.upper_rows)},
                             blas::copy_of(e.oracle.x(e.solution.point)),
                             [&](ConstRef<T> x) { return reduced.point(x); });
  }
  search.allow(budget);
  return search.is_over() ? search.finding() : Finding<T>{};
}

}  // namespace bilevel::detail

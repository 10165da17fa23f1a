#pragma once

#include <functional>

#include "bilevel/certificate/nearby.hpp"
#include "bilevel/forms/pairs.hpp"
#include "bilevel/forms/penalised_gap.hpp"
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

/// Rounds of quasi-Newton steps, until they converge or three in a row are too slow to lead to a
/// gain. The search sees the point that `whole` makes of a round's end. Until the rows are met
/// closely that may lie up a wall, so only the program's own value says whether to go on.
template <Real T>
void descend_while_gaining(const Examination<T>& e, NearbySearch<T>& search,
                           const ConvexProgram<T>& program, const ProgramScales<T>& scales,
                           Vector<T> start, const std::function<Vector<T>(ConstRef<T>)>& whole) {
  constexpr int rounds = 50;
  const Index budget = search.work_left();
  FirstOrder<T> solver;
  ConvexSolution<T> path{.point = std::move(start)};
  T least = e.solution.upper_value;
  for (int round = 0, idle = 0; round < rounds && idle < 3; ++round) {
    search.allow(thresholds.valley_work);
    solver.solve(program,
                 {.tolerance = search.telling_slope() / 10,
                  .max_iterations = 200,
                  .deadline = search.deadline(),
                  .scales = &scales},
                 path);
    ++idle;
    if (path.value < least - search.least_gain() / rounds) {
      least = path.value;
      idle = 0;
      search.allow(thresholds.valley_work);
      Vector<T> point = whole(path.point);
      search.value_at(point);
    }
    if (path.status != ConvexStatus::Inaccurate) break;
  }
  search.allow(budget);
}

/// Whether a slope that passed beside F's typical one could still gain.
template <Real T>
bool may_hide_a_slope(const Examination<T>& e, const NearbySearch<T>& search) {
  const Verdict<T>& at = e.solution;
  const T length = 1 + max_abs(e.oracle.xy(at.point));
  if (at.by_values) return 10 * search.least_gain() < e.tolerance * at.upper_scale * length;
  // An F that has fallen to zero as a sum of squares does is judged in its own units, at a
  // curvature of 1. Following it further would double the time of a large problem.
  const T slope = at.certificate.stationarity * at.upper_scale * length;
  const bool vanished =
      std::abs(at.upper_value) <= std::sqrt(e.tolerance) * slope && slope * slope <= e.tolerance;
  return at.certificate.stationarity > search.telling_slope() && (e.traits.dense || !vanished);
}

/// Beside the walls of a stiff valley the slope of its floor passes for zero, and if the floor
/// curves no straight line can follow it. The steps of a solver can, on any smooth restatement.
template <Real T>
Finding<T> follow_slope(const Examination<T>& e, NearbySearch<T>& search) {
  if (!may_hide_a_slope(e, search)) return {};
  const Traits& t = e.traits;
  const Vector<T>& centre = e.solution.point;
  const ProgramScales<T> scales{e.solution.upper_scale, Vector<T>::Ones(t.upper_rows)};
  if (t.pieces && !t.steep) {
    PiecesAtSolution<T> at(e);
    at.program.set_sides(at.pairs.identify(-infinity<T>));
    descend_while_gaining<T>(e, search, at.program, at.pairs.scales(), at.centre,
                             [&](ConstRef<T> u) { return at.program.projected_point(u); });
  } else if (e.follower.gap_weights != nullptr && !t.steep) {
    const PenalisedGap<T> gap(e.oracle, *e.follower.gap_weights, centre);
    descend_while_gaining<T>(e, search, gap, scales, gap.lift(centre),
                             [&](ConstRef<T> u) { return gap.point(u); });
  } else if (!t.minimax && !t.priced && t.nx > 0) {
    const ReducedProblem<T> reduced(e.oracle, centre, e.deadline);
    descend_while_gaining<T>(e, search, reduced, scales, blas::copy_of(e.oracle.x(centre)),
                             [&](ConstRef<T> x) { return reduced.point(x); });
  }
  return search.is_over() ? search.finding() : Finding<T>{};
}

}  // namespace bilevel::detail

#pragma once

#include <functional>

#include "bilevel/certificate/nearby.hpp"
#include "bilevel/forms/pairs.hpp"
#include "bilevel/forms/reduced_problem.hpp"

namespace bilevel::detail {

/// Runs a solver in rounds, for as long as each gains at the point that `whole` makes of its own.
template <Real T, ConvexSolver<ConvexProgram<T>> Solver>
void descend_while_gaining(const Examination<T>& e, NearbySearch<T>& search,
                           const ConvexProgram<T>& program, const ProgramScales<T>& scales,
                           Vector<T> start, const std::function<Vector<T>(ConstRef<T>)>& whole) {
  Solver solver;
  ConvexSolution<T> path{.point = std::move(start)};
  T value = e.solution.upper_value;
  for (int round = 0; round < 20; ++round) {
    solver.solve(program,
                 {.tolerance = search.telling_slope() / 10,
                  .max_iterations = 200,
                  .deadline = search.deadline(),
                  .scales = &scales,
                  .first_radius = 1},
                 path);
    const T to_beat = value - search.least_gain();
    if (!(path.value < to_beat)) return;
    search.allow(thresholds.valley_work);
    Vector<T> point = whole(path.point);
    value = search.value_at(point);
    if (!(value < to_beat)) return;
  }
}

/// Beside the walls of a stiff valley the slope of its floor passes for zero, and if the floor
/// curves no straight line can follow it. The steps of a solver can.
template <Real T>
Finding<T> follow_slope(const Examination<T>& e, NearbySearch<T>& search) {
  const Traits& t = e.traits;
  const Vector<T>& centre = e.solution.point;
  const bool costly =
      t.size() > thresholds.valley_size && 3 * e.oracle.work() < thresholds.valley_work;
  if (e.solution.certificate.stationarity <= search.telling_slope() || t.steep || costly) return {};
  const Index budget = search.work_left();
  if (t.dense && t.pieces) {
    KktProgram<T> program(e.oracle, estimate_scales(e.oracle, centre), centre);
    Pairs<T> pairs(program);
    const Vector<T> start = program.lift(centre);
    pairs.rescale(start);
    pairs.look_at(start);
    program.set_sides(pairs.identify(-infinity<T>));
    descend_while_gaining<T, DenseSqp<T>>(
        e, search, program, pairs.scales(), start,
        [&](ConstRef<T> u) { return program.projected_point(u); });
  }
  search.allow(thresholds.valley_work);
  if (!t.minimax && !t.priced && t.nx > 0 && !search.is_over()) {
    const ReducedProblem<T> reduced(e.oracle, centre, e.deadline);
    descend_while_gaining<T, FirstOrder<T>>(
        e, search, reduced, {e.solution.upper_scale, Vector<T>::Ones(t.upper_rows)},
        blas::copy_of(e.oracle.x(centre)), [&](ConstRef<T> x) { return reduced.point(x); });
  }
  search.allow(budget);
  return search.is_over() ? search.finding() : Finding<T>{};
}

}  // namespace bilevel::detail

#pragma once

#include "bilevel/certificate/slope.hpp"
#include "bilevel/forms/pairs.hpp"
#include "bilevel/forms/reduced_problem.hpp"
#include "bilevel/oracle/joint_program.hpp"

namespace bilevel::detail {

/// Three of Newton's steps on the piece that a kick lands on. They undo it at a strict minimum, and
/// leave an eighth of it or more at any other. Where pieces meet, both sides get a kick.
template <Real T>
void settle_on_pieces(const Examination<T>& e, NearbySearch<T>& search) {
  PiecesAtSolution<T> pieces(e);
  KktProgram<T>& program = pieces.program;
  Pairs<T>& pairs = pieces.pairs;
  const Sides own = pairs.identify(e.tolerance);
  DenseSqp<T> newton;
  for (const T side : {T(1), T(-1)}) {
    Vector<T> point = search.kicked(0, side);
    Sides sides = own;
    search.value_at(point);
    if (open_count(own) > 0) {
      pairs.look_at(program.lift(point));
      const Sides there = pairs.identify(-infinity<T>);
      for (Index j = 0; j < program.pairs(); ++j) {
        if (is_open(at(own, j))) at(sides, j) = at(there, j);
      }
    }
    program.set_sides(sides);
    ConvexSolution<T> node{.point = program.lift(point)};
    ConvexRequest<T> request{.tolerance = e.tolerance / 1000,
                             .max_iterations = 3,
                             .deadline = search.deadline(),
                             .scales = &pairs.scales(),
                             .first_radius = 1};
    newton.solve(program, request, node);
    if (node.status == ConvexStatus::Inaccurate && search.remains(program.point(node.point))) {
      // Negative curvature shortens the steps, and more of them single its direction out.
      request.max_iterations = 12;
      ConvexSolution<T> further = node;
      newton.solve(program, request, further);
      if (further.value < e.solution.upper_value) node = std::move(further);
    }
    search.follow_remainder(program.point(node.point));
    if (open_count(own) == 0 || search.is_over()) return;
  }
}

/// A few quasi-Newton steps on F(x, y*(x)). False where y* jumps.
template <Real T>
bool settle_in_x(const Examination<T>& e, NearbySearch<T>& search) {
  const Oracle<T>& o = e.oracle;
  Vector<T> point = e.solution.point;
  blas::copy(o.x(point), o.x(search.kicked(0, 1)));
  ReducedProblem<T> reduced(o, point, search.deadline());
  reduced.set_rough(true);
  ConvexSolution<T> path{.point = blas::copy_of(o.x(point))};
  // A step costs about four solves. Without the budget for two, the kick alone is tried.
  const Index budget = search.work_left();
  if (reduced.follow(path.point) && 8 * (budget - search.work_left()) > search.work_left()) {
    point = reduced.point(path.point);
    if (o.upper_value(point) < e.solution.upper_value) search.follow_remainder(point);
    return true;
  }
  const ProgramScales<T> scales{e.solution.upper_scale, Vector<T>::Ones(o.upper_row_count)};
  FirstOrder<T>().solve(reduced,
                        {.tolerance = std::sqrt(e.tolerance) / 100,
                         .max_iterations = 12,
                         .deadline = search.deadline(),
                         .scales = &scales},
                        path);
  if (path.status == ConvexStatus::NotFinite) return false;
  if (path.value < e.solution.upper_value) point = reduced.point(path.point);
  blas::copy(o.x(point), path.point);
  search.follow_remainder(point);
  return true;
}

/// A DC program has no follower, so quasi-Newton steps on its objective cost little.
template <Real T>
Finding<T> test_nearby_dc(const Examination<T>& e) {
  NearbySearch<T> search(e);
  const JointProgram<T> program(e.oracle, e.solution.point);
  if (may_hide_a_slope(e, search)) {
    descend_while_gaining<T>(e, search, program, estimate_scales(program, e.solution.point),
                             e.solution.point, [](ConstRef<T> u) { return blas::copy_of(u); });
    if (search.is_over()) return search.finding();
  }
  ConvexSolution<T> path{.point = search.kicked(0, 1)};
  FirstOrder<T>().solve(program,
                        {.tolerance = std::sqrt(e.tolerance) / 100,
                         .max_iterations = 30,
                         .deadline = search.deadline()},
                        path);
  search.follow_remainder(path.point);
  return search.finding();
}

/// Near a steep bound F only looks flat, in any entry of x whose y has all but vanished. So each is
/// followed in turn, from the best point so far, and slight gains add up.
template <Real T>
Finding<T> follow_every_entry(const Examination<T>& e, Finding<T> finding, T least_gain) {
  Verdict<T> best = e.solution;
  const Examination<T> from_best{e.oracle,    e.traits,   e.certifier, best,
                                 e.tolerance, e.deadline, e.evidence,  e.follower};
  for (Index j = 0; j < std::min(e.oracle.nx, thresholds.steep_dense_size); ++j) {
    if (finding.refutes()) {
      best.point = finding.better;
      best.upper_value = e.oracle.upper_value(best.point);
    }
    NearbySearch<T> search(from_best, T(1) / 16);
    search.follow_entry(j);
    if (Finding<T> next = search.finding(); next.refutes()) finding = std::move(next);
  }
  if (finding.refutes() &&
      !(e.oracle.upper_value(finding.better) < e.solution.upper_value - least_gain))
    return {};
  return finding;
}

/// The test for smooth functors.
template <Real T>
Finding<T> test_nearby(const Examination<T>& e) {
  NearbySearch<T> search(e);
  if (e.solution.upper_value - search.least_gain() <= e.lower_bound) {
    e.evidence.nearby = Proof::Proved;
    return {};
  }
  if (e.solution.softest.size() > 0) {
    search.follow_softest(e.solution.softest);
    return search.finding();
  }
  const Traits& t = e.traits;
  const bool by_newton = t.dense && t.pieces && !t.steep;
  if (Finding<T> finding = follow_slope(e, search); finding.refutes()) return finding;
  const bool smooth_reply = !t.pairs && t.upper_rows == 0 && t.size() > thresholds.tiny_size;
  const bool in_x = !t.minimax && !t.priced && t.nx > 0 && (!by_newton || smooth_reply);
  const bool settled = in_x && settle_in_x(e, search);
  if (!settled && by_newton) settle_on_pieces(e, search);
  if (!settled && !by_newton) search.follow_remainder(search.kicked(0, 1));
  return t.steep ? follow_every_entry(e, search.finding(), search.least_gain()) : search.finding();
}

/// The test for functors with kinks, which no descent can settle.
template <Real T>
Finding<T> test_nearby_values(const Examination<T>& e) {
  NearbySearch<T> search(e);
  if (e.solution.by_values) {
    if (Finding<T> finding = follow_slope(e, search); finding.refutes()) return finding;
  }
  for (std::uint64_t seed = 0; seed < 3 && !search.is_over(); ++seed) {
    if (seed == 0 || e.oracle.nx > 1) search.follow_remainder(search.kicked(seed, 1));
  }
  return search.finding();
}

BILEVEL_PRECOMPILED(Finding<double> test_nearby_values(const Examination<double>&));
BILEVEL_PRECOMPILED(Finding<double> test_nearby_dc(const Examination<double>&));

}  // namespace bilevel::detail

#pragma once

#include <algorithm>
#include <utility>

#include "bilevel/convex/smooth_solver.hpp"
#include "bilevel/forms/gap_penalty.hpp"
#include "bilevel/forms/pairs.hpp"

namespace bilevel::detail {

/// Follows the minimisers of F + weight * gap, roughly, as the weight grows from `first_weight`
/// times F's scale over f's. It ends when the pairs are nearly complementary, or F reaches
/// `value_to_beat`. Returns the program's variables and multipliers there.
template <Real T>
ConvexSolution<T> close_pairs(KktProgram<T>& program, Pairs<T>& pairs, const Vector<T>& start,
                              T first_weight, ConvexRequest<T> request, T value_to_beat,
                              SmoothSolver<T>& newton) {
  pairs.rescale(start);
  GapPenalty<T> penalised(program, pairs.scales());
  penalised.weight = first_weight * pairs.scales().objective / program.lower_scale();
  const bool tiny =
      program.size() <= thresholds.newton_path_size && SmoothSolver<T>::is_small(program);
  request.tolerance = std::max(T(3e-4), request.tolerance);
  request.max_iterations = tiny ? 15 : 1000;

  // Soft rows would let a pair close on the wrong side for free.
  request.first_stiffness = 5;
  FirstOrder<T> first_order;
  program.set_rough(!tiny && std::same_as<T, double>);
  ConvexSolution<T> path{.point = penalised.lift(start)};
  Vector<T> u = start;
  T last_gap = infinity<T>;
  for (int round = 0; round < 24 && !request.deadline.passed(); ++round) {
    // Soft rows also let multipliers run away, a little in each round.
    request.divergence = tiny ? 1000 : 30 * (1 + max_abs(start)) / (1 + max_abs(path.point));
    if (tiny) {
      newton.solve(penalised, request, path);
    } else {
      first_order.solve(penalised, request, path);
    }
    if (path.status == ConvexStatus::Unbounded) {
      path = {.point = penalised.lift(u)};
      penalised.weight *= 2;
      request.first_stiffness *= 5;
      continue;
    }
    if (path.status != ConvexStatus::Solved && path.status != ConvexStatus::Inaccurate) break;
    blas::copy(u, blas::head(path.point, u.size()));
    const T value = pairs.look_at(u);
    if (value >= value_to_beat || pairs.worst(pairs.all_open(), T(1e-3)) < 0) break;
    if (path.iterations == 0 && round > 0) break;  // the gap is too small to move the point
    // Pairs choose their sides while the gap falls fast, and a long step there chooses badly.
    const T gap = (path.value - value) / penalised.weight;
    penalised.weight *= gap > T(0.85) * std::exchange(last_gap, gap) ? T(2.5) : T(1.5);
  }
  program.set_rough(false);
  path.point = std::move(u);
  return path;
}

}  // namespace bilevel::detail

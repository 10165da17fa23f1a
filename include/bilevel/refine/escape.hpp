#pragma once

#include "bilevel/refine/piece_search.hpp"
#include "bilevel/refine/reduced_descent.hpp"

namespace bilevel::detail {

/// Above this many variables and multipliers, a second search would cost many times the first.
inline constexpr Index largest_escape = 20'000;

/// Replaces a result by a better local solution, if a search over the pieces finds one. It also
/// restores feasibility where a run has stalled without it. `start` is where the run began.
template <Real T>
void escape(const Oracle<T>& o, const Vector<T>& start, T tolerance, const Deadline& deadline,
            Result<T>& result) {
  if (result.status == Status::Stopped || result.status == Status::TimeLimit) return;
  if (o.size() > largest_escape || !has_pieces(o) ||
      !(o.size() <= 40 || has_pairs(o) || !result.converged()))
    return;
  // Newton's steps can strand x on a plateau of F, which a descent from the start does not reach.
  // Where rows of g make y* kinked, the search over the pieces serves better.
  const bool smooth = o.inequalities == 0 || !result.converged();
  if (is_small(o) && smooth && can_reduce(o)) descend_in_x(o, start, tolerance, deadline, result);
  // A run that failed may have ended anywhere.
  const Vector<T> point = result.converged() || !is_small(o) ? o.point_of(result) : start;
  if (!all_finite(point)) return;
  PieceSearch<T> search(o, point, tolerance, deadline);
  if (result.converged()) search.set_best(result);
  const bool complete = search.escape(point);
  if (is_small(o)) {
    // The loop's small first penalty may have left the start's own region for a worse one, and a
    // relaxation that is not convex can have another solution from there.
    search.finish_from_lower_solution(start);
    if (complete && result.converged()) search.escape(start);
  }
  if (!search.best().converged()) {
    if (search.unbounded()) result.end_with(Status::Diverged);
    return;
  }
  const Index iterations = result.iterations;
  const T penalty = result.penalty;
  result = search.best();
  result.iterations = iterations;
  result.penalty = penalty;
}

}  // namespace bilevel::detail

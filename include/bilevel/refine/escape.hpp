#pragma once

#include "bilevel/refine/piece_search.hpp"

namespace bilevel::detail {

/// Above this many variables and multipliers, a second search would cost many times the first.
inline constexpr Index largest_escape = 20'000;

/// Replaces a result by a better local solution, if a search over the pieces finds one. It also
/// restores feasibility where a run has stalled without it. `start` is where the run began.
template <Real T>
void escape(const Oracle<T>& o, const Vector<T>& start, T tolerance, const Deadline& deadline,
            Result<T>& result) {
  if (o.size() > largest_escape || !has_pieces(o)) return;
  if (result.converged() && o.size() > 12 && !has_pairs(o)) return;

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
  result = search.best();
}

}  // namespace bilevel::detail

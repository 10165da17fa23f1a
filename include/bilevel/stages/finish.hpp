#pragma once

#include "bilevel/stages/piece_search.hpp"

namespace bilevel::detail {

/// A large piece takes long to show that it is empty, so this asks whether any x nearby is
/// feasible.
template <Real T>
bool is_worth_searching(Run<T>& run, Vector<T> point) {
  if (run.traits().dense || run.feasible().feasible()) return true;
  return run.certifier(std::sqrt(default_tolerance<T>)).resolve(point) != ConvexStatus::Infeasible;
}

/// Active-set steps from a point that is nearly feasible, down to a local solution.
template <Real T>
void finish_on_pieces(Run<T>& run, const Candidate<T>& from) {
  if (is_worth_searching(run, from.point)) PieceSearch<T>(run, from.point).finish(from.point);
}

/// Searches all the pieces for a better local solution, or for a first one.
template <Real T>
void escape(Run<T>& run, const Candidate<T>& from) {
  if (!is_worth_searching(run, from.point)) return;
  PieceSearch<T> search(run, from.point);
  const bool complete = search.escape(from.point);
  if (!run.traits().dense) return;
  // The loop's small first penalty may have left the start's own region for a worse one, and a
  // relaxation that is not convex can have another solution from there.
  search.finish_from_lower_solution(run.start());
  if (complete && run.certified()) search.escape(run.start());
}

BILEVEL_PRECOMPILED(void finish_on_pieces(Run<double>&, const Candidate<double>&));

}  // namespace bilevel::detail

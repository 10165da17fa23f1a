#pragma once

#include "bilevel/lower/recession.hpp"
#include "bilevel/refine/piece_search.hpp"
#include "bilevel/refine/reduced_descent.hpp"

namespace bilevel::detail {

/// Ends a run on a smooth bilevel program with the finish and the certificate of BiC-GAFFA, from
/// the iterate and the lower level's multipliers. The result has not converged if that fails. A
/// small problem may `escape` to a better solution, or search for one on its `last_chance`.
template <Real T>
Result<T> finish_smoothly(const Oracle<T>& o, const Vector<T>& point, T tolerance,
                          const Deadline& deadline, bool escape, bool last_chance) {
  Result<T> found;
  // Without rows or bounds y*(x) is smooth, and a descent in x is cheaper than Newton's method.
  if (o.ny > 40 && o.nz == 0 && !has_pairs(o)) descend_in_x(o, point, tolerance, deadline, found);
  if (!found.converged()) {
    PieceSearch<T> search(o, point, tolerance, deadline);
    search.finish(point);
    if (escape && is_small(o) && (last_chance || search.best().converged())) search.escape(point);
    found = search.best();
  }
  if (found.converged() && Recession<T>(o, o.point_of(found)).along(Vector<T>::Zero(o.ny)))
    return {};
  return found;
}

/// Whether a lower-level solution meets G with an F below `value`.
template <Real T>
bool beats(const Oracle<T>& o, const Vector<T>& refit, T value) {
  Vector<T> rows(o.upper_row_count);
  o.upper_rows(refit, rows);
  return o.upper_value(refit) < value && (rows.array() <= 0).all();
}

}  // namespace bilevel::detail

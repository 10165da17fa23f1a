#pragma once

#include <algorithm>
#include <cmath>

#include "bilevel/convex/dense_view.hpp"
#include "bilevel/convex/refinement.hpp"
#include "bilevel/lower/saddle.hpp"
#include "bilevel/oracle/scales.hpp"

namespace bilevel::detail {

/// The gradient of L in all of a point. In multipliers, that is the rows' values.
template <Real T>
Vector<T> lagrangian_gradient(const Oracle<T>& o, const Vector<T>& point) {
  Vector<T> gradient(o.size());
  o.gradient_xyz(o.x(point), o.y(point), o.z(point), gradient);
  return gradient;
}

/// The error of a point's y, or of a maximising z, beside the best response to the rest of it.
/// Either it is near that response, or the two are all but tied: what it loses, a tiny move of the
/// other variables would give back. Both are judged between the two points alone. A row or a bound
/// that the point is within `slack` of counts as met.
template <Real T>
T excess(const Oracle<T>& o, const Vector<T>& point, const Vector<T>& best, Block player,
         const Vector<T>& row_norms, T slack) {
  const T by_distance = error_at(local_distance<T>(o.part(point, player), o.part(best, player)));
  if (by_distance <= slack) return by_distance;
  Vector<T> own = best;
  blas::copy(o.part(own, player), o.part(point, player));
  const Vector<T> slope = lagrangian_gradient(o, own);
  const Vector<T> best_slope = lagrangian_gradient(o, best);
  Vector<T> pull = best_slope;  // of f alone, whose rounding is that of a sum of rows too
  if (!o.minimax) o.gradient_y(o.x(best), o.y(best), Vector<T>::Zero(o.nz), o.y(pull));

  const T sign = player == Block::Y ? 1 : -1;
  T loss = 0;
  T forgiven = 0;
  T leverage = 0;
  for (Index j = 0; j < primal_size(o); ++j) {
    if (j < o.first(player) || j >= o.first(player) + o.count(player)) {
      const T change = std::abs(slope[j] - best_slope[j]);
      if (std::isfinite(change)) leverage += T(neighbourhood) * local_length(point[j]) * change;
      continue;
    }
    const T move = own[j] - best[j];
    if (move == 0) continue;
    loss += sign * move * (slope[j] + best_slope[j]) / 2;
    forgiven += gradient_noise<T> * std::abs(move * pull[j]);
    if (std::abs(move) <= slack) forgiven += std::max(sign * move * best_slope[j], T(0));
  }
  // The trapezium rule is free of f's rounding, but only values are right for any f.
  Vector<T> rows(o.nz);
  const T value = lagrangian<T>(o, o.x(own), o.y(own), o.z(own), rows);
  const T by_values = sign * (value - lagrangian<T>(o, o.x(best), o.y(best), o.z(best), rows));
  if (std::abs(by_values) >
      std::sqrt(machine_epsilon<T>) * std::abs(value) + 100 * slack * leverage)
    loss = by_values;
  for (Index i = 0; i < o.inequalities; ++i)
    loss += o.z(best)[i] * std::max(-o.z(slope)[i] - slack * row_norms[i], T(0));
  if (loss <= forgiven) return 0;
  const T by_tie = (loss - forgiven) / leverage;
  return by_tie < by_distance ? by_tie : by_distance;
}

}  // namespace bilevel::detail

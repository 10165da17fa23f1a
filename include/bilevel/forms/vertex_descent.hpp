#pragma once

#include <algorithm>
#include <cmath>

#include "bilevel/core/random.hpp"
#include "bilevel/forms/pair_tree.hpp"

namespace bilevel::detail {

/// Goes down from a vertex where too many pieces meet for a tree. With every slack that is zero
/// held, the multipliers have all their freedom: a first solve moves them off the slacks that F
/// wants released, and a second releases those. Each goes on from a feasible point, in few pivots.
/// It ends when many random weightings in a row have gained nothing.
template <Real T>
void descend_from_vertex(KktRelaxation<T>& r, Random& random, Incumbent<T>& point) {
  constexpr int patience = 200;
  const Vector<T> none = Vector<T>::Zero(r.pairs());
  Vector<T> prices(r.pairs());
  r.lp.restore(point.basis);
  for (int idle = 0; idle < patience && std::isfinite(point.value); ++idle) {
    for (Index p = 0; p < r.pairs(); ++p)
      r.hold(p, r.slack(p) <= r.zero ? Held::Slack : Held::Multiplier);
    if (r.solve() != LpStatus::Solved) return;
    blas::generate(prices, [&](Index p) {
      if (r.held(p) != Held::Slack) return T(0);
      // A small multiplier is the likeliest to reach zero.
      const auto weight = static_cast<T>(idle > 0 ? std::exp(random.uniform(-5, 5)) : 1);
      return weight * std::max(-r.slope_in_slack(p), T(0)) / (r.multiplier(p) + T(0.01));
    });
    r.set_prices(none, prices);
    LpStatus status = r.solve();
    r.clear_prices();
    if (status != LpStatus::Solved) return;
    for (Index p = 0; p < r.pairs(); ++p) {
      if (r.multiplier(p) <= r.zero) r.hold(p, Held::Multiplier);
    }
    status = r.solve();
    if (status == LpStatus::Unbounded ||
        (status == LpStatus::Solved && r.lp.objective() < point.cutoff())) {
      point.take(r, status);
      idle = -1;
    }
    if (status != LpStatus::Solved) return;
  }
}

}  // namespace bilevel::detail

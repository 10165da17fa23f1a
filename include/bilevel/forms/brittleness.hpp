#pragma once

#include <cmath>

#include "bilevel/forms/pair_tree.hpp"

namespace bilevel::detail {

/// A leader can gain by making the rows that hold y all but dependent. Their multipliers are then
/// huge, and a follower that allows its rows a slack s, as every solver does, lowers f by s times
/// their sum and may answer quite differently. Such a point is brittle.
template <Real T>
class Brittleness {
 public:
  /// Both must outlive it.
  Brittleness(const LinearKkt<T>& kkt, KktRelaxation<T>& relaxation) : kkt_(kkt), r_(relaxation) {}

  /// It may leave the relaxation anywhere.
  bool holds_at(const Incumbent<T>& point) {
    const Vector<T>& v = point.basis.values;
    if (!are_huge(v)) return false;
    // The multipliers need not be unique, and only the least of them count.
    const Index primal = kkt_.model().nx + kkt_.model().ny;
    r_.hold_common_sides(v, v);
    r_.lp.restore(point.basis);
    const Vector<T> lower = r_.lp.lower, upper = r_.lp.upper;
    for (Index k = 0; k < primal; ++k) r_.lp.lower[k] = r_.lp.upper[k] = v[k];
    Vector<T> cost = Vector<T>::Zero(v.size());
    for (const auto& pair : kkt_.pairs)
      cost[pair.multiplier.variable] = pair.multiplier.sign * r_.units()[pair.multiplier.variable];
    blas::scale(cost, 1 / max_abs(cost), cost);
    r_.lp.set_cost(cost);
    const bool brittle = r_.solve() != LpStatus::Solved || are_huge(r_.values());
    r_.clear_prices();
    r_.lp.lower = lower;
    r_.lp.upper = upper;
    return brittle;
  }

 private:
  /// Beside f's value, and beside its slopes, which no choice of units changes.
  [[nodiscard]] bool are_huge(const Vector<T>& v) const {
    const QuadraticModel<T>& model = kkt_.model();
    const auto own = [&](Index k) { return v[k] * r_.units()[k]; };
    T value = 0, slopes = 0, multipliers = 0, pulls = 0;
    for (Index j = 0; j < model.ny; ++j) {
      T slope = model.lower_cost[j], curved = 0;
      for_row(model.lower_hessian, j,
              [&](Index k, T entry) { (k < model.nx ? slope : curved) += entry * own(k); });
      value += own(model.nx + j) * (slope + curved / 2);
      slopes += std::abs(slope + curved);
    }
    for (Index p = 0; p < r_.pairs(); ++p) {
      const auto& pair = at(kkt_.pairs, p);
      const T z = r_.size_of(p, Held::Multiplier, v) * r_.units()[pair.multiplier.variable];
      const Index row = kkt_.owner(pair) - model.nx - model.ny;
      T square = row < 0 ? 1 : 0;
      if (row >= 0)
        for_row(model.lower_rows.A, row, [&](Index, T entry) { square += entry * entry; });
      multipliers += z;
      pulls += z * std::sqrt(square);
    }
    return multipliers > T(thresholds.brittle_to_value) * (1 + std::abs(value)) &&
           pulls > T(thresholds.brittle_to_slopes) * slopes;
  }

  const LinearKkt<T>& kkt_;
  KktRelaxation<T>& r_;
};

}  // namespace bilevel::detail

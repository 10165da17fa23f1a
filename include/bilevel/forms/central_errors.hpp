#pragma once

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "bilevel/forms/central_step.hpp"
#include "bilevel/forms/multiplier_jump.hpp"

namespace bilevel::detail {

/// How far a point is from a solution of a SparseKkt. Each error is over its natural size, and but
/// for the largest of something, a root mean square.
template <Real T>
struct CentralErrors {
  T mean = 0;  ///< Of the products that the barrier sets to mu, in F's units.
  T infeasibility = infinity<T>, dual = infinity<T>;
  T stationarity = infinity<T>;  ///< The dual error with that of complementarity.
  T openness = 0;                ///< The largest of the pairs' smaller sides.
  /// The largest penalty of one pair over its barrier terms. It is high where the pair would stay
  /// open without the barrier.
  T crowding = 0;

  /// After the step's linearisation. `terms`, if given, are those of the slopes, and what their
  /// rounding explains does not count. `error` is scratch space.
  void measure(const SparseKkt<T>& model, const CentralStep<T>& newton, const Vector<T>* terms,
               Vector<T>& error) {
    const auto& [w, p, v, multiplier] = newton.at;
    const Vector<T>& inverse_unit = newton.inverse_unit;
    const T per_energy = 1 / model.energy;
    mean = v.size() > 0 ? blas::dot(v, multiplier) / static_cast<T>(v.size()) : 0;
    T unbalanced = 0, loose = 0;
    for (Index k = 0; k < v.size(); ++k) {
      const T least =
          std::min(v[k] * inverse_unit[k], multiplier[k] * per_energy / inverse_unit[k]);
      loose += least * least;
    }
    blas::copy(error, newton.slope);
    openness = crowding = 0;
    for (Index k = 0; k < std::ssize(newton.walls); ++k) {
      const auto& [i, sign, bound] = newton.walls[k];
      error[i] -= sign * multiplier[k];
      if (k >= newton.pairs) continue;
      const Index m = newton.push(k);
      error[i] += sign * newton.penalty * v[m];
      const T left =
          (newton.penalty * v[k] - sign * p[i] - multiplier[m]) * model.row_unit[i] * per_energy;
      unbalanced += left * left;
      openness = std::max(openness, std::min(v[k] * inverse_unit[k], v[m] * inverse_unit[m]));
      const T barrier = std::max({v[k] * multiplier[k], v[m] * multiplier[m], mean});
      if (newton.penalty * v[k] * v[m] > crowding * barrier)
        crowding = newton.penalty * v[k] * v[m] / barrier;
    }
    for (Index k = 0; k < error.size(); ++k) {
      const T rounding = terms != nullptr ? 8 * machine_epsilon<T> * (*terms)[2 * k] : 0;
      const T left = std::max(std::abs(error[k]) - rounding, T(0)) * model.unit[k] * per_energy;
      unbalanced += model.is_fixed(k) ? 0 : left * left;
    }
    const auto count = static_cast<T>(model.size());
    dual = std::sqrt(unbalanced / count);
    stationarity = std::sqrt((unbalanced + loose) / count);
    infeasibility = std::sqrt(model.squared_size(newton.residual) / count);
  }
};

/// Whether the duals at a path's end show that F falls on none of the pieces that meet there.
template <Real T>
bool duals_rule_out_descent(SparseKkt<T>& model, const CentralStep<T>& newton, T tolerance,
                            const Deadline& deadline) {
  const Vector<T>&v = newton.at.positive, &inverse_unit = newton.inverse_unit;
  const auto gain = [&](Index k, Index partner) {
    const T slope = (newton.at.dual[k] - newton.penalty * v[partner]) / inverse_unit[k];
    return slope < -100 * tolerance * model.energy ? -slope / model.energy : 0;
  };
  std::vector<Support<T>> supports;
  for (Index k = 0; k < newton.pairs; ++k) {
    const auto& [i, sign, bound] = newton.walls[k];
    // The wall of a multiplier has its row's slack as its push.
    const bool is_row = i >= model.primal_size();
    const Index gap = is_row ? newton.push(k) : k, push = is_row ? k : newton.push(k);
    const T force = v[push] * inverse_unit[push];
    if (v[gap] * inverse_unit[gap] > std::max(force, 10 * tolerance)) continue;
    if (force <= 10 * tolerance && gain(gap, push) + gain(push, gap) > 0) return false;
    supports.push_back({i, sign, force, gain(gap, push)});
  }
  MultiplierJump<T> jump(model, newton.at.w, 10 * tolerance);
  return supports.empty() || !jump.x_moves_rows() ||
         jump.search(std::move(supports), deadline) == Jump::NoDescent;
}

}  // namespace bilevel::detail

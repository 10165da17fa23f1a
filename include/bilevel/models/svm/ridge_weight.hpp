#pragma once

#include <algorithm>
#include <cmath>

#include "bilevel/core/types.hpp"

namespace bilevel::detail {

/// Eliminates mu = 1 / lambda from an SVM program: for a given Q = |w|^2, it solves
///
///     min  Q / (2 mu) + slope mu + proximal / 2 (mu - centre)^2  over mu in [lower, upper].
template <Real T>
struct RidgeWeight {
  T lower = 1, upper = 1;
  T slope = 0, proximal = 0, centre = 1;

  /// The root of mu^2 (slope + proximal (mu - centre)) = Q / 2. This cubic is convex to the right
  /// of its root, so Newton's method comes down to it from any upper bound.
  [[nodiscard]] T minimiser(T q) const {
    const T linear = slope - proximal * centre;
    const auto excess = [&](T mu) { return mu * mu * (linear + proximal * mu) - q / 2; };
    if (lower == upper || excess(lower) >= 0) return lower;
    if (excess(upper) <= 0) return upper;
    T mu = slope > 0 ? std::min(upper, std::max(centre, std::sqrt(q / (2 * slope)))) : upper;
    for (T step = mu; step > T(1e-9) * mu; mu -= step) {
      step = excess(mu) / (mu * (2 * linear + 3 * proximal * mu));
    }
    return mu;
  }

  /// Minus the second derivative of the minimum in Q / 2, given the minimiser.
  [[nodiscard]] T softening(T q, T mu) const {
    return mu > lower && mu < upper ? 1 / (mu * (q + proximal * mu * mu * mu)) : T(0);
  }
};

}  // namespace bilevel::detail

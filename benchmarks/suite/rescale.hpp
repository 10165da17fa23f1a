#pragma once

#include <cstdint>

#include "benchmarks/suite/instance.hpp"

namespace suite {

/// Each old variable is shift + factor * u.
struct Change {
  [[nodiscard]] Vector to_new(In old) const { return (old - shift).cwiseQuotient(factor); }
  [[nodiscard]] Vector to_old(In u) const { return shift + factor.cwiseProduct(u); }

  Vector shift, factor;
};

/// The same problem and start in new variables.
Instance restated(const Instance& instance, const Change& in_x, const Change& in_y);

/// Factors are log-uniform in [0.1, 10]; shifts have either sign and a size drawn the same way.
Instance shifted_and_scaled(const Instance& instance, std::uint64_t seed);

}  // namespace suite

#pragma once

#include <cstdint>

#include "benchmarks/suite/instance.hpp"

namespace suite {

/// The same problem and start in new variables u, where each old variable is shift + factor * u.
/// Factors are log-uniform in [0.1, 10]; shifts have either sign and a size drawn the same way.
Instance shifted_and_scaled(const Instance& instance, std::uint64_t seed);

}  // namespace suite

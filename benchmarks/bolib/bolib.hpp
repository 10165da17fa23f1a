#pragma once

#include <string_view>
#include <vector>

#include "benchmarks/suite/instance.hpp"

namespace suite {

/// 75 problems with a convex lower level from BOLIB, the library of Zhou, Zemkoho and Tin (version
/// 2, 2020), by name. Each credits the publication that it first came from.
const std::vector<Instance>& bolib();

/// Throws std::invalid_argument if no problem has the name.
const Instance& bolib(std::string_view name);

}  // namespace suite

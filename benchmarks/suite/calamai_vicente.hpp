#pragma once

#include <cstdint>

#include "benchmarks/suite/instance.hpp"

namespace suite {

/// A problem with `size` variables a level, 3 * size rows and a known global solution, in the style
/// of Calamai and Vicente (1994). It is a sum of pieces
///
///     min (u - 1)^2 / 2 + v^2 / 2,  where v minimises v^2 / 2 - u v  over |u - 1| <= v <= rho - u,
///
/// seen through rotations u = P x and v = Q y, each of which mixes up to 8 variables into a piece.
/// A piece with rho > 1 has two local minima, 1/4 and (rho - 1)^2 / 4. The start is random.
Instance calamai_vicente(Index size, std::uint64_t seed);

}  // namespace suite

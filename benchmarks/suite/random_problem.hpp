#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "benchmarks/suite/instance.hpp"

namespace suite {

/// The first six kinds are built around a feasible point of the lower level; the rest have no
/// solution.
enum class Kind {
  Quadratic,        ///< A strongly convex lower level with linear rows.
  Linear,           ///< Both levels linear.
  Curved,           ///< Quartic and exponential terms, and balls among the rows.
  Equalities,       ///< Lower equalities, some of them repeated.
  Degenerate,       ///< A singular Hessian; repeated, zero and opposite rows through one point.
  Coupled,          ///< Upper rows that involve y, which may leave no feasible point.
  LowerInfeasible,  ///< Two rows that contradict each other, by 0.003 to 3.
  LowerUnbounded,   ///< A direction in which f falls for ever, with a slope of 1e-2 to 1.
  UpperInfeasible,  ///< An upper row that contradicts a lower one.
  UpperUnbounded,   ///< A direction in which F falls for ever.
};

inline constexpr std::array<std::string_view, 10> kKindNames{
    "quadratic", "linear",           "curved",          "equalities",       "degenerate",
    "coupled",   "lower_infeasible", "lower_unbounded", "upper_infeasible", "upper_unbounded"};

constexpr Kind kind_of(std::uint64_t seed) { return static_cast<Kind>(seed % kKindNames.size()); }
constexpr bool has_no_solution(Kind kind) { return kind >= Kind::LowerInfeasible; }

/// A problem of the kind `kind_of(seed)`, with 1 to 4 upper and 1 to 6 lower variables. F, f and
/// each row are scaled by factors from 0.1 to 10.
Instance random_problem(std::uint64_t seed);

}  // namespace suite

#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "bilevel/certificate/certifier.hpp"
#include "bilevel/lower/gap_weights.hpp"
#include "bilevel/oracle/traits.hpp"

namespace bilevel::detail {

/// What a run has learnt of its follower, and the solver that suits it.
template <Real T>
struct FollowerNotes {
  static constexpr std::size_t most_wells = 6;

  LowerSolver<T>* local = nullptr;  ///< The method's, which may move between two steps.
  std::unique_ptr<LowerSolver<T>> searching{};
  const GapWeights<T>* gap_weights = nullptr;  ///< The loop's, if it has measured some.
  bool suspected = false;                      ///< It has shown a sign of not being convex.
  bool misled = false;             ///< A local solution has proved not to be its best reply.
  std::vector<Vector<T>> wells{};  ///< Points with the local solutions that it had most recently.
  std::uint64_t searches = 0;      ///< Each has its own seed.

  [[nodiscard]] LowerSolver<T>& solver() const { return searching ? *searching : *local; }
};

/// A point that has passed on its own piece, before the tests that look around it.
template <Real T>
struct Examination {
  const Oracle<T>& oracle;
  const Traits& traits;
  Certifier<T>& certifier;  ///< For lower-level solves at other points.
  const Verdict<T>& solution;
  T tolerance;
  Deadline deadline;
  Evidence& evidence;  ///< Each test writes its own part.
  FollowerNotes<T>& follower;
  bool was_refuted = false;      ///< An earlier solution of the run.
  T lower_bound = -infinity<T>;  ///< On F at all feasible points, if one is proved.
};

/// What a test holds against a point. An empty one holds nothing.
template <Real T>
struct Finding {
  /// A point to go on from. It need not solve the lower level yet.
  Vector<T> better{};
  /// It is better for the follower, so the examined point is not feasible and F may have to rise.
  bool for_follower = false;
  std::optional<Status> fault{};  ///< Ends the run.
  std::string details{};

  [[nodiscard]] bool refutes() const { return fault || better.size() > 0; }
};

template <Real T>
struct Test {
  std::string_view name;
  Finding<T> (*run)(const Examination<T>&);
  /// It checks what the methods assume, so it is also put to the point of a run that has failed.
  bool of_assumption = false;
};

}  // namespace bilevel::detail

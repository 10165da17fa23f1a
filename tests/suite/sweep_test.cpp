#include <cstdint>

#include "benchmarks/suite/random_problem.hpp"
#include "benchmarks/suite/trial.hpp"
#include "support/catch.hpp"

namespace sweep_test {

TEST_CASE("No random problem converges at a point that is not a solution") {
  int solvable = 0, converged = 0;
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    const suite::Instance instance = suite::random_problem(seed);
    const suite::Trial trial = suite::trial(instance, {});
    CAPTURE(instance.name, trial.verdict.violation, trial.verdict.lower_gap);
    if (suite::has_no_solution(suite::kind_of(seed))) {
      CHECK_FALSE(trial.converged);
    } else {
      CHECK_FALSE(trial.falsely_converged());
      ++solvable;
      converged += static_cast<int>(trial.converged);
    }
  }
  // A solver that never converged would pass the checks above.
  CHECK(converged >= 0.9 * solvable);
}

}  // namespace sweep_test

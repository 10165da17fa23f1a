#include <cmath>
#include <cstdint>

#include "benchmarks/bolib/bolib.hpp"
#include "benchmarks/suite/polyhedral_problem.hpp"
#include "benchmarks/suite/random_problem.hpp"
#include "benchmarks/suite/trial.hpp"
#include "support/catch.hpp"

namespace sweep_test {

TEST_CASE("No random problem converges at a point that is not a solution") {
  int solvable = 0, converged = 0;
  // A brittle point at the root of the search, and a tie along which the lower solve drifts.
  std::vector<std::uint64_t> seeds{2284, 9104};
  for (std::uint64_t seed = 0; seed < 300; ++seed) seeds.push_back(seed);
  for (const std::uint64_t seed : seeds) {
    const suite::Instance instance = suite::random_problem(seed);
    const suite::Trial trial = suite::trial(instance, {});
    CAPTURE(instance.name, trial.verdict.violation, trial.verdict.lower_gap, trial.verdict.descent);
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

TEST_CASE("With LP and QP followers of up to 60 variables, F falls from no certified point") {
  for (std::uint64_t seed = 0; seed < 72; ++seed) {
    const suite::Instance instance = suite::polyhedral_problem(seed, seed < 18 ? 60 : 20);
    const suite::Trial trial = suite::trial(instance, {});
    CAPTURE(instance.name, trial.verdict.violation, trial.verdict.lower_gap, trial.verdict.descent);
    CHECK(trial.converged);
    CHECK_FALSE(trial.falsely_converged());
  }
}

TEST_CASE("The judge finds a descent on a piece and past a kink, and none at a local solution") {
  // F = (x - 3)^2 + (y - 2)^2, and y is the point of [x / 2 + 1, min(2x + 1, 7 - x / 2)] nearest
  // to 5. Local solutions are at x = 1, 3 and 4.4, and kinks at x = 2 and 4.
  suite::Instance instance = suite::bolib("ClarkWesterberg1990a");
  instance.quadratic = true;
  const auto descent = [&](double x, double y) {
    return suite::judge(instance, suite::Vector{{x}}, suite::Vector{{y}}).descent;
  };
  CHECK(descent(1, 3) == 0);
  CHECK(descent(3, 5) == 0);
  CHECK(descent(4.4, 4.8) == 0);
  CHECK(descent(3.5, 5) == Approx(-1 / (1 + std::sqrt(37.0))).epsilon(1e-3));
  CHECK(descent(2, 5) < 0);
  CHECK(descent(4, 5) < 0);
}

}  // namespace sweep_test

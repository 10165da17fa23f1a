#include <cmath>

#include "benchmarks/bolib/bolib.hpp"
#include "benchmarks/suite/random_problem.hpp"
#include "benchmarks/suite/rescale.hpp"
#include "benchmarks/suite/trial.hpp"
#include "support/catch.hpp"

namespace units_test {

using suite::Vector;

TEST_CASE("The variables' units do not change the answer") {
  const auto [x_unit, y_unit] = GENERATE(
      table<double, double>({{1e-3, 1}, {1, 1e-3}, {1e-6, 1e-6}, {1e4, 1}, {1, 1e3}, {1e3, 1e-3}}));
  for (std::uint64_t seed = 0; seed < 80; seed += 10) {
    CAPTURE(x_unit, y_unit, seed);
    suite::Instance plain = suite::random_problem(seed);
    plain.best = suite::solve(plain).upper_value;
    const auto in_units = [](const Vector& start, double unit) {
      return suite::Change{Vector::Zero(start.size()), Vector::Constant(start.size(), 1 / unit)};
    };
    const suite::Change in_x = in_units(plain.x0, x_unit);
    const suite::Change in_y = in_units(plain.y0, y_unit);
    const auto result = suite::solve(suite::restated(plain, in_x, in_y));
    REQUIRE(result.converged());
    const auto verdict = suite::judge(plain, in_x.to_old(result.x), in_y.to_old(result.y));
    CHECK(verdict.violation < 1e-6);
    CHECK(verdict.lower_gap < 1e-6);
    CHECK(verdict.upper_gap < 1e-6);
  }
}

TEST_CASE("A variable that only inactive rows hold gets no unit that hides their violation") {
  const suite::Trial trial = suite::trial(suite::bolib("Bard1988Ex2"), {.starts = 32});
  CHECK(trial.solved());
}

}  // namespace units_test

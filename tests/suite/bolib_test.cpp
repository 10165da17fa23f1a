#include "benchmarks/bolib/bolib.hpp"

#include <fstream>
#include <nlohmann/json.hpp>

#include "benchmarks/suite/judge.hpp"
#include "benchmarks/suite/rescale.hpp"
#include "support/catch.hpp"

namespace bolib_test {

using suite::Vector;

TEST_CASE("The judge tells solutions from infeasible and from merely feasible points") {
  // y(x) is the point of [x / 2 + 1, min(2x + 1, 7 - x / 2)] nearest to 5.
  const auto& instance = suite::bolib("ClarkWesterberg1990a");
  const auto verdict = [&](double x, double y) {
    return suite::judge(instance, Vector{{x}}, Vector{{y}});
  };
  CHECK(verdict(1, 3).optimal());
  CHECK(verdict(3, 5).feasible());
  CHECK_FALSE(verdict(3, 5).optimal());
  CHECK(verdict(1, 2).lower_gap == Approx((9.0 - 4) / (1 + 4)));
  CHECK(verdict(1, 3.5).violation == Approx(0.5));
  CHECK_FALSE(verdict(1, 2.999).feasible());
  CHECK_FALSE(verdict(1, bilevel::not_a_number<double>).feasible());
  CHECK(suite::bolib().size() == 75);
  CHECK_REJECTS(suite::bolib("Nobody"), "Nobody");
}

TEST_CASE("The judge finds the cheapest routes of a network with no interior point") {
  // Two travellers choose between costs 8 and 2x + 3, and between 2x + 4 and 6.
  const auto& problem = suite::bolib("TollSettingP5").problem;
  CHECK(suite::lower_value(problem, Vector{{2.0}}, Vector::Constant(4, 0.5)) == Approx(7 + 6));
}

TEST_CASE("Shifting and scaling keeps values and the lower level's minimum") {
  for (const auto& instance : suite::bolib()) {
    CAPTURE(instance.name);
    const auto changed = suite::shifted_and_scaled(instance, 1);
    const auto before = suite::judge(instance, instance.x0, instance.y0);
    const auto after = suite::judge(changed, changed.x0, changed.y0);
    CHECK_FALSE(changed.x0.isApprox(instance.x0));
    CHECK(after.upper_value == Approx(before.upper_value).margin(1e-9));
    if (before.violation == 0) {
      CHECK(after.lower_gap == Approx(before.lower_gap).epsilon(1e-4).margin(1e-4));
    }
  }
}

DATA_TEST_CASE("Every BOLIB problem has its reference start, best point and lower value") {
  std::ifstream file(testing::reference_folder() / "bolib.json");
  const auto reference = nlohmann::json::parse(file);
  REQUIRE(reference.size() == suite::bolib().size());
  for (const auto& entry : reference) {
    const auto vector = [&](const char* key) -> Vector {
      const auto entries = entry[key].get<std::vector<double>>();
      return Vector::Map(entries.data(), std::ssize(entries));
    };
    const auto& instance = suite::bolib(entry["name"].get<std::string>());
    CAPTURE(instance.name);
    CHECK((instance.x0 - vector("x0")).norm() + (instance.y0 - vector("y0")).norm() < 1e-8);
    CHECK(instance.problem.lower_row_count() == std::ssize(entry["g"]));
    CHECK(instance.problem.upper_row_count() == std::ssize(entry["G"]));
    const auto verdict = suite::judge(instance, vector("x_best"), vector("y_best"));
    CHECK(verdict.optimal());
    CHECK(verdict.upper_gap == Approx(0).margin(1e-6));
    CHECK(suite::lower_value(instance.problem, vector("x_best"), vector("y_best")) ==
          Approx(entry["f_best"].get<double>()).epsilon(2e-5).margin(2e-5));
  }
}

}  // namespace bolib_test

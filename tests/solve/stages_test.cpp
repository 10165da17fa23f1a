// Each stage alone, after a method that takes no step.
#include "bilevel/problem/autodiff.hpp"
#include "bilevel/sets/ball.hpp"
#include "bilevel/sets/box.hpp"
#include "bilevel/solve.hpp"
#include "support/catch.hpp"
#include "support/problems.hpp"

namespace stages_test {

using namespace testing;
using bilevel::Event;
namespace detail = bilevel::detail;
using Run = detail::Run<double>;

/// Fails at once, wherever it is started.
struct Idle final : detail::Method<double> {
  Event advance(Run& run) override {
    run.follower.gap_weights = &weights;
    return Event::Failed;
  }
  Event resume(Run& /*run*/, Event /*answered*/) override { return Event::Failed; }
  void restart(Run& /*run*/, Vec point, bool /*warm*/) override { at.point = std::move(point); }
  const detail::Candidate<double>& iterate(Run& /*run*/) override { return at; }
  void propose(Run& /*run*/) override {}
  [[nodiscard]] bilevel::Status failure() const override { return bilevel::Status::Stalled; }
  [[nodiscard]] Standing standing() const override { return {}; }
  detail::LowerSolver<double>& lower_solver() override { return lower; }

  bilevel::GapWeights<double> weights{.penalty = 10, .gamma1 = 0.2, .x_metric = 0.2};
  detail::Candidate<double> at;
  detail::SmoothLowerSolver<double> lower;
};

struct Outcome {
  bilevel::Result<> result;
  detail::Units<double> units;
};

template <class Problem>
Outcome run_alone(const Problem& p, const bilevel::Stage<double>& stage, const Vec& x,
                  const Vec& y) {
  bilevel::ProblemOracle<Problem> oracle(p);
  oracle.resize(x.size(), y.size());
  Idle method;
  method.at = {.point = oracle.join(x, y, Vec::Zero(oracle.nz))};
  bilevel::Plan<double> plan{.method = "idle"};
  plan.once({Event::Failed}, stage);
  const bilevel::SolveOptions<> options;
  detail::Driver<double> driver(oracle, traits_of(oracle), plan, method.at.point, false, options);
  return {driver.solve(method), driver.run().units()};
}

void check_finds(const Outcome& outcome, const std::string& name, double x) {
  INFO(outcome.result.report());
  CHECK(outcome.result.converged());
  CHECK(outcome.result.found_by == name);
  CHECK(outcome.result.x[0] == Approx(x).margin(1e-4));
}

/// Local solutions at x = 1 (F = 5), 3 (F = 9) and 4.4 (F = 9.8).
auto three_minima() {
  return problem(
      SCALAR(pow(x[0] - 3.0, 2) + pow(y[0] - 2.0, 2)), SCALAR(pow(y[0] - 5.0, 2)),
      ROWS(3, y[0] - 2.0 * x[0] - 1.0, x[0] - 2.0 * y[0] + 2.0, x[0] + 2.0 * y[0] - 14.0));
}

TEST_CASE("the finish stays in its region, and the escape leaves it") {
  check_finds(
      run_alone(three_minima(), {"finish", detail::finish_on_pieces<double>}, vec({3.3}), vec({5})),
      "finish", 3);
  check_finds(run_alone(three_minima(), {"escape", detail::escape<double>}, vec({4.6}), vec({4.7})),
              "escape", 1);
}

TEST_CASE(
    "the global search finds the best of the pieces, and the interior path a local solution") {
  const detail::NamedStages<double> stages;
  const Vec zero = Vec::Zero(12);
  // In each entry y = max(x, 0), and F has a local minimum at x = -1 and its best at 1.
  const auto p = problem(SCALAR((x.array() + 1.0).square().sum() / 4.0 +
                                (y.array() - 2.0).square().sum() / 2.0),
                         SCALAR((y - x).squaredNorm()))
                     .with_y_set(bilevel::Box(zero, Vec::Constant(12, 9)));
  check_finds(run_alone(p, stages.global, -Vec::Ones(12), zero), "global search", 1);
  check_finds(run_alone(p, stages.interior({}), Vec::Constant(12, 3), zero), "interior point", 1);
}

TEST_CASE("a rival reply keeps the leader at the tie between two wells") {
  // The follower takes the well on the side of x, and F wants the right one with a small x.
  const auto p = problem(SCALAR(pow(x[0] + 0.5, 2) - 2.0 * y[0]),
                         SCALAR(pow(y[0] * y[0] - 1.0, 2) - x[0] * y[0]));
  const Outcome outcome = run_alone(p, detail::NamedStages<double>().rivals, vec({0.5}), vec({1}));
  check_finds(outcome, "rival replies", 0);
  CHECK(outcome.result.y[0] == Approx(1).margin(1e-4));
}

TEST_CASE("the gradient check names a wrong entry") {
  auto wrong = SCALAR(pow(y[0] - x[0], 2));
  wrong.slope = SCALAR(pow(y[0] - x[0], 2) + y[0]).slope;
  const auto result = run_alone(problem(SCALAR(x[0] * x[0] + y[0]), wrong),
                                {"check", detail::check_gradients<double>}, vec({1}), vec({2}))
                          .result;
  CHECK(result.status == bilevel::Status::WrongGradient);
  CHECK_THAT(result.message, mentions("y[0]"));
}

TEST_CASE("both descents in x follow a curved reply") {
  // y = log x, so F' = 2 (x - 3) + 4 / x, which turns positive at x = 2.
  const auto p = problem(SCALAR(pow(x[0] - 3.0, 2) + 4.0 * y[0]), SCALAR(exp(y[0]) - x[0] * y[0]));
  check_finds(run_alone(p, {"descent", detail::descend_in_x<double>}, vec({5}), vec({0})),
              "descent", 2);
  check_finds(run_alone(p, detail::NamedStages<double>().implicit, vec({5}), vec({0})),
              "implicit descent", 2);
}

TEST_CASE("the penalty finish needs only a projection") {
  // Inside the ball y = x.
  const auto p =
      problem(SCALAR(pow(x[0] - 3.0, 2) + pow(y[0] - 1.0, 2)), SCALAR(pow(y[0] - x[0], 2)))
          .with_y_set(Projected(bilevel::Ball(vec({0}), 10.0)));
  check_finds(run_alone(p, {"penalty", detail::finish_by_penalty<double>}, vec({0}), vec({0})),
              "penalty", 2);
}

TEST_CASE("the units and the origin are found where they matter, and only there") {
  const auto units_for = [](double unit, double offset) {
    const auto p = problem(SCALAR(pow((x[0] - offset) / unit - 2.0, 2) + y[0] * y[0]),
                           SCALAR(pow(y[0] - (x[0] - offset) / unit, 2)));
    const auto stage = offset == 0 ? bilevel::Stage<double>{"units", detail::find_units<double>}
                                   : bilevel::Stage<double>{"origin", detail::find_origin<double>};
    return run_alone(p, stage, vec({offset + unit}), vec({1})).units;
  };
  CHECK(units_for(1, 0).unit == vec({1, 1}));
  const auto small = units_for(1e-4, 0);
  CHECK(std::abs(std::log10(small.unit[0] / small.unit[1] / 1e-4)) < 1);
  CHECK_FALSE(small.has_origin());
  CHECK_FALSE(units_for(1e4, 1).has_origin());
  const auto far = units_for(1, 1e6);
  REQUIRE(far.has_origin());
  CHECK(far.origin == vec({1e6 + 1, 0}));
  CHECK(far.unit[0] < 1e4);
}

}  // namespace stages_test

#include <sstream>

#include "bilevel/core/callbacks.hpp"
#include "bilevel/problem/autodiff.hpp"
#include "bilevel/sets/box.hpp"
#include "bilevel/solve.hpp"
#include "examples/synthetic.hpp"
#include "support/catch.hpp"
#include "support/problems.hpp"

namespace statuses_test {

using namespace testing;
using bilevel::solve;
using bilevel::Status;
constexpr double kNan = bilevel::not_a_number<double>;

void check_ends_with(const bilevel::Result<>& result, Status status) {
  CAPTURE(result.report());
  CHECK(result.status == status);
  CHECK_FALSE(result.converged());
  CHECK_FALSE(result.message.empty());
  CHECK(result.x.allFinite());
  CHECK(result.y.allFinite());
}

// By hand, since a large problem without a solution takes many gradients to show it.
struct Target {
  double operator()(In x, In y) const { return (x.array() - 3).square().sum() + y.squaredNorm(); }
  void gradient(In x, In y, Out dx, Out dy) const {
    dx = 2 * (x.array() - 3);
    dy = 2 * y;
  }
};
struct Follow {
  double operator()(In x, In y) const { return (y - x).squaredNorm(); }
  void gradient(In x, In y, Out dx, Out dy) const {
    dy = 2 * (y - x);
    dx = -dy;
  }
};

TEST_CASE("each numerical fault has its own status") {
  const Scalar upper(Target{});
  const Scalar lower(Follow{});
  const Index n = GENERATE(1, 90);
  const Vec start = Vec::Ones(n);
  CAPTURE(n);
  SECTION("an infeasible lower level") {
    const auto result =
        solve(problem(upper, lower, ROWS(2, y[0] - x[0] + 1.0, x[0] - y[0])), start, start);
    check_ends_with(result, Status::LowerInfeasible);
    CHECK(std::isnan(result.upper_value));
  }
  SECTION("an unbounded lower level") {
    check_ends_with(solve(problem(upper, SCALAR(-y[0])), start, start), Status::LowerUnbounded);
  }
  SECTION("upper rows that no lower-level solution meets") {
    check_ends_with(solve(problem(upper, lower, {}, {}, ROWS(1, y[0] - x[0] + 1.0)), start, start),
                    Status::UpperInfeasible);
  }
  SECTION("an unbounded F") {
    check_ends_with(solve(problem(SCALAR(-y[0]), lower), start, start), Status::Diverged);
  }
  SECTION("NaN everywhere") {
    check_ends_with(solve(problem(SCALAR(kNan * x[0]), lower), start, start), Status::NotFinite);
    check_ends_with(solve(problem(upper, SCALAR(kNan * y[0])), start, start), Status::NotFinite);
    check_ends_with(solve(problem(upper, lower, ROWS(1, kNan * y[0])), start, start),
                    Status::NotFinite);
    check_ends_with(solve(problem(upper, lower, {}, {}, ROWS(1, kNan * y[0])), start, start),
                    Status::NotFinite);
  }
  SECTION("NaN in a value alone") {
    Scalar broken = upper;
    broken.value = [](In /*x*/, In /*y*/) { return kNan; };
    check_ends_with(solve(problem(broken, lower), start, start), Status::NotFinite);
    broken.slope = lower.slope;
    check_ends_with(solve(problem(upper, broken), start, start), Status::NotFinite);
  }
  SECTION("NaN on the way to the solution") {
    const Scalar walled =
        SCALAR((x.array() - 3.0).square().sum() + (x[0] > 2.0 ? kNan : 0.0) * x[0]);
    const auto result = solve(problem(walled, lower), start, start);
    check_ends_with(result, Status::NotFinite);
    CHECK(result.x[0] <= 2);
  }
}

TEST_CASE("a lower level whose infimum is not attained does not converge") {
  const auto p = problem(SCALAR(x[0] * x[0] + y[0]), SCALAR(-log(y[0])), ROWS(1, 1.0 - y[0]));
  check_ends_with(solve(p, vec({1}), vec({2})), Status::LowerUnbounded);
}

TEST_CASE("a maximum of the lower level does not pass for its solution") {
  const auto p = problem(SCALAR(x[0] * x[0] + y[0] * y[0]), SCALAR(-y[0] * y[0]),
                         ROWS(2, y[0] - 1.0, -1.0 - y[0]));
  const auto result = solve(p, vec({0}), vec({0}));
  CHECK(std::abs(result.y[0]) == Approx(1));
}

TEST_CASE("a run that is cut short still reports F at a lower-level solution") {
  const Index n = 200;
  const auto p = synthetic::problem(false);
  const auto stop_at_five = [](const bilevel::Progress<>& progress) {
    return progress.iteration == 5 ? bilevel::Control::Stop : bilevel::Control::Continue;
  };
  const std::vector<std::pair<bilevel::SolveOptions<>, Status>> cases{
      {{.max_iterations = 5}, Status::IterationLimit},
      {{.time_limit = 0}, Status::TimeLimit},
      {{.callbacks = {stop_at_five}, .starts = 4}, Status::Stopped}};
  for (const auto& [options, status] : cases) {
    const auto result = solve(p, Vec::Zero(n), Vec::Zero(2 * n), options);
    check_ends_with(result, status);
    CHECK(result.iterations == (status == Status::TimeLimit ? 0 : 5));
    // The lower level's solutions have y1 = x + 1.
    CHECK(((result.y.head(n) - result.x).array() - 1).abs().maxCoeff() < 1e-5);
    CHECK(result.upper_value == Approx(p.upper_value(result.x, result.y)));
  }
}

TEST_CASE("the stock callbacks write a table and a trace, and change nothing") {
  std::ostringstream table;
  std::ostringstream trace;
  const auto p = synthetic::problem(true);
  Index calls = 0;
  const auto count = [&](const bilevel::Progress<>& /*progress*/) { ++calls; };
  const auto result =
      solve(p, Vec::Zero(100), Vec::Zero(200),
            {.callbacks = {bilevel::ProgressTable(table, 20), bilevel::CsvTrace(trace), count}});
  CHECK(result.x == solve(p, Vec::Zero(100), Vec::Zero(200)).x);
  CHECK(calls > result.iterations);
  CHECK(std::ranges::count(table.str(), '\n') < 2 + calls / 20 + std::ssize(result.stages));
  for (const auto& stage : result.stages) CHECK_THAT(table.str(), mentions(stage.name + "\n"));
  CHECK(std::ranges::count(trace.str(), '\n') == 1 + calls);
  CHECK(std::ranges::count(trace.str(), ',') == 6 * (1 + calls));
  CHECK_THAT(trace.str(), mentions("iteration,seconds,upper_value"));
}

TEST_CASE("the caller's mistakes throw and name the argument") {
  const Vec one = vec({1});
  const auto p = problem(SCALAR(x[0]), SCALAR(y[0] * y[0]), ROWS(1, y[0]))
                     .with_x_set(bilevel::Box(vec({0}), one))
                     .with_y_set(bilevel::Box(vec({0}), one));
  CHECK_REJECTS(solve(p, vec({1, 2}), one), "x0 has 2 entries");
  CHECK_REJECTS(solve(p, one, vec({1, 2})), "y0 has 2 entries");
  CHECK_REJECTS(solve(p, Vec(), one), "x0 has 0 entries");
  CHECK_REJECTS(solve(p, one, Vec()), "y0 is empty");
  CHECK_REJECTS(solve(p, one, vec({kNan})), "y0[0] must be finite");
  CHECK_REJECTS(solve(p, one, one, {.tolerance = 0}), "tolerance");
  CHECK_REJECTS(solve(p, one, one, {.max_iterations = -1}), "max_iterations");
  CHECK_REJECTS(solve(p, one, one, {.time_limit = kNan}), "time_limit");
  CHECK_REJECTS(solve(p, one, one, {.starts = 0}), "starts");
  CHECK_REJECTS(solve(p, one, one, {.threads = -1}), "threads");
  CHECK_REJECTS(solve(p, bilevel::Result<>{.x = one, .y = one, .multipliers = vec({1, 2})}),
                "multipliers");
  CHECK_REJECTS(bilevel::Box(one, vec({0})), "Box is empty");
  CHECK_REJECTS(bilevel::Box(one, vec({1, 2})), "Box's lower has 1");
}

TEST_CASE("a local solution's message names a better feasible point that a start has found") {
  // F has a minimum at x = 0, and falls for ever past x = 2 / 3.
  const auto p = problem(SCALAR(x[0] * x[0] * (1.0 - y[0])), SCALAR((y - x).squaredNorm()));
  const auto alone = solve(p, vec({0.1}), vec({0.1}));
  REQUIRE(alone.converged());
  CHECK(alone.message.find("feasible point") == std::string::npos);
  const auto among = solve(p, vec({0.1}), vec({0.1}), {.starts = 16});
  REQUIRE(among.converged());
  CHECK(among.x[0] == Approx(0).margin(1e-4));
  CHECK(among.message.find("A feasible point has F = -") != std::string::npos);
}

}  // namespace statuses_test

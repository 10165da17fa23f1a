// What a run records, shows and returns, however it ends.
#include <set>
#include <sstream>

#include "bilevel/gaffa/fixed_step.hpp"
#include "bilevel/problem/autodiff.hpp"
#include "bilevel/sets/box.hpp"
#include "bilevel/solve.hpp"
#include "support/catch.hpp"
#include "support/problems.hpp"

namespace driver_test {

using namespace testing;
using bilevel::Control, bilevel::Progress, bilevel::solve, bilevel::Status;

/// y = clamp(x, -1, 1) entry by entry, and F = |x - 3|^2 + |y + 1|^2 / 4 + cos(3 y) summed.
auto clamped(Index n) {
  return problem(SCALAR((x.array() - 3.0).square().sum() + (y.array() + 1.0).square().sum() / 4.0 +
                        (3.0 * y.array()).cos().sum()),
                 SCALAR((y - x).squaredNorm()))
      .with_y_set(bilevel::Box(Vec::Constant(n, -1), Vec::Constant(n, 1)));
}

double true_value(In x) { return clamped(x.size()).upper_value(x, x.cwiseMax(-1).cwiseMin(1)); }

TEST_CASE("the stages account for a run, and one of them is named as the finder") {
  const Vec zero = Vec::Zero(3);
  for (const auto& result :
       {solve(clamped(3), zero, zero), solve(clamped(3), zero, zero, {.starts = 4}),
        bilevel::IpDca(problem(SCALAR((y.array() - 1.0).square().sum() + x.squaredNorm()),
                               SCALAR((y - x).squaredNorm())))
            .solve(zero, zero)}) {
    INFO(result.report());
    REQUIRE(result.converged());
    double seconds = 0;
    const bilevel::StageRecord<>* finder = nullptr;
    for (const auto& stage : result.stages) {
      seconds += stage.seconds;
      CHECK_THAT(result.report(), mentions(stage.name));
      if (finder == nullptr && stage.upper_value == result.upper_value) finder = &stage;
    }
    REQUIRE(finder != nullptr);
    CHECK(finder->name == result.found_by);
    CHECK(finder->evaluations > 0);
    CHECK(seconds <= result.seconds);
    CHECK(result.lower_bound == -bilevel::infinity<double>);
  }
  const auto alone =
      bilevel::BicGaffa(clamped(3), {.tolerance = 1e-4, .finish = false}).solve(zero, zero);
  CHECK(alone.found_by == "BiC-GAFFA");
}

TEST_CASE("the evaluations are those that the functors count") {
  Index calls = 0;
  const auto counted = [&](Scalar inner) {
    Scalar outer = inner;
    outer.value = [&calls, inner](In x, In y) { return ++calls, inner(x, y); };
    outer.slope = [&calls, inner](In x, In y, Out& dx, Out& dy) {
      ++calls, inner.gradient(x, y, dx, dy);
    };
    return outer;
  };
  const auto p = clamped(2);
  const auto result = solve(problem(counted(p.upper_objective()), counted(p.lower_objective())),
                            Vec::Zero(2), Vec::Zero(2));
  Index recorded = 0;
  for (const auto& stage : result.stages) recorded += stage.evaluations;
  CHECK(recorded == calls);
}

TEST_CASE("a callback sees each stage, and can stop the run in it") {
  const Index n = GENERATE(2, 90);
  const Vec start = Vec::Constant(n, 0.5);
  std::vector<std::string> seen;
  const auto watch = [&](const Progress<>& progress) { seen.emplace_back(progress.stage); };
  const auto whole = solve(clamped(n), start, start, {.callbacks = {watch}, .starts = 3});
  REQUIRE(whole.converged());
  CHECK(whole.x == solve(clamped(n), start, start, {.starts = 3}).x);
  std::set<std::string> names;
  for (const auto& stage : whole.stages) names.insert(stage.name);
  CHECK(names == std::set(seen.begin(), seen.end()));
  CHECK(names.size() >= 4);

  for (const std::string& name : names) {
    // The first call of a stage comes before its work, and the last one amid it.
    for (const auto wanted : {std::ptrdiff_t{1}, std::ranges::count(seen, name)}) {
      std::ptrdiff_t calls = 0;
      int afterwards = 0;
      const auto stop = [&](const Progress<>& progress) {
        afterwards += calls == wanted ? 1 : 0;
        return progress.stage == name && ++calls == wanted ? Control::Stop : Control::Continue;
      };
      const auto result = solve(clamped(n), start, start, {.callbacks = {stop}, .starts = 3});
      CAPTURE(n, name, wanted, result.report());
      CHECK(result.status == Status::Stopped);
      CHECK(afterwards == 0);
      CHECK(result.upper_value == Approx(true_value(result.x)).epsilon(1e-6));
      CHECK(result.upper_value <= true_value(start) + 1e-6);
    }
  }
}

TEST_CASE("a run that goes astray returns its start, and says so") {
  // The long steps throw x about, and the start is the solution's neighbour.
  const Vec start = Vec::Constant(2, 2.9);
  const double step = GENERATE(1.5, 50.0);
  bilevel::BicGaffa solver(clamped(2), {.max_iterations = 400, .finish = false},
                           bilevel::FixedStep{.alpha = step, .eta = 0.1},
                           bilevel::PowerPenalty{.power = 0});
  const auto result = solver.solve(start, Vec::Zero(2));
  INFO(result.report());
  CHECK_FALSE(result.converged());
  CHECK(result.x == start);
  CHECK(result.found_by == "start");
  CHECK(result.upper_value == Approx(true_value(start)));
}

TEST_CASE("a run in other units keeps the caller's step rule and schedule") {
  struct Counts {
    Index moves = 0, starts = 0, penalties = 0;
  } counts;
  struct Rule : bilevel::AdaptiveStep<> {
    Counts* counts;
    void move(const bilevel::Oracle<double>& o, bilevel::GaffaState<>& s) {
      ++counts->moves;
      AdaptiveStep::move(o, s);
    }
  };
  struct Schedule : bilevel::StagedPenalty {
    Counts* counts;
    void start(const bilevel::GaffaState<>& s) {
      ++counts->starts;
      StagedPenalty::start(s);
    }
  };
  constexpr double unit = 1e-3;
  const auto p = problem(SCALAR((x / unit).squaredNorm() + (y.array() - 2.0).square().sum()),
                         SCALAR((y - x / unit).squaredNorm()), ROWS(1, y[0] - 100.0));
  bilevel::BicGaffa solver(p, {}, Rule{bilevel::AdaptiveStep<>(), &counts},
                           Schedule{bilevel::StagedPenalty(), &counts});
  const auto result = solver.solve(Vec::Constant(80, 3 * unit), Vec::Zero(80));
  INFO(result.report());
  REQUIRE(result.converged());
  CHECK_THAT(result.report(), mentions("rescaled"));
  CHECK(counts.starts >= 2);
  CHECK(counts.moves == result.iterations);
  CHECK(solver.x().isApprox(Vec::Constant(80, unit), 1e-5));
}

TEST_CASE("value_and_gradient spares the gradient's own call") {
  struct Fused {
    Index *fused, *apart;
    double operator()(In x, In y) const { return (x - y).squaredNorm() + y.array().cosh().sum(); }
    void write(In x, In y, Out dx, Out dy) const {
      dx = 2 * (x - y);
      dy = y.array().sinh() - dx.array();
    }
    void gradient(In x, In y, Out dx, Out dy) const { ++*apart, write(x, y, dx, dy); }
    double value_and_gradient(In x, In y, Out dx, Out dy) const {
      return ++*fused, write(x, y, dx, dy), (*this)(x, y);
    }
  };
  Index fused = 0;
  Index apart = 0;
  const Fused f{&fused, &apart};
  const Scalar upper = clamped(1).upper_objective();
  const auto with = solve(bilevel::Problem(upper, f), Vec::Zero(25), Vec::Zero(25));
  const Index apart_with = std::exchange(apart, 0);
  const auto without = solve(problem(upper, Scalar(f)), Vec::Zero(25), Vec::Zero(25));
  REQUIRE(with.converged());
  CHECK(with.x == without.x);
  CHECK(fused > 0);
  CHECK(apart_with < apart - fused / 2);
}

TEST_CASE("a warm start through iP-DCA goes on from its penalty") {
  const auto with_target = [](double target) {
    return bilevel::Problem(SCALAR(pow(x[0] - 2.0, 2) + pow(y[0] - target, 2)),
                            bilevel::nonsmooth(SCALAR(pow(y[0] - x[0], 2) / 2.0 + abs(y[0]))));
  };
  const auto cold = solve(with_target(5), vec({0}), vec({0}));
  REQUIRE(cold.converged());
  double first = 0;
  const auto watch = [&](const Progress<>& progress) {
    if (progress.iteration == 1 && first == 0) first = progress.penalty;
  };
  const auto warm = solve(with_target(5), cold, {.callbacks = {watch}});
  CHECK(warm.converged());
  CHECK(first == Approx(cold.penalty));
  CHECK(warm.iterations < cold.iterations / 2);
  // y = x - 1, so x is the mean of 2 and the target plus 1.
  const auto moved = solve(with_target(6), cold);
  CHECK(moved.converged());
  CHECK(moved.x[0] == Approx(4.5).margin(2e-3));
}

TEST_CASE("the printed plan names all that runs") {
  const Index n = GENERATE(2, 90);
  std::ostringstream plan;
  plan << bilevel::plan_for(clamped(n), Vec::Zero(n), Vec::Zero(n));
  for (const auto& stage : solve(clamped(n), Vec::Zero(n), Vec::Zero(n)).stages) {
    CHECK_THAT(plan.str(), mentions(stage.name));
  }
}

}  // namespace driver_test

#include "bilevel/dca/ip_dca.hpp"

#include "dca/problems.hpp"
#include "support/catch.hpp"

namespace ip_dca_test {

using namespace dca_problems;  // NOLINT(google-build-using-namespace)
using bilevel::In, bilevel::IpDca, bilevel::Out, bilevel::Status;
using Options = bilevel::IpDcaOptions<double>;
using Vec = Vector<double>;

Objective<> linear(double in_x, double in_y) {
  return {[=](In x, In y, Out dx, Out dy) {
    dx.fill(in_x);
    dy.fill(in_y);
    return in_x * x.sum() + in_y * y.sum();
  }};
}

/// |y|^2 / 2 - x . y: convex in y, but jointly only with |x|^2 / 2 added.
Objective<> bilinear() {
  return {[](In x, In y, Out dx, Out dy) {
    dx = -y;
    dy = y - x;
    return y.squaredNorm() / 2 - x.dot(y);
  }};
}

TEST_CASE("iP-DCA solves random nonsmooth problems to their closed forms") {
  bilevel::Random random(7);
  for (int run = 0; run < 12; ++run) {
    // With a, b > 0 the only local solution is the best x for y = max(x - 1, 0).
    const auto draw = [&] { return 2 * std::abs(random.normal()); };
    const Vec a = Vec::NullaryExpr(1 + run % 3, draw).array() + 1;
    const Vec b = Vec::NullaryExpr(a.size(), draw);
    const double scale = run % 2 == 0 ? 1e6 : 1e-6;
    const auto result =
        IpDca(nonsmooth(distance(a, b, scale), tracking(1.0, 1 / scale))).solve(0 * a, 0 * a);
    REQUIRE(result.converged());
    CHECK((2 * result.x.array() - (a + b).array() - 1).matrix().norm() < 2e-3);
    CHECK((result.y.array() - result.x.array() + 1).matrix().norm() < 1e-6);
  }
}

TEST_CASE("iP-DCA lands on a solution at a kink of y(x)") {
  const auto result =
      IpDca(nonsmooth(distance(vec({2}), vec({-3})), tracking(1.0))).solve(vec({4}), vec({0}));
  REQUIRE(result.converged());
  CHECK(result.x[0] == Approx(1).epsilon(1e-5));
  CHECK(result.upper_value == Approx(10).epsilon(1e-5));
}

TEST_CASE("iP-DCA solves a lower level whose partial subgradients mislead") {
  const auto result = IpDca(nonsmooth(distance(vec({1, 0}), vec({3, -4})), absolute_gap()))
                          .solve(vec({0, 0}), vec({0, 0}));
  REQUIRE(result.converged());
  CHECK((result.x - vec({2, -2})).norm() < 1e-4);
  CHECK((result.y - result.x).norm() < 1e-9);
}

TEST_CASE("iP-DCA subtracts F2") {
  const Objective<> twice_absolute{[](In x, In /*y*/, Out dx, Out /*dy*/) {
    dx = 2 * signs(x);
    return 2 * x.lpNorm<1>();
  }};
  const auto problem = smooth(distance(vec({0}), vec({1})), tracking())
                           .with_subtracted_objective(bilevel::nonsmooth(twice_absolute));
  const auto result = IpDca(problem).solve(vec({3}), vec({0}));
  REQUIRE(result.converged());
  CHECK(result.x[0] == Approx(1).epsilon(1e-3));  // of x^2 + (x - 1)^2 - 2 x
  CHECK(result.upper_value == Approx(-1).epsilon(1e-5));
}

TEST_CASE("iP-DCA meets upper constraints") {
  const auto problem = smooth(distance(vec({3}), vec({3})), tracking(), {}, rows({{1., 3., 4.}}));
  const auto result = IpDca(problem, {.refine = GENERATE(true, false)}).solve(vec({5}), vec({-2}));
  REQUIRE(result.converged());
  CHECK(result.x[0] == Approx(1).epsilon(2e-3));
  CHECK(result.x[0] + 3 * result.y[0] <= 4 + 1e-6);
}

TEST_CASE("iP-DCA recovers from a start where the lower level is infeasible") {
  const auto zero_to_x = rows({{-1., 1., 0.}, {0., -1., 0.}});
  const Objective<> upper = distance(vec({1}), vec({3}));
  for (const auto& result :
       {IpDca(smooth(upper, linear(0, -1), zero_to_x)).solve(vec({-5}), vec({1})),
        IpDca(nonsmooth(upper, linear(0, -1), zero_to_x)).solve(vec({-5}), vec({1}))}) {
    REQUIRE(result.converged());
    CHECK(result.x[0] == Approx(2).epsilon(1e-4));
  }
}

TEST_CASE("Among many lower-level solutions iP-DCA keeps the one that F prefers") {
  const Objective<> dead_zone{[](In x, In y, Out dx, Out dy) {
    const double excess = std::abs(y[0] - x[0]) - 1;
    if (excess > 0) dy = signs(y - x);
    dx = -dy;
    return std::max(excess, 0.0);
  }};
  const auto result =
      IpDca(nonsmooth(distance(vec({0}), vec({0.5})), dead_zone)).solve(vec({4}), vec({-4}));
  REQUIRE(result.converged());
  CHECK(result.y[0] == Approx(0.5).epsilon(1e-4));
}

TEST_CASE("A lower level that is not jointly convex is named, and solved once convexified") {
  const auto problem = smooth(distance(vec({1, 0}), vec({3, -4})), bilinear());
  const auto refused = IpDca(problem).solve(vec({0, 0}), vec({0, 0}));
  CHECK(refused.status == Status::LowerNotJointlyConvex);
  CHECK_THAT(refused.message, testing::mentions("use bilevel::solve"));
  const auto result = IpDca(problem, {.convexification = 1}).solve(vec({0, 0}), vec({0, 0}));
  REQUIRE(result.converged());
  CHECK((result.x - vec({2, -2})).norm() < 1e-5);
}

TEST_CASE("Bilevel programs without a solution say why") {
  const auto status = [](const auto& problem) {
    const auto result = IpDca(problem).solve(vec({1}), vec({1}));
    CHECK(result.x.allFinite());
    return result.status;
  };
  const Objective<> upper = distance(vec({0}), vec({0}));
  const auto contradiction = rows({{0., 1., -1.}, {0., -1., -1.}});
  CHECK(status(smooth(upper, tracking(), contradiction)) == Status::LowerInfeasible);
  CHECK(status(nonsmooth(upper, tracking(1.0), contradiction)) == Status::LowerInfeasible);
  CHECK(status(smooth(upper, tracking(), {}, contradiction)) == Status::UpperInfeasible);
  CHECK(status(smooth(upper, tracking(), {}, rows({{1., -1., -1.}}))) == Status::UpperInfeasible);
  CHECK(status(smooth(upper, linear(0, 1))) == Status::LowerUnbounded);
  CHECK(status(nonsmooth(upper, linear(0, 1))) == Status::LowerUnbounded);
  CHECK(status(smooth(linear(1, 0), tracking())) == Status::Diverged);
  CHECK(status(nonsmooth(linear(1, 0), absolute_gap())) == Status::Diverged);
  CHECK(status(smooth(upper, linear(0, bilevel::not_a_number<double>))) == Status::NotFinite);
  CHECK(status(smooth(linear(bilevel::not_a_number<double>, 0), tracking())) == Status::NotFinite);
}

TEST_CASE("A run that is cut short still reports a lower-level solution") {
  const auto stop = [](const bilevel::Progress<double>&) { return bilevel::Control::Stop; };
  const auto problem = nonsmooth(distance(vec({2}), vec({5})), tracking(1.0));
  for (const auto& [options, status] :
       {std::pair(Options{.max_iterations = 2}, Status::IterationLimit),
        std::pair(Options{.time_limit = 0}, Status::TimeLimit),
        std::pair(Options{.callbacks = {stop}}, Status::Stopped)}) {
    const auto result = IpDca(problem, options).solve(vec({3}), vec({0}));
    CHECK(result.status == status);
    CHECK(result.y[0] == Approx(result.x[0] - 1));
    CHECK(result.upper_value == problem.upper_value(result.x, result.y));
  }
}

TEST_CASE("Stepping shows the refit, and gives what solve gives") {
  IpDca solver(nonsmooth(distance(vec({2}), vec({5})), tracking(1.0)));
  solver.start(vec({3}), vec({0}));
  while (solver.step()) CHECK(solver.lower().point[0] == Approx(solver.lower_x()[0] - 1));
  const Vec stepped = solver.result().x;
  CHECK_FALSE(solver.step());
  auto moved = std::move(solver);
  CHECK(moved.solve(vec({3}), vec({0})).x == stepped);
}

TEST_CASE("Extrapolation saves iterations") {
  const auto iterations = [](bool extrapolate) {
    const Options options{.tolerance = 1e-4, .extrapolate = extrapolate, .refine = false};
    const auto result =
        IpDca(smooth(distance(vec({9}), vec({-3})), tracking(), rows({{0., 1., -1.}})), options)
            .solve(vec({0}), vec({0}));
    CHECK(result.x[0] == Approx(9).epsilon(0.02));
    return result.iterations;
  };
  CHECK(iterations(true) < iterations(false));
}

TEST_CASE("An iteration between two raises of the penalty allocates nothing") {
  Options options = Options::slides(0, 1e-12);
  options.penalty = 100;
  options.extrapolate = true;
  IpDca solver(clipped<double>(), options);
  solver.start(vec({5, 9}), vec({0, 0}));
  for (int k = 0; k < 2; ++k) solver.step();
  CHECK(testing::allocations([&] { solver.step(); }) == 0);
  CHECK(solver.step());
}

TEST_CASE("iP-DCA names the caller's mistakes") {
  const auto run = [](const Options& options) {
    return IpDca(clipped<double>(), options).solve(vec({0, 0}), vec({0, 0}));
  };
  CHECK_REJECTS(run({.tolerance = 0}), "tolerance");
  CHECK_REJECTS(run({.penalty = -1}), "penalty");
  CHECK_REJECTS(run({.penalty_growth = 0.5}), "penalty_growth");
  CHECK_REJECTS(run({.epsilon = -1}), "epsilon");
  CHECK_REJECTS(run({.epsilon_decay = 2}), "epsilon_decay");
  CHECK_REJECTS(run({.memory = -1}), "memory");
  CHECK_REJECTS(run({.constraint_scale = 0}), "constraint_scale");
  CHECK_REJECTS(run({.metric = vec({1})}), "metric has 1 entries");
  CHECK_REJECTS(run({.metric = vec({1, 1, 0, 1})}), "metric");
  CHECK_REJECTS(IpDca(clipped<double>()).solve(vec({0, 0}), Vec()), "y0");
}

}  // namespace ip_dca_test

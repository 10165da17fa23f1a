// Many hyperparameters over a smooth learner.
#include "support/learning.hpp"

#include "bilevel/inspect.hpp"
#include "bilevel/problem/autodiff.hpp"
#include "bilevel/sets/box.hpp"
#include "bilevel/sets/simplex.hpp"
#include "bilevel/solve.hpp"
#include "examples/softmax.hpp"
#include "support/catch.hpp"

namespace learning_test {

using namespace testing;
using bilevel::Status;

TEST_CASE("a penalty for each feature converges to a point that no single entry improves") {
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    const Index n = 12 + 6 * static_cast<Index>(seed);
    const Regression data(80, n, seed);
    const Vec x0 = Vec::Constant(n, -3);
    const auto result = bilevel::solve(problem(data.upper(), data.ridge()), x0, Vec::Zero(n));
    CAPTURE(seed, result.report());
    REQUIRE(result.converged());
    CHECK(result.stages.front().name == "implicit descent");
    const double value = data.ridge_value(result.x);
    CHECK(result.upper_value == Approx(value).epsilon(1e-7));
    CHECK(value < 0.99 * data.ridge_value(x0));
    for (Index j = 0; j < 2 * n; ++j) {
      const Vec moved = result.x + (j < n ? 0.5 : -0.5) * Vec::Unit(n, j % n);
      CHECK(data.ridge_value(moved) > value - 1e-5);
    }
  }
}

TEST_CASE("a run whose best x is infinite converges once F has settled, and says so") {
  for (const double limit : {1.0, 0.0, -250.0}) {
    for (const double start : {-3.0, 0.0, 5.0}) {
      const auto p = problem(SCALAR(limit + exp(-y[0])), SCALAR(pow(y[0] - x[0], 2)));
      const auto result = bilevel::solve(p, vec({start}), vec({0}));
      CAPTURE(limit, start, result.report());
      CHECK(result.converged());
      CHECK(result.upper_value == Approx(limit).margin(1e-5));
      if (result.found_by == "implicit descent")
        CHECK_THAT(result.message, mentions("x[0] runs off"));
    }
  }
  const auto p = problem(SCALAR(1.0 + exp(-y[0])), SCALAR(pow(y[0] - x[0], 2)));
  CHECK_THAT(bilevel::solve(p, vec({0}), vec({0})).message, mentions("F has settled"));
}

/// A penalty for each feature of a classifier, whose classes' centres are `spread` apart.
auto classifier(Index rows, Index features, Index classes, double spread, std::uint64_t seed) {
  bilevel::Random random(seed);
  const Eigen::MatrixXd centres =
      spread * random.normal_vector(classes * features).reshaped(classes, features);
  const softmax::Loss check{softmax::Rows::around(centres, rows / 2, random)};
  const softmax::Loss train{softmax::Rows::around(centres, rows, random), softmax::Loss::Penalties};
  return problem(Scalar(check), Scalar(train));
}

TEST_CASE("a softmax converges, though penalties near zero leave it all but without a unique fit") {
  for (std::uint64_t seed = 0; seed < 2; ++seed) {
    const auto p = classifier(200, 32, 5, 0.3, seed);
    const auto result = bilevel::solve(p, Vec::Constant(32, -4), Vec::Zero(160));
    CAPTURE(seed, result.report());
    REQUIRE(result.converged());
    CHECK_THAT(result.message, mentions("F has settled"));
    for (const auto& stage : result.stages) CHECK(stage.name != "BiC-GAFFA");
    for (const double move : {-0.1, 0.1}) {
      const auto other = bilevel::lower_solution(p, Vec(result.x.array() + move), result.y);
      CHECK(other.upper_value > result.upper_value - 1e-6);
    }
  }
}

TEST_CASE("where F falls until rounding hides the penalty, the run says so, and its advice works") {
  // The reply is y = -x: the loss of separable rows against a penalty. F falls as 1 / y.
  static constexpr Index n = 160;
  const Scalar upper = by_hand([](In, In y) { return 1 / (1 + y.mean()); },
                               [](In, In y, Out dx, Out dy) {
                                 dx.setZero();
                                 dy.setConstant(-1 / std::pow(1 + y.mean(), 2) / n);
                               });
  const Scalar lower = by_hand(
      [](In x, In y) {
        return std::log1p(std::exp(-y.mean())) + std::exp(x[0]) * y.mean() +
               (y.array() - y.mean()).square().mean();
      },
      [](In x, In y, Out dx, Out dy) {
        const double right = 1 / (1 + std::exp(-y.mean()));
        dx[0] = std::exp(x[0]) * y.mean();
        const Vec apart = y.array() - y[0];  // exact, so that only the loss's slope is rounded
        dy = (right - 1 + std::exp(x[0]) + 2 * (apart.array() - apart.mean())) / n;
      });
  const auto p = problem(upper, lower);
  const auto open = bilevel::solve(p, vec({-2}), Vec::Ones(n));
  CAPTURE(open.report());
  CHECK(open.status == Status::Stalled);
  CHECK_THAT(open.message, mentions("keep x in a Box"));
  CHECK(open.x[0] < -12);
  CHECK(open.upper_value == Approx(1 / (1 - open.x[0])).epsilon(1e-3));
  const bilevel::Box box(vec({-12}), vec({0}));
  const auto bounded = bilevel::solve(p.with_x_set(box), vec({-2}), Vec::Ones(n));
  CHECK(bounded.converged());
  CHECK(bounded.upper_value == Approx(1.0 / 13).epsilon(1e-5));
}

TEST_CASE("a slow fall without a limit is not taken for one that has settled") {
  const Scalar lower = SCALAR((y - x).squaredNorm());
  const Scalar upper = SCALAR(y.squaredNorm() - y[0] * y[0] - log(1.0 + y[0] * y[0]));
  const auto result =
      bilevel::solve(problem(upper, lower), Vec::Ones(8), Vec::Ones(8), {.max_iterations = 500});
  CAPTURE(result.report());
  CHECK_FALSE(result.converged());
}

TEST_CASE("a far minimum is reached, and nothing is said of infinity") {
  const Vec target = Vec::LinSpaced(10, -400, 30);
  const auto p = problem(SCALAR((y - target).squaredNorm()), SCALAR((y - x).squaredNorm()));
  const auto result = bilevel::solve(p, Vec::Zero(10), Vec::Zero(10));
  CAPTURE(result.report());
  CHECK(result.converged());
  CHECK((result.x - target).norm() < 1e-3);
  CHECK(result.message.find("infinite") == std::string::npos);
}

TEST_CASE("the implicit descent keeps to a box and to a simplex") {
  const Vec target = Vec::LinSpaced(12, -0.4, 0.6);
  const auto p =
      problem(SCALAR((y - target).squaredNorm()), SCALAR(pow((y - x).squaredNorm() + 1.0, 2)));
  const auto check = [&](const Projected& set, const auto& result) {
    Vec nearest = target;
    set.project(nearest);
    CAPTURE(result.report());
    CHECK(result.converged());
    CHECK(result.found_by == "implicit descent");
    CHECK((result.x - nearest).norm() < 1e-5);
  };
  const Vec start = Vec::Constant(12, 1.0 / 12);
  const bilevel::Box box(Vec::Zero(12), Vec::Constant(12, 0.5));
  check(Projected(box), bilevel::solve(p.with_x_set(box), start, start));
  const Projected simplex{bilevel::Simplex()};
  check(simplex, bilevel::solve(p.with_x_set(simplex), start, start));
}

TEST_CASE("a follower with many solutions is left to the loop, which takes the best for F") {
  // f fixes only the sum of y, so y is level at the target's mean plus its own offsets.
  const Vec target = Vec::LinSpaced(14, 0, 2);
  const auto p = problem(SCALAR((y - target).squaredNorm() + pow(x[0] - 29.0, 2)),
                         SCALAR(pow(y.sum() - x[0], 2)));
  const auto result = bilevel::solve(p, vec({0}), Vec::Zero(14));
  CAPTURE(result.report());
  CHECK(result.converged());
  CHECK(result.upper_value == Approx(15).margin(1e-4));
}

TEST_CASE("at a limit the descent gives the true F of a better x") {
  const Regression data(80, 20, 7);
  const Vec x0 = Vec::Constant(20, -3);
  const auto p = problem(data.upper(), data.ridge());
  const auto counted = bilevel::solve(p, x0, Vec::Zero(20), {.max_iterations = 4});
  CHECK(counted.status == Status::IterationLimit);
  CHECK(counted.iterations == 4);
  // The callback uses up the time at the fourth step.
  const auto wait = [](const bilevel::Progress<>& progress) {
    if (progress.iteration == 4) std::this_thread::sleep_for(std::chrono::milliseconds(600));
  };
  const auto timed = bilevel::solve(p, x0, Vec::Zero(20), {.time_limit = 0.5, .callbacks = {wait}});
  CHECK(timed.status == Status::TimeLimit);
  for (const auto& result : {counted, timed}) {
    CHECK(result.upper_value == Approx(data.ridge_value(result.x)).margin(1e-4));
    CHECK(result.upper_value < data.ridge_value(x0));
  }
}

TEST_CASE("BiC-GAFFA's loop alone gains most of what the descent does, and keeps it") {
  for (std::uint64_t seed = 0; seed < 3; ++seed) {
    const Regression data(80, 16, seed);
    const Vec x0 = Vec::Constant(16, -3);
    const auto p = problem(data.upper(), data.ridge());
    const double first = data.ridge_value(x0);
    const double best = bilevel::solve(p, x0, Vec::Zero(16)).upper_value;
    bilevel::BicGaffa loop(p);
    loop.start(x0, Vec::Zero(16));
    for (int k = 1; k <= 3000; ++k) {
      REQUIRE(loop.step());
      CAPTURE(seed, k, first, best);
      if (k % 1000 == 0) CHECK(data.ridge_value(loop.x()) < best + 0.3 * (first - best));
    }
    CHECK(loop.solve(x0, Vec::Zero(16)).stages.front().name == "BiC-GAFFA");
  }
}

}  // namespace learning_test

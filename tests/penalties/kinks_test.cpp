// Kinks of unknown shape, and the advice where they are too many.
#include "bilevel/problem/autodiff.hpp"
#include "penalties/support.hpp"
#include "support/catch.hpp"

namespace unknown_kinks_test {

using namespace testing;
using bilevel::Random;
using bilevel::Status;

/// The problem in the type that the tests share, and the same with f marked.
auto plain(const Scalar& upper, const Scalar& lower, const Box& x_set, Index ny,
           const Rows& g = {}) {
  return problem(upper, lower, g).with_x_set(x_set).with_y_set(cube(ny, -no_limit, no_limit));
}

void check_value(const bilevel::Result<>& result, double best) {
  CAPTURE(result.report());
  CHECK(result.converged());
  CHECK(result.upper_value == Approx(best).margin(1e-5));
}

TEST_CASE("a weighted norm that is written into f is solved, marked or not") {
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    const Index n = 2 + static_cast<Index>(seed);
    const Regression data(12, n, seed);
    const auto known =
        penalised(problem(data.upper(), data.loss()),
                  bilevel::l1_norm(n, 0) + bilevel::total_variation(n, 1), cube(2, 0, 2));
    const auto p = plain(data.upper(), Scalar(known.lower_objective()), cube(2, 0, 2), n);
    const Vec x0 = vec({0.1, 0.1}), y0 = Vec::Zero(n);
    for (const auto& result : {bilevel::solve(p, x0, y0), bilevel::solve(hidden(p), x0, y0)}) {
      CAPTURE(seed, result.report());
      REQUIRE(result.converged());
      CHECK(result.upper_value ==
            Approx(bilevel::lower_solution(known, result.x, y0).upper_value).margin(1e-5));
      Random random(seed);
      for (int k = 0; k < 10; ++k) {
        const Vec x = (result.x + 1e-3 * random.normal_vector(2)).cwiseMax(0).cwiseMin(2);
        CHECK(bilevel::lower_solution(known, x, y0).upper_value > result.upper_value - 1e-5);
      }
    }
  }
}

TEST_CASE("kinks that move with x, lie in a row, or leave y many solutions are solved") {
  const Box wide = cube(1, -9, 9);
  const auto check = [](const auto& p, Index ny, double best) {
    check_value(bilevel::solve(p, vec({0.5}), Vec::Zero(ny)), best);
    for (const Index starts : {1, 4})
      check_value(bilevel::solve(hidden(p), vec({0.5}), Vec::Zero(ny), {.starts = starts}), best);
  };
  // y = x^2, and F = (x - 1)^2 + (x^2 - 1)^2.
  check(plain(SCALAR(pow(x[0] - 1.0, 2) + pow(y[0] - 1.0, 2)), SCALAR(abs(y[0] - x[0] * x[0])),
              wide, 1),
        1, 0);
  // y is x shrunk by 1, and the best x is at the kink.
  check(plain(SCALAR(pow(x[0] - 2.0, 2) + pow(y[0] + 2.0, 2)),
              SCALAR(pow(y[0] - x[0], 2) / 2.0 + abs(y[0])), wide, 1),
        1, 5);
  // y = min(3 - x, x), which is largest at x = 1.5.
  check(plain(SCALAR(-y[0]), SCALAR(pow(y[0] - 3.0, 2) / 2.0 + x[0] * abs(y[0])), cube(1, 0, 9), 1,
              ROWS(1, y[0] - x[0])),
        1, -1.5);
  // Any y between 0 and x^2 will do for f, and F takes y = x^2 = 4.
  check(plain(SCALAR(pow(x[0] - 2.0, 2) + pow(y[0] - 4.0, 2)),
              SCALAR(abs(y[0]) + abs(y[0] - x[0] * x[0])), wide, 1),
        1, 0);
}

TEST_CASE("a huge weight on one kink leaves the other entries as exact") {
  const Vec noisy = vec({3, -2, 0.25, 1.5});
  const auto known = penalised(problem(distance_to(Vec::Ones(4)), distance_to(noisy)),
                               bilevel::l1_norm(4, {0, 1, 1, 1}), cube(2, 0, no_limit));
  for (const double huge : {1e4, 1e8, 1e12}) {
    const Vec x = vec({huge, 0.5}), y0 = Vec::Zero(4);
    for (const auto& reply :
         {bilevel::lower_solution(known, x, y0), bilevel::lower_solution(hidden(known), x, y0)}) {
      CAPTURE(huge, reply.y);
      CHECK(reply.solved());
      CHECK((reply.y - vec({0, -1.5, 0, 1})).norm() < 1e-5);
    }
  }
}

TEST_CASE("a kink in F is solved over a smooth follower of any size") {
  for (const Index n : {1, 3, 80}) {
    // Each y_j is x_0 t_j, and the absolute errors vanish at x_0 = 1.
    const Vec t = Vec::LinSpaced(n, 1, 2);
    const Scalar upper = SCALAR((y - t).cwiseAbs().sum() + 0.1 * abs(x[0]));
    const Scalar lower = SCALAR(y.squaredNorm() / 2.0 - x[0] * y.dot(t));
    CAPTURE(n);
    check_value(bilevel::solve(plain(upper, lower, cube(1, -9, 9), n), vec({0}), Vec::Zero(n)),
                0.1);
    check_value(
        bilevel::solve(bilevel::Problem(bilevel::nonsmooth(upper), lower), vec({0}), Vec::Zero(n)),
        0.1);
  }
}

TEST_CASE("a large follower with unknown kinks is refused, and each piece of advice works") {
  constexpr Index n = 70;
  const Vec noisy = Vec::LinSpaced(n, 2, 3);
  const Scalar upper = distance_to(noisy.array() - 1.0);
  const auto known =
      penalised(problem(upper, distance_to(noisy)), bilevel::l1_norm(n, 0), cube(1, 0, 9));
  const Vec x0 = vec({0.5}), y0 = Vec::Zero(n);
  const auto refused = bilevel::solve(hidden(known), x0, y0);
  CAPTURE(refused.report());
  if (!refused.converged()) CHECK_THAT(refused.message, mentions("with_lower_regulariser"));
  check_value(bilevel::solve(known, x0, y0), 0);
  CHECK_THROWS_WITH(
      bilevel::solve(hidden(known).with_lower_regulariser(bilevel::l1_norm(n, 0)), x0, y0),
      mentions("add the kinks to the NormPenalty"));
  const Scalar round =
      SCALAR((y - noisy).squaredNorm() / 2.0 + x[0] * (y.array().square() + 1e-6).sqrt().sum());
  check_value(bilevel::solve(plain(upper, round, cube(1, 0, 9), n), x0, y0), 0);
}

TEST_CASE("a large follower with an unmarked kink is refused before the loop, and with no F") {
  constexpr Index n = 80;
  const Regression data(3 * n, n, 1);
  const auto known =
      penalised(problem(data.upper(), data.loss()), bilevel::l1_norm(n, 0), cube(1, 0, 3));
  const auto p = plain(data.upper(), Scalar(known.lower_objective()), cube(1, 0, 3), n);
  const auto result = bilevel::solve(p, vec({0.1}), Vec::Zero(n));
  CAPTURE(result.report());
  CHECK(result.status == Status::UnmarkedKink);
  CHECK_THAT(result.message, mentions("with_lower_regulariser"));
  CHECK(std::isnan(result.upper_value));
  for (const auto& stage : result.stages) CHECK(stage.name != "BiC-GAFFA");
  CHECK(bilevel::solve(known, vec({0.1}), Vec::Zero(n)).converged());
}

TEST_CASE("the printed plan names the search over kinks wherever that runs, and only there") {
  const auto plan = [](const auto& p, Index n) {
    return bilevel::plan_for(p, vec({0.5}), Vec::Zero(n)).describe();
  };
  const auto known = [](Index n) {
    const Vec noisy = Vec::LinSpaced(n, 0, 3);
    return penalised(problem(distance_to(noisy / 2), distance_to(noisy)), bilevel::l1_norm(n, 0),
                     cube(1, 0, 9));
  };
  const auto check = [&](const auto& p, const std::string& first) {
    const auto result = bilevel::solve(p, vec({0.5}), Vec::Zero(4));
    CHECK(result.converged());
    CHECK(plan(p, 4).starts_with(first));
    for (const auto& stage : result.stages) CHECK_THAT(plan(p, 4), mentions(stage.name));
  };
  check(known(4), "weight descent");
  check(hidden(known(4)), "iP-DCA");
  check(hidden(known(4)).with_lower_regulariser(bilevel::l1_norm(4, 0)), "descent over kinks");
  CHECK_THAT(plan(hidden(known(4)), 4), mentions("descent over kinks"));
  CHECK_THAT(plan(hidden(known(70)), 70), !mentions("descent over kinks"));
}

TEST_CASE("a kinked follower that is not convex is never certified at its worse reply") {
  // The wells are near y = -1 and y = 1, and the first is the deeper for x > 0.
  const Scalar wells = SCALAR(abs(y[0] * y[0] - 1.0) + x[0] * y[0]);
  const auto p = plain(SCALAR(pow(x[0] - 0.5, 2) + pow(y[0] - 1.0, 2)), wells, cube(1, 0.1, 1), 1);
  for (const auto& result :
       {bilevel::solve(p, vec({0.5}), vec({1})), bilevel::solve(hidden(p), vec({0.5}), vec({1}))}) {
    CAPTURE(result.report());
    CHECK((!result.converged() || result.upper_value == Approx(4).margin(1e-4)));
  }
}

}  // namespace unknown_kinks_test

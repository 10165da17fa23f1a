#include "bilevel/gaffa/bic_gaffa.hpp"

#include "bilevel/gaffa/fixed_step.hpp"
#include "bilevel/problem/autodiff.hpp"
#include "bilevel/sets/box.hpp"
#include "examples/synthetic.hpp"
#include "support/catch.hpp"
#include "support/problems.hpp"

namespace bic_gaffa_test {

using namespace testing;
using bilevel::BicGaffa;
using bilevel::FixedStep;
using bilevel::PowerPenalty;

auto curved(double upper_scale = 1, double lower_scale = 1, double row_scale = 1) {
  Scalar upper = SCALAR((x[0] - 3.0) * (x[0] - 3.0) + (y[0] - 2.0) * (y[0] - 2.0));
  Scalar lower = SCALAR(0.5 * y[0] * y[0] - x[0] * y[0]);
  Rows g = ROWS(1, y[0] * y[0] - 0.5 * x[0]);
  upper.scale = upper_scale;
  lower.scale = lower_scale;
  g.scales[0] = row_scale;
  return problem(upper, lower, g)
      .with_x_set(bilevel::Box(vec({0}), vec({2})))
      .with_y_set(bilevel::Box(vec({-1}), vec({1.05})))
      .with_multiplier_set(bilevel::Box(vec({0}), vec({0.003 * lower_scale / row_scale})));
}

TEST_CASE("the paper's rule gives the iterates of its formulas") {
  const FixedStep rule{.alpha = 0.05, .eta = 0.2, .gamma1 = 2, .gamma2 = 0.5};
  BicGaffa solver(curved(), {}, rule, PowerPenalty{.first = 2});
  double x = 0.5;
  double y = 1;
  double z = 0;
  double theta = y;
  std::array<bool, 3> clamped{};
  solver.start(vec({x}), vec({y}));
  for (int k = 0; k < 200; ++k) {
    const double c = 2 * std::pow(k + 1, 0.3);
    theta = std::clamp(theta - 0.2 * (theta - x + 2 * z * theta + (theta - y) / 2), -1.0, 1.05);
    const double lambda = std::max(z + 0.5 * (y * y - x / 2), 0.0);
    const double dx = 2 * (x - 3) / c + (-y - lambda / 2) - (-theta - z / 2);
    const double dy = 2 * (y - 2) / c + (y - x + 2 * lambda * y) - (y - theta) / 2;
    const double dz = (lambda - z) / 0.5 - (theta * theta - x / 2);
    x = std::clamp(x - 0.05 * dx, 0.0, 2.0);
    y = std::clamp(y - 0.05 * dy, -1.0, 1.05);
    z = std::clamp(z - 0.05 * dz, 0.0, 0.003);
    clamped = {clamped[0] || x == 2, clamped[1] || y == 1.05, clamped[2] || z == 0.003};
    REQUIRE(solver.step());
    const auto& state = solver.state();
    REQUIRE((state.point - vec({x, y, z})).norm() < 1e-12);
    REQUIRE(state.theta[0] == Approx(theta).margin(1e-12));
    REQUIRE(state.lambda[0] == Approx(lambda).margin(1e-12));
  }
  CHECK(clamped == std::array{true, true, true});
}

TEST_CASE("with the authors' settings it takes the authors' count of iterations") {
  for (const auto& [cubic, expected] : {std::pair{false, 676}, std::pair{true, 1341}}) {
    const double eta = cubic ? 0.1 : 0.2;
    BicGaffa solver(synthetic::problem(cubic), {},
                    FixedStep{.alpha = eta / 10, .eta = eta, .z_alpha = 5e-4},
                    PowerPenalty{.cap = 10});
    solver.start(Vec::Zero(100), Vec::Zero(200), vec({-1}));
    while (synthetic::relative_error(solver.x()) > 1e-2 && solver.state().iteration < 5000)
      solver.step();
    CHECK(solver.state().iteration == expected);
  }
}

TEST_CASE("the adaptive rule's iterates do not depend on the scale of F, f or a row") {
  const auto after_30_steps = [](auto solver) {
    solver.start(vec({0.5}), vec({-0.5}));
    for (int k = 0; k < 30; ++k) solver.step();
    return vec({solver.x()[0], solver.y()[0], solver.state().theta[0]});
  };
  const Vec expected = after_30_steps(BicGaffa(curved()));
  for (const double factor : {1e-6, 1e6}) {
    CHECK((after_30_steps(BicGaffa(curved(factor, 1, 1))) - expected).norm() < 1e-8);
    CHECK((after_30_steps(BicGaffa(curved(1, factor, 1))) - expected).norm() < 1e-8);
    CHECK((after_30_steps(BicGaffa(curved(1, 1, factor))) - expected).norm() < 1e-8);
  }
}

TEST_CASE("the single loop certifies without the finish") {
  // y = x, so F is least at 2.5; the penalty leaves an error that the stages must drive down.
  const auto p = curved();
  const auto unconstrained = problem(p.upper_objective(), p.lower_objective())
                                 .with_x_set(bilevel::Box(vec({0}), vec({9})))
                                 .with_y_set(bilevel::Box(vec({0}), vec({9})))
                                 .with_multiplier_set(bilevel::Box(Vec(), Vec()));
  const auto result =
      BicGaffa(unconstrained, {.tolerance = 1e-4, .finish = false}).solve(vec({0}), vec({0}));
  REQUIRE(result.converged());
  CHECK(result.x[0] == Approx(2.5).margin(1e-3));
  CHECK(result.y[0] == Approx(result.x[0]).margin(1e-6));
}

TEST_CASE("no rule allocates in step") {
  const auto count = [](auto solver, Index n) {
    solver.start(Vec::Constant(n, 2), Vec::Ones(2 * n));
    return allocations([&] {
      for (int k = 0; k < 300; ++k) solver.step();
    });
  };
  for (const Index n : {2, 200}) {
    CHECK(count(BicGaffa(synthetic::problem(true)), n) == 0);
    CHECK(count(BicGaffa(synthetic::problem(true), {}, FixedStep{.alpha = 1e-5}, PowerPenalty{}),
                n) == 0);
  }
}

TEST_CASE("a fixed step that is too long ends as diverged, at a finite point") {
  BicGaffa solver(synthetic::problem(false), {.finish = false}, FixedStep{.alpha = 10, .eta = 10},
                  PowerPenalty{});
  const auto result = solver.solve(Vec::Zero(5), Vec::Zero(10));
  CHECK(result.status == bilevel::Status::Diverged);
  CHECK(result.x.allFinite());
  CHECK(result.y.allFinite());
  CHECK_FALSE(solver.step());
}

TEST_CASE("policies check their settings") {
  const auto start = [](FixedStep rule, PowerPenalty schedule) {
    BicGaffa(curved(), {}, rule, schedule).start(vec({1}), vec({1}));
  };
  CHECK_REJECTS(start({.alpha = 0}, {}), "alpha");
  CHECK_REJECTS(start({.gamma2 = -1}, {}), "gamma2");
  CHECK_REJECTS(start({}, {.first = 0}), "first");
  CHECK_REJECTS(bilevel::AdaptiveStep<>(2), "smoothing");
  CHECK_REJECTS(bilevel::StagedPenalty(1, 1), "growth");
  CHECK_REJECTS(BicGaffa(curved()).step(), "start()");
}

}  // namespace bic_gaffa_test

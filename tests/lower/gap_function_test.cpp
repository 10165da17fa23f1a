#include "bilevel/lower/gap_function.hpp"

#include "bilevel/problem/autodiff.hpp"
#include "bilevel/sets/box.hpp"
#include "support/catch.hpp"
#include "support/problems.hpp"

namespace gap_function_test {

using namespace testing;
using bilevel::GapFunction;

/// min (y - x)^2 / 2 subject to y <= 1: y = min{x, 1} with the multiplier max{x - 1, 0}.
auto clamped() {
  return problem(SCALAR(x[0]), SCALAR(0.5 * (y[0] - x[0]) * (y[0] - x[0])), ROWS(1, y[0] - 1.0));
}

TEST_CASE("the gap function matches its closed form") {
  bilevel::Random random(1);
  for (int trial = 0; trial < 50; ++trial) {
    const double gamma1 = random.uniform(0.1, 5);
    const double gamma2 = random.uniform(0.1, 5);
    const double x = random.uniform(-3, 3);
    const double y = random.uniform(-3, 3);
    const double z = random.uniform(0, 3);
    const double slope = y - x + z;
    const double lambda = std::max(z + gamma2 * (y - 1), 0.0);
    const double expected = gamma1 / (1 + gamma1) * slope * slope / 2 + (lambda - z) * (y - 1) -
                            (lambda - z) * (lambda - z) / (2 * gamma2);
    const auto gap = GapFunction(clamped(), gamma1, gamma2).evaluate(vec({x}), vec({y}), vec({z}));
    CHECK(gap.value == Approx(expected).margin(1e-12));
    CHECK(gap.theta[0] == Approx(y - gamma1 / (1 + gamma1) * slope).margin(1e-10));
    CHECK(gap.lambda[0] == Approx(lambda).margin(1e-14));
  }
}

TEST_CASE("Lemma 2.1: the gap is zero just at a lower-level solution with its multiplier") {
  GapFunction gap(clamped(), 1.0, 0.5);
  for (const double x : {-2.0, 1.0, 3.0}) {
    const double y = std::min(x, 1.0);
    const double z = std::max(x - 1, 0.0);
    CHECK(gap(vec({x}), vec({y}), vec({z})) == Approx(0).margin(1e-14));
    CHECK(gap(vec({x}), vec({y + 0.01}), vec({z})) > 1e-6);
    CHECK(gap(vec({x}), vec({y - 0.01}), vec({z})) > 1e-6);
    CHECK(gap(vec({x}), vec({y}), vec({z + 0.01})) > 1e-6);
  }
}

/// At random points of [-1, 1]^2 x [-1, 1]^2 x [0, 1]^2.
template <class Problem>
void check_against_differences(const Problem& p) {
  GapFunction gap(p, 0.7, 0.4);
  bilevel::Random random(2);
  for (int trial = 0; trial < 20; ++trial) {
    Vec point(6);
    point << random.uniform_vector(4, -1, 1), random.uniform_vector(2, 0, 1);
    const auto at = [&](const Vec& u) {
      return gap.evaluate(u.head(2), u.segment(2, 2), u.tail(2));
    };
    const auto centre = at(point);
    CHECK(centre.value >= 0);
    Vec gradient(6);
    gradient << centre.dx, centre.dy, centre.dz;
    for (Index j = 0; j < 6; ++j) {
      const Vec step = 1e-6 * Vec::Unit(6, j);
      CHECK(gradient[j] ==
            Approx((at(point + step).value - at(point - step).value) / 2e-6).margin(1e-6));
    }
  }
}

const bilevel::Box<> kSquare(vec({-1, -1}), vec({1, 1}));

TEST_CASE("Lemma 2.2: the gradient agrees with finite differences") {
  const Scalar f =
      SCALAR(exp(y[0] - x[0]) + (y[1] - 3.0 * x[1] * x[0]) * (y[1] - 3.0 * x[1] * x[0]));
  check_against_differences(problem(f, f, ROWS(1, y[0] * y[0] + y[1] * y[1] - x[0] * x[0]),
                                    ROWS(1, x[1] * y[0] + y[1] - 0.3))
                                .with_y_set(kSquare));
}

TEST_CASE("the saddle gap function has the same two properties") {
  const Saddle f = SADDLE(exp(y[0]) - y[0] + y[1] * y[1] * (1.0 + x[0] * x[0]) + 4.0 * y[0] * z[1] -
                          (z[0] - x[1]) * (z[0] - x[1]) + y[1] * (z[0] - x[1]));
  const auto p = bilevel::MinimaxProblem(f, f).with_y_set(kSquare).with_z_set(kSquare);
  check_against_differences(p);
  GapFunction gap(p, 1.0, 1.0);
  CHECK(gap(vec({2, -0.5}), vec({0, 0}), vec({-0.5, 0})) == Approx(0).margin(1e-14));
  CHECK(gap(vec({2, -0.5}), vec({0, 0}), vec({-0.5, 0.01})) > 1e-6);
}

TEST_CASE("the gap function checks its arguments") {
  CHECK_REJECTS(GapFunction(clamped(), 0.0, 1.0), "gamma1");
  CHECK_REJECTS(GapFunction(clamped(), 1.0, -1.0), "gamma2");
  CHECK_REJECTS(GapFunction(clamped(), 1.0, 1.0)(vec({1}), vec({1}), vec({1, 2})),
                "z has 2 entries");
}

}  // namespace gap_function_test

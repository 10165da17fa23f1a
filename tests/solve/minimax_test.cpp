#include "bilevel/problem/autodiff.hpp"
#include "bilevel/sets/box.hpp"
#include "bilevel/sets/simplex.hpp"
#include "bilevel/solve.hpp"
#include "support/catch.hpp"
#include "support/problems.hpp"

namespace minimax_test {

using namespace testing;
using bilevel::solve;

/// (|x - a|^2 + |y - b|^2 + |z - c|^2) / 2.
struct Targets {
  Vec a, b, c;
  double operator()(In x, In y, In z) const {
    return ((x - a).squaredNorm() + (y - b).squaredNorm() + (z - c).squaredNorm()) / 2;
  }
  void gradient(In x, In y, In z, Out dx, Out dy, Out dz) const {
    dx = x - a;
    dy = y - b;
    dz = z - c;
  }
};

/// curvature (|y|^2 - |z|^2) / 2 + (y - x)'(z + x).
struct Game {
  double curvature;
  double operator()(In x, In y, In z) const {
    return curvature * (y.squaredNorm() - z.squaredNorm()) / 2 + (y - x).dot(z + x);
  }
  void gradient(In x, In y, In z, Out dx, Out dy, Out dz) const {
    dx = y - z - 2 * x;
    dy = curvature * y + z + x;
    dz = y - x - curvature * z;
  }
};

void check(const bilevel::Result<>& result, In x, In y, In z) {
  CAPTURE(x.size(), result.report());
  REQUIRE(result.converged());
  CHECK((result.x - x).lpNorm<Eigen::Infinity>() < 1e-4);
  CHECK((result.y - y).lpNorm<Eigen::Infinity>() < 1e-4);
  CHECK((result.z - z).lpNorm<Eigen::Infinity>() < 1e-4);
  CHECK(result.iterations <= 200);
}

TEST_CASE("closed-form minimax problems are solved at any size") {
  const Index n = GENERATE(1, 10, 2000);
  bilevel::Random random(3);
  const Targets upper{random.uniform_vector(n, 2, 3), random.uniform_vector(n, -1, 1),
                      random.uniform_vector(n, -3, -2)};
  const Vec zero = Vec::Zero(n);
  const Vec unbounded = Vec::Constant(n, bilevel::infinity<double>);
  const auto with_z_above = [&](double curvature, const Vec& floor) {
    return solve(
        bilevel::MinimaxProblem(upper, Game{curvature}).with_z_set(bilevel::Box(floor, unbounded)),
        zero, zero, zero);
  };
  SECTION("strongly convex and concave, with z negative: y = 0 and z = -x") {
    const Vec x = (upper.a - upper.c) / 2;
    check(with_z_above(1, -unbounded), x, zero, -x);
  }
  SECTION("purely bilinear: y = x and z = -x") {
    const Vec x = (upper.a + upper.b - upper.c) / 3;
    check(with_z_above(0, -unbounded), x, x, -x);
  }
  SECTION("an active bound: z = -1/4 and y = 1/4 - x") {
    const Vec floor = Vec::Constant(n, -0.25);
    const Vec x = (upper.a - upper.b - floor) / 2;
    check(with_z_above(1, floor), x, -floor - x, floor);
  }
}

TEST_CASE("Z may be any set") {
  // The saddle point has y = x and z = the projection of x on the simplex.
  const Saddle lower = SADDLE((y - x).squaredNorm() - (z - x).squaredNorm());
  const Vec a = vec({0.9, 0.5, -0.4});
  const Vec c = vec({0.7, 0.3, 0});
  const auto base = bilevel::MinimaxProblem(Targets{a, a + vec({0.2, 0.2, 0}), c}, lower);
  const Vec x = a + vec({0.1, 0.1, 0});
  const Vec zero = Vec::Zero(3);
  check(solve(base.with_z_set(bilevel::Simplex(1.0)), zero, zero, zero), x, x, c);
  check(solve(base.with_z_set(Projected(bilevel::Simplex(1.0))), zero, zero, zero), x, x, c);
}

TEST_CASE("a lower level without a saddle point does not converge") {
  const Vec one = vec({1});
  const auto p = bilevel::MinimaxProblem(Targets{one, one, one}, SADDLE(y[0] * y[0] + z[0]));
  const auto result = solve(p.with_z_set(Projected(bilevel::Free{})), one, one, one);
  CHECK(result.status == bilevel::Status::LowerUnbounded);
  CHECK(result.z.allFinite());
}

}  // namespace minimax_test

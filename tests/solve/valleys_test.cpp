// Valleys of F so stiff that the slope of their floor passes for zero beside the walls'.
#include "bilevel/sets/l1_ball.hpp"
#include "bilevel/solve.hpp"
#include "support/catch.hpp"
#include "support/learning.hpp"

namespace valleys_test {

using namespace testing;
using bilevel::solve;

/// stiffness (u_0 - u_1^2)^2 + the sum of (u_j - 1)^2 for j > 0, whose minimum is 0. The first
/// entries of u are a reflection of y's, so that no unit evens the valley out.
struct Valley {
  Valley(Index n, double of_walls, std::uint64_t seed)
      : normal(bilevel::Random(seed).normal_vector(n).normalized()), stiffness(of_walls) {}

  [[nodiscard]] Vec reflect(Vec v) const {
    v.head(normal.size()) -= 2 * normal.dot(v.head(normal.size())) * normal;
    return v;
  }
  double operator()(In y) const {
    const Vec u = reflect(y);
    return stiffness * std::pow(u[0] - u[1] * u[1], 2) +
           (u.array() - 1).tail(u.size() - 1).square().sum();
  }
  void gradient(In y, Out dy) const {
    const Vec u = reflect(y);
    Vec slope = 2 * (u.array() - 1);
    slope[0] = 2 * stiffness * (u[0] - u[1] * u[1]);
    slope[1] -= 2 * u[1] * slope[0];
    dy = reflect(slope);
  }

  Vec normal;
  double stiffness;
};

Scalar as_upper(const Valley& valley, double factor = 1, double offset = 0) {
  return by_hand([=](In /*x*/, In y) { return factor * valley(y) + offset; },
                 [=](In /*x*/, In y, Out dx, Out dy) {
                   dx.setZero();
                   valley.gradient(y, dy);
                   dy *= factor;
                 });
}

/// The first entries of y copy x, and the follower is indifferent to any others.
Scalar copy() {
  return by_hand([](In x, In y) { return (y.head(x.size()) - x).squaredNorm() / 2; },
                 [](In x, In y, Out dx, Out dy) {
                   dx = x - y.head(x.size());
                   dy.setZero();
                   dy.head(x.size()) = -dx;
                 });
}

void check_end(const bilevel::Result<>& result, double least = 0, double margin = 1e-4) {
  INFO(result.report());
  CHECK(result.converged());
  CHECK(result.upper_value == Approx(least).margin(margin));
}

TEST_CASE("the floor of a stiff and curved valley is followed to its end") {
  const Index n = GENERATE(2, 200, 1500);
  const double stiffness = GENERATE(1e6, 1e8);
  const std::uint64_t seed = GENERATE(1, 2);
  CAPTURE(n, stiffness, seed);
  const Vec zero = Vec::Zero(n);
  check_end(solve(problem(as_upper(Valley(n, stiffness, seed)), copy()), zero, zero));
}

TEST_CASE("a valley is followed whatever F's unit, and where F is zero on the way") {
  const Valley valley(200, 1e8, 2);
  const Vec zero = Vec::Zero(200);
  check_end(solve(problem(as_upper(valley, 1e-8), copy()), zero, zero), 0, 1e-12);
  const Vec floor = valley.reflect((Vec(200) << 0, 0, Vec::Ones(198)).finished());
  check_end(solve(problem(as_upper(valley, 1, -1), copy()), floor, floor), -1);
}

TEST_CASE("a valley is followed over a follower with ties, in a set that has only a projection") {
  const auto p = problem(as_upper(Valley(2, 1e8, 1)), copy());
  check_end(solve(p, Vec::Zero(2), Vec::Zero(4)));
  check_end(solve(p.with_y_set(bilevel::L1Ball(10.0)), Vec::Zero(2), Vec::Zero(4)));
}

TEST_CASE("a valley is followed where the certificate goes by values") {
  const Valley valley(2, 1e8, 1);
  const Vec zero = Vec::Zero(2);
  check_end(bilevel::IpDca(problem(as_upper(valley), copy())).solve(zero, zero), 0, 1e-3);
  check_end(solve(bilevel::Problem(as_upper(valley), bilevel::nonsmooth(copy())), zero, zero), 0,
            1e-3);
}

}  // namespace valleys_test

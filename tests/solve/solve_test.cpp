#include "bilevel/solve.hpp"

#include "bilevel/problem/autodiff.hpp"
#include "bilevel/sets/ball.hpp"
#include "bilevel/sets/box.hpp"
#include "bilevel/sets/l1_ball.hpp"
#include "bilevel/sets/simplex.hpp"
#include "examples/synthetic.hpp"
#include "support/catch.hpp"
#include "support/problems.hpp"

namespace solve_test {

using namespace testing;
using bilevel::solve;
constexpr double kInfinity = bilevel::infinity<double>;

template <class T>
T square(const T& value) {
  return value * value;
}

/// y = clamp(x, 0.5, 1.5) in each entry, so F is least at x = y = 0.75 (Falk and Liu).
auto falk_liu() {
  return problem(SCALAR(y.squaredNorm() + square<T>(x[0] - 1.5) + square<T>(x[1] - 1.5)),
                 SCALAR((x - y).squaredNorm()),
                 ROWS(4, 0.5 - y[0], 0.5 - y[1], y[0] - 1.5, y[1] - 1.5));
}

/// Three local solutions: F = 5 at (1, 3), F = 9 at (3, 5) and F = 9.8 at (4.4, 4.8).
auto three_minima() {
  return problem(
      SCALAR(square<T>(x[0] - 3.0) + square<T>(y[0] - 2.0)), SCALAR(square<T>(y[0] - 5.0)),
      ROWS(3, y[0] - 2.0 * x[0] - 1.0, x[0] - 2.0 * y[0] + 2.0, x[0] + 2.0 * y[0] - 14.0));
}

TEST_CASE("solve finds the closed form, with the lower level's multipliers") {
  const auto p = problem(SCALAR(square<T>(x[0] - 3.0) + square<T>(y[0] - 2.0)),
                         SCALAR(square<T>(y[0] - x[0])), ROWS(1, y[0] - 1.0));
  const auto result = solve(p, vec({0}), vec({0}));
  REQUIRE(result.converged());
  CHECK(result.x[0] == Approx(3).margin(1e-8));
  CHECK(result.y[0] == Approx(1).margin(1e-8));
  CHECK(result.multipliers[0] == Approx(4).margin(1e-7));
  CHECK(result.upper_value == Approx(1).margin(1e-8));
  CHECK(result.certificate.lower_value == Approx(4).margin(1e-7));
}

TEST_CASE("rescaling F, f or a row leaves the answer the same") {
  for (const auto& base : {falk_liu(), three_minima()}) {
    const Vec start = Vec::Ones(base.inequality_count() == 4 ? 2 : 1);
    const auto expected = solve(base, start, start);
    REQUIRE(expected.converged());
    for (const double factor : {1e-6, 1e6}) {
      for (int part = 0; part < 5; ++part) {
        Scalar upper = base.upper_objective();
        Scalar lower = base.lower_objective();
        Rows g = base.lower_inequalities();
        (part == 0 ? upper.scale : part == 1 ? lower.scale : g.scales[part - 2]) = factor;
        const auto result = solve(problem(upper, lower, g), start, start);
        CAPTURE(factor, part, result.report());
        REQUIRE(result.converged());
        CHECK((result.x - expected.x).norm() < 1e-7);
        CHECK((result.y - expected.y).norm() < 1e-7);
      }
    }
  }
}

TEST_CASE("odd rows and bounds do not disturb a solve") {
  const Scalar upper = SCALAR(square<T>(x[0] - 3.0) + square<T>(y[0] - 2.0));
  const Scalar lower = SCALAR(square<T>(y[0] - x[0]));
  const auto check = [](const bilevel::Result<>& result, double x, double y) {
    CAPTURE(result.report());
    REQUIRE(result.converged());
    CHECK(result.x[0] == Approx(x).margin(1e-6));
    CHECK(result.y[0] == Approx(y).margin(1e-6));
  };
  const Vec zero = vec({0});
  SECTION("no rows") { check(solve(problem(upper, lower), zero, zero), 2.5, 2.5); }
  SECTION("zero and repeated rows") {
    const Rows g = ROWS(4, 0.0 * y[0], y[0] - 1.0, y[0] - 1.0, 0.0 * y[0] - 1.0);
    check(solve(problem(upper, lower, g), zero, zero), 3, 1);
  }
  SECTION("a repeated equality") {
    const Rows h = ROWS(2, y[0] + x[0] - 1.0, 2.0 * (y[0] + x[0] - 1.0));
    check(solve(problem(upper, lower, {}, h), zero, zero), 1, 0);
  }
  SECTION("an upper row in x and y") {
    check(solve(problem(upper, lower, {}, {}, ROWS(1, x[0] + y[0] - 2.0)), zero, zero), 1, 1);
  }
  SECTION("a multiplier of a million") {
    const auto result =
        solve(problem(upper, SCALAR(square<T>(y[0] - x[0]) - 1e6 * y[0]), ROWS(1, y[0] - 1.0)),
              zero, zero);
    check(result, 3, 1);
    CHECK(result.multipliers[0] == Approx(1e6 + 4));
  }
  SECTION("a solution far from the start") {
    check(solve(problem(SCALAR(square<T>(y[0] - 1e5)), lower), zero, zero), 1e5, 1e5);
  }
  SECTION("infinite bounds, and a start outside them") {
    const auto p = problem(upper, lower)
                       .with_x_set(bilevel::Box(vec({-kInfinity}), vec({2})))
                       .with_y_set(bilevel::Box(vec({2.5}), vec({kInfinity})));
    check(solve(p, vec({7}), zero), 2, 2.5);
  }
  SECTION("linear levels, from a start where the lower one is infeasible") {
    const Rows g = ROWS(3, 1.0 - x[0] - y[0], y[0] - x[0] + 3.0, x[0] + 2.0 * y[0] - 12.0);
    check(solve(problem(SCALAR(x[0] - 2.0 * y[0]), SCALAR(-y[0]), g), zero, zero), 6, 3);
  }
}

TEST_CASE("the edge of the lower level's domain does not pass for a solution") {
  // y = -sqrt(4 - x^2), so F falls with infinite slope from x = 2, where no multiplier exists.
  const auto p = problem(SCALAR(square<T>(x[0] - 3.0) + y[0]), SCALAR(y[0]),
                         ROWS(1, x[0] * x[0] + y[0] * y[0] - 4.0));
  const bilevel::Result<> edge{.x = vec({2}), .y = vec({-1e-9}), .multipliers = vec({5e8})};
  const auto result = bilevel::BicGaffa(p, {.escape = false}).solve(edge);
  REQUIRE(result.converged());
  const double x = result.x[0];
  CHECK(2 * (x - 3) + x / std::sqrt(4 - x * x) == Approx(0).margin(1e-5));
}

TEST_CASE("where the lower level has many solutions, the one that suits F is kept") {
  const auto p =
      problem(SCALAR(square<T>(x[0] - 1.0) + square<T>(y[0] - 4.0) + square<T>(y[1] + 3.0)),
              SCALAR(square<T>(y[0] + y[1] - x[0])));
  const auto result = solve(p, vec({0}), vec({0, 0}));
  REQUIRE(result.converged());
  CHECK((result.y - vec({4, -3})).norm() < 1e-6);
}

TEST_CASE("a flat variable of the lower level is not left to F") {
  const auto p = problem(SCALAR(square<T>(x[0] - 1.0) + y.squaredNorm()),
                         SCALAR(1e4 * square<T>(y[0] - x[0]) + 1e-4 * square<T>(y[1] - 5.0)));
  const auto result = solve(p, vec({0}), vec({0, 0}));
  REQUIRE(result.converged());
  CHECK((result.y - vec({0.5, 5})).norm() < 1e-5);
}

/// |x - a|^2 / 2 + |y - b|^2 / 2.
struct Targets {
  Vec a, b;
  double operator()(In x, In y) const {
    return ((x - a).squaredNorm() + (y - b).squaredNorm()) / 2;
  }
  void gradient(In x, In y, Out dx, Out dy) const {
    dx = x - a;
    dy = y - b;
  }
};

struct Distance {
  double operator()(In x, In y) const { return (x - y).squaredNorm() / 2; }
  void gradient(In x, In y, Out dx, Out dy) const {
    dx = x - y;
    dy = y - x;
  }
};

/// y is the projection of x. With b = P(a), F is zero at x = a, so the answer is known for any set.
/// The y set is given both as it is and through its projection alone.
template <class Set>
void check_projection(const Set& set, Index n) {
  bilevel::Random random(5);
  const Vec a = random.normal_vector(n);
  Vec b = a;
  set.project(b);
  const auto base = bilevel::Problem(Targets{a, b}, Distance{});
  for (const auto& result : {solve(base.with_y_set(set), Vec::Zero(n), Vec::Zero(n)),
                             solve(base.with_y_set(Projected(set)), Vec::Zero(n), Vec::Zero(n))}) {
    CAPTURE(n, result.report());
    REQUIRE(result.converged());
    CHECK((result.x - a).norm() < 1e-4 * a.norm());
    CHECK((result.y - b).norm() < 1e-4 * b.norm());
  }
}

TEST_CASE("any set serves as Y, in small and large problems") {
  for (const Index n : {4, 400}) {
    check_projection(bilevel::Simplex(2.0), n);
    check_projection(bilevel::Ball(Vec::Constant(n, 0.1), 0.5), n);
  }
}

TEST_CASE("the penalty's error is removed where F pulls against the lower level") {
  for (const Index n : {3, 300}) {
    bilevel::Random random(6);
    const Vec a = random.uniform_vector(n, 2, 3);
    const Vec b = 2 * a;
    const auto base = bilevel::Problem(Targets{a, b}, Distance{});
    // Inside the ball y = x, so both lie midway between a and b. On it, they scale back to its
    // edge.
    const double radius = a.norm();
    const auto free =
        solve(base.with_y_set(Projected(bilevel::Ball(Vec::Zero(n), 10 * radius))), a, a);
    const auto held = solve(base.with_y_set(bilevel::Ball(Vec::Zero(n), 1.2 * radius)), a, a);
    const auto hidden =
        solve(base.with_y_set(Projected(bilevel::Ball(Vec::Zero(n), 1.2 * radius))), a, a);
    CAPTURE(n, free.report(), held.report(), hidden.report());
    REQUIRE((free.converged() && held.converged() && hidden.converged()));
    CHECK((free.x - 1.5 * a).norm() < 1e-5 * radius);
    CHECK((held.x - 1.2 * a).norm() < 1e-5 * radius);
    CHECK((hidden.x - 1.2 * a).norm() < 1e-4 * radius);
  }
}

TEST_CASE("a penalty is tuned where the lower level is flat for small ones") {
  // Ridge with a diagonal design: y_j = d_j b_j / (d_j + e^x), and F is the distance to `truth`.
  const Index n = GENERATE(60, 200);
  bilevel::Random random(8);
  const Vec truth = random.normal_vector(n);
  const Vec d = (Vec::LinSpaced(n, -9, 0).array().exp());
  const Vec b = truth + 0.1 * random.normal_vector(n).cwiseQuotient(d.cwiseSqrt());
  Scalar upper = SCALAR(x[0]);
  Scalar lower = upper;
  upper.value = [&](In /*x*/, In y) { return (y - truth).squaredNorm() / 2; };
  upper.slope = [&](In /*x*/, In y, Out& dx, Out& dy) {
    dx[0] = 0;
    dy = y - truth;
  };
  lower.value = [&](In x, In y) {
    return (d.dot((y - b).cwiseAbs2()) + std::exp(x[0]) * y.squaredNorm()) / 2;
  };
  lower.slope = [&](In x, In y, Out& dx, Out& dy) {
    dx[0] = std::exp(x[0]) * y.squaredNorm() / 2;
    dy = d.cwiseProduct(y - b) + std::exp(x[0]) * y;
  };
  double best = kInfinity;
  for (int k = 0; k <= 12'000; ++k) {
    const Vec y = d.array() * b.array() / (d.array() + std::exp(-k / 1000.0));
    best = std::min(best, (y - truth).squaredNorm() / 2);
  }
  const auto result = solve(problem(upper, lower), vec({0}), Vec::Zero(n));
  CAPTURE(n, result.report());
  REQUIRE(result.converged());
  CHECK(result.upper_value == Approx(best).epsilon(1e-5));
}

TEST_CASE("the synthetic problem takes at most 200 iterations at any size") {
  for (const Index n : {1, 100, 1000, 5000}) {
    for (const bool cubic : {false, true}) {
      bilevel::Random random(static_cast<std::uint64_t>(n));
      const Vec x0 = random.normal_vector(n);
      const Vec y0 = random.normal_vector(2 * n);
      const auto result = solve(synthetic::problem(cubic), x0, y0);
      CAPTURE(n, cubic, result.report());
      REQUIRE(result.converged());
      CHECK(result.iterations <= 200);
      CHECK(synthetic::relative_error(result.x) <= 1e-4);
      CHECK(result.multipliers[0] == Approx(-1).margin(1e-4));
    }
  }
}

TEST_CASE("float works as double does") {
  using Floats = bilevel::Vector<float>;
  for (const Index n : {2, 1000}) {
    const auto result =
        solve(synthetic::problem<float>(true), Floats::Zero(n), Floats::Zero(2 * n));
    CAPTURE(n, result.report());
    REQUIRE(result.converged());
    CHECK(synthetic::relative_error(result.x) <= 1e-3);
  }
}

TEST_CASE("the escape leaves a poor local solution") {
  const auto local =
      bilevel::BicGaffa(three_minima(), {.escape = false}).solve(vec({5}), vec({4.5}));
  REQUIRE(local.converged());
  CHECK(local.upper_value >= 9 - 1e-6);
  CHECK(solve(three_minima(), vec({5}), vec({4.5})).upper_value == Approx(5));
}

TEST_CASE("several starts give the distinct local solutions, whatever the threads") {
  // F has minima near x = -1 and x = 1, and the first is lower.
  const auto p =
      problem(SCALAR(square<T>(y[0] * y[0] - 1.0) + 0.3 * x[0]), SCALAR(square<T>(y[0] - x[0])));
  CHECK(solve(p, vec({1}), vec({1})).x[0] > 0);
  const auto one = solve(p, vec({1}), vec({1}), {.starts = 32, .threads = 1});
  REQUIRE(one.converged());
  REQUIRE(one.local_solutions.size() == 2);
  CHECK(one.local_solutions[0].x == one.x);
  CHECK(one.local_solutions[1].x[0] > 0);
  const double x = one.x[0];
  CHECK(x < 0);
  CHECK(4 * x * (x * x - 1) + 0.3 == Approx(0).margin(1e-6));
  const auto three = solve(p, vec({1}), vec({1}), {.starts = 32, .threads = 3});
  CHECK(three.x == one.x);
  CHECK(three.local_solutions[1].x == one.local_solutions[1].x);
}

TEST_CASE("an exception from a functor on any thread reaches the caller") {
  Scalar upper = falk_liu().upper_objective();
  upper.value = [inner = upper.value](In x, In y) {
    if (x.norm() > 20) throw std::runtime_error("too far");
    return inner(x, y);
  };
  const auto p = problem(upper, falk_liu().lower_objective());
  CHECK(solve(p, vec({0, 0}), vec({0, 0})).converged());
  CHECK_THROWS_WITH(solve(p, vec({0, 0}), vec({0, 0}), {.starts = 32, .threads = 2}), "too far");
}

TEST_CASE("a warm start needs fewer iterations") {
  for (const Index n : {3, 300}) {
    const auto cold = solve(synthetic::problem(true), Vec::Zero(n), Vec::Zero(2 * n));
    const auto warm = solve(synthetic::problem(true), cold);
    REQUIRE(warm.converged());
    CHECK(warm.iterations < cold.iterations / 3);
  }
}

TEST_CASE("solve takes iP-DCA for a nonsmooth or subtracted functor") {
  const Scalar upper = SCALAR(square<T>(x[0] - 3.0) + square<T>(y[0] - 1.0));
  const auto kinked = bilevel::Problem(upper, bilevel::nonsmooth(SCALAR(abs(y[0] - x[0]))));
  for (const Index starts : {1, 4}) {
    const auto result = solve(kinked, vec({0}), vec({0}), {.starts = starts});
    REQUIRE(result.converged());
    CHECK(result.x[0] == Approx(2).margin(1e-3));
  }
  const auto difference = bilevel::Problem(upper, SCALAR(square<T>(y[0] - x[0])))
                              .with_subtracted_objective(SCALAR(x[0] * x[0]));
  const auto result = solve(difference, vec({0}), vec({0}));
  REQUIRE(result.converged());
  CHECK(result.x[0] == Approx(4).margin(1e-4));
}

}  // namespace solve_test

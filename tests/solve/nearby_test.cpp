// Stationary points that are no minima, and variables at large offsets.
#include "bilevel/problem/autodiff.hpp"
#include "bilevel/sets/box.hpp"
#include "bilevel/sets/nonnegative.hpp"
#include "bilevel/sets/simplex.hpp"
#include "bilevel/solve.hpp"
#include "support/catch.hpp"
#include "support/learning.hpp"

namespace nearby_test {

using namespace testing;
using bilevel::Box, bilevel::solve;

void check_value(const bilevel::Result<>& result, double value, double margin = 1e-5) {
  INFO(result.report());
  CHECK(result.converged());
  CHECK(result.upper_value == Approx(value).margin(margin));
}

/// |y - x|^2, by hand, so that it may be large.
struct Copy {
  double operator()(In x, In y) const { return (y - x).squaredNorm(); }
  void gradient(In x, In y, Out dx, Out dy) const {
    dy = 2 * (y - x);
    dx = -dy;
  }
};

/// (y_last^2 - 1)^2 + the sum over the other entries of (y_j - 1)^2.
struct OneDoubleWell {
  double operator()(In /*x*/, In y) const {
    const Index last = y.size() - 1;
    return (y.head(last).array() - 1).square().sum() + std::pow(y[last] * y[last] - 1, 2);
  }
  void gradient(In /*x*/, In y, Out dx, Out dy) const {
    const Index last = y.size() - 1;
    dx.setZero();
    dy = 2 * (y.array() - 1);
    dy[last] = 4 * y[last] * (y[last] * y[last] - 1);
  }
};

TEST_CASE("a saddle that symmetry leads to is left, at any size") {
  const Index n = GENERATE(1, 2, 10, 60, 300, 5000);
  CAPTURE(n);
  const auto p = problem(Scalar(OneDoubleWell{}), Scalar(Copy{}));
  check_value(solve(p, Vec::Zero(n), Vec::Zero(n)), 0);
  const Vec wide = Vec::Constant(n, 5);
  check_value(solve(p.with_y_set(Box(-wide, wide)), Vec::Zero(n), Vec::Zero(n)), 0);
}

TEST_CASE("seeded saddles in rotated variables are left") {
  // F = sum_j c_j w_j^2 + |w|^4 in w = R y, with one c below zero. Its minimum is -c^2 / 4.
  bilevel::Random random(11);
  for (int run = 0; run < 20; ++run) {
    const Index n = 2 + random.index(5);
    const Vec axis = random.normal_vector(n).normalized();
    const double falling = random.uniform(0.05, 1);
    const double rising = std::pow(10, random.uniform(-1, 2));
    CAPTURE(run, n, falling, rising);
    const Scalar upper = SCALAR(rising * y.squaredNorm() -
                                (rising + falling) * pow(y.dot(axis), 2) + pow(y.squaredNorm(), 2));
    const Rows bounds = ROWS(1, x.sum() - 10.0);
    check_value(solve(problem(upper, Scalar(Copy{}), {}, {}, run % 2 == 0 ? bounds : Rows()),
                      Vec::Zero(n), Vec::Zero(n)),
                -falling * falling / 4);
  }
}

TEST_CASE("a maximum on a bound and an inflection are left") {
  const auto in_box = [](const Scalar& upper, double low, double high, double start) {
    return solve(problem(upper, Scalar(Copy{})).with_x_set(Box(vec({low}), vec({high}))),
                 vec({start}), vec({start}));
  };
  check_value(in_box(SCALAR((x[0] - 1.0) * y[0] * y[0]), 0, 1, 0), -4.0 / 27);
  check_value(in_box(SCALAR(pow(y[0], 3)), -2, 3, 1.5), -8);
  check_value(in_box(SCALAR(-pow(y[0], 5)), -2, 1, -1), -1);
}

TEST_CASE("a saddle that the follower's reply makes is left") {
  // y = x0^2 - x1^2, and F is linear in it.
  const auto p =
      problem(SCALAR(y[0] + pow(x[1], 4)), SCALAR(pow(y[0] - x[0] * x[0] + x[1] * x[1], 2)));
  check_value(solve(p, vec({0, 0}), vec({0})), -0.25);
}

TEST_CASE("a plateau is searched past, and one that stands is called flat") {
  // y = max(x, 0), so F is constant for x < 0.
  const auto with_target = [](double target) {
    return solve(
        problem(SCALAR(pow(y[0] - target, 2)), SCALAR(pow(y[0] - x[0], 2)), ROWS(1, -y[0])),
        vec({-7}), vec({0}));
  };
  check_value(with_target(2), 0);
  CHECK_FALSE(with_target(2).certificate.evidence.flat);
  const auto flat = with_target(-2);
  check_value(flat, 4);
  CHECK(flat.certificate.evidence.flat);
  CHECK_THAT(flat.report(), mentions("F is flat"));

  // A logistic curve is flat to rounding at 60.
  const auto saturated = problem(SCALAR(1.0 / (1.0 + exp(-y[0]))), Scalar(Copy{}))
                             .with_x_set(Box(vec({-5}), vec({100})));
  check_value(solve(saturated, vec({60}), vec({60})), 1 / (1 + std::exp(5.0)));
}

TEST_CASE("a slow slope beside a steep term is followed") {
  const auto p =
      problem(SCALAR(1e6 * pow(y[0] - 1.0, 2) + 1e-3 * pow(y[1] - 50.0, 2)), Scalar(Copy{}));
  check_value(solve(p, vec({0, 0}), vec({0, 0})), 0);
}

TEST_CASE("a saddle of a minimax problem's F is left") {
  const bilevel::MinimaxProblem p(SADDLE(pow(y[0] * y[0] - 1.0, 2) + pow(z[0] - x[0], 2)),
                                  SADDLE(pow(y[0] - x[0], 2) - pow(z[0] - x[0], 2)));
  check_value(solve(p, vec({0}), vec({0}), vec({0})), 0);
}

TEST_CASE("with no x, the answer is the best of the follower's solutions") {
  const Index n = GENERATE(2, 200);
  const auto p = problem(SCALAR(y.squaredNorm()), SCALAR(pow(y.mean() - 1.0, 2)));
  const Vec start = Vec::LinSpaced(n, -1, 4);
  check_value(solve(p, Vec(), start), static_cast<double>(n), 1e-3);
  check_value(bilevel::IpDca(p).solve(Vec(), start), static_cast<double>(n), 1e-3);
}

TEST_CASE("the answer does not depend on an offset of the variables") {
  const double c = GENERATE(0.0, 300.0, -1e4, 1e6, 1e8);
  const double start = c + GENERATE(0.0, 5.0);
  CAPTURE(c, start);
  const Vec at = vec({start});
  const Scalar squares = SCALAR(pow(x[0] - c - 4.0, 2) + pow(y[0] - c - 2.0, 2));
  const Scalar copy(Copy{});
  check_value(solve(problem(squares, SCALAR(cosh(y[0] - x[0]))), at, at), 2, 1e-4);
  check_value(solve(problem(SCALAR(pow(x[0] - c - 4.0, 4) + pow(y[0] - c - 2.0, 4)), copy), at, at),
              2, 1e-4);
  check_value(solve(problem(SCALAR(cosh(x[0] - c - 4.0) + cosh(y[0] - c - 2.0)), copy), at, at),
              2 * std::cosh(1.0), 1e-4);
  const auto capped = problem(squares, copy, ROWS(1, y[0] - c - 1.0));
  check_value(solve(capped, at, at), 1, 1e-4);
  check_value(solve(capped, vec({0}), vec({0})), 1, 1e-4);
  check_value(bilevel::IpDca(capped).solve(at, at), 1, 1e-4);
  const Scalar kinked = SCALAR(abs(y[0] - x[0]));
  check_value(solve(bilevel::Problem(squares, bilevel::nonsmooth(kinked)), at, at), 2, 1e-3);
}

/// The sum of (y_j - 1)^2, but for the last entry, which has a shape of its own.
struct OneOddEntry {
  Scalar shape;
  double operator()(In x, In y) const {
    return (y.head(y.size() - 1).array() - 1).square().sum() + shape(x.tail(1), y.tail(1));
  }
  void gradient(In x, In y, Out dx, Out dy) const {
    dx.setZero();
    dy = 2 * (y.array() - 1);
    shape.gradient(x.tail(1), y.tail(1), dx.tail(1), dy.tail(1));
  }
};

TEST_CASE("one entry among thousands is not left at a maximum, an inflection or on a slow slope") {
  const Index n = GENERATE(200, 3000);
  const double others = GENERATE(1.0, -2.0);
  const std::vector<std::tuple<Scalar, double, double>> shapes{
      {SCALAR(pow(y[0] * y[0] - 1.0, 2)), 0, 0},
      {SCALAR(4.0 * pow(y[0], 3) + 3.0 * pow(y[0], 4)), 0, -1},
      {SCALAR(4.0 * pow(y[0], 3) + 3.0 * pow(y[0], 4)), 0.5, -1},
      {SCALAR(pow(y[0] / 1e7 - 1.0, 2)), 1, 0}};
  for (const auto& [shape, first, least] : shapes) {
    Vec start = Vec::Constant(n, others);
    start[n - 1] = first;
    CAPTURE(n, others, first, least);
    check_value(solve(problem(Scalar(OneOddEntry{shape}), Scalar(Copy{})), start, start), least);
  }
}

TEST_CASE("no product of a logit market stays priced out") {
  // Every best price is 1 + R, where R e^R is the sum of e^(a - 1), and the revenue is R.
  constexpr Index n = 36;
  const Vec a = bilevel::Random(1).uniform_vector(n, 0, 10);
  const double sum = (a.array() - 1).exp().sum();
  double revenue = 5;
  for (int k = 0; k < 50; ++k) revenue = std::log(sum / revenue);
  const Scalar loss = by_hand([](In x, In y) { return -x.dot(y.head(n)); },
                              [](In x, In y, Out dx, Out dy) { dx = -y.head(n), dy << -x, 0; });
  const Scalar choice = by_hand(
      [=](In x, In y) { return (x - a).dot(y.head(n)) + (y.array() * y.array().log()).sum(); },
      [=](In x, In y, Out dx, Out dy) {
        dx = y.head(n);
        dy = y.array().log() + 1;
        dy.head(n) += x - a;
      });
  const auto p =
      problem(loss, choice).with_x_set(bilevel::Nonnegative()).with_y_set(bilevel::Simplex());
  check_value(solve(p, Vec::Constant(n, 25), Vec::Constant(n + 1, 1.0 / (n + 1))), -revenue, 1e-4);
}

}  // namespace nearby_test

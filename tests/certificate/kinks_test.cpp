#include "bilevel/certificate/kinks.hpp"

#include "bilevel/problem/autodiff.hpp"
#include "bilevel/sets/nonnegative.hpp"
#include "bilevel/solve.hpp"
#include "support/catch.hpp"
#include "support/problems.hpp"

namespace kinks_test {

using namespace testing;
using bilevel::Random;
using bilevel::Status;
using bilevel::detail::text;

template <class P>
std::string kink_at(const P& p, const Vec& x, const Vec& y) {
  bilevel::ProblemOracle<P> oracle(p);
  oracle.resize(x.size(), y.size());
  const Vec point = oracle.join(x, y, Vec::Zero(oracle.nz));
  return bilevel::detail::KinkSearch<double>(oracle, point, 1e-5).run({}).details;
}

/// A curved function of y, plus `shape` of one entry's distance from a centre. A shape returns its
/// slope.
Scalar with_term(double (*shape)(double), Index j, double centre, double scale) {
  Scalar f = SCALAR(x[0] * y[0]);
  f.slope = [=](In, In y, Out& dx, Out& dy) {
    dx.setZero();
    dy = (y.array() - centre).sinh() * 3;
    dy[j] += shape(y[j] - centre);
  };
  f.scale = scale;
  return f;
}

Scalar smooth() { return SCALAR(x.squaredNorm() + y.squaredNorm()); }

TEST_CASE("a jump in the slope is found at or next to the point, and nothing else is") {
  using Shape = double (*)(double);
  const std::vector<Shape> kinks{[](double v) { return v > 0   ? 1.0
                                                       : v < 0 ? -1.0
                                                               : 0.0; },
                                 [](double v) { return v >= 0 ? 0.01 : 0.0; },
                                 [](double v) { return v > 0 ? -5.0 : 2.0; }};
  const std::vector<Shape> others{
      [](double v) { return std::clamp(v * 1e6, -1.0, 1.0); },            // Huber
      [](double v) { return 1e4 * std::max(v, 0.0); },                    // squared hinge
      [](double v) { return v / std::sqrt(v * v + 1e-14); },              // rounded off
      [](double v) { return std::copysign(std::sqrt(std::abs(v)), v); },  // |v|^1.5
      [](double v) { return 1e12 * v * v * v; },
      [](double v) { return static_cast<double>(static_cast<float>(1 + v)) - 1; }};
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    Random random(seed);
    const Index n = 1 + random.index(40), j = random.index(n);
    const double centre = seed % 2 == 0 ? 0 : std::pow(10.0, random.uniform(-2, 4));
    const double scale = std::pow(10.0, random.uniform(-8, 8));
    Vec y = random.uniform_vector(n, centre - 1, centre + 1);
    y[j] = centre + (seed % 3 == 0 ? 0 : std::pow(10.0, random.uniform(-14, -6)));
    CAPTURE(seed, n, centre, y[j] - centre);
    for (const Shape& shape : kinks) {
      CAPTURE(&shape - kinks.data());
      const auto p = problem(smooth(), with_term(shape, j, centre, scale));
      REQUIRE_THAT(kink_at(p, vec({1}), y), mentions(text("slope of f in y[", j, "]")));
      Vec away = y;
      away[j] += 0.01;
      REQUIRE(kink_at(p, vec({1}), away).empty());
    }
    for (const Shape& shape : others) {
      CAPTURE(&shape - others.data());
      REQUIRE(kink_at(problem(smooth(), with_term(shape, j, centre, scale)), vec({1}), y).empty());
    }
  }
}

TEST_CASE("a norm's apex is found from beside it") {
  const auto p = problem(SCALAR((y.array() - 1.0).square().sum() + y.norm()), smooth());
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    Random random(seed);
    const Vec y =
        random.normal_vector(2 + random.index(10)) * std::pow(10, random.uniform(-15, -8));
    CAPTURE(seed, y.norm());
    REQUIRE_THAT(kink_at(p, vec({1}), y), mentions("slope of F"));
  }
}

TEST_CASE("a kink has no say in a slack row, in a marked functor, or where a bound holds it") {
  const Vec one = vec({1}), zero = vec({0});
  const Rows rows = ROWS(3, y[0] - 7.0, abs(y[0]) - x[0], y[0]);
  CHECK(kink_at(problem(smooth(), smooth(), rows), one, zero).empty());
  CHECK_THAT(kink_at(problem(smooth(), smooth(), rows), zero, zero),
             mentions("row 1 of g in y[0]"));
  const Scalar rising = SCALAR(abs(y[0]));
  CHECK(kink_at(bilevel::Problem(bilevel::nonsmooth(rising), smooth()), one, zero).empty());
  const auto on_bound = [&](const Scalar& f) {
    return kink_at(problem(f, smooth()).with_y_set(bilevel::Nonnegative()), one, zero);
  };
  CHECK(on_bound(rising).empty());
  CHECK_FALSE(on_bound(SCALAR(-abs(y[0]))).empty());
}

/// Either the right value, or a refusal that names the functor.
void check_is_true(const bilevel::Result<>& result, double best, const std::string& functor) {
  CAPTURE(result.report());
  if (result.converged()) {
    CHECK(result.upper_value == Approx(best).margin(1e-4));
  } else {
    CHECK_THAT(result.message, mentions("slope of " + functor));
  }
}

TEST_CASE("a run names a kink in a row, and either piece of its advice leads to the answer") {
  // The follower projects (4, 1) on the l1 ball of radius x, which gives (x, 0) for x up to 3.
  const Scalar upper = SCALAR(pow(x[0] - 3.0, 2) + pow(y[0] - 1.0, 2) + y[1] * y[1]);
  const Scalar lower = SCALAR(pow(y[0] - 4.0, 2) + pow(y[1] - 1.0, 2));
  const Rows ball = ROWS(1, abs(y[0]) + abs(y[1]) - x[0]);
  const Vec x0 = vec({1}), y0 = vec({0, 0});
  const auto as_written = bilevel::solve(problem(upper, lower, ball), x0, y0);
  CHECK(as_written.converged());
  CHECK(as_written.upper_value == Approx(2).margin(1e-4));
  const auto unmarked = bilevel::BicGaffa(problem(upper, lower, ball)).solve(x0, y0);
  CAPTURE(unmarked.report());
  CHECK_FALSE(unmarked.converged());
  CHECK_THAT(unmarked.message, mentions("slope of row 0 of g in y[1]"));
  CHECK_THAT(unmarked.message, mentions("bilevel::nonsmooth(g)"));

  const auto marked = bilevel::solve(
      bilevel::Problem(upper, lower).with_lower_inequalities(bilevel::nonsmooth(ball)), x0, y0);
  CHECK(marked.converged());
  CHECK(marked.upper_value == Approx(2).margin(1e-3));
  const Rows round = ROWS(1, sqrt(y[0] * y[0] + 1e-6) + sqrt(y[1] * y[1] + 1e-6) - x[0]);
  const auto rounded = bilevel::solve(problem(upper, lower, round), x0, y0);
  CHECK(rounded.converged());
  CHECK(rounded.upper_value == Approx(2).margin(1e-2));
}

TEST_CASE("no solver certifies a wrong point at a kink") {
  for (std::uint64_t seed = 0; seed < 5; ++seed) {
    Random random(seed);
    const double a = random.uniform(-2, 2), b = random.uniform(-0.2, 0.2);
    const Vec x0 = random.uniform_vector(1, -0.5, 0.5), y0 = vec({0});
    CAPTURE(seed, a, b);
    // y is x shrunk by 1, and F is least at x = b, y = 0.
    const auto shrunk = problem(SCALAR(pow(x[0] - b, 2) + y[0] * y[0]),
                                SCALAR(pow(y[0] - x[0], 2) / 2.0 + abs(y[0])));
    check_is_true(bilevel::solve(shrunk, x0, y0), 0, "f");
    check_is_true(bilevel::IpDca(shrunk).solve(x0, y0), 0, "f");
    const auto pointed =
        problem(SCALAR(abs(y[0] - a) + x[0] * x[0] / 10.0), SCALAR(pow(y[0] - x[0], 2)));
    check_is_true(bilevel::solve(pointed, x0, y0), a * a / 10, "F");
    check_is_true(bilevel::IpDca(pointed).solve(x0, y0), a * a / 10, "F");
  }
}

struct Valley {
  double operator()(In z) const {
    return 3 * std::abs(z[0] - z[1]) + (z - vec({1, 2})).squaredNorm();
  }
  void gradient(In z, Out dz) const {
    dz = 2 * (z - vec({1, 2})) + (z[0] > z[1] ? 3 : -3) * vec({1, -1});
  }
};

TEST_CASE("a DC program and a minimax problem name their kinks, and the advice works") {
  const Vec one = vec({1});
  check_is_true(bilevel::Dca(bilevel::DcProgram(Valley{}, bilevel::Absent{})).solve(vec({0, 0})),
                0.5, "g0");
  const auto marked =
      bilevel::Dca(bilevel::DcProgram(bilevel::nonsmooth(Valley{}), bilevel::Absent{}))
          .solve(vec({0, 0}));
  CHECK(marked.converged());
  CHECK(marked.upper_value == Approx(0.5).margin(1e-5));

  // y = x and z = 0.
  const Saddle f = SADDLE(pow(y[0] - x[0], 2) - z[0] * z[0]);
  const Saddle pointed = SADDLE(abs(y[0] - 2.0) + x[0] * x[0] / 8.0);
  check_is_true(bilevel::solve(bilevel::MinimaxProblem(pointed, f), one, one, one), 0.5, "F");
  const Saddle round = SADDLE(sqrt(pow(y[0] - 2.0, 2) + 1e-6) + x[0] * x[0] / 8.0);
  const auto rounded = bilevel::solve(bilevel::MinimaxProblem(round, f), one, one, one);
  CHECK(rounded.converged());
  CHECK(rounded.upper_value == Approx(0.5).margin(2e-3));
}

}  // namespace kinks_test

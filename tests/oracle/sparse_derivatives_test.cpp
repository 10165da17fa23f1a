#include "bilevel/oracle/sparse_derivatives.hpp"

#include "bilevel/oracle/cut_oracle.hpp"
#include "bilevel/oracle/problem_oracle.hpp"
#include "bilevel/oracle/scaled_oracle.hpp"
#include "bilevel/problem/autodiff.hpp"
#include "bilevel/problem/linear_rows.hpp"
#include "bilevel/problem/quadratic.hpp"
#include "bilevel/sets/nonnegative.hpp"
#include "support/catch.hpp"
#include "support/problems.hpp"

namespace sparse_derivatives_test {

using namespace testing;
using bilevel::Degree, bilevel::detail::Fill;
using Derivatives = bilevel::detail::SparseDerivatives<double>;
using Part = Derivatives::Part;
using Mat = Eigen::MatrixXd;
using Sparse = bilevel::SparseRows<double>;

template <class P, class... Sizes>
auto oracle_of(const P& p, Sizes... sizes) {
  bilevel::ProblemOracle<P> o(p);
  o.resize(sizes...);
  return o;
}

Sparse draw(bilevel::Random& random, Index rows, Index columns, int in_each_row) {
  std::vector<Eigen::Triplet<double>> entries;
  for (Index k = 0; k < rows * in_each_row; ++k)
    entries.emplace_back(k % rows, random.index(columns), random.uniform(0.1, 0.5));
  Sparse matrix(rows, columns);
  matrix.setFromTriplets(entries.begin(), entries.end());
  return matrix;
}

/// The rows max((A u)[i] - offset, 0)^power, whose derivatives have closed forms.
struct Powers {
  Sparse a;
  double power, offset = 0;

  [[nodiscard]] Vec derivative(In x, In y, int order) const {
    Vec v = a.leftCols(x.size()) * x + a.rightCols(y.size()) * y;
    const double factor = order == 0 ? 1 : order == 1 ? power : power * (power - 1);
    for (double& entry : v)
      entry = entry > offset && factor != 0 ? factor * std::pow(entry - offset, power - order) : 0;
    return v;
  }
  [[nodiscard]] Mat exact_jacobian(In x, In y) const {
    return derivative(x, y, 1).asDiagonal() * Mat(a);
  }
  [[nodiscard]] Mat exact_hessian(In x, In y, const Vec& weights) const {
    return a.transpose() * (weights.cwiseProduct(derivative(x, y, 2)).asDiagonal() * Mat(a));
  }

  [[nodiscard]] Index size() const { return a.rows(); }
  void operator()(In x, In y, Out values) const { values = derivative(x, y, 0); }
  void gradient(In x, In y, In weights, Out dx, Out dy) const {
    const Vec slope = a.transpose() * weights.cwiseProduct(derivative(x, y, 1));
    dx = slope.head(x.size());
    dy = slope.tail(y.size());
  }
};

struct Total {
  Powers rows;
  double operator()(In x, In y) const { return rows.derivative(x, y, 0).sum(); }
  void gradient(In x, In y, Out dx, Out dy) const {
    rows.gradient(x, y, Vec::Ones(rows.size()), dx, dy);
  }
};

auto plain(const Powers& upper, const Powers& lower, const Rows& g = {}, const Rows& h = {},
           const Rows& upper_rows = {}) {
  return problem(Scalar(Total{upper}), Scalar(Total{lower}), g, h, upper_rows)
      .with_x_set(bilevel::Nonnegative())
      .with_y_set(bilevel::Nonnegative());
}

double error(const Sparse& found, const Mat& exact) {
  return (Mat(found) - exact).cwiseAbs().maxCoeff() / exact.cwiseAbs().maxCoeff();
}

TEST_CASE("differences of the second order give a cubic's Hessian where it is slight") {
  bilevel::Random random(GENERATE(1U, 2U));
  const Index nx = 20, ny = 50;
  const Powers cubes{draw(random, nx + ny, nx + ny, 3), 3};
  const auto o = oracle_of(plain(cubes, cubes), nx, ny);
  const Vec point = random.uniform_vector(nx + ny, 0, 1e-4);
  const Mat exact = cubes.exact_hessian(o.x(point), o.y(point), Vec::Ones(nx + ny));
  Derivatives derivatives(o);
  REQUIRE(derivatives.fill(point, Part::Lower).kind == Fill::Sparse);
  CHECK(error(derivatives.lower_hessian(point), exact) > 1e-4);
  derivatives.second_order = true;
  CHECK(error(derivatives.lower_hessian(point), exact) < 1e-9);
}

TEST_CASE("probed derivatives have their closed forms, in any units") {
  bilevel::Random random(GENERATE(1U, 2U, 3U, 4U));
  const Index nx = random.index(40), ny = 30 + random.index(100), n = nx + ny;
  const Powers upper{draw(random, n, n, 2), 3}, lower{draw(random, n, n, 3), 4};
  const Powers g{draw(random, 20, n, 3), 2}, h{draw(random, 70, n, 4), 1};
  const Powers limits{draw(random, 5, n, 9), 3};
  const auto o = oracle_of(plain(upper, lower, Rows(g), Rows(h), Rows(limits)), nx, ny);
  bilevel::detail::Units<double> units{Vec::Ones(o.size()), Vec::Zero(o.size())};
  units.unit.head(n) = random.uniform_vector(n, 0.25, 4);
  units.origin.head(n) = random.uniform_vector(n, 0, 0.1);
  const bilevel::detail::ScaledOracle<double> scaled(o, units);
  Derivatives own(o), other(scaled);

  // The patterns are found on the bounds, where every derivative of a power is zero.
  CHECK(own.fill(Vec::Zero(o.size()), Part::All).kind == Fill::Sparse);
  const auto degrees = own.degrees(Vec::Zero(o.size()));
  CHECK((degrees.upper == Degree::General && degrees.lower_rows == Degree::Quadratic));

  for (Derivatives* d : {&own, &other, &own}) {
    const Vec point = random.uniform_vector(o.size(), 0.5, 2), w = random.normal_vector(5);
    Vec u = point;
    if (d == &other) units.to_own(point, 0, u);
    const Mat scale = (d == &other ? Vec(units.unit.head(n)) : Vec::Ones(n)).asDiagonal();
    const Vec x = o.x(u), y = o.y(u), z = o.z(u), ones = Vec::Ones(n);
    Mat jacobian(90, n);
    jacobian << g.exact_jacobian(x, y), h.exact_jacobian(x, y);
    CHECK(error(d->lower_jacobian(point), jacobian * scale) < 1e-14);
    CHECK(error(d->upper_jacobian(point), limits.exact_jacobian(x, y) * scale) < 1e-14);

    const Mat of_l = lower.exact_hessian(x, y, ones) + g.exact_hessian(x, y, z.head(20));
    const Mat all = of_l - 2 * upper.exact_hessian(x, y, ones) + limits.exact_hessian(x, y, w);
    const Derivatives::Weights weights{-2, 1, z.data(), w.data()};
    CHECK(error(d->lower_hessian(point), scale * of_l * scale) < 1e-5);
    CHECK(error(d->lower_hessian_yy(point), (scale * of_l * scale).bottomRightCorner(ny, ny)) <
          1e-5);
    const Mat found = d->hessian(point, weights);
    CHECK(found == found.transpose());
    CHECK(error(d->hessian(point, weights), scale * all * scale) < 1e-5);
    CHECK(d->revision() == 0);
  }
}

/// f = sum (y[i + 1] - y[i])^2 / 2 + x[0] sum y[i]^2 / 2, with the rows y[i] - x[0] and a budget.
struct Arrow {
  double operator()(In x, In y) const {
    const Index n = y.size() - 1;
    return ((y.tail(n) - y.head(n)).squaredNorm() + x[0] * y.squaredNorm()) / 2;
  }
  void gradient(In x, In y, Out dx, Out dy) const {
    const Index n = y.size() - 1;
    dx[0] = y.squaredNorm() / 2;
    dy = x[0] * y;
    dy.tail(n) += y.tail(n) - y.head(n);
    dy.head(n) -= y.tail(n) - y.head(n);
  }
};
struct Budget {
  Index n;
  [[nodiscard]] Index size() const { return n + 1; }
  void operator()(In x, In y, Out values) const {
    values.head(n) = y.array() - x[0];
    values[n] = y.sum();
  }
  void gradient(In /*x*/, In /*y*/, In w, Out dx, Out dy) const {
    dx[0] = -w.head(n).sum();
    dy = w.head(n).array() + w[n];
  }
};

TEST_CASE("dense rows and columns cost a few colours, and a refresh allocates nothing") {
  const Index n = GENERATE(1000, 30'000);
  const auto o =
      oracle_of(bilevel::Problem(Arrow{}, Arrow{}).with_lower_inequalities(Budget{n}), Index{1}, n);
  Derivatives d(o);
  CHECK(o.evaluations == 0);
  const Vec point = bilevel::Random(1).uniform_vector(o.size(), 1, 2);
  const Fill fill = d.fill(point, Part::Lower);
  CHECK(fill.kind == Fill::Sparse);
  CHECK(fill.entries == (5 * n - 2) + 2 * 3 * n);
  CHECK(fill.evaluations == 4);
  CHECK(o.evaluations < 200);
  const Sparse& hessian = d.lower_hessian(point);
  const Sparse& jacobian = d.lower_jacobian(point);
  for (const Index i : {Index{1}, n / 2}) {
    CHECK(hessian.coeff(0, 1 + i) == Approx(point[1 + i]));
    CHECK(hessian.coeff(1 + i, 1 + i) == Approx(2 + point[0]));
    CHECK(hessian.coeff(i, 1 + i) == Approx(-1));
    CHECK(jacobian.coeff(i, 0) == Approx(-1).epsilon(1e-12));
    CHECK(jacobian.coeff(n, 1 + i) == 1);
  }
  const Index before = o.evaluations;
  CHECK(allocations([&] { d.lower_hessian(point), d.lower_jacobian(point); }) == 0);
  CHECK(o.evaluations == before + 4 + 2);
}

TEST_CASE("terms that wake up far from the first point repair the pattern") {
  bilevel::Random random(5);
  const Powers late{draw(random, 40, 60, 3), 3, 1e5};
  const auto o = oracle_of(plain(late, late, Rows(late)), Index{10}, Index{50});
  Derivatives d(o);
  Vec point = Vec::Ones(o.size());
  CHECK(d.degrees(point).lower == Degree::Linear);
  CHECK(d.lower_hessian(point).nonZeros() + d.lower_jacobian(point).nonZeros() == 0);
  point.head(60) = random.uniform_vector(60, 1e6, 2e6);
  const Vec x = o.x(point), y = o.y(point);
  CHECK(error(d.lower_jacobian(point), late.exact_jacobian(x, y)) < 1e-14);
  CHECK(error(d.lower_hessian(point), late.exact_hessian(x, y, Vec::Constant(40, 2))) < 1e-5);
  CHECK(d.revision() == 2);
  CHECK(d.degrees(point).lower == Degree::General);
}

TEST_CASE("a quadratic is measured once, and a full one is dense or matrix-free") {
  const Index n = GENERATE(60, 1200);
  const Powers square{Mat::Ones(1, n).sparseView(), 2};
  const auto o = oracle_of(plain(square, square), Index{0}, n);
  Derivatives d(o);
  const Vec point = Vec::Ones(n);
  const Fill fill = d.fill(point, Part::LowerYY);
  if (n > bilevel::thresholds.most_colours) {
    CHECK(fill.kind == Fill::MatrixFree);
    CHECK(o.evaluations < 40);
    return;
  }
  CHECK((fill.kind == Fill::Dense && fill.evaluations == 0));
  CHECK(error(d.lower_hessian_yy(point), Mat::Constant(n, n, 2)) < 1e-12);
  const Index before = o.evaluations;
  CHECK(error(d.lower_hessian_yy(Vec(3 * point)), Mat::Constant(n, n, 2)) < 1e-12);
  CHECK(o.evaluations == before + 2);
}

TEST_CASE("matrices are read with no evaluation, also those in the multipliers") {
  bilevel::Random random(6);
  const Mat half = draw(random, 12, 12, 2), q = half + half.transpose(), a = draw(random, 3, 12, 4);
  const Vec c = random.normal_vector(12);
  const auto o = oracle_of(
      bilevel::Problem(uses_multipliers(bilevel::Quadratic(q, c)),
                       bilevel::Quadratic(q.topLeftCorner(9, 9), c.head(9)))
          .with_lower_equalities(bilevel::LinearRows(a.leftCols(4), a.middleCols(4, 5), c.head(3)))
          .with_upper_equalities(uses_multipliers(
              bilevel::LinearRows(a.leftCols(4), a.middleCols(4, 5), a.rightCols(3), c.head(3)))),
      Index{4}, Index{5});
  Derivatives d(o);
  CHECK(error(d.hessian(c, {.upper = 1}), q) == 0);
  CHECK(error(d.lower_hessian_yy(c), q.block(4, 4, 5, 5)) == 0);
  CHECK(error(d.lower_jacobian(c), a.leftCols(9)) == 0);
  CHECK(error(d.upper_jacobian(c), a) == 0);
  CHECK(o.evaluations == 0);
}

/// Its members for the Hessian are off by the given factors.
struct Declaring : Total {
  double by_entries, by_products;

  void sparse_hessian(In x, In y, bilevel::SparseOut out) const {
    const Mat h = by_entries * rows.exact_hessian(x, y, Vec::Ones(rows.size()));
    for (Index k = 0; k < h.size(); ++k) {
      if (h(k) != 0) out.add(k % h.rows(), k / h.rows(), h(k));
    }
  }
  void hessian_product(In x, In y, In v, Out out) const {
    out = by_products * rows.exact_hessian(x, y, Vec::Ones(rows.size())) * v;
  }
};

TEST_CASE("a functor's own Hessian is used only if it agrees with its gradient") {
  bilevel::Random random(7);
  const double by_entries = GENERATE(1.0, 2.0), by_products = GENERATE(1.0, 2.0);
  const Declaring f{{{draw(random, 30, 30, 2), 3, -10}}, by_entries, by_products};
  const auto o = oracle_of(bilevel::Problem(f, f), Index{5}, Index{25});
  Derivatives d(o);
  const Vec point = random.uniform_vector(30, 1, 2);
  const Mat exact = f.rows.exact_hessian(o.x(point), o.y(point), Vec::Ones(30));
  CHECK(error(d.lower_hessian(point), exact) < (by_entries * by_products < 4 ? 1e-14 : 1e-5));
  CHECK((d.fill(point, Part::Lower).evaluations == 0) == (by_entries == 1));
}

TEST_CASE("cuts and minimax problems have their derivatives too") {
  const auto o =
      oracle_of(problem(SCALAR(x[0]), SCALAR(x[0] * y[0] * y[0]), {}, {}, ROWS(1, 3.0 * y[0])),
                Index{1}, Index{1});
  const std::vector<Vec> rivals{vec({0, 1})};
  const bilevel::detail::CutOracle<double> cut(o, rivals);  // x y^2 - x <= 0
  Derivatives d(cut);
  const Vec point = vec({2, 3}), weights = vec({5, 1});
  CHECK(error(d.upper_jacobian(point), Mat{{0, 3}, {8, 12}}) < 1e-14);
  CHECK(error(d.hessian(point, {.upper_rows = weights.data()}), Mat{{0, 6}, {6, 4}}) < 1e-5);

  const Saddle saddle = SADDLE(x[0] * y[0] - 2.0 * z[0] * z[0]);
  const auto game = oracle_of(bilevel::MinimaxProblem(saddle, saddle), 1, 1, 1);
  CHECK(error(Derivatives(game).lower_hessian(vec({1, 2, 3})),
              Mat{{0, 1, 0}, {1, 0, 0}, {0, 0, -4}}) < 1e-14);
}

}  // namespace sparse_derivatives_test

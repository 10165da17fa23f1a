#include <functional>

#include "benchmarks/followers/families.hpp"
#include "bilevel/convex/matrix_program.hpp"
#include "bilevel/convex/sparse_newton.hpp"
#include "bilevel/problem/autodiff.hpp"
#include "bilevel/sets/simplex.hpp"
#include "bilevel/solve.hpp"
#include "support/catch.hpp"
#include "support/problems.hpp"

namespace global_search_test {

using namespace testing;
using bilevel::Proof, bilevel::Status;
using followers::Instance, followers::kInfinity, followers::Terms;
using Options = bilevel::SolveOptions<>;

bilevel::Result<> by_matrices(const Instance& p, const Options& options = {}) {
  const Vec x0 = p.start.head(p.nx), y0 = p.start.tail(p.ny);
  const auto upper = Instance::objective(p.F);
  if (!p.priced()) return solve(p.problem(upper, std::identity()), x0, y0, options);
  return solve(p.problem(bilevel::uses_multipliers(upper), std::identity()), x0, y0, options);
}

struct GradientsOnly {
  Scalar operator()(const bilevel::Quadratic<>& f) const { return Scalar(f); }
  Rows operator()(const bilevel::LinearRows<>& g) const { return Rows(g); }
};

bilevel::Result<> by_gradients(const Instance& p, const Scalar& upper) {
  return solve(p.problem(upper, GradientsOnly()), p.start.head(p.nx), p.start.tail(p.ny));
}
bilevel::Result<> by_gradients(const Instance& p) {
  return by_gradients(p, Scalar(Instance::objective(p.F)));
}

/// The least of a convex F over all the pieces, each solved by interior points. It has no h.
double best_piece(const Instance& p) {
  const Index n = p.nx + p.ny, m = p.g.vector.size();
  bilevel::MatrixProgram<> piece(n + m, 2 * (m + p.ny));
  Terms rows{{}, piece.b}, hessian{p.F.entries, piece.c};
  // g and the gradient of L, and then both negated.
  const auto add = [&](Index i, Index j, double value) {
    rows.add(i, j, value);
    rows.add(m + p.ny + i, j, -value);
  };
  for (const auto& e : p.g.entries) {
    add(e.row(), e.col(), e.value());
    if (e.col() >= p.nx) add(m + e.col() - p.nx, n + e.row(), e.value());
  }
  for (const auto& e : p.f.entries) {
    if (e.row() >= p.nx) add(m + e.row() - p.nx, e.col(), e.value());
  }
  piece.A = rows.matrix(0, n + m);
  piece.Q = hessian.matrix(0, n + m);
  piece.b << p.g.vector, -p.f.vector.tail(p.ny), -p.g.vector, p.f.vector.tail(p.ny);
  piece.c.head(n) = p.F.vector;

  double best = kInfinity;
  for (Index code = 0; code < (1 << m) * std::pow(3, p.ny); ++code) {
    piece.lower << p.lower, Vec::Zero(m);
    piece.upper << p.upper, Vec::Constant(m, kInfinity);
    piece.least.setZero();
    piece.most.setZero();
    Index rest = code;
    for (Index i = 0; i < m; ++i, rest /= 2) {
      piece.most[i] = kInfinity;
      (rest % 2 == 0 ? piece.least[i] : piece.upper[n + i]) = rest % 2 == 0 ? -kInfinity : 0;
    }
    for (Index j = 0; j < p.ny; ++j, rest /= 3) {
      const Index k = p.nx + j;
      if (rest % 3 == 0) piece.upper[k] = p.lower[k];
      if (rest % 3 == 1) piece.lower[k] = p.upper[k];
      if (rest % 3 == 2) piece.least[m + j] = -kInfinity;
      piece.most[(rest % 3 == 0 ? m + p.ny : 0) + m + j] = kInfinity;
    }
    bilevel::ConvexSolution<double> solution{.point = Vec::Zero(n + m)};
    bilevel::SparseNewton<double>().solve(piece, {.tolerance = 1e-9}, solution);
    if (solution.status == bilevel::ConvexStatus::Solved) best = std::min(best, solution.value);
  }
  return best;
}

TEST_CASE("the global search finds the best of all pieces, and its bound is never above that") {
  for (std::uint64_t seed = 0; seed < 24; ++seed) {
    const Index nx = seed % 2 == 0 ? 7 : 3;
    const Instance p = seed % 3 == 0 ? followers::linear(nx, 3, 3, seed)
                                     : followers::quadratic(nx, 3, 3, seed, seed % 3 == 1);
    const double best = best_piece(p);
    const auto result = by_matrices(p);
    CAPTURE(seed, best, result.report());
    REQUIRE(result.converged());
    CHECK(result.upper_value == Approx(best).margin(1e-6));
    CHECK(result.lower_bound <= best + 1e-9);
    CHECK(result.lower_bound == Approx(best).margin(1e-4));
    if (nx == 3) continue;  // tiny ones are not probed
    const auto probed = by_gradients(p);
    REQUIRE(probed.converged());
    CHECK(probed.upper_value == Approx(best).margin(1e-6));
    CHECK(probed.lower_bound == -kInfinity);
  }
}

/// Each customer buys one product if its price is at most what it is worth to them.
struct Shop {
  static constexpr Index products = 4, customers = 24;
  Instance instance{"shop", products, customers, 0, 0};
  Vec worth = bilevel::Random(5).uniform_vector(customers, 1, 20);

  /// At the highest prices nobody buys, and no small change gains anything.
  Shop() {
    instance.upper << Vec::Constant(products, 50), Vec::Ones(customers);
    instance.start.head(products).setConstant(50);
    for (Index k = 0; k < customers; ++k) {
      instance.f.vector[products + k] = -worth[k];
      instance.f.add_product(k % products, products + k, 1);
      instance.F.add_product(k % products, products + k, -1);
    }
  }

  template <class T>
  static T revenue(const bilevel::Vector<T>& x, const bilevel::Vector<T>& y) {
    T sum = 0.0;
    for (Index k = 0; k < customers; ++k) sum += x[k % products] * y[k];
    return sum;
  }

  /// With a cost of curvature * price^2 / 2, which is too small to move a price off a worth.
  [[nodiscard]] double best_profit(double curvature = 0) const {
    Vec best = Vec::Zero(products);
    for (Index k = 0; k < customers; ++k) {
      double profit = -curvature * worth[k] * worth[k] / 2;
      for (Index other = k % products; other < customers; other += products)
        profit += worth[other] >= worth[k] ? worth[k] : 0;
      best[k % products] = std::max(best[k % products], profit);
    }
    return best.sum();
  }
};

TEST_CASE("the descent from a vertex keeps to the pieces, and often finds a better one") {
  using namespace bilevel::detail;
  int gains = 0;
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    const Instance p = followers::linear(8, 8, 8, seed);
    const auto problem = p.problem(Instance::objective(p.F), std::identity());
    const Vec x0 = p.start.head(p.nx);
    const ProblemRunner runner(problem, x0, p.start.tail(p.ny), Vec());
    const auto model = ModelReader<double>(runner.oracle()).read().value();
    const LinearKkt<double> kkt(model);
    KktRelaxation<double> relaxation(kkt, {});
    // The first leaf of a tree is some piece's vertex.
    PairTree<double> tree(relaxation);
    Incumbent<double> point;
    for (tree.plant(); !point.exists();) tree.grow(point, 1);
    const double before = point.cutoff();
    bilevel::Random random(seed);
    descend_from_vertex(relaxation, random, point);
    for (Index k = 0; k < relaxation.pairs(); ++k) {
      CHECK(std::min(relaxation.size_of(k, Held::Slack, point.basis.values),
                     relaxation.size_of(k, Held::Multiplier, point.basis.values)) < 1e-8);
    }
    CHECK(relaxation.own_value(point.value) >= by_matrices(p).lower_bound);
    gains += point.value < before ? 1 : 0;
  }
  CHECK(gains >= 5);
}

TEST_CASE("the certificate takes the search's degenerate vertex of a large LP follower") {
  const auto result = by_matrices(followers::linear(260, 260, 260, 11));
  CAPTURE(result.report());
  CHECK(result.converged());
  CHECK(result.stages.front().outcome == "certified");
}

TEST_CASE("a proved bid is searched for once, and its tie takes the certificate few Hessians") {
  const Instance p = followers::market(40, 4, GENERATE(1, 5));
  const auto result = by_matrices(p);
  CAPTURE(result.report());
  CHECK(result.converged());
  CHECK(result.gap() < 1e-6 * std::abs(result.upper_value));
  Index evaluations = 0;
  for (const auto& stage : result.stages) evaluations += stage.evaluations;
  CHECK(evaluations < 10 * p.ny);
}

TEST_CASE("prices leave the plateau of zero revenue for the best ones") {
  Shop shop;
  const double curvature = GENERATE(0.0, 0.04);
  for (Index j = 0; j < Shop::products; ++j) shop.instance.F.add(j, j, curvature);
  for (const auto& result : {by_matrices(shop.instance), by_gradients(shop.instance)}) {
    CAPTURE(curvature, result.report());
    REQUIRE(result.converged());
    CHECK(result.found_by == "global search");
    CHECK(result.upper_value == Approx(-shop.best_profit(curvature)));
    CHECK(result.certificate.evidence.first_order == Proof::Proved);
  }
}

TEST_CASE("a bilinear F that no KKT product cancels is searched too, but gets no bound") {
  // This term matches none of f, and is too small to change the answer.
  Shop shop;
  shop.instance.F.add_product(0, Shop::products + 1, -1e-9);
  const auto result = by_matrices(shop.instance);
  CAPTURE(result.report());
  REQUIRE(result.converged());
  CHECK(result.upper_value == Approx(-shop.best_profit()));
  CHECK(result.lower_bound == -kInfinity);
}

TEST_CASE("an F that is quadratic only in part is judged by its own values") {
  // A steep cost begins just below the best price of the first product.
  const Shop shop;
  const double edge = by_matrices(shop.instance).x[0] - 0.5;
  const Scalar upper =
      SCALAR(-Shop::revenue(x, y) + (x[0] > edge && x[0] < edge + 1
                                         ? T(1e3 * pow((x[0] - edge) * (edge + 1 - x[0]), 2))
                                         : T(0.0)));
  const auto result = by_gradients(shop.instance, upper);
  CAPTURE(edge, result.report());
  REQUIRE(result.converged());
  CHECK(result.upper_value == Approx(upper(result.x, result.y)));
  Vec cheaper = result.x;
  cheaper[0] -= 1e-3;
  CHECK(upper(cheaper, result.y) >= result.upper_value - 1e-6);
}

TEST_CASE("the rows that describe a simplex have multipliers of their own in the search") {
  // One customer buys the product with the best surplus, or the last one, which is free and void.
  constexpr Index n = 8;
  const Vec worth = bilevel::Random(1).uniform_vector(n, 5, 20), cost = Vec::LinSpaced(n, 1, 8);
  const auto p = problem(SCALAR((cost - x).dot(y.head(n))), SCALAR((x - worth).dot(y.head(n))))
                     .with_x_set(bilevel::Box(Vec::Zero(n), Vec::Constant(n, 30)))
                     .with_y_set(bilevel::Simplex());
  const auto result = solve(p, Vec::Constant(n, 30), Vec::Unit(n + 1, n));
  CAPTURE(result.report());
  REQUIRE(result.converged());
  CHECK(result.found_by == "global search");
  CHECK(result.upper_value == Approx((cost - worth).minCoeff()));
}

/// The same problem in variables, rows and objectives of other units.
Instance rescaled(Instance p, double decades, std::uint64_t seed) {
  bilevel::Random random(seed);
  const auto factor = [&] { return std::pow(10, random.uniform(-decades, decades)); };
  const Index n = p.nx + p.ny;
  const double of_f = factor();
  Vec unit(n + p.g.vector.size() + p.h.vector.size());  // of x, y and z
  for (double& entry : unit) entry = factor();
  const auto scale = [&](Terms& terms, const Vec& left) {
    for (auto& e : terms.entries) e = {e.row(), e.col(), e.value() * left[e.row()] * unit[e.col()]};
    terms.vector = terms.vector.cwiseProduct(left.head(terms.vector.size()));
  };
  scale(p.F, unit);
  scale(p.f, of_f * unit);
  scale(p.g, of_f * unit.segment(n, p.g.vector.size()));
  scale(p.h, of_f * unit.tail(p.h.vector.size()));
  for (Vec* v : {&p.lower, &p.upper, &p.start}) *v = v->cwiseQuotient(unit.head(n));
  return p;
}

TEST_CASE("the proved optimum does not depend on the units") {
  for (std::uint64_t seed = 0; seed < 5; ++seed) {
    for (const Instance& p :
         {followers::linear(10, 10, 10, seed), followers::quadratic(8, 8, 8, seed, true),
          followers::pricing(4, 3, seed), followers::market(8, 2, seed)}) {
      const auto plain = by_matrices(p), scaled = by_matrices(rescaled(p, 3, seed));
      CAPTURE(p.name, seed, plain.report(), scaled.report());
      REQUIRE(plain.converged());
      CHECK(plain.lower_bound == Approx(plain.upper_value).margin(1e-3));
      CHECK(scaled.converged());
      CHECK(scaled.upper_value == Approx(plain.upper_value).margin(1e-5));
      CHECK(scaled.lower_bound <= plain.upper_value + 1e-9);
    }
  }
}

TEST_CASE("a brittle optimum gives way to a sturdy local solution, and the bound stays true") {
  // The follower raises y[0] in the wedge e y[0] + |y[1]| <= x[0], up to 1. So y[0] = min(x / e, 1)
  // and F = y[0] - x[0] / 2 has minima at 0, with multipliers of 1 / (2 e), and at 1.
  const double e = GENERATE(0.1, 1e-4);
  const Index n = 12;
  Eigen::MatrixXd wedge = Eigen::MatrixXd::Zero(2, n);
  wedge.leftCols(2) << e, 1, e, -1;
  const auto p =
      bilevel::Problem(bilevel::Linear(Vec(Vec::Unit(1 + n, 1) - Vec::Unit(1 + n, 0) / 2)),
                       bilevel::Linear(Vec(-Vec::Unit(1 + n, 1))))
          .with_lower_inequalities(
              bilevel::LinearRows(Eigen::MatrixXd::Constant(2, 1, -1).eval(), wedge, vec({0, 0})))
          .with_x_set(bilevel::Box(vec({0}), vec({1})))
          .with_y_set(bilevel::Box(-Vec::Ones(n), Vec::Ones(n)));
  const auto result = solve(p, vec({0.5}), Vec::Zero(n));
  INFO(result.report());
  REQUIRE(result.converged());
  const bool brittle = e < 0.01;
  CHECK(result.upper_value == Approx(brittle ? 0.5 : 0).margin(1e-7));
  CHECK((result.lower_bound <= 0 && result.lower_bound > -1e-3));
  CHECK((result.message.find("brittle point") != std::string::npos) == brittle);
}

TEST_CASE("a piece on which F falls without bound ends the run") {
  Instance p = followers::linear(6, 6, 0, 1);
  p.upper[0] = kInfinity;
  p.F.vector[0] = -1;
  const auto result = by_matrices(p);
  CHECK(result.status == Status::Diverged);
  CHECK(result.lower_bound == -kInfinity);
}

TEST_CASE("the global search repeats, stops when asked, and keeps a good start") {
  const Instance p = followers::linear(18, 18, 18, 1);
  const auto first = by_matrices(p), second = by_matrices(p);
  REQUIRE(first.converged());
  CHECK(first.x == second.x);

  int calls = 0;
  const auto stop = [&](const bilevel::Progress<>& progress) {
    calls += static_cast<int>(progress.stage == "global search");
    return calls == 3 ? bilevel::Control::Stop : bilevel::Control::Continue;
  };
  const auto stopped = by_matrices(p, {.callbacks = {stop}});
  CHECK(stopped.status == Status::Stopped);
  CHECK(stopped.certificate.feasible());
  CHECK(stopped.lower_bound == -kInfinity);

  const auto warm = solve(p.problem(Instance::objective(p.F), std::identity()), first);
  REQUIRE(warm.converged());
  CHECK(warm.upper_value == Approx(first.upper_value));
}

}  // namespace global_search_test

#include "bilevel/convex/simplex_qp.hpp"

#include <array>

#include "bilevel/algebra/semidefinite.hpp"
#include "bilevel/core/random.hpp"
#include "support/catch.hpp"

namespace simplex_qp_test {

using bilevel::Index;
using bilevel::detail::LpStatus;
using Vec = Eigen::VectorXd;
using Mat = Eigen::MatrixXd;

bilevel::SparseRows<double> sparse(const Mat& dense) {
  return bilevel::detail::assemble<double>(dense.rows(), dense.cols(), [&](const auto& add) {
    for (Index k = 0; k < dense.size(); ++k) {
      if (dense(k) != 0) add(k % dense.rows(), k / dense.rows(), dense(k));
    }
  });
}

Mat draw(bilevel::Random& random, Index rows, Index columns, double density) {
  Mat drawn(rows, columns);
  for (Index k = 0; k < drawn.size(); ++k)
    drawn(k) = random.uniform() < density ? static_cast<double>(random.index(5) - 2) / 2 : 0;
  return drawn;
}

TEST_CASE("The simplex method ends at a KKT point of any QP on a polytope, cold and warm") {
  bilevel::Random random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const Index n = 2 + random.index(trial % 10 == 0 ? 40 : 10), m = random.index(n + 3);
    const Mat A = draw(random, m, n, 0.5), root = draw(random, n, 1 + random.index(n), 0.5);
    Mat Q = root.lazyProduct(root.transpose());
    if (trial % 3 == 0) Q(0, 0) -= 3;
    Vec cost = Vec::Zero(n + m);
    cost.head(n) = random.normal_vector(n);

    bilevel::detail::SimplexQp<double> qp;
    qp.lower.resize(n + m);
    qp.upper.resize(n + m);
    const auto draw_bounds = [&](Index j) {
      qp.lower[j] = -static_cast<double>(random.index(3));
      qp.upper[j] = static_cast<double>(random.index(3));
    };
    for (Index j = 0; j < n + m; ++j) draw_bounds(j);
    qp.load(sparse(A), sparse(Q));
    qp.set_cost(cost);
    for (int change = 0; change < 5; ++change, draw_bounds(random.index(n + m))) {
      CAPTURE(trial, change);
      REQUIRE(qp.solve() == LpStatus::Solved);
      const Vec& v = qp.values();
      const Vec u = v.head(n), pull = Q.lazyProduct(u);
      REQUIRE((A.lazyProduct(u) - v.tail(m)).norm() < 1e-7);
      CHECK(qp.objective() == Approx(cost.dot(v) + u.dot(pull) / 2).margin(1e-9));
      Vec gradient = cost.head(n) + pull;
      for (Index j = 0; j < n + m; ++j) {
        const double multiplier = qp.reduced_cost(j);
        REQUIRE(std::max(qp.lower[j] - v[j], v[j] - qp.upper[j]) < 1e-7);
        REQUIRE(multiplier * (v[j] - (multiplier > 0 ? qp.lower : qp.upper)[j]) < 1e-7);
        gradient -= multiplier * (j < n ? Vec(Vec::Unit(n, j)) : Vec(A.row(j - n).transpose()));
      }
      REQUIRE(gradient.norm() < 1e-7);
    }
  }
}

TEST_CASE("A factor of the basis leads to the same optima as stored entries") {
  bilevel::Random random(3);
  for (int trial = 0; trial < 20; ++trial) {
    // Each row ties a variable to earlier ones, so that the tableau is far fuller than A.
    const Index m = 150 + random.index(100), n = 2 * m;
    Mat A = Mat::Zero(m, n);
    for (Index i = 0; i < m; ++i) {
      A(i, i) = 1;
      A(i, m + i) = random.uniform(0.5, 1);
      if (i > 0) A(i, i - 1 - random.index(std::min<Index>(i, 3))) = -1;
      if (i % 8 == 0) A(i, random.index(n)) += 0.5;
    }
    std::array<bilevel::detail::SimplexLp<double>, 2> lps;
    for (auto& lp : lps) {
      lp.lower.setConstant(n + m, -1);
      lp.upper.setConstant(n + m, 1);
      lp.upper.head(m).setConstant(20);
      lp.lower.tail(m / 2).setZero();
      lp.upper.tail(m / 2).setZero();
    }
    lps[1].limit_tiles(0);
    for (auto& lp : lps) lp.load(sparse(A));
    for (int change = 0; change < 4; ++change) {
      CAPTURE(trial, change);
      const Vec cost = random.normal_vector(n);
      const Index fixed = random.index(n);
      for (auto& lp : lps) {
        lp.set_cost(cost);
        lp.upper[fixed] = 0;
        REQUIRE(lp.solve() == LpStatus::Solved);
        CHECK((A.lazyProduct(lp.values().head(n)) - lp.values().tail(m)).norm() < 1e-7);
      }
      CHECK(lps[1].objective() == Approx(lps[0].objective()).epsilon(1e-8));
    }
    CHECK(lps[1].is_factored());
    CHECK_FALSE(lps[0].is_factored());
  }
}

TEST_CASE("A saved point does not hand its errors on to the next solve") {
  // max u1 + u2 with u1 + 2 u2 <= 4 and 3 u1 + u2 <= 7, which meet at (2, 1).
  bilevel::detail::SimplexLp<double> lp;
  lp.lower = Vec::Zero(4);
  lp.upper = Vec{{9, 9, 4, 7}};
  lp.load(sparse(Mat{{1, 2}, {3, 1}}));
  lp.set_cost(Vec{{-1, -1}});
  REQUIRE(lp.solve() == LpStatus::Solved);
  bilevel::detail::Basis<double> saved;
  lp.save(saved);
  saved.values[0] += 1e-3;
  lp.restore(saved);
  REQUIRE(lp.solve() == LpStatus::Solved);
  CHECK(lp.objective() == Approx(-3).epsilon(1e-12));
}

TEST_CASE("A singular Gram matrix is semidefinite in any units, and a lesser one is not") {
  bilevel::Random random(2);
  for (int trial = 0; trial < 50; ++trial) {
    Mat root = draw(random, 8, 3, 0.4);
    for (Index i = 0; i < 8; ++i) root.row(i) *= std::pow(10, random.uniform(-4, 4));
    Mat gram = root.lazyProduct(root.transpose());
    CHECK(bilevel::detail::is_semidefinite(sparse(gram)));
    gram(0, 1) = gram(1, 0) = 1.001 * std::sqrt(gram(0, 0) * gram(1, 1)) + 1e-9;
    CHECK_FALSE(bilevel::detail::is_semidefinite(sparse(gram)));
  }
}

}  // namespace simplex_qp_test

#include "bilevel/problem/linear_rows.hpp"
#include "bilevel/problem/quadratic.hpp"
#include "bilevel/sets/box.hpp"
#include "bilevel/solve.hpp"
#include "support/catch.hpp"
#include "support/problems.hpp"

namespace jump_test {

using namespace testing;
using bilevel::detail::PieceEnd, bilevel::detail::PieceStep, bilevel::detail::Tangents;
using Sparse = Eigen::SparseMatrix<double>;

/// The follower minimises f.y with A (x, y) <= b, and all entries are in [-5, 5]. The leader pays
/// F.(x, y), and a slight quartic that keeps the global search away.
auto linear(const Vec& F, const Vec& f, const Sparse& A, const Vec& b) {
  const Index n = f.size();
  Vec whole_f(2 * n);
  whole_f << Vec::Zero(n), f;
  const bilevel::Quadratic<> cost(Sparse(2 * n, 2 * n), F), lower(Sparse(2 * n, 2 * n), whole_f);
  Scalar upper(cost);
  upper.value = [=](In x, In y) { return cost(x, y) + x.array().square().square().sum() / 4e4; };
  upper.slope = [=](In x, In y, Out& dx, Out& dy) {
    cost.gradient(x, y, dx, dy);
    dx.array() += x.array().cube() / 1e4;
  };
  const bilevel::Box box(Vec::Constant(n, -5), Vec::Constant(n, 5));
  return problem(upper, Scalar(lower),
                 Rows(bilevel::LinearRows<>(A.leftCols(n), A.rightCols(n), b)))
      .with_x_set(box)
      .with_y_set(box);
}
using Linear = decltype(linear({}, {}, {}, {}));

/// Without matrices the step is left to the tree over all contacts.
Tangents step_from(const Linear& p, const Vec& point, Index n, bool has_matrices, Vec& end) {
  bilevel::ProblemOracle<Linear> oracle(p);
  oracle.resize(n, n);
  oracle.learnt.has_matrices = has_matrices;
  return PieceStep<double>(oracle, point, 1e-6, {}).take([&](const PieceEnd<double>& found) {
    end = found.point;
    return true;
  });
}

TEST_CASE("Among hundreds of kinks, the one is found at which other multipliers let F fall") {
  // y = |x| in each entry, and F = 2 y - pull x. At 0 both rows are pressed.
  constexpr Index n = 700, odd = 123;
  const Sparse A = bilevel::detail::assemble<double>(2 * n, 2 * n, [](const auto& add) {
    for (Index i = 0; i < 2 * n; ++i) add(i, i / 2, i % 2 == 0 ? 1 : -1), add(i, n + i / 2, -1);
  });
  Vec F(2 * n), point(4 * n), end;
  F << -Vec::Ones(n), Vec::Constant(n, 2);
  point << Vec::Zero(2 * n), Vec::Constant(2 * n, 0.5);
  const auto step = [&] {
    return step_from(linear(F, Vec::Ones(n), A, Vec::Zero(2 * n)), point, n, true, end);
  };
  CHECK(step() == Tangents::NoDescent);
  F[odd] = -3;
  REQUIRE(step() == Tangents::Descent);
  CHECK((end.head(n) - 5 * Vec::Unit(n, odd)).norm() < 1e-4);
}

TEST_CASE("The tree over all contacts finds no descent where the interior path's run converged") {
  constexpr Index n = 55;
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    bilevel::Random random(seed);
    const Sparse A = bilevel::detail::assemble<double>(n, 2 * n, [&](const auto& add) {
      bilevel::Random entries(100 + seed);
      for (Index k = 0; k < 2 * n * n; ++k) {
        if (entries.uniform() < 0.1) add(k % n, k / n, entries.uniform(-9, 9));
      }
    });
    const Vec F = random.normal_vector(2 * n), f = random.normal_vector(n);
    const Linear p = linear(F, f, A, random.uniform_vector(n, 5, 30));
    const auto result = solve(p, Vec::Zero(n), Vec::Zero(n));
    INFO(result.report());
    REQUIRE(result.converged());
    CHECK(result.certificate.evidence.first_order == bilevel::Proof::Proved);
    Vec point(3 * n), end;
    point << result.x, result.y, result.multipliers;
    CHECK(step_from(p, point, n, false, end) != Tangents::Descent);
  }
}

}  // namespace jump_test

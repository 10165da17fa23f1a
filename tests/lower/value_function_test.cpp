#include "bilevel/lower/value_function.hpp"

#include "dca/problems.hpp"
#include "support/catch.hpp"

namespace value_function_test {

using namespace dca_problems;  // NOLINT(google-build-using-namespace)
using bilevel::ConvexStatus, bilevel::ValueFunction;
using Vec = Vector<double>;

/// Rows that couple x and y, so that their multipliers enter the subgradient.
AffineRows<> coupled_rows(bilevel::Random& random) {
  const auto draw = [&] { return random.normal(); };
  using Matrix = bilevel::Matrix<double>;
  return {Matrix::NullaryExpr(2, 3, draw), Matrix::NullaryExpr(2, 3, draw), Vec::Constant(2, -1)};
}

template <class Problem>
void check_against_differences(const Problem& problem, bilevel::Random& random) {
  const Vec x = Vec::NullaryExpr(3, [&] { return 2 * random.normal(); });
  ValueFunction value(problem, 3, Vec::Zero(3));
  const Vec subgradient = value(x).subgradient;
  REQUIRE(value.solution().status == ConvexStatus::Solved);
  for (Index j = 0; j < 3; ++j) {
    const Vec step = 1e-4 * Vec::Unit(3, j);
    const double above = value(x + step).bound;
    CHECK(subgradient[j] ==
          Approx((above - value(x - step).bound) / 2e-4).epsilon(1e-5).margin(1e-5));
  }
}

TEST_CASE("The subgradient of V agrees with finite differences") {
  bilevel::Random random(5);
  for (int draw = 0; draw < 10; ++draw) {
    check_against_differences(smooth(tracking(), tracking(), coupled_rows(random)), random);
    check_against_differences(nonsmooth(tracking(), tracking(1.0), coupled_rows(random)), random);
  }
}

TEST_CASE("At a kink the subgradient of V is not the functor's") {
  const auto problem = nonsmooth(tracking(), absolute_gap());
  ValueFunction value(problem, 2, vec({0, 0}));
  const auto& solution = value(vec({1.5, -2}));
  CHECK(solution.value == Approx(0).margin(1e-12));
  CHECK(solution.subgradient.norm() < 1e-12);
}

TEST_CASE("V has no value where the lower level is infeasible, and one again where it is not") {
  const auto problem = smooth(tracking(), tracking(), rows({{-1., 1., 0.}, {0., -1., 0.}}));
  ValueFunction value(problem, 1, vec({0}));
  CHECK(value(vec({-1})).status == ConvexStatus::Infeasible);
  CHECK_FALSE(value.solved());
  CHECK(value(vec({2})).point[0] == Approx(2));
  CHECK_REJECTS(value(vec({1, 2})), "x has 2 entries");
}

}  // namespace value_function_test

#include "benchmarks/suite/calamai_vicente.hpp"
#include "benchmarks/suite/judge.hpp"
#include "benchmarks/suite/random_problem.hpp"
#include "benchmarks/suite/rescale.hpp"
#include "bilevel/problem/check_gradient.hpp"
#include "support/catch.hpp"

namespace generators_test {

using suite::Index;
using suite::Matrix;
using suite::Vector;

TEST_CASE("Generated and rescaled problems have correct derivatives") {
  const auto pieces = suite::calamai_vicente(9, 1);
  for (const auto& instance :
       {pieces, suite::shifted_and_scaled(pieces, 2), suite::random_problem(2)}) {
    const auto check = bilevel::check_gradient(instance.problem, instance.x0, instance.y0);
    INFO(instance.name << ": " << check.message);
    CHECK(check.passed);
  }
}

TEST_CASE("The pieces' best value is met at their global solution") {
  const Index n = 4;
  const auto instance = suite::calamai_vicente(n, 3);
  // The last block of rows is P x + Q y - rho.
  Matrix in_x(3 * n, n), in_y(3 * n, n);
  Vector at_zero(3 * n);
  instance.problem.lower_inequalities().jacobian(instance.x0, instance.y0, in_x, in_y);
  instance.problem.lower_inequalities()(Vector::Zero(n), Vector::Zero(n), at_zero);
  const Eigen::ArrayXd rho = -at_zero.tail(n);
  const Vector u = (rho < 2).select((rho + 1) / 2, 0.5), v = (rho < 2).select((rho - 1) / 2, 0.5);
  const Vector x = in_x.bottomRows(n).transpose() * u, y = in_y.bottomRows(n).transpose() * v;

  const auto verdict = suite::judge(instance, x, y);
  CHECK(verdict.feasible());
  CHECK(verdict.upper_gap == Approx(0).margin(1e-12));
  CHECK(suite::lower_value(instance.problem, x, y) == Approx(instance.lower_value(x)));
  CHECK((in_x.bottomRows(n).array().abs() > 1e-3).count() > n);
}

TEST_CASE("A random problem depends on its seed alone") {
  const auto first = suite::random_problem(4), again = suite::random_problem(4);
  CHECK(first.name == "degenerate-4");
  CHECK(first.x0 == again.x0);
  CHECK(first.problem.upper_value(first.x0, first.y0) ==
        again.problem.upper_value(again.x0, again.y0));
  CHECK(first.x0[0] != suite::random_problem(14).x0[0]);
}

}  // namespace generators_test

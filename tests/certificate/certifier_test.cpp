#include "bilevel/certificate/certifier.hpp"

#include "bilevel/oracle/problem_oracle.hpp"
#include "bilevel/problem/autodiff.hpp"
#include "bilevel/problem/linear_rows.hpp"
#include "bilevel/problem/quadratic.hpp"
#include "bilevel/sets/box.hpp"
#include "support/catch.hpp"
#include "support/problems.hpp"

namespace certifier_test {

using namespace testing;

/// Certifies (x, y) of min (y - x)^2 subject to y <= 1, with the upper row y >= -5.
auto certify(double at_x, double at_y, double residual, double scale = 1) {
  Scalar upper = SCALAR(x[0] + 2.0 * y[0]);
  Scalar lower = SCALAR((y[0] - x[0]) * (y[0] - x[0]));
  Rows g = ROWS(1, y[0] - 1.0);
  upper.scale = scale;
  lower.scale = 1 / scale;
  g.scales[0] = scale;
  auto p = problem(upper, lower, g, {}, ROWS(1, -5.0 - y[0]));
  bilevel::ProblemOracle<decltype(p)> oracle(p);
  oracle.resize(1, 1);
  bilevel::detail::SmoothLowerSolver<double> solver;
  return bilevel::detail::Certifier<double>(oracle, solver, 1e-6)
      .judge({vec({at_x, at_y, 0}), residual * scale});
}

TEST_CASE("the certificate passes only a stationary point that solves the lower level") {
  const double scale = GENERATE(1.0, 1e-6, 1e6);
  CHECK(certify(3, 1, 0, scale).certified());
  CHECK(certify(3, 1, 0, scale).certificate.lower_value == Approx(4 / scale));
  CHECK(certify(3, 1, 1e-3, scale).certificate.stationarity == Approx(1e-3 / std::sqrt(5.0)));
  CHECK_FALSE(certify(3, 1, 1e-3, scale).certified());
  CHECK_FALSE(certify(3, 0.99, 0, scale).certified());
  CHECK_FALSE(certify(3, 1.01, 0, scale).certified());
  CHECK_FALSE(certify(0, 0.01, 0, scale).certified());
  CHECK(certify(-6, -6, 0, scale).status == bilevel::Status::UpperInfeasible);
}

TEST_CASE("a point that fails is replaced by the lower level's solution") {
  const auto result = certify(3, -2, 0);
  CHECK(result.point[1] == Approx(1));
  CHECK(result.point[2] == Approx(4));
  CHECK(result.upper_value == Approx(5));
  CHECK(result.certificate.feasible());
  CHECK_FALSE(result.certificate.passed());
}

TEST_CASE("an LP's solution passes at a degenerate vertex or on a face of ties") {
  const Scalar upper = SCALAR(x[0] + y.sum());
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    bilevel::Random random(seed);
    const Index n = 10 + random.index(50), m = n / 2 + random.index(n);
    const auto whole = [&](Index count) { return static_cast<double>(random.index(count)); };
    Eigen::MatrixXd a(m, n);
    for (double& entry : a.reshaped()) entry = random.index(n) < 4 ? whole(19) - 9 : 0;
    // The cost and the limits follow from the KKT conditions of a drawn y and z.
    Vec y(n), z(m);
    for (double& entry : y) entry = std::clamp(random.uniform(-5, 15), 0.0, 10.0);
    for (double& entry : z) entry = std::max(whole(50) - 29, 0.0) / 7;
    Vec b = a * y, cost(1 + n);
    cost << 0, -a.transpose() * z;
    for (Index i = 0; i < m; ++i) b[i] += z[i] == 0 && random.uniform() < 0.3 ? 3 : 0;
    for (Index j = 0; j < n; ++j) cost[1 + j] += y[j] == 0 ? whole(2) : y[j] == 10 ? -whole(2) : 0;
    const auto p = problem(upper, Scalar(bilevel::Linear(cost)),
                           Rows(bilevel::LinearRows(Eigen::MatrixXd::Zero(m, 1).eval(), a, b)))
                       .with_y_set(bilevel::Box(Vec::Zero(n), Vec::Constant(n, 10)));
    bilevel::ProblemOracle<std::remove_const_t<decltype(p)>> oracle(p);
    oracle.resize(1, n);
    bilevel::detail::SmoothLowerSolver<double> solver;
    const Vec point = oracle.join(vec({0}), y, seed % 2 == 0 ? z : Vec::Zero(m).eval());
    const auto verdict = bilevel::detail::Certifier<double>(oracle, solver, 1e-6).judge({point, 0});
    CAPTURE(seed);
    REQUIRE(verdict.certified());
    CHECK(verdict.certificate.lower_value == Approx(cost.tail(n).dot(y)).margin(1e-8));
  }
}

}  // namespace certifier_test

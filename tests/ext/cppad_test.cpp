#include "bilevel/ext/cppad.hpp"

#include <stdexcept>
#include <thread>

#include "bilevel/core/random.hpp"
#include "bilevel/oracle/sparse_derivatives.hpp"
#include "bilevel/problem/check_gradient.hpp"
#include "bilevel/solve.hpp"
#include "support/catch.hpp"
#include "tests/problem/elementary_functions.hpp"

using bilevel::reverse_autodiff;
using bilevel::Vector;
using Vec = Vector<double>;

TEST_CASE("Reverse mode agrees with forward mode as branches change and the tape is optimised") {
  const auto forward = bilevel::autodiff(elementary_functions::kRows, elementary_functions::all);
  const auto reverse = reverse_autodiff(elementary_functions::kRows, elementary_functions::all);
  bilevel::Random random(1);
  Vec dx(1), dy(1), true_dx(1), true_dy(1);
  for (int call = 0; call < 100; ++call) {
    const Vec x = random.uniform_vector(1, 0.1, call < 50 ? 0.4 : 0.9);
    const Vec y = random.uniform_vector(1, 0.1, 2);
    for (int weighing = 0; weighing < 2; ++weighing) {
      const Vec weights = random.normal_vector(forward.size());
      forward.gradient(x, y, weights, true_dx, true_dy);
      reverse.gradient(x, y, weights, dx, dy);
      CHECK((dx - true_dx).norm() + (dy - true_dy).norm() < 1e-11);
    }
  }
}

TEST_CASE("Reverse mode has finite gradients at zero, wherever it was recorded") {
  const auto f = reverse_autodiff(elementary_functions::kinks);
  Vec dx(2), dy(1);
  if (GENERATE(false, true)) f.gradient(Vec::Ones(2), Vec::Ones(1), dx, dy);
  f.gradient(Vec::Zero(2), Vec{{2.0}}, dx, dy);
  CHECK(dx.isZero());
  CHECK(dy[0] == Approx(-11));
}

TEST_CASE("Both modes give an infinite slope where there is one, and only there") {
  constexpr auto steep = []<class T>(const Vector<T>& x, const Vector<T>& y, Vector<T>& out) {
    out << sqrt(x[0]), -cbrt(x[0]), pow(x[0], 0.5), pow(x[0], y[0] / 4), asin(1 - x[0]),
        acos(1 - x[0]), x[0] * sqrt(x[0]), sqrt(x[0] * x[0]), pow(x[0], y[0] / 2),
        pow(x[0], 4) + 5 * x[0];
    out.array() += 3 * y[0];
  };
  const double inf = bilevel::infinity<double>;
  const Vec slopes{{inf, -inf, inf, inf, -inf, inf, 0, 0, 1, 5}};
  const auto check = [&](const auto& rows) {
    Vec dx(1), dy(1);
    for (bilevel::Index i = 0; i < slopes.size(); ++i) {
      CAPTURE(i);
      rows.gradient(Vec::Zero(1), Vec{{2.0}}, Vec::Unit(slopes.size(), i), dx, dy);
      CHECK(dx[0] == slopes[i]);
      CHECK(dy[0] == 3);
    }
  };
  check(bilevel::autodiff(slopes.size(), steep));
  check(reverse_autodiff(slopes.size(), steep));
}

TEST_CASE("A tape is optimised after a replay that gave NaN") {
  const auto f = reverse_autodiff([]<class T>(const Vector<T>& x, const Vector<T>& y) -> T {
    return y[0] * log(y[0]) + x[0] * y[0];
  });
  Vec dx(1), dy(1);
  for (int call = 0; call < 60; ++call) f.gradient(Vec::Ones(1), Vec{{-1.0 * call}}, dx, dy);
  f.gradient(Vec::Ones(1), Vec::Ones(1), dx, dy);
  CHECK(dy[0] == 2);
}

TEST_CASE("A tape follows data that leave the value as it was") {
  double price = 2, toll = 5;
  const auto f = reverse_autodiff([&]<class T>(const Vector<T>& x, const Vector<T>& y) -> T {
    return price * x[0] + toll * y[0] * y[0];
  });
  const Vec zero = Vec::Zero(1);
  Vec dx(1), dy(1);
  f.gradient(zero, zero, dx, dy);
  price = 3;
  f.gradient(zero, zero, dx, dy);
  CHECK(dx[0] == 3);
  toll = 7;
  f.gradient(zero, Vec::Ones(1), dx, dy);
  CHECK(dy[0] == 14);
}

TEST_CASE("A tape follows changes of captured data and of size, and survives an exception") {
  bilevel::Matrix<double> a = bilevel::Matrix<double>::Identity(3, 3);
  bool failing = false;
  const auto f = reverse_autodiff([&]<class T>(const Vector<T>& x, const Vector<T>& y) -> T {
    if (failing && !std::is_same_v<T, double>) throw std::domain_error("while recording");
    return y.dot(a * x);
  });
  const Vec ones = Vec::Ones(3);
  Vec dx(3), dy(3);
  CHECK(f.value_and_gradient(ones, ones, dx, dy) == 3);
  a *= 2;
  f.gradient(ones, ones, dx, dy);
  CHECK(dx == 2 * ones);
  a = bilevel::Matrix<double>::Ones(3, 2);
  failing = true;
  CHECK_THROWS_AS(f.gradient(ones.head(2), ones, dx.head(2), dy), std::domain_error);
  failing = false;
  CHECK(bilevel::check_gradient(f, ones.head(2), ones).passed);
}

TEST_CASE("Reverse mode takes float, three blocks, no rows and several threads") {
  const auto product = []<class T>(const Vector<T>& x, const Vector<T>& y,
                                   const Vector<T>& z) -> T { return x[0] * y.dot(z); };
  const Vector<float> v{{1.5F, -2.0F}};
  CHECK(bilevel::check_gradient(reverse_autodiff<float>(product), v, v, v).passed);

  Vec dx = Vec::Ones(1), dy = dx;
  reverse_autodiff(0, elementary_functions::all).gradient(dx, dy, Vec(), dx, dy);
  CHECK(dx[0] + dy[0] == 0);

  const auto shared = reverse_autodiff(product);
  const auto count_errors = [&](double scale, int& errors) {
    const Vec u = Vec::Constant(2, scale);
    Vec du(2), dv(2), dw(2);
    for (int call = 0; call < 2000; ++call) {
      shared.gradient(u, u, u, du, dv, dw);
      errors += static_cast<int>(dw[1] != scale * scale);
    }
  };
  int here = 0, there = 0;
  std::thread other(count_errors, 2.0, std::ref(there));
  count_errors(3, here);
  other.join();
  CHECK(here + there == 0);
}

TEST_CASE("The tape gives exact sparse derivatives, and none that would not fit") {
  const auto rows = reverse_autodiff(elementary_functions::kRows, elementary_functions::all);
  const auto check = bilevel::check_gradient(rows, Vec{{0.3}}, Vec{{1.2}});
  INFO(check.message);
  CHECK(check.passed);

  const bilevel::Index n = 20'000;
  const bool full = GENERATE(false, true);
  const auto f = reverse_autodiff([=]<class T>(const Vector<T>& x, const Vector<T>& y) -> T {
    return exp(x[0]) * y.squaredNorm() +
           (full ? pow(y.sum(), 2) : y.head(n - 1).dot(y.tail(n - 1)));
  });
  const bilevel::Problem problem(f, f);
  bilevel::ProblemOracle<std::remove_const_t<decltype(problem)>> oracle(problem);
  oracle.resize(1, n);
  bilevel::detail::SparseDerivatives<double> derivatives(oracle);
  const Vec point = Vec::Ones(1 + n);
  const auto fill = derivatives.fill(point, decltype(derivatives)::Part::Lower);
  REQUIRE((fill.kind == bilevel::detail::Fill::MatrixFree) == full);
  if (full) return;
  CHECK((fill.entries == 5 * n - 1 && fill.evaluations == 0));
  const auto& hessian = derivatives.lower_hessian(point);
  CHECK(hessian.coeff(0, 7) == 2 * std::exp(1.0));
  CHECK(hessian.coeff(8, 7) == 1);
}

TEST_CASE("A negated sum keeps its sparse Hessian") {
  const auto f = reverse_autodiff(
      []<class T>(const Vector<T>& x, const Vector<T>& y) -> T { return -x.dot(y); });
  bilevel::SparseEntries<double> hessian;
  hessian.reset(20, 20);
  f.sparse_hessian(Vec::Ones(10), Vec::Ones(10), hessian);
  CHECK(hessian.entries().size() == 10);
  for (const auto& [row, column, value] : hessian.entries())
    CHECK((row == column + 10 && value == -1));
}

TEST_CASE("A problem of 400 variables is solved in reverse mode") {
  // y = min(x, 1), so each x settles where (x - 1)^2 + (x - 0.5)^2 is least.
  const auto upper = reverse_autodiff([]<class T>(const Vector<T>& x, const Vector<T>& y) -> T {
    return (x.array() - 1).square().sum() + (y.array() - 0.5).square().sum();
  });
  const auto lower = reverse_autodiff(
      []<class T>(const Vector<T>& x, const Vector<T>& y) -> T { return (y - x).squaredNorm(); });
  const auto g =
      reverse_autodiff(200, [](const auto&, const auto& y, auto& out) { out = y.array() - 1; });
  const auto result = bilevel::solve(bilevel::Problem(upper, lower).with_lower_inequalities(g),
                                     Vec::Zero(200), Vec::Zero(200));
  CHECK(result.converged());
  CHECK((result.x.array() - 0.75).abs().maxCoeff() < 1e-4);
}

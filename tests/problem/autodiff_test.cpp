#include "bilevel/problem/autodiff.hpp"

#include <thread>
#include <vector>

#include "bilevel/core/random.hpp"
#include "support/catch.hpp"
#include "tests/problem/elementary_functions.hpp"

namespace autodiff_test {

using bilevel::autodiff;
using bilevel::Index;
using bilevel::Matrix;
using bilevel::Vector;

// sum(x^3) + sum(x) |y|^2
const auto cubic = []<class T>(const Vector<T>& x, const Vector<T>& y) -> T {
  return x.array().cube().sum() + x.sum() * y.squaredNorm();
};

// Row i is (i + 1) x_0 sum(y) + |x|^2.
const auto graded_rows = []<class T>(const Vector<T>& x, const Vector<T>& y, Vector<T>& out) {
  for (Index i = 0; i < out.size(); ++i) out[i] += T(i + 1) * x[0] * y.sum() + x.squaredNorm();
};

TEMPLATE_TEST_CASE("autodiff matches closed forms across chunk boundaries", "", double, float) {
  using T = TestType;
  const auto f = autodiff<T>(cubic);
  STATIC_REQUIRE(bilevel::Objective<decltype(f), T>);
  bilevel::Random random(1);
  for (const Index nx : {1, 7, 8, 9, 20}) {
    for (const Index ny : {1, 8, 17}) {
      const auto x = random.uniform_vector<T>(nx, 0.5, 2);
      const auto y = random.uniform_vector<T>(ny, 0.5, 2);
      const Vector<T> true_dx = 3 * x.array().square() + y.squaredNorm();
      const Vector<T> true_dy = 2 * x.sum() * y;
      Vector<T> dx(nx), dy(ny);
      CHECK(f.value_and_gradient(x, y, dx, dy) == Approx(cubic(x, y)));
      CHECK(f(x, y) == Approx(cubic(x, y)));
      CHECK((dx.isApprox(true_dx) && dy.isApprox(true_dy)));
      f.gradient_x(x, y, dx.setZero());
      f.gradient_y(x, y, dy.setZero());
      CHECK((dx.isApprox(true_dx) && dy.isApprox(true_dy)));
    }
  }
}

TEST_CASE("autodiff constraints give values, weighted gradients and the Jacobian") {
  const auto g = autodiff(3, graded_rows);
  STATIC_REQUIRE(bilevel::Constraints<decltype(g)>);
  STATIC_REQUIRE(bilevel::HasJacobian<decltype(g), double>);
  bilevel::Random random(2);
  const auto x = random.normal_vector(5), y = random.normal_vector(9), w = random.normal_vector(3);
  const Vector<double> grades{{1.0, 2.0, 3.0}};
  Matrix<double> true_x = Vector<double>::Ones(3) * 2 * x.transpose();
  true_x.col(0) += grades * y.sum();
  const Matrix<double> true_y = (x[0] * grades).replicate(1, 9);

  Vector<double> values(3), dx(5), dy(9);
  g(x, y, values);
  g(x, y, values);
  CHECK(values[2] == Approx(3 * x[0] * y.sum() + x.squaredNorm()));
  g.gradient(x, y, w, dx, dy);
  CHECK(dx.isApprox(true_x.transpose() * w));
  CHECK(dy.isApprox(true_y.transpose() * w));
  g.gradient_y(x, y, w, dy.setZero());
  CHECK(dy.isApprox(true_y.transpose() * w));
  Matrix<double> in_x(3, 5), in_y(3, 9);
  g.jacobian(x, y, in_x, in_y);
  CHECK((in_x.isApprox(true_x) && in_y.isApprox(true_y)));

  autodiff(0, graded_rows).gradient(x, y, Vector<double>(), dx, dy);
  CHECK((dx.isZero() && dy.isZero()));
  CHECK_REJECTS(autodiff(-1, graded_rows), "count of rows");
  const auto resizing = autodiff(3, [](const auto& u, const auto&, auto& out) { out = u; });
  CHECK_REJECTS(resizing(x, y, values), "wrote 5");
}

TEST_CASE("autodiff takes one and three blocks of variables") {
  const Vector<double> x{{2.0}}, y{{3.0}}, z{{5.0}};
  Vector<double> dx(1), dy(1), dz(1);
  const auto saddle = autodiff([]<class T>(const Vector<T>& u, const Vector<T>& v,
                                           const Vector<T>& w) -> T { return u[0] * v[0] * w[0]; });
  STATIC_REQUIRE(bilevel::SaddleObjective<decltype(saddle)>);
  saddle.gradient(x, y, z, dx, dy, dz);
  CHECK((dx[0] == 15 && dy[0] == 10 && dz[0] == 6));

  autodiff([]<class T>(const Vector<T>& u) -> T { return 1 / u[0]; }).gradient(x, dx);
  CHECK(dx[0] == -0.25);
  autodiff(1, [](const auto& u, auto& out) { out[0] = u[0] * u[0]; }).gradient(x, y, dx);
  CHECK(dx[0] == 12);
}

TEST_CASE("Every elementary function agrees with central differences") {
  const auto g = autodiff(elementary_functions::kRows, elementary_functions::all);
  const Vector<double> x{{0.3}}, y{{0.8}}, step{{1e-6}};
  Matrix<double> in_x(g.size(), 1), in_y(g.size(), 1);
  g.jacobian(x, y, in_x, in_y);
  Vector<double> above(g.size()), below(g.size());
  g(x + step, y, above);
  g(x - step, y, below);
  CHECK(((above - below) / 2e-6 - in_x).cwiseAbs().maxCoeff() < 1e-8);
  g(x, y + step, above);
  g(x, y - step, below);
  CHECK(((above - below) / 2e-6 - in_y).cwiseAbs().maxCoeff() < 1e-8);
}

TEST_CASE("Norms and powers have finite gradients at zero") {
  const auto f = autodiff(elementary_functions::kinks);
  Vector<double> dx(2), dy(1);
  f.gradient(Vector<double>::Zero(2), Vector<double>{{2.0}}, dx, dy);
  CHECK(dx.isZero());
  CHECK(dy[0] == Approx(-11));
}

TEST_CASE("Duals mix with plain matrices, and survive auto and helper lambdas") {
  bilevel::Random random(3);
  const Matrix<double> a = random.normal_vector(120).reshaped(12, 10);
  const auto b = random.normal_vector(12);
  const auto f = autodiff([&]<class T>(const Vector<T>& x, const Vector<T>& y) -> T {
    const auto square = [](auto value) { return value * value; };
    const auto shifted = square(T(x[0] - 1));
    return 0.5 * (a * y - b).squaredNorm() + b.dot(x) + shifted + (a.transpose() * x).sum();
  });
  const auto x = random.normal_vector(12), y = random.normal_vector(10);
  Vector<double> dx(12), dy(10);
  f.gradient(x, y, dx, dy);
  CHECK(dx.isApprox(b + a.rowwise().sum() + 2 * (x[0] - 1) * Vector<double>::Unit(12, 0)));
  CHECK(dy.isApprox(a.transpose() * (a * y - b)));
  STATIC_REQUIRE(!bilevel::ThreadSafe<decltype(f)>);
  STATIC_REQUIRE(bilevel::ThreadSafe<decltype(bilevel::thread_safe(f))>);
}

TEST_CASE("autodiff allocates only on its first call") {
  const auto f = autodiff(cubic);
  const auto g = autodiff(2, graded_rows), h = autodiff(3, graded_rows);
  const Vector<double> x = Vector<double>::Ones(11), w = Vector<double>::Ones(3);
  Vector<double> dx(11), dy(11), values(3);
  const auto call_all = [&] {
    values[0] = f(x, x);
    f.gradient(x, x, dx, dy);
    g.gradient(x, x, w.head(2), dx, dy);
    h.gradient(x, x, w, dx, dy);
    h(x, x, values);
  };
  call_all();
  CHECK(testing::allocations(call_all) == 0);
}

TEST_CASE("Threads share one autodiff functor") {
  const auto f = autodiff(cubic);
  STATIC_REQUIRE(bilevel::ThreadSafe<decltype(f)>);
  std::vector<int> wrong(3);
  std::vector<std::thread> threads;
  threads.reserve(3);
  for (int t = 0; t < 3; ++t) {
    threads.emplace_back([&, t] {
      const Vector<double> x = Vector<double>::Constant(10, t + 1);
      Vector<double> dx(10), dy(10);
      for (int call = 0; call < 5000; ++call) {
        f.gradient(x, x, dx, dy);
        wrong[t] += static_cast<int>(dy[9] != 20 * x[0] * x[0]);
      }
    });
  }
  for (auto& thread : threads) thread.join();
  CHECK(wrong == std::vector<int>(3));
}

}  // namespace autodiff_test

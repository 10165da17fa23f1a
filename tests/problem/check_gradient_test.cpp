#include "bilevel/problem/check_gradient.hpp"

#include "bilevel/problem/autodiff.hpp"
#include "bilevel/problem/minimax_problem.hpp"
#include "bilevel/problem/problem.hpp"
#include "support/catch.hpp"

namespace check_gradient_test {

using bilevel::check_gradient;
using bilevel::In;
using bilevel::Out;
using Vector = bilevel::Vector<double>;
using testing::mentions;

/// scale (offset + |x|^2 + sum(exp(y))), with a chosen error in the last entry of dy.
struct Faulty {
  double operator()(In x, In y) const {
    return scale * (offset + x.squaredNorm() + y.array().exp().sum());
  }
  void gradient(In x, In y, Out dx, Out dy) const {
    dx = 2 * scale * x;
    dy = scale * y.array().exp();
    dy.tail(1) *= 1 + error;
  }

  double scale = 1, offset = 0, error = 0;
};

struct WrongPartial : Faulty {
  static void gradient_y(In /*x*/, In y, Out dy) { dy = y; }
};

/// The rows x_0 y_i.
struct Products {
  enum class Fault { None, IgnoresWeights, Accumulates };

  static Eigen::Index size() { return 3; }
  void operator()(In x, In y, Out values) const { values = x[0] * y; }
  void gradient(In x, In y, In weights, Out dx, Out dy) const {
    if (fault != Fault::Accumulates) dx.setZero();
    dx[0] += weights.dot(y);
    dy = x[0] * weights;
    if (fault == Fault::IgnoresWeights) dy[1] = x[0];
  }

  Fault fault = Fault::None;
};

const Vector x{{0.5, 0.0}}, y{{1.0, -2.0, 0.25}};

TEST_CASE("The gradient check names the worst entry at any scale") {
  for (const double scale : {1e-9, 1.0, 1e9}) {
    CHECK(check_gradient(Faulty{.scale = scale}, x, y).passed);
    CHECK(check_gradient(Faulty{.scale = scale, .offset = 1e8}, x, y).passed);
    const auto check = check_gradient(Faulty{.scale = scale, .error = 1e-3}, x, y);
    CHECK_FALSE(check.passed);
    CHECK(check.error == Approx(1e-3).epsilon(0.01));
    CHECK_THAT(check.message, mentions("objective.gradient gives dy[2]"));
  }
  CHECK(check_gradient(Faulty{.error = 1e-3}, x, y, 1e-2).passed);
  CHECK_REJECTS(check_gradient(Faulty{}, x, y, 0), "tolerance");
  CHECK_REJECTS(check_gradient(Faulty{}, x, y / 0.0), "y[0]");
}

TEST_CASE("The gradient check covers rows, optional members and unwritten outputs") {
  using Fault = Products::Fault;
  const auto message = [](Fault fault) {
    const auto problem =
        bilevel::Problem(Faulty{}, Faulty{}).with_lower_equalities(Products{fault});
    return check_gradient(problem, x, y).message;
  };
  CHECK_THAT(message(Fault::None), mentions("Every derivative agrees"));
  CHECK_THAT(message(Fault::IgnoresWeights), mentions(" of h.gradient gives dy[1]"));
  CHECK_THAT(message(Fault::Accumulates), mentions("dx[0] = nan"));
  CHECK_THAT(check_gradient(WrongPartial{}, x, y).message, mentions("gradient_y gives dy[1]"));
}

TEST_CASE("The gradient check works in float, near a domain's edge and on minimax problems") {
  const auto f = []<class T>(const bilevel::Vector<T>& u, const bilevel::Vector<T>& v) -> T {
    return log(u[0]) * v.squaredNorm();
  };
  CHECK(check_gradient(bilevel::autodiff<float>(f), x.cast<float>(), y.cast<float>()).passed);
  CHECK(check_gradient(bilevel::autodiff(f), 1e-7 * x, y).passed);
  const auto saddle =
      bilevel::autodiff([]<class T>(const bilevel::Vector<T>& u, const bilevel::Vector<T>& v,
                                    const bilevel::Vector<T>& w) -> T { return u[0] * v.dot(w); });
  CHECK(check_gradient(bilevel::MinimaxProblem(saddle, saddle), x, y, y).passed);
}

}  // namespace check_gradient_test

// The learning stages in single precision, against closed forms.
#include "bilevel/inspect.hpp"
#include "bilevel/problem/penalties.hpp"
#include "bilevel/sets/box.hpp"
#include "support/catch.hpp"
#include "support/learning.hpp"

namespace learning_float_test {

using namespace testing;
using Floats = bilevel::Vector<float>;

/// An objective whose arguments and results are rounded to float.
struct Rounded {
  Scalar exact;
  float operator()(bilevel::ConstRef<float> x, bilevel::ConstRef<float> y) const {
    return static_cast<float>(exact(Vec(x.cast<double>()), Vec(y.cast<double>())));
  }
  void gradient(bilevel::ConstRef<float> x, bilevel::ConstRef<float> y, bilevel::Ref<float> dx,
                bilevel::Ref<float> dy) const {
    Vec in_x(x.size()), in_y(y.size());
    exact.gradient(Vec(x.cast<double>()), Vec(y.cast<double>()), in_x, in_y);
    dx = in_x.cast<float>();
    dy = in_y.cast<float>();
  }
};

auto rounded(const Scalar& upper, const Scalar& lower, Index nx, float least, float most) {
  return bilevel::Problem(Rounded{upper}, Rounded{lower})
      .with_x_set(bilevel::Box(Floats::Constant(nx, least), Floats::Constant(nx, most)));
}

TEST_CASE("in float, a penalty for each feature converges, and its gradient is right") {
  for (std::uint64_t seed = 0; seed < 3; ++seed) {
    const Index n = 12 + 6 * static_cast<Index>(seed);
    const Regression data(80, n, seed);
    const auto p = rounded(data.upper(), data.ridge(), n, -1000, 1000);
    const auto result = bilevel::solve(p, Floats::Constant(n, -3), Floats::Zero(n));
    CAPTURE(seed, result.report());
    CHECK(result.converged());
    CHECK(result.found_by == "implicit descent");
    const Vec x = result.x.cast<double>(), x0 = Vec::Constant(n, -3);
    CHECK(result.upper_value == Approx(data.ridge_value(x)).epsilon(1e-4));
    const Floats slope = bilevel::hypergradient(p, Floats::Constant(n, -3), result.y).gradient;
    for (Index j = 0; j < n; ++j) {
      const Vec step = 0.01 * Vec::Unit(n, j);
      CHECK(std::abs(data.ridge_value(x + step) - data.ridge_value(x - step)) / 0.02 < 3e-3);
      const double change = data.ridge_value(x0 + step) - data.ridge_value(x0 - step);
      CHECK(slope[j] == Approx(change / 0.02).margin(2e-3 * slope.norm()));
    }
  }
}

TEST_CASE("in float, the weight of a soft threshold is found, as a regulariser or inside f") {
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    const Index n = seed % 2 == 0 ? 6 : 200;
    bilevel::Random random(seed);
    const Vec noisy = 2 * random.normal_vector(n);
    const auto shrunk = [&](double by) -> Vec {
      return noisy.array().sign() * (noisy.array().abs() - by).max(0);
    };
    // F is least at x = 0.7, where it is 1 / 2.
    const Eigen::MatrixXd tall = Eigen::MatrixXd::Identity(n + 1, n);
    const Scalar upper = squares(tall, tall * shrunk(0.7) + Vec::Unit(n + 1, n));
    const auto plain = rounded(upper, squares(tall, tall * noisy), 1, 0, 9);
    const auto check = [&](const bilevel::Result<float>& result) {
      CAPTURE(seed, result.report());
      CHECK(result.converged());
      CHECK(result.upper_value == Approx(0.5).margin(1e-3));
      CHECK((result.y.cast<double>() - shrunk(result.x[0])).cwiseAbs().maxCoeff() < 3e-3);
    };
    const Floats x0 = Floats::Constant(1, 0.1F), y0 = Floats::Zero(n);
    check(bilevel::solve(plain.with_lower_regulariser(bilevel::l1_norm<float>(n, 0)), x0, y0));
    const Scalar kinked = by_hand(
        [&](In x, In y) { return (y - noisy).squaredNorm() / 2 + x[0] * y.cwiseAbs().sum(); },
        [&](In x, In y, Out dx, Out dy) {
          dx[0] = y.cwiseAbs().sum();
          dy = y - noisy + x[0] * y.cwiseSign();
        });
    if (n < 10) check(bilevel::solve(rounded(upper, kinked, 1, 0, 9), x0, y0));
  }
}

}  // namespace learning_float_test

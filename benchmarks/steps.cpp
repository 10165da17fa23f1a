// One step of BiC-GAFFA on the synthetic problem, beside two loops written by hand.
#include "bilevel/gaffa/bic_gaffa.hpp"
#include "bilevel/gaffa/fixed_step.hpp"
#include "bilevel/lower/gap_function.hpp"
#include "examples/synthetic.hpp"
#include "support/catch.hpp"

namespace {

using bilevel::Index;
using Vec = Eigen::VectorXd;

/// The paper's iteration with its state and settings, for the hand-written loops.
struct ByHand {
  explicit ByHand(Index size)
      : n(size),
        eta(20.0 / static_cast<double>(n)),
        alpha(eta / 10),
        x(Vec::Zero(n)),
        y(Vec::Zero(2 * n)),
        theta(y) {
    for (Vec* v : {&upper_x, &f_x, &h_x, &f_theta_x, &h_theta_x}) v->resize(n);
    for (Vec* v : {&upper_y, &f_y, &h_y}) v->resize(2 * n);
  }

  double inverse_penalty() { return 1 / std::min(std::pow(++k, 0.3), 10.0); }

  /// Calls the problem's functors, and fuses each update into one Eigen expression.
  double step_with_functors() {
    const double weight = inverse_penalty();
    f.gradient_y(x, theta, f_y);
    h.gradient_y(x, theta, z, h_y);
    theta -= eta * (f_y + h_y + (theta - y));
    h(x, y, row);
    lambda = z + 0.1 * row;
    upper.gradient(x, y, upper_x, upper_y);
    f.gradient(x, y, f_x, f_y);
    h.gradient(x, y, lambda, h_x, h_y);
    f.gradient_x(x, theta, f_theta_x);
    h.gradient_x(x, theta, z, h_theta_x);
    h(x, theta, row);
    x -= alpha * (weight * upper_x + f_x + h_x - f_theta_x - h_theta_x);
    y -= alpha * (weight * upper_y + f_y + h_y - (y - theta));
    z -= 5e-4 * ((lambda - z) / 0.1 - row);
    return x[0];
  }

  /// Has the gradients' formulas pasted in, which no solver that is given functors can do.
  double step_with_formulas() {
    const double weight = inverse_penalty();
    auto y1 = y.head(n).array();
    auto y2 = y.tail(n).array();
    auto theta1 = theta.head(n).array();
    auto theta2 = theta.tail(n).array();
    theta1 -= eta * (2 * theta1 - x.array() + z[0] - y1);
    theta2 -= eta * (1 + z[0] + theta2 - y2);
    const double sum_x = x.sum();
    const double multiplier = z[0] + 0.1 * (sum_x + y.sum());
    upper_x = x.array() - alpha * (weight * (y1 - 2) + theta1 - y1 + (multiplier - z[0]));
    y1 -= alpha * (weight * (x.array() - 1) - x.array() + multiplier + theta1);
    y2 -= alpha * (2 * weight * (y2 + 3) + 1 + multiplier - y2 + theta2);
    z[0] -= 5e-4 * ((multiplier - z[0]) / 0.1 - sum_x - theta.sum());
    x.swap(upper_x);
    return x[0];
  }

  Index n;
  double eta, alpha, k = 0;
  Vec x, y, theta, z = Vec::Constant(1, -1), lambda = z, row = z;
  Vec upper_x, upper_y, f_x, f_y, h_x, h_y, f_theta_x, h_theta_x;
  synthetic::Upper<double> upper;
  synthetic::Lower<double> f;
  synthetic::Balance<double> h;
};

TEST_CASE("a step of BiC-GAFFA") {
  const Index n = GENERATE(1000, 100'000);
  const std::string size = ", n = " + std::to_string(n);
  ByHand with_functors(n);
  ByHand with_formulas(n);
  bilevel::BicGaffa paper(
      synthetic::problem(false), {},
      bilevel::FixedStep{.alpha = with_functors.alpha, .eta = with_functors.eta, .z_alpha = 5e-4},
      bilevel::PowerPenalty{.cap = 10});
  paper.start(with_functors.x, with_functors.y, with_functors.z);
  for (int k = 0; k < 10; ++k) {
    paper.step();
    with_functors.step_with_functors();
    with_formulas.step_with_formulas();
  }
  REQUIRE(with_functors.x.isApprox(paper.x(), 1e-9));
  REQUIRE(with_formulas.x.isApprox(paper.x(), 1e-9));

  BENCHMARK("paper's rule" + size) { return paper.step(); };
  BENCHMARK("by hand, functors" + size) { return with_functors.step_with_functors(); };
  BENCHMARK("by hand, formulas" + size) { return with_formulas.step_with_formulas(); };

  bilevel::BicGaffa adaptive(synthetic::problem(false));
  const Vec x0 = Vec::Zero(n);
  const Vec y0 = Vec::Zero(2 * n);
  BENCHMARK("start and 50 adaptive" + size) {
    adaptive.start(x0, y0);
    for (int k = 0; k < 50; ++k) adaptive.step();
    return adaptive.x()[0];
  };

  bilevel::GapFunction gap(synthetic::problem(false), 1.0, 0.1);
  BENCHMARK("gap and gradient" + size) { return gap.evaluate(x0, y0, with_functors.z).value; };
}

}  // namespace

// Each restatement's derivatives against differences of its values, and its zeros against a closed
// form.
#include "bilevel/forms/gap_penalty.hpp"
#include "bilevel/forms/penalised_gap.hpp"
#include "bilevel/forms/reduced_problem.hpp"
#include "bilevel/oracle/joint_program.hpp"
#include "bilevel/oracle/scaled_oracle.hpp"
#include "bilevel/problem/autodiff.hpp"
#include "support/catch.hpp"
#include "support/problems.hpp"

namespace restatements_test {

using namespace testing;
namespace detail = bilevel::detail;

/// y0 = min(log x0, x1) and y1 = x1, and the row's multiplier is x0 - exp(y0).
auto curved() {
  return problem(SCALAR(x[0] * y[1] + sin(y[0]) + x[1] * x[1]),
                 SCALAR(exp(y[0]) - x[0] * y[0] + pow(y[1] - x[1], 2)), ROWS(1, y[0] - x[1]), {},
                 ROWS(1, y[0] * y[1] - x[0]));
}

struct Fixture {
  Fixture() { oracle.resize(2, 2); }
  bilevel::ProblemOracle<decltype(curved())> oracle{curved()};
  Vec solution = vec({3, 0.5, 0.5, 0.5, 3 - std::exp(0.5)});
  Vec elsewhere = vec({2.7, 0.8, 0.3, 0.9, 0.6});
};

void check_gradient(const bilevel::ConvexProgram<double>& program, const Vec& u,
                    double margin = 1e-6) {
  bilevel::Random random(1);
  const Vec weights = random.uniform_vector(program.rows(), 0.5, 1);
  const auto lagrangian = [&](const Vec& at) {
    Vec rows(program.rows());
    const double value = program.evaluate(at, rows);
    return value + weights.dot(rows);
  };
  Vec gradient(u.size());
  lagrangian(u);
  program.gradient(u, weights, gradient);
  for (Index j = 0; j < u.size(); ++j) {
    const Vec step = 1e-5 * Vec::Unit(u.size(), j);
    CHECK(gradient[j] ==
          Approx((lagrangian(u + step) - lagrangian(u - step)) / 2e-5).margin(margin));
  }
}

TEST_CASE_METHOD(Fixture, "the KKT program's rows vanish at a lower-level solution") {
  const detail::KktProgram<double> program(oracle, estimate_scales(oracle, solution), solution);
  Vec rows(program.rows());
  CHECK(program.evaluate(program.lift(solution), rows) == Approx(1.75 + std::sin(0.5)));
  CHECK(rows.head(3).norm() < 1e-14);
  check_gradient(program, program.lift(elsewhere));
}

TEST_CASE_METHOD(Fixture, "the gap penalty charges a multiplier on a slack row") {
  const detail::KktProgram<double> program(oracle, estimate_scales(oracle, solution), solution);
  detail::GapPenalty<double> penalised(program, {1, Vec::Ones(program.rows())});
  penalised.weight = 7;
  Vec rows(program.rows());
  const Vec u = penalised.lift(program.lift(elsewhere));
  CHECK(penalised.evaluate(u, rows) == Approx(oracle.upper_value(elsewhere) + 7 * 0.6 * 0.5));
  check_gradient(penalised, u);
}

TEST_CASE_METHOD(Fixture,
                 "the penalised gap is F at a lower-level solution, and above it elsewhere") {
  const bilevel::GapWeights<double> weights{
      .penalty = 5, .gamma1 = 0.2, .gamma2 = vec({0.5}), .x_metric = 0.1};
  const detail::PenalisedGap<double> program(oracle, weights, solution);
  Vec rows(1);
  CHECK(program.evaluate(program.lift(solution), rows) == Approx(oracle.upper_value(solution)));
  CHECK(program.evaluate(program.lift(elsewhere), rows) > oracle.upper_value(elsewhere) + 0.01);
  check_gradient(program, program.lift(elsewhere));
}

TEST_CASE_METHOD(Fixture, "the reduced problem is F at the follower's reply") {
  const detail::ReducedProblem<double> program(oracle, elsewhere, {});
  Vec rows(1);
  for (const double cap : {0.5, 2.0}) {
    CHECK(program.evaluate(vec({3, cap}), rows) ==
          Approx(3 * cap + std::sin(std::min(std::log(3), cap)) + cap * cap));
    check_gradient(program, vec({3, cap}), 1e-4);
  }
}

TEST_CASE_METHOD(Fixture, "an oracle in other variables has the same values") {
  const detail::Units<double> units{vec({4, 0.5, 2, 8, 1}), vec({1, -2, 0.25, 0, 0})};
  const detail::ScaledOracle<double> scaled(oracle, units);
  Vec u = elsewhere;
  units.to_scaled(u, 0);
  CHECK(scaled.upper_value(u) == Approx(oracle.upper_value(elsewhere)));
  CHECK(scaled.lower_value_at(u) == Approx(oracle.lower_value_at(elsewhere)));
  check_gradient(detail::KktProgram<double>(scaled, estimate_scales(scaled, u), u), u, 1e-5);
}

TEST_CASE_METHOD(Fixture, "the KKT gradient holds when rough, and under weights that underflow") {
  detail::KktProgram<double> program(oracle, estimate_scales(oracle, solution), solution);
  const Vec u = program.lift(elsewhere);
  Vec rows(program.rows()), plain(u.size()), slight(u.size());
  program.gradient(u, Vec::Zero(rows.size()), plain);
  program.gradient(u, Vec::Constant(rows.size(), 1e-320), slight);
  CHECK(slight.isApprox(plain));
  program.set_rough(true);
  check_gradient(program, u, 1e-4);
}

}  // namespace restatements_test

#include "bilevel/convex/bundle.hpp"

#include "convex/contract.hpp"
#include "support/catch.hpp"

namespace bundle_test {

using namespace contract;  // NOLINT(google-build-using-namespace)

Vec signs(In u) { return (u.array() >= 0).cast<double>() * 2 - 1; }

Function l1_distance(const Vec& centre, double constant = 0) {
  return [=](In u, Out gradient) {
    gradient = signs(u - centre);
    return (u - centre).lpNorm<1>() + constant;
  };
}

Function lasso(const Vec& centre) {
  return [=](In u, Out gradient) {
    gradient = u - centre + signs(u);
    return (u - centre).squaredNorm() / 2 + u.lpNorm<1>();
  };
}

TEST_CASE("The bundle finds soft thresholds, and its bound is one") {
  bilevel::Bundle<double> solver;
  bilevel::Random random(1);
  for (const Index size : {1, 3, 12, 60}) {
    const Vec centre = Vec::NullaryExpr(size, [&] { return 2 * random.normal(); });
    const Vec expected = centre - centre.cwiseMax(-1).cwiseMin(1);
    const Program program(size, lasso(centre));
    check_answer(solver, program, expected, Vec());
    const double optimum = program.objective(expected, program.part);
    CHECK(solver.lower_bound() <= optimum + 1e-12);
    CHECK(solver.lower_bound() >= optimum - 1e-6);
  }
}

TEST_CASE("The bundle solves a polyhedral program exactly") {
  bilevel::Bundle<double> solver;
  const Vec centre = vec({1, -2, 0.5, 3});
  CHECK((solved(solver, Program(4, l1_distance(centre))).point - centre).norm() < 1e-12);
}

TEST_CASE("The bundle takes a nonsmooth row") {
  bilevel::Bundle<double> solver;
  const Program onto_l1_ball(3, half_square(vec({3, -2, 0.5})), {{l1_distance(Vec::Zero(3), -2)}});
  check_answer(solver, onto_l1_ball, vec({1.5, -0.5, 0}), vec({1.5}));
}

TEST_CASE("With many variables the bundle meets rows and a box, and stays inside it") {
  bilevel::Bundle<double> solver;
  bilevel::Random random(2);
  const Vec centre = 2 * random.normal_vector(40);
  // With the multiplier 1/2 on the l1 ball, the solution is a threshold at 3/2, clipped to the box.
  const Vec expected = (centre - centre.cwiseMax(-1.5).cwiseMin(1.5)).cwiseMax(-1).cwiseMin(1);
  double furthest = 0;
  const auto watched = [&](In u, Out gradient) {
    furthest = std::max(furthest, u.cwiseAbs().maxCoeff());
    return lasso(centre)(u, gradient);
  };
  Program program(40, watched, {{l1_distance(Vec::Zero(40), -expected.lpNorm<1>())}});
  program.bound = 1;
  check_answer(solver, program, expected, vec({0.5}));
  CHECK(furthest <= 1);
}

TEST_CASE("With many variables the bundle still names a program without a solution") {
  bilevel::Bundle<double> solver;
  const Vec ones = Vec::Ones(20);
  const Program infeasible(20, lasso(ones), {{l1_distance(ones, -1)}, {l1_distance(-ones, -1)}});
  CHECK(solved(solver, infeasible).status == ConvexStatus::Infeasible);
  const Function along_valley = [&](In u, Out gradient) {
    const Vec across = u.array() - u.mean();
    gradient = signs(across).array() - signs(across).mean() + 1;
    return across.lpNorm<1>() + u.sum();
  };
  CHECK(solved(solver, Program(20, along_valley)).status == ConvexStatus::Unbounded);
}

TEST_CASE("The bundle's active subgradients cancel") {
  bilevel::Bundle<double> solver;
  const Program program(3, lasso(vec({0.3, -0.6, 4})));
  solved(solver, program);
  Vec sum = Vec::Zero(3);
  double total = 0;
  solver.for_each_active_cut([&](In point, Index /*row*/, double weight) {
    program.objective(point, program.part);
    sum += weight * program.part;
    total += weight;
  });
  CHECK(total == Approx(1));
  CHECK(sum.norm() < 1e-6);
}

TEST_CASE("The bundle calls functors only inside the set") {
  bilevel::Bundle<double> solver;
  double furthest = 0;
  Program program(2, [&](In u, Out gradient) {
    furthest = std::max(furthest, u.norm());
    return l1_distance(vec({5, 5}))(u, gradient);
  });
  program.bound = 1;
  program.ball = true;
  check_answer(solver, program, Vec::Constant(2, std::sqrt(0.5)), Vec());
  CHECK(furthest <= 1 + 1e-12);
}

}  // namespace bundle_test

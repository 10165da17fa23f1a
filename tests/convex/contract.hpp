#pragma once

// What every convex back end must do, on programs with closed-form solutions.

#include <functional>
#include <vector>

#include "bilevel/convex/solver.hpp"
#include "bilevel/core/random.hpp"
#include "bilevel/sets/concepts.hpp"
#include "support/catch.hpp"

namespace contract {

using bilevel::ConvexRequest, bilevel::ConvexSolution, bilevel::ConvexStatus;
using bilevel::In, bilevel::Index, bilevel::Out;
using Vec = bilevel::Vector<double>;
inline constexpr double inf = bilevel::infinity<double>;

/// Returns the value, and writes the gradient.
using Function = std::function<double(In, Out)>;

inline Vec vec(std::initializer_list<double> entries) {
  return Eigen::Map<const Vec>(entries.begin(), static_cast<Index>(entries.size()));
}

inline Function half_square(const Vec& centre, double scale = 1) {
  return [=](In u, Out gradient) {
    gradient = scale * (u - centre);
    return scale * (u - centre).squaredNorm() / 2;
  };
}

inline Function affine(const Vec& slope, double constant = 0) {
  return [=](In u, Out gradient) {
    gradient = slope;
    return slope.dot(u) + constant;
  };
}

struct Row {
  Function function;
  double least = 0, most = inf;
};

/// A program over the box [-bound, bound] or, if `ball` is set, the ball of that radius.
struct Program final : bilevel::ConvexProgram<double> {
  Program(Index variables, Function phi, std::vector<Row> c = {})
      : objective(std::move(phi)), constraints(std::move(c)), part(variables) {}

  [[nodiscard]] Index size() const override { return part.size(); }
  [[nodiscard]] Index rows() const override { return static_cast<Index>(constraints.size()); }
  [[nodiscard]] const Row& row(Index i) const { return constraints[static_cast<std::size_t>(i)]; }

  double evaluate(In u, Out values) const override {
    for (Index i = 0; i < rows(); ++i) values[i] = row(i).function(u, part);
    return objective(u, part);
  }
  void gradient(In u, In weights, Out out) const override {
    rows_gradient(u, weights, out);
    objective(u, part);
    out += part;
  }
  void rows_gradient(In u, In weights, Out out) const override {
    out.setZero();
    for (Index i = 0; i < rows(); ++i) {
      row(i).function(u, part);
      out += weights[i] * part;
    }
  }
  void multiplier_bounds(Out lower, Out upper) const override {
    for (Index i = 0; i < rows(); ++i) {
      lower[i] = row(i).least;
      upper[i] = row(i).most;
    }
  }
  void project(Out u) const override {
    if (!ball) u = u.cwiseMax(-bound).cwiseMin(bound);
    if (ball && u.norm() > bound) u *= bound / u.norm();
  }
  bool describe(bilevel::SetDescription<double>& set) const override {
    if (ball) {
      set.rows.push_back({bilevel::SetRow<double>::Kind::Ball, 0, Vec::Zero(size()), bound});
    } else {
      set.lower.fill(-bound);
      set.upper.fill(bound);
    }
    return true;
  }
  [[nodiscard]] bool separable() const override { return !ball; }

  Function objective;
  std::vector<Row> constraints;
  double bound = inf;
  bool ball = false;
  mutable Vec part;
};

template <class Solver>
ConvexSolution<double> solved(Solver& solver, const Program& program,
                              const ConvexRequest<double>& request = {.tolerance = 1e-8}) {
  ConvexSolution<double> solution{.point = Vec::LinSpaced(program.size(), 0.5, -0.25)};
  solver.solve(program, request, solution);
  return solution;
}

template <class Solver>
void check_answer(Solver& solver, const Program& program, const Vec& point,
                  const Vec& multipliers) {
  const ConvexSolution<double> solution = solved(solver, program);
  REQUIRE(solution.status == ConvexStatus::Solved);
  CHECK((solution.point - point).norm() < 1e-5);
  REQUIRE(solution.multipliers.size() == multipliers.size());
  for (Index i = 0; i < multipliers.size(); ++i) {
    CHECK(solution.multipliers[i] == Approx(multipliers[i]).epsilon(1e-4).margin(1e-5));
  }
  Vec values(program.rows());
  CHECK(solution.value == Approx(program.evaluate(solution.point, values)));
}

/// A strictly convex quadratic program that is built around its solution and multipliers.
template <class Solver>
void check_planted_solution(Solver& solver, std::uint64_t seed) {
  bilevel::Random random(seed);
  const auto draw = [&] { return Vec(Vec::NullaryExpr(6, [&] { return random.normal(); })); };
  const Vec point = draw();
  const Vec multipliers = vec({0.5, 0, 2, 0, -1});
  Vec centre = point;
  std::vector<Row> rows;
  for (const double multiplier : multipliers) {
    const Vec slope = draw();
    centre += multiplier * slope;
    const double slack = multiplier == 0 ? 1 : 0;
    rows.push_back({affine(slope, -slope.dot(point) - slack), multiplier < 0 ? -inf : 0});
  }
  check_answer(solver, Program(6, half_square(centre), rows), point, multipliers);
}

inline Program ill_conditioned() {
  return {8, [](In u, Out gradient) {
            const Vec weights = Vec::LinSpaced(8, 1, 50);
            gradient = weights.array() * (u.array().exp() - 2);
            return (weights.array() * (u.array().exp() - 2 * u.array())).sum();
          }};
}

template <class Solver>
void check_answers(Solver& solver) {
  const Function to_corner = half_square(vec({2, 2}));
  const Function sum = affine(vec({1, 1}), -2);
  SECTION("inequalities of both signs and equalities") {
    check_answer(solver, Program(2, to_corner, {{sum}}), vec({1, 1}), vec({1}));
    check_answer(solver, Program(2, to_corner, {{sum, -inf, 0}}), vec({2, 2}), vec({0}));
    check_answer(solver, Program(2, half_square(vec({0, 0})), {{sum, -inf}}), vec({1, 1}),
                 vec({-1}));
  }
  SECTION("beta max{c, 0} is exact, on the kink and beyond it") {
    check_answer(solver, Program(2, to_corner, {{sum, 0, 3}}), vec({1, 1}), vec({1}));
    check_answer(solver, Program(2, to_corner, {{sum, 0, 0.25}}), vec({1.75, 1.75}), vec({0.25}));
    check_answer(solver, Program(2, to_corner, {{sum, 0, 0}}), vec({2, 2}), vec({0}));
  }
  SECTION("a linear objective on a curved row") {
    const Function disc = [](In u, Out gradient) {
      return half_square(vec({0, 0}))(u, gradient) - 0.5;
    };
    check_answer(solver, Program(2, affine(vec({3, 4})), {{disc}}), vec({-0.6, -0.8}), vec({5}));
  }
  SECTION("sets") {
    Program program(2, half_square(vec({3, 4})));
    program.bound = 1;
    check_answer(solver, program, vec({1, 1}), Vec());
    program.ball = true;
    check_answer(solver, program, vec({0.6, 0.8}), Vec());
  }
  SECTION("rescaled objectives and rows") {
    for (const double scale : {1e-6, 1e6}) {
      const Program program(2, half_square(vec({2, 2}), scale),
                            {{affine(vec({1, 1}) / scale, -2 / scale)}});
      check_answer(solver, program, vec({1, 1}), vec({scale * scale}));
    }
  }
  SECTION("random quadratic programs") {
    for (std::uint64_t seed = 0; seed < 5; ++seed) check_planted_solution(solver, seed);
  }
}

template <class Solver>
void check_requests(Solver& solver) {
  const Program program = ill_conditioned();
  ConvexSolution<double> exact = solved(solver, program);
  REQUIRE(exact.status == ConvexStatus::Solved);
  SECTION("a residual stops it early, and is met") {
    const ConvexSolution<double> rough =
        solved(solver, program, {.tolerance = 1e-8, .residual = 10});
    CHECK(rough.status == ConvexStatus::Solved);
    CHECK(rough.residual <= 10);
    CHECK(rough.iterations < exact.iterations);
  }
  SECTION("a warm start saves work") {
    const Index cold = exact.iterations;
    solver.solve(program, {.tolerance = 1e-8}, exact);
    CHECK(exact.status == ConvexStatus::Solved);
    CHECK(exact.iterations < cold);
  }
  SECTION("a limit is not a success") {
    CHECK(solved(solver, program, {.max_iterations = 1}).status == ConvexStatus::Inaccurate);
    CHECK(solved(solver, program, {.deadline = bilevel::Deadline(0)}).status ==
          ConvexStatus::Inaccurate);
  }
}

template <class Solver>
void check_failures(Solver& solver) {
  const Program infeasible(2, half_square(vec({0, 0})),
                           {{affine(vec({1, 1}), 1)}, {affine(vec({-1, -1}), 1)}});
  CHECK(solved(solver, infeasible).status == ConvexStatus::Infeasible);
  const Program unbounded(2, affine(vec({1, 0})), {{affine(vec({0, 1}))}});
  CHECK(solved(solver, unbounded).status == ConvexStatus::Unbounded);
  const Program not_finite(2, affine(vec({1, 1}), bilevel::not_a_number<double>));
  CHECK(solved(solver, not_finite).status == ConvexStatus::NotFinite);
}

template <bilevel::ConvexSolver Solver>
void check_back_end() {
  Solver solver;
  SECTION("answers") { check_answers(solver); }
  SECTION("requests") { check_requests(solver); }
  SECTION("failures") { check_failures(solver); }
}

}  // namespace contract

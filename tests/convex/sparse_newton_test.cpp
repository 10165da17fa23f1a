#include "bilevel/convex/sparse_newton.hpp"

#include "bilevel/convex/large_solver.hpp"
#include "convex/planted_programs.hpp"
#include "support/catch.hpp"

using bilevel::ConvexSolution, bilevel::ConvexStatus, bilevel::MatrixProgram, bilevel::SparseNewton;
using planted::Index, planted::inf, planted::Vec;

namespace {

ConvexSolution<> solved(SparseNewton<>& solver, const MatrixProgram<>& program) {
  ConvexSolution<> solution{.point = Vec::Zero(program.size())};
  solver.solve(program, {.tolerance = 1e-9}, solution);
  return solution;
}

/// min |u|^2 / 2 with u[i] - u[i - 1] = 1 from u[-1] = 0, so that u[i] = i + 1.
MatrixProgram<> chain(int n) {
  MatrixProgram<> program(n, n);
  planted::Entries entries;
  for (int i = 0; i < n; ++i) entries.emplace_back(i, i, 1);
  program.Q.setFromTriplets(entries.begin(), entries.end());
  for (int i = 1; i < n; ++i) entries.emplace_back(i, i - 1, -1);
  program.A.setFromTriplets(entries.begin(), entries.end());
  program.b.setOnes();
  program.least.fill(-inf);
  return program;
}

}  // namespace

TEST_CASE("It solves degenerate and badly scaled LPs and QPs, cold and then warm") {
  const auto kind = GENERATE(planted::Kind{0, 0, 0}, planted::Kind{0, 0.3, 4},
                             planted::Kind{0.5, 0.3, 0}, planted::Kind{1, 0, 4});
  SparseNewton<> solver;
  Index cold = 0, warm = 0;
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    CAPTURE(kind.curved, kind.degenerate, seed);
    planted::Program p(300, seed % 2 == 0 ? 150 : 300, kind, seed);
    ConvexSolution<> solution = solved(solver, p.matrices);
    REQUIRE(solution.status == ConvexStatus::Solved);
    CHECK(p.value(solution.point) == Approx(p.value(p.point)).epsilon(1e-8));
    cold += solution.iterations;

    const Vec move = bilevel::Random(seed).normal_vector(300) / 100;
    MatrixProgram<>& m = p.matrices;
    m.b += m.A * move, m.c -= m.Q * move, m.lower += move, m.upper += move;
    solver.solve(m, {.tolerance = 1e-9}, solution);
    REQUIRE(solution.status == ConvexStatus::Solved);
    CHECK(p.value(solution.point) == Approx(p.value(p.point + move)).epsilon(1e-8));
    warm += solution.iterations;
    CHECK(solver.refine(1e-7, {}, solution).proved);
  }
  CHECK(2 * warm < cold);
}

TEST_CASE("An LP's exact solution is confirmed with no factor, and a near one is not") {
  const planted::Program p(300, 300, {0, 0.3, 0}, GENERATE(range(0, 4)));
  for (const double error : {0.0, 1e-10}) {
    SparseNewton<> solver(64);
    ConvexSolution<> solution{.point = p.point, .multipliers = (1 - error) * p.multipliers};
    solver.solve(p.matrices, {.tolerance = 1e-7}, solution);
    REQUIRE(solution.status == ConvexStatus::Solved);
    CHECK(solver.refine(1e-7, {}, solution).proved == (error == 0));
    CHECK(solver.refused_factor() == (error > 0));
  }
}

TEST_CASE("A solution whose factor is too dear is refined by gradients") {
  // min |u|^2 / 2 + c'u with A u <= A 1, for a random A: its factor fills in.
  constexpr int n = 3000;
  bilevel::Random random(1);
  MatrixProgram<> program(n, n / 2);
  planted::Entries entries;
  for (int k = 0; k < 10 * n; ++k) entries.emplace_back(k / 20, random.index(n), random.normal());
  program.A.setFromTriplets(entries.begin(), entries.end());
  program.Q.setIdentity();
  ConvexSolution<> solution{.point = Vec::Ones(n), .multipliers = Vec::Ones(n / 2)};
  program.b = program.A * solution.point;
  program.c = -solution.point - program.A.transpose() * solution.multipliers;
  const auto scales = bilevel::estimate_scales(program, solution.point);
  const bilevel::ConvexRequest<> request{.tolerance = 1e-7, .scales = &scales};

  SparseNewton<> alone;
  alone.compete_with(bilevel::thresholds.matrix_free_steps);
  alone.solve(program, request, solution);
  REQUIRE_FALSE(alone.refine(1e-7, {}, solution).proved);

  bilevel::detail::LargeSolver<double> solver;
  solver.solve(program, request, solution);
  CHECK(solver.refine(program, request, 1e-7, solution).distance < 1e-4);
  CHECK(solution.point.isConstant(1, 1e-6));
}

TEST_CASE("A long chain of equalities is solved to rounding") {
  SparseNewton<> solver;
  const ConvexSolution<> solution = solved(solver, chain(20'000));
  REQUIRE(solution.status == ConvexStatus::Solved);
  CHECK((solution.point - Vec::LinSpaced(20'000, 1, 20'000)).norm() < 1e-5);
  CHECK(solver.factor_entries() < 10 * 20'000);
}

TEST_CASE("A solution between opposite rows that are all but dependent is confirmed where it is") {
  // min |u - 1|^2 / 2 with -1e-9 <= u <= 1e-9 as rows, both with a multiplier.
  constexpr int n = 200;
  MatrixProgram<> program(n, 2 * n);
  planted::Entries entries;
  for (int i = 0; i < n; ++i) entries.emplace_back(i, i, 1);
  program.Q.setFromTriplets(entries.begin(), entries.end());
  for (int i = 0; i < n; ++i) entries.emplace_back(n + i, i, -1);
  program.A.setFromTriplets(entries.begin(), entries.end());
  program.c.setConstant(-1);
  program.b.setConstant(1e-9);
  ConvexSolution<> solution{.point = Vec::Zero(n), .multipliers = Vec::Constant(2 * n, 0.01)};
  solution.multipliers.head(n).array() += 1;
  SparseNewton<> solver;
  solver.solve(program, {.tolerance = 5e-8}, solution);
  CHECK(solver.refine(1e-7, {}, solution).proved);
  CHECK(solution.point.norm() < 1e-7);
  CHECK(solution.iterations <= 4);
}

TEST_CASE("A vertex with far more active constraints than variables is confirmed where it is") {
  // Random rows and lower bounds meet at zero, but for the last digits, and all are pressed.
  constexpr int n = 400, m = 300;
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    bilevel::Random random(seed);
    MatrixProgram<> program(n, m);
    planted::Entries entries;
    for (int k = 0; k < n * m; ++k) {
      if (random.uniform() < 0.1) entries.emplace_back(k % m, k / m, random.uniform(-9, 9));
    }
    program.A.setFromTriplets(entries.begin(), entries.end());
    program.b = random.uniform_vector(m, -1e-9, 1e-9);
    ConvexSolution<> solution{.point = Vec::Zero(n), .multipliers = random.uniform_vector(m, 1, 2)};
    program.c =
        random.uniform_vector(n, -1e-9, 1e-9) - program.A.transpose() * solution.multipliers;
    program.lower.head(n / 2).setConstant(-1e-10);
    program.c.head(n / 2).array() += 10;
    SparseNewton<> solver;
    solver.solve(program, {.tolerance = 5e-8}, solution);
    CHECK(solver.refine(1e-7, {}, solution).proved);
    CHECK(solution.point.norm() < 1e-6);
    CHECK(solution.iterations <= 4);
  }
}

TEST_CASE("An infeasible program comes with Farkas's weights") {
  MatrixProgram<> program = chain(200);
  program.upper[150] = 140;
  SparseNewton<> solver;
  REQUIRE(solved(solver, program).status == ConvexStatus::Infeasible);
  const Vec& w = solver.witness();
  Vec normal = program.A.transpose() * w;
  CHECK(normal[150] < 0);
  CHECK(normal[150] * 140 - w.dot(program.b) > 1);
  normal[150] = 0;
  CHECK(normal.norm() < 1e-4);
}

TEST_CASE("An unbounded program comes with a ray") {
  MatrixProgram<> program = chain(200);
  program.Q *= 0;
  program.least.setZero();  // u[i] <= u[i - 1] + 1
  program.lower.head(100).setZero();
  program.c.setOnes();
  SparseNewton<> solver;
  REQUIRE(solved(solver, program).status == ConvexStatus::Unbounded);
  const Vec& ray = solver.witness();
  CHECK(program.c.dot(ray) < -0.5);
  CHECK((program.A * ray).maxCoeff() < 1e-6);
  CHECK(ray.head(100).minCoeff() > -1e-6);
}

TEST_CASE("It fails, and leaves the point, where it has no convex factor within its limit") {
  MatrixProgram<> program = chain(1000);
  SparseNewton<> cramped(8000);
  const ConvexSolution<> solution = solved(cramped, program);
  CHECK(solution.status == ConvexStatus::Failed);
  CHECK(solution.point.isZero());
  CHECK(cramped.factor_entries() > 1000);

  program.Q *= -1;
  program.A *= 0;
  program.c.setOnes();
  SparseNewton<> solver;
  CHECK(solved(solver, program).status == ConvexStatus::Failed);
}

TEST_CASE("Matrices that do not fit one another are rejected") {
  SparseNewton<> solver;
  MatrixProgram<> program = chain(5);
  program.b.resize(4);
  CHECK_REJECTS(solved(solver, program), "A is 5 by 5");
  program = chain(5);
  program.lower[2] = 1, program.upper[2] = 0;
  CHECK_REJECTS(solved(solver, program), "lower[2]");
  CHECK_REJECTS(SparseNewton<>(0), "memory_limit");
}

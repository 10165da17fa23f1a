#include <algorithm>
#include <fstream>
#include <iterator>
#include <sstream>
#include <string>
#include <vector>

#include "bilevel/convex/bundle.hpp"
#include "bilevel/data/generators.hpp"
#include "bilevel/data/readers.hpp"
#include "bilevel/models/svm.hpp"
#include "bilevel/problem/check_gradient.hpp"
#include "support/catch.hpp"

namespace svm_back_ends_test {
using namespace bilevel;
using V = Vector<double>;

static_assert(LowerSolverFor<SvmLowerSolver<>, SvmProblem<>>);
static_assert(ConvexSolver<SvmSubproblemSolver<>, BilevelSubproblem<SvmProblem<>>>);

SvmFolds<> three_folds(const SparseDataset<>& data) {
  return {data.features, find_classes(data.response).encode(data.response),
          make_splits({.folds = 3, .shuffle = false}, data.rows())};
}

SvmFolds<> generated(Index rows, Index features, double density, std::uint64_t seed) {
  return three_folds(generate_sparse_classification<double>(
      {.rows = rows, .features = features, .seed = seed}, density));
}

Box<double> wide_box(Index features) {
  V least = V::Zero(features + 1);
  least[0] = 1e-3;
  return {least, V::Constant(features + 1, 5)};
}

LowerSolution<double> solve_lower(SvmLowerSolver<>& solver, const V& x) {
  LowerSolution<double> solution;
  solver.solve_at(x, {.tolerance = 1e-10}, solution);
  REQUIRE(solution.status == ConvexStatus::Solved);
  return solution;
}

TEST_CASE("The SVM's lower level has its closed form on two points") {
  // Rows at 1 and 5, one of each class: the margin needs w = 1/2, and the ridge allows 4 / lambda.
  const Matrix<double> features = (Matrix<double>(3, 1) << 1, 5, 9).finished();
  const SvmFolds<> data(features.sparseView(), (V(3) << -1, 1, 1).finished(), {{{0, 1}, {2}}});
  SvmLowerSolver<> solver(data);
  const double lambda = GENERATE(0.1, 20.0);
  const double bound = GENERATE(0.0, 0.1, 3.0);
  const auto solution = solve_lower(solver, data.to_x({lambda, V::Constant(1, bound)}));

  const double w = std::min({0.5, 4 / lambda, bound});
  const auto [weights, intercept] = data.from_y(solution.point);
  CHECK(weights[0] == Approx(w).margin(1e-9));
  CHECK(intercept == Approx(-3 * w).margin(1e-9));
  CHECK(solution.value == Approx(2 - 4 * w + lambda / 2 * w * w));
}

TEST_CASE("The SVM's value function has no duality gap, and the slope of finite differences") {
  struct Shape {
    Index rows, features;
    double density;
  };
  const Shape shape = GENERATE(Shape{90, 4, 1}, Shape{240, 40, 0.2}, Shape{30, 120, 1},
                               Shape{600, 140, 0.1}, Shape{1500, 5, 1});
  const SvmFolds<> data = generated(shape.rows, shape.features, shape.density, 3);
  const auto problem = svm_problem(data, wide_box(shape.features));
  SvmLowerSolver<> solver(data);
  Random random(4);
  for (const double mu : {1e-3, 1e3, 0.3}) {
    V x = random.uniform_vector<double>(shape.features + 1, 0.01, 0.5);
    x[0] = mu;
    const auto at = solve_lower(solver, x);
    CAPTURE(shape.features, mu);
    CHECK(problem.lower_objective()(x, at.point) == Approx(at.value).epsilon(1e-12).margin(1e-13));
    CHECK(at.bound == Approx(at.value).epsilon(1e-7).margin(1e-7));
    V rows(problem.lower_row_count());
    problem.lower_rows(x, at.point, rows);
    CHECK(rows.maxCoeff() <= 0);
    CHECK(at.multipliers.dot(rows) == Approx(0).margin(1e-6));

    const V d = 1e-5 * x.cwiseProduct(random.normal_vector<double>(x.size()));
    const double rise = (solve_lower(solver, x + d).value - solve_lower(solver, x - d).value) / 2;
    CHECK(at.subgradient.dot(d) == Approx(rise).epsilon(1e-3).margin(1e-8));

    // A solve that is cut short still gives a linearisation below V.
    LowerSolution<double> rough;
    solver.solve_at(2 * x, {.max_iterations = 1}, rough);
    CHECK((rough.status == ConvexStatus::Inaccurate || rough.bound == Approx(rough.value)));
    CHECK(rough.bound - rough.subgradient.dot(x) <= at.value + 1e-9);
  }
}

TEST_CASE("The SVM's lower level has no duality gap with too many rows and features to factor") {
  const SvmFolds<> data = generated(1200, 2000, 0.005, 9);
  SvmLowerSolver<> solver(data);
  for (const double bound : {10.0, 0.02}) {
    V x = V::Constant(2001, bound);
    x[0] = 0.01;
    const auto at = solve_lower(solver, x);
    CHECK(at.bound == Approx(at.value).epsilon(1e-7));
  }
}

TEST_CASE("A cold solve of the SVM's lower level copes with many features that move together") {
  auto data = generate_classification<double>({.rows = 450, .features = 150, .seed = 2});
  data.features.colwise() += 3 * Random(3).normal_vector<double>(450);
  const SvmFolds<> folds = three_folds({data.features.sparseView(), data.response});
  SvmLowerSolver<> solver(folds);
  V x = V::Constant(151, GENERATE(0.05, 10.0));
  x[0] = 0.1;
  const auto at = solve_lower(solver, x);
  CHECK(at.bound == Approx(at.value).epsilon(1e-7));
}

TEST_CASE("The SVM's functors have the right gradients") {
  const SvmFolds<> data = generated(30, 3, 1, 5);
  Random random(6);
  const auto report =
      check_gradient(svm_problem(data, wide_box(3)), random.uniform_vector<double>(4, 0.5, 1),
                     random.normal_vector<double>(12));
  INFO(report.message);
  CHECK(report.passed);
}

TEST_CASE("The SVM's subproblem solver agrees with the bundle method") {
  const double epsilon = GENERATE(0.0, 0.01, 10.0);
  const SvmFolds<> data = generated(36, 2, 1, 7);
  SvmLowerSolver<> lower(data);
  auto options = IpDcaOptions<double>::slides(epsilon, 1e-9);
  options.proximal_weight = 0.1;
  options.inexactness = Inexactness::Exact;
  V least = wide_box(2).lower();
  least[2] = 0.2;
  IpDca solver(svm_problem(data, Box(least, V::Constant(3, 0.6))), options, std::ref(lower),
               SvmSubproblemSolver<>(data));
  solver.start(V::Constant(3, 0.3), V::Zero(9));
  REQUIRE(solver.step());

  const auto& program = solver.subproblem();
  const auto merit = [&](const V& z) {
    V rows(program.rows());
    const double value = program.evaluate(z, rows);
    CHECK(rows.head(rows.size() - 1).maxCoeff() <= 1e-7);
    return value + program.beta() * std::max(rows[rows.size() - 1], 0.0);
  };
  V structured(12);
  structured << solver.x(), solver.y();
  ConvexSolution<double> general{.point = program.centre()};
  Bundle<double>().solve(program, {.tolerance = 1e-9}, general);
  CHECK(merit(structured) == Approx(merit(general.point)).epsilon(1e-5));
  CHECK((structured - general.point).norm() < 1e-2);
}

TEST_CASE("A warm solve of the SVM's lower level allocates nothing") {
  const SvmFolds<> data = generated(150, 10, 1, 8);
  SvmLowerSolver<> solver(data);
  V x = V::Constant(11, 0.3);
  LowerSolution<double> solution = solve_lower(solver, x);
  x *= 1.5;
  CHECK(testing::allocations([&] { solver.solve_at(x, {}, solution); }) == 0);
  CHECK(solution.iterations > 3);
}

TEST_CASE("The SVM's back ends reject an x outside their domain") {
  const SvmFolds<> data = generated(30, 3, 1, 5);
  SvmLowerSolver<> solver(data);
  LowerSolution<double> solution;
  CHECK_REJECTS(solver.solve_at(V::Ones(3), {}, solution), "x has 3 entries");
  CHECK_REJECTS(solver.solve_at(V::Zero(4), {}, solution), "positive mu");
  CHECK_REJECTS(svm_problem(data, Box(V::Zero(4), V::Ones(4))), "positive mu");
}

DATA_TEST_CASE("The SVM's value function agrees with Clarabel's on real data") {
  std::ifstream table(testing::reference_folder() / "svm_lower_level.csv");
  std::string line;
  REQUIRE(std::getline(table, line));
  while (std::getline(table, line)) {
    INFO(line);
    std::ranges::replace(line, ',', ' ');
    std::istringstream cells(line);
    std::string name;
    cells >> name;
    const std::vector<double> row{std::istream_iterator<double>(cells), {}};
    REQUIRE(row.size() == 6);
    REQUIRE(row[0] == 0);

    const auto all = read_libsvm((testing::data_folder() / name).string());
    std::ifstream split(testing::data_folder() / "splits" / (name + ".txt"));
    std::vector<Index> order(all.rows() / 6 * 3);
    for (Index& entry : order) split >> entry;
    const SvmFolds<> data = three_folds(take_rows(all, order));
    const Index n = data.features();
    SvmLowerSolver<> solver(data);
    const auto at = solve_lower(solver, data.to_x({row[1], V::Constant(n, row[2])}));

    const V units = data.to_x({1, V::Ones(n)});
    const auto near = [](double value) { return Approx(value).epsilon(1e-6).margin(1e-6); };
    CHECK(at.value == near(row[3]));
    CHECK(at.subgradient[0] * units[0] == near(row[4]));
    CHECK(at.subgradient.tail(n).dot(units.tail(n)) == near(row[5]));
  }
}

}  // namespace svm_back_ends_test

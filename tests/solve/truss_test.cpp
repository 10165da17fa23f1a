#include <Eigen/SparseCholesky>
#include <cmath>
#include <vector>

#include "bilevel/inspect.hpp"
#include "bilevel/problem/linear_rows.hpp"
#include "bilevel/sets/box.hpp"
#include "bilevel/solve.hpp"
#include "support/catch.hpp"
#include "support/problems.hpp"

namespace truss_test {

using namespace testing;
using Sparse = Eigen::SparseMatrix<double>;

/// A cantilever of bars with areas x, loaded along its top. The displacements y have the least
/// energy, and the leader lowers the load's work with a given volume.
struct Truss {
  Sparse stretch;  // of each bar, from the displacements
  Vec length, stiffness, load;

  Truss() = default;
  Truss(Index columns, std::uint64_t seed) {
    bilevel::Random random(seed);
    const Index rows = columns / 3, ny = 2 * rows * (columns - 1);
    std::vector<Eigen::Triplet<double, Index>> entries;
    std::vector<double> lengths;
    for (Index from = 0; from < rows * columns; ++from) {
      for (const auto& [right, up] : {std::pair{1, 0}, {0, 1}, {1, 1}, {1, -1}}) {
        const Index to = from + right * rows + up, level = from % rows + up;
        if (level < 0 || level >= rows || to < rows || to >= rows * columns) continue;
        const double span = std::hypot(right, up);
        for (const auto& [node, sign] : {std::pair{from - rows, -1}, {to - rows, 1}}) {
          if (node < 0) continue;
          entries.emplace_back(std::ssize(lengths), 2 * node, sign * right / span);
          entries.emplace_back(std::ssize(lengths), 2 * node + 1, sign * up / span);
        }
        lengths.push_back(span);
      }
    }
    length = Eigen::Map<Vec>(lengths.data(), std::ssize(lengths));
    stiffness = 100 * length.cwiseInverse();
    stretch.resize(length.size(), ny);
    stretch.setFromTriplets(entries.begin(), entries.end());
    load.setZero(ny);
    for (Index j = 2 * rows - 1; j < ny; j += 2 * rows) load[j] = -random.uniform(0.5, 1.5);
  }

  /// The energy, which is f.
  double operator()(In x, In y) const { return x.dot(density(y)) - load.dot(y); }
  void gradient(In x, In y, Out dx, Out dy) const {
    dx = density(y);
    dy = unbalanced(x, y);
  }

  [[nodiscard]] Vec density(In y) const {
    const Vec e = stretch * y;
    return stiffness.cwiseProduct(e.cwiseAbs2()) / 2;
  }
  [[nodiscard]] Vec unbalanced(In x, In y) const {
    Vec force = stretch * y;
    force.array() *= x.array() * stiffness.array();
    return stretch.transpose() * force - load;
  }
};

struct Work {
  Vec load;
  double operator()(In /*x*/, In y) const { return load.dot(y); }
  void gradient(In /*x*/, In /*y*/, Out dx, Out dy) const {
    dx.setZero();
    dy = load;
  }
};

constexpr double thinnest = 0.01, thickest = 10;

/// No node may move by more than `gap`, to the left or down.
auto design(const Truss& truss, double gap = bilevel::infinity<double>) {
  const Index nx = truss.length.size(), ny = truss.load.size();
  const bilevel::LinearRows volume(Eigen::MatrixXd(truss.length.transpose()), Sparse(1, ny),
                                   vec({truss.length.sum()}));
  return problem(Scalar(Work{truss.load}), Scalar(truss), {}, {}, Rows(volume))
      .with_x_set(bilevel::Box(Vec::Constant(nx, thinnest), Vec::Constant(nx, thickest)))
      .with_y_set(
          bilevel::Box(Vec::Constant(ny, -gap), Vec::Constant(ny, bilevel::infinity<double>)));
}

/// The method of optimality criteria, which converges to the least work from any design: each bar
/// grows with its strain, at the scale that keeps the volume.
double work_after_resizing(const Truss& truss, Vec x) {
  Vec y;
  for (int round = 0; round < 20; ++round) {
    const Sparse stiff = Vec(x.cwiseProduct(truss.stiffness)).asDiagonal() * truss.stretch;
    y = Eigen::SimplicialLDLT<Sparse>(truss.stretch.transpose() * stiff).solve(truss.load);
    const Vec wanted = truss.density(y).cwiseQuotient(truss.length).cwiseSqrt().cwiseProduct(x);
    for (double low = 1e-9, high = 1e9; high > (1 + 1e-12) * low;) {
      const double scale = std::sqrt(low * high);
      x = (scale * wanted).cwiseMax(thinnest).cwiseMin(thickest);
      (x.dot(truss.length) > truss.length.sum() ? high : low) = scale;
    }
  }
  return truss.load.dot(y);
}

TEST_CASE("a truss is solved although the loop's displacements run off") {
  const Truss truss(15, GENERATE(0, 1, 2));
  const auto result =
      bilevel::solve(design(truss), Vec::Ones(truss.length.size()), Vec::Zero(truss.load.size()));
  INFO(result.report());
  REQUIRE(result.converged());
  CHECK(truss.unbalanced(result.x, result.y).norm() < 1e-6);

  // The work is convex in x, and least if all bars between their bounds are strained alike.
  const Vec strain = truss.density(result.y).cwiseQuotient(truss.length);
  double could_grow = 0, could_shrink = bilevel::infinity<double>;
  for (Index j = 0; j < strain.size(); ++j) {
    if (result.x[j] < 0.99 * thickest) could_grow = std::max(could_grow, strain[j]);
    if (result.x[j] > 2 * thinnest) could_shrink = std::min(could_shrink, strain[j]);
  }
  CHECK(could_grow == Approx(could_shrink).epsilon(0.01));
  CHECK(truss.length.dot(result.x) == Approx(truss.length.sum()));
}

TEST_CASE("a large truss reaches its least work, in any units") {
  const auto [columns, seed, in_newtons] =
      GENERATE(table<int, int, bool>({{24, 1, false}, {24, 3, false}, {45, 5, true}}));
  Truss truss(columns, seed);
  // Strains of 1e-4 are then short beside the step of a difference.
  truss.stiffness *= in_newtons ? 2e5 : 1;
  truss.load *= in_newtons ? 1e4 : 1;
  const auto result =
      bilevel::solve(design(truss), Vec::Ones(truss.length.size()), Vec::Zero(truss.load.size()));
  INFO(result.report());
  REQUIRE(result.converged());
  CHECK(truss.unbalanced(result.x, result.y).norm() < 1e-6 * truss.load.norm());

  CHECK(result.upper_value == Approx(work_after_resizing(truss, result.x)).epsilon(1e-5));
  CHECK(truss.length.dot(result.x) == Approx(truss.length.sum()));
}

/// The same form for a heated square of conductors, which is cooled at the middle of one edge.
Truss plate(Index side) {
  std::vector<Eigen::Triplet<double, Index>> entries;
  Index count = 0;
  for (Index node = 0; node < side * side; ++node) {
    for (const Index next : {node + side, node % side + 1 < side ? node + 1 : side * side}) {
      if (next >= side * side) continue;
      entries.emplace_back(count, node, 1);
      entries.emplace_back(count++, next, -1);
    }
    if (std::abs(node - side / 2) <= side / 8) entries.emplace_back(count++, node, 1);
  }
  Truss grid;
  grid.stretch.resize(count, side * side);
  grid.stretch.setFromTriplets(entries.begin(), entries.end());
  grid.length = grid.stiffness = Vec::Ones(count);
  grid.load = bilevel::Random(2).uniform_vector(side * side, 20, 60) / (side * side);
  return grid;
}

TEST_CASE("a plate, on which F is flat in most directions, is solved in few steps") {
  const Truss grid = plate(50);
  const auto result =
      bilevel::solve(design(grid), Vec::Ones(grid.length.size()), Vec::Zero(grid.load.size()));
  INFO(result.report());
  REQUIRE(result.converged());
  CHECK(result.upper_value == Approx(work_after_resizing(grid, result.x)).epsilon(1e-5));
  for (const auto& stage : result.stages) CHECK(stage.evaluations < 8000);
}

TEST_CASE("a truss that comes to rest on a floor is solved") {
  const Truss truss(18, GENERATE(0, 1));
  const double gap = 0.45;
  const auto p = design(truss, gap);
  const auto result =
      bilevel::solve(p, Vec::Ones(truss.length.size()), Vec::Zero(truss.load.size()));
  INFO(result.report());
  REQUIRE(result.converged());
  const Vec push = truss.unbalanced(result.x, result.y);
  CHECK(push.cwiseMin((result.y.array() + gap).matrix()).cwiseAbs().maxCoeff() < 1e-5);
  CHECK(push.maxCoeff() > 0.1);

  // No move of volume from one bar to another lowers the work.
  bilevel::Random random(1);
  for (int trial = 0; trial < 20; ++trial) {
    Vec x = result.x;
    const Index from = random.index(x.size()), to = random.index(x.size());
    const double volume = std::min((x[from] - thinnest) / 100, thickest - x[to]);
    x[from] -= volume / truss.length[from];
    x[to] += volume / truss.length[to];
    CHECK(bilevel::lower_solution(p, x, result.y).upper_value > result.upper_value - 1e-5);
  }
}

TEST_CASE("the follower's reply is as accurate from a y that has run off") {
  const Truss truss(GENERATE(6, 18), 0);
  const Index nx = truss.length.size(), ny = truss.load.size();
  const auto p = design(truss);
  bilevel::ProblemOracle<decltype(design(truss))> oracle(p);
  oracle.resize(nx, ny);
  oracle.learnt.has_matrices = GENERATE(false, true);
  const double size = GENERATE(1e6, 1e14, 1e22, 1e30);
  Vec point(nx + ny);
  point << Vec::Ones(nx), bilevel::Random(1).uniform_vector(ny, -size, size);
  bilevel::detail::SmoothLowerSolver<double> solver;
  const auto verdict = bilevel::detail::Certifier<double>(oracle, solver, 1e-6).judge({point});
  CAPTURE(ny, size);
  REQUIRE(verdict.feasible());
  CHECK(truss.unbalanced(Vec::Ones(nx), verdict.point.tail(ny)).norm() < 1e-3);
}

}  // namespace truss_test

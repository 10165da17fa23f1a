#include "examples/gan/ring.hpp"

#include <algorithm>
#include <numeric>

#include "support/catch.hpp"

namespace gan_ring_test {

using namespace gan;  // NOLINT(google-build-using-namespace)

TEST_CASE("the assignment is the cheapest of all permutations, ties included") {
  bilevel::Random random(1);
  for (int trial = 0; trial < 120; ++trial) {
    const Index n = 1 + trial % 6;
    Matrix<double> cost(n, n);
    for (double& entry : cost.reshaped()) {
      entry = trial < 60 ? random.normal() : double(random.index(3));
    }
    std::vector<Index> rows(std::size_t(n), 0);
    std::iota(rows.begin(), rows.end(), 0);
    double least = bilevel::infinity<double>;
    do {
      double total = 0;
      for (Index j = 0; j < n; ++j) total += cost(rows[std::size_t(j)], j);
      least = std::min(least, total);
    } while (std::next_permutation(rows.begin(), rows.end()));
    CHECK(least_assignment_cost(cost) == Approx(least).margin(1e-12));
  }
}

TEST_CASE("a shifted and reordered sample lies at the length of the shift") {
  bilevel::Random random(2);
  Matrix<double> points(2, 200);
  draw_from_ring(random, points);
  Matrix<double> shifted = points.rowwise().reverse().colwise() + Eigen::Vector2d(3, 4);
  CHECK(assignment_distance(points, shifted) == Approx(5));
  shifted(0, 0) = bilevel::not_a_number<double>;
  CHECK_REJECTS(assignment_distance(points, shifted), "finite");
}

TEST_CASE("the ring has eight equal modes of the stated width") {
  bilevel::Random random(3);
  const double blur = GENERATE(0.0, 0.05);
  Matrix<double> points(2, 16000);
  draw_from_ring(random, points, blur);
  for (int k = 0; k < 8; ++k) {
    const double angle = k * std::numbers::pi / 4;
    const Eigen::Vector2d centre(2 * std::cos(angle), 2 * std::sin(angle));
    const Eigen::ArrayXd squares = (points.colwise() - centre).colwise().squaredNorm();
    const auto count = double((squares < 0.25).count());
    CHECK(count == Approx(2000).margin(160));
    CHECK((squares < 0.25).select(squares, 0.0).sum() / (2 * count) ==
          Approx(0.02 * 0.02 + blur * blur).epsilon(0.1));
  }
}

TEST_CASE("a mode counts from 1% of the points within three deviations") {
  Matrix<double> points = Matrix<double>::Zero(2, 1000);
  points.middleCols(0, 10).colwise() = Eigen::Vector2d(2.059, 0);
  points.middleCols(10, 9).colwise() = Eigen::Vector2d(0, 2);
  points.middleCols(20, 500).colwise() = Eigen::Vector2d(-2.061, 0);
  CHECK(coverage(points).modes == 1);
  CHECK(coverage(points).share == Approx(0.019));
}

}  // namespace gan_ring_test

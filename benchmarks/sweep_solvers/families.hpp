#pragma once

#include <algorithm>
#include <vector>

#include "benchmarks/sweep_solvers/functors.hpp"
#include "bilevel/core/random.hpp"

/// Seeded problems with n lower variables. The same seed gives the same data in either precision.
namespace sweep {

/// F, f and the lower level's constraints: 0 <= y <= ceiling if `boxed`, and the rows.
template <class T, class Upper, class Lower>
struct Family {
  Upper upper;
  Lower lower;
  Index nx, ny;
  Capacities<T> rows{};
  bool boxed = false;
  T ceiling = bilevel::infinity<T>;
};

template <class T, class Data>
using QuadraticFamily = Family<T, Tracking<T>, Response<Data>>;

template <class T>
Sparse<T> from_entries(Index rows, Index columns, const std::vector<Eigen::Triplet<T>>& entries) {
  Sparse<T> matrix(rows, columns);
  matrix.setFromTriplets(entries.begin(), entries.end());
  return matrix;
}

/// Subsidies x steer a buyer whose holdings lie in [0, 1] and have a dense covariance.
template <class T>
QuadraticFamily<T, Matrix<T>> subsidies(Index n, bilevel::Random random) {
  const Matrix<T> root = random.normal_vector<T>(n * n).reshaped(n, n);
  Matrix<T> q = root * root.transpose() / static_cast<T>(n);
  q.diagonal().array() += T(0.2);
  return {.upper = {random.uniform_vector<T>(n, -0.3, 1.3)},
          .lower = {q, random.normal_vector<T>(n)},
          .nx = n,
          .ny = n,
          .boxed = true,
          .ceiling = 1};
}

/// Forces x shape a string that lies on the ground y >= 0.
template <class T>
QuadraticFamily<T, Sparse<T>> obstacle(Index n, bilevel::Random random) {
  std::vector<Eigen::Triplet<T>> entries;
  for (Index j = 0; j < n; ++j) {
    entries.emplace_back(j, j, 9);
    if (j > 0) entries.emplace_back(j, j - 1, -4);
    if (j > 0) entries.emplace_back(j - 1, j, -4);
  }
  return {.upper = {random.uniform_vector<T>(n, -1, 2)},
          .lower = {from_entries(n, n, entries), random.normal_vector<T>(n)},
          .nx = n,
          .ny = n,
          .boxed = true};
}

/// Incentives x steer n flows, each over three of n / 2 links of limited capacity.
template <class T>
QuadraticFamily<T, Sparse<T>> network(Index n, bilevel::Random random) {
  std::vector<Eigen::Triplet<T>> costs;
  std::vector<Eigen::Triplet<T>> routes;
  for (Index j = 0; j < n; ++j) {
    costs.emplace_back(j, j, random.uniform(0.5, 2));
    for (int link = 0; link < 3; ++link) routes.emplace_back(random.index(n / 2), j, 1);
  }
  return {.upper = {random.uniform_vector<T>(n, 0, 2)},
          .lower = {from_entries(n, n, costs), random.uniform_vector<T>(n, 0, 2)},
          .nx = n,
          .ny = n,
          .rows = {from_entries(n / 2, n, routes), random.uniform_vector<T>(n / 2, 3, 9)}};
}

/// Logistic regression on n features and 2n + 50 rows, with a penalty for each of three groups.
template <class T>
Family<T, Logistic<T>, Logistic<T>> logistic(Index n, bilevel::Random random) {
  const Vector<T> truth = random.normal_vector<T>(n) * 2 / std::sqrt(static_cast<T>(n));
  const auto signed_rows = [&, rows = 2 * n + 50]() -> Matrix<T> {
    const Matrix<T> features = random.normal_vector<T>(rows * n).reshaped(rows, n);
    const Vector<T> scores = features * truth + random.normal_vector<T>(rows);
    return scores.cwiseSign().asDiagonal() * features;
  };
  return {.upper = {signed_rows(), false}, .lower = {signed_rows(), true}, .nx = 3, .ny = n};
}

}  // namespace sweep

// The data, eight narrow Gaussians on a circle, and the score of a generator's samples.
#pragma once

#include <array>
#include <bilevel/core/random.hpp>
#include <cmath>
#include <cstddef>
#include <limits>
#include <numbers>
#include <stdexcept>
#include <utility>

#include "product.hpp"

namespace gan {

inline constexpr int ring_modes = 8;
inline constexpr double ring_radius = 2.0;
inline constexpr double ring_deviation = 0.02;

inline const Eigen::Vector2d& ring_centre(std::size_t mode) {
  static const auto centres = [] {
    std::array<Eigen::Vector2d, ring_modes> points;
    for (std::size_t k = 0; k < points.size(); ++k) {
      const double angle = 2 * std::numbers::pi * double(k) / ring_modes;
      points[k] = ring_radius * Eigen::Vector2d(std::cos(angle), std::sin(angle));
    }
    return points;
  }();
  return centres[mode];
}

// Fills a matrix with standard normal draws. The polar method makes two for one
// logarithm and no sine, which matters because a step draws a thousand.
template <class T>
void draw_normal(bilevel::Random& random, Matrix<T>& values) {
  for (Index i = 0; i < values.size();) {
    const T u = T(random.uniform(-1, 1));
    const T v = T(random.uniform(-1, 1));
    const T square = u * u + v * v;
    if (square >= 1 || square == 0) continue;
    const T scale = std::sqrt(-2 * std::log(square) / square);
    values(i++) = scale * u;
    if (i < values.size()) values(i++) = scale * v;
  }
}

// Fills the columns of `points` with independent draws, plus Gaussian noise of deviation `blur`.
template <class T>
void draw_from_ring(bilevel::Random& random, Matrix<T>& points, double blur = 0) {
  draw_normal(random, points);
  points *= T(std::hypot(ring_deviation, blur));
  for (Index j = 0; j < points.cols(); ++j) {
    points.col(j) += ring_centre(std::size_t(random.index(ring_modes))).cast<T>();
  }
}

// The least total cost of giving each column of a finite square matrix a row of its own, by
// shortest augmenting paths: O(n^3) at worst.
inline double least_assignment_cost(const Matrix<double>& cost) {
  using Indices = Eigen::Matrix<Index, Eigen::Dynamic, 1>;
  constexpr Index none = -1;
  const Index n = cost.rows();
  Eigen::VectorXd price = Eigen::VectorXd::Zero(n);  // dual variables of the rows
  Eigen::VectorXd distance(n);
  Indices column_of = Indices::Constant(n, none);
  Indices row_of = Indices::Constant(n, none);
  Indices reached_from(n);
  Indices rows = Indices::LinSpaced(n, 0, n - 1);  // the first `open` are not yet settled
  for (Index start = 0; start < n; ++start) {
    distance.setConstant(std::numeric_limits<double>::infinity());
    Index open = n;
    Index row = none;
    double offset = 0;
    for (Index column = start; column != none; column = column_of[row]) {
      if (row != none) offset = distance[row] - (cost(row, column) - price[row]);
      Index nearest = 0;
      for (Index k = 0; k < open; ++k) {
        const Index i = rows[k];
        const double through = offset + cost(i, column) - price[i];
        if (through < distance[i]) {
          distance[i] = through;
          reached_from[i] = column;
        }
        if (distance[i] < distance[rows[nearest]]) nearest = k;
      }
      row = rows[nearest];
      std::swap(rows[nearest], rows[--open]);
    }
    for (const Index i : rows.tail(n - open)) price[i] += distance[i] - distance[row];
    while (row != none) {
      column_of[row] = reached_from[row];
      std::swap(row, row_of[column_of[row]]);
    }
  }
  double total = 0;
  for (Index j = 0; j < n; ++j) total += cost(row_of[j], j);
  return total;
}

// Mean distance between the columns of two samples of equal size under the best pairing.
inline double assignment_distance(const Matrix<double>& a, const Matrix<double>& b) {
  if (a.cols() != b.cols() || a.cols() == 0 || !a.allFinite() || !b.allFinite()) {
    throw std::invalid_argument("samples must be finite, not empty and of equal size");
  }
  Matrix<double> cost(a.cols(), b.cols());
  for (Index j = 0; j < b.cols(); ++j) {
    cost.col(j) = (a.colwise() - b.col(j)).colwise().norm().transpose();
  }
  return least_assignment_cost(cost) / double(a.cols());
}

struct Coverage {
  int modes = 0;     // those with at least 1% of the points within three standard deviations
  double share = 0;  // of the points that are as close to any mode
};

inline Coverage coverage(const Matrix<double>& points) {
  Coverage found;
  for (std::size_t mode = 0; mode < ring_modes; ++mode) {
    const Index count =
        ((points.colwise() - ring_centre(mode)).colwise().norm().array() <= 3 * ring_deviation)
            .count();
    if (100 * count >= points.cols()) ++found.modes;
    found.share += double(count) / double(points.cols());
  }
  return found;
}

// The assignment distance from `points` to as many fresh points of the ring.
inline double distance_to_ring(const Matrix<double>& points, bilevel::Random& random) {
  Matrix<double> truth(2, points.cols());
  draw_from_ring(random, truth);
  return assignment_distance(points, truth);
}

}  // namespace gan

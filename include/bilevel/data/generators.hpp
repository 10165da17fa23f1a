#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "bilevel/core/checks.hpp"
#include "bilevel/core/random.hpp"
#include "bilevel/data/dataset.hpp"
#include "bilevel/data/folds.hpp"
#include "bilevel/data/labels.hpp"

namespace bilevel {

/// Two classes, -1 and +1, either side of a hyperplane through the origin.
struct ClassificationRecipe {
  Index rows = 600;
  Index features = 20;
  Index informative = 5;  ///< The label depends on this many leading features, or on all if fewer.
  double noise = 0.3;     ///< The noise in a row's score, relative to the score's spread.
  std::uint64_t seed = 0;
};

/// The regression problem of the BiC-GAFFA paper; see group_regression_coefficients.
struct GroupRegressionRecipe {
  Index rows = 500;
  Index features = 150;
  double signal_to_noise = 3;  ///< The norm of the signal over that of the noise.
  std::uint64_t seed = 0;
};

namespace detail {

template <class Recipe>
void check_shape(const Recipe& recipe) {
  require_at_least("rows", static_cast<double>(recipe.rows), 1);
  require_at_least("features", static_cast<double>(recipe.features), 1);
}

template <Real T>
Matrix<T> normal_matrix(Index rows, Index columns, Random& random) {
  Matrix<T> draws(rows, columns);
  for (Index i = 0; i < draws.size(); ++i) draws(i) = static_cast<T>(random.normal());
  return draws;
}

/// The signal plus normal noise of `ratio` times its norm.
template <Real T>
Vector<T> with_noise(const Vector<T>& signal, double ratio, Random& random) {
  const Vector<T> noise = random.normal_vector<T>(signal.size());
  return signal + (static_cast<T>(ratio) * signal.norm() / noise.norm()) * noise;
}

template <FeatureMatrix Features, Real T = typename Features::Scalar>
Vector<T> draw_labels(const Features& features, const ClassificationRecipe& recipe,
                      Random& random) {
  require_at_least("informative", static_cast<double>(recipe.informative), 1);
  require_at_least("noise", recipe.noise, 0);
  Vector<T> direction = Vector<T>::Zero(recipe.features);
  for (Index j = 0; j < std::min(recipe.informative, recipe.features); ++j) {
    direction[j] = static_cast<T>(random.uniform(0.5, 1.5) * (j % 2 == 0 ? 1 : -1));
  }
  return with_noise<T>(features * direction, recipe.noise, random).unaryExpr([](T score) {
    return ClassLabels<T>{}.decode(score);
  });
}

}  // namespace detail

/// Standard normal features.
template <Real T = double>
DenseDataset<T> generate_classification(const ClassificationRecipe& recipe = {}) {
  detail::check_shape(recipe);
  Random random(recipe.seed);
  DenseDataset<T> data{detail::normal_matrix<T>(recipe.rows, recipe.features, random)};
  data.response = detail::draw_labels(data.features, recipe, random);
  return data;
}

/// Each feature is standard normal with probability `density`, and otherwise zero.
template <Real T = double>
SparseDataset<T> generate_sparse_classification(const ClassificationRecipe& recipe,
                                                double density) {
  detail::check_shape(recipe);
  detail::require(density > 0 && density <= 1, "density must be in (0, 1], but is ", density);
  Random random(recipe.seed);
  const auto width = static_cast<double>(recipe.features);
  // Runs of zeros are geometric, so that the cost is that of the stored entries.
  const auto zeros = [&] {
    return static_cast<Index>(
        std::min(std::log1p(-random.uniform()) / std::log1p(-density), width));
  };
  SparseDataset<T> data{SparseRows<T>(recipe.rows, recipe.features)};
  for (Index i = 0; i < recipe.rows; ++i) {
    data.features.startVec(i);
    for (Index j = zeros(); j < recipe.features; j += 1 + zeros()) {
      data.features.insertBack(i, j) = static_cast<T>(random.normal());
    }
  }
  data.features.finalize();
  data.response = detail::draw_labels(data.features, recipe, random);
  return data;
}

/// Five equal blocks, each of which begins 1, 2, 3, 4, 5 and is otherwise zero.
template <Real T = double>
Vector<T> group_regression_coefficients(Index features) {
  constexpr Index blocks = 5;
  detail::require_at_least("features", static_cast<double>(features), blocks);
  const Index block = features / blocks;
  Vector<T> coefficients = Vector<T>::Zero(features);
  for (Index j = 0; j < blocks * block; ++j) {
    if (j % block < 5) coefficients[j] = static_cast<T>(j % block + 1);
  }
  return coefficients;
}

/// Standard normal features and a noisy linear response, with no intercept.
template <Real T = double>
DenseDataset<T> generate_group_regression(const GroupRegressionRecipe& recipe = {}) {
  detail::check_shape(recipe);
  detail::require_positive("signal_to_noise", recipe.signal_to_noise);
  const Vector<T> coefficients = group_regression_coefficients<T>(recipe.features);
  Random random(recipe.seed);
  DenseDataset<T> data{detail::normal_matrix<T>(recipe.rows, recipe.features, random)};
  data.response =
      detail::with_noise<T>(data.features * coefficients, 1 / recipe.signal_to_noise, random);
  return data;
}

/// Gives a random `fraction` of the rows the other class's label, and returns them in order.
template <Real T>
std::vector<Index> flip_labels(Vector<T>& labels, double fraction, std::uint64_t seed = 0) {
  detail::require(fraction >= 0 && fraction <= 1, "fraction must be in [0, 1], but is ", fraction);
  const ClassLabels<T> classes = find_classes(labels);
  std::vector<Index> rows = row_range(0, labels.size());
  // A stream of its own, so that the same seed elsewhere does not pick the same rows.
  Random(~seed).shuffle(rows);
  rows.resize(static_cast<std::size_t>(std::lround(fraction * static_cast<double>(rows.size()))));
  std::sort(rows.begin(), rows.end());
  for (const Index row : rows) {
    labels[row] = labels[row] == classes.positive ? classes.negative : classes.positive;
  }
  return rows;
}

}  // namespace bilevel

#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "bilevel/data/generators.hpp"

namespace example {

/// A hyper-cleaning task, and its answer.
struct NoisyLabels {
  bilevel::SparseDataset<> train, validation, test;
  std::vector<bilevel::Index> flipped;  ///< The training rows with wrong labels, in order.
};

/// Deals shuffled rows to the training and validation sets and the rest to the test set, then flips
/// a fraction of the training labels.
inline NoisyLabels draw_noisy_labels(const bilevel::SparseDataset<>& data, bilevel::Index train,
                                     bilevel::Index validation, double fraction,
                                     std::uint64_t seed) {
  std::vector<bilevel::Index> order = bilevel::row_range(0, data.rows());
  bilevel::Random(seed).shuffle(order);
  const auto take = [&](bilevel::Index first, bilevel::Index last) {
    return bilevel::take_rows(data, std::span(order.begin() + first, order.begin() + last));
  };
  NoisyLabels task{
      take(0, train), take(train, train + validation), take(train + validation, data.rows()), {}};
  task.flipped = bilevel::flip_labels(task.train.response, fraction, seed);
  return task;
}

/// The chance that a flipped row weighs less than a right one, with ties as half. NaN without
/// flips.
inline double flipped_auc(const bilevel::Vector<double>& weights,
                          const std::vector<bilevel::Index>& flipped) {
  std::vector<double> right;
  for (bilevel::Index row = 0; row < weights.size(); ++row) {
    if (!std::binary_search(flipped.begin(), flipped.end(), row)) right.push_back(weights[row]);
  }
  std::sort(right.begin(), right.end());
  double wins = 0;
  for (const bilevel::Index row : flipped) {
    const auto [first, last] = std::equal_range(right.begin(), right.end(), weights[row]);
    wins += static_cast<double>(right.end() - last) + static_cast<double>(last - first) / 2;
  }
  return flipped.empty() ? bilevel::not_a_number<double>
                         : wins / static_cast<double>(flipped.size() * right.size());
}

}  // namespace example

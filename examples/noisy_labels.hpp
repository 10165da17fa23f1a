#pragma once

#include <Eigen/Cholesky>
#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "bilevel/data/generators.hpp"
#include "bilevel/models/linear_model.hpp"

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

/// In a task without flips, gives a share of the training rows of one class the other's label.
inline void flip_one_class(NoisyLabels& task, bool positive, double share, std::uint64_t seed) {
  const auto classes = bilevel::find_classes(task.train.response);
  bilevel::Random random(seed + 77);  // Not the stream that dealt the rows.
  for (bilevel::Index row = 0; row < task.train.rows(); ++row) {
    double& label = task.train.response[row];
    if ((label == classes.positive) != positive || random.uniform() >= share) continue;
    label = positive ? classes.negative : classes.positive;
    task.flipped.push_back(row);
  }
}

/// The test error of what one would do without the noisy rows: a logistic regression with a
/// penalty of |w|^2 / 2 on the validation rows, here by Newton's method, which suits any units.
inline double checked_rows_error(const NoisyLabels& task) {
  const auto classes = bilevel::find_classes(task.validation.response);
  const bilevel::Index n = task.validation.columns();
  bilevel::Matrix<double> rows(task.validation.rows(), n + 1);
  rows << task.validation.features.toDense(), bilevel::Vector<double>::Ones(rows.rows());
  rows.array().colwise() *= classes.encode(task.validation.response).array();
  bilevel::Vector<double> fit = bilevel::Vector<double>::Zero(n + 1), ridge = fit;
  ridge.head(n).setOnes();
  const auto value = [&](const bilevel::Vector<double>& at) {
    return at.head(n).squaredNorm() / 2 + (-rows * at).array().exp().log1p().sum();
  };
  for (int k = 0; k < 100; ++k) {
    const bilevel::Vector<double> pull = 1 / (1 + (rows * fit).array().exp());
    const bilevel::Vector<double> gradient = ridge.cwiseProduct(fit) - rows.transpose() * pull;
    const bilevel::Vector<double> curvature = pull.array() * (1 - pull.array());
    bilevel::Matrix<double> hessian = rows.transpose() * curvature.asDiagonal() * rows;
    hessian.diagonal() += ridge;
    bilevel::Vector<double> step = hessian.llt().solve(gradient);
    if (!(step.dot(gradient) > 1e-9)) break;
    while (value(fit - step) > value(fit)) step /= 2;
    fit -= step;
  }
  const bilevel::LinearModel<> model{
      .coefficients = fit.head(n), .intercept = fit[n], .classes = classes};
  return model.test_error(task.test.features, task.test.response);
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

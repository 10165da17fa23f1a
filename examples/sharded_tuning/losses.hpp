#pragma once

#include <algorithm>
#include <bilevel/core/random.hpp>
#include <bilevel/core/types.hpp>
#include <cmath>

/// Logistic regression with a ridge penalty exp(x_k) on each group k of features. The coefficients
/// y minimise the penalised training loss, and x minimises the validation loss.
namespace sharded {

using bilevel::In;
using bilevel::Index;
using bilevel::Out;
using Vector = bilevel::Vector<double>;

inline constexpr Index kGroups = 4;

/// Rows [first, first + count) of an endless data set, each times its label, as columns. A row
/// depends on its number alone, so the data are the same however they are sharded. Each group of
/// features matters half as much as the one before.
inline bilevel::Matrix<double> generate_rows(Index first, Index count, Index features) {
  Vector truth = bilevel::Random().normal_vector(features) * 3 / std::sqrt(features);
  for (Index j = 0; j < features; ++j) truth[j] /= 1 << (j % kGroups);
  bilevel::Matrix<double> rows(features, count);
  for (Index i = 0; i < count; ++i) {
    bilevel::Random random(1 + first + i);
    rows.col(i) = random.uniform_vector(features, -2, 2);
    if (random.uniform() > 1 / (1 + std::exp(-rows.col(i).dot(truth)))) rows.col(i) *= -1;
  }
  return rows;
}

/// One shard's part of the mean loss, plus `penalty_share` times the penalty.
struct Loss {
  double value_and_gradient(In x, In y, Out dx, Out dy) const {
    dx.setZero();
    dy.setZero();
    const double loss = sum_over_rows(y, [&](const auto& block, const auto& margins) {
      const Block slopes = -1 / (total_rows * (1 + margins.exp()));
      dy.noalias() += block * slopes.matrix();
    });
    for (Index j = 0; j < y.size(); ++j) {
      const double ridge = penalty_share * std::exp(x[j % kGroups]);
      dx[j % kGroups] += ridge * y[j] * y[j] / 2;
      dy[j] += ridge * y[j];
    }
    return loss + dx.sum();
  }
  void gradient(In x, In y, Out dx, Out dy) const { value_and_gradient(x, y, dx, dy); }
  double operator()(In x, In y) const {
    double value = sum_over_rows(y, [](const auto& /*block*/, const auto& /*margins*/) {});
    for (Index j = 0; j < y.size(); ++j) {
      value += penalty_share * std::exp(x[j % kGroups]) * y[j] * y[j] / 2;
    }
    return value;
  }

  bilevel::Matrix<double> rows;
  double total_rows;
  double penalty_share;

 private:
  // A block of rows stays in cache between its margins and its share of the gradient.
  static constexpr Index kBlockRows = 64;
  using Block = Eigen::Array<double, Eigen::Dynamic, 1, 0, kBlockRows>;

  template <class Visit>
  [[nodiscard]] double sum_over_rows(In y, const Visit& visit) const {
    double sum = 0;
    for (Index i = 0; i < rows.cols(); i += kBlockRows) {
      const auto block = rows.middleCols(i, std::min(kBlockRows, rows.cols() - i));
      Block margins(block.cols());
      margins.matrix().noalias() = block.transpose() * y;
      sum += ((-margins).max(0.0) + (1 + (-margins.abs()).exp()).log()).sum();
      visit(block, margins);
    }
    return sum / total_rows;
  }
};

}  // namespace sharded

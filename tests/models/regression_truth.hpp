#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "bilevel/core/random.hpp"
#include "bilevel/data/dataset.hpp"
#include "bilevel/data/folds.hpp"
#include "bilevel/models/groups.hpp"

/// The sparse group lasso by its definition, sharing no code with the library's solver.
namespace regression_truth {

using bilevel::Index;
using Data = bilevel::DenseDataset<double>;
using Vector = bilevel::Vector<double>;

struct Penalties {
  bilevel::Groups groups;
  Vector group;
  double l1 = 0;

  static Penalties lasso(Index features, double lambda) {
    return {bilevel::Groups::consecutive(features, features), Vector::Zero(1), lambda};
  }

  /// The proximal map of step times the penalty.
  void shrink(double step, Vector& v) const {
    for (double& entry : v) entry -= std::clamp(entry, -step * l1, step * l1);
    for (Index m = 0; m < groups.count(); ++m) {
      const std::vector<Index> members = groups.members(m);
      double square = 0;
      for (const Index j : members) square += v[j] * v[j];
      if (square == 0) continue;
      for (const Index j : members) v[j] *= std::max(0.0, 1 - step * group[m] / std::sqrt(square));
    }
  }
};

/// The largest violation of the optimality conditions, as a correlation between a column and what
/// is wrong with the residual. Rescaling a column, or the response, leaves its meaning the same.
inline double violation(const Data& data, const Penalties& penalties, const Vector& beta,
                        double intercept, bool free_intercept = true) {
  const Vector residual = (data.response - data.features * beta).array() - intercept;
  const auto rows = static_cast<double>(data.rows());
  const Vector pull = data.features.transpose() * residual / rows;
  const double spread = data.response.norm() / std::sqrt(rows);
  double worst = free_intercept ? std::abs(residual.mean()) : std::abs(intercept);
  for (Index m = 0; m < penalties.groups.count(); ++m) {
    const std::vector<Index> members = penalties.groups.members(m);
    double norm = 0;
    double excess = 0;
    double largest = 0;
    for (const Index j : members) norm = std::hypot(norm, beta[j]);
    for (const Index j : members) {
      const double size = data.features.col(j).norm() / std::sqrt(rows);
      const double left = beta[j] == 0 ? std::max(std::abs(pull[j]) - penalties.l1, 0.0)
                                       : pull[j] - std::copysign(penalties.l1, beta[j]) -
                                             penalties.group[m] * beta[j] / norm;
      if (norm > 0 && size > 0) worst = std::max(worst, std::abs(left) / size);
      excess = std::hypot(excess, left);
      largest = std::max(largest, size);
    }
    if (norm == 0 && largest > 0) worst = std::max(worst, (excess - penalties.group[m]) / largest);
  }
  return spread > 0 ? worst / spread : worst;
}

/// Accelerated proximal gradient steps from `beta`, on centred data.
inline void fit(const Data& data, const Penalties& penalties, Vector& beta) {
  const auto rows = static_cast<double>(data.rows());
  const bilevel::Matrix<double> gram = data.features.transpose() * data.features / rows;
  const Vector pull = data.features.transpose() * data.response / rows;
  const double step = 1 / gram.norm();
  Vector ahead = beta;
  double age = 0;
  for (int k = 0; k < 100'000; ++k) {
    Vector next = ahead - step * (gram * ahead - pull);
    penalties.shrink(step, next);
    const bool done = (next - ahead).norm() <= 1e-12 * next.norm();
    age = (ahead - next).dot(next - beta) > 0 ? 0 : age + 1;
    ahead = next + age / (age + 3) * (next - beta);
    beta = next;
    if (done) break;
  }
}

/// The mean over splits of half the mean squared residual on the validation rows.
inline double validation_error(const Data& data, const std::vector<bilevel::Split>& splits,
                               const Penalties& penalties, bool intercept = true) {
  double sum = 0;
  Vector beta = Vector::Zero(data.columns());
  for (const bilevel::Split& split : splits) {
    Data train = take_rows(data, split.train);
    Data validation = take_rows(data, split.validation);
    for (Index j = 0; intercept && j <= data.columns(); ++j) {
      const auto column = [&](Data& part) -> bilevel::Out {
        if (j == data.columns()) return part.response;
        return part.features.col(j);
      };
      const double mean = column(train).mean();
      column(train).array() -= mean;
      column(validation).array() -= mean;
    }
    fit(train, penalties, beta);
    sum += (validation.features * beta - validation.response).squaredNorm() /
           static_cast<double>(2 * validation.rows());
  }
  return sum / static_cast<double>(splits.size());
}

/// Correlated features of which the first few matter; a share `density` of the entries is nonzero.
inline Data draw(Index rows, Index features, unsigned seed, double density = 1) {
  bilevel::Random random(seed);
  Data data{bilevel::Matrix<double>(rows, features), Vector(rows)};
  for (Index i = 0; i < rows; ++i) {
    const double common = random.normal() / 2;
    data.response[i] = 3 + random.normal();
    for (Index j = 0; j < features; ++j) {
      data.features(i, j) = random.uniform() < density ? 1 + common + random.normal() : 0;
      if (j < 6) data.response[i] += data.features(i, j) * (j % 2 == 0 ? 2 : -1);
    }
  }
  return data;
}

}  // namespace regression_truth

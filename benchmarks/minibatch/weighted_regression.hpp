// Hyper-cleaning of a regression: weights x in [0, 1] on the training rows, some of which are
// corrupt, chosen so that the weighted fit y predicts clean validation rows.
#pragma once

#include <Eigen/Cholesky>
#include <algorithm>
#include <bilevel/core/random.hpp>
#include <bilevel/problem/problem.hpp>
#include <bilevel/sets/box.hpp>
#include <cmath>
#include <cstdint>

namespace weighted_regression {

using bilevel::In;
using bilevel::Index;
using bilevel::Out;
using Matrix = bilevel::Matrix<double>;
using Vector = bilevel::Vector<double>;

inline constexpr double ridge = 1e-3;

struct Table {
  Matrix features;  // a row of data in each column, so that a batch is contiguous
  Vector response;
};

struct Recipe {
  Index rows = 200'000;
  Index validation_rows = 10'000;
  Index features = 100;
  std::uint64_t seed = 0;
};

// Every row's response is a . w plus noise of deviation 0.5, with |w| about 1. 40% of the training
// rows use another w.
struct Data {
  explicit Data(const Recipe& recipe) : corrupt(recipe.rows) {
    bilevel::Random random(recipe.seed);
    const double scale = 1 / std::sqrt(double(recipe.features));
    const Vector right = scale * random.normal_vector(recipe.features);
    const Vector wrong = scale * random.normal_vector(recipe.features);
    for (bool& flag : corrupt) flag = random.uniform() < 0.4;
    const auto draw = [&](Index rows, bool clean) {
      Table table{random.normal_vector(recipe.features * rows).reshaped(recipe.features, rows),
                  0.5 * random.normal_vector(rows)};
      for (Index i = 0; i < rows; ++i) {
        table.response[i] += table.features.col(i).dot(!clean && corrupt[i] ? wrong : right);
      }
      return table;
    };
    train = draw(recipe.rows, false);
    validation = draw(recipe.validation_rows, true);
  }

  // The validation loss at the exact solution of the lower level.
  double refit_loss(In x) const {
    const Index rows = train.response.size();
    const Index size = train.features.rows();
    constexpr Index slice = 1024;
    Matrix normal = ridge * double(rows) * Matrix::Identity(size, size);
    Vector right_side = Vector::Zero(size);
    for (Index first = 0; first < rows; first += slice) {
      const Index count = std::min(slice, rows - first);
      const auto features = train.features.middleCols(first, count);
      const Matrix weighted = features * x.segment(first, count).asDiagonal();
      normal.triangularView<Eigen::Lower>() += weighted * features.transpose();
      right_side += weighted * train.response.segment(first, count);
    }
    const Vector y = normal.llt().solve(right_side);
    return (validation.features.transpose() * y - validation.response).squaredNorm() /
           double(2 * validation.response.size());
  }

  Eigen::Array<bool, Eigen::Dynamic, 1> corrupt;
  Table train, validation;
};

// Half the mean squared residual over a range of rows: f if Weighted, with the ridge term, else F.
template <bool Weighted>
class Loss {
 public:
  explicit Loss(const Table& table) : table_(&table), count_(table.response.size()) {}

  double operator()(In x, In y) const {
    double sum = 0;
    for (Index row = first_; row < first_ + count_; ++row) {
      sum += (Weighted ? x[row] : 1) * std::pow(residual(row, y), 2);
    }
    return sum / double(2 * count_) + (Weighted ? ridge / 2 * y.squaredNorm() : 0);
  }

  void gradient(In x, In y, Out dx, Out dy) const { differentiate(x, y, &dx, &dy); }
  void gradient_x(In x, In y, Out dx) const { differentiate(x, y, &dx, nullptr); }
  void gradient_y(In x, In y, Out dy) const { differentiate(x, y, nullptr, &dy); }

 protected:
  Index rows() const { return table_->response.size(); }
  void use_rows(Index first, Index count) {
    first_ = first;
    count_ = count;
  }

 private:
  double residual(Index row, In y) const {
    return table_->features.col(row).dot(y) - table_->response[row];
  }

  void differentiate(In x, In y, Out* dx, Out* dy) const {
    const double share = 1 / double(count_);
    if (dx != nullptr) dx->setZero();
    if (dy != nullptr) *dy = (Weighted ? ridge : 0) * y;
    for (Index row = first_; row < first_ + count_; ++row) {
      const double r = residual(row, y);
      if (Weighted && dx != nullptr) (*dx)[row] = share * r * r / 2;
      if (dy != nullptr) *dy += (Weighted ? x[row] : 1) * share * r * table_->features.col(row);
    }
  }

  const Table* table_;
  Index first_ = 0;
  Index count_;
};

// The same on one of `batches` ranges of rows, which are in random order already. Each pass
// visits every range once, so that no row's weight waits long for its turn.
template <bool Weighted>
class BatchLoss : public Loss<Weighted> {
 public:
  BatchLoss(const Table& table, Index batches)
      : Loss<Weighted>(table), order_(Order::LinSpaced(batches, 0, batches - 1)) {}

  void draw_batch(bilevel::Random& random) {
    const Index batches = order_.size();
    if (turn_ % batches == 0) random.shuffle(order_);
    const Index batch = order_[turn_++ % batches];
    const Index first = batch * this->rows() / batches;
    this->use_rows(first, (batch + 1) * this->rows() / batches - first);
  }
  void full_batch() { this->use_rows(0, this->rows()); }

 private:
  using Order = bilevel::Vector<Index>;
  Order order_;
  Index turn_ = 0;
};

inline auto weight_box(const Data& data) {
  return bilevel::Box(Vector::Zero(data.corrupt.size()), Vector::Ones(data.corrupt.size()));
}

inline auto full_problem(const Data& data) {
  return bilevel::Problem(Loss<false>(data.validation), Loss<true>(data.train))
      .with_x_set(weight_box(data));
}

inline auto minibatch_problem(const Data& data, Index batches, Index validation_batches) {
  return bilevel::Problem(BatchLoss<false>(data.validation, validation_batches),
                          BatchLoss<true>(data.train, batches))
      .with_x_set(weight_box(data));
}

}  // namespace weighted_regression

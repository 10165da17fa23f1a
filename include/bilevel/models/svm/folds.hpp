#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>
#include <vector>

#include "bilevel/core/checks.hpp"
#include "bilevel/data/dataset.hpp"
#include "bilevel/data/folds.hpp"
#include "bilevel/models/algebra/row_store.hpp"

namespace bilevel {

template <Real T = double>
struct SvmHyperparameters {
  T lambda = not_a_number<T>;
  Vector<T> w_bar{};  ///< One bound per feature.
};

/// The rows and folds of an SVM selection problem, and the scale-free variables that it is posed
/// in.
///
/// With s_i the standard deviation of feature i, and `unit` the power of ten nearest their root
/// mean square: x = (unit^2 / lambda, s_i w_bar_i), and y holds (s_i w_i, intercept) of each fold
/// in turn, where the intercept is that of centred features.
template <Real T = double>
class SvmFolds {
 public:
  /// `signs` are the labels as -1 and +1. Each split trains on both classes. `column_numbers`
  /// are for messages, if the caller knows the columns by other numbers.
  SvmFolds(const SparseRows<T>& features, Vector<T> signs, std::vector<Split> splits,
           std::span<const Index> column_numbers = {})
      : store_(features, {.signs = signs}), signs_(std::move(signs)), splits_(std::move(splits)) {
    constexpr double widest = 1e60;
    const Vector<T>& spread = store_.spread();
    for (Index i = 0; i < spread.size(); ++i) {
      detail::require(spread[i] == 0 || (spread[i] >= 1 / widest && spread[i] <= widest), "column ",
                      column_numbers.empty() ? i : column_numbers[i],
                      " of features has a standard deviation of ", spread[i],
                      ", but the SVM needs one between ", 1 / widest, " and ", widest);
    }
    const auto varying = static_cast<T>((spread.array() > 0).count());
    if (varying > 0) {
      unit_ = std::pow(T(10), std::round(std::log10(spread.norm() / std::sqrt(varying))));
    }
    scale_ = (spread.array() > 0).select(spread, unit_);
    ridge_ = (unit_ / scale_.array()).square();
    measure_rows();
  }

  [[nodiscard]] Index features() const { return ridge_.size(); }
  [[nodiscard]] Index folds() const { return std::ssize(splits_); }
  [[nodiscard]] const std::vector<Split>& splits() const { return splits_; }
  [[nodiscard]] const detail::RowStore<T>& store() const { return store_; }
  [[nodiscard]] const Vector<T>& signs() const { return signs_; }
  /// The penalty is the sum of ridge_i y_i^2 / (2 x_0).
  [[nodiscard]] const Vector<T>& ridge() const { return ridge_; }
  /// The factor from w_i to y_i.
  [[nodiscard]] const Vector<T>& scale() const { return scale_; }

  /// Internal: squared sizes of the features as they are stored, over unit^2.
  struct Sizes {
    Vector<T> rows{};  ///< Each row's norm.
    T centre = 0;      ///< The norm of the mean row.
    T spread = 0;      ///< The mean distance of the rows from it.
    T narrowest = 0;   ///< See RowStore::narrowest.
  };
  [[nodiscard]] const Sizes& sizes() const { return sizes_; }

  /// Summed over the folds.
  [[nodiscard]] T training_rows() const {
    T rows = 0;
    for (const Split& split : splits_) rows += static_cast<T>(split.train.size());
    return rows;
  }

  /// In an average fold's training rows.
  [[nodiscard]] T rows_per_feature() const {
    return training_rows() / static_cast<T>(folds() * features());
  }

  [[nodiscard]] T to_mu(T lambda) const { return unit_ * unit_ / lambda; }

  [[nodiscard]] Vector<T> to_x(const SvmHyperparameters<T>& given) const {
    detail::require_positive("lambda", given.lambda);
    detail::require_size("w_bar", given.w_bar.size(), features());
    Vector<T> x(features() + 1);
    x[0] = to_mu(given.lambda);
    x.tail(features()) = given.w_bar.cwiseProduct(scale_);
    return x;
  }

  [[nodiscard]] SvmHyperparameters<T> from_x(ConstRef<T> x) const {
    return {unit_ * unit_ / x[0], x.tail(features()).cwiseQuotient(scale_)};
  }

  /// The coefficients and the intercept, on the features as they were given, of one fold's y.
  [[nodiscard]] std::pair<Vector<T>, T> from_y(ConstRef<T> y) const {
    Vector<T> w = y.head(features()).cwiseQuotient(scale_);
    const T intercept = y[features()] - w.dot(store_.shift());
    return {std::move(w), intercept};
  }

  /// The sum of the rows' hinges at one fold's y.
  [[nodiscard]] T hinge(std::span<const Index> rows, const T* y) const {
    T sum = 0;
    for (const Index row : rows) sum += std::max(1 - store_.dot(row, y), T(0));
    return sum;
  }

  /// out += factor times a subgradient of that sum.
  void add_hinge_gradient(std::span<const Index> rows, const T* y, T factor, T* out) const {
    for (const Index row : rows) {
      if (store_.dot(row, y) < 1) store_.add_to(row, -factor, out);
    }
  }

  /// The factor of fold t's validation hinges in the cross-validation error.
  [[nodiscard]] T validation_weight(Index t) const {
    return 1 / static_cast<T>(folds() * std::ssize(splits_[t].validation));
  }

 private:
  void measure_rows() {
    const Index n = features();
    const auto rows = static_cast<T>(store_.rows());
    Vector<T> widths(n + 1);
    widths << ridge_.cwiseInverse(), 0;
    Vector<T> sums = Vector<T>::Zero(n + 1);
    sizes_.rows.resize(store_.rows());
    for (Index row = 0; row < store_.rows(); ++row) {
      T norm = 0;
      store_.for_each(row, [&](Index i, T value) {
        norm += value * value * widths[i];
        sums[i] += signs_[row] * value;
      });
      sizes_.rows[row] = norm;
    }
    sizes_.centre = widths.dot((sums / rows).cwiseAbs2());
    sizes_.spread = widths.sum();
    sizes_.narrowest = std::pow(store_.narrowest() / unit_, 2);
  }

  detail::RowStore<T> store_;
  Vector<T> signs_;
  std::vector<Split> splits_;
  Vector<T> scale_, ridge_;
  T unit_ = 1;
  Sizes sizes_;
};

}  // namespace bilevel

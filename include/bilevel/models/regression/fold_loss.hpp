#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "bilevel/core/types.hpp"
#include "bilevel/models/regression/design.hpp"

namespace bilevel::detail {

/// The weights of a fold's two errors in a loss.
template <Real T>
struct Blend {
  T train = 1, validation = 0;
  bool operator==(const Blend&) const = default;
};

/// A blend of one fold's training and validation errors, each half the mean squared residual, as a
/// quadratic in the coefficients. The intercept is eliminated: it is the best for the training
/// rows.
///
/// Coordinate descent sees it through `partial` and `move` on a working set of columns. They use
/// the working set's Gram matrices while these are not much larger than the data, and residuals
/// beyond.
template <Real T>
class FoldLoss {
 public:
  /// The design must outlive the loss.
  FoldLoss(const Design<T>& design, std::vector<Index> train, std::vector<Index> validation)
      : design_(&design),
        train_(design, std::move(train)),
        validation_(design, std::move(validation)),
        shift_(design.intercept() ? train_.mean : Vector<T>::Zero(design.columns())),
        response_shift_(design.intercept() ? train_.weights.dot(design.response()) : 0),
        place_(design.columns(), -1),
        gram_limit_(gram_limit(design)),
        scratch_(design.rows()) {
    train_.centre(design, shift_, response_shift_);
    validation_.centre(design, shift_, response_shift_);
  }

  /// The most columns that are worth a Gram matrix.
  static Index gram_limit(const Design<T>& design) {
    return std::max<Index>(768, std::lround(std::sqrt(static_cast<double>(design.entries()))));
  }

  [[nodiscard]] const Design<T>& design() const { return *design_; }
  [[nodiscard]] Blend<T> blend() const { return blend_; }
  [[nodiscard]] Index train_count() const { return std::ssize(train_.rows); }
  [[nodiscard]] Index validation_count() const { return std::ssize(validation_.rows); }
  /// Of the columns, on the training rows.
  [[nodiscard]] const Vector<T>& variances() const { return train_.diagonal; }
  [[nodiscard]] bool has_gram() const { return has_gram_; }
  /// Ascending.
  [[nodiscard]] const std::vector<Index>& working_set() const { return working_; }
  [[nodiscard]] bool in_working_set(Index j) const { return place_[j] >= 0; }
  [[nodiscard]] bool complete() const { return std::ssize(working_) == design_->columns(); }

  /// The blend that the members without one of their own use. The state must be reset afterwards.
  void set_blend(Blend<T> blend) { blend_ = blend; }

  /// Makes all columns the working set, given the sums of a a' over each side's rows.
  void adopt(Matrix<T> train_sums, Matrix<T> validation_sums) {
    cached_.resize(design_->columns());
    std::iota(cached_.begin(), cached_.end(), Index{0});
    place_ = working_ = cached_;
    whole_ = true;
    train_.gram = std::move(train_sums);
    validation_.gram = std::move(validation_sums);
    for (Side* side : {&train_, &validation_}) side->finish_gram(cached_, 0, shift_);
  }

  /// Makes the working set hold the `needed` columns. The state must be reset afterwards.
  void focus(const std::vector<Index>& needed) {
    if (whole_) return;
    const Index missing =
        std::count_if(needed.begin(), needed.end(), [&](Index j) { return place_[j] < 0; });
    const Index wanted = std::ssize(needed);
    const Index size = std::ssize(cached_) + missing;
    if (!has_gram_ || wanted > gram_limit_) {
      keep_only({});
      has_gram_ = 4 * wanted <= 3 * gram_limit_;
    } else if (size > std::min(gram_limit_, 3 * wanted / 2 + 128)) {
      keep_only(needed);
    } else if (missing == 0) {
      return;
    }
    const Index kept = std::ssize(cached_);
    for (const Index j : needed) {
      if (place_[j] >= 0) continue;
      place_[j] = std::ssize(cached_);
      cached_.push_back(j);
    }
    working_ = cached_;
    std::sort(working_.begin(), working_.end());
    if (!has_gram_) return;
    for (Side* side : {&train_, &validation_}) side->extend_gram(*design_, cached_, kept, shift_);
  }

  /// Puts the state at beta, which is zero outside the working set.
  void reset(ConstRef<T> beta) {
    if (has_gram_) {
      slopes_.resize(std::ssize(cached_));
      for (Index k = 0; k < slopes_.size(); ++k) slopes_[k] = -linear(cached_[k]);
    } else {
      weights_ = blend_.train * train_.weights + blend_.validation * validation_.weights;
      state_.clear(design_->rows());
    }
    for (const Index j : working_) {
      if (beta[j] != 0) move(j, beta[j]);
    }
  }

  [[nodiscard]] T partial(Index j) const {
    return has_gram_ ? slopes_[place_[j]]
                     : product(state_, j, design_->dot(j, state_.fit)) - linear(j);
  }

  void move(Index j, T step) {
    if (has_gram_) {
      add_gram_column(blend_, place_[j], step, slopes_);
    } else {
      add(state_, j, step);
    }
  }

  [[nodiscard]] T curvature(Index j) const { return blended(blend_, &Side::diagonal, j); }
  /// An entry of the Hessian; needs `has_gram()`.
  [[nodiscard]] T curvature(Index i, Index j) const {
    return blend_.train * train_.gram(place_[i], place_[j]) +
           blend_.validation * validation_.gram(place_[i], place_[j]);
  }

  /// The Hessian's block on some columns of the working set, times v.
  void multiply(Indices columns, ConstRef<T> v, Ref<T> out) {
    if (has_gram_) {
      gram_product_.setZero(std::ssize(cached_));
      for (Index k = 0; k < v.size(); ++k)
        add_gram_column(blend_, place_[columns[k]], v[k], gram_product_);
      for (Index k = 0; k < v.size(); ++k) out[k] = gram_product_[place_[columns[k]]];
      return;
    }
    trial_.clear(design_->rows());
    for (Index k = 0; k < v.size(); ++k) add(trial_, columns[k], v[k]);
    for (Index k = 0; k < v.size(); ++k) {
      out[k] = product(trial_, columns[k], design_->dot(columns[k], trial_.fit));
    }
  }

  /// The whole gradient at any beta.
  void gradient(Blend<T> blend, ConstRef<T> beta, Ref<T> out) {
    if (has_gram_ && complete()) {
      multiply_all(blend, beta);
      for (Index j = 0; j < out.size(); ++j) {
        out[j] = gram_product_[place_[j]] - blended(blend, &Side::linear, j);
      }
      return;
    }
    find_residuals(beta);
    scratch_.array() *=
        (blend.train * train_.weights + blend.validation * validation_.weights).array();
    design_->dot_all(scratch_, out);
    out -= scratch_.sum() * shift_;
  }

  /// The loss at zero.
  [[nodiscard]] T null_value(Blend<T> blend) const {
    return blend.train * train_.null_value + blend.validation * validation_.null_value;
  }

  /// The loss at the state, which is at beta, but no less than rounding can resolve.
  [[nodiscard]] T rough_value(ConstRef<T> beta) const {
    T sum = null_value(blend_);
    for (const Index j : working_) {
      if (beta[j] != 0) sum += beta[j] * (partial(j) - linear(j)) / 2;
    }
    return std::max(sum, 64 * machine_epsilon<T> * null_value(blend_));
  }

  /// The loss at any beta: from the Gram matrices, unless that cancels too many digits.
  T value(Blend<T> blend, ConstRef<T> beta) {
    if (has_gram_ && complete()) {
      multiply_all(blend, beta);
      T sum = null_value(blend);
      T size = 0;
      for (Index j = 0; j < beta.size(); ++j) {
        sum += beta[j] * (gram_product_[place_[j]] / 2 - blended(blend, &Side::linear, j));
        size += std::abs(beta[j]) * std::sqrt(blended(blend, &Side::diagonal, j));
      }
      if (sum > T(1e-5) * (null_value(blend) + size * size)) return sum;
    }
    find_residuals(beta);
    return scratch_.cwiseAbs2().dot(blend.train * train_.weights +
                                    blend.validation * validation_.weights) /
           2;
  }

  /// The intercept that goes with beta, for the data as the user gave them.
  [[nodiscard]] T intercept(ConstRef<T> beta) const {
    return design_->response_offset() + response_shift_ -
           beta.dot(design_->column_offsets() + shift_);
  }

 private:
  /// The moments of the training or the validation rows, about the training means.
  struct Side {
    Side(const Design<T>& design, std::vector<Index> list)
        : rows(std::move(list)), weights(Vector<T>::Zero(design.rows())), mean(design.columns()) {
      for (const Index i : rows) weights[i] += 1 / count();
      design.dot_all(weights, mean);
    }

    [[nodiscard]] T count() const { return static_cast<T>(std::max<size_t>(rows.size(), 1)); }

    void centre(const Design<T>& design, const Vector<T>& shift, T response_shift) {
      const Vector<T> target = design.response().array() - response_shift;
      const Vector<T> weighted = weights.cwiseProduct(target);
      null_value = weighted.dot(target) / 2;
      linear.resize(design.columns());
      diagonal.resize(design.columns());
      design.dot_all(weighted, linear);
      linear -= weighted.sum() * shift;
      for (Index j = 0; j < design.columns(); ++j) {
        const T square = design.weighted_square(j, weights);
        diagonal[j] = square + shift[j] * (shift[j] - 2 * mean[j]);
        // The column is constant on these rows, up to rounding.
        if (diagonal[j] <= 1024 * machine_epsilon<T> * square) diagonal[j] = linear[j] = 0;
      }
    }

    void extend_gram(const Design<T>& design, Indices columns, Index kept, const Vector<T>& shift) {
      const Index size = std::ssize(columns);
      gram.conservativeResize(size, size);
      design.gram(rows, columns, gram.rightCols(size - kept));
      finish_gram(columns, kept, shift);
    }

    /// Turns the sums in the columns from `kept` on into centred means, and mirrors them.
    void finish_gram(Indices columns, Index kept, const Vector<T>& shift) {
      for (Index l = kept; l < gram.cols(); ++l) {
        const Index j = columns[l];
        for (Index k = 0; k < gram.rows(); ++k) {
          const Index i = columns[k];
          gram(k, l) = gram(k, l) / count() + shift[i] * (shift[j] - mean[j]) - mean[i] * shift[j];
        }
        gram.row(l).head(kept) = gram.col(l).head(kept).transpose();
      }
    }

    std::vector<Index> rows;
    Vector<T> weights, mean, linear, diagonal;
    T null_value = 0;
    Matrix<T> gram;
  };

  /// For a vector v: weights .* (A v), its sum, and shift . v.
  struct Prediction {
    void clear(Index rows) {
      fit.setZero(rows);
      sum = shift = 0;
    }
    Vector<T> fit;
    T sum = 0, shift = 0;
  };

  /// Drops the other columns from the working set, so that they no longer slow each move.
  void keep_only(Indices columns) {
    std::vector<Index> kept;
    for (const Index j : columns) {
      if (place_[j] >= 0) kept.push_back(j);
    }
    for (Side* side : {&train_, &validation_}) {
      Matrix<T> gram(kept.size(), kept.size());
      for (Index l = 0; l < gram.cols(); ++l) {
        for (Index k = 0; k < gram.rows(); ++k)
          gram(k, l) = side->gram(place_[kept[k]], place_[kept[l]]);
      }
      side->gram.swap(gram);
    }
    for (const Index j : cached_) place_[j] = -1;
    cached_.swap(kept);
    for (Index k = 0; k < std::ssize(cached_); ++k) place_[cached_[k]] = k;
  }

  [[nodiscard]] T blended(Blend<T> blend, Vector<T> Side::*part, Index j) const {
    return blend.train * (train_.*part)[j] + blend.validation * (validation_.*part)[j];
  }
  [[nodiscard]] T linear(Index j) const { return blended(blend_, &Side::linear, j); }

  void add(Prediction& prediction, Index j, T step) const {
    design_->add_weighted(j, step, weights_, prediction.fit);
    prediction.sum += step * blended(blend_, &Side::mean, j);
    prediction.shift += step * shift_[j];
  }

  /// Writes every row's residual into the scratch vector.
  void find_residuals(ConstRef<T> beta) {
    scratch_ = (response_shift_ - beta.dot(shift_)) - design_->response().array();
    for (Index j = 0; j < beta.size(); ++j) {
      if (beta[j] != 0) design_->add(j, beta[j], scratch_);
    }
  }

  /// Entry j of the Hessian times v, given column j's product with the prediction.
  [[nodiscard]] T product(const Prediction& prediction, Index j, T dot) const {
    const T total = blend_.train + blend_.validation;
    return dot - prediction.shift * blended(blend_, &Side::mean, j) -
           shift_[j] * (prediction.sum - prediction.shift * total);
  }

  void add_gram_column(Blend<T> blend, Index k, T step, Vector<T>& sum) const {
    if (blend.train != 0) sum += (step * blend.train) * train_.gram.col(k);
    if (blend.validation != 0) sum += (step * blend.validation) * validation_.gram.col(k);
  }

  void multiply_all(Blend<T> blend, ConstRef<T> beta) {
    gram_product_.setZero(beta.size());
    for (Index j = 0; j < beta.size(); ++j) {
      if (beta[j] != 0) add_gram_column(blend, place_[j], beta[j], gram_product_);
    }
  }

  const Design<T>* design_;
  Side train_, validation_;
  Vector<T> shift_;
  T response_shift_;
  Blend<T> blend_;
  /// The working set in the Gram matrices' order and ascending, and each column's place in the
  /// first.
  std::vector<Index> cached_, working_, place_;
  Index gram_limit_;
  bool has_gram_ = true, whole_ = false;
  Vector<T> slopes_, gram_product_, scratch_, weights_;
  Prediction state_, trial_;
};

}  // namespace bilevel::detail

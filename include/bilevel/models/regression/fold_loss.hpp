#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "bilevel/core/blas.hpp"
#include "bilevel/data/folds.hpp"
#include "bilevel/models/regression/design.hpp"

namespace bilevel::detail {

/// The weights of a fold's training error (side 0) and validation error (side 1) in a loss.
template <Real T>
using Blend = std::array<T, 2>;

/// A blend of one fold's training and validation errors, each half the mean squared residual, as a
/// quadratic in the coefficients. The intercept is eliminated: it is the best for the training
/// rows, which shifts every column by its mean there.
template <Real T>
class FoldLoss {
 public:
  /// The design must outlive the loss.
  FoldLoss(const Design<T>& design, const Split& split)
      : design_(&design),
        sides_{Side{{design.height(), split.train}}, Side{{design.height(), split.validation}}},
        response_shift_(design.intercept() ? rows(0).weights.dot(design.response()) : 0),
        shift_(Vector<T>::Zero(design.columns())),
        residuals_(design.response().array() - response_shift_),
        weighted_(design.height()) {
    for (Side& side : sides_) measure(side);
    point_.reserve(design.columns());
  }

  [[nodiscard]] const Design<T>& design() const { return *design_; }
  [[nodiscard]] const RowSet<T>& rows(int side) const { return sides_[side].rows; }

  /// The mean of a a' over one side's rows, for all columns.
  [[nodiscard]] Matrix<T> whole_gram(int side) {
    Matrix<T> gram = Matrix<T>::Zero(design_->columns(), design_->columns());
    design_->add_gram(rows(side), 1, row_range(0, gram.cols()), 0, gram, work_);
    mirror_columns(gram, 0, gram.cols());
    return gram;
  }

  /// From now on works from each side's `whole_gram`, and not from the rows.
  void adopt(Matrix<T> train, Matrix<T> validation) {
    sides_[0].gram = std::move(train);
    sides_[1].gram = std::move(validation);
  }

  /// Adds `weight` times one side's Hessian in the listed columns to the upper triangle of `out`,
  /// from column `first` on.
  void add_hessian(int side, T weight, Indices columns, Index first, Matrix<T>& out) {
    if (!has_grams()) design_->add_gram(rows(side), weight, columns, first, out, work_);
    const Vector<T>& means = sides_[side].mean;
    for (Index l = first; l < std::ssize(columns); ++l) {
      const Index j = columns[l];
      const T* const gram = has_grams() ? &sides_[side].gram(0, j) : nullptr;
      const T shift = shift_[j];
      const T rest = shift - means[j];
      for (Index k = 0; k <= l; ++k) {
        const Index i = columns[k];
        out(k, l) +=
            weight * ((gram != nullptr ? gram[i] : 0) + shift_[i] * rest - means[i] * shift);
      }
    }
  }

  /// Of the columns, on the training rows; exactly zero for one that is constant there.
  [[nodiscard]] const Vector<T>& variances() const { return sides_[0].diagonal; }
  [[nodiscard]] T shift(Index j) const { return shift_[j]; }
  [[nodiscard]] T mean(Blend<T> blend, Index j) const { return blended(blend, &Side::mean, j); }
  /// The Hessian's diagonal.
  [[nodiscard]] T curvature(Blend<T> blend, Index j) const {
    return blended(blend, &Side::diagonal, j);
  }
  /// The gradient at zero, negated.
  [[nodiscard]] T pull(Blend<T> blend, Index j) const { return blended(blend, &Side::pull, j); }
  /// The loss at zero.
  [[nodiscard]] T null_value(Blend<T> blend) const {
    return blend[0] * sides_[0].null_value + blend[1] * sides_[1].null_value;
  }

  /// From the Gram matrices if it has them, unless that cancels too many digits.
  T value(Blend<T> blend, ConstRef<T> beta) {
    move_to(beta);
    if (has_grams()) {
      T sum = null_value(blend);
      T size = 0;
      for (const int side : {0, 1}) {
        if (blend[side] == 0) continue;
        const Vector<T>& slopes = gram_gradient(side);
        for (const auto& [j, b] : point_) {
          sum += blend[side] * b * (slopes[j] - sides_[side].pull[j]) / 2;
        }
      }
      for (const auto& [j, b] : point_) size += std::abs(b) * std::sqrt(curvature(blend, j));
      if (sum > T(1e-5) * (null_value(blend) + size * size)) return sum;
    }
    return blas::dot(weighted_residuals(blend), residuals_) / 2;
  }

  /// Writes the gradient into `out`, but for a term A'v if it returns a v. The caller adds that for
  /// all folds at once.
  const T* begin_gradient(Blend<T> blend, ConstRef<T> beta, Ref<T> out) {
    move_to(beta);
    if (!has_grams()) {
      blas::scale(out, -weighted_residuals(blend).sum(), shift_);
      return weighted_.data();
    }
    blas::fill(out, 0);
    for (const int side : {0, 1}) {
      if (blend[side] != 0) blas::add(out, blend[side], gram_gradient(side));
    }
    return nullptr;
  }

  /// The intercept that goes with beta, for the data as the user gave them.
  [[nodiscard]] T intercept(ConstRef<T> beta) const {
    return design_->response_offset() + response_shift_ -
           blas::dot(beta, design_->column_offsets()) - blas::dot(beta, shift_);
  }

 private:
  /// The training or the validation rows.
  struct Side {
    RowSet<T> rows;
    Vector<T> mean{}, diagonal{}, pull{}, gradient{};
    Matrix<T> gram{};
    T null_value = 0;
    bool has_gradient = false;
  };

  [[nodiscard]] bool has_grams() const { return sides_[0].gram.size() > 0; }

  /// The training side comes first, and sets the shift.
  void measure(Side& side) {
    const Vector<T>& target = residuals_;  // Still the shifted response.
    const T target_mean = blas::dot(side.rows.weights, target);
    side.null_value = side.rows.weights.dot(target.cwiseAbs2()) / 2;
    for (auto* part : {&side.mean, &side.diagonal, &side.pull, &side.gradient}) {
      part->resize(design_->columns());
    }
    for (Index j = 0; j < design_->columns(); ++j) {
      const auto [mean, square, product] = design_->moments(j, side.rows, target);
      if (design_->intercept() && &side == sides_.data()) shift_[j] = mean;
      const T diagonal = square + shift_[j] * (shift_[j] - 2 * mean);
      const bool constant = diagonal <= 1024 * machine_epsilon<T> * square;
      side.mean[j] = mean;
      side.diagonal[j] = constant ? 0 : diagonal;
      side.pull[j] = constant ? 0 : product - target_mean * shift_[j];
    }
  }

  [[nodiscard]] T blended(Blend<T> blend, Vector<T> Side::*part, Index j) const {
    return blend[0] * (sides_[0].*part)[j] + blend[1] * (sides_[1].*part)[j];
  }

  /// A search asks for a gradient and both errors at one point, so what they share is kept.
  void move_to(ConstRef<T> beta) {
    const auto kept = [&](const auto& entry) { return beta[entry.first] == entry.second; };
    const auto count = [&] { return (beta.array() != 0).count(); };
    if (std::ranges::all_of(point_, kept) && count() == std::ssize(point_)) return;
    point_.clear();
    for (Index j = 0; j < beta.size(); ++j) {
      if (beta[j] != 0) point_.emplace_back(j, beta[j]);
    }
    has_residuals_ = sides_[0].has_gradient = sides_[1].has_gradient = false;
  }

  [[nodiscard]] T dot_point(const Vector<T>& v) const {
    T sum = 0;
    for (const auto& [j, b] : point_) sum += v[j] * b;
    return sum;
  }

  const Vector<T>& gram_gradient(int index) {
    Side& side = sides_[index];
    if (std::exchange(side.has_gradient, true)) return side.gradient;
    const T shifted = dot_point(shift_);
    side.gradient = (shifted - dot_point(side.mean)) * shift_ - shifted * side.mean - side.pull;
    for (const auto& [j, b] : point_) {
      add_scaled(side.gradient.data(), b, &side.gram(0, j), shift_.size());
    }
    return side.gradient;
  }

  const Vector<T>& weighted_residuals(Blend<T> blend) {
    if (!std::exchange(has_residuals_, true)) {
      residuals_ = (response_shift_ - dot_point(shift_)) - design_->response().array();
      for (const auto& [j, b] : point_) design_->add(j, b, residuals_);
    }
    weighted_ = residuals_.cwiseProduct(blend[0] * rows(0).weights + blend[1] * rows(1).weights);
    return weighted_;
  }

  const Design<T>* design_;
  std::array<Side, 2> sides_;
  T response_shift_;
  Vector<T> shift_, residuals_, weighted_;
  /// The nonzero coefficients that were last asked about.
  std::vector<std::pair<Index, T>> point_;
  MatrixBuffer<T> work_;
  bool has_residuals_ = false;
};

}  // namespace bilevel::detail

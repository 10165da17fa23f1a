#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "bilevel/core/blas.hpp"
#include "bilevel/models/regression/hessian_cache.hpp"

namespace bilevel::detail {

/// A fold's loss on a working set of columns, which are numbered from 0 here, and a point x that
/// moves on it. It holds the Hessian while that is not much larger than the data, and otherwise
/// works on residuals.
template <Real T>
class WorkingLoss {
 public:
  /// One group's part of the working set.
  struct Run {
    Index group, first, last;
  };

  /// The design must outlive the loss.
  explicit WorkingLoss(const Design<T>& design) : design_(&design), cache_(design) {
    columns_.reserve(design.columns());
    runs_.reserve(design.groups().count());
    for (auto* v : {&x_, &curvature_, &pull_, &mean_, &shift_}) v->resize(design.columns());
    slots_.reserve(design.gram_limit());
    for (auto* v : {&slopes_, &image_}) v->resize(design.gram_limit());
  }

  [[nodiscard]] Index size() const { return std::ssize(columns_); }
  [[nodiscard]] Indices columns() const { return columns_; }
  [[nodiscard]] std::span<const Run> runs() const { return runs_; }
  [[nodiscard]] bool has_hessian() const { return has_hessian_; }
  /// Whether a column of the design would join the working set at little cost.
  [[nodiscard]] bool remembers(Index column) const {
    return !has_hessian_ || cache_.slot(column) >= 0;
  }
  [[nodiscard]] T x(Index k) const { return x_[k]; }
  [[nodiscard]] T curvature(Index k) const { return curvature_[k]; }
  /// With `has_hessian()`, its entry (k, l) is hessian_column(l)[slot(k)].
  [[nodiscard]] const T* hessian_column(Index l) const { return hessian_ + slots_[l] * stride_; }
  [[nodiscard]] Index slot(Index k) const { return slots_[k]; }

  /// Takes some ascending columns as the working set, and their entries of beta as the point. The
  /// loss is the training error plus `validation_weight` times the validation error. Its whole
  /// `gradient` at beta saves a pass, if it is known.
  void focus(FoldLoss<T>& loss, T validation_weight, Indices columns, ConstRef<T> beta,
             const T* gradient) {
    blend_ = {1, validation_weight};
    columns_.assign(columns.begin(), columns.end());
    take_columns(loss);
    // Near the limit, the cache would keep dropping columns that it soon needs again.
    const Index limit = design_->gram_limit();
    has_hessian_ = size() <= (has_hessian_ || limit == design_->columns() ? limit : 3 * limit / 4);
    if (has_hessian_) {
      take_hessian(loss);
    } else {
      weights_ = loss.rows(0).weights + validation_weight * loss.rows(1).weights;
      state_.clear(design_->height());
    }
    for (Index k = 0; k < size(); ++k) {
      const bool known = has_hessian_ && gradient != nullptr;
      if (known) slopes_[slots_[k]] = gradient[columns_[k]];
      x_[k] = known ? beta[columns_[k]] : 0;
      set(k, beta[columns_[k]]);
    }
  }

  [[nodiscard]] T partial(Index k) const {
    return has_hessian_ ? slopes_[slots_[k]] : product(state_, k) - pull_[k];
  }

  void set(Index k, T value) {
    if (value != x_[k]) add(k, value - x_[k], slopes_, state_);
    x_[k] = value;
  }

  /// The Hessian's block on some members of the working set, times v.
  void multiply(Indices members, ConstRef<T> v, Ref<T> out) {
    if (has_hessian_) {
      blas::fill(blas::head(image_, cache_.size()), 0);
    } else {
      trial_.clear(design_->height());
    }
    for (Index i = 0; i < v.size(); ++i) {
      if (v[i] != 0) add(members[i], v[i], image_, trial_);
    }
    for (Index i = 0; i < v.size(); ++i) {
      out[i] = has_hessian_ ? image_[slots_[members[i]]] : product(trial_, members[i]);
    }
  }

  /// Moves the point by `step` times the v that was last multiplied.
  void move(Indices members, ConstRef<T> v, T step) {
    for (Index i = 0; i < v.size(); ++i) x_[members[i]] += step * v[i];
    if (has_hessian_) return add_scaled(slopes_.data(), step, image_.data(), cache_.size());
    blas::add(state_.fit, step, trial_.fit);
    state_.sum += step * trial_.sum;
    state_.shift += step * trial_.shift;
  }

  /// The loss at the point, but no less than rounding can resolve.
  [[nodiscard]] T rough_value() const {
    T sum = null_value_;
    for (Index k = 0; k < size(); ++k) {
      if (x_[k] != 0) sum += x_[k] * (partial(k) - pull_[k]) / 2;
    }
    return std::max(sum, 64 * machine_epsilon<T> * null_value_);
  }

 private:
  /// For a vector v: weights .* (A v), its sum, and shift . v.
  struct Prediction {
    void clear(Index height) {
      fit.setZero(height);
      sum = shift = 0;
    }
    Vector<T> fit;
    T sum = 0, shift = 0;
  };

  void take_columns(FoldLoss<T>& loss) {
    null_value_ = loss.null_value(blend_);
    runs_.clear();
    for (Index k = 0; k < size(); ++k) {
      const Index j = columns_[k];
      const Index group = design_->group_of(j);
      if (runs_.empty() || runs_.back().group != group) runs_.push_back({group, k, k});
      ++runs_.back().last;
      curvature_[k] = loss.curvature(blend_, j);
      pull_[k] = loss.pull(blend_, j);
      mean_[k] = loss.mean(blend_, j);
      shift_[k] = loss.shift(j);
    }
  }

  void take_hessian(FoldLoss<T>& loss) {
    cache_.admit(columns_);
    const Matrix<T>& hessian = cache_.hessian(loss, blend_[1]);
    hessian_ = hessian.data();
    stride_ = hessian.rows();
    blas::fill(blas::head(slopes_, cache_.size()), 0);
    slots_.resize(size());
    for (Index k = 0; k < size(); ++k) {
      slots_[k] = cache_.slot(columns_[k]);
      slopes_[slots_[k]] = -pull_[k];
    }
  }

  /// Adds `step` times member k to whichever of the two stands for a vector.
  void add(Index k, T step, Vector<T>& image, Prediction& prediction) const {
    if (has_hessian_) return add_scaled(image.data(), step, hessian_column(k), cache_.size());
    design_->add_weighted(columns_[k], step, weights_, prediction.fit);
    prediction.sum += step * mean_[k];
    prediction.shift += step * shift_[k];
  }

  /// Entry k of the Hessian times the vector of this prediction.
  [[nodiscard]] T product(const Prediction& prediction, Index k) const {
    return design_->dot(columns_[k], prediction.fit) - prediction.shift * mean_[k] -
           shift_[k] * (prediction.sum - prediction.shift * (blend_[0] + blend_[1]));
  }

  const Design<T>* design_;
  Blend<T> blend_{};
  std::vector<Index> columns_;
  std::vector<Run> runs_;
  Vector<T> x_, curvature_, pull_, mean_, shift_;
  T null_value_ = 0;

  bool has_hessian_ = true;
  HessianCache<T> cache_;
  std::vector<Index> slots_;
  Index stride_ = 0;
  const T* hessian_ = nullptr;
  Vector<T> slopes_, image_;

  Vector<T> weights_;
  Prediction state_, trial_;
};

}  // namespace bilevel::detail

#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "bilevel/models/svm/folds.hpp"
#include "bilevel/models/svm/hinge_newton.hpp"

namespace bilevel::detail {

/// The bounded SVM on one training set, solved again and again as x changes.
template <Real T>
class SvmFit {
 public:
  /// The data and the split must outlive it.
  SvmFit(const SvmFolds<T>& data, const Split& split)
      : data_(&data),
        rows_(split.train),
        n_(data.features()),
        newton_(data.store(), std::span(&split, 1), HingeMode::Fit),
        corners_(rows_.size()),
        by_class_(n_ + 1, 2),
        subgradient_(n_ + 1) {
    newton_.program().ridge = data.ridge();
    positives_ = std::ranges::count_if(rows_, [&](Index row) { return data.signs()[row] > 0; });
  }

  /// The last solution, or the next start. It meets the bounds exactly.
  [[nodiscard]] auto y() { return newton_.point().col(0); }
  [[nodiscard]] T value() const { return value_; }
  [[nodiscard]] T hinge() const { return hinge_; }
  /// This fold's V(x') is at least bound + subgradient . (x' - x), however inexact the solve was.
  [[nodiscard]] T bound() const { return bound_; }
  [[nodiscard]] const Vector<T>& subgradient() const { return subgradient_; }
  /// The multipliers of the bounds: positive for w <= w_bar, and negative for -w <= w_bar.
  [[nodiscard]] auto multipliers() const { return by_class_.col(0).head(n_); }
  [[nodiscard]] bool solved() const { return solved_; }
  [[nodiscard]] const HingeNewton<T>& newton() const { return newton_; }

  void solve(ConstRef<T> x, const HingeRequest<T>& request) {
    auto w = y().head(n_).array();
    auto bounds = newton_.point().col(1).head(n_).array();
    const auto wanted = x.tail(n_).array();
    // A weight at its bound follows it, unless the bound has moved far away.
    w = (w.abs() >= bounds && wanted <= 2 * bounds).select(w.sign() * wanted, w);
    bounds = wanted;
    w = w.min(bounds).max(-bounds);
    newton_.program().mu = {.lower = x[0], .upper = x[0]};
    solved_ = newton_.solve(request);
    w = w.min(bounds).max(-bounds);
    centre_intercept();
    value_ = hinge_ + data_->ridge().dot(w.square().matrix()) / (2 * x[0]);
    bound_by_duality(x);
  }

 private:
  /// The hinges' slope in the intercept starts at minus the count of positive rows, and rises by
  /// one at each row's corner. So the best intercepts lie between two corners; this takes the
  /// middle.
  void centre_intercept() {
    T& intercept = newton_.point()(n_, 0);
    const auto corner = [&](Index row) {
      return intercept + data_->signs()[row] * (1 - data_->store().dot(row, y().data()));
    };
    std::ranges::transform(rows_, corners_.begin(), corner);
    const auto split = corners_.begin() + positives_;
    std::nth_element(corners_.begin(), split, corners_.end());
    intercept = (*std::max_element(corners_.begin(), split) + *split) / 2;
    hinge_ = data_->hinge(rows_, y().data());
  }

  /// Any alpha in [0, 1] that balances the classes gives a convex minorant of V: with v = A' alpha,
  /// sum alpha + sum_i min { ridge_i w^2 / (2 mu) - v_i w : |w| <= w_bar_i }.
  void bound_by_duality(ConstRef<T> x) {
    by_class_.setZero();
    for (const HingeRows<T>& part : newton_.parts()) {
      part.for_each_force([&](Index row, T alpha) {
        data_->store().add_to(row, alpha, by_class_.col(data_->signs()[row] > 0 ? 1 : 0).data());
      });
    }
    const T negative = -by_class_(n_, 0);
    const T positive = by_class_(n_, 1);
    const T balanced = std::min(negative, positive);
    const auto share = [&](T total) { return balanced > 0 ? balanced / total : T(0); };
    bound_ = 2 * balanced;
    subgradient_[0] = 0;
    for (Index i = 0; i < n_; ++i) {
      const T v = share(negative) * by_class_(i, 0) + share(positive) * by_class_(i, 1);
      const T curvature = data_->ridge()[i] / x[0];
      const T w = std::min(std::abs(v) / curvature, x[i + 1]);
      const T multiplier = w < x[i + 1] ? T(0) : std::max(std::abs(v) - curvature * w, T(0));
      bound_ += w * (curvature * w / 2 - std::abs(v));
      subgradient_[0] -= curvature * w * w / (2 * x[0]);
      subgradient_[i + 1] = -multiplier;
      by_class_(i, 0) = std::copysign(multiplier, v);
    }
  }

  const SvmFolds<T>* data_;
  std::span<const Index> rows_;
  Index n_, positives_ = 0;
  HingeNewton<T> newton_;
  std::vector<T> corners_;
  Matrix<T> by_class_;  ///< A' alpha over the negative and the positive rows.
  Vector<T> subgradient_;
  T value_ = 0, hinge_ = 0, bound_ = 0;
  bool solved_ = false;
};

}  // namespace bilevel::detail

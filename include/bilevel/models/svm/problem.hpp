#pragma once

#include "bilevel/models/svm/folds.hpp"
#include "bilevel/problem/problem.hpp"
#include "bilevel/sets/box.hpp"

namespace bilevel {
namespace detail {

/// F: the mean over the folds of the mean validation hinge.
template <Real T>
struct SvmValidationError {
  static constexpr bool nonsmooth = true;
  static constexpr bool thread_safe = true;
  const SvmFolds<T>* data;

  T operator()(ConstRef<T> /*x*/, ConstRef<T> y) const {
    T sum = 0;
    for (Index t = 0; t < data->folds(); ++t) {
      const T* own = y.data() + t * (data->features() + 1);
      sum += data->validation_weight(t) * data->hinge(data->splits()[t].validation, own);
    }
    return sum;
  }

  void gradient(ConstRef<T> /*x*/, ConstRef<T> y, Ref<T> dx, Ref<T> dy) const {
    dx.setZero();
    dy.setZero();
    for (Index t = 0; t < data->folds(); ++t) {
      const Index first = t * (data->features() + 1);
      data->add_hinge_gradient(data->splits()[t].validation, y.data() + first,
                               data->validation_weight(t), dy.data() + first);
    }
  }
};

/// f: the sum over the folds of the training hinges and |w|^2 / (2 mu), which is jointly convex.
template <Real T>
struct SvmTrainingLoss {
  static constexpr bool nonsmooth = true;
  static constexpr bool thread_safe = true;
  const SvmFolds<T>* data;

  T operator()(ConstRef<T> x, ConstRef<T> y) const {
    T sum = penalty(x, y);
    for (Index t = 0; t < data->folds(); ++t) {
      sum += data->hinge(data->splits()[t].train, y.data() + t * (data->features() + 1));
    }
    return sum;
  }

  [[nodiscard]] T penalty(ConstRef<T> x, ConstRef<T> y) const {
    const Index n = data->features();
    T sum = 0;
    for (Index t = 0; t < data->folds(); ++t) {
      sum += data->ridge().dot(y.segment(t * (n + 1), n).cwiseAbs2());
    }
    return sum / (2 * x[0]);
  }

  void gradient(ConstRef<T> x, ConstRef<T> y, Ref<T> dx, Ref<T> dy) const {
    const Index n = data->features();
    dx.setZero();
    dy.setZero();
    for (Index t = 0; t < data->folds(); ++t) {
      const auto w = y.segment(t * (n + 1), n);
      auto dw = dy.segment(t * (n + 1), n);
      dw = data->ridge().cwiseProduct(w) / x[0];
      dx[0] -= dw.dot(w) / (2 * x[0]);
      data->add_hinge_gradient(data->splits()[t].train, w.data(), 1, dw.data());
    }
  }
};

/// g: for each fold the rows w - w_bar, then -w - w_bar.
template <Real T>
struct SvmWeightBounds {
  static constexpr bool thread_safe = true;
  Index features, folds;

  [[nodiscard]] Index size() const { return 2 * features * folds; }

  void operator()(ConstRef<T> x, ConstRef<T> y, Ref<T> values) const {
    const Index n = features;
    for (Index t = 0; t < folds; ++t) {
      values.segment(2 * t * n, n) = y.segment(t * (n + 1), n) - x.tail(n);
      values.segment((2 * t + 1) * n, n) = -y.segment(t * (n + 1), n) - x.tail(n);
    }
  }

  void gradient(ConstRef<T> /*x*/, ConstRef<T> /*y*/, ConstRef<T> weights, Ref<T> dx,
                Ref<T> dy) const {
    const Index n = features;
    dx.setZero();
    dy.setZero();
    for (Index t = 0; t < folds; ++t) {
      const auto above = weights.segment(2 * t * n, n);
      const auto below = weights.segment((2 * t + 1) * n, n);
      dy.segment(t * (n + 1), n) = above - below;
      dx.tail(n) -= above + below;
    }
  }
};

}  // namespace detail

/// The slides' (SVBP) in the variables of `data`, which must outlive it.
template <Real T>
auto svm_problem(const SvmFolds<T>& data, const Box<T>& x_set) {
  detail::require_size("x_set", x_set.size(), data.features() + 1);
  detail::require(
      x_set.lower()[0] > 0 && x_set.lower().minCoeff() >= 0 && detail::all_finite(x_set.upper()),
      "x_set must be finite, with a positive mu and no negative bound");
  return Problem(detail::SvmValidationError<T>{&data}, detail::SvmTrainingLoss<T>{&data})
      .with_lower_inequalities(detail::SvmWeightBounds<T>{data.features(), data.folds()})
      .with_x_set(x_set);
}

template <Real T = double>
using SvmProblem = decltype(svm_problem(std::declval<SvmFolds<T>>(), std::declval<Box<T>>()));

}  // namespace bilevel

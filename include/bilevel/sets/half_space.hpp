#pragma once

#include <cmath>

#include "bilevel/core/checks.hpp"
#include "bilevel/core/types.hpp"
#include "bilevel/sets/concepts.hpp"
#include "bilevel/sets/length.hpp"

namespace bilevel {

/// normal . v <= bound.
template <Real T = double>
class HalfSpace {
 public:
  static constexpr bool thread_safe = true;

  template <class Normal>
  HalfSpace(const Eigen::DenseBase<Normal>& normal, double bound)
      : normal_(normal.derived()), bound_(static_cast<T>(bound)) {
    detail::require_finite("HalfSpace's normal", normal_);
    detail::require(bound_ > -infinity<T>, "HalfSpace is empty: its bound is ", bound);
    const T length = detail::length(normal_);
    if (length == 0) {
      detail::require(bound >= 0, "HalfSpace is empty: its normal is 0 and its bound is ", bound);
      bound_ = infinity<T>;
    } else {
      normal_ /= length;
      bound_ /= length;
    }
  }

  [[nodiscard]] Index size() const { return normal_.size(); }

  void project(Ref<T> v) const {
    const T excess = normal_.dot(v) - bound_;
    if (excess > 0) v -= excess * normal_;
  }

  void describe(SetDescription<T>& description, Index offset, Index /*size*/) const {
    if (std::isfinite(bound_)) {
      description.rows.push_back({SetRow<T>::Kind::Inequality, offset, normal_, bound_});
    }
  }

 private:
  Vector<T> normal_;  // Of unit length, or 0 for the whole space.
  T bound_;
};

template <class Normal>
requires Real<typename Normal::Scalar> HalfSpace(const Eigen::DenseBase<Normal>&, double)
->HalfSpace<typename Normal::Scalar>;

}  // namespace bilevel

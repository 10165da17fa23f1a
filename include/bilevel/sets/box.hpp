#pragma once

#include "bilevel/core/checks.hpp"
#include "bilevel/core/types.hpp"
#include "bilevel/sets/concepts.hpp"

namespace bilevel {

/// lower <= v <= upper. Bounds may be infinite.
template <Real T = double>
class Box {
 public:
  static constexpr bool separable = true;

  template <class Lower, class Upper>
  Box(const Eigen::DenseBase<Lower>& lower, const Eigen::DenseBase<Upper>& upper)
      : lower_(lower.derived()), upper_(upper.derived()) {
    detail::require(lower_.size() == upper_.size(), "Box's lower has ", lower_.size(),
                    " entries, but its upper has ", upper_.size());
    for (Index i = 0; i < size(); ++i) {
      detail::require(lower_[i] <= upper_[i] && lower_[i] < infinity<T> && upper_[i] > -infinity<T>,
                      "Box is empty: lower[", i, "] is ", lower_[i], " and upper[", i, "] is ",
                      upper_[i]);
    }
  }

  [[nodiscard]] Index size() const { return lower_.size(); }
  [[nodiscard]] const Vector<T>& lower() const { return lower_; }
  [[nodiscard]] const Vector<T>& upper() const { return upper_; }

  void project(Ref<T> v) const { v = v.cwiseMax(lower_).cwiseMin(upper_); }

  void describe(SetDescription<T>& description, Index offset, Index count) const {
    description.lower.segment(offset, count) = lower_;
    description.upper.segment(offset, count) = upper_;
  }

 private:
  Vector<T> lower_, upper_;
};

template <class Lower, class Upper>
requires Real<typename Lower::Scalar> Box(const Eigen::DenseBase<Lower>&,
                                          const Eigen::DenseBase<Upper>&)
->Box<typename Lower::Scalar>;

}  // namespace bilevel

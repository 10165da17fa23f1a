#pragma once

#include <type_traits>

#include "bilevel/core/types.hpp"
#include "bilevel/sets/concepts.hpp"

namespace bilevel {

/// The orthant v >= 0, of any dimension.
struct Nonnegative {
  static constexpr bool separable = true;

  template <class Point>
  void project(Point&& v) const {
    v = v.cwiseMax(typename std::remove_cvref_t<Point>::Scalar(0));
  }

  template <Real T>
  void describe(SetDescription<T>& description, Index offset, Index size) const {
    description.lower.segment(offset, size).setZero();
  }
};

}  // namespace bilevel

#pragma once

#include "bilevel/core/types.hpp"
#include "bilevel/sets/concepts.hpp"

namespace bilevel {

/// The whole space, of any dimension.
struct Free {
  static constexpr bool separable = true;

  template <class Point>
  void project(const Point& /*v*/) const {}

  template <Real T>
  void describe(SetDescription<T>& /*description*/, Index /*offset*/, Index /*size*/) const {}
};

}  // namespace bilevel

#pragma once

#include "bilevel/core/types.hpp"
#include "bilevel/sets/length.hpp"

namespace bilevel {

/// |(v[1], v[2], ...)| <= v[0], of any dimension.
struct SecondOrderCone {
  template <class Point>
  void project(Point&& v) const {
    if (v.size() == 0) return;
    auto rest = v.tail(v.size() - 1);
    const auto length = detail::length(rest);
    if (length <= v[0]) return;
    if (length <= -v[0]) {
      v.setZero();
    } else {
      v[0] = v[0] / 2 + length / 2;
      rest *= v[0] / length;
    }
  }
};

}  // namespace bilevel

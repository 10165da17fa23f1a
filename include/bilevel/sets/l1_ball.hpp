#pragma once

#include <cmath>
#include <type_traits>

#include "bilevel/core/checks.hpp"
#include "bilevel/core/types.hpp"
#include "bilevel/sets/simplex.hpp"

namespace bilevel {

/// sum(|v|) <= radius, of any dimension.
class L1Ball {
 public:
  static constexpr bool thread_safe = true;

  explicit L1Ball(double radius) : radius_(radius) {
    detail::require_at_least("L1Ball's radius", radius, 0);
  }

  /// From outside, the magnitudes go to their nearest point of the simplex.
  template <class Point>
  void project(Point&& v) const {
    using T = typename std::remove_cvref_t<Point>::Scalar;
    const auto radius = static_cast<T>(radius_);
    if (!(v.cwiseAbs().sum() > radius)) return;
    const T largest = v.cwiseAbs().maxCoeff();
    const auto magnitudes = v.array().abs() - largest;
    const T level = detail::simplex_level(magnitudes, radius);
    v = (magnitudes - level).max(T(0)).binaryExpr(v.array(), [](T magnitude, T entry) {
      return std::copysign(magnitude, entry);
    });
  }

 private:
  double radius_;
};

}  // namespace bilevel

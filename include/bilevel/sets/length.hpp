#pragma once

#include <cmath>

#include "bilevel/core/types.hpp"

namespace bilevel::detail {

/// The Euclidean norm. It rescales only where the squares overflow or underflow.
template <class Derived>
typename Derived::Scalar length(const Eigen::MatrixBase<Derived>& v) {
  const auto squares = v.squaredNorm();
  if (std::isnormal(squares) || std::isnan(squares)) return std::sqrt(squares);
  const auto largest = max_abs(v);
  return largest == 0 ? largest : largest * (v / largest).norm();
}

}  // namespace bilevel::detail

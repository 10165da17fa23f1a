#pragma once

#include <algorithm>

#include "bilevel/core/types.hpp"

/// Lambdas that forward and reverse mode must both take.
namespace elementary_functions {

using bilevel::Vector;

inline constexpr bilevel::Index kRows = 32;

/// Every function that the docs list, for x[0] in (0, 1) and y[0] > 0.
inline constexpr auto all = []<class T>(const Vector<T>& x, const Vector<T>& y, Vector<T>& out) {
  const T& a = x[0];
  const T& b = y[0];
  out << abs(a - b), fabs(a), fmax(a, b), fmin(a, 2.0), sqrt(a), cbrt(a), hypot(a, b), pow(a, 3),
      pow(a, b), pow(2.0, b), exp(a), exp2(a), expm1(a), log(a), log2(a), log10(a), log1p(a),
      erf(a), erfc(a), sin(a), cos(a), tan(a), asin(a), acos(a), atan(a), atan2(a, b), sinh(a),
      cosh(a), tanh(a), a / b / 3, std::max(a * b, T(0)), a > 0.5 ? 1 - a * b : -b;
};

/// At x = (0, 0) and y = 2, dx is 0 and dy is -11.
inline constexpr auto kinks = []<class T>(const Vector<T>& x, const Vector<T>& y) -> T {
  return x.norm() + pow(x[0], 0) + pow(x[0], 1.5) + pow(x[1], y[0]) + pow(-y[0], T(3)) + y[0];
};

}  // namespace elementary_functions

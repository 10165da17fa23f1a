#pragma once

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "bilevel/core/checks.hpp"
#include "bilevel/core/types.hpp"
#include "bilevel/sets/concepts.hpp"

namespace bilevel {
namespace detail {

/// The level at which sum(max(w - level, 0)) = total, for w whose largest entry is 0.
///
/// Newton's method from below (Michelot's algorithm): no sorting and no memory. Each pass halves
/// either the excess or the count of entries above the level, and it ends when that count holds.
template <class Entries, Real T>
T simplex_level(const Entries& w, T total) {
  T level = -total;
  for (Index previous = w.size() + 1;;) {
    const Index above = (w > level).count();
    if (above == 0) return level;
    // The pass that confirms the count also corrects the last one's rounding.
    level += ((w - level).max(T(0)).sum() - total) / static_cast<T>(above);
    if (above >= previous) return level;
    previous = above;
  }
}

}  // namespace detail

/// v >= 0 with sum(v) = total, of any dimension.
class Simplex {
 public:
  static constexpr bool thread_safe = true;

  explicit Simplex(double total = 1) : total_(total) {
    detail::require(total >= 0 && std::isfinite(total),
                    "Simplex's total must be finite and at least 0, but is ", total);
  }

  template <class Point>
  void project(Point&& v) const {
    using T = typename std::remove_cvref_t<Point>::Scalar;
    if (v.size() == 0) return;
    // Measured from the largest entry, the sum keeps its precision however far away v is.
    v.array() -= v.maxCoeff();
    v = (v.array() - detail::simplex_level(v.array(), static_cast<T>(total_))).max(T(0));
  }

  template <Real T>
  void describe(SetDescription<T>& description, Index offset, Index size) const {
    description.lower.segment(offset, size).setZero();
    description.rows.push_back(
        {SetRow<T>::Kind::Equality, offset, Vector<T>::Ones(size), static_cast<T>(total_)});
  }

 private:
  double total_;
};

}  // namespace bilevel

#pragma once

#include <tuple>
#include <type_traits>
#include <utility>

#include "bilevel/core/checks.hpp"
#include "bilevel/core/types.hpp"
#include "bilevel/sets/concepts.hpp"

namespace bilevel {
namespace detail {

template <class Set>
concept HasDimension = requires(const Unwrapped<Set>& set) {
  set.size();
};

}  // namespace detail

/// `count` copies of a set side by side, each over `size` entries. It gives a dimension to a set
/// that has none, as a factor of a Product must.
template <class Set>
class Sized {
 public:
  static constexpr bool separable = SeparableSet<Set>;

  Sized(Set set, Index size, Index count = 1) : set_(std::move(set)), size_(size), count_(count) {
    detail::require(size >= 0 && count >= 0,
                    "Sized's size and count must not be negative, but are ", size, " and ", count);
    detail::require_fits(set_, "its set", "each block of Sized", size);
  }

  [[nodiscard]] Index size() const { return size_ * count_; }

  template <class Point, Real T = typename std::remove_cvref_t<Point>::Scalar>
  requires Projection<Set, T>
  void project(Point&& v) const {
    for (Index k = 0; k < count_; ++k) {
      Ref<T> block = v.segment(k * size_, size_);
      detail::unwrap(set_).project(block);
    }
  }

  template <Real T>
  requires DescribedSet<Set, T>
  void describe(SetDescription<T>& description, Index offset, Index /*size*/) const {
    for (Index k = 0; k < count_; ++k) {
      detail::unwrap(set_).describe(description, offset + k * size_, size_);
    }
  }

 private:
  Set set_;
  Index size_, count_;
};

/// The Cartesian product: each factor takes the next `size()` entries of v.
template <class... Sets>
class Product {
  static_assert((detail::HasDimension<Sets> && ...),
                "Each factor of a Product needs `size()`: write bilevel::Sized(set, size).");

 public:
  static constexpr bool separable = (SeparableSet<Sets> && ...);

  explicit Product(Sets... factors) : factors_(std::move(factors)...) {}

  [[nodiscard]] Index size() const {
    return for_each([](const auto& /*set*/, Index /*offset*/, Index /*size*/) {});
  }

  template <class Point, Real T = typename std::remove_cvref_t<Point>::Scalar>
  requires(Projection<Sets, T>&&...) void project(Point&& v) const {
    for_each([&](const auto& set, Index offset, Index count) {
      Ref<T> block = v.segment(offset, count);
      set.project(block);
    });
  }

  template <Real T>
  requires(DescribedSet<Sets, T>&&...) void describe(SetDescription<T>& description, Index start,
                                                     Index /*size*/) const {
    for_each([&](const auto& set, Index offset, Index count) {
      set.describe(description, start + offset, count);
    });
  }

 private:
  /// Calls `visit(set, offset, size)` for each factor, and returns the total size.
  template <class Visit>
  Index for_each(const Visit& visit) const {  // NOLINT(modernize-use-nodiscard)
    Index offset = 0;
    const auto next = [&](const auto& set) {
      const auto count = static_cast<Index>(set.size());
      visit(set, offset, count);
      offset += count;
    };
    std::apply([&](const auto&... factors) { (next(detail::unwrap(factors)), ...); }, factors_);
    return offset;
  }

  std::tuple<Sets...> factors_;
};

}  // namespace bilevel

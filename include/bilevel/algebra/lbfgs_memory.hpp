#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "bilevel/core/blas.hpp"

namespace bilevel::detail {

/// The last few steps and gradient changes, applied as an inverse Hessian by the two-loop
/// recursion.
template <Real T>
class LbfgsMemory {
 public:
  /// Long vectors get fewer pairs, which bounds the memory. Pages are touched only when used.
  void resize(Index size, Index pairs = 8) {
    capacity_ =
        std::clamp<Index>(4'000'000 / std::max<Index>(size, 1), 3, std::min(pairs, most_pairs));
    steps_.resize(size, capacity_);
    changes_.resize(size, capacity_);
    clear();
  }

  void clear() { count_ = 0; }
  [[nodiscard]] bool empty() const { return count_ == 0; }

  /// Keeps the pair if it shows curvature, and returns the step length s'y / y'y; else returns 0.
  T add(const Vector<T>& step, const Vector<T>& change) {
    const T product = blas::dot(step, change);
    const T squared = blas::dot(change, change);
    if (!(product > std::sqrt(machine_epsilon<T>) * blas::norm(step) * std::sqrt(squared)))
      return 0;
    newest_ = (newest_ + 1) % capacity_;
    count_ = std::min(count_ + 1, capacity_);
    blas::copy(blas::column(steps_, newest_), step);
    blas::copy(blas::column(changes_, newest_), change);
    products_[static_cast<std::size_t>(newest_)] = product;
    return product / squared;
  }

  /// `initial` is the inverse Hessian that the pairs update: a length, a diagonal or a factor.
  template <class Initial>
  void apply(Initial&& initial, Vector<T>& v) const {
    std::array<T, most_pairs> factors;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    for (Index age = 0; age < count_; ++age) {
      const Index k = slot(age);
      const auto at = static_cast<std::size_t>(k);
      factors[at] = blas::dot(blas::column(steps_, k), v) / products_[at];
      blas::add(v, -factors[at], blas::column(changes_, k));
    }
    if constexpr (std::is_arithmetic_v<std::remove_cvref_t<Initial>>) {
      blas::scale(v, initial, v);
    } else if constexpr (requires { initial.solve(v); }) {
      initial.solve(v);
    } else {
      blas::multiply(v, v, initial);
    }
    for (Index age = count_ - 1; age >= 0; --age) {
      const Index k = slot(age);
      const auto at = static_cast<std::size_t>(k);
      const T back = blas::dot(blas::column(changes_, k), v) / products_[at];
      blas::add(v, factors[at] - back, blas::column(steps_, k));
    }
  }

 private:
  static constexpr Index most_pairs = 64;
  [[nodiscard]] Index slot(Index age) const { return (newest_ - age + capacity_) % capacity_; }

  Matrix<T> steps_, changes_;
  std::array<T, most_pairs> products_{};
  Index capacity_ = 1, count_ = 0, newest_ = 0;
};

/// Folds a pair into a diagonal inverse Hessian, as Gilbert and Lemarechal (1989) do: the diagonal
/// is scaled to fit the pair, and then takes the diagonal of the BFGS update. Entries that did not
/// move are only scaled, and none strays too far from the pair's own `length`.
template <Real T>
void update_diagonal(const Vector<T>& step, const Vector<T>& change, T length,
                     Vector<T>& diagonal) {
  T weighted_change = 0;
  T weighted_step = 0;
  for (Index j = 0; j < step.size(); ++j) {
    weighted_change += diagonal[j] * change[j] * change[j];
    weighted_step += step[j] * step[j] / diagonal[j];
  }
  const T inverse_product = 1 / blas::dot(step, change);
  const T fit = weighted_change * inverse_product;
  const T share = 1 / weighted_step;
  blas::generate(diagonal, [&](Index j) {
    const T curvature = 1 / diagonal[j];
    const T updated = fit * curvature * (1 - step[j] * step[j] * curvature * share) +
                      change[j] * change[j] * inverse_product;
    return std::clamp(1 / std::max(updated, fit * curvature / 10), length / T(1e3),
                      length * T(1e8));
  });
}

}  // namespace bilevel::detail

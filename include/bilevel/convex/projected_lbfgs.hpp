#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "bilevel/core/types.hpp"

namespace bilevel::detail {

/// The last few steps and gradient changes, applied as an inverse Hessian by the two-loop
/// recursion.
template <Real T>
class LbfgsMemory {
 public:
  /// Long vectors get fewer pairs, which bounds the memory. Pages are touched only when used.
  void resize(Index size) {
    capacity_ = std::clamp<Index>(4'000'000 / std::max<Index>(size, 1), 3, most_pairs);
    steps_.resize(size, capacity_);
    changes_.resize(size, capacity_);
    clear();
  }

  void clear() { count_ = 0; }
  [[nodiscard]] bool empty() const { return count_ == 0; }

  /// Keeps the pair if it shows curvature, and returns the step length s'y / y'y; else returns 0.
  T add(const Vector<T>& step, const Vector<T>& change) {
    const T product = step.dot(change);
    const T squared = change.squaredNorm();
    if (!(product > std::sqrt(machine_epsilon<T>) * step.norm() * std::sqrt(squared))) return 0;
    newest_ = (newest_ + 1) % capacity_;
    count_ = std::min(count_ + 1, capacity_);
    steps_.col(newest_) = step;
    changes_.col(newest_) = change;
    products_[static_cast<std::size_t>(newest_)] = product;
    return product / squared;
  }

  void apply(T initial_length, Vector<T>& v) const {
    std::array<T, most_pairs> factors{};
    for (Index age = 0; age < count_; ++age) {
      const Index k = slot(age);
      const auto at = static_cast<std::size_t>(k);
      factors[at] = steps_.col(k).dot(v) / products_[at];
      v -= factors[at] * changes_.col(k);
    }
    v *= initial_length;
    for (Index age = count_ - 1; age >= 0; --age) {
      const Index k = slot(age);
      const auto at = static_cast<std::size_t>(k);
      v += (factors[at] - changes_.col(k).dot(v) / products_[at]) * steps_.col(k);
    }
  }

 private:
  static constexpr Index most_pairs = 12;
  [[nodiscard]] Index slot(Index age) const { return (newest_ - age + capacity_) % capacity_; }

  Matrix<T> steps_, changes_;
  std::array<T, most_pairs> products_{};
  Index capacity_ = 1, count_ = 0, newest_ = 0;
};

/// Minimises a smooth function over a set known by its projection, at points of the set only.
/// L-BFGS acts on the reduced gradient r = (u - P(u - t g)) / t, which on a face of the set is the
/// gradient within that face.
///
/// The function has value(u); gradient(u, out), called for the u of the last value; project(u);
/// and separable().
template <Real T>
class ProjectedLbfgs {
 public:
  /// `length` is a guess at the inverse curvature. False if the function is not finite at u.
  template <class Function>
  bool start(Function& function, const Vector<T>& u, T length) {
    for (Vector<T>* v : {&gradient_, &reduced_, &direction_, &trial_, &trial_gradient_}) {
      v->resize(u.size());
    }
    memory_.resize(u.size());
    length_ = length;
    return refresh(function, u);
  }

  /// Takes up a function that has changed. The memory suits it still if its curvature has not.
  template <class Function>
  bool refresh(Function& function, const Vector<T>& u) {
    value_ = function.value(u);
    function.gradient(u, gradient_);
    reduce(function, u, gradient_, reduced_);
    return std::isfinite(value_) && all_finite(gradient_);
  }

  void forget(T length_factor) {
    memory_.clear();
    length_ *= length_factor;
  }

  [[nodiscard]] T residual() const { return reduced_.norm(); }

  /// False if no step lowers the function.
  template <class Function>
  bool step(Function& function, Vector<T>& u) {
    if (!memory_.empty()) {
      quasi_newton_direction(function);
      if (search(function, u, 12)) return true;
      memory_.clear();
    }
    direction_ = length_ * gradient_;
    return search(function, u, 40);
  }

 private:
  template <class Function>
  void reduce(Function& function, const Vector<T>& u, const Vector<T>& gradient, Vector<T>& out) {
    // A step below the rounding of u would make any point look stationary.
    const T norm = gradient.norm();
    const T length =
        norm > 0 ? std::max(length_, std::sqrt(machine_epsilon<T>) * u.norm() / norm) : length_;
    out = u - length * gradient;
    function.project(out);
    for (Index j = 0; j < u.size(); ++j) {
      out[j] = out[j] == u[j] - length * gradient[j] ? gradient[j] : (u[j] - out[j]) / length;
    }
  }

  template <class Function>
  void quasi_newton_direction(Function& function) {
    if (function.separable()) {
      // Variables that the projection holds go straight to their bounds.
      const auto held = reduced_.array() != gradient_.array();
      direction_ = held.select(T(0), gradient_);
      memory_.apply(length_, direction_);
      direction_ = held.select(length_ * gradient_, direction_);
    } else {
      // The normal part of the gradient presses the step onto the face.
      direction_ = reduced_;
      memory_.apply(length_, direction_);
      direction_ += length_ * (gradient_ - reduced_);
    }
  }

  /// Backtracks along the projected path. Once values differ by rounding alone, the slope at the
  /// trial point decides (the approximate Wolfe test of Hager and Zhang).
  template <class Function>
  bool search(Function& function, Vector<T>& u, int trials) {
    constexpr T armijo = T(1e-4);
    const T noise = T(1e3) * machine_epsilon<T> * std::abs(value_);
    T fraction = 1;
    for (int attempt = 0; attempt < trials; ++attempt) {
      trial_ = u - fraction * direction_;
      function.project(trial_);
      const T slope = gradient_.dot(trial_ - u);
      if (!(slope < 0)) {
        if (trial_ == u) return false;
        fraction /= 4;
        continue;
      }
      const T value = function.value(trial_);
      T change = value - value_;
      if (change <= noise) {
        function.gradient(trial_, trial_gradient_);
        if (change >= -noise) change = (slope + trial_gradient_.dot(trial_ - u)) / 2;
        if (change <= armijo * slope && std::isfinite(value) && all_finite(trial_gradient_)) {
          accept(function, u, value, fraction);
          return true;
        }
      }
      const T minimiser = -slope / (2 * (change - slope));
      fraction *= std::isfinite(minimiser) ? std::clamp(minimiser, T(0.05), T(0.5)) : T(0.2);
    }
    return false;
  }

  template <class Function>
  void accept(Function& function, Vector<T>& u, T value, T fraction) {
    Vector<T>& step = direction_;
    Vector<T>& change = trial_gradient_;
    step = trial_ - u;
    u.swap(trial_);
    gradient_.swap(trial_gradient_);
    value_ = value;
    if (function.separable()) {
      change = (step.array() == 0).select(T(0), gradient_ - change);
    } else {
      reduce(function, u, gradient_, change);
      change -= reduced_;
    }
    const T length = memory_.add(step, change);
    if (length > 0) {
      length_ = std::min(length, 100 * length_);
    } else {
      forget(fraction == 1 ? 4 : fraction);
    }
    reduce(function, u, gradient_, reduced_);
  }

  LbfgsMemory<T> memory_;
  Vector<T> gradient_, reduced_, direction_, trial_, trial_gradient_;
  T value_ = 0;
  T length_ = 1;
};

}  // namespace bilevel::detail

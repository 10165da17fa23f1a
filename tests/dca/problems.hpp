#pragma once

// Problems with closed-form solutions. Functors are type-erased, so that they share one solver.

#include <functional>

#include "bilevel/problem/problem.hpp"

namespace dca_problems {

using bilevel::ConstRef, bilevel::Index, bilevel::Ref, bilevel::Vector;

template <class T = double>
Vector<T> vec(std::initializer_list<double> entries) {
  const auto size = static_cast<Index>(entries.size());
  return Eigen::Map<const Vector<double>>(entries.begin(), size).cast<T>();
}

template <class Derived>
auto signs(const Eigen::MatrixBase<Derived>& v) {
  using T = typename Derived::Scalar;
  return Vector<T>((v.array() >= 0).template cast<T>() * 2 - 1);
}

/// `function` returns the value, and writes the entries of the gradient that are not zero.
template <class T = double>
struct Objective {
  std::function<T(ConstRef<T>, ConstRef<T>, Ref<T>, Ref<T>)> function;
  T scale = 1;
  mutable Vector<T> unused_x{}, unused_y{};

  T operator()(ConstRef<T> x, ConstRef<T> y) const {
    unused_x.resize(x.size());
    unused_y.resize(y.size());
    return scale * function(x, y, unused_x, unused_y);
  }
  void gradient(ConstRef<T> x, ConstRef<T> y, Ref<T> dx, Ref<T> dy) const {
    dx.setZero();
    dy.setZero();
    function(x, y, dx, dy);
    dx *= scale;
    dy *= scale;
  }
};

/// The rows scale (a x + b y - c).
template <class T = double>
struct AffineRows {
  bilevel::Matrix<T> a{}, b{};
  Vector<T> c{};
  T scale = 1;

  [[nodiscard]] Index size() const { return c.size(); }
  void operator()(ConstRef<T> x, ConstRef<T> y, Ref<T> values) const {
    values = scale * (a.lazyProduct(x) + b.lazyProduct(y) - c);
  }
  void gradient(ConstRef<T> /*x*/, ConstRef<T> /*y*/, ConstRef<T> weights, Ref<T> dx,
                Ref<T> dy) const {
    dx = scale * a.transpose().lazyProduct(weights);
    dy = scale * b.transpose().lazyProduct(weights);
  }
};

/// Rows in one x and one y, each given as {a, b, c}.
template <class T = double>
AffineRows<T> rows(std::initializer_list<std::initializer_list<T>> table) {
  const bilevel::Matrix<T> all(table);
  return {all.col(0), all.col(1), all.col(2)};
}

template <class T>
auto smooth(Objective<T> upper, Objective<T> lower, AffineRows<T> g = {},
            AffineRows<T> upper_rows = {}) {
  return bilevel::Problem(upper, lower)
      .with_lower_inequalities(g)
      .with_upper_inequalities(upper_rows);
}

template <class T>
auto nonsmooth(Objective<T> upper, Objective<T> lower, AffineRows<T> g = {}) {
  return bilevel::Problem(upper, bilevel::nonsmooth(lower)).with_lower_inequalities(g);
}

/// |x - a|^2 + |y - b|^2.
template <class T>
Objective<T> distance(const Vector<T>& a, const Vector<T>& b, T scale = 1) {
  return {[=](ConstRef<T> x, ConstRef<T> y, Ref<T> dx, Ref<T> dy) {
            dx = 2 * (x - a);
            dy = 2 * (y - b);
            return (x - a).squaredNorm() + (y - b).squaredNorm();
          },
          scale};
}

/// |y - x|^2 / 2 + weight |y|_1, whose minimiser is x's soft threshold.
template <class T = double>
Objective<T> tracking(T weight = 0, T scale = 1) {
  return {[=](ConstRef<T> x, ConstRef<T> y, Ref<T> dx, Ref<T> dy) {
            dx = x - y;
            dy = y - x + weight * (y.array().sign()).matrix();
            return (y - x).squaredNorm() / 2 + weight * y.template lpNorm<1>();
          },
          scale};
}

/// |x - y|_1, whose value function is zero.
inline Objective<> absolute_gap() {
  return {[](bilevel::In x, bilevel::In y, bilevel::Out dx, bilevel::Out dy) {
    dx = signs(x - y);
    dy = -dx;
    return (x - y).lpNorm<1>();
  }};
}

/// y = min(x, 1) entry by entry, with F = |x - (0, 3)|^2 + |y - (1, 2)|^2.
template <class T>
auto clipped(T upper_scale = 1, T lower_scale = 1, T row_scale = 1) {
  using Matrix = bilevel::Matrix<T>;
  return smooth<T>(distance(vec<T>({0, 3}), vec<T>({1, 2}), upper_scale),
                   tracking<T>(0, lower_scale),
                   {Matrix::Zero(2, 2), Matrix::Identity(2, 2), Vector<T>::Ones(2), row_scale});
}

template <class T>
Vector<T> clipped_x() {
  return vec<T>({0.5, 3});
}

}  // namespace dca_problems

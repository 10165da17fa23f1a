#pragma once

#include <bilevel/core/types.hpp>
#include <bilevel/problem/problem.hpp>
#include <cmath>

/// The synthetic problem of the BiC-GAFFA paper, with x, y1 and y2 in R^n and y = (y1, y2):
///
///     min (y1 - 2)'(x - 1) + |y2 + 3|^2,  where y solves
///     min |y1|^2 / 2 - x'y1 + sum(y2)  subject to  sum(h(x)) + sum(y1) + sum(y2) = 0.
///
/// For h(x) = x and for h(x) = x^3 the solution is x = 1, y1 = 2, y2 = -3, with the multiplier -1.
namespace synthetic {

using bilevel::ConstRef;
using bilevel::Ref;

template <class T>
struct Upper {
  T operator()(ConstRef<T> x, ConstRef<T> y) const {
    const auto n = x.size();
    return ((y.head(n).array() - 2) * (x.array() - 1) + (y.tail(n).array() + 3).square()).sum();
  }
  void gradient(ConstRef<T> x, ConstRef<T> y, Ref<T> dx, Ref<T> dy) const {
    const auto n = x.size();
    dx = y.head(n).array() - 2;
    dy.head(n) = x.array() - 1;
    dy.tail(n) = 2 * (y.tail(n).array() + 3);
  }
};

template <class T>
struct Lower {
  T operator()(ConstRef<T> x, ConstRef<T> y) const {
    const auto n = x.size();
    return y.head(n).dot(y.head(n) / 2 - x) + y.tail(n).sum();
  }
  void gradient(ConstRef<T> x, ConstRef<T> y, Ref<T> dx, Ref<T> dy) const {
    gradient_x(x, y, dx);
    gradient_y(x, y, dy);
  }
  // The partial gradients are optional. They save the half that a solver does not need.
  void gradient_x(ConstRef<T> x, ConstRef<T> y, Ref<T> dx) const { dx = -y.head(x.size()); }
  void gradient_y(ConstRef<T> x, ConstRef<T> y, Ref<T> dy) const {
    dy.head(x.size()) = y.head(x.size()) - x;
    dy.tail(x.size()).setOnes();
  }
};

template <class T>
struct Balance {
  static constexpr bool thread_safe = true;
  bool cubic = false;

  [[nodiscard]] bilevel::Index size() const { return 1; }
  void operator()(ConstRef<T> x, ConstRef<T> y, Ref<T> values) const {
    values[0] = (cubic ? x.array().cube().sum() : x.sum()) + y.sum();
  }
  void gradient(ConstRef<T> x, ConstRef<T> y, ConstRef<T> weights, Ref<T> dx, Ref<T> dy) const {
    gradient_x(x, y, weights, dx);
    gradient_y(x, y, weights, dy);
  }
  void gradient_x(ConstRef<T> x, ConstRef<T> /*y*/, ConstRef<T> weights, Ref<T> dx) const {
    if (cubic) {
      dx = 3 * weights[0] * x.array().square();
    } else {
      dx.setConstant(weights[0]);
    }
  }
  void gradient_y(ConstRef<T> /*x*/, ConstRef<T> /*y*/, ConstRef<T> weights, Ref<T> dy) const {
    dy.setConstant(weights[0]);
  }
};

template <class T = double>
auto problem(bool cubic) {
  return bilevel::Problem(Upper<T>{}, Lower<T>{}).with_lower_equalities(Balance<T>{cubic});
}

/// |x - 1| / |1|.
template <class Derived>
double relative_error(const Eigen::MatrixBase<Derived>& x) {
  return std::sqrt(static_cast<double>((x.array() - 1).square().mean()));
}

}  // namespace synthetic

#pragma once

// Seeded problems of any size, with hand-written gradients or with autodiff.

#include <functional>

#include "bilevel/core/random.hpp"
#include "bilevel/problem/autodiff.hpp"
#include "bilevel/problem/dc_program.hpp"
#include "bilevel/problem/problem.hpp"
#include "bilevel/sets/box.hpp"

namespace ip_dca_benchmark::families {

using bilevel::ConstRef, bilevel::Index, bilevel::Matrix, bilevel::Ref, bilevel::Vector;

/// Both interfaces hide behind one type, so that a solver is compiled once for them.
template <class T>
struct Objective {
  std::function<T(ConstRef<T>, ConstRef<T>)> value;
  std::function<void(ConstRef<T>, ConstRef<T>, Ref<T>, Ref<T>)> derivative;

  T operator()(ConstRef<T> x, ConstRef<T> y) const { return value(x, y); }
  void gradient(ConstRef<T> x, ConstRef<T> y, Ref<T> dx, Ref<T> dy) const {
    derivative(x, y, dx, dy);
  }
};

/// The same for a part of a DC program, which has no x.
template <class T>
struct Convex {
  Objective<T> of_y;

  T operator()(ConstRef<T> z) const { return of_y(z.head(0), z); }
  void gradient(ConstRef<T> z, Ref<T> dz) const { of_y.gradient(z.head(0), z, dz.head(0), dz); }
};

/// `formula` is generic in its scalar, and `gradient` is its hand-written gradient.
template <class T, class Formula, class Gradient>
Objective<T> objective(bool by_hand, Formula formula, Gradient gradient) {
  if (by_hand) return {formula, gradient};
  const auto automatic = bilevel::autodiff<T>(
      [=]<class S>(const Vector<S>& x, const Vector<S>& y) -> S { return formula(x, y); });
  return {automatic, [=](auto x, auto y, auto dx, auto dy) { automatic.gradient(x, y, dx, dy); }};
}

/// Three noisy rows for each feature, of which every third matters.
template <class T>
struct Regression {
  Regression(Index features, std::uint64_t seed) {
    bilevel::Random random(seed);
    const auto truth = Vector<double>::NullaryExpr(features, [](Index j) { return j % 3 == 0; });
    const Index rows = 3 * features;
    const Matrix<double> drawn = random.normal_vector(rows * features).reshaped(rows, features);
    a = (drawn / std::sqrt(rows)).template cast<T>();
    b = (drawn * truth / std::sqrt(rows) + random.normal_vector(rows) / 4).template cast<T>();
  }

  template <class V>
  [[nodiscard]] Vector<typename V::Scalar> residual(const V& y) const {
    return a * y - b;
  }

  Matrix<T> a;
  Vector<T> b;
};

/// The rows y - 1/2.
template <class T>
struct Ceiling {
  Index count;

  [[nodiscard]] Index size() const { return count; }
  void operator()(ConstRef<T> /*x*/, ConstRef<T> y, Ref<T> values) const {
    values = y.array() - T(0.5);
  }
  void gradient(ConstRef<T> /*x*/, ConstRef<T> /*y*/, ConstRef<T> weights, Ref<T> dx,
                Ref<T> dy) const {
    dx.setZero();
    dy = weights;
  }
};

/// Smooth: a string y under a ceiling follows the input x, which should make it trace a wave.
template <class T>
auto string_control(Index n, bool by_hand) {
  const Vector<T> wave = Vector<T>::LinSpaced(n, 0, static_cast<T>(n) / 3).array().sin();
  const auto upper = objective<T>(
      by_hand,
      [=](const auto& x, const auto& y) { return (y - wave).squaredNorm() + x.squaredNorm() / 10; },
      [=](auto x, auto y, auto dx, auto dy) {
        dx = x / 5;
        dy = 2 * (y - wave);
      });
  const auto lower = objective<T>(
      by_hand,
      [=](const auto& x, const auto& y) {
        return (y - x).squaredNorm() + (y.tail(n - 1) - y.head(n - 1)).squaredNorm();
      },
      [=](auto x, auto y, auto dx, auto dy) {
        dx = 2 * (x - y);
        dy = -dx;
        dy.tail(n - 1) += 2 * (y.tail(n - 1) - y.head(n - 1));
        dy.head(n - 1) -= 2 * (y.tail(n - 1) - y.head(n - 1));
      });
  return bilevel::Problem(upper, lower).with_lower_inequalities(Ceiling<T>{n});
}

/// Nonsmooth: the ridge penalty 1 / x of a least absolute deviations fit, tuned on other rows.
template <class T>
auto robust_fit(Index n, bool by_hand) {
  const Regression<T> training(n, 1);
  const Regression<T> validation(n, 2);
  const auto upper = objective<T>(
      by_hand,
      [=](const auto& /*x*/, const auto& y) { return validation.residual(y).squaredNorm(); },
      [=](auto /*x*/, auto y, auto dx, auto dy) {
        dx.setZero();
        dy.noalias() = 2 * validation.a.transpose() * validation.residual(y);
      });
  const auto lower = objective<T>(
      by_hand,
      [=](const auto& x, const auto& y) {
        return training.residual(y).cwiseAbs().sum() + y.squaredNorm() / x[0];
      },
      [=](auto x, auto y, auto dx, auto dy) {
        dx[0] = -y.squaredNorm() / (x[0] * x[0]);
        dy.noalias() = training.a.transpose() * Vector<T>(training.residual(y).cwiseSign());
        dy += 2 / x[0] * y;
      });
  return bilevel::Problem(upper, bilevel::nonsmooth(lower))
      .with_x_set(bilevel::Box(Vector<T>::Constant(1, T(0.01)), Vector<T>::Constant(1, 100)));
}

/// Smooth: least squares with the penalty sum log(1 + 10 z^2) / 10, as the difference of two parts
/// that both have |z|^2 added.
template <class T>
auto log_penalty(Index n, bool by_hand) {
  const Regression<T> data(n, 3);
  const auto g = objective<T>(
      by_hand,
      [=](const auto& /*x*/, const auto& z) {
        return data.residual(z).squaredNorm() + z.squaredNorm();
      },
      [=](auto /*x*/, auto z, auto /*dx*/, auto dz) {
        dz.noalias() = 2 * data.a.transpose() * data.residual(z);
        dz += 2 * z;
      });
  const auto h = objective<T>(
      by_hand,
      [](const auto& /*x*/, const auto& z) {
        return z.squaredNorm() - (1 + 10 * z.array().square()).log().sum() / 10;
      },
      [](auto /*x*/, auto z, auto /*dx*/, auto dz) {
        dz = 2 * z.array() * (1 - 1 / (1 + 10 * z.array().square()));
      });
  return bilevel::DcProgram(Convex<T>{g}, Convex<T>{h});
}

/// Nonsmooth: least squares with the penalty (|z|_1 - |z|_2) / 2.
template <class T>
auto norm_difference(Index n, bool by_hand) {
  const Regression<T> data(n, 4);
  const auto g = objective<T>(
      by_hand,
      [=](const auto& /*x*/, const auto& z) {
        return data.residual(z).squaredNorm() + z.cwiseAbs().sum() / 2;
      },
      [=](auto /*x*/, auto z, auto /*dx*/, auto dz) {
        dz.noalias() = 2 * data.a.transpose() * data.residual(z);
        dz += z.cwiseSign() / 2;
      });
  const auto h = objective<T>(
      by_hand, [](const auto& /*x*/, const auto& z) { return z.norm() / 2; },
      [](auto /*x*/, auto z, auto /*dx*/, auto dz) { dz = z.normalized() / 2; });
  return bilevel::DcProgram(bilevel::nonsmooth(Convex<T>{g}), Convex<T>{h});
}

}  // namespace ip_dca_benchmark::families

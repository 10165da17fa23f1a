#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <string>
#include <string_view>
#include <tuple>

#include "bilevel/core/checks.hpp"
#include "bilevel/core/types.hpp"
#include "bilevel/problem/concepts.hpp"

namespace bilevel {

template <Real T = double>
struct GradientCheck {
  bool passed = true;
  /// The worst entry's error, beyond what finite differences can resolve, relative to its size.
  T error = 0;
  /// Names the worst entry, with the functor's figure and the finite difference.
  std::string message = "There is no derivative to check.";
};

namespace detail {

/// Compares every derivative that a functor offers with central differences at one point.
template <Real T, std::size_t Count>
class GradientChecker {
  using Blocks = std::array<Vector<T>, Count>;

 public:
  GradientChecker(Blocks point, T tolerance) : point_(std::move(point)), tolerance_(tolerance) {
    require_positive("tolerance", tolerance);
    for (std::size_t b = 0; b < Count; ++b) require_finite(kBlockNames[b], point_[b]);
  }

  [[nodiscard]] const GradientCheck<T>& result() const { return result_; }

  template <class Functor>
  void objective(std::string_view name, const Functor& f) {
    const auto value = [&] { return Vector<T>::Constant(1, std::apply(f, point_)); };
    estimate(1, value);
    Blocks d = unwritten();
    std::apply([&](auto&... out) { call([&](auto&... in) { f.gradient(in..., out...); }); }, d);
    compare(text(name, ".gradient"), 0, d);
    if constexpr (Count == 2) {
      partial_gradients(name, 0, f, point_[0], point_[1]);
      if constexpr (HasValueAndGradient<Functor, T>) {
        d = unwritten();
        const T given = f.value_and_gradient(point_[0], point_[1], d[0], d[1]);
        const T expected = value()[0];
        compare(text(name, ".value_and_gradient"), 0, d);
        note(given, expected, 0, [&] {
          return text(name, ".value_and_gradient returns ", given, ", and operator() ", expected);
        });
      }
    }
  }

  template <class Functor>
  void constraints(std::string_view name, const Functor& g) {
    if constexpr (Present<Functor>) {
      const Index rows = row_count(g);
      if (rows == 0) return;
      const Vector<T>&x = point_[0], &y = point_[1];
      estimate(rows, [&] {
        Vector<T> values = Vector<T>::Constant(rows, not_a_number<T>);
        g(x, y, values);
        return values;
      });
      // A weight other than 1 catches a gradient that only tests whether a row is switched on.
      weight_ = 2;
      for (Index i = 0; i < rows; ++i) {
        const Vector<T> weights = weight_ * Vector<T>::Unit(rows, i);
        const std::string row = text("row ", i, " of ", name);
        Blocks d = unwritten();
        g.gradient(x, y, weights, d[0], d[1]);
        compare(row + ".gradient", i, d);
        partial_gradients(row, i, g, x, y, weights);
      }
      weight_ = 1;
      if constexpr (HasJacobian<Functor, T>) {
        Matrix<T> in_x = Matrix<T>::Constant(rows, x.size(), not_a_number<T>);
        Matrix<T> in_y = Matrix<T>::Constant(rows, y.size(), not_a_number<T>);
        g.jacobian(x, y, in_x, in_y);
        for (Index i = 0; i < rows; ++i) {
          compare(text("row ", i, " of ", name, ".jacobian"), i, {in_x.row(i), in_y.row(i)});
        }
      }
    }
  }

 private:
  static constexpr std::array kBlockNames{"x", "y", "z"};

  template <class Function>
  void call(const Function& function) const {
    std::apply(function, point_);
  }

  /// Outputs full of NaN, which shows up an entry that is added to or never written.
  [[nodiscard]] Blocks unwritten() const {
    Blocks blocks = point_;
    for (Vector<T>& block : blocks) block.setConstant(not_a_number<T>);
    return blocks;
  }

  /// Differences at two steps: their disagreement and the rounding error bound what is resolved.
  template <class Values>
  void estimate(Index rows, const Values& values) {
    for (std::size_t b = 0; b < Count; ++b) {
      slopes_[b].resize(rows, point_[b].size());
      noise_[b].resize(rows, point_[b].size());
      for (Index j = 0; j < point_[b].size(); ++j) {
        const T centre = point_[b][j];
        const auto at = [&](T shift) -> Vector<T> {
          point_[b][j] = centre + shift;
          return values();
        };
        // A step that leaves the functor's domain is shortened.
        T step = std::cbrt(machine_epsilon<T>) * std::max(T(1), std::abs(centre));
        for (int tries = 0; tries < 8 && !all_finite(at(2 * step) - at(-2 * step)); ++tries) {
          step /= 16;
        }
        const Vector<T> ahead = at(step), behind = at(-step);
        const Vector<T> wide = (at(2 * step) - at(-2 * step)) / (4 * step);
        point_[b][j] = centre;
        slopes_[b].col(j) = (ahead - behind) / (2 * step);
        noise_[b].col(j) = (slopes_[b].col(j) - wide).cwiseAbs() +
                           4 * machine_epsilon<T> / step * (ahead.cwiseAbs() + behind.cwiseAbs());
      }
    }
  }

  template <class Functor, class... Inputs>
  void partial_gradients(std::string_view name, Index row, const Functor& f, const Inputs&... in) {
    Blocks d = unwritten();
    if constexpr (HasGradientX<Functor, T, Inputs...>) {
      f.gradient_x(in..., d[0]);
      compare(text(name, ".gradient_x"), row, 0, d[0]);
    }
    if constexpr (HasGradientY<Functor, T, Inputs...>) {
      f.gradient_y(in..., d[1]);
      compare(text(name, ".gradient_y"), row, 1, d[1]);
    }
  }

  void compare(std::string_view name, Index row, const Blocks& given) {
    for (std::size_t b = 0; b < Count; ++b) compare(name, row, b, given[b]);
  }

  void compare(std::string_view name, Index row, std::size_t block, const Vector<T>& given) {
    // Terms that cancel in the value still leave their rounding error in its differences.
    T terms = 0;
    for (std::size_t b = 0; b < Count; ++b) {
      terms += slopes_[b].row(row).cwiseAbs().dot((point_[b].cwiseAbs().array() + 1).matrix());
    }
    const T floor = 4 * std::pow(machine_epsilon<T>, T(2) / 3) * terms;
    for (Index j = 0; j < given.size(); ++j) {
      const T slope = slopes_[block](row, j), entry = given[j] / weight_;
      const T resolution =
          noise_[block](row, j) + floor / std::max(T(1), std::abs(point_[block][j]));
      note(entry, slope, resolution, [&] {
        return text(name, " gives d", kBlockNames[block], "[", j, "] = ", entry,
                    ", and finite differences give ", slope);
      });
    }
  }

  template <class Describe>
  void note(T given, T expected, T resolution, const Describe& describe) {
    const T excess = std::abs(given - expected) - resolution;
    T error = excess <= 0 ? 0 : excess / std::max(std::abs(given), std::abs(expected));
    if (std::isnan(error)) error = infinity<T>;
    if (compared_ && error <= result_.error) return;
    compared_ = true;
    const bool passed = error <= tolerance_;
    result_ = {passed, error,
               text(passed ? "Every derivative agrees. At worst, " : "", describe(), ".")};
  }

  Blocks point_;
  T tolerance_;
  T weight_ = 1;
  std::array<Matrix<T>, Count> slopes_, noise_;
  bool compared_ = false;
  GradientCheck<T> result_;
};

template <Real T>
inline constexpr T gradient_tolerance = std::same_as<T, float> ? T(1e-2) : T(1e-5);

}  // namespace detail

/// Checks an objective, constraints or a whole Problem against finite differences at (x, y),
/// optional members included. It takes about six evaluations for each variable.
template <class Subject, class X, class Y, Real T = typename X::Scalar>
GradientCheck<T> check_gradient(const Subject& subject, const Eigen::MatrixBase<X>& x,
                                const Eigen::MatrixBase<Y>& y,
                                std::type_identity_t<T> tolerance = detail::gradient_tolerance<T>) {
  detail::GradientChecker<T, 2> checker({x, y}, tolerance);
  if constexpr (Objective<Subject, T>) {
    checker.objective("objective", detail::unwrap(subject));
  } else if constexpr (Constraints<Subject, T>) {
    checker.constraints("constraints", detail::unwrap(subject));
  } else {
    static_assert(
        requires { subject.lower_inequalities(); },
        "check_gradient takes an objective, constraints or a Problem, in the scalar type "
        "of x.");
    checker.objective("F", subject.upper_objective());
    checker.objective("f", subject.lower_objective());
    if constexpr (Subject::has_subtracted_objective) {
      checker.objective("F2", subject.subtracted_objective());
    }
    checker.constraints("g", subject.lower_inequalities());
    checker.constraints("h", subject.lower_equalities());
    checker.constraints("G", subject.upper_inequalities());
  }
  return checker.result();
}

/// Checks an objective of (x, y, z), or a whole MinimaxProblem.
template <class Subject, class X, class Y, class Z, Real T = typename X::Scalar>
GradientCheck<T> check_gradient(const Subject& subject, const Eigen::MatrixBase<X>& x,
                                const Eigen::MatrixBase<Y>& y, const Eigen::MatrixBase<Z>& z,
                                std::type_identity_t<T> tolerance = detail::gradient_tolerance<T>) {
  detail::GradientChecker<T, 3> checker({x, y, z}, tolerance);
  if constexpr (SaddleObjective<Subject, T>) {
    checker.objective("objective", detail::unwrap(subject));
  } else {
    checker.objective("F", subject.upper_objective());
    checker.objective("f", subject.lower_objective());
  }
  return checker.result();
}

}  // namespace bilevel

#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <string>

#include "bilevel/problem/functor_view.hpp"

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

/// Compares every derivative that some functors offer with central differences at one point.
template <Real T>
class GradientChecker {
 public:
  GradientChecker(const std::array<Vector<T>, 3>& blocks, T tolerance)
      : sizes{blocks[0].size(), blocks[1].size(), blocks[2].size()},
        point_(sizes[0] + sizes[1] + sizes[2]),
        tolerance_(tolerance) {
    require_positive("tolerance", tolerance);
    Index first = 0;
    for (std::size_t b = 0; b < 3; first += sizes[b++]) {
      require_finite(std::array{"x", "y", "z"}[b], blocks[b]);
      blas::copy(blas::slice(point_, first, sizes[b]), blocks[b]);
    }
  }

  BlockSizes sizes;

  GradientCheck<T> check(const FunctorViews<T>& functors) {
    for (const auto& f : functors) {
      estimate(f->rows, [&] { return values(*f); });
      for (const Member member : all_members) {
        for (Index row = 0; row < f->rows && f->has(member); ++row) compare(*f, member, row);
      }
      check_sparse_jacobian(*f);
      check_hessians(*f);
    }
    return result_;
  }

 private:
  [[nodiscard]] Vector<T> values(const FunctorView<T>& f) const {
    Vector<T> out = Vector<T>::Constant(f.rows, not_a_number<T>);
    f.values(point_, out);
    return out;
  }

  /// Differences at two steps: their disagreement and the rounding error bound what is resolved.
  void estimate(Index rows, const std::function<Vector<T>()>& outputs) {
    slopes_.resize(rows, point_.size());
    noise_.resize(rows, point_.size());
    for (Index j = 0; j < point_.size(); ++j) {
      const T centre = point_[j];
      const auto at = [&](T shift) {
        point_[j] = centre + shift;
        return outputs();
      };
      // A step that leaves the functor's domain is shortened.
      T step = std::cbrt(machine_epsilon<T>) * std::max(T(1), std::abs(centre));
      for (int tries = 0; tries < 8 && !all_finite(at(2 * step) - at(-2 * step)); ++tries) {
        step /= 16;
      }
      const Vector<T> ahead = at(step), behind = at(-step);
      const Vector<T> wide = (at(2 * step) - at(-2 * step)) / (4 * step);
      point_[j] = centre;
      slopes_.col(j) = (ahead - behind) / (2 * step);
      noise_.col(j) = (slopes_.col(j) - wide).cwiseAbs() +
                      4 * machine_epsilon<T> / step * (ahead.cwiseAbs() + behind.cwiseAbs());
    }
  }

  /// Compares a row of derivatives from `first` on with the last estimate.
  void compare_row(Index row, Index first, Index count, const std::function<T(Index)>& given,
                   const std::function<std::string(Index, T, T)>& describe) {
    // Terms that cancel in the value still leave their rounding error in its differences.
    T terms = 0;
    for (Index j = 0; j < point_.size(); ++j)
      terms += std::abs(slopes_(row, j)) * (1 + std::abs(point_[j]));
    const T floor = 4 * std::pow(machine_epsilon<T>, T(2) / 3) * terms;
    for (Index j = first; j < first + count; ++j) {
      const T slope = slopes_(row, j), entry = given(j);
      note(entry, slope, noise_(row, j) + floor / std::max(T(1), std::abs(point_[j])),
           [&] { return describe(j, entry, slope); });
    }
  }

  [[nodiscard]] Matrix<T> dense_entries() const {
    Matrix<T> dense = Matrix<T>::Zero(entries_.rows(), entries_.columns());
    for (const auto& entry : entries_.entries()) dense(entry.row, entry.column) += entry.value;
    return dense;
  }

  void check_sparse_jacobian(const FunctorView<T>& f) {
    if (!f.sparse_jacobian(point_, entries_)) return;
    const Matrix<T> given = dense_entries();
    for (Index row = 0; row < f.rows; ++row) {
      compare_row(
          row, 0, f.size(), [&](Index j) { return given(row, j); },
          [&](Index j, T entry, T slope) {
            return text(f.row_name(row), ".sparse_jacobian gives d", f.entry_name(j), " = ", entry,
                        ", and finite differences give ", slope);
          });
    }
  }

  /// Against differences of the gradient, with unlike weights on the rows.
  void check_hessians(const FunctorView<T>& f) {
    const Index n = f.size();
    Vector<T> weights = Random(0).uniform_vector<T>(f.rows, 2, 3);
    Vector<T> unit = Vector<T>::Zero(n);
    Vector<T> product(n);
    const bool sparse = f.sparse_hessian(point_, weights, entries_);
    const bool by_products = f.hessian_product(point_, weights, unit, product);
    if (!sparse && !by_products) return;
    estimate(n, [&] {
      Vector<T> gradient(n);
      f.derive(Member::Gradient, point_, weights, gradient);
      return gradient;
    });
    const auto compare_with = [&](const char* member, Index i,
                                  const std::function<T(Index)>& given) {
      compare_row(i, 0, n, given, [&](Index j, T entry, T slope) {
        return text(f.name, ".", member, " gives d", f.entry_name(i), " d", f.entry_name(j), " = ",
                    entry, ", and finite differences give ", slope);
      });
    };
    const Matrix<T> lower = dense_entries();
    for (Index i = 0; i < n && sparse; ++i) {
      compare_with("sparse_hessian", i,
                   [&](Index j) { return lower(std::max(i, j), std::min(i, j)); });
    }
    for (Index i = 0; i < n && by_products; ++i) {
      blas::fill(product, not_a_number<T>);
      unit[i] = 2;
      f.hessian_product(point_, weights, unit, product);
      unit[i] = 0;
      compare_with("hessian_product", i, [&](Index j) { return product[j] / 2; });
    }
  }

  void compare(const FunctorView<T>& f, Member member, Index row) {
    // A weight other than 1 catches a gradient that only tests whether a row is switched on.
    const T weight = f.has_rows() ? 2 : 1;
    Vector<T> weights = Vector<T>::Zero(f.rows);
    weights[row] = weight;
    // NaN shows up an entry that is added to or never written.
    Vector<T> given = Vector<T>::Constant(point_.size(), not_a_number<T>);
    const T fused = f.derive(member, point_, weights, given);
    const auto written = f.written_by(member);
    compare_row(
        row, written.first, written.second, [&](Index j) { return given[j] / weight; },
        [&](Index j, T entry, T slope) { return f.disagreement(member, row, j, entry, slope); });
    if (member != Member::ValueAndGradient) return;
    const T plain = values(f)[0];
    note(fused, plain, 0, [&] { return f.disagreement(fused, plain); });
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

  Vector<T> point_;
  T tolerance_;
  Matrix<T> slopes_, noise_;
  SparseEntries<T> entries_;
  bool compared_ = false;
  GradientCheck<T> result_;
};

BILEVEL_PRECOMPILED(class GradientChecker<double>);

}  // namespace detail

/// Checks an objective, constraints or a whole Problem against finite differences at (x, y),
/// optional members included. It takes about six evaluations for each variable.
template <class Subject, class X, class Y, Real T = typename X::Scalar>
GradientCheck<T> check_gradient(const Subject& subject, const Eigen::MatrixBase<X>& x,
                                const Eigen::MatrixBase<Y>& y,
                                std::type_identity_t<T> tolerance = detail::gradient_tolerance<T>) {
  using detail::Role;
  detail::GradientChecker<T> checker({x, y, Vector<T>()}, tolerance);
  detail::FunctorViews<T> views;
  if constexpr (Objective<Subject, T>) {
    detail::add_view<2, Role::Objective>(views, "objective", detail::unwrap(subject),
                                         checker.sizes);
  } else if constexpr (Constraints<Subject, T>) {
    detail::add_view<2, Role::Inequalities>(views, "constraints", detail::unwrap(subject),
                                            checker.sizes);
  } else {
    static_assert(
        requires { subject.lower_inequalities(); },
        "check_gradient takes an objective, constraints or a Problem, in the scalar type "
        "of x.");
    static_assert(!Subject::priced, "Give check_gradient the multipliers z too.");
    views = detail::views_of<T>(subject, checker.sizes);
  }
  return checker.check(views);
}

/// Checks an objective of (x, y, z), rows of (x, y, z), or a whole problem that has such.
template <class Subject, class X, class Y, class Z, Real T = typename X::Scalar>
GradientCheck<T> check_gradient(const Subject& subject, const Eigen::MatrixBase<X>& x,
                                const Eigen::MatrixBase<Y>& y, const Eigen::MatrixBase<Z>& z,
                                std::type_identity_t<T> tolerance = detail::gradient_tolerance<T>) {
  detail::GradientChecker<T> checker({x, y, z}, tolerance);
  detail::FunctorViews<T> views;
  if constexpr (SaddleObjective<Subject, T>) {
    detail::add_view<3, detail::Role::Objective>(views, "objective", detail::unwrap(subject),
                                                 checker.sizes);
  } else if constexpr (PricedConstraints<Subject, T>) {
    detail::add_view<3, detail::Role::Inequalities>(views, "constraints", detail::unwrap(subject),
                                                    checker.sizes);
  } else {
    if constexpr (!Subject::minimax) detail::require_size("z", z.size(), subject.lower_row_count());
    views = detail::views_of<T>(subject, checker.sizes);
  }
  return checker.check(views);
}

}  // namespace bilevel

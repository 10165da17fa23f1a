#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "bilevel/algebra/tiles.hpp"
#include "bilevel/core/blas.hpp"

namespace bilevel::detail {

/// A small strictly convex QP whose rows have bounded multipliers, as in ConvexProgram:
///
///     min d'Hd/2 + g'd + sum_i max { z (a_i'd + c_i) : least_i <= z <= most_i },  lower <= d <=
///     upper.
template <Real T>
struct DenseQpModel {
  void resize(Index variables, Index row_count) {
    hessian.resize(variables, variables);
    normals.resize(variables, row_count);
    for (Vector<T>* v : {&gradient, &lower, &upper}) v->resize(variables);
    for (Vector<T>* v : {&values, &least, &most}) v->resize(row_count);
  }

  Matrix<T> hessian, normals;  // a_i is column i
  Vector<T> gradient, lower, upper, values, least, most;
};

/// The dual active-set method of Goldfarb and Idnani, extended to multipliers with two bounds. It
/// keeps J and R with J'HJ = I and J'[working normals] = [R; 0], so rows may be dependent.
///
/// Rows m + j and m + n + j are the lower and upper bound of variable j.
template <Real T>
class DenseQp {
 public:
  /// Factors the model's Hessian; false if it is not positive definite.
  bool factor(const DenseQpModel<T>& model) {
    n_ = model.gradient.size();
    Matrix<T>& root = r_;  // H = root root', column by column, so that zeros cost nothing
    root.resize(n_, n_);
    inverse_root_.resize(n_, n_);
    blas::fill(inverse_root_, 0);
    for (Index j = 0; j < n_; ++j) {
      std::copy_n(&model.hessian(j, j), n_ - j, &root(j, j));
      inverse_root_(j, j) = 1;
      for (Index k = 0; k < j; ++k) {
        add_scaled(&root(j, j), -root(j, k), &root(j, k), n_ - j);
        add_scaled(&inverse_root_(0, j), -root(j, k), &inverse_root_(0, k), k + 1);
      }
      if (!(root(j, j) > 16 * machine_epsilon<T> * model.hessian(j, j))) return false;
      const T factor = 1 / std::sqrt(root(j, j));
      blas::kernel::scale(&root(j, j), factor, &root(j, j), n_ - j);
      blas::kernel::scale(&inverse_root_(0, j), factor, &inverse_root_(0, j), j + 1);
    }
    return true;
  }

  /// Solves with the last factored Hessian. Rows count as met within `tolerance`. False if the
  /// rows with unbounded multipliers are inconsistent, or if rounding makes the method cycle.
  /// The `likely` rows are tried first, which saves the search for the worst.
  bool solve(const DenseQpModel<T>& model, T tolerance, const std::vector<Index>& likely = {}) {
    model_ = &model;
    m_ = model.values.size();
    j_.resize(n_, n_);
    blas::copy(j_, inverse_root_);
    multipliers_.setZero(m_ + 2 * n_);
    is_working_.assign(static_cast<std::size_t>(m_ + 2 * n_), false);
    working_.clear();
    working_.reserve(static_cast<std::size_t>(n_));
    step_.setZero(n_);
    for (Vector<T>* v : {&image_, &primal_, &dual_}) v->resize(n_);
    for (Index k = 0; k < n_; ++k) {
      add_scaled(step_.data(), -dot(&j_(0, k), model.gradient.data(), n_), &j_(0, k), n_);
    }
    budget_ = 50 + 10 * (m_ + n_);
    bool solved = true;
    for (auto row = likely.begin(); row != likely.end() && solved && n_ >= 16; ++row) {
      if (violation(*row) > threshold(tolerance)) solved = enforce(*row);
    }
    while (solved) {
      restore_working_rows();
      const Index row = worst_row(threshold(tolerance));
      if (row < 0) break;
      solved = enforce(row);
    }
    for (const Index row : working_) {
      if (row >= m_) step_[variable(row)] = bound(row);
    }
    blas::generate(step_, [&](Index j) {
      return std::min(std::max(step_[j], model.lower[j]), model.upper[j]);
    });
    return solved;
  }

  [[nodiscard]] const Vector<T>& step() const { return step_; }
  [[nodiscard]] auto multipliers() const { return blas::head(multipliers_, m_); }
  /// The rows, bounds among them, that hold with equality and have free multipliers.
  [[nodiscard]] const std::vector<Index>& working_rows() const { return working_; }

 private:
  // For a few entries, setting up a vectorised loop costs more than the arithmetic.
  static T dot(const T* a, const T* b, Index count) {
    if (count >= 8) return blas::kernel::dot(a, b, count);
    T sum = 0;
    for (Index i = 0; i < count; ++i) sum += a[i] * b[i];
    return sum;
  }
  static void add_scaled(T* sum, T factor, const T* a, Index count) {
    if (factor != 0) detail::add_scaled(sum, factor, a, count);
  }

  [[nodiscard]] Index working_count() const { return static_cast<Index>(working_.size()); }
  [[nodiscard]] Index working(Index k) const { return working_[static_cast<std::size_t>(k)]; }
  [[nodiscard]] bool is_upper(Index row) const { return row >= m_ + n_; }
  [[nodiscard]] Index variable(Index row) const { return row - m_ - (is_upper(row) ? n_ : 0); }
  [[nodiscard]] T bound(Index row) const {
    return (is_upper(row) ? model_->upper : model_->lower)[variable(row)];
  }

  [[nodiscard]] T residual(Index row) const {
    if (row >= m_) return step_[variable(row)] - bound(row);
    return model_->values[row] + dot(model_->normals.data() + row * n_, step_.data(), n_);
  }

  /// The end of the row's multiplier interval in the direction of `sign`.
  [[nodiscard]] T limit(Index row, T sign) const {
    if (row < m_) return sign > 0 ? model_->most[row] : model_->least[row];
    return (sign > 0) == is_upper(row) ? std::copysign(infinity<T>, sign) : T(0);
  }

  /// How far the row is from holding, if its multiplier can still do something about that.
  [[nodiscard]] T violation(Index row) const {
    if (is_working_[static_cast<std::size_t>(row)]) return 0;
    const T error = residual(row);
    return multipliers_[row] != limit(row, error) ? std::abs(error) : 0;
  }

  [[nodiscard]] T threshold(T tolerance) const {
    return tolerance + dependence() / 10 * max_abs(step_);
  }

  [[nodiscard]] Index worst_row(T largest) const {
    Index worst = -1;
    for (Index row = 0; row < m_ + 2 * n_; ++row) {
      if (const T error = violation(row); error > largest) {
        largest = error;
        worst = row;
      }
    }
    return worst;
  }

  /// A normal this close to the span of the working normals is taken to lie in it.
  static T dependence() { return std::same_as<T, float> ? T(2e-5) : T(1e-9); }

  /// Moves the row's multiplier until the row holds or the multiplier reaches its limit.
  bool enforce(Index row) {
    const T sign = residual(row) > 0 ? 1 : -1;
    while (budget_-- > 0) {
      const T curvature = find_directions(row);
      const T to_hold =
          curvature > 0 ? std::max(sign * residual(row), T(0)) / curvature : infinity<T>;
      const T to_limit = std::abs(limit(row, sign) - multipliers_[row]);
      T length = std::min(to_hold, to_limit);
      Index blocking = -1;
      const T negligible = dependence() * max_abs(blas::head(dual_, working_count()));
      for (Index k = 0; k < working_count(); ++k) {
        const T rate = -sign * dual_[k];
        if (std::abs(rate) <= negligible) continue;
        const T room = std::max((limit(working(k), rate) - multipliers_[working(k)]) / rate, T(0));
        if (room < length) {
          length = room;
          blocking = k;
        }
      }
      if (!std::isfinite(length)) return false;
      if (curvature > 0) add_scaled(step_.data(), -sign * length, primal_.data(), n_);
      multipliers_[row] += sign * length;
      for (Index k = 0; k < working_count(); ++k) {
        multipliers_[working(k)] -= sign * length * dual_[k];
      }
      if (blocking >= 0) {
        multipliers_[working(blocking)] = limit(working(blocking), -sign * dual_[blocking]);
        drop(blocking);
        continue;
      }
      if (to_hold <= to_limit) {
        add(row, curvature);
      } else {
        multipliers_[row] = limit(row, sign);
      }
      return true;
    }
    return false;
  }

  /// How the step and the working multipliers answer a unit change of the row's multiplier. Returns
  /// the dual curvature, which is zero for a dependent row.
  T find_directions(Index row) {
    const Index q = working_count();
    for (Index k = 0; k < n_; ++k) {
      image_[k] = row < m_ ? dot(&j_(0, k), &model_->normals(0, row), n_) : j_(variable(row), k);
    }
    std::copy_n(image_.data(), q, dual_.data());
    for (Index k = q - 1; k >= 0; --k) {
      dual_[k] /= r_(k, k);
      add_scaled(dual_.data(), -dual_[k], &r_(0, k), k);
    }
    const T curvature = dot(image_.data() + q, image_.data() + q, n_ - q);
    if (curvature <= dependence() * dependence() * dot(image_.data(), image_.data(), q)) return 0;
    primal_.setZero();
    for (Index k = q; k < n_; ++k) add_scaled(primal_.data(), image_[k], &j_(0, k), n_);
    return curvature;
  }

  /// A Householder reflection folds the free part of the row's image into one column of J.
  void add(Index row, T curvature) {
    const Index q = working_count();
    const T norm = std::copysign(std::sqrt(curvature), image_[q]);
    add_scaled(primal_.data(), norm, &j_(0, q), n_);
    image_[q] += norm;
    const T factor = -1 / (norm * image_[q]);
    for (Index k = q; k < n_; ++k) add_scaled(&j_(0, k), factor * image_[k], primal_.data(), n_);
    std::copy_n(image_.data(), q, &r_(0, q));
    r_(q, q) = -norm;
    working_.push_back(row);
    is_working_[static_cast<std::size_t>(row)] = true;
  }

  /// Givens rotations make R triangular again once a column is gone.
  void drop(Index position) {
    is_working_[static_cast<std::size_t>(working(position))] = false;
    working_.erase(working_.begin() + position);
    const Index q = working_count();
    for (Index k = position; k < q; ++k) std::copy_n(&r_(0, k + 1), k + 2, &r_(0, k));
    for (Index k = position; k < q; ++k) {
      const T norm = std::sqrt(r_(k, k) * r_(k, k) + r_(k + 1, k) * r_(k + 1, k));
      const auto rotate = [c = r_(k, k) / norm, s = r_(k + 1, k) / norm](T& a, T& b) {
        const T rotated = c * a + s * b;
        b = c * b - s * a;
        a = rotated;
      };
      for (Index column = k; column < q; ++column) rotate(r_(k, column), r_(k + 1, column));
      for (Index i = 0; i < n_; ++i) rotate(j_(i, k), j_(i, k + 1));
    }
  }

  /// One round of iterative refinement: with little curvature the step passes through large
  /// values, whose rounding would leave the working rows unmet.
  void restore_working_rows() {
    const Index q = working_count();
    for (Index k = 0; k < q; ++k) {
      dual_[k] = (residual(working(k)) - dot(&r_(0, k), dual_.data(), k)) / r_(k, k);
    }
    for (Index k = 0; k < q; ++k) add_scaled(step_.data(), -dual_[k], &j_(0, k), n_);
  }

  const DenseQpModel<T>* model_ = nullptr;
  Index n_ = 0, m_ = 0, budget_ = 0;
  Matrix<T> inverse_root_, j_, r_;
  Vector<T> step_, multipliers_, image_, primal_, dual_;
  std::vector<Index> working_;
  std::vector<char> is_working_;
};

BILEVEL_PRECOMPILED(class DenseQp<double>);

}  // namespace bilevel::detail

#pragma once

#include <cmath>
#include <vector>

#include "bilevel/convex/kept_matrix.hpp"
#include "bilevel/convex/program.hpp"
#include "bilevel/convex/scales.hpp"
#include "bilevel/convex/solver.hpp"
#include "bilevel/core/random.hpp"

namespace bilevel::detail {

/// The relative error of a gradient that may itself come from differences.
template <Real T>
inline constexpr T gradient_noise = std::same_as<T, float> ? T(1e-5) : T(1e-10);

/// A small program as Newton's method needs it. The objective and the rows are divided by their
/// scales, the set's rows follow the program's, and fixed variables and idle rows are left out.
/// Derivatives are in the variables u_j / (1 + |u_j|).
template <Real T>
class DenseView {
 public:
  /// A `local` view has local_length(u_j) in place of 1 + |u_j|, and keeps no Hessian.
  explicit DenseView(bool local = false) : local_(local) {}

  /// False if the set has no description.
  bool bind(const ConvexProgram<T>& program, const ProgramScales<T>& scales) {
    program_ = &program;
    scales_ = &scales;
    const Index size = program.size();
    const Index own_rows = program.rows();
    set_.lower.setConstant(size, -infinity<T>);
    set_.upper.setConstant(size, infinity<T>);
    set_.rows.clear();
    set_.steep = false;
    if (!program.describe(set_)) return false;
    for (Vector<T>* v : {&all_values_, &all_weights_, &all_least_, &all_most_}) v->resize(own_rows);
    for (Vector<T>* v : {&full_gradient_, &base_gradient_, &probe_, &direction_}) v->resize(size);
    normals_.resize(size, own_rows);
    hessian_.resize(size, size);
    program.multiplier_bounds(all_least_, all_most_);
    free_.clear();
    kept_.clear();
    for (Index j = 0; j < size; ++j) {
      if (set_.lower[j] < set_.upper[j]) free_.push_back(j);
    }
    for (Index i = 0; i < own_rows; ++i) {
      if (all_least_[i] < all_most_[i]) kept_.push_back(i);
    }
    least.resize(rows());
    most.resize(rows());
    row_scale_.resize(rows());
    for (Index i = 0; i < kept(); ++i) {
      row_scale_[i] = scales.rows[own_row(i)];
      least[i] = all_least_[own_row(i)] / multiplier_unit(i);
      most[i] = all_most_[own_row(i)] / multiplier_unit(i);
    }
    for (Index i = kept(); i < rows(); ++i) {
      using Kind = typename SetRow<T>::Kind;
      const SetRow<T>& row = set_row(i);
      const T scale = row.kind == Kind::Ball ? row.bound : blas::norm(row.a);
      row_scale_[i] = scale > 0 ? scale : 1;
      least[i] = row.kind == Kind::Equality ? -infinity<T> : 0;
      most[i] = infinity<T>;
    }
    return true;
  }

  [[nodiscard]] Index size() const { return static_cast<Index>(free_.size()); }
  [[nodiscard]] Index rows() const { return kept() + static_cast<Index>(set_.rows.size()); }

  T evaluate(const Vector<T>& u, Vector<T>& values) {
    const T value = program_->evaluate(u, all_values_);
    for (Index i = 0; i < rows(); ++i) {
      values[i] = (i < kept() ? all_values_[own_row(i)] : set_row(i).value(u)) / row_scale_[i];
    }
    return value / scales_->objective;
  }

  /// The gradients of the objective and of the rows, and the room that the bounds leave.
  void linearise(const Vector<T>& u, Vector<T>& gradient, Matrix<T>& normals, Vector<T>& below,
                 Vector<T>& above) {
    if (kept() > 0 && !normals_hold(u)) {
      program_->row_gradients(u, all_weights_, normals_.entries);
      normals_.set_known(true);
    }
    all_weights_.setZero();
    program_->gradient(u, all_weights_, full_gradient_);
    gather(u, full_gradient_.data(), 1 / scales_->objective, gradient.data());
    for (Index i = 0; i < rows(); ++i) {
      if (i >= kept()) {
        full_gradient_.setZero();
        set_row(i).add_gradient(u, 1, full_gradient_);
      }
      gather(u, i < kept() ? &normals_.entries(0, own_row(i)) : full_gradient_.data(),
             1 / row_scale_[i], normals.data() + i * size());
    }
    for (Index j = 0; j < size(); ++j) {
      const Index at = variable(j);
      below[j] = (set_.lower[at] - u[at]) / unit(u, at);
      above[j] = (set_.upper[at] - u[at]) / unit(u, at);
    }
  }

  /// The Hessian of the Lagrangian, from differences of its gradient that stay within the bounds.
  void hessian(const Vector<T>& u, const Vector<T>& multipliers, Matrix<T>& out) {
    lagrangian_gradient(u, multipliers, base_gradient_);
    if (!hessian_holds(u, multipliers)) hessian_.set_known(false);
    blas::copy(probe_, u);
    for (Index j = 0; j < size(); ++j) {
      const Index at = variable(j);
      auto column = blas::column(hessian_.entries, at);
      if (!hessian_.knows(at)) {
        probe_[at] = beside(u, at, 1);
        find_gradient_change(multipliers);
        blas::scale(column, 1 / (probe_[at] - u[at]), full_gradient_);
        probe_[at] = u[at];
        hessian_.learn(at);
      }
      gather(u, column.data(), unit(u, at) / scales_->objective, &out(0, j));
    }
    for (Index j = 0; j < size(); ++j) {
      for (Index i = 0; i <= j; ++i) {
        const T mean = (out(i, j) + out(j, i)) / 2;
        out(i, j) = out(j, i) = std::isfinite(mean) ? mean : 0;
      }
    }
  }

  /// u + step, landing exactly on the bounds that the step reaches.
  void move(const Vector<T>& u, const Vector<T>& step, Vector<T>& moved) const {
    moved = u;
    for (Index j = 0; j < size(); ++j) {
      const Index at = variable(j);
      const T value = u[at] + unit(u, at) * step[j];
      const T rounding = 4 * machine_epsilon<T> * std::abs(u[at]);
      moved[at] = value <= set_.lower[at] + rounding   ? set_.lower[at]
                  : value >= set_.upper[at] - rounding ? set_.upper[at]
                                                       : value;
    }
  }

  void import_multipliers(const Vector<T>& outer, Vector<T>& inner) const {
    inner.setZero(rows());
    if (outer.size() != program_->rows() || !all_finite(outer)) return;
    for (Index i = 0; i < kept(); ++i) {
      inner[i] = std::clamp(outer[own_row(i)] / multiplier_unit(i), least[i], most[i]);
    }
  }

  void export_multipliers(const Vector<T>& inner, Vector<T>& outer) const {
    outer.setZero(program_->rows());
    for (Index i = 0; i < kept(); ++i) {
      const Index row = own_row(i);
      outer[row] = std::clamp(inner[i] * multiplier_unit(i), all_least_[row], all_most_[row]);
    }
  }

  /// A move of the variable j that counts as long, and the variable's own size, both in its unit.
  [[nodiscard]] T long_move(const Vector<T>& u, Index j) const {
    return reach(u, variable(j)) / unit(u, variable(j));
  }
  [[nodiscard]] T magnitude(const Vector<T>& u, Index j) const {
    return std::abs(u[variable(j)]) / unit(u, variable(j));
  }

  /// The Lagrangian's slope at `at`, along the move from u to `moved`.
  T slope(const Vector<T>& at, const Vector<T>& multipliers, const Vector<T>& u,
          const Vector<T>& moved) {
    lagrangian_gradient(at, multipliers, full_gradient_);
    blas::combine(direction_, moved, -1, u);
    return all_finite(full_gradient_) ? blas::dot(full_gradient_, direction_) : infinity<T>;
  }

  Vector<T> least, most;  ///< The interval of each scaled multiplier.

 private:
  /// Below this many variables, a check costs about as much as it saves.
  static constexpr Index least_kept = 8;

  [[nodiscard]] T usual_length(T v) const { return local_ ? local_length(v) : 1 + std::abs(v); }

  /// The usual length, or the distance to a steep bound if that is less.
  [[nodiscard]] T reach(const Vector<T>& u, Index at) const {
    const T usual = usual_length(u[at]);
    if (!set_.steep) return usual;
    return std::min({usual, u[at] - set_.lower[at] + set_.margin(set_.lower[at]),
                     set_.upper[at] - u[at] + set_.margin(set_.upper[at])});
  }

  /// Near a steep bound it is the root of the distance, in which an entropy is evenly curved.
  [[nodiscard]] T unit(const Vector<T>& u, Index at) const {
    const T usual = usual_length(u[at]);
    return set_.steep ? std::sqrt(usual * reach(u, at)) : usual;
  }
  [[nodiscard]] Index kept() const { return static_cast<Index>(kept_.size()); }
  [[nodiscard]] Index own_row(Index i) const { return kept_[static_cast<std::size_t>(i)]; }
  [[nodiscard]] Index variable(Index j) const { return free_[static_cast<std::size_t>(j)]; }
  [[nodiscard]] const SetRow<T>& set_row(Index i) const {
    return set_.rows[static_cast<std::size_t>(i - kept())];
  }
  [[nodiscard]] T multiplier_unit(Index i) const { return scales_->objective / row_scale_[i]; }

  void gather(const Vector<T>& u, const T* full, T factor, T* reduced) const {
    for (Index j = 0; j < size(); ++j) {
      reduced[j] = factor * unit(u, variable(j)) * full[variable(j)];
    }
  }

  void lagrangian_gradient(const Vector<T>& u, const Vector<T>& multipliers, Vector<T>& out) {
    for (Index i = 0; i < kept(); ++i)
      all_weights_[own_row(i)] = multipliers[i] * multiplier_unit(i);
    program_->gradient(u, all_weights_, out);
    for (Index i = kept(); i < rows(); ++i) {
      set_row(i).add_gradient(u, multipliers[i] * multiplier_unit(i), out);
    }
  }

  /// Entry `at` after this share of a difference's step, taken on a side where there is room.
  [[nodiscard]] T beside(const Vector<T>& u, Index at, T share) const {
    const T length = share * std::cbrt(machine_epsilon<T>) * reach(u, at);
    const bool upwards = set_.upper[at] - u[at] >= std::min(length, u[at] - set_.lower[at]);
    return upwards ? std::min(u[at] + length, set_.upper[at])
                   : std::max(u[at] - length, set_.lower[at]);
  }

  /// Leaves the change of the Lagrangian's gradient at probe_ in full_gradient_.
  void find_gradient_change(const Vector<T>& multipliers) {
    lagrangian_gradient(probe_, multipliers, full_gradient_);
    blas::add(full_gradient_, -1, base_gradient_);
  }

  /// The stationarity is measured with the normals, so they must hold to their own rounding.
  bool normals_hold(const Vector<T>& u) {
    if (size() < least_kept || !normals_.knows(0)) return false;
    blas::generate(all_weights_, [&](Index i) { return share() / scales_->rows[i]; });
    program_->rows_gradient(u, all_weights_, full_gradient_);
    return normals_.predicts(all_weights_, full_gradient_, 10 * gradient_noise<T>,
                             10 * gradient_noise<T> / (1 + max_abs(u)));
  }

  /// A Hessian that is a little off only slows Newton's method a little.
  bool hessian_holds(const Vector<T>& u, const Vector<T>& multipliers) {
    if (size() < least_kept || set_.steep || local_) return false;
    blas::copy(probe_, u);
    for (const Index at : free_) {
      if (hessian_.knows(at)) probe_[at] = beside(u, at, share());
    }
    blas::combine(direction_, probe_, -1, u);
    if (max_abs(direction_) == 0) return true;
    find_gradient_change(multipliers);
    return hessian_.predicts(direction_, full_gradient_, T(1e-3),
                             gradient_noise<T> * scales_->objective / (1 + max_abs(u)));
  }

  T share() { return static_cast<T>(random_.uniform(0.2, 1)); }

  bool local_;
  const ConvexProgram<T>* program_ = nullptr;
  const ProgramScales<T>* scales_ = nullptr;
  SetDescription<T> set_{0};
  std::vector<Index> free_, kept_;
  Vector<T> row_scale_, all_values_, all_weights_, all_least_, all_most_;
  Vector<T> full_gradient_, base_gradient_, probe_, direction_;
  KeptMatrix<T> normals_, hessian_;  // of all the variables and rows, unscaled
  Random random_;
};

BILEVEL_PRECOMPILED(class DenseView<double>);

}  // namespace bilevel::detail

#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "bilevel/algebra/kkt_system.hpp"
#include "bilevel/convex/program_derivatives.hpp"
#include "bilevel/convex/scales.hpp"
#include "bilevel/convex/solver.hpp"
#include "bilevel/core/thresholds.hpp"

namespace bilevel::detail {

/// Writes the derivatives of a set's row: `normal(j, value)` for its gradient, and `bend(j)` for
/// the ones of its Hessian.
template <Real T>
void differentiate(const SetRow<T>& row, const T* v, const auto& normal, const auto& bend) {
  const bool ball = row.kind == SetRow<T>::Kind::Ball;
  for (Index k = 0, j = row.offset; k < row.a.size(); ++k, ++j) {
    if (ball) bend(j);
    if (ball || row.a[k] != 0) normal(j, ball ? v[j] - row.a[k] : row.a[k]);
  }
}

template <Real T>
T norm_of(const SetRow<T>& row) {
  return positive_or_one(row.kind == SetRow<T>::Kind::Ball ? row.bound : blas::norm(row.a));
}

/// The variables and multipliers v = (u, z), and the monotone map (grad L, -c) there.
template <Real T>
struct SaddlePoint {
  Vector<T> v, slope;
  T value = 0;
  T stationarity = infinity<T>, row_error = infinity<T>;  ///< Over their scales.

  [[nodiscard]] T error() const { return std::max(stationarity, row_error); }
};

/// A program's optimality conditions as a box for v, in which an entry's slope is zero unless it
/// presses on a bound. So bounds, inequalities, equalities and penalised rows are all alike. The
/// set's rows follow the program's.
template <Real T>
class SaddleView {
 public:
  Vector<T> lower, upper;
  /// The typical size of each entry. That of its slope is `energy` over it.
  Vector<T> unit;
  T energy = 1;
  bool is_flat = false;  ///< The last Hessian has no entry.
  ProgramDerivatives<T> derivatives;
  KktSystem<T> system;
  Index most_entries = thresholds.factor_entries;  ///< Of the factor.
  double rival_work =
      infinity<double>;  ///< The gradients that matrix-free steps have taken in vain.

  /// False if the set has no description, or the program no derivatives within the limits. It must
  /// outlive its use.
  bool bind(const ConvexProgram<T>& program, ConstRef<T> u, const ProbeLimits& limits) {
    program_ = &program;
    n_ = program.size();
    m_ = program.rows();
    if (limits.colours == 0 && !derivatives.may_have(program, u)) return false;
    set_.lower.setConstant(n_, -infinity<T>);
    set_.upper.setConstant(n_, infinity<T>);
    set_.rows.clear();
    set_.steep = false;
    return program.describe(set_) && derivatives.bind(program, u, set_, limits);
  }

  /// After `bind`.
  void set_scales(const ProgramScales<T>& scales) {
    const Index all = n_ + m_ + std::ssize(set_.rows);
    for (Vector<T>* v : {&lower, &upper, &unit, &shift_, &right_, &noise_}) v->resize(all);
    blas::copy(primal(lower), set_.lower);
    blas::copy(primal(upper), set_.upper);
    program_->multiplier_bounds(multipliers(lower), multipliers(upper));
    force_ = scales.objective / std::sqrt(static_cast<T>(std::max<Index>(n_, 1)));
    blas::generate(multipliers(unit), [&](Index i) { return force_ / scales.rows[i]; });
    for (Index i = n_ + m_; const SetRow<T>& row : set_.rows) {
      lower[i] = row.kind == SetRow<T>::Kind::Equality ? -infinity<T> : 0;
      upper[i] = infinity<T>;
      unit[i++] = force_ / norm_of(row);
    }
    system.resize(all);
  }

  [[nodiscard]] Index size() const { return lower.size(); }
  [[nodiscard]] Index variables() const { return n_; }
  [[nodiscard]] auto primal(auto&& v) const { return blas::head(v, n_); }
  [[nodiscard]] auto multipliers(auto&& v) const { return blas::slice(v, n_, m_); }
  /// What makes the map's derivative symmetric.
  [[nodiscard]] T sign(Index i) const { return i < n_ ? 1 : -1; }

  void clamp(Vector<T>& v) const {
    blas::generate(v, [&](Index i) { return std::min(std::max(v[i], lower[i]), upper[i]); });
  }

  /// The size of the variables at a point, or of the move that its rows ask for.
  [[nodiscard]] T length_at(const SaddlePoint<T>& at) const {
    const T root = std::sqrt(static_cast<T>(std::max<Index>(n_, 1)));
    return 1 + blas::norm(primal(at.v)) / root + at.row_error / root;
  }
  void set_length(T length) {
    blas::fill(primal(unit), length);
    energy = force_ * length;
  }

  /// Fills in a point from its v. False if something is not finite.
  bool evaluate(SaddlePoint<T>& at) const {
    at.slope.resize(size());
    const auto u = primal(std::as_const(at.v));
    at.stationarity = at.row_error = infinity<T>;
    at.value = program_->evaluate(u, multipliers(at.slope));
    if (!std::isfinite(at.value)) return false;
    program_->gradient(u, multipliers(at.v), primal(at.slope));
    for (Index i = n_ + m_; const SetRow<T>& row : set_.rows) {
      row.add_gradient(u, at.v[i], primal(at.slope));
      at.slope[i++] = row.value(u);
    }
    blas::scale(blas::tail(at.slope, size() - n_), -1, blas::tail(at.slope, size() - n_));
    if (!all_finite(at.slope)) return false;
    T sum = 0;
    T worst = 0;
    for (Index i = 0; i < n_; ++i) {
      const T error = within(at.slope[i] / force_, at.v[i] - upper[i], at.v[i] - lower[i]);
      sum += error * error;
    }
    for (Index i = n_; i < size(); ++i) {
      const T scale = force_ / (unit[i] * unit[i]);
      const T error =
          within(at.slope[i], scale * (at.v[i] - upper[i]), scale * (at.v[i] - lower[i]));
      worst = std::max(worst, std::abs(error) * unit[i]);
    }
    at.stationarity = std::sqrt(sum / static_cast<T>(std::max<Index>(n_, 1)));
    at.row_error = worst / force_;
    return true;
  }

  /// Takes the derivatives at a point. False if there are none, or their factor is too large.
  bool linearise(const SaddlePoint<T>& at) {
    if (!fill_system(at)) return false;
    const FactorSize limit{most_entries,
                           thresholds.factor_work(size(), system.entries(), rival_work)};
    return system.analyse(pivots_, limit);
  }

  /// The same with no thought of a factor.
  bool fill_system(const SaddlePoint<T>& at) {
    const SparseRows<T>* jacobian = derivatives.jacobian(primal(at.v));
    const SparseRows<T>* hessian = derivatives.hessian(primal(at.v), multipliers(at.v));
    if (hessian == nullptr || (jacobian == nullptr && m_ > 0)) return false;
    is_flat = hessian->nonZeros() == 0;
    system.begin();
    pivots_.assign(size(), Pivot::Alone);
    for_entries(*hessian, [&](Index i, Index j, T value) {
      if (j <= i) system.add(i, j, value);
    });
    const auto couple = [&](Index row, Index j, T value) {
      if (j < 0) return;
      system.add(row, j, value);
      pivots_[j] = Pivot::Firm;
    };
    if (m_ > 0) {
      const Index skipped = jacobian->cols() - n_;
      for_entries(*jacobian,
                  [&](Index i, Index j, T value) { couple(n_ + i, j - skipped, value); });
    }
    for (Index i = n_ + m_; const SetRow<T>& row : set_.rows) {
      differentiate(
          row, at.v.data(), [&](Index j, T value) { couple(i, j, value); },
          [&](Index j) { system.add(j, j, at.v[i]); });
      ++i;
    }
    // The floors follow a point that runs off, so that it gets far in few steps.
    const T length = std::max(length_at(at), energy / force_);
    for (Index i = 0; i < n_; ++i) {
      // No row's pivot depends on that of a variable in no row, which may then be far smaller.
      const bool own = pivots_[i] == Pivot::Alone && system.diagonal[i] > 0;
      system.natural[i] =
          std::min(force_ / length, own ? system.diagonal[i] / 100'000 : infinity<T>);
      system.padding[i] = own ? 0 : 1;
      noise_[i] = 16 * machine_epsilon<T> * force_;
    }
    for (Index i = n_; i < size(); ++i) {
      if (std::isinf(lower[i]) && std::isinf(upper[i])) pivots_[i] = Pivot::Empty;
      system.padding[i] = 0;
      system.natural[i] = -force_ * length / (unit[i] * unit[i]);
      noise_[i] = 16 * machine_epsilon<T> * force_ * length / unit[i];
    }
    return system.is_finite();
  }

  /// Factors the map's derivative plus a diagonal, which is infinite for an entry that stays. False
  /// if the program is less convex than errors in its Hessian explain.
  bool factor(const Vector<T>& stiffness) {
    for (T lift = 0; lift < T(2e-4); lift = std::max(100 * lift, 10 * pivot_floor<T>)) {
      blas::generate(shift_, [&](Index i) {
        return sign(i) * stiffness[i] + lift * std::abs(system.diagonal[i]);
      });
      if (system.factor(shift_) == 0) return true;
    }
    return false;
  }

  /// Newton's step for a force, with the last factor. A rough one has no accuracy.
  void solve(const Vector<T>& force, Vector<T>& step, bool rough = false) {
    blas::generate(right_, [&](Index i) { return sign(i) * force[i]; });
    if (rough) return system.solve_roughly(right_, step);
    system.solve(right_, step, std::sqrt(machine_epsilon<T>) * 10, &noise_);
  }

  /// Whether weights for the rows prove that no point within a million lengths meets them all:
  /// their sum is positive here, and its tangent stays so on the box. It leaves the weights that
  /// count.
  bool refutes_feasibility(const SaddlePoint<T>& at, Vector<T>& weights, T tolerance) {
    T sum = 0;
    T total = 0;
    for (Index i = n_; i < size(); ++i) {
      if (std::isfinite(weights[i] > 0 ? upper[i] : lower[i])) weights[i] = 0;
      sum -= weights[i] * at.slope[i];
      total += std::abs(weights[i]) * force_ / unit[i];
    }
    if (!(sum > tolerance * total)) return false;
    const auto normal = primal(right_);
    program_->rows_gradient(primal(at.v), multipliers(weights), normal);
    for (Index i = n_ + m_; const SetRow<T>& row : set_.rows)
      row.add_gradient(primal(at.v), weights[i++], normal);
    const T reach = length_at(at) / std::sqrt(machine_epsilon<T>) / 64;
    for (Index j = 0; j < n_; ++j) {
      const T room = normal[j] > 0 ? at.v[j] - lower[j] : upper[j] - at.v[j];
      sum -= std::abs(normal[j]) * std::min(room, reach);
    }
    return sum > tolerance * total;
  }

 private:
  static T within(T value, T least, T most) { return std::min(std::max(value, least), most); }

  const ConvexProgram<T>* program_ = nullptr;
  SetDescription<T> set_{0};
  Index n_ = 0, m_ = 0;
  T force_ = 1;  // the typical entry of the objective's gradient
  std::vector<Pivot> pivots_;
  Vector<T> shift_, right_, noise_;
};

BILEVEL_PRECOMPILED(class SaddleView<double>);

}  // namespace bilevel::detail

#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "bilevel/convex/barrier.hpp"
#include "bilevel/convex/saddle_view.hpp"
#include "bilevel/oracle/scales.hpp"
#include "bilevel/oracle/sparse_derivatives.hpp"

namespace bilevel::detail {

/// The problem with the follower's optimality conditions as constraints, for a sparse factor. Each
/// entry of w has one row:
///
///     x                            none
///     y, z, multipliers of Y's rows  the follower's slope, which the pushes of its walls balance
///     slacks of H, G and X's rows    the row plus its slack
///
/// An entry and its row's multiplier p form one pivot block. The factor then has the pattern of the
/// follower's own, and never squares its condition number.
template <Real T>
class SparseKkt {
 public:
  Vector<T> lower, upper;
  Vector<T> unit, row_unit;  ///< The typical sizes of each entry and of its row.
  T energy = 1;              ///< The typical change of F for one entry.
  T follower_energy = 1;     ///< And of f.
  Index rival_work = 0;      ///< The gradients that matrix-free steps have taken in vain.
  Index first_pair = 0, last_pair = 0;  ///< The follower's entries.
  /// Entry k is its unknown 2 k, and that row's multiplier is 2 k + 1.
  KktSystem<T> system;

  /// The oracle must outlive it, and X and Y must have descriptions.
  SparseKkt(const Oracle<T>& oracle, const Vector<T>& point, const ProblemScales<T>& scales)
      : o_(oracle), derivatives_(oracle), degrees_(derivatives_.degrees(point)), set_(o_.size()) {
    o_.describe(Block::Y, set_, o_.nx);
    first_pair = o_.nx;
    last_pair = o_.size() + std::ssize(set_.rows);
    o_.describe(Block::X, set_, 0);
    o_.describe(Block::Z, set_, o_.nx + o_.ny);
    if (o_.steep_bounds) set_.steepen();
    const Index count = o_.size() + std::ssize(set_.rows) + o_.upper_row_count;
    lower.setZero(count);
    upper.setConstant(count, infinity<T>);
    blas::copy(whole(lower), set_.lower);
    blas::copy(whole(upper), set_.upper);
    blas::fill(blas::slice(upper, last_pair, o_.upper_equalities), 0);
    for_set_rows([&](const SetRow<T>& row, Index k) {
      if (row.kind != SetRow<T>::Kind::Equality) return;
      (k < last_pair ? lower[k] : upper[k]) = k < last_pair ? -infinity<T> : 0;
    });
    system.resize(2 * count);
    pivots_.assign(count, Pivot::Alone);
    for (Index k = o_.nx; k < count; ++k) {
      const bool equality = k < last_pair ? std::isinf(lower[k]) : upper[k] == 0;
      pivots_[k] = k < o_.nx + o_.ny ? Pivot::Firm : equality ? Pivot::Empty : Pivot::Alone;
    }
    measure(point, scales);
  }

  [[nodiscard]] Index size() const { return lower.size(); }
  [[nodiscard]] Index primal_size() const { return o_.nx + o_.ny; }
  [[nodiscard]] bool is_too_large() const { return too_large_; }
  /// The part of w that is a point (x, y, z).
  [[nodiscard]] auto whole(auto&& w) const { return blas::head(w, o_.size()); }
  [[nodiscard]] bool is_fixed(Index k) const { return lower[k] == upper[k]; }
  [[nodiscard]] bool has_row(Index k) const {
    return k >= last_pair || (k >= first_pair && !is_fixed(k));
  }
  [[nodiscard]] bool has_linear_rows() const {
    return degrees_.lower != Degree::General && degrees_.upper_rows == Degree::Linear &&
           has_flat_constraints();
  }

  /// From now on, second derivatives by differences are of the second order.
  void refine_differences() { derivatives_.second_order = true; }

  /// Whether the follower's constraints are linear.
  [[nodiscard]] bool has_flat_constraints() const {
    return degrees_.lower_rows == Degree::Linear &&
           std::ranges::none_of(set_.rows,
                                [](const auto& row) { return row.kind == SetRow<T>::Kind::Ball; });
  }

  /// Calls `use(k, j, value)` for the slope in w[j] of each constraint whose multiplier is w[k].
  void for_normals(const Vector<T>& w, const auto& use) {
    for_entries(derivatives_.lower_jacobian(whole(w)),
                [&](Index i, Index j, T value) { use(primal_size() + i, j, value); });
    for_set_rows([&](const SetRow<T>& row, Index k) {
      const auto normal = [&](Index j, T value) { use(k, j, value); };
      if (k < last_pair) differentiate(row, w.data(), normal, [](Index) {});
    });
  }

  /// Of the rows, each over its typical size.
  [[nodiscard]] T squared_size(const Vector<T>& rows) const {
    blas::multiply(scaled_, rows, per_row_unit_);
    return blas::dot(scaled_, scaled_);
  }

  /// A point with slacks that fit it, and with the multipliers of Y's rows by least squares.
  Vector<T> lift(const Vector<T>& point) {
    Vector<T> w = Vector<T>::Zero(size());
    Vector<T> rows(size());
    blas::copy(whole(w), point);
    evaluate(w, rows);
    for (Index k = last_pair; k < size(); ++k) w[k] = -rows[k];
    for_set_rows([&](const SetRow<T>& row, Index k) {
      T along = 0, square = 0;
      const auto normal = [&](Index j, T value) {
        if (w[j] > lower[j] && w[j] < upper[j]) along += value * rows[j], square += value * value;
      };
      differentiate(row, w.data(), normal, [](Index) {});
      if (k < last_pair && square > 0) w[k] = -along / square;
    });
    blas::generate(w, [&](Index k) { return std::clamp(w[k], lower[k], upper[k]); });
    return w;
  }

  /// Returns F, and writes the rows without the pushes. NaN if one of them is not finite.
  T evaluate(const Vector<T>& w, Vector<T>& rows) const {
    o_.gradient_y(o_.x(w), o_.y(w), o_.z(w), o_.y(rows));
    o_.gradient_z(o_.x(w), o_.y(w), o_.z(w), o_.z(rows));
    blas::scale(o_.z(rows), -1, o_.z(rows));
    o_.upper_rows(whole(w), of_upper_rows(rows));
    for_set_rows([&](const SetRow<T>& row, Index k) {
      if (k < last_pair) row.add_gradient(w, w[k], rows);
      rows[k] = k < last_pair ? -row.value(w) : row.value(w);
    });
    blas::generate(rows, [&](Index k) {
      return !has_row(k) ? 0 : k < last_pair ? rows[k] : rows[k] + w[k];
    });
    return all_finite(rows) ? o_.upper_value(whole(w)) : not_a_number<T>;
  }

  /// Writes the rows' Jacobian and the Hessian of F + p . rows, and gives F's gradient.
  void linearise(const Vector<T>& w, const Vector<T>& p, Vector<T>& gradient) {
    gradient.setZero(size());
    o_.upper_gradient(whole(w), whole(gradient));
    if (written_ > 0 && has_linear_rows() && degrees_.upper != Degree::General)
      return system.rewind(written_);
    system.begin();
    const Index first_z = o_.nx + o_.ny;
    const auto in_row = [&](Index k, Index j, T value) { system.add(2 * k + 1, 2 * j, value); };
    const SparseRows<T>& hessian = derivatives_.lower_hessian(whole(w));
    const SparseRows<T>& jacobian = derivatives_.lower_jacobian(whole(w));
    for_entries(hessian, [&](Index i, Index j, T value) {
      if (i >= o_.nx) in_row(i, j, value);
    });
    for_entries(jacobian, [&](Index i, Index j, T value) {
      in_row(first_z + i, j, -value);
      if (j >= o_.nx) in_row(j, first_z + i, value);
    });
    if (follower_bends()) {
      // p . rows is L's derivative along (0, p_y, -p_z), so its Hessian is the change of L's own.
      const T reach = move_along(w, p);
      add_hessian_of_l(hessian, jacobian, -1 / reach);
      const bool bent_rows = degrees_.lower_rows != Degree::Linear;
      add_hessian_of_l(derivatives_.lower_hessian(moved_),
                       bent_rows ? derivatives_.lower_jacobian(moved_) : jacobian, 1 / reach);
    }
    if (o_.upper_row_count > 0) {
      for_entries(derivatives_.upper_jacobian(whole(w)),
                  [&](Index i, Index j, T value) { in_row(last_pair + i, j, value); });
    }
    for (Index k = last_pair; k < size(); ++k) in_row(k, k, 1);
    for_set_rows([&](const SetRow<T>& row, Index k) {
      const bool own = k < last_pair;
      const auto normal = [&](Index j, T value) {
        in_row(k, j, own ? -value : value);
        if (own) in_row(j, k, value);
      };
      differentiate(row, w.data(), normal, [&](Index j) {
        system.add(2 * j, 2 * j, own ? -p[k] : p[k]);
        if (own) in_row(j, j, w[k]), system.add(2 * j, 2 * k, p[j]);
      });
    });
    add_hessian(derivatives_.hessian(whole(w), {.upper = 1, .upper_rows = p.data() + last_pair}),
                1);
    written_ = system.written();
  }

  /// The multipliers, and so the pivots, grow with the penalty.
  void set_penalty(T penalty) {
    const T scale = std::max(energy, penalty * follower_energy);
    for (Index k = 0; k < size(); ++k) {
      system.natural[2 * k] = scale / (unit[k] * unit[k]);
      system.natural[2 * k + 1] = -row_unit[k] * row_unit[k] / scale;
    }
  }

  /// After all the entries. False if they are not finite, or their factor is too large.
  bool analyse() {
    const double work =
        thresholds.factor_work(2 * size(), system.entries(), static_cast<double>(rival_work));
    too_large_ = !system.analyse(pivots_, {thresholds.factor_entries, work});
    return !too_large_ && system.is_finite();
  }

 private:
  [[nodiscard]] auto of_upper_rows(auto&& v) const {
    return blas::slice(v, last_pair, o_.upper_row_count);
  }
  [[nodiscard]] bool follower_bends() const {
    return degrees_.lower == Degree::General || degrees_.lower_rows != Degree::Linear;
  }

  /// Calls `use(row, its entry)` for the rows of Y and then of X.
  void for_set_rows(const auto& use) const {
    for (Index k = o_.size(); const SetRow<T>& row : set_.rows) {
      use(row, k < last_pair ? k : k + o_.upper_row_count);
      ++k;
    }
  }

  /// The norm of f's gradient in y, after a move of x alone.
  [[nodiscard]] T load_near(const Vector<T>& point) const {
    Random random(1);
    Vector<T> x(o_.nx), slope(o_.ny);
    fill_near<T>(random, o_.x(point), T(neighbourhood), x);
    o_.project(Block::X, x);
    o_.gradient_y(x, o_.y(point), Vector<T>::Zero(o_.nz), slope);
    return blas::norm(slope);
  }

  void measure(const Vector<T>& point, const ProblemScales<T>& scales) {
    const auto root = [](Index count) {
      return std::sqrt(static_cast<T>(std::max<Index>(count, 1)));
    };
    const T length = 1 + blas::norm(o_.y(point)) / root(o_.ny);
    // A rough move of y meets a fine mesh's whole stiffness, which no smooth reply does. The load
    // that a move of x puts on y errs on the other side.
    const T stiff = scales.lower.objective / root(o_.ny);
    const T load = load_near(point) / root(o_.ny);
    const T force = load > 0 && load < stiff ? std::sqrt(stiff) * std::sqrt(load) : stiff;
    follower_energy = force * length;
    energy = scales.upper / root(o_.nx + o_.ny) * length;
    unit.setConstant(size(), length);
    row_unit.setConstant(size(), stiff);
    blas::fill(o_.x(unit), 1 + blas::norm(o_.x(point)) / root(o_.nx));
    const auto set_norm = [&](Index k, T norm) {
      row_unit[k] = norm * length;
      unit[k] = k < last_pair ? force / norm : norm * length;
    };
    for (Index i = 0; i < o_.nz; ++i) set_norm(o_.nx + o_.ny + i, scales.lower.rows[i]);
    for (Index i = 0; i < o_.upper_row_count; ++i) set_norm(last_pair + i, scales.upper_rows[i]);
    for_set_rows([&](const SetRow<T>& row, Index k) { set_norm(k, norm_of(row)); });
    for (Vector<T>* v : {&per_row_unit_, &scaled_}) v->resize(size());
    blas::generate(per_row_unit_, [&](Index k) { return 1 / row_unit[k]; });
  }

  void add_hessian(const SparseRows<T>& hessian, T weight) {
    for_entries(hessian, [&](Index i, Index j, T value) {
      if (j <= i) system.add(2 * i, 2 * j, weight * value);
    });
  }

  /// Leaves in moved_ the point plus a short multiple of (0, p_y, -p_z), and returns the multiple.
  T move_along(const Vector<T>& w, const Vector<T>& p) {
    T longest = 0;
    for (Index k = o_.nx; k < o_.size(); ++k)
      longest = std::max(longest, std::abs(p[k]) / (unit[k] + std::abs(w[k])));
    const T reach = longest > 0 ? T(1e-2) / longest : 1;
    moved_.resize(o_.size());
    blas::generate(moved_, [&](Index k) {
      const T move = k < o_.nx ? 0 : k < o_.nx + o_.ny ? p[k] : -p[k];
      return k < o_.nx + o_.ny ? std::clamp(w[k] + reach * move, lower[k], upper[k])
                               : w[k] + reach * move;
    });
    return reach;
  }

  /// The Hessian of L in (x, y, z), less the part that is constant.
  void add_hessian_of_l(const SparseRows<T>& hessian, const SparseRows<T>& jacobian, T weight) {
    add_hessian(hessian, weight);
    if (degrees_.lower_rows == Degree::Linear) return;
    for_entries(jacobian, [&](Index i, Index j, T value) {
      system.add(2 * (o_.nx + o_.ny + i), 2 * j, weight * value);
    });
  }

  const Oracle<T>& o_;
  SparseDerivatives<T> derivatives_;
  Degrees degrees_;
  SetDescription<T> set_;  // Y's rows come before X's
  std::vector<Pivot> pivots_;
  Vector<T> moved_, per_row_unit_;
  mutable Vector<T> scaled_;
  std::size_t written_ = 0;
  bool too_large_ = false;
};

BILEVEL_PRECOMPILED(class SparseKkt<double>);

}  // namespace bilevel::detail

#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "bilevel/convex/program.hpp"
#include "bilevel/convex/scales.hpp"
#include "bilevel/problem/norm_penalty.hpp"

namespace bilevel::detail {

/// Where NormNewton stands. A copy is all that a later solve needs for a warm start.
template <Real T>
struct NormState {
  Vector<T> y{};
  Vector<T> dual{};  ///< For each term, an estimate of u / t inside the unit ball.
  Vector<T> size{};  ///< For each term, the norm of its rows.
  T epsilon = 0;     ///< The smoothing, in y's units; 0 before the first solve.
  T price = 0;       ///< The force that holds a constraint, at most.
  T length = 1;      ///< Of y's features.
};

/// The kinks of a program with a NormPenalty, each smoothed to weight * t with
/// t = sqrt(|u|^2 + epsilon^2). The first terms are the penalty's groups. The program's rows, the
/// set's rows and its bounds follow as exact penalties, which are tilted absolute values.
template <Real T>
class NormTerms {
 public:
  SparseRows<T> jacobian;  ///< Of u.
  Vector<T> u, force;      ///< Each row's argument, and the smoothed terms' slope in it.
  Vector<T> weight, t;     ///< Of each term. The caller writes the groups' weights.

  /// Both must outlive its use. False if the set has no description.
  bool bind(const ConvexProgram<T>& program, const NormPenalty<T>& penalty) {
    program_ = &program;
    penalty_ = &penalty;
    set_ = SetDescription<T>(program.size());
    if (!program.describe(set_)) return false;
    bounds_.clear();
    for (Index j = 0; j < program.size(); ++j) {
      if (std::isfinite(set_.lower[j])) bounds_.push_back({j, -1, set_.lower[j]});
      if (std::isfinite(set_.upper[j])) bounds_.push_back({j, 1, set_.upper[j]});
    }
    const Index scalars = program.rows() + std::ssize(set_.rows) + std::ssize(bounds_);
    starts_.resize(static_cast<std::size_t>(groups() + scalars + 1));
    for (Index k = 0; k <= groups() + scalars; ++k)
      starts_.data()[k] = k <= groups() ? penalty.first_row(k) : first(k - 1) + 1;
    for (Vector<T>* v : {&u, &force}) v->setZero(first(count()));
    for (Vector<T>* v : {&weight, &t}) v->setZero(count());
    least_.setZero(scalars);
    most_.setConstant(scalars, infinity<T>);
    program.multiplier_bounds(blas::head(least_, program.rows()),
                              blas::head(most_, program.rows()));
    for (Index i = 0; i < std::ssize(set_.rows); ++i) {
      if (set_row(i).kind == SetRow<T>::Kind::Equality) least_[program.rows() + i] = -infinity<T>;
    }
    jacobian.resize(0, 0);
    return true;
  }

  [[nodiscard]] const ConvexProgram<T>& program() const { return *program_; }
  [[nodiscard]] Index groups() const { return penalty_->groups(); }
  [[nodiscard]] Index count() const { return std::ssize(starts_) - 1; }
  [[nodiscard]] Index first(Index k) const { return starts_.data()[k]; }
  /// The entries of a vector like `u` that belong to the program's rows.
  [[nodiscard]] auto of_rows(auto& v) const {
    return blas::slice(v, first(groups()), program_->rows());
  }
  [[nodiscard]] bool is_curved() const { return program_->rows() > 0 || !set_.rows.empty(); }

  /// Writes the arguments at y. Returns the program's value if it is wanted, or comes with them.
  T evaluate(const Vector<T>& y, bool with_value, Vector<T>& out) const {
    out.resize(u.size());
    multiply(penalty_->matrix(), y, out);
    T* next = out.data() + first(groups()) + program_->rows();
    for (const SetRow<T>& row : set_.rows) *next++ = row.value(y);
    for (const Bound& bound : bounds_) *next++ = bound.side * (y[bound.entry] - bound.value);
    return with_value || program_->rows() > 0 ? program_->evaluate(y, of_rows(out))
                                              : not_a_number<T>;
  }

  void differentiate(const Vector<T>& y) {
    if (jacobian.cols() > 0 && !is_curved()) return;
    const Index n = y.size(), m = program_->rows();
    if (jacobian.cols() == 0) {
      has_sparse_ = m > 0 && !thresholds.is_dense(n, m) &&
                    program_->sparsity(y, thresholds.most_colours, {}) == Sparsity::Given;
    }
    const SparseRows<T>* sparse = has_sparse_ ? program_->sparse_jacobian(y) : nullptr;
    if (m > 0 && sparse == nullptr) {
      columns_.resize(n, m);
      unit_.resize(m);
      program_->row_gradients(y, unit_, columns_);
    }
    jacobian = assemble<T>(u.size(), n, [&](const auto& add) {
      for_entries(penalty_->matrix(), add);
      Index row = first(groups());
      for (Index i = 0; i < m; ++i, ++row) {
        for (Index j = 0; j < n && sparse == nullptr; ++j) {
          if (columns_(j, i) != 0) add(row, j, columns_(j, i));
        }
        if (sparse == nullptr) continue;
        for_row(*sparse, i, [&, skipped = sparse->cols() - n](Index j, T value) {
          if (j >= skipped) add(row, j - skipped, value);
        });
      }
      for (const SetRow<T>& own : set_.rows) {
        const bool ball = own.kind == SetRow<T>::Kind::Ball;
        for (Index j = 0; j < own.a.size(); ++j)
          add(row, own.offset + j, ball ? y[own.offset + j] - own.a[j] : own.a[j]);
        ++row;
      }
      for (const Bound& bound : bounds_) add(row++, bound.entry, bound.side);
    });
  }

  /// Adds the curvature of the set's balls times v.
  void add_ball_curvature(const Vector<T>& v, Vector<T>& sum) const {
    for (Index i = 0; i < std::ssize(set_.rows); ++i) {
      if (set_row(i).kind != SetRow<T>::Kind::Ball) continue;
      blas::add(set_row(i).part(sum), force[first(groups()) + program_->rows() + i],
                set_row(i).part(v));
    }
  }

  void measure_sizes(NormState<T>& s) const {
    s.size.resize(count());
    for (Index k = 0; k < count(); ++k) {
      T sum = 0;
      for (Index i = first(k); i < first(k + 1); ++i)
        for_row(jacobian, i, [&](Index /*j*/, T value) { sum += value * value; });
      // A curved row's gradient may vanish where the row is slack.
      const T least = k < groups() ? 0 : std::abs(u[first(k)]) / (100 * (s.length + max_abs(s.y)));
      s.size[k] = positive_or_one(std::max(std::sqrt(sum), least));
    }
  }

  /// Finds t and the forces from u.
  void smooth(const NormState<T>& s) {
    for (Index k = 0; k < count(); ++k) t[k] = smoothed(s, k, u);
    for (Index k = 0; k < groups(); ++k) {
      for (Index i = first(k); i < first(k + 1); ++i) force[i] = weight[k] / t[k] * u[i];
    }
    for (Index k = groups(); k < count(); ++k) {
      const T low = lowest(s, k), c = u[first(k)], width = s.epsilon * s.size[k];
      weight[k] = (std::min(most_[k - groups()], s.price / s.size[k]) - low) / 2;
      force[first(k)] = low + weight[k] * (c < 0 ? width * width / (t[k] - c) : t[k] + c) / t[k];
    }
  }

  /// The change of the terms' sum from u to other arguments.
  [[nodiscard]] T change_to(const NormState<T>& s, const Vector<T>& other) const {
    T sum = 0;
    for (Index k = 0; k < count(); ++k) {
      T squares = 0;
      for (Index i = first(k); i < first(k + 1); ++i)
        squares += (other[i] - u[i]) * (other[i] + u[i]);
      sum += weight[k] * squares / (t[k] + smoothed(s, k, other));
      if (k >= groups()) sum += (lowest(s, k) + weight[k]) * (other[first(k)] - u[first(k)]);
    }
    return sum;
  }

  /// out = the change of u / t along a change of u, as the primal-dual method linearises it: with
  /// the dual estimate in place of one of the two factors u / t (Chan, Golub and Mulet, 1999).
  void turn(const NormState<T>& s, const Vector<T>& change, Vector<T>& out) const {
    out.resize(u.size());
    for (Index k = 0; k < count(); ++k) {
      const T inverse = 1 / t[k];
      T along_u = 0, along_dual = 0;
      for (Index i = first(k); i < first(k + 1); ++i) {
        along_u += u[i] * change[i];
        along_dual += s.dual[i] * change[i];
      }
      for (Index i = first(k); i < first(k + 1); ++i)
        out[i] = inverse * (change[i] - inverse / 2 * (s.dual[i] * along_u + u[i] * along_dual));
    }
  }

  /// Multiplies each row's entry by its term's weight.
  void weigh(Vector<T>& v) const {
    for (Index k = 0; k < count(); ++k) {
      for (Index i = first(k); i < first(k + 1); ++i) v[i] *= weight[k];
    }
  }

  /// Whether the price is too low to hold a constraint within its smoothing.
  [[nodiscard]] bool gives_way(const NormState<T>& s) const {
    for (Index k = groups(); k < count(); ++k) {
      const T c = u[first(k)], limit = c > 0 ? most_[k - groups()] : -least_[k - groups()];
      if (std::abs(c) > 3 * s.epsilon * s.size[k] && limit > s.price / s.size[k]) return true;
    }
    return false;
  }

  /// Makes exact the zeros and the active bounds that only the smoothing keeps y from.
  void snap(const NormState<T>& s, Ref<T> y) const {
    const T reach = (std::same_as<T, float> ? 10 : 100) * s.epsilon;
    const int* ends = jacobian.outerIndexPtr();
    for (Index k = 0; k < groups(); ++k) {
      for (Index i = first(k); i < first(k + 1) && weight[k] > 0 && t[k] < reach * s.size[k]; ++i) {
        if (ends[i + 1] != ends[i] + 1) continue;
        T& entry = y[jacobian.innerIndexPtr()[ends[i]]];
        if (std::abs(entry) < 2 * reach) entry = 0;
      }
    }
    for (const Bound& bound : bounds_) {
      if (std::abs(y[bound.entry] - bound.value) < reach) y[bound.entry] = bound.value;
    }
    program_->project(y);
  }

  static void multiply(const SparseRows<T>& matrix, const Vector<T>& v, Vector<T>& out) {
    for (Index i = 0; i < matrix.rows(); ++i) {
      T sum = 0;
      for_row(matrix, i, [&](Index j, T value) { sum += value * v[j]; });
      out[i] = sum;
    }
  }
  void add_transposed(const Vector<T>& v, Vector<T>& sum) const {
    for_entries(jacobian, [&](Index i, Index j, T value) { sum[j] += value * v[i]; });
  }

 private:
  struct Bound {
    Index entry;
    T side, value;
  };

  [[nodiscard]] const SetRow<T>& set_row(Index i) const { return set_.rows.data()[i]; }
  [[nodiscard]] T lowest(const NormState<T>& s, Index k) const {
    return std::max(least_[k - groups()], -s.price / s.size[k]);
  }
  [[nodiscard]] T smoothed(const NormState<T>& s, Index k, const Vector<T>& arguments) const {
    T sum = s.epsilon * s.size[k] * s.epsilon * s.size[k];
    for (Index i = first(k); i < first(k + 1); ++i) sum += arguments[i] * arguments[i];
    return std::sqrt(sum);
  }

  const ConvexProgram<T>* program_ = nullptr;
  const NormPenalty<T>* penalty_ = nullptr;
  SetDescription<T> set_{0};
  std::vector<Bound> bounds_;
  std::vector<Index> starts_;
  Vector<T> least_, most_, unit_;  // the intervals of the scalar terms' multipliers
  Matrix<T> columns_;
  bool has_sparse_ = false;
};

BILEVEL_PRECOMPILED(class NormTerms<double>);

}  // namespace bilevel::detail

#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "bilevel/core/parallel.hpp"
#include "bilevel/models/algebra/gram_system.hpp"

namespace bilevel::detail {

/// The Newton system of folds that meet only in one hyperparameter per column:
///
///     H_t y_t + E_t x = g_t  for each fold t,      sum_t E_t y_t + D x = h,
///
/// where H_t is a GramSystem's matrix, and E_t and D are diagonal. A vector of the system is a
/// matrix with a column for each fold and a last one for x.
///
/// The folds are factored apart, and eliminated into the Schur complement
/// D - sum_t E_t H_t^-1 E_t on the columns where some E_t is not zero. That is a diagonal plus a
/// low rank if the folds have few weighted rows, and is then solved in the smaller dimension too.
/// Where both dimensions are large, conjugate gradients take over and memory stays linear.
template <Real T>
class CoupledSystem {
 public:
  /// `direct_limit` is the largest matrix to factor. The folds must outlive the system.
  explicit CoupledSystem(std::vector<GramSystem<T>*> folds, Index direct_limit = 600)
      : n_(folds.front()->columns()), count_(std::ssize(folds)), direct_limit_(direct_limit) {
    for (GramSystem<T>* gram : folds) folds_.push_back({.gram = gram});
    for (Fold& fold : folds_) fold.coupled.reserve(n_);
    diagonal_.setOnes(n_, count_ + 1);
    cross_.setZero(n_, count_);
    work_.resize(n_, count_ + 1);
    place_.resize(n_);
    coupled_.reserve(n_);
    for (Vector<T>* v : {&pivots_, &packed_, &reduced_}) v->resize(n_);
  }

  /// To be filled before factor(): each fold's p, then D; and each fold's E.
  Matrix<T>& diagonal() { return diagonal_; }
  Matrix<T>& cross() { return cross_; }

  void factor(T sigma, int threads) {
    sigma_ = sigma;
    threads_ = threads;
    list_coupled_columns();
    Index rank = 0;
    Index largest = 0;
    bool all_by_rows = true;
    for (Fold& fold : folds_) {
      fold.by_rows = fold.gram->by_rows();
      fold.offset = rank;
      if (fold.by_rows) rank += fold.gram->weighted_rows();
      all_by_rows = all_by_rows && fold.by_rows;
      largest = std::max(largest, fold.by_rows ? fold.gram->weighted_rows() : n_);
    }
    const Index size = std::ssize(coupled_);
    low_rank_ = all_by_rows && rank < size;
    iterative_ = largest > direct_limit_ || (low_rank_ ? rank : size) > 2 * direct_limit_ ||
                 rank * size > 16 * direct_limit_ * direct_limit_;
    if (iterative_) return prepare_iteration();
    roots_.reshape(size, rank);
    parallel_for(count_, threads_, [&](Index t) { factor_fold(t); });
    factor_schur_complement();
  }

  /// Overwrites (g, h) with (y, x).
  void solve(Matrix<T>& v) {
    if (iterative_) return iterate(v);
    auto x = v.col(count_);
    const int threads = n_ > 80 ? threads_ : 1;
    if (!coupled_.empty()) {
      work_ = v;
      parallel_for(count_, threads, [&](Index t) { folds_[t].gram->solve(work_.col(t)); });
      for (Index t = 0; t < count_; ++t) x -= cross_.col(t).cwiseProduct(work_.col(t));
    }
    solve_schur_complement(x);
    parallel_for(count_, threads, [&](Index t) {
      v.col(t) -= cross_.col(t).cwiseProduct(x);
      folds_[t].gram->solve(v.col(t));
    });
  }

  /// False if solve() only approximates.
  [[nodiscard]] bool direct() const { return !iterative_; }

 private:
  struct Fold {
    GramSystem<T>* gram;
    std::vector<Index> coupled{};
    bool by_rows = false;
    Index offset = 0;  ///< Of its columns in `roots_`.
    MatrixBuffer<T> root{}, inverse{};
  };

  void list_coupled_columns() {
    coupled_.clear();
    for (Fold& fold : folds_) fold.coupled.clear();
    for (Index i = 0; i < n_; ++i) {
      place_[i] = -1;
      for (Index t = 0; t < count_; ++t) {
        if (cross_(i, t) == 0) continue;
        folds_[t].coupled.push_back(i);
        place_[i] = std::ssize(coupled_);
      }
      if (place_[i] >= 0) coupled_.push_back(i);
    }
  }

  void factor_fold(Index t) {
    Fold& fold = folds_[t];
    fold.gram->factor(diagonal_.col(t), sigma_, fold.coupled);
    if (coupled_.empty()) return;
    if (fold.by_rows) {
      fold.gram->correction_root(place_, cross_.col(t),
                                 roots_.view().middleCols(fold.offset, fold.gram->weighted_rows()));
      return;
    }
    const Index size = std::ssize(fold.coupled);
    fold.gram->inverse_root(fold.root.reshape(size, size));
    fold.inverse.reshape(size, size).setZero();
    add_products<T>(fold.inverse.view(), 1, fold.root.view());
  }

  /// The complement is diag(pivots) + W W', less the inverse blocks of folds factored by columns.
  void factor_schur_complement() {
    pivots_ = diagonal_.col(count_);
    for (Index t = 0; t < count_; ++t) {
      if (!folds_[t].by_rows) continue;
      pivots_.array() -= cross_.col(t).array().square() / diagonal_.col(t).array();
    }
    pivots_ = pivots_.cwiseMax(machine_epsilon<T> * diagonal_.col(count_));
    MatrixRef<T> w = roots_.view();
    if (low_rank_) {
      for (Index k = 0; k < w.rows(); ++k) packed_[k] = 1 / std::sqrt(pivots_[coupled_[k]]);
      w.array().colwise() *= packed_.head(w.rows()).array();
      schur_.factor(w.cols(), [&](MatrixRef<T> s) {
        s.setIdentity();
        add_inner_products<T>(s, 1, w);
      });
      return;
    }
    schur_.factor(w.rows(), [&](MatrixRef<T> s) {
      s.setZero();
      for (Index k = 0; k < w.rows(); ++k) s(k, k) = pivots_[coupled_[k]];
      add_products<T>(s, 1, w);
      for (Index t = 0; t < count_; ++t) {
        if (!folds_[t].by_rows) subtract_inverse(t, s);
      }
    });
  }

  void subtract_inverse(Index t, MatrixRef<T> s) {
    const std::vector<Index>& at = folds_[t].coupled;
    const auto inverse = folds_[t].inverse.view();
    for (Index b = 0; b < std::ssize(at); ++b) {
      for (Index a = b; a < std::ssize(at); ++a) {
        s(place_[at[a]], place_[at[b]]) -= cross_(at[a], t) * inverse(a, b) * cross_(at[b], t);
      }
    }
  }

  void solve_schur_complement(Ref<T> x) {
    const auto w = roots_.view();
    auto packed = packed_.head(w.rows());
    const auto unit = [&](Index k) { return low_rank_ ? std::sqrt(pivots_[coupled_[k]]) : T(1); };
    for (Index k = 0; k < w.rows(); ++k) packed[k] = x[coupled_[k]] / unit(k);
    if (low_rank_) {
      for (Index k = 0; k < w.cols(); ++k) reduced_[k] = w.col(k).dot(packed);
      schur_.solve(reduced_.head(w.cols()));
      for (Index k = 0; k < w.cols(); ++k) packed -= reduced_[k] * w.col(k);
    } else {
      schur_.solve(packed);
    }
    x.array() /= pivots_.array();
    for (Index k = 0; k < w.rows(); ++k) x[coupled_[k]] = packed[k] / unit(k);
  }

  /// The preconditioner is the system with each H_t cut down to its diagonal.
  void prepare_iteration() {
    jacobi_ = diagonal_;
    for (Index t = 0; t < count_; ++t) {
      folds_[t].gram->add_diagonal(sigma_, jacobi_.col(t).data());
      jacobi_.col(count_).array() -= cross_.col(t).array().square() / jacobi_.col(t).array();
    }
    jacobi_.col(count_) = jacobi_.col(count_).cwiseMax(machine_epsilon<T> * diagonal_.col(count_));
  }

  void precondition(const Matrix<T>& v, Matrix<T>& out) const {
    auto x = out.col(count_).array();
    x = v.col(count_);
    for (Index t = 0; t < count_; ++t) {
      x -= cross_.col(t).array() * v.col(t).array() / jacobi_.col(t).array();
    }
    x /= jacobi_.col(count_).array();
    for (Index t = 0; t < count_; ++t) {
      out.col(t) = (v.col(t).array() - cross_.col(t).array() * x) / jacobi_.col(t).array();
    }
  }

  void multiply(const Matrix<T>& v, Matrix<T>& out) const {
    out = diagonal_.cwiseProduct(v);
    parallel_for(count_, threads_, [&](Index t) {
      folds_[t].gram->add_product(sigma_, v.col(t).data(), out.col(t).data());
    });
    for (Index t = 0; t < count_; ++t) {
      out.col(t) += cross_.col(t).cwiseProduct(v.col(count_));
      out.col(count_) += cross_.col(t).cwiseProduct(v.col(t));
    }
  }

  void iterate(Matrix<T>& v) {
    constexpr Index max_steps = 500;
    constexpr T reduction = T(1e-6);  // Of the squared residual.
    residual_ = v;
    v.setZero();
    precondition(residual_, work_);
    search_ = work_;
    T size = residual_.cwiseProduct(work_).sum();
    const T target = reduction * size;
    for (Index step = 0; step < max_steps && size > target; ++step) {
      multiply(search_, work_);
      const T curvature = search_.cwiseProduct(work_).sum();
      if (!(curvature > 0)) return;
      v += (size / curvature) * search_;
      residual_ -= (size / curvature) * work_;
      precondition(residual_, work_);
      const T previous = std::exchange(size, residual_.cwiseProduct(work_).sum());
      search_ = work_ + (size / previous) * search_;
    }
  }

  Index n_, count_, direct_limit_;
  std::vector<Fold> folds_;
  Matrix<T> diagonal_, cross_, work_, jacobi_, residual_, search_;
  std::vector<Index> coupled_, place_;  ///< The coupled columns, and each one's place among them.
  Vector<T> pivots_, packed_, reduced_;
  MatrixBuffer<T> roots_;
  Cholesky<T> schur_;
  T sigma_ = 1;
  int threads_ = 1;
  bool low_rank_ = false, iterative_ = false;
};

}  // namespace bilevel::detail

#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "bilevel/algebra/conjugate_gradients.hpp"
#include "bilevel/models/algebra/gram_system.hpp"
#include "bilevel/models/thresholds.hpp"

namespace bilevel::detail {

/// Solves with H = diag(1, ..., 1, 0) + sum_j c_j a_j a_j', whose weights c all change a little
/// from one solve to the next.
///
/// It runs conjugate gradients, preconditioned at first by the diagonal that H has for centred
/// features. Whenever a factorisation would have saved its cost, it factors H, and preconditions
/// with that until it is too old in turn.
template <Real T>
class WeightedGram {
 public:
  /// The store must outlive it.
  WeightedGram(const RowStore<T>& store, const std::vector<Index>& rows)
      : store_(store),
        rows_(rows),
        factor_(store, rows),
        weights_(std::ssize(rows)),
        measured_weights_(Vector<T>::Zero(std::ssize(rows))),
        ridge_(Vector<T>::Ones(store.columns())),
        diagonal_(store.columns()),
        mean_(store.columns()),
        right_(store.columns()) {}

  /// c, in the order of the rows. Call prepare() after a change.
  Vector<T>& weights() { return weights_; }

  /// `typical` is the size of a weight.
  void prepare(T typical) {
    // The intercept has no curvature of its own. This much shapes the step, but not the minimiser.
    ridge_[features()] = T(1e-8) * typical;
    const T count = std::max(static_cast<T>((weights_.array() > 0).count()), T(1));
    estimate_prices(count);
    const T change = (weights_ - measured_weights_).template lpNorm<1>();
    if (!factored_ && !(change < measured_weights_.sum() / 2)) measure_columns(count);
  }

  /// Overwrites v with about H^-1 v. An error in v' H^-1 v below `negligible` will do.
  /// NaN if it cannot take a step.
  void solve(Ref<T> v, T negligible) {
    right_ = v;
    // A first factor that costs no more than a solve is not worth waiting for.
    if (spent_ >= price_ || (!factored_ && price_ <= 3)) refactor();
    bool ended = iterate(v, negligible);
    if (!ended && price_ < infinity<T>) {
      refactor();
      v = right_;
      ended = iterate(v, negligible);
    }
    if (!ended && v.isZero(0)) v.setConstant(not_a_number<T>);
  }

  /// About v' H^-1 v, from the preconditioner and by how much it fell short in the last solve.
  T energy(ConstRef<T> v) {
    precondition(v, right_);
    return shortfall_ * v.dot(right_);
  }

 private:
  [[nodiscard]] Index features() const { return store_.columns() - 1; }

  /// With so many weighted rows. GramSystem factors the smaller side.
  void estimate_prices(T rows) {
    const auto columns = static_cast<T>(store_.columns());
    const bool by_rows = GramSystem<T>::prefers_rows(rows, columns);
    const T size = by_rows ? rows : columns;
    const T per_row = static_cast<T>(store_.entries()) / static_cast<T>(store_.rows());
    const T product = 2 * rows * (per_row + 8) + 4 * columns;
    const T filling = rows * per_row * (by_rows ? rows : per_row) / 2;
    const T cholesky = size * size * size / (store_.dense() ? 12 : 60);
    price_ = size > model_sizes::factored_cleaning ? infinity<T> : (filling + cholesky) / product;
    step_price_ = (by_rows ? 2 : 1) + size * size / (store_.dense() ? 1 : 2) / product;
  }

  /// Sparse features are stored uncentred, and their common direction would double the steps.
  void measure_columns(T count) {
    const Index n = features();
    measured_weights_ = weights_;
    diagonal_.setZero();
    mean_.setZero();
    for (Index k = 0; k < weights_.size(); ++k) {
      const T weight = weights_[k];
      if (weight == 0) continue;
      const T sign = store_.sign(rows_[k]);
      store_.for_each(rows_[k], [&](Index i, T a) {
        diagonal_[i] += weight * a * a;
        mean_[i] += weight * sign * a;
      });
    }
    const T total = diagonal_[n] + ridge_[n];
    // With few rows most eigenvalues are 1, and the full diagonal would spread them.
    const T share = std::sqrt(std::min(count / static_cast<T>(2 * n + 2), T(1)));
    for (Index i = 0; i < n; ++i) {
      mean_[i] /= total;
      diagonal_[i] = 1 / (1 + share * std::max(diagonal_[i] - total * mean_[i] * mean_[i], T(0)));
    }
    diagonal_[n] = 1 / total;
  }

  void precondition(ConstRef<T> in, Ref<T> out) {
    if (factored_) {
      out = in;
      return factor_.solve(out);
    }
    const Index n = features();
    out.head(n) = diagonal_.head(n).cwiseProduct(in.head(n) - in[n] * mean_.head(n));
    out[n] = diagonal_[n] * in[n] - mean_.head(n).dot(out.head(n));
  }

  void refactor() {
    for (Index k = 0; k < weights_.size(); ++k) factor_.set_weight(k, weights_[k]);
    factor_.factor(ridge_, 1);
    factored_ = true;
    spent_ = 0;
  }

  /// False if it gave up.
  bool iterate(Ref<T> v, T negligible) {
    const T patience = price_ + 3 * step_price_;
    T steps = 0;
    T first = 0;
    const bool ended = gradients_.solve(
        MatrixRef<T>(Eigen::Map<Matrix<T>>(v.data(), v.size(), 1)),
        [&](MatrixRef<T> in, MatrixRef<T> out) {
          ++steps;
          out.col(0) = ridge_.cwiseProduct(in.col(0));
          for (Index k = 0; k < weights_.size(); ++k) {
            if (weights_[k] == 0) continue;
            store_.add_to(rows_[k], weights_[k] * store_.dot(rows_[k], in.data()), out.data());
          }
        },
        [&](MatrixRef<T> in, MatrixRef<T> out) {
          precondition(in.col(0), out.col(0));
          if (steps == 0) first = in.col(0).dot(out.col(0));
        },
        [&](MatrixRef<T> /*residual*/, T reduction, T energy) {
          shortfall_ = std::max(energy / first, T(1));
          const bool pointless = steps > 0 && 2 * reduction * first * shortfall_ <= negligible;
          return reduction <= T(1e-2) || pointless || steps > patience;
        });
    // A fresh factor would take steps too.
    spent_ += std::max(steps * (factored_ ? step_price_ : 1) - 2 * step_price_, T(0));
    return ended && steps <= patience;
  }

  const RowStore<T>& store_;
  std::vector<Index> rows_;
  GramSystem<T> factor_;
  ConjugateGradients<T> gradients_;
  Vector<T> weights_, measured_weights_, ridge_;
  Vector<T> diagonal_, mean_;  ///< At `measured_weights_`; the first is inverted.
  Vector<T> right_;
  /// In products with H: a factorisation, a step with it, and what it would have saved so far.
  T price_ = 0, step_price_ = 1, spent_ = 0;
  T shortfall_ = 1;
  bool factored_ = false;
};

}  // namespace bilevel::detail

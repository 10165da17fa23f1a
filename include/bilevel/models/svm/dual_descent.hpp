#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "bilevel/core/random.hpp"
#include "bilevel/models/svm/folds.hpp"
#include "bilevel/models/svm/hinge_program.hpp"

namespace bilevel::detail {

/// The momentum of a coordinate method, from the sweeps that it needs for a digit. It is zero while
/// the method is fast, which momentum would only slow.
template <Real T>
class SweepMomentum {
 public:
  [[nodiscard]] T value() const {
    return std::clamp(1 - 15 / static_cast<T>(std::max({sweeps_, last_, Index{1}})), T(0), T(0.95));
  }

  void record(T error, bool improved) {
    if (error < mark_ / 10) {
      mark_ = error;
      last_ = std::exchange(sweeps_, 0);
    }
    if (!improved) {
      sweeps_ /= 2;
      last_ /= 2;
    }
    ++sweeps_;
  }

 private:
  T mark_ = infinity<T>;
  Index sweeps_ = 0, last_ = 0;  ///< Spent on this digit, and on the one before.
};

/// Coordinate descent on the dual of the bounded SVM, with a force alpha_j in [0, 1] for each row.
/// A step costs the row's nonzeros, so this is the method for many features.
///
/// The weights are clip(mu / ridge A' alpha). The free intercept asks that the two classes' forces
/// balance; it is that constraint's multiplier in an augmented Lagrangian, updated once a sweep.
template <Real T>
class DualDescent {
 public:
  /// The data must outlive the solver.
  DualDescent(const SvmFolds<T>& data, std::span<const Index> rows)
      : data_(&data), n_(data.features()), gain_(n_ + 1), unclipped_(n_ + 1) {
    terms_.reserve(rows.size());
    runs_.reserve(rows.size());
    for (const Index row : rows) {
      terms_.push_back({row, data.sizes().rows[row], data.signs()[row]});
    }
  }

  /// Starts from the multiple of these forces, by slot, that is best at x. Writes their weights.
  void start(ConstRef<T> x, ConstRef<T> forces, Ref<T> y) {
    Vector<T>& pull = unclipped_;
    pull.setZero();
    for (Index slot = 0; Term & term : terms_) {
      term.force = forces[slot++];
      if (term.force > 0) data_->store().add_to(term.row, term.force, pull.data());
    }
    // The multiplier converges fast only if its penalty rivals the curvature that the rows share.
    const T penalty = data_->sizes().centre / 2 + data_->sizes().spread / 50;
    gain_.head(n_) = x[0] * data_->ridge().cwiseInverse();
    gain_[n_] = x[0] * penalty;
    const T curvature = gain_.head(n_).dot(pull.head(n_).cwiseAbs2());
    imbalance_ = pull[n_];
    unclipped_.array() *= gain_.array();

    T factor = curvature > 0 ? std::min(forces.sum() / curvature, 1 / forces.maxCoeff()) : T(1);
    if (clips(x, std::min(factor, T(1)))) factor = 1;
    for (Term& term : terms_) term.force = std::min(factor * term.force, T(1));
    unclipped_ *= factor;
    imbalance_ *= factor;
    total_ = factor * forces.sum();
    write_weights(x, y);
  }

  /// Goes on from start(), and from y's intercept. False if it has visited `most_visits` rows, or
  /// met a limit of the request, before it is accurate.
  bool solve(ConstRef<T> x, const HingeRequest<T>& request, Index most_visits, Ref<T> y) {
    const Index most_sweeps = request.max_steps > 0 ? request.max_steps : most_visits;
    SweepMomentum<T> momentum;
    T error = 2;
    T recheck_at = 0;
    clipping_ = clips(x);
    activate_all();
    for (sweeps_ = 0; sweeps_ < most_sweeps && most_visits > 0 && !request.deadline.passed();) {
      const bool whole = active_.size() == terms_.size();
      ++sweeps_;
      most_visits -= std::ssize(active_) + 8;
      const Sweep done = sweep(x, T(0.3) * error, momentum.value(), y);
      y[n_] += gain_[n_] * imbalance_;
      const T tilt = std::abs(imbalance_);
      error = std::max({done.error, gain_[n_] * tilt, total_ > 0 ? tilt / total_ : T(0)});
      momentum.record(error, done.rise >= 0);
      if (whole) recheck_at = std::max(error / 30, request.tolerance);
      // The rows that are left may be unable to balance the classes.
      if (error > 3 * done.error) activate_all();
      if (error > recheck_at) continue;
      activate_all();
      if (!clipping_) unclipped_ = y;
      if (!clipping_ && clips(x)) {
        clipping_ = true;
        write_weights(x, y);
      } else if (whole) {
        return true;
      }
    }
    return false;
  }

  [[nodiscard]] Index sweeps() const { return sweeps_; }

  void copy_forces(Ref<T> by_slot) const {
    for (Index slot = 0; const Term& term : terms_) by_slot[slot++] = term.force;
  }

 private:
  struct Term {
    Index row;
    T norm, sign, force = 0, change = 0;
  };
  struct Sweep {
    T error = 0;  ///< The largest of a margin.
    T rise = 0;   ///< Of the dual.
  };
  static constexpr T relaxation = T(1.2);

  [[nodiscard]] bool clips(ConstRef<T> x, T factor = 1) const {
    return (factor * unclipped_.head(n_).array().abs() > x.tail(n_).array()).any();
  }

  void write_weights(ConstRef<T> x, Ref<T> y) const {
    y.head(n_) = unclipped_.head(n_).cwiseMin(x.tail(n_)).cwiseMax(-x.tail(n_));
  }

  void activate_all() {
    active_.resize(terms_.size());
    std::iota(active_.begin(), active_.end(), 0);
  }

  /// Steps in the active terms, in random order. It sets aside those whose force is held at 0 or 1
  /// by more than `slack`.
  Sweep sweep(ConstRef<T> x, T slack, T momentum, Ref<T> y) {
    // Many rows do not fit the cache, so they are read in short runs.
    const Index count = std::ssize(active_);
    const Index run = std::clamp<Index>(count / 500, 1, 32);
    runs_.clear();
    for (Index first = 0; first < count; first += run) runs_.push_back(first);
    random_.shuffle(runs_);
    Sweep done;
    for (const Index first : runs_) {
      for (Index k = first; k < std::min(first + run, count); ++k) {
        Term& term = terms_[active_[k]];
        const T residual = 1 - data_->store().dot(term.row, y.data());
        if (term.force != (residual > 0 ? 1 : 0)) {
          done.error = std::max(done.error, std::abs(residual));
          done.rise += step(term, residual, momentum, x, y);
        } else {
          term.change = 0;
          if (std::abs(residual) > slack) active_[k] = -1;
        }
      }
    }
    std::erase(active_, -1);
    return done;
  }

  /// Returns the dual's rise. Unless `clipping_`, it ignores the bounds and updates only y.
  T step(Term& term, T residual, T momentum, ConstRef<T> x, Ref<T>& y) {
    const T curvature = x[0] * term.norm + gain_[n_];
    const T wanted = term.force + relaxation * residual / curvature + momentum * term.change;
    const T force = std::clamp(wanted, T(0), T(1));
    const T change = term.change = force - term.force;
    term.force = force;
    total_ += change;
    imbalance_ += term.sign * change;
    const RowStore<T>& store = data_->store();
    store.add_scaled_to(term.row, change, gain_.data(), clipping_ ? unclipped_.data() : y.data());
    if (clipping_) {
      y[n_] += gain_[n_] * term.sign * change;
      store.clip_row(term.row, unclipped_.data(), x.data() + 1, y.data());
    }
    return change * (residual - curvature * change / 2);
  }

  const SvmFolds<T>* data_;
  Index n_, sweeps_ = 0;
  std::vector<Term> terms_;  ///< By slot.
  std::vector<Index> active_, runs_;
  Vector<T> gain_, unclipped_;   ///< unclipped = gain * A' alpha; the last gain is the penalty.
  T total_ = 0, imbalance_ = 0;  ///< The sum of the forces, and their sum with the labels' signs.
  bool clipping_ = false;
  Random random_;
};

}  // namespace bilevel::detail

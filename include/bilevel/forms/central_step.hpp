#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "bilevel/forms/sparse_kkt.hpp"

namespace bilevel::detail {

/// The unknowns of the interior-point method on a SparseKkt, or a step in them.
template <Real T>
struct CentralPoint {
  Vector<T> w, p;
  /// What stays positive: each wall's gap, and then the pushes of the follower's walls.
  Vector<T> positive;
  Vector<T> dual;  ///< Their multipliers.
};

/// Newton's step for
///
///     min F + penalty sum gap push - mu sum log(positive)   subject to   rows(w) = sum sign push.
///
/// The pushes and the duals are eliminated, which changes only the pivot blocks.
template <Real T>
class CentralStep {
 public:
  std::vector<Wall<T>> walls;  ///< The follower's come first.
  Index pairs = 0;             ///< Their number.
  CentralPoint<T> at, step;
  T penalty = 1;
  Vector<T> inverse_unit;  ///< Of each positive one.
  Vector<T> residual;      ///< Of the rows, with the pushes.
  Vector<T> gradient;      ///< Of F.
  Vector<T> slope;         ///< Of F + p . rows.
  T damping = 0;           ///< What the last factor needed to be that of a convex model.

  /// The model must outlive it.
  explicit CentralStep(SparseKkt<T>& model) : model_(model) {
    add_walls(model.lower, model.upper, model.first_pair, model.last_pair, walls);
    pairs = std::ssize(walls);
    add_walls(model.lower, model.upper, 0, model.first_pair, walls);
    add_walls(model.lower, model.upper, model.last_pair, model.size(), walls);
    for (Vector<T>* v : {&at.p, &step.w, &step.p, &slope, &residual}) v->setZero(model.size());
    for (Vector<T>* v : {&at.positive, &at.dual, &step.positive, &step.dual})
      v->setZero(push(pairs));
    for (Vector<T>* v : {&shift_, &right_, &joint_}) v->setZero(2 * model.size());
    yield_.resize(pairs);
    inverse_unit.resize(push(pairs));
    blas::generate(inverse_unit, [&](Index k) {
      return 1 /
             (k < push(0) ? model.unit[walls[k].index] : model.row_unit[walls[k - push(0)].index]);
    });
  }

  /// Where the push of wall k is among the positive ones.
  [[nodiscard]] Index push(Index k) const { return std::ssize(walls) + k; }

  /// Whether the damping is more than the pairs can need.
  [[nodiscard]] bool curves_down() const { return damping > (pairs > 0 ? 3 : 0); }

  void linearise() {
    model_.linearise(at.w, at.p, gradient);
    for (Index k = 0; k < model_.size(); ++k) joint_[2 * k] = 0, joint_[2 * k + 1] = at.p[k];
    written_ = model_.system.written();
    model_.system.multiply(joint_, right_);
    blas::generate(slope, [&](Index k) { return gradient[k] + right_[2 * k]; });
  }

  /// With the least damping that gives the factor the inertia of a minimum. False if none does.
  bool factor() {
    damping = damping < T(1e-4) ? 0 : damping / 3;
    for (; damping < T(1e12); damping = std::max(4 * damping, T(1e-2))) {
      write_pivots();
      if (!model_.analyse()) return false;
      if (model_.system.factor(shift_) <= 0) return true;
    }
    return false;
  }

  /// With hardly more damping than it needs, so that any direction of negative curvature is all but
  /// singular.
  void factor_barely() {
    damping = 0;
    if (!factor() || damping == 0) return;
    T enough = damping, lacking = damping > T(1e-2) ? damping / 4 : 0;
    for (int round = 0; round <= 10; ++round) {
      damping = round < 10 ? (lacking + enough) / 2 : enough;
      write_pivots();
      (model_.system.factor(shift_) <= 0 ? enough : lacking) = damping;
    }
  }

  /// The step towards positive dual = target. With mu = 0 it is a rough one.
  void solve(const Vector<T>& target, T mu) {
    const auto& v = at.positive;
    for (Index k = 0; k < model_.size(); ++k)
      right_[2 * k] = -slope[k], right_[2 * k + 1] = -residual[k];
    for (Index k = 0; k < std::ssize(walls); ++k) {
      const Index i = walls[k].index;
      T force = target[k] / v[k] - mu * tether<T> * inverse_unit[k];
      if (k < pairs) {
        const Index m = push(k);
        // The push's step if the gap and p stayed.
        step.positive[m] = (walls[k].sign * at.p[i] - penalty * v[k] + target[m] / v[m] -
                            mu * tether<T> * inverse_unit[m]) *
                           yield_[k];
        force -= penalty * (v[m] + step.positive[m]);
        right_[2 * i + 1] += walls[k].sign * step.positive[m];
      }
      right_[2 * i] += walls[k].sign * force;
    }
    if (mu == 0 && !walls.empty()) {
      model_.system.solve_roughly(right_, joint_);
    } else {
      model_.system.solve(right_, joint_, std::pow(machine_epsilon<T>, T(0.4)));
    }
    for (Index k = 0; k < model_.size(); ++k)
      step.w[k] = joint_[2 * k], step.p[k] = joint_[2 * k + 1];
    for (Index k = 0; k < std::ssize(walls); ++k) {
      const auto& [i, sign, bound] = walls[k];
      step.positive[k] = sign * step.w[i];
      if (k < pairs) step.positive[push(k)] += sign * (step.p[i] - penalty * step.w[i]) * yield_[k];
    }
    blas::generate(step.dual, [&](Index k) {
      return (target[k] - at.dual[k] * step.positive[k]) / v[k] - at.dual[k];
    });
  }

  /// The sum of the magnitudes of the terms of slope k is out[2 k].
  void slope_terms(Vector<T>& out) const { model_.system.magnitudes(joint_, out); }

  /// A step of inverse iteration with the last factor, in the metric of the leading entries.
  void soften(Vector<T>& move, Index count) {
    blas::fill(right_, 0);
    for (Index j = 0; j < count; ++j) right_[2 * j] = move[j] * model_.system.natural[2 * j];
    model_.system.solve_roughly(right_, joint_);
    blas::generate(move, [&](Index k) { return joint_[2 * k]; });
    blas::scale(move, 1 / positive_or_one(max_abs(move)), move);
  }

 private:
  /// A pair's Hessian is [a, penalty; penalty, b] with a and b from the barrier. A damping of 1
  /// adds just enough to make each one convex, in proportion to the gap and the push. A greater one
  /// is for F's own curvature. That is often sharpest near the bounds of x, as over a thin bar, so
  /// once it has shown, the damping is heavier there. An even one would hold back every entry.
  void write_pivots() {
    KktSystem<T>& system = model_.system;
    const auto& v = at.positive;
    const T general = damping * damping / 1000;
    has_curved_down_ |= curves_down();
    for (Index k = 0; k < model_.size(); ++k) {
      shift_[2 * k] = model_.is_fixed(k)
                          ? infinity<T>
                          : general * model_.energy / (model_.unit[k] * model_.unit[k]);
      shift_[2 * k + 1] = k < model_.first_pair ? system.natural[2 * k + 1]
                          : model_.has_row(k)   ? 0
                                                : infinity<T>;
    }
    system.rewind(written_);
    for (Index k = 0; k < std::ssize(walls); ++k) {
      const Index i = walls[k].index;
      if (k >= pairs) {
        const T room = v[k] + model_.unit[i] / 100;
        shift_[2 * i] += at.dual[k] / v[k];
        if (has_curved_down_ && i < model_.first_pair)
          shift_[2 * i] += general * model_.energy / (room * room);
        continue;
      }
      const Index m = push(k);
      const T ratio = v[m] / v[k];
      const T a = at.dual[k] / v[m], b = at.dual[m] / v[k];
      const T lack = penalty * penalty - a * b;
      const T added = lack > 0 && damping > 0
                          ? std::min(damping, T(1.5)) * 2 * lack /
                                (a + b + std::sqrt((a - b) * (a - b) + 4 * penalty * penalty))
                          : 0;
      yield_[k] = ratio / (b + added);
      shift_[2 * i] += (a + added) * ratio - penalty * penalty * yield_[k];
      shift_[2 * i + 1] -= yield_[k];
      system.add(2 * i, 2 * i + 1, penalty * yield_[k]);
    }
  }

  SparseKkt<T>& model_;
  Vector<T> shift_, right_, joint_;
  Vector<T> yield_;  // of each push: the inverse of its curvature
  std::size_t written_ = 0;
  bool has_curved_down_ = false;
};

}  // namespace bilevel::detail

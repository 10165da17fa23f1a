#pragma once

#include <algorithm>
#include <cmath>

#include "bilevel/algebra/line_search.hpp"
#include "bilevel/convex/norm_system.hpp"
#include "bilevel/convex/solver.hpp"

namespace bilevel::detail {

/// Minimises a smooth convex program plus a NormPenalty, by primal-dual Newton steps on the
/// smoothed NormTerms. The smoothing shrinks stage by stage, and grows again where a warm start
/// proves to be too far off.
template <Real T>
class NormNewton {
 public:
  /// The least smoothing, over the length of y's features.
  static constexpr T finest = std::same_as<T, float> ? T(1e-5) : T(1e-10);

  NormTerms<T> terms;
  Index steps = 0;  ///< Of all solves.

  /// Goes on from the state until its smoothing is `epsilon`, or else `level` times its length.
  ConvexStatus solve(NormState<T>& s, T epsilon, T level, const Deadline& deadline) {
    if (!start(s)) return ConvexStatus::NotFinite;
    const T horizon = ConvexRequest<T>().divergence * (s.length + max_abs(s.y));
    const T highest_price = s.price / (1000 * machine_epsilon<T>);
    s.epsilon = std::max({s.epsilon, epsilon, level * s.length});
    settled_ = s.y;
    // The duals carry many groups across zero at once, but a step stops at the first constraint.
    const int patience = terms.count() > terms.groups() ? 3 : 15;
    for (int k = 0, blocked = 0, retreats = 0; k < 500 && !deadline.passed(); ++k) {
      const T floor = std::max(finest * s.length, 100 * machine_epsilon<T> * max_abs(s.y));
      const T goal = std::max(epsilon > 0 ? epsilon : level * s.length, floor);
      s.epsilon = std::max(s.epsilon, floor);
      const bool last = s.epsilon <= 2 * goal;
      const T fraction =
          step(s, last ? (s.epsilon <= 4 * floor ? Care::Full : Care::Some) : Care::None);
      if (std::isnan(fraction)) return ConvexStatus::Failed;
      const bool far_out = max_abs(s.y) > horizon;
      if (arrived_ || far_out) {
        blocked = 0;
        if (terms.gives_way(s)) {
          if ((s.price *= 10) > highest_price) return ConvexStatus::Infeasible;
          if (far_out) s.y = settled_;
          if (far_out && !start(s)) return ConvexStatus::NotFinite;
        } else if (far_out) {
          return ConvexStatus::Unbounded;
        } else if (last) {
          return ConvexStatus::Solved;
        } else {
          settled_ = s.y;
          s.epsilon = std::max(s.epsilon / 30, goal);
          if (epsilon == 0) measure_length(s);
        }
      } else if (fraction < T(0.3) && ++blocked >= patience + retreats) {
        s.epsilon = std::max(s.epsilon, std::min(30 * s.epsilon, move_ / 10));
        blocked = 0;
        ++retreats;
      }
    }
    return ConvexStatus::Inaccurate;
  }

  /// How far the solution of the unsmoothed program may be, after a solve.
  [[nodiscard]] T distance(const NormState<T>& s) const { return move_ + 100 * s.epsilon; }

  /// The force with which the smooth part holds y's features, after a solve.
  [[nodiscard]] T typical_force(const NormState<T>& s) const {
    return max_abs(gradient_) + curvature_ * s.length;
  }

  /// The slope that such a distance stands for.
  [[nodiscard]] T slope_error(const NormState<T>& s) const {
    return (move_ + s.epsilon) * typical_force(s) / s.length;
  }

  /// At the solution that was last found: v = K^-1 right, with K the smoothed objective's Hessian.
  /// `change` gets the change of the terms' arguments along v, and `pull` that of their forces.
  bool solve_adjoint(NormState<T>& s, const Vector<T>& right, Vector<T>& v, Vector<T>& change,
                     Vector<T>& pull) {
    linearise(s);
    if (!system_.factor(terms, s, weighted_gradient_)) return false;
    system_.solve(right, v, std::clamp(100 * s.epsilon / s.length, T(1e-6), T(1e-2)), 0, false);
    change.resize(terms.u.size());
    NormTerms<T>::multiply(terms.jacobian, v, change);
    terms.turn(s, change, pull);
    terms.weigh(pull);
    return all_finite(v);
  }

  /// The smoothed objective's gradient, negated, as of the last step or adjoint.
  [[nodiscard]] const Vector<T>& residual() const { return residual_; }

 private:
  enum class Care : std::uint8_t { None, Some, Full };

  bool start(NormState<T>& s) {
    const Index n = s.y.size();
    for (Vector<T>* v : {&gradient_, &weighted_gradient_, &next_gradient_, &trial_}) v->resize(n);
    no_weights_.setZero(terms.program().rows());
    value_ = terms.evaluate(s.y, false, terms.u);
    terms.program().gradient(s.y, no_weights_, gradient_);
    if (!all_finite(gradient_) || !all_finite(terms.u)) return false;
    terms.differentiate(s.y);
    const bool cold = s.epsilon == 0 || s.dual.size() != terms.u.size();
    if (cold) {
      s.dual.setZero(terms.u.size());
      s.length = positive_or_one(max_abs(s.y));
      blas::fill(terms.force, 0);
      curvature_ = system_.look_at(terms, s, gradient_);
    }
    if (cold || terms.is_curved()) terms.measure_sizes(s);
    T pull = max_abs(gradient_);
    for (Index k = 0; k < terms.groups(); ++k) pull = std::max(pull, terms.weight[k] * s.size[k]);
    if (cold) {
      measure_length(s);
      s.epsilon = s.length / 10;
    }
    // A price that an infeasible x has driven up would blur the constraints at any other.
    pull = positive_or_one(std::max(pull, curvature_ * s.length));
    s.price = std::clamp(cold ? 0 : s.price, 10 * pull, T(1e5) * pull);
    return true;
  }

  /// The largest of the penalty's arguments, or the move that the smooth part asks for.
  void measure_length(NormState<T>& s) const {
    T length = curvature_ > 0 ? max_abs(gradient_) / curvature_ : 0;
    if (length > T(1e6) * (1 + max_abs(s.y))) length = 0;
    for (Index k = 0; k < terms.count(); ++k) {
      for (Index i = terms.first(k); i < terms.first(k + 1); ++i)
        length =
            std::max(length, (k < terms.groups() ? std::abs(terms.u[i]) : terms.u[i]) / s.size[k]);
    }
    s.length = std::max(positive_or_one(length), s.length / 100);
  }

  void linearise(const NormState<T>& s) {
    terms.differentiate(s.y);
    terms.smooth(s);
    residual_ = gradient_;
    terms.add_transposed(terms.force, residual_);
    blas::scale(residual_, -1, residual_);
    weighted_gradient_ = gradient_;
    if (no_weights_.size() > 0)
      terms.program().gradient(s.y, terms.of_rows(terms.force), weighted_gradient_);
  }

  /// Returns the share of Newton's step that it took.
  T step(NormState<T>& s, Care care) {
    ++steps;
    linearise(s);
    if (!system_.factor(terms, s, weighted_gradient_)) return not_a_number<T>;
    const bool verifies = care == Care::Full;
    system_.solve(residual_, step_, verifies ? T(1e-3) : T(0.1), s.epsilon / (verifies ? 100 : 10),
                  verifies);
    move_ = max_abs(step_);
    if (!std::isfinite(move_)) return not_a_number<T>;
    change_.resize(terms.u.size());
    NormTerms<T>::multiply(terms.jacobian, step_, change_);
    // A short step proves nothing while a term that should let go still holds on. Its dual then
    // leaves the unit ball.
    const T excess = update_duals(s);
    const T slack = care == Care::None ? 30 : 10;
    // Rounding moves y further along a direction in which the solution is not unique.
    const T enough =
        std::max(slack * s.epsilon, (std::same_as<T, float> ? 10 : 300) * finest * s.length);
    arrived_ = move_ <= enough && excess <= enough / s.length && system_.converged();
    return search(s);
  }

  /// Moves the duals to their linearised values, but only most of the way to the sphere. Returns
  /// how far past it those values were, beside the force of the strongest term.
  T update_duals(NormState<T>& s) {
    terms.turn(s, change_, turned_);
    T excess = 0;
    for (Index k = 0; k < terms.count(); ++k) {
      T before = 0, after = 0;
      for (Index i = terms.first(k); i < terms.first(k + 1); ++i) {
        before += s.dual[i] * s.dual[i];
        s.dual[i] = terms.u[i] / terms.t[k] + turned_[i];
        after += s.dual[i] * s.dual[i];
      }
      const T radius = 1 - std::max(1 - before, T(0)) / 200;
      if (after <= radius * radius) continue;
      after = std::sqrt(after);
      for (Index i = terms.first(k); i < terms.first(k + 1); ++i) s.dual[i] *= radius / after;
      excess = std::max(excess, (after - 1) * terms.weight[k] * s.size[k]);
    }
    return excess / std::max(typical_force(s), s.price / 1000);
  }

  /// Backtracks on the smoothed objective. The smooth part's tangent rules out most trials for
  /// free.
  T search(NormState<T>& s) {
    const T extent = s.length + max_abs(s.y);
    const T slope = -blas::dot(residual_, step_), tangent = blas::dot(gradient_, step_);
    const T rounding = 8 * machine_epsilon<T> * extent * blas::dot(terms.weight, s.size);
    T fraction = std::min(T(1), 2 * extent / move_);
    const T longest = fraction;
    for (int attempt = 0; attempt < 40; ++attempt, fraction /= 2) {
      const T wanted = armijo<T> * fraction * slope + rounding;
      arguments_.resize(terms.u.size());
      blas::combine(arguments_, terms.u, fraction, change_);
      T kinks = terms.change_to(s, arguments_);
      if (!arrived_ && fraction * tangent + kinks > wanted) continue;
      // Over a short step the gradients give the change more exactly than the values do.
      const bool by_values = fraction * move_ > s.length / 4;
      if (by_values && std::isnan(value_)) value_ = terms.evaluate(s.y, true, arguments_);
      blas::combine(trial_, s.y, fraction, step_);
      const T value = terms.evaluate(trial_, by_values, arguments_);
      terms.program().gradient(trial_, no_weights_, next_gradient_);
      if (terms.is_curved()) kinks = terms.change_to(s, arguments_);
      T change = fraction * (tangent + blas::dot(next_gradient_, step_)) / 2;
      if (by_values && std::abs(value - value_) > 1000 * machine_epsilon<T> * std::abs(value_))
        change = value - value_;
      if (!std::isfinite(change + kinks) || (!arrived_ && change + kinks > wanted)) continue;
      s.y.swap(trial_);
      gradient_.swap(next_gradient_);
      terms.u.swap(arguments_);
      value_ = value;
      return fraction / longest;
    }
    arrived_ = false;
    return 0;
  }

  NormSystem<T> system_;
  Vector<T> gradient_, weighted_gradient_, next_gradient_, no_weights_;
  Vector<T> residual_, step_, trial_, settled_;
  Vector<T> change_, turned_, arguments_;  // like u
  T value_ = 0, move_ = 0, curvature_ = 0;
  bool arrived_ = false;  // the last step has solved its stage
};

BILEVEL_PRECOMPILED(class NormNewton<double>);

}  // namespace bilevel::detail

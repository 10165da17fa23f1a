#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include "bilevel/forms/central_errors.hpp"

namespace bilevel::detail {

/// An interior-point method for a SparseKkt, with complementarity as an exact penalty (Leyffer,
/// Lopez-Calva and Nocedal, 2006). A large mu smooths the kinks of F(x, y*(x)), and as it falls
/// each pair finds its own side. Where the penalty stays bounded, the limit is stationary on every
/// piece of its own multipliers.
template <Real T>
class CentralPath {
 public:
  enum class State : std::uint8_t { Going, Arrived, Unbounded, Lost, NoFactor };

  /// The oracle must outlive it.
  CentralPath(const Oracle<T>& oracle, const Vector<T>& point, const ProblemScales<T>& scales,
              T tolerance)
      : model_(oracle, point, scales),
        newton_(model_),
        tolerance_(tolerance),
        scale_(scales.upper) {}

  /// It refuses a factor that is dear beside this many gradients.
  void compete_with(Index gradients) { model_.rival_work = gradients; }

  /// Begins near a point, at a mu of this share of F's typical change, and with a penalty of this
  /// many times that over f's. False if something is not finite there.
  bool start(const Vector<T>& point, T level, T weight) {
    auto& [w, p, positive, dual] = newton_.at;
    const Vector<T> lifted = model_.lift(point);
    remote_ = ConvexRequest<T>().divergence * (1 + max_abs(lifted));
    newton_.penalty = weight * model_.energy / model_.follower_energy;
    model_.set_penalty(newton_.penalty);
    Vector<T> slope(model_.size()), gap, push;
    if (!std::isfinite(model_.evaluate(lifted, slope))) return false;
    blas::fill(blas::tail(slope, model_.size() - model_.last_pair), 0);
    // Many short moves can add up to a long one, as the flows on a road do.
    for (int tries = 0; tries < 6; ++tries, level /= 10) {
      w = lifted;
      mu_ = level * model_.energy;
      centre_between_walls(newton_.walls, model_.lower, model_.upper, model_.unit,
                           model_.follower_energy, slope, mu_ / newton_.penalty, w, gap, push);
      blas::copy(blas::head(positive, gap.size()), gap);
      blas::copy(blas::tail(positive, newton_.pairs), blas::head(push, newton_.pairs));
      value_ = evaluate(newton_.at, newton_.residual);
      const T allowed = 10 * (static_cast<T>(model_.size()) + model_.squared_size(slope));
      if (std::isfinite(value_) && model_.squared_size(newton_.residual) <= allowed) break;
    }
    blas::generate(dual, [&](Index k) { return mu_ / newton_.at.positive[k]; });
    target_.resize(positive.size());
    trial_ = newton_.at;
    trial_residual_.resize(model_.size());
    return std::isfinite(value_);
  }

  State advance() {
    newton_.linearise();
    const bool settled = has_settled();
    if (settled) newton_.slope_terms(terms_);
    const T last_error = errors_.stationarity;
    errors_.measure(model_, newton_, settled ? &terms_ : nullptr, trial_residual_);
    if (last_error < std::min(errors_.stationarity, std::sqrt(tolerance_))) ++late_rises_;
    if (settled && errors_.stationarity <= tolerance_ / 2 && errors_.openness <= tolerance_ &&
        errors_.infeasibility <= std::max(tolerance_ / 1000, 64 * machine_epsilon<T>) &&
        (is_exact() || ++extra_steps_ > 6))
      return State::Arrived;
    if (errors_.crowding > 10 && errors_.openness > tolerance_ / 10) raise_penalty();
    if (!settled || errors_.stationarity < idle_from_ / 2) {
      idle_from_ = errors_.stationarity;
      idle_steps_ = 0;
    }
    if (short_steps_ > 12 || ++idle_steps_ > 30) return State::Lost;
    if (!newton_.factor()) return model_.is_too_large() ? State::NoFactor : State::Lost;
    if (newton_.curves_down()) break_symmetry();
    const T fall = choose_step();
    // With p = 0 the model has none of the rows' curvature. If its step overshoots the walls by
    // far, it gives only p.
    if (std::exchange(is_first_, false) && !model_.has_linear_rows() &&
        share_to_boundary(newton_.at.positive, newton_.step.positive, T(1)) < short_step) {
      blas::copy(newton_.at.p, newton_.step.p);
      return State::Going;
    }
    search(fall);
    // Steps that are cut in a row, or a small error that keeps rising, point to a poor Jacobian.
    if (std::max(cut_steps_, late_rises_) >= 3) model_.refine_differences();
    if (share_ < T(0.2)) take_care();
    short_steps_ = share_ < short_step ? short_steps_ + 1 : 0;
    return max_abs(newton_.at.w) > remote_ ? State::Unbounded : State::Going;
  }

  [[nodiscard]] Vector<T> point() const { return blas::copy_of(model_.whole(newton_.at.w)); }
  /// Goes on with a smaller scale of F, if this one is. True if it does.
  bool adopt(T scale) {
    if (!(scale < T(0.6) * scale_)) return false;
    model_.energy *= scale / scale_;
    scale_ = scale;
    model_.set_penalty(newton_.penalty);
    return true;
  }

  /// Whether neither Newton's step nor the barrier leaves a gain that shows in F's own digits. That
  /// holds in any units of the variables.
  [[nodiscard]] bool is_exact() const {
    const T left = last_change_ + errors_.mean * static_cast<T>(target_.size());
    const T digits = std::max(tolerance_ / 100, 64 * machine_epsilon<T>);
    return left <= digits * (std::abs(value_) + tolerance_ * scale_);
  }

  [[nodiscard]] T residual() const { return errors_.stationarity * scale_; }
  /// Over F's scale.
  [[nodiscard]] T stationarity() const { return errors_.stationarity; }
  [[nodiscard]] T infeasibility() const {
    return std::max(errors_.infeasibility, errors_.openness);
  }
  [[nodiscard]] bool rules_out_every_piece(const Deadline& deadline) {
    return duals_rule_out_descent(model_, newton_, tolerance_, deadline);
  }

  /// The move of x and y along which F curves least on the point's piece. The follower's ties count
  /// only where F curves down, since most of them leave it as it is.
  Vector<T> softest_move() {
    Vector<T> move(model_.size());
    fill_direction<T>(random_, move);
    if (newton_.damping > 0) newton_.factor_barely();
    for (int round = 0; round < 3; ++round)
      newton_.soften(move, newton_.damping > 0 ? model_.primal_size() : model_.first_pair);
    return blas::copy_of(blas::head(move, model_.primal_size()));
  }

 private:
  static constexpr T short_step = T(0.02);

  /// F, and the rows with the pushes.
  T evaluate(const CentralPoint<T>& at, Vector<T>& residual) const {
    const T value = model_.evaluate(at.w, residual);
    for (Index k = 0; k < newton_.pairs; ++k)
      residual[newton_.walls[k].index] -= newton_.walls[k].sign * at.positive[newton_.push(k)];
    return value;
  }

  /// A slope is slight only beside F's steepest, but Newton's step changes F by all that is left.
  [[nodiscard]] bool has_settled() const {
    const T local =
        std::clamp(std::abs(value_) + blas::norm(newton_.gradient), tolerance_ * scale_, scale_);
    return last_change_ <= tolerance_ * local + 64 * machine_epsilon<T> * std::abs(value_);
  }

  /// The duals take up the change, so that only the open pairs are then off their centres.
  void raise_penalty() {
    auto& [w, p, v, dual] = newton_.at;
    for (Index k = 0; k < newton_.pairs; ++k) {
      dual[k] += 3 * newton_.penalty * v[newton_.push(k)];
      dual[newton_.push(k)] += 3 * newton_.penalty * v[k];
    }
    model_.set_penalty(newton_.penalty *= 4);
    errors_.mean = blas::dot(v, dual) / static_cast<T>(v.size());
  }

  /// Where F curves down, steps from a symmetric point would lead to its saddle.
  void break_symmetry() {
    const T force = std::min(errors_.dual, T(1)) * model_.energy / 100;
    for (Index j = 0; j < model_.first_pair; ++j)
      newton_.slope[j] += static_cast<T>(random_.uniform(-1, 1)) * force / model_.unit[j];
  }

  /// After a short step the model is made convex, or damped more if it already was. After a very
  /// short one, duals that hide a wall's curvature are raised.
  void take_care() {
    T& damping = newton_.damping;
    const T growth = share_ == 0 ? 30 : newton_.curves_down() ? 9 : 3;
    damping = std::max(growth * damping, std::clamp(9 * damping, T(0.3), T(3)));
    if (share_ >= T(0.05)) return;
    auto& at = newton_.at;
    blas::generate(
        at.dual, [&](Index k) { return std::max(at.dual[k], errors_.mean / 2 / at.positive[k]); });
  }

  /// Mehrotra's predictor and corrector, with a mu that waits for the other errors. Returns the
  /// Lagrangian's slope along the step.
  T choose_step() {
    const auto& v = newton_.at.positive;
    const auto& dual = newton_.at.dual;
    const auto& step = newton_.step;
    blas::fill(target_, 0);
    newton_.solve(target_, 0);
    if (v.size() == 0) return slope();
    const T primal = share_to_boundary(v, step.positive, T(1));
    const T other = share_to_boundary(dual, step.dual, T(1));
    const T mean = errors_.mean;
    const T reached = primal * blas::dot(step.positive, dual) + other * blas::dot(v, step.dual) +
                      primal * other * blas::dot(step.positive, step.dual);
    const T ratio = std::min(1 + reached / static_cast<T>(v.size()) / mean, T(1));
    const T error = std::max(errors_.dual, errors_.infeasibility);
    mu_ = std::max({std::max(ratio * ratio * ratio, T(0.01)) * mean,
                    std::min(error * std::sqrt(error) * model_.energy / 100, mean),
                    machine_epsilon<T> * model_.energy / 100});
    const T trust = std::min(primal, other) < T(0.1) ? primal * other : 1;
    blas::generate(target_, [&](Index k) { return mu_ - trust * step.positive[k] * step.dual[k]; });
    newton_.solve(target_, mu_);
    if (const T corrected = slope(); corrected < 0) return corrected;
    blas::fill(target_, mu_);
    newton_.solve(target_, mu_);
    return slope();
  }

  /// Of the barrier problem's Lagrangian with the new multipliers.
  [[nodiscard]] T slope() const {
    const auto& v = newton_.at.positive;
    const auto& step = newton_.step;
    T barrier = tether<T> * blas::dot(step.positive, newton_.inverse_unit);
    for (Index k = 0; k < v.size(); ++k) barrier -= step.positive[k] / v[k];
    return blas::dot(newton_.gradient, step.w) - blas::dot(newton_.at.p, newton_.residual) -
           blas::dot(step.p, newton_.residual) + mu_ * barrier +
           newton_.penalty * (paired(v, step.positive) + paired(step.positive, v));
  }

  /// The gaps of one times the pushes of the other.
  [[nodiscard]] T paired(const Vector<T>& a, const Vector<T>& b) const {
    return blas::dot(blas::head(a, newton_.pairs), blas::tail(b, newton_.pairs));
  }

  /// The change of the barrier and the penalty from the point to the trial.
  [[nodiscard]] T change_of_terms() const {
    const auto& v = newton_.at.positive;
    const auto& step = newton_.step.positive;
    T logarithms = 0, product = 1;
    for (Index k = 0; k < v.size(); ++k) {
      product *= trial_.positive[k] / v[k];
      if (product > T(1e10) || product < T(1e-10))
        logarithms += std::log(std::exchange(product, T(1)));
    }
    const T pull = share_ * tether<T> * blas::dot(step, newton_.inverse_unit);
    return newton_.penalty * share_ * (paired(v, step) + paired(step, trial_.positive)) +
           mu_ * (pull - logarithms - std::log(product));
  }

  /// The merit is that Lagrangian, plus stiffness / 2 times the rows' squares. The step's model
  /// matches it to second order, so curved rows do not shorten the last steps.
  void search(T slope) {
    auto& at = newton_.at;
    const auto& step = newton_.step;
    const T keep = std::clamp(errors_.mean / model_.energy, T(1e-4), T(0.1));
    const T before = model_.squared_size(newton_.residual);
    const T stiffness = std::max(model_.energy, before > 0 ? 2 * slope / before : 0);
    const T fall = std::min(slope - stiffness * before, T(0));
    blas::combine(trial_.p, at.p, 1, step.p);
    const T price = blas::dot(trial_.p, newton_.residual);
    // Rows whose Jacobian comes from differences cannot predict the last digits of the merit.
    const T noise =
        16 * machine_epsilon<T> *
            (std::abs(value_) + model_.energy * static_cast<T>(model_.size())) +
        (model_.has_linear_rows() ? 0 : tolerance_ / 10 * std::min(std::abs(value_), scale_));
    share_ = (1 - keep) * share_to_boundary(at.positive, step.positive, 1 / (1 - keep));
    for (int trial = 0;; ++trial, share_ /= 2) {
      if (trial == 30) {
        share_ = 0;
        return;
      }
      blas::generate(trial_.w, [&](Index k) {
        return std::min(std::max(at.w[k] + share_ * step.w[k], model_.lower[k]), model_.upper[k]);
      });
      blas::combine(trial_.positive, at.positive, share_, step.positive);
      const T value = evaluate(trial_, trial_residual_);
      const T change = value - value_ + change_of_terms() + blas::dot(trial_.p, trial_residual_) -
                       price + stiffness / 2 * (model_.squared_size(trial_residual_) - before);
      if (!(change <= share_ * fall / 10'000 + noise)) continue;
      cut_steps_ = trial > 0 ? cut_steps_ + 1 : 0;
      last_change_ = std::abs(value - std::exchange(value_, value)) / share_;
      break;
    }
    at.w.swap(trial_.w);
    at.positive.swap(trial_.positive);
    newton_.residual.swap(trial_residual_);
    blas::add(at.p, share_, step.p);
    blas::add(at.dual, (1 - keep) * share_to_boundary(at.dual, step.dual, share_ / (1 - keep)),
              step.dual);
  }

  SparseKkt<T> model_;
  CentralStep<T> newton_;
  CentralErrors<T> errors_;
  Random random_{1};
  CentralPoint<T> trial_;
  Vector<T> target_, trial_residual_, terms_;
  T tolerance_, scale_, remote_ = 0;
  T value_ = 0, mu_ = 0, share_ = 0;
  T last_change_ = infinity<T>;  // of F, had the last step been a whole one
  T idle_from_ = infinity<T>;    // the stationarity when it last halved, or F last moved
  int cut_steps_ = 0, late_rises_ = 0, short_steps_ = 0, idle_steps_ = 0, extra_steps_ = 0;
  bool is_first_ = true;
};

}  // namespace bilevel::detail

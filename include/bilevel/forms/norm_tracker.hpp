#pragma once

#include <algorithm>
#include <cmath>

#include "bilevel/convex/norm_newton.hpp"
#include "bilevel/forms/tracker.hpp"

namespace bilevel::detail {

/// For a follower whose only kinks are those of a NormPenalty. It tracks the smoothed follower,
/// whose reply is smooth in x, and whose smoothing is the bias. The gradient takes one more solve
/// with Newton's matrix, however many weights there are.
template <Real T>
class NormTracker final : public Tracker<T> {
  using Tracker<T>::o_, Tracker<T>::kept_, Tracker<T>::trial_;

 public:
  /// The oracle is that of the problem without its penalty. Both must outlive it.
  NormTracker(const Oracle<T>& smooth, const NormPenalty<T>& penalty, const Vector<T>& point)
      : Tracker<T>(smooth, point), penalty_(penalty), lower_(smooth), slope_(smooth.size()) {
    lower_.set_x(o_.x(point));
    newton_.terms.bind(lower_, penalty_);
    state_.y = o_.y(point);
  }

  [[nodiscard]] const NormPenalty<T>& penalty() const { return penalty_; }

  T follow(ConstRef<T> x, T /*accuracy*/) override {
    blas::copy(o_.x(trial_), x);
    return value_after_solve(state_.epsilon);
  }

  T keep(Ref<T> gradient) override {
    const NormTerms<T>& terms = newton_.terms;
    this->upper_gradient(trial_, slope_);
    right_ = o_.y(slope_);
    if (!newton_.solve_adjoint(next_, right_, adjoint_, change_, pull_)) return not_a_number<T>;
    kept_ = trial_;
    state_ = next_;
    blas::copy(gradient, o_.x(slope_));
    // The smoothing's own slope, and the last step's error.
    T drift = 0;
    saturated_ = true;
    for (Index k = 0; k < terms.count(); ++k) {
      T stretch = 0;
      for (Index i = terms.first(k); i < terms.first(k + 1); ++i)
        stretch += terms.u[i] * change_[i];
      stretch /= terms.t[k];
      if (k < terms.groups() && penalty_.weight_index(k) >= 0)
        gradient[penalty_.weight_index(k)] -= stretch;
      const T share = state_.epsilon * state_.size[k] / terms.t[k];
      if (k < terms.groups() && penalty_.weight_index(k) >= 0) saturated_ &= share > T(0.2);
      drift += terms.weight[k] * stretch * share * share;
    }
    error_ = blas::dot(adjoint_, newton_.residual());
    bias_ = is_finest() ? 0 : std::abs(drift) + std::abs(error_);
    subtract_mixed_derivative(gradient);
    return value_ + error_;
  }

  T refine(T accuracy, Ref<T> gradient) override {
    blas::copy(o_.x(trial_), o_.x(kept_));
    const T share = std::clamp(accuracy / (3 * bias_), T(1e-2), T(0.2));
    const T value = value_after_solve(state_.epsilon * (bias_ > 0 ? share : T(0.2)));
    return std::isnan(value) ? value : keep(gradient);
  }

  /// About the weight that would make every group zero, as of the last solve.
  [[nodiscard]] T natural_weight() const {
    const T size = max_abs(blas::head(state_.size, penalty_.groups()));
    return newton_.typical_force(state_) / positive_or_one(size);
  }
  /// At the kept point, every group that x weighs is zero.
  [[nodiscard]] bool is_saturated() const { return saturated_; }
  [[nodiscard]] T bias() const override { return bias_; }

  /// A solve at the finest smoothing, which ends with a short Newton step and feasible duals.
  Reply<T> reply(const Question<T>& question, const Vector<T>& point) override {
    const bool at_last = last_x_.size() == o_.nx && blas::distance(last_x_, o_.x(point)) == 0;
    if (!at_last || replied_.epsilon == 0) replied_ = state_;
    if (replied_.epsilon == 0) replied_.y = o_.y(point);
    last_x_ = o_.x(point);
    Reply<T> found{.point = point, .exact = true};
    // A look at another x needs only the accuracy that the descent has reached.
    const T epsilon =
        question.judges || state_.epsilon > state_.length / T(1e6) ? 0 : state_.epsilon;
    found.status = solve(found.point, replied_, epsilon, 0, question.deadline);
    if (found.status == ConvexStatus::Solved) {
      newton_.terms.snap(replied_, o_.y(found.point));
      found.error = error_at(newton_.distance(replied_) / std::max(replied_.length, T(1)) / 10);
    } else {
      replied_.epsilon = 0;
    }
    return found;
  }

  /// The gradient at the last reply's x, from a smoothing that is slight but clear of rounding.
  bool differentiate_at_reply(Ref<T> gradient) {
    state_ = replied_;
    state_.epsilon = 100 * replied_.epsilon;
    return !std::isnan(follow(last_x_, 0)) && !std::isnan(keep(gradient));
  }

 private:
  [[nodiscard]] bool is_finest() const {
    return state_.epsilon <= std::max(2 * NormNewton<T>::finest * state_.length,
                                      200 * machine_epsilon<T> * max_abs(state_.y));
  }

  ConvexStatus solve(Vector<T>& point, NormState<T>& state, T epsilon, T level,
                     const Deadline& limit) {
    NormTerms<T>& terms = newton_.terms;
    lower_.set_x(o_.x(point));
    for (Index k = 0; k < terms.groups(); ++k)
      terms.weight[k] = std::max(penalty_.weight(k, point.data()), T(0));
    const ConvexStatus status = newton_.solve(state, epsilon, level, limit);
    if (status == ConvexStatus::NotFinite) return status;
    terms.smooth(state);
    blas::copy(o_.y(point), state.y);
    blas::copy(o_.z(point), terms.of_rows(terms.force));
    return status;
  }

  T value_after_solve(T epsilon) {
    next_ = state_;
    if (epsilon < next_.epsilon) next_.epsilon = epsilon;
    if (solve(trial_, next_, epsilon, epsilon > 0 ? 0 : T(1e-3), this->deadline) !=
        ConvexStatus::Solved)
      return not_a_number<T>;
    return value_ = this->upper_value(trial_);
  }

  /// The change of grad_x L along the adjoint, and along the multipliers' response to it.
  void subtract_mixed_derivative(Ref<T> gradient) {
    if (max_abs(adjoint_) == 0) return;
    const T reach = std::min(state_.length + max_abs(state_.y), 100 * state_.length);
    const T h = std::cbrt(machine_epsilon<T>) * reach / max_abs(adjoint_);
    for (const T side : {T(1), T(-1)}) {
      blas::combine(right_, state_.y, side * h, adjoint_);
      o_.gradient_xy(o_.x(kept_), right_, o_.z(kept_), o_.xy(slope_));
      blas::add(gradient, -side / (2 * h), o_.x(slope_));
    }
    blas::fill(slope_, 0);
    o_.add_rows_gradient(o_.x(kept_), state_.y, newton_.terms.of_rows(pull_), o_.xy(slope_));
    blas::add(gradient, -1, o_.x(slope_));
  }

  const NormPenalty<T>& penalty_;
  LowerLevel<T> lower_;
  NormNewton<T> newton_;
  NormState<T> state_, next_, replied_;  // at the kept point, the trial and the last reply
  Vector<T> slope_, right_, adjoint_, change_, pull_, last_x_;
  T value_ = 0, error_ = 0, bias_ = 0;
  bool saturated_ = false;
};

BILEVEL_PRECOMPILED(class NormTracker<double>);

}  // namespace bilevel::detail

#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include "bilevel/algebra/lbfgs_memory.hpp"
#include "bilevel/algebra/line_search.hpp"
#include "bilevel/convex/scales.hpp"
#include "bilevel/core/thresholds.hpp"
#include "bilevel/forms/tracker.hpp"

namespace bilevel::detail {

/// Projected L-BFGS over X on a tracker's value, which is asked for the accuracy that each step
/// needs. Hyperparameters often act through an exponential, so no entry moves far in one step, and
/// one whose slope has faded gets a longer step.
template <Real T>
class TrackedDescent {
 public:
  /// Both must outlive it. An entry with a positive shift moves by ratios: its variable is
  /// log(x + shift). That needs a separable X.
  TrackedDescent(const Oracle<T>& oracle, Tracker<T>& tracker, Vector<T> shift)
      : o_(oracle), tracker_(tracker), shift_(std::move(shift)) {
    for (Vector<T>* v : {&gradient_, &slope_, &reduced_, &direction_, &step_, &trial_, &change_,
                         &metric_, &activity_}) {
      v->setZero(o_.nx);
    }
    memory_.resize(o_.nx, thresholds.tracking_pairs(o_.nx));
  }

  /// Goes to x with no memory. False if the lower level cannot be solved there.
  bool start(ConstRef<T> x, T accuracy = infinity<T>) {
    memory_.clear();
    blas::fill(activity_, 0);
    length_ = 0;
    stretch_ = 1;
    trial_ = x;
    if (std::isnan(first_value_)) first_x_ = trial_;
    project(trial_);
    if (!take(std::isnan(tracker_.follow(trial_, accuracy)) ? not_a_number<T>
                                                            : tracker_.keep(gradient_)))
      return false;
    if (std::isnan(first_value_)) first_value_ = value_;
    return true;
  }

  bool refine(T accuracy) { return take(tracker_.refine(accuracy, gradient_)); }

  /// False if no step lowers the value, even with more exact solves.
  bool step() {
    blocked_ = false;
    for (int round = 0; round < 6 && std::isfinite(value_); ++round) {
      if (round == 2) memory_.clear();
      choose_direction();
      for (int attempt = 0; attempt < 3; ++attempt) {
        promise_ = -place_trial();
        if (!(promise_ > 0)) {
          memory_.clear();
          break;
        }
        if (attempt == 0 && tracker_.bias() > promise_) break;
        const T change = tracker_.follow(trial_, accuracy()) - value_;
        blocked_ = blocked_ || std::isnan(change);
        const T rounding = 16 * machine_epsilon<T> * std::abs(value_);
        if (change <= rounding - armijo<T> * promise_) return accept();
        stretch_ *= backtrack(-promise_, change, T(0.1), T(0.1));
      }
      if (!refine(accuracy())) break;
    }
    return false;
  }

  [[nodiscard]] auto x() const { return o_.x(tracker_.point()); }
  [[nodiscard]] T value() const { return value_; }
  [[nodiscard]] const Vector<T>& gradient() const { return gradient_; }
  /// How far the value has fallen since the first start.
  [[nodiscard]] T fall() const { return first_value_ - value_; }
  /// How far an entry has come since then, in the variable that moves.
  [[nodiscard]] T way(Index j) const {
    return shift_[j] > 0 ? std::log(unit(j) / (first_x_[j] + shift_[j])) : x()[j] - first_x_[j];
  }
  /// The fall that the slope promised for the last step.
  [[nodiscard]] T promise() const { return promise_; }
  /// The last step has shown positive curvature.
  [[nodiscard]] bool is_curved() const { return stretch_ == 1 && !memory_.empty(); }
  /// The last step had a trial at which the lower level could not be solved.
  [[nodiscard]] bool is_blocked() const { return blocked_; }
  /// The norm of the projected gradient, in x itself.
  [[nodiscard]] T residual() const { return residual_; }

  /// A slope that is not worth following outwards.
  T negligible = 0;
  /// How far an entry may be from the first start. A finite one needs a separable X.
  T leash = infinity<T>;

 private:
  static constexpr T radius = 2;

  [[nodiscard]] bool separable() const { return o_.separable(Block::X); }
  [[nodiscard]] T unit(Index j) const { return shift_[j] > 0 ? x()[j] + shift_[j] : 1; }

  void project(Vector<T>& v) const {
    o_.project(Block::X, v);
    for (Index j = 0; j < o_.nx && leash < infinity<T>; ++j)
      if (shift_[j] == 0) v[j] = std::clamp(v[j], first_x_[j] - leash, first_x_[j] + leash);
  }

  /// Late on, a value's error is the solve's times the step's length.
  [[nodiscard]] T accuracy() const {
    const T wanted = std::max(promise_, T(0));
    return std::max(wanted, std::sqrt(wanted * std::abs(fall())) / 30) / 2;
  }

  /// Takes the tracker's new value, and splits its gradient by what X holds.
  bool take(T value) {
    value_ = all_finite(gradient_) ? value : not_a_number<T>;
    if (!std::isfinite(value_)) return false;
    const T least = std::sqrt(machine_epsilon<T>) * (1 + max_abs(x()));
    const T t = std::max(separable() ? 0 : length_, least / positive_or_one(max_abs(gradient_)));
    blas::combine(trial_, x(), -t, gradient_);
    step_ = trial_;
    project(trial_);
    blas::generate(reduced_, [&](Index j) {
      return trial_[j] == step_[j] ? gradient_[j] : (x()[j] - trial_[j]) / t;
    });
    residual_ = blas::norm(reduced_);
    for (Index j = 0; j < o_.nx; ++j) {
      slope_[j] = gradient_[j] * unit(j);
      reduced_[j] *= unit(j);
      activity_[j] = T(0.7) * activity_[j] + reduced_[j] * reduced_[j];
    }
    // Along an exponential tail the curvature fades with the slope.
    const T mean = positive_or_one(blas::kernel::sum(activity_.data(), o_.nx) / T(o_.nx));
    blas::generate(metric_, [&](Index j) {
      return separable() ? 1 / std::sqrt(std::sqrt(activity_[j] / mean + T(1e-5))) : T(1);
    });
    return true;
  }

  void choose_direction() {
    blas::multiply(direction_, metric_, reduced_);
    if (length_ == 0) length_ = radius / 2 / positive_or_one(max_abs(direction_));
    direction_ = reduced_;
    blas::scale(step_, length_, metric_);
    memory_.apply(step_, direction_);
    // What X holds presses the step onto its face.
    blas::generate(direction_, [&](Index j) {
      const T held = length_ * (slope_[j] - reduced_[j]);
      return -(separable() && held != 0 ? length_ * slope_[j] : direction_[j] + held);
    });
    const auto reach = [&](Index j) {
      return std::max(radius, shift_[j] > 0 ? T(0) : std::abs(x()[j]) / 4);
    };
    // An entry that has run onto a plateau waits there until the others have settled too. Further
    // out it would only stiffen the follower, and be the longer in coming back.
    const T slight = std::max(negligible, promise_ / 20) / std::sqrt(T(o_.nx));
    for (Index j = 0; j < o_.nx && separable(); ++j) {
      if (std::abs(slope_[j]) < slight && std::abs(way(j)) > 2 && way(j) * direction_[j] > 0)
        direction_[j] = 0;
    }
    T excess = 1;
    for (Index j = 0; j < o_.nx; ++j) {
      step_[j] = std::clamp(direction_[j], -reach(j), reach(j));
      if (reduced_[j] != 0) excess = std::max(excess, std::abs(direction_[j]) / reach(j));
    }
    // Cutting single entries keeps more of the step, unless it turns it from the slope.
    if (separable() && blas::dot(step_, reduced_) < blas::dot(direction_, reduced_) / excess / 3) {
      direction_ = step_;
    } else {
      blas::scale(direction_, 1 / excess, direction_);
    }
    for (Index j = 0; j < o_.nx; ++j) {
      if (reduced_[j] != 0 && stretch_ * std::abs(direction_[j]) > reach(j))
        stretch_ = reach(j) / std::abs(direction_[j]);
    }
    if (std::exchange(symmetric_, false)) break_symmetry();
  }

  /// Gradient steps keep any symmetry of the start, and so can end at a saddle.
  void break_symmetry() {
    Random random(6);
    fill_direction<T>(random, step_);
    const T size = blas::norm(direction_) / std::sqrt(T(o_.nx)) / 1000;
    for (Index j = 0; j < o_.nx; ++j)
      direction_[j] += size * (step_[j] + std::copysign(T(1), step_[j]));
  }

  /// Writes the trial and the step to it. Returns the slope along that step.
  T place_trial() {
    blas::generate(trial_, [&](Index j) {
      const T move = stretch_ * direction_[j];
      return x()[j] + (shift_[j] > 0 ? unit(j) * std::expm1(move) : move);
    });
    project(trial_);
    blas::generate(step_, [&](Index j) {
      const T move = trial_[j] - x()[j];
      return shift_[j] > 0 ? std::log1p(move / unit(j)) : move;
    });
    return blas::dot(separable() ? slope_ : reduced_, step_);
  }

  bool accept() {
    direction_ = step_;
    change_ = separable() ? slope_ : reduced_;
    if (!take(tracker_.keep(gradient_))) return false;
    const Vector<T>& now = separable() ? slope_ : reduced_;
    T weighted = 0;
    for (Index j = 0; j < o_.nx; ++j) {
      change_[j] = direction_[j] == 0 && separable() ? 0 : now[j] - change_[j];
      weighted += metric_[j] * change_[j] * change_[j];
    }
    const bool curved = memory_.add(direction_, change_) > 0;
    if (curved) length_ = blas::dot(direction_, change_) / weighted;
    stretch_ = curved ? 1 : 2 * stretch_;
    return true;
  }

  const Oracle<T>& o_;
  Tracker<T>& tracker_;
  LbfgsMemory<T> memory_;
  Vector<T> shift_, gradient_, first_x_;
  Vector<T> slope_, reduced_;  // in the variables that move, and within X's face
  Vector<T> direction_, step_, trial_, change_, metric_;
  Vector<T> activity_;  // a fading sum of each entry's squared slopes
  T value_ = not_a_number<T>, first_value_ = not_a_number<T>;
  T length_ = 0, stretch_ = 1, promise_ = 0, residual_ = infinity<T>;
  bool symmetric_ = true, blocked_ = false;
};

BILEVEL_PRECOMPILED(class TrackedDescent<double>);

/// Shifts for the entries of x that `is_weight` names, if X is a box that keeps them from being
/// negative. An entry near 0 needs room to leave it.
template <Real T, std::predicate<Index> IsWeight>
Vector<T> ratio_shifts(const Oracle<T>& o, ConstRef<T> x, const IsWeight& is_weight) {
  Vector<T> shift = Vector<T>::Zero(o.nx);
  SetDescription<T> set(o.nx);
  if (!o.separable(Block::X) || !o.describe(Block::X, set, 0)) return shift;
  T largest = 0;
  for (Index j = 0; j < o.nx; ++j) largest = std::max(largest, is_weight(j) ? x[j] : 0);
  for (Index j = 0; j < o.nx; ++j) {
    if (is_weight(j) && set.lower[j] >= 0) shift[j] = positive_or_one(largest) / 1000;
  }
  return shift;
}

}  // namespace bilevel::detail

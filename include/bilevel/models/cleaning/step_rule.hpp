#pragma once

#include <algorithm>
#include <cmath>

#include "bilevel/convex/lbfgs_memory.hpp"
#include "bilevel/gaffa/state.hpp"
#include "bilevel/models/cleaning/program.hpp"

namespace bilevel::detail {

/// A schedule that keeps c wherever the step rule has put it.
struct RulePenalty {
  double first;

  template <Real T>
  void start(const GaffaState<T>& /*state*/) const {}
  template <Real T>
  [[nodiscard]] T penalty(const GaffaState<T>& state) const {
    return std::max(static_cast<T>(first), state.penalty);
  }
};

/// BiC-GAFFA's steps for hyper-cleaning, where Newton steps in y are cheap.
///
/// f is strongly convex, so gamma1 can be infinite, and then G = f(x, y) - f(x, theta). theta and y
/// take Newton steps until they minimise f and F / c + f. The loop's direction in x is then the
/// gradient of phi(x) / c, where phi(x) = min over y of F + c G. Unlike F at the lower level's
/// solution, phi has no kink where a row crosses the margin, so x can take quasi-Newton steps.
template <Real T>
class CleaningStep {
 public:
  /// The last point that lowered phi.
  struct Accepted {
    Vector<T> x{}, theta{}, gradient{};
    T value = infinity<T>;
    T gap = 0;                     ///< G over f.
    T stationarity = infinity<T>;  ///< The norm of phi's gradient, over that at the start.
  };

  CleaningStep(CleaningProgram<T>& program, T first_penalty, T tolerance)
      : program_(&program),
        first_penalty_(first_penalty),
        accuracy_(std::max(T(1e-8) * tolerance * tolerance, T(1e-20))) {}

  void start(const Oracle<T>& o, GaffaState<T>& s) {
    s.gamma1 = infinity<T>;
    s.penalty = first_penalty_;
    accepted_ = {s.x(), s.y(), Vector<T>::Zero(o.nx)};
    for (Vector<T>* v : {&step_, &change_}) v->resize(o.nx);
    for (Vector<T>* v : {&upper_gradient_, &gradient_}) v->resize(o.ny);
    memory_.resize(o.nx);
    length_ = static_cast<T>(o.nx);
    follow_x(o, s);
  }

  void move_theta(GaffaState<T>& s, Ref<T> gradient) {
    const T enough = accuracy_ / s.penalty;
    for (int k = 0; k < WeightedSvm<T>::most_newton_steps; ++k) {
      if (!(program_->newton_step(s.x(), s.theta, gradient, enough) > enough)) break;
      program_->lower_gradient_y(s.x(), s.theta, gradient);
    }
    lower_at_theta_ = program_->lower_value(s.x(), s.theta);
  }

  void move(const Oracle<T>& o, GaffaState<T>& s) {
    s.point = s.previous;
    const T gap = lower_at_y_ - lower_at_theta_;
    const T value = upper_ + s.penalty * gap;
    const T slope = accepted_.gradient.dot(step_);
    const T rounding = 16 * machine_epsilon<T> * s.penalty * lower_at_y_;
    if (std::isinf(accepted_.value) || value <= accepted_.value + T(1e-4) * slope + rounding) {
      accept(o, s, value);
      accepted_.gap = gap / lower_at_theta_;
      step_ = -accepted_.gradient;
      memory_.apply(length_, step_);
      step_ *= std::min(T(1), longest_step / max_abs(step_));
      rejections_ = 0;
    } else {
      const T minimiser = -slope / (2 * (value - accepted_.value - slope));
      step_ *= std::isfinite(minimiser) ? std::clamp(minimiser, T(0.1), T(0.5)) : T(0.1);
      o.y(s.point) = accepted_.theta;
      ++rejections_;
    }
    o.x(s.point) = accepted_.x + step_;
    follow_x(o, s);
  }

  [[nodiscard]] const Accepted& accepted() const { return accepted_; }
  [[nodiscard]] bool stalled() const { return rejections_ > 20; }

 private:
  /// No weight changes by more than a factor of e^3 in one step.
  static constexpr T longest_step = 3;

  void accept(const Oracle<T>& o, const GaffaState<T>& s, T value) {
    if (std::isfinite(accepted_.value)) {
      change_ = s.penalty * o.x(s.direction) - accepted_.gradient;
      const T length = memory_.add(step_, change_);
      length_ = length > 0 ? length : 2 * length_;
    }
    accepted_.x = s.x();
    accepted_.theta = s.theta;
    accepted_.gradient = s.penalty * o.x(s.direction);
    accepted_.value = value;
    // The fall of phi per unit of root-mean-square change in x. Below 1e-3 it is no measure.
    const T slope = accepted_.gradient.norm() * std::sqrt(static_cast<T>(o.nx));
    if (s.iteration == 1) first_slope_ = std::max(slope, T(1e-3));
    accepted_.stationarity = slope / first_slope_;
  }

  /// Brings y to the minimiser of F / c + f at the new x, and starts theta there.
  void follow_x(const Oracle<T>& o, GaffaState<T>& s) {
    for (int raises = 0; !settle_y(o, s) && raises < 8; ++raises) {
      // F's curvature, which the steps leave out, was not small beside c times f's. A larger c
      // changes phi, so its value at the accepted point is taken again.
      s.penalty *= 10;
      accepted_.value = infinity<T>;
      o.x(s.point) = accepted_.x;
      o.y(s.point) = accepted_.theta;
    }
    lower_at_y_ = program_->lower_value(s.x(), s.y());
    s.theta = s.y();
  }

  bool settle_y(const Oracle<T>& o, GaffaState<T>& s) {
    const T enough = accuracy_ / s.penalty;
    // F's gradient hardly matters until y is close, so the first steps do without it.
    program_->solve_lower(s.x(), o.y(s.point), T(1e-4));
    for (int k = 0; k < 20; ++k) {
      upper_ = program_->upper(s.x(), s.y(), change_, upper_gradient_);
      program_->lower_gradient_y(s.x(), s.y(), gradient_);
      gradient_ += upper_gradient_ / s.penalty;
      if (program_->newton_step(s.x(), o.y(s.point), gradient_, enough) <= enough) return true;
    }
    return false;
  }

  CleaningProgram<T>* program_;
  T first_penalty_;
  T accuracy_;  // of the Newton solves, in the units of F
  Accepted accepted_;
  LbfgsMemory<T> memory_;
  Vector<T> step_, change_, upper_gradient_, gradient_;
  T length_ = 1, first_slope_ = 1, upper_ = 0, lower_at_y_ = 0, lower_at_theta_ = 0;
  int rejections_ = 0;
};

}  // namespace bilevel::detail

#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "bilevel/algebra/lbfgs_memory.hpp"
#include "bilevel/algebra/line_search.hpp"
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
///
/// c would magnify any difference between the errors of y and theta. So theta gets the same error:
/// it minimises f less the linear term for which y is exact. Then y may be rough.
template <Real T>
class CleaningStep {
 public:
  /// The last point that lowered phi.
  struct Accepted {
    Vector<T> x{}, theta{}, gradient{};
    T value = infinity<T>;
    T gap = 0;  ///< G over f.
    /// The norm of phi's gradient over that at the start or, if less, twice the share of phi's
    /// whole fall that the last five steps made.
    T stationarity = infinity<T>;
  };

  CleaningStep(CleaningProgram<T>& program, T first_penalty, T tolerance)
      : program_(&program),
        first_penalty_(first_penalty),
        finest_(std::max(T(1e-8) * tolerance * tolerance, T(1e-20))) {}

  void start(const Oracle<T>& o, GaffaState<T>& s) {
    s.gamma1 = infinity<T>;
    s.penalty = first_penalty_;
    accepted_ = {s.x(), s.y(), Vector<T>::Zero(o.nx)};
    for (Vector<T>* v : {&step_, &change_}) v->resize(o.nx);
    for (Vector<T>* v : {&upper_gradient_, &residual_, &tilt_, &lag_}) v->setZero(o.ny);
    memory_.resize(o.nx);
    length_ = static_cast<T>(o.nx);
    accuracy_ = T(1e7) * finest_;
    follow_x(o, s);
  }

  void move_theta(GaffaState<T>& s, Ref<T> /*gradient*/) {
    tilt_ = -residual_;
    program_->solve_tilted(s.x(), s.theta, tilt_, accuracy_ / s.penalty);
    lower_at_theta_ = program_->lower_value(s.x(), s.theta);
  }

  void move(const Oracle<T>& o, GaffaState<T>& s) {
    s.point = s.previous;
    const T gap = lower_at_y_ - lower_at_theta_;
    const T value = upper_ + s.penalty * gap;
    const T slope = accepted_.gradient.dot(step_);
    const T rounding = 16 * machine_epsilon<T> * s.penalty * lower_at_y_;
    if (std::isinf(accepted_.value) || value <= accepted_.value + armijo<T> * slope + rounding) {
      accept(o, s, value);
      accepted_.gap = gap / lower_at_theta_;
      step_ = -accepted_.gradient;
      memory_.apply(length_, step_);
      step_ *= std::min(T(1), longest_step / max_abs(step_));
      rejections_ = 0;
    } else if (rejections_ >= 3 && accepted_accuracy_ > finest_) {
      // The value to beat may be too rough, so it is taken again.
      accepted_.value = infinity<T>;
      step_.setZero();
      o.y(s.point) = accepted_.theta;
    } else {
      step_ *= backtrack(slope, value - accepted_.value, T(0.1), T(0.1));
      o.y(s.point) = accepted_.theta;
      ++rejections_;
    }
    // The solves need to be accurate only beside the fall that the step promises.
    accuracy_ = std::max(finest_, T(-3e-3) * accepted_.gradient.dot(step_));
    o.x(s.point) = accepted_.x + step_;
    follow_x(o, s);
  }

  [[nodiscard]] const Accepted& accepted() const { return accepted_; }
  [[nodiscard]] bool stalled() const { return rejections_ > 20; }

 private:
  /// No weight changes by more than a factor of e^3 in one step.
  static constexpr T longest_step = 3;

  void accept(const Oracle<T>& o, const GaffaState<T>& s, T value) {
    if (std::isinf(accepted_.value)) values_.fill(infinity<T>);
    std::shift_right(values_.begin(), values_.end(), 1);
    values_.front() = value;
    if (std::isfinite(accepted_.value)) {
      change_ = s.penalty * o.x(s.direction) - accepted_.gradient;
      const T length = memory_.add(step_, change_);
      length_ = length > 0 ? length : 2 * length_;
    }
    accepted_.x = s.x();
    accepted_.theta = s.theta;
    lag_ = s.theta - s.y();
    accepted_.gradient = s.penalty * o.x(s.direction);
    accepted_.value = value;
    accepted_accuracy_ = accuracy_;
    // The fall of phi per unit of root-mean-square change in x. Below 1e-3 it is no measure.
    const T slope = accepted_.gradient.norm() * std::sqrt(static_cast<T>(o.nx));
    if (s.iteration == 1) {
      first_slope_ = std::max(slope, T(1e-3));
      first_value_ = value;
    }
    // The gradient stays large long after phi has stopped falling: rows keep crossing the margin.
    const T late_fall =
        value < first_value_ ? (values_.back() - value) / (first_value_ - value) : 1;
    accepted_.stationarity = std::min(slope / first_slope_, 2 * late_fall);
  }

  /// Brings y to the minimiser of F / c + f at the new x, and starts theta as far from it
  /// as it last was.
  void follow_x(const Oracle<T>& o, GaffaState<T>& s) {
    for (int raises = 0; !settle_y(o, s) && raises < 8; ++raises) {
      // F's curvature, which the steps leave out, was not small beside c times f's. A larger c
      // changes phi, so its value at the accepted point is taken again.
      s.penalty *= 10;
      lag_ /= 10;
      accepted_.value = infinity<T>;
      o.x(s.point) = accepted_.x;
      o.y(s.point) = accepted_.theta;
    }
    lower_at_y_ = program_->lower_value(s.x(), s.y());
    s.theta = s.y() + lag_;
  }

  bool settle_y(const Oracle<T>& o, GaffaState<T>& s) {
    // Its error counts by F's curvature, which is hundreds of times less than c times f's.
    const T enough = 1000 * accuracy_ / s.penalty;
    // So each round holds F's gradient fixed, and should leave far less to the next.
    for (T last = infinity<T>;;) {
      tilt_ = upper_gradient_ / s.penalty;
      program_->solve_tilted(s.x(), o.y(s.point), tilt_, enough);
      upper_ = program_->upper(s.x(), s.y(), change_, upper_gradient_);
      program_->lower_gradient_y(s.x(), s.y(), residual_);
      residual_ += upper_gradient_ / s.penalty;
      const T left = program_->decrement(s.x(), residual_);
      if (left <= 2 * enough) return true;
      if (!(left < T(0.7) * last)) return false;
      last = left;
    }
  }

  CleaningProgram<T>* program_;
  T first_penalty_;
  T finest_, accuracy_ = 0, accepted_accuracy_ = 0;  // of the Newton solves, in the units of F
  std::array<T, 6> values_{};  // of phi at the last accepted points, the newest first
  T first_value_ = 0;
  Accepted accepted_;
  LbfgsMemory<T> memory_;
  Vector<T> step_, change_, upper_gradient_, residual_, tilt_, lag_;
  T length_ = 1, first_slope_ = 1, upper_ = 0, lower_at_y_ = 0, lower_at_theta_ = 0;
  int rejections_ = 0;
};

}  // namespace bilevel::detail

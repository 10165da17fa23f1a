#pragma once

#include <cmath>
#include <functional>
#include <utility>

#include "bilevel/core/checks.hpp"
#include "bilevel/gaffa/adam.hpp"
#include "bilevel/gaffa/state.hpp"

namespace bilevel {

/// A rate is about the longest move that one entry of its block makes in a step.
template <Real T = double>
struct AdamOptions {
  T x_rate = T(1e-2);
  T y_rate = T(1e-2);
  T z_rate = T(1e-2);
  /// Of theta, and of lambda in a minimax problem. They must keep up with y and z.
  T theta_rate = T(2e-2);
  Index theta_steps = 1;  ///< In each iteration, all on its one batch.
  T gamma1 = 1;
  T gamma2 = 1;
  AdamMoments<T> moments{};
  /// A factor on every rate, given the count of finished iterations; see LinearDecay. Empty
  /// means 1.
  std::function<double(Index)> decay{};
};

/// The step rule for noisy gradients: Adam on each of x, y, z and theta.
template <Real T = double>
class AdamRule {
 public:
  AdamRule() = default;
  explicit AdamRule(AdamOptions<T> options) : options_(std::move(options)) {
    detail::require_positive("x_rate", options_.x_rate);
    detail::require_positive("y_rate", options_.y_rate);
    detail::require_positive("z_rate", options_.z_rate);
    detail::require_positive("theta_rate", options_.theta_rate);
    detail::require_at_least("theta_steps", static_cast<double>(options_.theta_steps), 1);
    detail::require_positive("gamma1", options_.gamma1);
    detail::require_positive("gamma2", options_.gamma2);
    options_.moments.check();
  }

  void start(const Oracle<T>& o, GaffaState<T>& s) {
    s.gamma1 = s.x_metric = options_.gamma1;
    s.gamma2.setConstant(options_.gamma2);
    s.upper_stiffness.setConstant(options_.gamma2);
    x_ = Adam<T>(o.nx, options_.moments, o.separable(Block::X));
    y_ = theta_ = Adam<T>(o.ny, options_.moments, o.separable(Block::Y));
    z_ = lambda_ = Adam<T>(o.nz, options_.moments, o.separable(Block::Z));
  }

  [[nodiscard]] Index theta_steps() const { return options_.theta_steps; }

  void move_theta(GaffaState<T>& s, Ref<T> gradient) {
    gradient += (s.theta - s.y()) * (1 / s.gamma1);
    theta_.step(s.theta, gradient, options_.theta_rate * decay(s.iteration));
  }

  void move_lambda(GaffaState<T>& s, Ref<T> gradient) {
    gradient = (s.lambda - s.z()).cwiseQuotient(s.gamma2) - gradient;
    lambda_.step(s.lambda, gradient, options_.theta_rate * decay(s.iteration));
  }

  void move(const Oracle<T>& o, GaffaState<T>& s) {
    const T factor = decay(s.iteration - 1);  // The loop has counted this iteration already.
    s.point = s.previous;
    x_.step(o.x(s.point), o.x(s.direction), options_.x_rate * factor);
    y_.step(o.y(s.point), o.y(s.direction), options_.y_rate * factor);
    z_.step(o.z(s.point), o.z(s.direction), options_.z_rate * factor);
    o.project_point(s.point);
  }

 private:
  [[nodiscard]] T decay(Index iteration) const {
    if (!options_.decay) return 1;
    const double factor = options_.decay(iteration);
    detail::require(factor >= 0 && std::isfinite(factor),
                    "decay must be finite and not negative, but is ", factor, " at iteration ",
                    iteration);
    return static_cast<T>(factor);
  }

  AdamOptions<T> options_{};
  Adam<T> x_, y_, z_, theta_, lambda_;
};

}  // namespace bilevel

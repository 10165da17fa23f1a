#pragma once

#include "bilevel/core/checks.hpp"
#include "bilevel/gaffa/state.hpp"

namespace bilevel {

/// The paper's step rule: constant steps, all chosen by the user.
struct FixedStep {
  double alpha = 1e-3;  ///< The step of (x, y, z).
  double eta = 1e-2;    ///< The step of theta, and of lambda in a minimax problem.
  double gamma1 = 1;
  double gamma2 = 0.1;
  double z_alpha = 0;  ///< A step of its own for z; 0 means alpha.

  template <Real T>
  void start(const Oracle<T>& /*oracle*/, GaffaState<T>& state) const {
    detail::require_positive("alpha", alpha);
    detail::require_positive("eta", eta);
    detail::require_positive("gamma1", gamma1);
    detail::require_positive("gamma2", gamma2);
    detail::require_at_least("z_alpha", z_alpha, 0);
    state.gamma1 = state.x_metric = static_cast<T>(gamma1);
    state.gamma2.setConstant(static_cast<T>(gamma2));
    state.upper_stiffness.setConstant(static_cast<T>(gamma2));
  }

  template <Real T>
  void move_theta(GaffaState<T>& s, Ref<T> gradient) const {
    s.theta -= static_cast<T>(eta) * (gradient + (s.theta - s.y()) * (1 / s.gamma1));
  }

  template <Real T>
  void move_lambda(GaffaState<T>& s, Ref<T> gradient) const {
    s.lambda += static_cast<T>(eta) * (gradient - (s.lambda - s.z()).cwiseQuotient(s.gamma2));
  }

  template <Real T>
  void move(const Oracle<T>& o, GaffaState<T>& s) const {
    o.xy(s.point) = o.xy(s.previous) - static_cast<T>(alpha) * o.xy(s.direction);
    o.z(s.point) =
        o.z(s.previous) - static_cast<T>(z_alpha > 0 ? z_alpha : alpha) * o.z(s.direction);
    o.project_point(s.point);
  }
};

}  // namespace bilevel

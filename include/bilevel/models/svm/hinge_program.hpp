#pragma once

#include <algorithm>

#include "bilevel/convex/solver.hpp"
#include "bilevel/models/svm/ridge_weight.hpp"

namespace bilevel::detail {

/// The form that the lower level and iP-DCA's subproblem share. Over a matrix u with a column
/// (w_t, intercept) for each fold and a last one for the bounds, and over mu:
///
///     min  sum_t (training hinges + validation_weights_t validation hinges)
///          + sum_t,i ridge_i w_ti^2 / (2 mu) + the other terms of `mu`
///          + linear . u + 1/2 sum proximal (u - centre)^2
///
/// subject to |w_t| <= bounds and floor <= bounds <= limit.
template <Real T>
struct HingeProgram {
  Vector<T> ridge{}, floor{}, limit{}, validation_weights{};
  RidgeWeight<T> mu{};
  Matrix<T> linear{}, proximal{}, centre{};
};

enum class HingeMode {
  Fit,     ///< The training rows alone, under fixed bounds.
  Search,  ///< The validation rows too, and the bounds are variables.
};

template <Real T>
struct HingeRequest {
  /// The result solves the program exactly once margins and bounds are moved by this much.
  T tolerance = T(1e-8);
  T gap = 0;            ///< A duality gap that is good enough, if positive.
  Index max_steps = 0;  ///< 0 for the default.
  Deadline deadline{};
  int threads = 1;
};

template <Real T>
HingeRequest<T> hinge_request(const ConvexRequest<T>& request) {
  return {.tolerance = std::max(request.tolerance, 100'000 * machine_epsilon<T>),
          .max_steps = request.max_iterations,
          .deadline = request.deadline};
}

}  // namespace bilevel::detail

#pragma once

#include <optional>

#include "bilevel/core/checks.hpp"
#include "bilevel/core/monitor.hpp"
#include "bilevel/core/result.hpp"

namespace bilevel {

/// When a back end may stop on a subproblem: a bound on dist(0, subdifferential + normal cone).
enum class Inexactness {
  Exact,       ///< Only at `inner_tolerance`.
  Summable,    ///< Condition 1: a square-summable sequence.
  StepLength,  ///< Condition 2: rho / sqrt(2) times the last step's length.
};

enum class Stopping {
  Certificate,       ///< Go on until the certificate passes.
  StepAndViolation,  ///< The slides' test: max{step, violation} < tolerance.
};

/// The penalty, the proximal weight and epsilon refer to the objective, the DC constraint and the
/// variables each divided by its scale. Scales that are not given are measured near the iterate.
template <Real T = double>
struct IpDcaOptions {
  T tolerance = default_tolerance<T>;
  Index max_iterations = 5000;
  double time_limit = infinity<double>;
  Callbacks<T> callbacks{};

  T penalty = 1;  ///< The first beta. A raise makes it penalty_growth * beta + penalty_step.
  T penalty_growth = 10;
  T penalty_step = 0;
  /// A raise may wait this many steps for the extrapolation to see the iterates arrive.
  Index patience = 50;
  T max_penalty = std::same_as<T, float> ? T(1e5) : T(1e10);
  T proximal_weight = T(1e-2);  ///< rho.
  T epsilon = T(1e-2);          ///< The first relaxation of the constraint f - V <= 0.
  T epsilon_decay = 0;          ///< Its factor whenever the iterates settle; 1 keeps it.
  /// Adds convexification / 2 |x|^2 to f, which changes no lower-level solution.
  T convexification = 0;

  Inexactness inexactness = Inexactness::StepLength;
  T inner_tolerance = 0;  ///< Asked of the back ends; 0 derives it from `tolerance`.
  bool extrapolate = true;
  Index memory = 5;  ///< The past steps that extrapolation fits; with 0 it is momentum alone.
  Stopping stopping = Stopping::Certificate;
  /// Finishes a smooth bilevel program by Newton's method on its optimality conditions.
  bool refine = true;
  /// Then searches the other smooth pieces of a small one for a better local solution.
  bool escape = true;

  std::optional<T> objective_scale{};
  std::optional<T> constraint_scale{};
  std::optional<T> length_scale{};
  bool relative_step = true;  ///< Tests divide the step by sqrt(1 + |z|^2).
  Vector<T> metric{};         ///< The diagonal of the proximal term's norm; empty to measure it.

  /// The algorithm as the slides give it, unscaled and without extrapolation. Their SVM runs also
  /// set `constraint_scale` to a fold's training size.
  static IpDcaOptions slides(T relaxation, T stop_at) {
    return {.tolerance = stop_at,
            .penalty_growth = 1,
            .penalty_step = 5,
            .epsilon = relaxation,
            .epsilon_decay = 1,
            .inner_tolerance = default_tolerance<T> / 100,
            .extrapolate = false,
            .stopping = Stopping::StepAndViolation,
            .refine = false,
            .objective_scale = T(1),
            .constraint_scale = T(1),
            .length_scale = T(1)};
  }
};

namespace detail {

template <Real T>
void check_options(const IpDcaOptions<T>& options) {
  const auto require_finite_from = [](const char* name, T value, T least) {
    require(value >= least && std::isfinite(value), name, " must be finite and at least ", least,
            ", but is ", value);
  };
  check_limits(options);
  require_positive("penalty", options.penalty);
  require_finite_from("penalty_growth", options.penalty_growth, 1);
  require_finite_from("penalty_step", options.penalty_step, 0);
  require_at_least("patience", static_cast<double>(options.patience), 0);
  require_at_least("max_penalty", options.max_penalty, options.penalty);
  require_finite_from("proximal_weight", options.proximal_weight, 0);
  require_finite_from("epsilon", options.epsilon, 0);
  require(options.epsilon_decay >= 0 && options.epsilon_decay <= 1,
          "epsilon_decay must be in [0, 1], but is ", options.epsilon_decay);
  require_finite_from("convexification", options.convexification, 0);
  require_finite_from("inner_tolerance", options.inner_tolerance, 0);
  require(options.memory >= 0 && options.memory <= 100, "memory must be in [0, 100], but is ",
          options.memory);
  require_positive("objective_scale", options.objective_scale.value_or(1));
  require_positive("constraint_scale", options.constraint_scale.value_or(1));
  require_positive("length_scale", options.length_scale.value_or(1));
  for (const T entry : options.metric) require_positive("every entry of metric", entry);
}

}  // namespace detail
}  // namespace bilevel

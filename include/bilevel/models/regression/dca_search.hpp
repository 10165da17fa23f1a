#pragma once

#include <limits>

#include "bilevel/dca/ip_dca.hpp"
#include "bilevel/models/regression/search.hpp"

namespace bilevel::detail {

/// iP-DCA's settings for a regression. The subproblem then is a penalised fit on the training rows
/// plus the validation rows at weight 1 / penalty. That fit is convex enough without a proximal
/// term; and with epsilon = 0 the linearised constraint is never negative, so max{., 0} drops out.
/// The loop's own stopping test, which depends on the data's units, gives way to `follow_dca`.
template <Real T>
IpDcaOptions<T> regression_dca_options(T penalty) {
  return {.tolerance = std::numeric_limits<T>::min(),
          .max_iterations = std::numeric_limits<Index>::max(),
          .penalty = penalty,
          .penalty_growth = 1,
          .proximal_weight = 0,
          .epsilon = 0,
          .stopping = Stopping::StepAndViolation,
          .objective_scale = T(1),
          .constraint_scale = T(1),
          .length_scale = T(1)};
}

/// Steps a started IpDca until `horizon` more steps like the last would lower F + penalty (f - V)
/// by less than the tolerance. A plain step goes about 1 / penalty of the way to the minimum. The
/// status is Stalled once `patience` steps in a row have brought no better refit.
template <Real T, class Solver>
Status follow_dca(Search<T>& search, Solver& solver, T tolerance, T horizon, Index patience) {
  const T penalty = solver.options().penalty;
  Settling<T> settling(tolerance);
  T merit = search.best().error;
  for (Index idle = 0; idle < patience;) {
    const T best = search.best().error;
    const bool going = solver.step();
    const Status end = solver.result().status;
    // The loop itself ends, as stalled, once steps change nothing.
    if (!going) return end == Status::Stalled ? Status::Converged : end;
    const T next = solver.value() + penalty * solver.violation();
    if (next != merit) settling.record(horizon * (merit - next) / next);
    merit = next;
    if (const auto stop = search.advance(settling, solver.violation() / merit, penalty))
      return *stop;
    idle = search.best().error < best ? 0 : idle + 1;
  }
  return Status::Stalled;
}

}  // namespace bilevel::detail

#pragma once

#include "bilevel/stages/reply_plans.hpp"
#include "bilevel/stages/weight_descent.hpp"

namespace bilevel::detail {

/// For a follower with a NormPenalty. `rough` says that F has kinks or there are upper rows.
/// The tracker must outlive the plan's run.
template <Real T>
Plan<T> regularised_plan(const Layout& o, NormTracker<T>* tracker, bool rough, bool warm) {
  require(!rough || o.nx <= thresholds.kinked_leader,
          "with a regulariser and upper rows or a nonsmooth F, x may have ",
          thresholds.kinked_leader, " entries, but has ", o.nx);
  if (rough) return reply_plan(kink_descent<T>(tracker), false);
  const auto descend = [tracker, cold = !warm](Run<T>& run, const Candidate<T>& from) mutable {
    WeightDescent<T>(run, *tracker)
        .go(blas::copy_of(run.oracle().x(from.point)), std::exchange(cold, false));
  };
  return reply_plan<T>({"weight descent", descend}, false);
}

/// The oracle of a regularised problem without its penalty. The problem must outlive it.
template <class P>
struct SmoothPart {
  static auto strip(const P& problem) {
    return problem.with_lower_objective(std::cref(problem.lower_objective().unregularised()));
  }

  SmoothPart(const P& problem, const Layout& sizes) : oracle(strip(problem)) {
    oracle.resize(sizes.nx, sizes.ny);
  }

  ProblemOracle<decltype(strip(std::declval<const P&>()))> oracle;
};

/// `smooth` is the oracle of the problem without the penalty.
template <Real T>
Result<T> run_regularised(const Oracle<T>& o, const Oracle<T>& smooth,
                          const NormPenalty<T>& penalty, Vector<T> point, bool warm, bool rough,
                          const SolveOptions<T>& options, const Plan<T>& last_steps) {
  o.project_point(point);
  NormTracker<T> tracker(smooth, penalty, point);
  return run_replies<T>(o, tracker, regularised_plan(o, &tracker, rough, warm).then(last_steps),
                        std::move(point), warm, true, options, {});
}

}  // namespace bilevel::detail

#pragma once

#include <utility>

#include "bilevel/gaffa/adaptive_step.hpp"
#include "bilevel/gaffa/run.hpp"
#include "bilevel/gaffa/schedules.hpp"
#include "bilevel/refine/multistart.hpp"
#include "bilevel/refine/piece_search.hpp"

namespace bilevel::detail {

template <Real T>
using DefaultLoop = GaffaLoop<T, AdaptiveStep<T>, StagedPenalty>;

/// BiC-GAFFA with its default policies.
template <Real T>
Result<T> run_gaffa(const Oracle<T>& o, Vector<T> point, T penalty,
                    const BicGaffaOptions<T>& options, const Monitor<T>& monitor) {
  using Run = GaffaRun<T, DefaultLoop<T>>;
  DefaultLoop<T> loop{AdaptiveStep<T>(), StagedPenalty()};
  loop.start(o, std::move(point), penalty, Run::goal(options.tolerance));
  return Run(o, loop, options, monitor).solve();
}

/// Replaces a result by a better local solution, if the search over pieces finds one. It also
/// restores feasibility where the run has stalled without it.
template <Real T>
void escape(const Oracle<T>& o, T tolerance, const Deadline& deadline, Result<T>& result) {
  const Vector<T> point = o.point_of(result);
  if (!all_finite(point) || !has_pairs(o)) return;
  PieceSearch<T> search(o, point, tolerance, deadline);
  if (result.converged()) search.set_best(result);
  search.escape(point);
  if (!search.best().converged()) {
    if (search.unbounded()) result.end_with(Status::Diverged);
    return;
  }
  const Index iterations = result.iterations;
  const T penalty = result.penalty;
  result = search.best();
  result.iterations = iterations;
  result.penalty = penalty;
}

/// A cheap look at a start: a few steps of the loop, and a lower-level solve where they end.
template <Real T>
class Screen {
 public:
  Screen(const Oracle<T>& oracle, Deadline deadline)
      : o_(oracle), certifier_(oracle, std::sqrt(default_tolerance<T>) * 10, deadline) {}

  Screened<T> operator()(Vector<T> start) {
    loop_.start(o_, std::move(start), 0, 0);
    const int steps = is_small(o_) ? 10 : 100;
    for (int k = 0; k < steps && loop_.step(o_); ++k) {
    }
    Screened<T> screened{.point = loop_.state().point};
    if (!certifier_.resolve(screened.point)) return screened;
    const T value = o_.upper_value(screened.point);
    if (!std::isfinite(value)) return screened;
    screened.upper_value = value;
    screened.violation = certifier_.upper_violation(screened.point);
    return screened;
  }

 private:
  const Oracle<T>& o_;
  DefaultLoop<T> loop_{AdaptiveStep<T>(), StagedPenalty()};
  Certifier<T> certifier_;
};

}  // namespace bilevel::detail

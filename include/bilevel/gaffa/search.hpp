#pragma once

#include <limits>
#include <utility>

#include "bilevel/gaffa/adaptive_step.hpp"
#include "bilevel/gaffa/run.hpp"
#include "bilevel/gaffa/schedules.hpp"
#include "bilevel/refine/multistart.hpp"

namespace bilevel::detail {

template <Real T>
using DefaultLoop = GaffaLoop<T, AdaptiveStep<T>, StagedPenalty>;

/// Marks a start as warm without raising the first penalty.
template <Real T>
inline constexpr T warm_penalty = std::numeric_limits<T>::min();

/// BiC-GAFFA with its default policies. A positive penalty makes it a warm start.
template <Real T>
Result<T> run_gaffa(const Oracle<T>& o, Vector<T> point, T penalty,
                    const BicGaffaOptions<T>& options, const Monitor<T>& monitor) {
  using Run = GaffaRun<T, DefaultLoop<T>>;
  DefaultLoop<T> loop{AdaptiveStep<T>(), StagedPenalty()};
  loop.start(o, std::move(point), penalty, Run::goal(options.tolerance));
  return Run(o, loop, options, monitor).solve(penalty > 0);
}

/// A cheap look at a start: a few steps of the loop, and a lower-level solve where they end.
template <Real T>
class Screen {
 public:
  Screen(const Oracle<T>& oracle, Deadline deadline)
      : o_(oracle), certifier_(oracle, std::sqrt(default_tolerance<T>) * 10, deadline) {}

  /// Starts take turns: the usual first penalty lets F choose the region, a large one stays near
  /// the start, and with no steps at all x is the start's own.
  Screened<T> operator()(Vector<T> start, Index number) {
    loop_.start(o_, std::move(start), 0, 0);
    if (number % 3 == 1) loop_.raise_penalty_to(100 * loop_.state().penalty);
    const int steps = number % 3 == 2 ? 0 : is_small(o_) ? 10 : 100;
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

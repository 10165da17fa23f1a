#pragma once

#include <algorithm>
#include <utility>

#include "bilevel/driver/run.hpp"

namespace bilevel::detail {

/// The bookkeeping of a descent that stands in for the loop. Its points are not solved exactly, and
/// only one that has been judged can be the answer at a time limit. So each is judged once the time
/// left is about what that takes, and a few before, where that costs little of the whole.
template <Real T>
class Checkpoints {
 public:
  /// Both must outlive it. The solver is the descent's own, which need not begin from nothing.
  Checkpoints(Run<T>& run, LowerSolver<T>& solver) : run_(run), solver_(solver) {}

  void note_step(const Vector<T>& point, T stationarity) {
    const double now = run_.monitor().seconds();
    step_ = (step_ + now - std::exchange(clock_, now)) / 2;
    ++run_.stage_iterations;
    is_judged_ = false;
    run_.show(point, 0, stationarity);
    const double cost = std::max(3 * step_, judging_);
    const bool due = now > next_ && cost < limit_ / 6;
    if (due) next_ = 2 * now;
    if ((due || now + cost > limit_) && !run_.interruption()) judge(point);
  }

  /// Gives a point its F, unless it has one or that would overrun the limit by more than a
  /// twentieth. A first answer may take longer.
  void judge(const Vector<T>& point) {
    const bool first = !run_.feasible().feasible();
    const Deadline deadline(run_.monitor().deadline().remaining() +
                            std::max(limit_ / 20, first ? 0.5 : 0));
    if (std::exchange(is_judged_, true) || (!first && deadline.remaining() < judging_)) return;
    run_.keep(Certifier<T>(run_.oracle(), solver_, run_.tolerance(), deadline).judge({point}));
    judging_ = deadline.elapsed();
    clock_ += judging_;
  }

 private:
  Run<T>& run_;
  LowerSolver<T>& solver_;
  double clock_ = run_.monitor().seconds();
  double limit_ = clock_ + run_.monitor().deadline().remaining();
  double next_ = limit_ / 8;
  double step_ = 0, judging_ = 0;  // the seconds that each has lately taken
  bool is_judged_ = false;
};

}  // namespace bilevel::detail

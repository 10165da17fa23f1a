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
    const bool due = now > next_ && cost < limit_ / 10;
    if (due) next_ = 2 * now;
    if ((due || now + cost > limit_) && !run_.interruption()) judge(point);
  }

  /// Gives a point its F, unless it has one. That may overrun the limit by a tenth, or by more for
  /// a first answer.
  void judge(const Vector<T>& point) {
    if (std::exchange(is_judged_, true)) return;
    const double overrun = std::max(limit_ / 10, run_.feasible().feasible() ? 0 : 0.5);
    const Deadline deadline(run_.monitor().deadline().remaining() + overrun);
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

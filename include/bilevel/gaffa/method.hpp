#pragma once

#include "bilevel/driver/method.hpp"
#include "bilevel/gaffa/loop.hpp"

namespace bilevel::detail {

/// BiC-GAFFA's loop as a Method: it reads the events off the loop's measures.
template <Real T, class Loop>
class GaffaMethod : public Method<T> {
 public:
  /// The loop must outlive it. Without `hands_over`, nobody answers Slow or Close.
  GaffaMethod(Loop& loop, bool hands_over) : loop_(loop), hands_over_(hands_over) {}

  /// The infeasibility at which the penalty stops rising.
  static T goal(T tolerance) { return Certifier<T>::nearness(tolerance) / 10; }

  void start(Run<T>& run, Vector<T> point, T penalty) {
    loop_.start(run.oracle(), std::move(point), penalty, goal(run.tolerance()));
    since_start_ = {};
    put_off_.reset();
  }

  /// The same, but the problem is only measured once a step is due: a stage may finish first.
  void start_when_needed(Vector<T> point, T penalty) {
    iterate_.point = std::move(point);
    put_off_ = penalty;
  }

  void restart(Run<T>& run, Vector<T> point, bool warm) override {
    earlier_ += iteration();
    start(run, std::move(point), warm ? penalty() : 0);
  }

  Event advance(Run<T>& run) override {
    if (put_off_) start(run, iterate_.point, *put_off_);
    run.follower.gap_weights = Loop::staged ? &loop_.state() : nullptr;
    const bool measured = iteration() % Loop::measure_interval == 0;
    if (!loop_.step(run.oracle(), measured || run.monitor().is_watched())) return Event::Failed;
    if (Loop::staged && hands_over_ && !run.traits().dense &&
        iteration() == Loop::measure_interval && earlier_ == 0)
      loop_.break_symmetry(run.oracle(), run.oracle().x(run.start()));
    if (!measured) return Event::None;
    auto& s = since_start_;
    const GaffaMeasures<T>& m = loop_.measures();
    s.new_stage = std::exchange(s.stages, loop_.stages()) != loop_.stages();
    // Where F's gradient vanishes the penalty leaves no error, and the loop needs no help.
    const bool exact = m.stationarity <= run.tolerance() / 2 && m.infeasibility <= run.tolerance();
    if (!hands_over_ || exact || is_spent()) return stopping_test(run);
    const bool close = m.infeasibility <= T(0.1);
    const Index patience =
        run.traits().dense ? thresholds.small_patience : thresholds.large_patience;
    // Near steep bounds the loop's steps do not hold.
    const bool slow =
        iteration() >= patience << (2 * s.handovers) || (run.traits().steep && s.handovers == 0);
    if (!slow && !(s.new_stage && close)) return stopping_test(run);
    ++s.handovers;
    return slow ? Event::Slow : Event::Close;
  }

  Event resume(Run<T>& run, Event answered) override {
    if (answered == Event::Slow) return Event::Close;
    if (answered == Event::Close) return stopping_test(run);
    since_start_.next_test = iteration() + iteration() / 4 + 8;
    return ++since_start_.refusals > 12 ? Event::Failed : Event::None;
  }

  Event run_out() override { return since_start_.handovers > 0 ? Event::Failed : Event::None; }

  const Candidate<T>& iterate(Run<T>& /*run*/) override {
    if (put_off_) return iterate_;
    iterate_.point = loop_.state().point;
    return iterate_;
  }

  /// The measures belong to the point before the last move.
  void propose(Run<T>& run) override {
    run.offer({loop_.state().previous, loop_.measures().residual});
  }

  [[nodiscard]] Status failure() const override {
    return loop_.failure().value_or(Status::Stalled);
  }
  [[nodiscard]] typename Method<T>::Standing standing() const override {
    return {earlier_ + iteration(),
            penalty(),
            loop_.measures().infeasibility,
            loop_.measures().stationarity,
            true,
            {},
            !Loop::retreats};
  }
  LowerSolver<T>& lower_solver() override { return lower_; }

 protected:
  Loop& loop_;

 private:
  [[nodiscard]] Index iteration() const { return loop_.state().iteration; }

  [[nodiscard]] T penalty() const { return put_off_.value_or(loop_.state().penalty); }

  [[nodiscard]] bool is_spent() const { return since_start_.handovers >= thresholds.handovers; }

  [[nodiscard]] Event stopping_test(const Run<T>& run) const {
    const GaffaMeasures<T>& m = loop_.measures();
    if (m.stationarity <= run.tolerance() / 2 && m.infeasibility <= goal(run.tolerance()) &&
        iteration() >= since_start_.next_test) {
      return Event::Settled;
    }
    const bool hopeless = since_start_.new_stage && is_spent() && m.infeasibility > T(1e-2);
    return loop_.stages() > (hopeless ? 4 : 30) ? Event::Failed : Event::None;
  }

  bool hands_over_;
  std::optional<T> put_off_;  // the penalty of a start that is still to be made
  Index earlier_ = 0;         // the iterations in other units
  struct {
    Index next_test = 0;
    int stages = 0, handovers = 0, refusals = 0;
    bool new_stage = false;
  } since_start_;
  Candidate<T> iterate_;
  SmoothLowerSolver<T> lower_;
};

/// The same on minibatches. Noisy directions cannot tell when to stop, so a limit or a callback
/// does.
template <class P, class Loop, class T = typename P::Scalar>
class MinibatchMethod final : public GaffaMethod<T, Loop> {
 public:
  /// All three must outlive it.
  MinibatchMethod(Loop& loop, P& problem, Random& random)
      : GaffaMethod<T, Loop>(loop, false), problem_(problem), random_(random) {}

  Event advance(Run<T>& run) override {
    problem_.draw_batch(random_);
    return this->loop_.step(run.oracle(), run.monitor().is_watched()) ? Event::None : Event::Failed;
  }
  Event run_out() override { return Event::Failed; }
  bool use_all_rows() override {
    problem_.full_batch();
    return P::has_full_batch;
  }

 private:
  P& problem_;
  Random& random_;
};

}  // namespace bilevel::detail

#pragma once

#include <algorithm>
#include <vector>

#include "bilevel/driver/cause.hpp"
#include "bilevel/driver/diagnosis.hpp"
#include "bilevel/driver/ledger.hpp"

namespace bilevel::detail {

/// Runs a method and the stages of a plan, records them, and writes the result.
template <Real T>
class Driver {
 public:
  /// The oracle and the options must outlive it. The method starts from `start` too.
  template <class Options>
  Driver(const Oracle<T>& oracle, const Traits& traits, Plan<T> plan, Vector<T> start, bool warm,
         const Options& options)
      : run_(oracle, traits, std::move(start), options),
        plan_(std::move(plan)),
        done_(plan_.steps.size(), false),
        warm_(warm),
        time_limit_(options.time_limit),
        ledger_(oracle) {}

  /// One iteration of the method, and all that it sets off. False once the run has ended.
  bool step(Method<T>& method);

  Result<T> solve(Method<T>& method) {
    while (step(method)) {
    }
    return std::move(result_);
  }

  [[nodiscard]] const Result<T>& result() const { return result_; }
  [[nodiscard]] Run<T>& run() { return run_; }

 private:
  using Step = typename Plan<T>::Step;
  static constexpr int most_refutations = 50;
  /// What the certificate's tests may take, whatever their deadline.
  static constexpr double unstoppable_evaluations = 100;

  [[nodiscard]] bool stopped() const { return run_.audience_.stopped(); }
  [[nodiscard]] bool in_stage() const { return run_.audience_.in_stage; }

  Event advance(Method<T>& method) {
    if (in_stage() || ledger_.size() == 0) ledger_.begin(run_, plan_.method, false);
    const Index before = method.standing().iterations;
    if (const auto limit = run_.monitor().limit(before + run_.stage_iterations)) {
      failure_ = limit;
      const bool last_try = limit == Status::IterationLimit && method.run_out() != Event::None;
      return last_try ? Event::Failed : end(method, *limit);
    }
    const Event event = method.advance(run_);
    run_.settle_doubts();
    if (run_.monitor().is_watched() && method.standing().iterations > before)
      ledger_.show(run_, method);
    if (stopped()) return end(method, Status::Stopped);
    // The start is judged while there is time, so that only one solve is left for the end.
    if (time_limit_ < infinity<double> && run_.monitor().seconds() > time_limit_ / 10)
      judge_start(method);
    return event;
  }

  Event respond(Method<T>& method, Event event) {
    if (event == Event::Refused) return end(method, method.failure());
    if (event == Event::Failed && !failure_) failure_ = method.failure();
    if (event == Event::Certified && !run_.is_examined() && !run_.interruption())
      return examine(method);
    const int unit_changes = run_.unit_changes();
    for (std::size_t k = 0; k < plan_.steps.size() && !run_.interruption(); ++k) {
      const Step& step = plan_.steps[k];
      if (done_[k] || std::ranges::count(step.events, event) == 0) continue;
      if (step.escapes && run_.searched_globally && run_.certified()) continue;
      if (step.from == From::Beaten && !run_.beaten()) continue;
      if (step.from == From::Rivalled && !run_.follower.searching) continue;
      done_[k] = !step.repeats;
      follow(method, step, event);
      if (run_.fault.fault) return fail(method, run_.fault);
      if (run_.unit_changes() > unit_changes) return restart(method);
      if (run_.unbounded ||
          (run_.certified() && (event != Event::Certified || !run_.is_examined())))
        break;
    }
    if (run_.unbounded) {
      run_.examined_ = {};
      return end(method, Status::Diverged);
    }
    if (event == Event::Settled && !run_.certified() && !run_.interruption()) {
      note(event);
      record("certificate", method, [&] {
        run_.proposer_ = plan_.method;
        method.propose(run_);
      });
    }
    if (const auto status = run_.interruption()) return end(method, *status);
    if (run_.certified()) {
      return event == Event::Certified && run_.is_examined() ? end(method, Status::Converged)
                                                             : Event::Certified;
    }
    if (event == Event::Refuted) {
      // The loop knows nothing of better replies, and would only come back to a worse one.
      if (outbid_ > (failure_ ? 0 : 1)) {
        if (!failure_) failure_ = Status::LowerNotConvex;
        return Event::Failed;
      }
      failure_.reset();
      method.restart(run_, std::move(lead_), true);
      return Event::None;
    }
    if (event == Event::Failed) return end(method, *failure_);
    if (event == Event::Start || event == Event::Warm) return Event::None;
    event = method.resume(run_, event);
    run_.settle_doubts();
    return event;
  }

  Event examine(Method<T>& method) {
    Finding<T> finding;
    record("certificate", method, [&] { finding = run_.examine(plan_.tests); });
    if (!finding.refutes()) {
      if (run_.is_examined()) ledger_.set_outcome("passed");
      return Event::Certified;
    }
    ledger_.set_outcome(finding.fault ? to_string(*finding.fault) : "refuted");
    // Another x may yet give the follower a minimum.
    if (finding.fault == Status::LowerUnbounded && ++refutations_ <= most_refutations) {
      failure_ = finding.fault;
      return run_.certified() ? Event::Certified : Event::Failed;
    }
    if (finding.fault) return fail(method, finding);
    if (++refutations_ > most_refutations) return end(method, Status::Stalled);
    lead_ = std::move(finding.better);
    outbid_ = finding.for_follower ? outbid_ + 1 : 0;
    return Event::Refuted;
  }

  Event fail(Method<T>& method, const Finding<T>& cause) {
    run_.examined_ = {};
    run_.unbounded = cause.fault == Status::Diverged;
    return end(method, *cause.fault, cause);
  }

  void follow(Method<T>& method, const Step& step, Event event) {
    note(event);
    if (event == Event::Slow || event == Event::Close || event == Event::Failed)
      judge_start(method);
    Candidate<T> from;
    if (step.from == From::Start) {
      from.point = run_.start();
    } else if (step.from == From::Beaten) {
      from.point = run_.feasible().point;
    } else if (step.from != From::Iterate && run_.certified()) {
      from.point = run_.solution().point;
    } else if (event == Event::Refuted) {
      from.point = lead_;
    } else {
      from = method.iterate(run_);
    }
    record(step.stage.name, method, [&] { step.stage.run(run_, from); });
  }

  void judge_start(Method<T>& method) {
    if (run_.interruption() || run_.start_judged_ || !method.use_all_rows()) return;
    record("start", method, [&] { run_.judge_start(run_.certifier(run_.tolerance())); });
  }

  /// In the run's new units: from the solution in the old ones, if there was one.
  Event restart(Method<T>& method) {
    std::fill(done_.begin(), done_.end(), false);
    failure_.reset();
    method.adopt_units(run_);
    run_.settle_doubts();
    if (run_.certified()) return Event::Certified;
    const bool warm = run_.unjudged_.size() > 0;
    method.restart(run_, warm ? std::exchange(run_.unjudged_, {}) : run_.start(), warm);
    return warm ? Event::Warm : Event::None;
  }

  template <std::invocable Work>
  void record(std::string_view name, Method<T>& method, const Work& work) {
    ledger_.record(run_, name, method, work);
  }

  /// Gives the method's stretch its outcome.
  void note(Event event) {
    if (!in_stage() && ledger_.size() > 0) ledger_.set_outcome(to_string(event));
  }

  Event end(Method<T>& method, Status status, const Finding<T>& cause = {}) {
    ended_ = true;
    if (!in_stage()) ledger_.set_outcome(to_string(status));
    const auto standing = method.standing();
    Verdict<T> answer;
    if (run_.has_answer() && !stopped()) {
      answer = run_.answer();
    } else if (status == Status::TimeLimit && all_is_judged(standing.iterations)) {
      answer = run_.feasible();
      answer.status = status;
      answer.details.clear();
      const Deadline left(run_.monitor().deadline().remaining() + time_limit_ / 20);
      const auto evaluations = static_cast<double>(run_.own_oracle().evaluations);
      if (left.remaining() * evaluations > unstoppable_evaluations * run_.monitor().seconds())
        diagnose(run_, plan_.tests, left, answer.point, answer);
    } else if (method.use_all_rows()) {
      answer = salvage(method, status);
      if (cause.fault) {
        blame(cause, answer);
      } else {
        diagnose(run_, plan_.tests, grace(status), method.iterate(run_).point, answer);
      }
    } else {
      const bool failed = status == Status::Diverged || status == Status::NotFinite;
      answer = {.point = method.iterate(run_).point,
                .status = failed ? status : Status::NotCertified,
                .details = std::string(explain(failed ? Status::NotCertified : status)),
                .certificate = {.tolerance = run_.tolerance()},
                .found_by = plan_.method};
    }
    result_.stages = ledger_.close(run_);
    const Oracle<T>& o = run_.own_oracle();
    Vector<T> point = run_.to_own(std::move(answer.point));
    // The way back from another origin may round a point out of its sets.
    if (run_.units_have_origin()) {
      for (const Block block : primal_blocks(o)) o.project(block, o.part(point, block));
    }
    result_.x = blas::copy_of(o.x(point));
    result_.y = blas::copy_of(o.y(point));
    if (standing.has_multipliers)
      (o.minimax ? result_.z : result_.multipliers) = blas::copy_of(o.z(point));
    result_.upper_value = answer.upper_value;
    if (answer.upper_value >= run_.lower_bound) result_.lower_bound = run_.lower_bound;
    result_.certificate = answer.certificate;
    result_.found_by = answer.found_by;
    const bool stalled = answer.status == Status::Stalled && answer.details.empty();
    result_.end_with(answer.status, stalled ? standing.if_stalled : answer.details);
    result_.local_solutions = std::move(run_.local_solutions);
    result_.penalty = standing.penalty;
    result_.iterations = standing.iterations + run_.stage_iterations + run_.other_iterations;
    result_.seconds = run_.monitor().seconds();
    return Event::None;
  }

  /// A stage has had its own last point judged, and the loop has none that could be better.
  [[nodiscard]] bool all_is_judged(Index loop_steps) const {
    return run_.feasible().feasible() && run_.unjudged_.size() == 0 &&
           (loop_steps == 0 || run_.feasible().found_by == run_.audience_.stage);
  }

  /// The last solves get a bounded time of their own, which a callback may still cut short.
  Deadline grace(Status status) {
    const Deadline left(std::max({1.0, time_limit_ / 10, run_.monitor().deadline().remaining()}));
    return stopped() || status == Status::TimeLimit ? left : left.watched_by(&run_.audience_);
  }

  /// The best feasible point of a run without a solution, or else its last one, and why it ended.
  Verdict<T> salvage(Method<T>& method, Status status) {
    const bool late = status == Status::TimeLimit;
    const bool only_start = late && !run_.start_judged_ && !run_.feasible().feasible();
    const bool of_stage = run_.unjudged_.size() > 0;
    const std::string_view author = of_stage ? run_.proposer_ : plan_.method;
    const bool may_stop = !stopped() && !late;
    Certifier<T> certifier(run_.oracle(), run_.follower.solver(), run_.tolerance(), grace(status));
    if (!late && !run_.start_judged_) {
      ledger_.begin(run_, "start", true);
      if (may_stop) ledger_.show(run_, method);
      run_.judge_start(certifier);
      ledger_.set_outcome(run_.last().feasible() ? "feasible" : "no gain");
    }
    ledger_.begin(run_, only_start ? "start" : "certificate", true);
    if (may_stop) ledger_.show(run_, method);
    Vector<T> point = only_start ? run_.start()
                      : of_stage ? std::move(run_.unjudged_)
                                 : method.iterate(run_).point;
    Verdict<T> last = certifier.judge({point});
    if (last.status == Status::LowerInfeasible && !late && certifier.move_into_domain(point)) {
      last = certifier.judge({point});
    }
    last.found_by = only_start ? "start" : author;
    if (!only_start && !of_stage) last.certificate.stationarity = method.standing().stationarity;
    ledger_.set_outcome(last.feasible() ? "feasible" : "no gain");
    if (last.feasible()) run_.keep(last);

    const bool has_feasible = run_.feasible().feasible();
    // A penalty that rises for ever at an infeasible point ends in a limit, or an overflow.
    const bool spent = status == Status::IterationLimit && ledger_.size() > 3;
    name_the_cause(run_, certifier, {status, spent, method.standing().fixed_steps}, last);
    if (!has_feasible) return last;
    Verdict<T> best = run_.feasible();
    best.status = last.status;
    best.details = std::move(last.details);
    return best;
  }

  Run<T> run_;
  Plan<T> plan_;
  std::vector<bool> done_;
  Result<T> result_;
  std::optional<Status> failure_;
  Vector<T> lead_;  // the point that refuted the last solution
  int refutations_ = 0;
  int outbid_ = 0;  // how many of them in a row were by a better reply
  bool warm_, fresh_ = true, ended_ = false;
  double time_limit_;
  Ledger<T> ledger_;
};

template <Real T>
bool Driver<T>::step(Method<T>& method) {
  run_.follower.local = &method.lower_solver();
  Event event = Event::None;
  if (std::exchange(fresh_, false) && (warm_ || plan_.answers(Event::Start)) &&
      !run_.monitor().limit(0)) {
    event = warm_ ? Event::Warm : Event::Start;
  } else if (!ended_) {
    event = advance(method);
  }
  while (event != Event::None) event = respond(method, event);
  return !ended_;
}

BILEVEL_PRECOMPILED(class Driver<double>);

}  // namespace bilevel::detail

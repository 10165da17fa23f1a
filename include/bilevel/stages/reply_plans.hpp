#pragma once

#include <algorithm>
#include <optional>
#include <utility>

#include "bilevel/driver/driver.hpp"
#include "bilevel/forms/free_tracker.hpp"
#include "bilevel/forms/kinked_tracker.hpp"
#include "bilevel/stages/default_plan.hpp"
#include "bilevel/stages/kink_descent.hpp"
#include "bilevel/stages/seeded_starts.hpp"

/// The plans that need no joint convexity at a kink: each descends on F(x, y*(x)) itself.
namespace bilevel::detail {

/// Stands in for a loop where a stage does all the work.
template <Real T>
class NoLoop final : public Method<T> {
 public:
  /// The solver must outlive it.
  NoLoop(LowerSolver<T>& lower, Vector<T> point, bool has_multipliers)
      : lower_(lower), at_{std::move(point)}, has_multipliers_(has_multipliers) {}

  Event advance(Run<T>& /*run*/) override { return Event::Failed; }
  Event resume(Run<T>& /*run*/, Event /*answered*/) override { return Event::Failed; }
  void restart(Run<T>& /*run*/, Vector<T> point, bool /*warm*/) override { at_.point.swap(point); }
  const Candidate<T>& iterate(Run<T>& /*run*/) override { return at_; }
  void propose(Run<T>& /*run*/) override {}
  [[nodiscard]] Status failure() const override { return Status::Stalled; }
  [[nodiscard]] typename Method<T>::Standing standing() const override {
    return {.has_multipliers = has_multipliers_};
  }
  LowerSolver<T>& lower_solver() override { return lower_; }

 private:
  LowerSolver<T>& lower_;
  Candidate<T> at_;
  bool has_multipliers_;
};

/// `any_kinks` says that the stage copes with kinks in any functor.
template <Real T>
Plan<T> reply_plan(const Stage<T>& descent, bool any_kinks) {
  Plan<T> plan{.method = descent.name, .tests = {{"nearby x", test_nearby_values<T>}}};
  plan.each({Event::Start, Event::Warm, Event::Refuted}, descent);
  add_tests_of_assumptions(plan);
  if (any_kinks)
    std::erase_if(plan.tests, [](const Test<T>& test) { return test.name == "kinks"; });
  return plan;
}

/// The tracker must outlive the stage.
template <Real T>
Stage<T> kink_descent(Tracker<T>* tracker) {
  return {"descent over kinks", [tracker](Run<T>& run, const Candidate<T>& from) {
            KinkDescent<T>(run, *tracker).go(from.point);
          }};
}

/// Runs such a plan, in the time that an earlier run has left.
template <Real T>
Result<T> run_replies(const Oracle<T>& o, LowerSolver<T>& lower, Plan<T> plan, Vector<T> point,
                      bool warm, bool has_multipliers, SolveOptions<T> options,
                      const Result<T>& earlier) {
  options.time_limit = std::max(options.time_limit - earlier.seconds, 0.0);
  // The follower must be convex, and the certificate refuses one that is not.
  Driver<T> driver(o, traits_of(o, true), std::move(plan), std::move(point), warm, options);
  NoLoop<T> method(lower, driver.run().start(), has_multipliers);
  Result<T> result = driver.solve(method);
  if (result.status == Status::LowerNotJointlyConvex) {
    result.end_with(Status::LowerNotConvex,
                    "With its kinks rounded off and written into f, solve can search it.");
  }
  result.stages.insert(result.stages.begin(), earlier.stages.begin(), earlier.stages.end());
  result.seconds += earlier.seconds;
  return result;
}

/// Whether a run has failed in a way that kinks can explain.
template <Real T>
bool failed_at_kinks(const Result<T>& result, bool marked) {
  using enum Status;
  const Status s = result.status;
  if (s == IterationLimit) return result.message.find(explain(UnmarkedKink)) != std::string::npos;
  return s == UnmarkedKink || (marked && (s == LowerNotJointlyConvex || s == Stalled ||
                                          s == BackEndFailed || s == Diverged));
}

/// A smooth and free follower may be large under a kinked F. `smooth_follower` is a guess unless
/// the kinks were marked.
template <Real T>
bool has_free_follower(const Oracle<T>& o, bool smooth_follower) {
  const Traits t = traits_of(o);
  return smooth_follower && t.pieces && !t.pairs && t.nz == 0 && t.nx <= thresholds.kinked_leader &&
         t.ny > thresholds.tiny_size;
}

/// Begins, or goes on from an `earlier` run that failed at kinks, if the problem is small or its
/// follower is as above.
template <Real T>
Result<T> run_over_kinks(const Oracle<T>& o, Vector<T> point, bool smooth_follower,
                         const SolveOptions<T>& options, const Plan<T>& last_steps,
                         Result<T> earlier) {
  if (earlier.status == Status::UnmarkedKink ||
      (std::isfinite(earlier.upper_value) && earlier.status != Status::Diverged)) {
    blas::copy(o.x(point), earlier.x);
    blas::copy(o.y(point), earlier.y);
  }
  const auto attempt = [&](Tracker<T>& tracker, LowerSolver<T>& lower) {
    Result<T> result =
        run_replies<T>(o, lower, reply_plan(kink_descent(&tracker), true).then(last_steps), point,
                       false, false, options, earlier);
    // A failure says less than the earlier one did, unless that only blamed the method.
    if (result.status != Status::Stalled || earlier.stages.empty() ||
        earlier.status == Status::LowerNotJointlyConvex) {
      earlier = std::move(result);
    } else {
      earlier.stages = std::move(result.stages);
      earlier.seconds = result.seconds;
    }
    return earlier.status == Status::Converged || earlier.status == Status::Stopped ||
           earlier.status == Status::TimeLimit;
  };
  if (has_free_follower(o, smooth_follower && std::isfinite(earlier.upper_value))) {
    FreeTracker<T> tracker(o, point, {}, true);
    SmoothLowerSolver<T> lower;
    if (attempt(tracker, lower)) return earlier;
  }
  if (KinkedTracker<T>::suits(o)) {
    KinkedTracker<T> tracker(o, point);
    attempt(tracker, tracker);
  } else if (earlier.status == Status::LowerNotJointlyConvex) {
    earlier.message = text(
        "The lower level is not jointly convex in (x, y), as iP-DCA needs, and with ", o.nx, " + ",
        o.ny,
        " variables it is too large for a search over kinks of unknown shape. Give its norms "
        "to with_lower_regulariser as a NormPenalty, or round the kinks off and drop the mark.");
  }
  return earlier;
}

BILEVEL_PRECOMPILED(Result<double> run_replies(const Oracle<double>&, LowerSolver<double>&,
                                               Plan<double>, Vector<double>, bool, bool,
                                               SolveOptions<double>, const Result<double>&));
BILEVEL_PRECOMPILED(Result<double> run_over_kinks(const Oracle<double>&, Vector<double>, bool,
                                                  const SolveOptions<double>&, const Plan<double>&,
                                                  Result<double>));

}  // namespace bilevel::detail

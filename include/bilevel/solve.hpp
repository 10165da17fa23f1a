#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "bilevel/dca/ip_dca.hpp"
#include "bilevel/gaffa/bic_gaffa.hpp"
#include "bilevel/gaffa/screen.hpp"
#include "bilevel/stages/regularised_plan.hpp"
#include "bilevel/stages/seeded_starts.hpp"

namespace bilevel {
namespace detail {

/// BiC-GAFFA with its default policies, in the time that an earlier run has left.
template <Real T>
Result<T> run_gaffa(const Oracle<T>& o, Vector<T> point, std::optional<T> warm_penalty,
                    SolveOptions<T> options, bool escape, const Plan<T>& last_steps,
                    const Result<T>& earlier) {
  options.time_limit = std::max(options.time_limit - earlier.seconds, 0.0);
  const Traits traits = traits_of(o);
  Driver<T> driver(o, traits, default_plan<T>(traits).filtered(true, escape).then(last_steps),
                   std::move(point), warm_penalty.has_value(), options);
  DefaultLoop<T> loop{AdaptiveStep<T>(), StagedPenalty()};
  GaffaMethod<T, DefaultLoop<T>> method(loop, true);
  method.start_when_needed(driver.run().start(), warm_penalty.value_or(0));
  Result<T> result = driver.solve(method);
  result.stages.insert(result.stages.begin(), earlier.stages.begin(), earlier.stages.end());
  result.seconds += earlier.seconds;
  return result;
}

BILEVEL_PRECOMPILED(Result<double> run_gaffa(const Oracle<double>&, Vector<double>,
                                             std::optional<double>, SolveOptions<double>, bool,
                                             const Plan<double>&, const Result<double>&));

/// Runs the method that suits a problem, and then another if that one's assumptions have failed.
template <class P>
class ProblemRunner final : public Runner<typename P::Scalar> {
  using Held = std::reference_wrapper<const P>;
  using T = typename P::Scalar;
  static constexpr bool subtracts = requires { requires P::has_subtracted_objective; };
  static constexpr bool by_dca = P::nonsmooth || subtracts;

 public:
  /// The problem must outlive it.
  ProblemRunner(const P& problem, ConstRef<T> x0, ConstRef<T> y0, ConstRef<T> z0)
      : oracle_(std::cref(problem)),
        start(starting_point<ProblemOracle<Held>, T>(oracle_, x0, y0, z0)) {}

  [[nodiscard]] const Oracle<T>& oracle() const override { return oracle_; }

  /// The plan that `run` begins with. Its `basis` names those that may take over.
  [[nodiscard]] Plan<T> plan() const {
    if (begins_over_kinks()) return reply_plan(kink_descent<T>(nullptr), true);
    Plan<T> plan;
    if constexpr (RegularisedLowerLevel<P>) {
      plan = regularised_plan<T>(oracle_, nullptr, is_rough(), false);
    } else if constexpr (by_dca) {
      plan = IpDca<P>::plan(traits_of(oracle_, true));
      if (!P::nonsmooth) plan.basis = "  if the follower is not jointly convex: BiC-GAFFA's plan\n";
    } else {
      plan = default_plan<T>(traits_of(oracle_));
    }
    if (has_free_follower(oracle_, !NonsmoothLowerLevel<P>) || KinkedTracker<T>::suits(oracle_))
      plan.basis += "  if that fails at a kink: descent over kinks, from the best point\n";
    return plan;
  }

  /// The step that tries the seeded starts, if there are any. The options must outlive it.
  [[nodiscard]] Plan<T> seeded_starts(const SolveOptions<T>& options) const {
    Plan<T> steps;
    if (options.starts == 1) return steps;
    const auto search = [this, &options](Run<T>& run, const Candidate<T>& /*from*/) {
      if (std::exchange(searched_, true)) return;
      const Vector<T> given = run.to_own(run.start());
      const int threads =
          options.threads == 0 && !P::thread_safe ? 1 : thread_count(options.threads);
      SeededStarts<T>(run, options, threads, [&](const auto& work) {
        // Functors may have scratch space, which threads must not share.
        P own = oracle_.problem();  // NOLINT(performance-unnecessary-copy-initialization)
        ProblemRunner runner(own, oracle_.x(given), oracle_.y(given), oracle_.z(given));
        work(runner);
      }).search();
    };
    steps.once({Event::Certified, Event::Failed}, {"seeded starts", search}, From::Start);
    return steps;
  }

  Result<T> run(Vector<T> point, std::optional<T> warm_penalty, const SolveOptions<T>& options,
                bool escape, const Plan<T>& last_steps) {
    Result<T> first;
    if (!begins_over_kinks()) {
      if constexpr (RegularisedLowerLevel<P>) {
        const SmoothPart<P> smooth(oracle_.problem(), oracle_);
        first = run_regularised<T>(oracle_, smooth.oracle,
                                   oracle_.problem().lower_objective().penalty(), point,
                                   warm_penalty.has_value(), is_rough(), options, last_steps);
      } else {
        first = run_a_loop(point, warm_penalty, options, escape, last_steps);
      }
      if (!failed_at_kinks(first, P::nonsmooth)) return first;
    }
    return run_over_kinks<T>(oracle_, std::move(point), !NonsmoothLowerLevel<P>, options,
                             last_steps, std::move(first));
  }

  Result<T> solve(Vector<T> point, const SolveOptions<T>& options, bool escape) override {
    return run(std::move(point), T(0), options, escape, {});
  }

  Screened<T> screen(Vector<T> point, Index number, const SolveOptions<T>& options) override {
    if constexpr (P::nonsmooth) {
      SolveOptions<T> brief = options;
      brief.max_iterations = 3;
      const Result<T> result = run(point, std::nullopt, brief, false, {});
      if (!std::isfinite(result.upper_value)) return {.point = point};
      oracle_.x(point) = result.x;
      oracle_.y(point) = result.y;
      return {point, result.certificate.violation, result.upper_value};
    } else {
      if (!screen_) screen_.emplace(oracle_);
      return (*screen_)(std::move(point), number, options);
    }
  }

 private:
  /// F has kinks, or there are upper rows.
  [[nodiscard]] bool is_rough() const {
    return Nonsmooth<decltype(oracle_.problem().upper_objective())> ||
           Nonsmooth<decltype(oracle_.problem().subtracted_objective())> ||
           oracle_.upper_row_count > 0;
  }

  /// The weight descent needs a description of Y and no other kink, and iP-DCA constant weights.
  [[nodiscard]] bool begins_over_kinks() const {
    if constexpr (IsRegularised<decltype(oracle_.problem().lower_objective())>) {
      const bool begins = RegularisedLowerLevel<P>
                              ? !traits_of(oracle_).pieces
                              : !oracle_.problem().lower_objective().penalty().is_constant();
      if (begins) KinkedTracker<T>::require_suits(oracle_);
      return begins;
    }
    return false;
  }

  Result<T> run_a_loop(Vector<T> point, std::optional<T> warm_penalty,
                       const SolveOptions<T>& options, bool escape, const Plan<T>& last_steps) {
    Result<T> first;
    if constexpr (by_dca) {
      IpDca<P> solver(oracle_.problem(), {.tolerance = options.tolerance,
                                          .max_iterations = options.max_iterations,
                                          .time_limit = options.time_limit,
                                          .callbacks = options.callbacks,
                                          .escape = escape});
      solver.start({.x = oracle_.x(point), .y = oracle_.y(point), .multipliers = oracle_.z(point)},
                   warm_penalty, last_steps);
      first = solver.run();
      for (const StageRecord<T>& stage : first.stages) oracle_.evaluations += stage.evaluations;
    }
    if constexpr (!P::nonsmooth) {
      // Smooth functors need no joint convexity, so BiC-GAFFA takes over where it is missing.
      if (!by_dca || first.status == Status::LowerNotJointlyConvex) {
        return run_gaffa<T>(oracle_, std::move(point), warm_penalty, options, escape, last_steps,
                            first);
      }
    }
    return first;
  }

  ProblemOracle<Held> oracle_;
  std::optional<std::conditional_t<P::nonsmooth, Absent, Screen<T>>> screen_;
  mutable bool searched_ = false;

 public:
  Vector<T> start;
};

template <class P, Real T>
Result<T> solve(const P& problem, ConstRef<T> x0, ConstRef<T> y0, ConstRef<T> z0,
                std::optional<T> warm_penalty, const SolveOptions<T>& options) {
  check_limits(options);
  require_at_least("starts", static_cast<double>(options.starts), 1);
  require(options.starts <= 10'000, "starts must be at most 10000, but is ", options.starts);
  require_at_least("threads", options.threads, 0);
  static_assert(!P::minibatch,
                "With minibatch functors the run's length is yours to choose: use BicGaffa.");
  static_assert(!(P::minimax && P::nonsmooth), "A minimax problem needs smooth functors.");
  ProblemRunner<P> runner(problem, x0, y0, z0);
  Result<T> result = runner.run(std::move(runner.start), warm_penalty, options, true,
                                runner.seeded_starts(options));
  if (options.starts > 1 && result.converged()) {
    add_distinct<T>({result.x, result.y, result.z, result.upper_value}, options.tolerance,
                    result.local_solutions);
  }
  return result;
}

}  // namespace detail

/// What `solve` will run from this start. Print it with `<<`. z0 is for a minimax problem.
template <BilevelProblem P, class T = typename P::Scalar>
Plan<T> plan_for(const P& problem, std::type_identity_t<ConstRef<T>> x0,
                 std::type_identity_t<ConstRef<T>> y0,
                 std::type_identity_t<ConstRef<T>> z0 = Vector<T>()) {
  const detail::ProblemRunner<P> runner(problem, x0, y0, z0);
  Plan<T> plan = runner.plan();
  plan.basis += detail::describe_size(runner.oracle(), thresholds);
  return plan;
}

/// Solves a bilevel program from (x0, y0) with nothing to tune. `plan_for` shows what will run.
template <ConstrainedProblem P, class T = typename P::Scalar>
Result<T> solve(const P& problem, std::type_identity_t<ConstRef<T>> x0,
                std::type_identity_t<ConstRef<T>> y0,
                const std::type_identity_t<SolveOptions<T>>& options = {}) {
  return detail::solve<P, T>(problem, x0, y0, Vector<T>(), std::nullopt, options);
}

template <SaddleProblem P, class T = typename P::Scalar>
Result<T> solve(const P& problem, std::type_identity_t<ConstRef<T>> x0,
                std::type_identity_t<ConstRef<T>> y0, std::type_identity_t<ConstRef<T>> z0,
                const std::type_identity_t<SolveOptions<T>>& options = {}) {
  return detail::solve<P, T>(problem, x0, y0, z0, std::nullopt, options);
}

/// Goes on from an earlier result, perhaps of a neighbouring problem.
template <BilevelProblem P, class T = typename P::Scalar>
Result<T> solve(const P& problem, const Result<T>& warm,
                const std::type_identity_t<SolveOptions<T>>& options = {}) {
  return detail::solve<P, T>(problem, warm.x, warm.y, P::minimax ? warm.z : warm.multipliers,
                             warm.penalty, options);
}

}  // namespace bilevel

#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "bilevel/ext/scip/tree.hpp"
#include "bilevel/forms/read_model.hpp"
#include "bilevel/sets/box.hpp"
#include "bilevel/solve.hpp"

namespace bilevel::detail {

/// A local solve, SCIP's tree from its answer, and a certificate of any better point. Ours see the
/// whole numbers as fixed.
class GlobalRun {
 public:
  /// The oracle's X is `box`, which it changes. All three must outlive it.
  GlobalRun(const Oracle<double>& oracle, Box<>& box, const GlobalOptions& options)
      : o_(oracle),
        box_(box),
        options_(options),
        monitor_(options),
        lower_(box.lower()),
        upper_(box.upper()),
        whole_(static_cast<std::size_t>(oracle.nx), 0) {
    check_limits(options);
    require_positive("relative_gap", options.relative_gap);
    for (const Index j : options.integers) {
      require(j >= 0 && j < o_.nx, "integers holds ", j, ", but x has ", o_.nx, " entries");
      require(std::ceil(lower_[j]) <= upper_[j], "integers holds ", j, ", but x[", j,
              "] has no whole number between its bounds ", lower_[j], " and ", upper_[j]);
      lower_[j] = std::ceil(lower_[j]);
      upper_[j] = std::floor(upper_[j]);
      at(whole_, j) = 1;
    }
  }

  Result<double> solve(Vector<double> start) {
    Result<double> first = solve_locally(std::move(start), thresholds.incumbent_effort);
    ScipTree tree(options_, monitor_, o_.point_of(first));
    stages_ = first.stages;
    if (options_.integers.empty()) proved_ = first.lower_bound;
    if (first.status == Status::Stopped || first.status == Status::Diverged) {
      tree.status = first.status;
    } else if (first.converged() &&
               first.upper_value - proved_ <= allowance(first.upper_value, 0)) {
      tree.status = Status::Converged;
    } else {
      search(tree, first);
    }
    if (tree.status == Status::Diverged && first.status != Status::Diverged) seek_ray(tree, first);
    choose(tree, std::move(first));
    conclude(tree);
    best_.stages = std::move(stages_);
    best_.iterations = tree.nodes;
    best_.seconds = monitor_.seconds();
    return std::move(best_);
  }

 private:
  static constexpr std::string_view tree_name = "branch and bound";

  static bool is_feasible(const Result<double>& result) {
    return result.certificate.feasible() && std::isfinite(result.upper_value);
  }
  [[nodiscard]] double allowance(double value, double unit_of_f) const {
    return options_.relative_gap * std::max(std::abs(value), unit_of_f);
  }

  void set_box(const Vector<double>& lower, const Vector<double>& upper) {
    box_ = Box<>(lower, upper);
    o_.learnt.derivatives.reset();
  }

  void fix_whole_numbers(Vector<double>& point) {
    Vector<double> lower = lower_, upper = upper_;
    for (const Index j : options_.integers)
      point[j] = lower[j] = upper[j] = std::clamp(std::round(point[j]), lower_[j], upper_[j]) + 0.0;
    set_box(lower, upper);
  }

  /// Its callbacks show the time of the whole run.
  [[nodiscard]] SolveOptions<double> local_options(double seconds, bool watched) const {
    SolveOptions<double> local{.tolerance = options_.tolerance,
                               .time_limit = std::max(seconds, 0.0)};
    if (!watched || !monitor_.is_watched()) return local;
    local.callbacks.emplace_back([this](Progress<double> progress) {
      progress.seconds = monitor_.seconds();
      progress.lower_bound = proved_;
      return monitor_.stop_requested([&] { return progress; }) ? Control::Stop : Control::Continue;
    });
    return local;
  }

  [[nodiscard]] Result<double> drive(Plan<double> plan, const Vector<double>& start, bool warm,
                                     const SolveOptions<double>& options) const {
    Driver<double> driver(o_, traits_of(o_), std::move(plan), start, warm, options);
    DefaultLoop<double> loop{AdaptiveStep<double>(), StagedPenalty()};
    GaffaMethod<double, DefaultLoop<double>> method(loop, true);
    method.start_when_needed(driver.run().start(), 0);
    return driver.solve(method);
  }

  /// The default plan with a first step of its own, and nothing that only looks for a better point.
  [[nodiscard]] Plan<double> plan_with(Event event, Stage<double> stage, bool first) const {
    Plan<double> own{}, rest = default_plan<double>(traits_of(o_)).filtered(true, false);
    own.once({event}, std::move(stage), From::Start);
    rest.steps.insert(first ? rest.steps.begin() : rest.steps.end(), own.steps.front());
    return rest;
  }

  /// A brief form of `solve`, without the tests: only the last point needs them.
  Result<double> solve_locally(Vector<double> start, double effort) {
    fix_whole_numbers(start);
    const auto look = [=](Run<double>& run, const Candidate<double>& from) {
      if (run.traits().pairs && run.traits().size() <= thresholds.search_size)
        GlobalStage<double>(run).search(from.point, effort, false);
    };
    Plan<double> plan = plan_with(Event::Start, {"global search", look}, true);
    plan.tests.clear();
    for (auto& step : plan.steps) std::erase(step.events, Event::Certified);
    // The tree needs most of the time for its bound.
    SolveOptions<double> local = local_options(monitor_.deadline().remaining() / 4, true);
    local.max_iterations = 2 * thresholds.large_patience;
    return drive(std::move(plan), start, false, local);
  }

  void search(ScipTree& tree, const Result<double>& first) {
    const double began = monitor_.seconds();
    set_box(lower_, upper_);
    if (const auto model = ModelReader<double>(o_).read()) {
      LinearKkt<double> kkt(*model);
      kkt.add_duality_rows();
      is_linear_ = kkt.hessian.nonZeros() == 0;
      tree.search(kkt, whole_, is_feasible(first));
    } else {
      tree.status = Status::NotFinite;
    }
    proved_ = std::max(proved_, tree.lower_bound);
    stages_.push_back(
        {std::string(tree_name),
         tree.status == Status::Converged ? "complete" : std::string(to_string(tree.status)),
         monitor_.seconds() - began, 0,
         is_feasible(first) ? first.upper_value : not_a_number<double>});
  }

  /// Diverged needs a witness of our own, which may lie at the whole numbers of SCIP's ray.
  void seek_ray(const ScipTree& tree, Result<double>& first) {
    Vector<double> start = o_.point_of(first);
    for (const Index j : options_.integers) start[j] = tree.far_x[j];
    Result<double> there = solve_locally(std::move(start), 1);
    stages_.insert(stages_.end(), there.stages.begin(), there.stages.end());
    if (there.status == Status::Diverged) first = std::move(there);
  }

  /// Keeps the better of the two points that the certificate finds feasible. A complete search has
  /// it put to all the tests.
  void choose(const ScipTree& tree, Result<double> first) {
    const bool has_first = is_feasible(first);
    const double margin =
        allowance(has_first ? first.upper_value : tree.upper_value, tree.unit_of_f) / 4;
    const bool gains = std::isfinite(tree.upper_value) &&
                       !(has_first && first.upper_value <= tree.upper_value + margin);
    const bool goes_on = tree.status == Status::Converged || tree.status == Status::Diverged;
    best_ = std::move(first);
    if (best_.status == Status::Diverged || (!gains && !(goes_on && has_first))) return;
    Result<double> checked = certify(gains ? tree.point : o_.point_of(best_), goes_on);
    stages_.insert(stages_.end(), checked.stages.begin(), checked.stages.end());
    if (checked.found_by == "start" || checked.found_by == "best point")
      checked.found_by = gains ? std::string(tree_name) : best_.found_by;
    const bool holds = is_feasible(checked) && checked.upper_value <= best_.upper_value + margin;
    if (!has_first || holds || checked.status == Status::Diverged) {
      best_ = std::move(checked);
    } else {
      best_.end_with(checked.converged() ? Status::BackEndFailed : checked.status,
                     "The certificate does not confirm the best point of the search.");
    }
  }

  /// The default plan from a point. Under a linear objective that is a vertex, and the gap says how
  /// far F can still fall. Any other is only as exact as SCIP's cuts, so the finish comes first.
  Result<double> certify(Vector<double> point, bool goes_on) {
    fix_whole_numbers(point);
    const auto offer = [&](Run<double>& run, const Candidate<double>& from) {
      const Oracle<double>& o = run.oracle();
      const double scale = estimate_scales(o, from.point).upper * extent(o.xy(from.point));
      run.offer({.point = from.point,
                 .residual = std::max(o.upper_value(from.point) - proved_, 0.0) / scale,
                 .by_values = true});
    };
    // With no time, a run only has its start judged.
    return drive(plan_with(Event::Warm, {"best point", offer}, is_linear_), point, true,
                 local_options(goes_on ? monitor_.deadline().remaining() : 0, goes_on));
  }

  void conclude(const ScipTree& tree) {
    using enum Status;
    const bool feasible = is_feasible(best_);
    const bool refuted =
        feasible && best_.upper_value < proved_ - allowance(best_.upper_value, tree.unit_of_f);
    best_.lower_bound = refuted || best_.status == Diverged ? -infinity<double>
                        : feasible                          ? std::min(proved_, best_.upper_value)
                                                            : proved_;
    if (best_.status == Diverged && tree.status != Stopped) return;
    if (refuted) {
      best_.end_with(BackEndFailed, "SCIP's bound lies above F at a feasible point.");
    } else if (tree.status == Diverged) {
      best_.end_with(BackEndFailed,
                     "SCIP finds no bound on F, which may fall without end: give x and y bounds.");
    } else if (tree.status == UpperInfeasible) {
      const bool named = best_.status == LowerInfeasible || best_.status == LowerUnbounded;
      best_.end_with(named ? best_.status : UpperInfeasible,
                     "SCIP has proved that no x has a reply that is feasible at both levels.");
    } else if (tree.status != Converged) {
      best_.end_with(tree.status, tree.details);
    } else if (best_.converged() &&
               !(best_.gap() <= allowance(best_.upper_value, tree.unit_of_f))) {
      best_.end_with(BackEndFailed, "SCIP's best point is feasible only within SCIP's tolerances.");
    }
  }

  const Oracle<double>& o_;
  Box<>& box_;
  const GlobalOptions& options_;
  Monitor<double> monitor_;
  Vector<double> lower_, upper_;  // of x, with whole bounds for the whole numbers
  std::vector<char> whole_;
  Result<double> best_;
  std::vector<StageRecord<double>> stages_;
  double proved_ = -infinity<double>;
  bool is_linear_ = true;  // the objective of the tree, if there was one
};

}  // namespace bilevel::detail

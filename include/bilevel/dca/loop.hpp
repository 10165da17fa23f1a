#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>
#include <utility>

#include "bilevel/convex/back_ends.hpp"
#include "bilevel/core/monitor.hpp"
#include "bilevel/core/result.hpp"
#include "bilevel/dca/extrapolation.hpp"
#include "bilevel/dca/options.hpp"
#include "bilevel/dca/predictors.hpp"
#include "bilevel/dca/schedule.hpp"
#include "bilevel/dca/step_check.hpp"
#include "bilevel/dca/subproblem.hpp"

namespace bilevel::detail {

/// The loop of Dca and IpDca. A derived class says what is linearised, which back end solves the
/// subproblem, and what a certificate is.
template <Real T>
class DcLoop {
 public:
  DcLoop(const DcLoop&) = delete;
  DcLoop& operator=(const DcLoop&) = delete;
  virtual ~DcLoop() = default;

  /// One iteration, after `start`. False once the run has ended; `result()` then says how.
  bool step() {
    require(monitor_.has_value(), "step() needs a call of start() first");
    if (ended_) return false;
    if (const auto limit = monitor_->limit(iterations_)) return end(*limit);
    const bool probing = probe_.take();
    if (const auto failure = choose_centre_and_linearise()) return end(*failure);
    const auto failure = solve_inexactly();
    ++iterations_;
    if (failure && !survive(*failure)) return false;
    const bool accepted = !failure && accept_if_better(probing);
    if (monitor_->stop_requested([&] { return progress(); })) return end(Status::Stopped);
    if (!accepted && probing) return test_and_update(false);
    return !accepted || test_and_update(true);
  }

  /// The outcome once the run has ended.
  [[nodiscard]] const Result<T>& result() const { return result_; }
  [[nodiscard]] const IpDcaOptions<T>& options() const { return *options_; }
  [[nodiscard]] Index iterations() const { return iterations_; }
  /// The back end's iterations on all subproblems so far.
  [[nodiscard]] Index inner_iterations() const { return inner_iterations_; }
  /// The objective at the iterate.
  [[nodiscard]] T value() const { return current_.objective; }
  /// The slides' t: the linearised constraint's excess over epsilon, divided by its scale.
  [[nodiscard]] T violation() const { return schedule_.violation(); }
  /// The last step, as the stopping test sees it.
  [[nodiscard]] T step_length() const { return schedule_.step(); }

  /// Changes the diagonal of the proximal term's norm between two steps.
  void set_metric(ConstRef<T> metric) {
    require_size("metric", metric.size(), z_.size());
    for (const T entry : metric) require_positive("every entry of metric", entry);
    terms().metric = metric;
    root_metric_ = metric.cwiseSqrt();
    extrapolation_.change_metric();
  }

 protected:
  explicit DcLoop(IpDcaOptions<T> options)
      : options_(std::make_unique<const IpDcaOptions<T>>(std::move(options))) {
    check_options(*options_);
  }
  DcLoop(DcLoop&&) noexcept = default;
  DcLoop& operator=(DcLoop&&) noexcept = default;

  virtual ProximalSubproblem<T>& program() = 0;
  /// Writes the slopes and the constraint's value at the centre, or says why it cannot.
  virtual std::optional<Status> linearise() = 0;
  virtual void solve_subproblem(const ConvexRequest<T>& request, ConvexSolution<T>& solution) = 0;
  [[nodiscard]] virtual T objective(ConstRef<T> z) const = 0;
  /// The DC constraint's scale near the iterate, given the one measured for its linearisation.
  virtual T constraint_unit(T measured) = 0;
  [[nodiscard]] virtual Index x_size() const = 0;
  /// Compares the last answers of back ends that are not trusted with those of the default ones.
  /// `has_step` says that the iterate is the answer to the present subproblem.
  virtual bool back_ends_check_out(bool has_step) = 0;
  /// Fills the result's point, value and certificate. Returns the status that fits a run that ended
  /// with `reason`, which is Converged if the stopping test holds.
  virtual Status conclude(Status reason, Result<T>& result) = 0;
  /// May end the run before the penalty is raised. With Converged it has filled the result.
  virtual std::optional<Status> finish_early(Result<T>& /*result*/) { return std::nullopt; }

  void begin(Vector<T> z0) {
    const Index size = z0.size();
    monitor_.emplace(*options_);
    deadline_ = monitor_->deadline();
    result_ = {};
    iterations_ = inner_iterations_ = 0;
    ended_ = stage_tried_ = restoring_ = scheduled_ = moved_ = false;
    z_ = std::move(z0);
    terms() = {.centre = z_,
               .metric = {},
               .objective_slope = Vector<T>::Zero(size),
               .constraint_slope = Vector<T>::Zero(size)};
    program().project(z_);
    start_norm_ = 1 + max_abs(z_);
    extrapolation_.resize(size, options_->extrapolate ? options_->memory : 0);
    set_metric(options_->metric.size() > 0 ? options_->metric : Vector<T>::Ones(size));
    values_.resize(program().rows());
    solution_ = {};
    path_.clear();
    probe_ = {};
    current_ = {.objective = objective(z_), .correction = program().penalised() ? infinity<T> : 0};
    if (!std::isfinite(current_.objective)) end(Status::NotFinite);
  }

  Result<T> run() {
    while (step()) {
    }
    return result_;
  }

  /// True once the iterate is the solution of a subproblem.
  [[nodiscard]] bool has_moved() const { return moved_; }
  [[nodiscard]] const Vector<T>& iterate() const { return z_; }
  /// Where the iterates seem to head as the penalty grows without bound.
  const Vector<T>& limit_of_path() { return path_.predict(z_, terms().beta, infinity<T>); }
  [[nodiscard]] SubproblemTerms<T>& terms() { return program().terms(); }
  /// The objective's typical change near the iterate, whatever scale the options give.
  [[nodiscard]] T measured_unit() const { return scales_.objective * (1 + z_.norm()); }

  [[nodiscard]] ConvexRequest<T> exact_request() const {
    const T derived =
        std::max(options_->tolerance / (z_.size() <= 150 ? 10'000 : 100), 8 * machine_epsilon<T>);
    return {.tolerance = options_->inner_tolerance > 0 ? options_->inner_tolerance : derived,
            .deadline = deadline_};
  }

  /// The certificate's stationarity, once the subproblem is centred at the iterate.
  template <class Solver, class Subproblem>
  T stationarity(Solver& trusted, const Subproblem& subproblem) {
    return StepCheck<T>(trusted, subproblem, scaled_request(), z_, rounding())
        .stationarity(schedule_.beta());
  }

  /// Whether the iterate is as good on its subproblem as the inexactness condition asked.
  template <class Solver>
  bool step_checks_out(Solver trusted) {
    return StepCheck<T>(trusted, program(), scaled_request(), z_, rounding())
        .agrees(asked_residual_, options_->tolerance);
  }

 private:
  [[nodiscard]] ConvexRequest<T> scaled_request() const {
    ConvexRequest<T> request = exact_request();
    request.scales = &scales_;
    return request;
  }

  [[nodiscard]] const DcUnits<T>& units() const { return schedule_.units(); }

  T rounding() {
    return 4 * machine_epsilon<T> *
           (std::abs(current_.objective) + terms().beta * std::abs(terms().constraint_value));
  }
  [[nodiscard]] T norm(const Vector<T>& z) const {
    return std::hypot(T(1), z.cwiseProduct(root_metric_).norm());
  }

  [[nodiscard]] Progress<T> progress() {
    return {iterations_,   monitor_->seconds(), value(),           violation(),
            step_length(), terms().beta,        z_.head(x_size()), z_.tail(z_.size() - x_size())};
  }

  std::optional<Status> choose_centre_and_linearise() {
    Vector<T>& centre = terms().centre;
    while (extrapolation_.moves()) {
      centre = z_ + extrapolation_.jump();
      program().project(centre);
      const auto failure = linearise();
      if (!failure || failure == Status::LowerNotJointlyConvex) return failure;
      extrapolation_.retreat();
    }
    centre = z_;
    const auto failure = linearise();
    // Outside V's domain, a step without the penalty finds a point inside.
    const bool restore = failure == Status::LowerInfeasible && !restoring_;
    if (failure && !restore) return failure;
    restoring_ = restore;
    if (!scheduled_) measure_units();
    return std::nullopt;
  }

  void measure_units() {
    terms().rho = 0;
    scales_ = estimate_scales(program(), z_);
    const T length = std::hypot(T(1), z_.norm());
    DcUnits<T> units{.objective = options_->objective_scale.value_or(scales_.objective * length),
                     .length = options_->length_scale.value_or(norm(z_))};
    if (program().penalised()) {
      const T measured = constraint_unit(scales_.rows[values_.size() - 1] * length);
      units.constraint = options_->constraint_scale.value_or(measured);
    }
    if (scheduled_) {
      schedule_.rescale(units, terms());
    } else {
      schedule_.start(*options_, units, program().penalised(), terms());
    }
    scheduled_ = true;
    measured_at_ = {norm(z_), current_.excess(terms())};
  }

  std::optional<Status> solve_inexactly() {
    ConvexRequest<T> request = scaled_request();
    if (!restoring_) {
      request.residual =
          schedule_.allowed_residual(iterations_) * units().objective / units().length;
    }
    asked_residual_ = request.residual;
    const T beta = std::exchange(terms().beta, restoring_ ? 0 : terms().beta);
    solution_.point = terms().centre;
    solution_.status = ConvexStatus::Failed;
    solution_.residual = 0;
    solution_.iterations = 0;
    solve_subproblem(request, solution_);
    terms().beta = beta;
    inner_iterations_ += solution_.iterations;
    // All subproblems share one feasible set, so only the first can show that it is empty.
    if (solution_.status == ConvexStatus::Infeasible && moved_) {
      solution_.status = ConvexStatus::Inaccurate;
    }

    if (usable(solution_, z_.size())) return evaluate_candidate();
    solution_.multipliers.resize(0);
    if (solution_.status == ConvexStatus::Infeasible) return Status::UpperInfeasible;
    if (solution_.status == ConvexStatus::Unbounded) return Status::Diverged;
    return solution_.status == ConvexStatus::NotFinite ? Status::NotFinite : Status::BackEndFailed;
  }

  std::optional<Status> evaluate_candidate() {
    program().project(solution_.point);
    candidate_ = {.objective = objective(solution_.point)};
    if (program().penalised()) {
      const Index others = values_.size() - 1;
      program().evaluate(solution_.point, values_);
      candidate_.constraint = restoring_ ? 0 : values_[others] + terms().epsilon;
      if (solution_.multipliers.size() == values_.size()) {
        candidate_.correction = solution_.multipliers.head(others).dot(values_.head(others));
      }
    }
    const T sum = candidate_.objective + candidate_.constraint + candidate_.correction;
    return std::isfinite(sum) ? std::nullopt : std::optional(Status::NotFinite);
  }

  /// After a subproblem without a solution: tries a plain step or a higher penalty, or ends the
  /// run.
  bool survive(Status failure) {
    if (extrapolation_.moves()) {
      extrapolation_.restart();
      return true;
    }
    return (failure == Status::Diverged && schedule_.raise_penalty(terms())) || end(failure);
  }

  /// The safeguard: a step from an extrapolated centre must not raise the merit.
  bool accept_if_better(bool probing) {
    const T margin =
        probing ? -options_->tolerance / 100 * measured_unit() - rounding() : rounding();
    const bool rises = candidate_.total(terms()) > current_.total(terms()) + margin;
    if (rises && extrapolation_.moves()) {
      extrapolation_.retreat();
      return false;
    }
    // Without a constraint the merit is the objective itself, which never rises.
    if (!program().penalised() && candidate_.objective > current_.objective) {
      solution_.point = z_;
      candidate_ = current_;
    }
    z_.swap(solution_.point);
    moved_ = true;
    current_ = candidate_;
    if (restoring_) {
      current_.correction = infinity<T>;
      extrapolation_.restart();
      scheduled_ = iterations_ > 1;
      return false;
    }
    const T moved = (z_ - terms().centre).cwiseProduct(root_metric_).norm();
    schedule_.record(moved / (options_->relative_step ? norm(z_) : units().length),
                     current_.excess(terms()) / units().constraint,
                     current_.total(terms()) / units().objective);
    if (options_->extrapolate) extrapolation_.advance(terms().centre, z_, root_metric_);
    return true;
  }

  /// The stopping test and the penalty update.
  bool test_and_update(bool has_step) {
    if (norm(z_) > 10 * measured_at_.norm) return follow_growth();
    if (deadline_.passed()) return end(Status::TimeLimit);
    const bool stationary = schedule_.stationary(terms());
    if (!stationary && !schedule_.settled(terms())) return true;
    const bool first_time = schedule_.by_certificate() && !std::exchange(stage_tried_, true);
    if (stationary || first_time) {
      if (!back_ends_check_out(has_step)) return end(Status::BackEndFailed);
      const auto outcome = first_time ? finish_early(result_) : std::nullopt;
      if (outcome) return outcome == Status::Converged ? close(*outcome) : end(*outcome);
    }
    if (stationary && schedule_.feasible(terms())) return look_across_kink() || try_to_stop();
    if (stationary) return next_stage() || end(Status::Stalled);
    const bool foresees =
        schedule_.by_certificate() && options_->extrapolate && options_->memory > 0;
    if (!foresees || schedule_.arrived(terms(), extrapolation_.remaining() / norm(z_)))
      next_stage();
    return true;
  }

  bool look_across_kink() {
    const T root = std::sqrt(options_->tolerance);
    Vector<T>& centre = terms().centre;
    const bool looks = options_->extrapolate && schedule_.by_certificate() &&
                       probe_.propose(z_, value(), root / 100 * measured_unit(), root / 30, centre);
    if (looks) extrapolation_.restart_towards(centre, z_, root_metric_);
    return looks;
  }

  /// Ends the run, unless the certificate fails and a sharper stopping test may yet pass it.
  bool try_to_stop() {
    const Status status = conclude(Status::Converged, result_);
    if (status != Status::Stalled || !schedule_.sharpen(result_.certificate, terms()))
      return close(status);
    extrapolation_.restart();
    measure_units();
    return true;
  }

  /// Raises beta and lowers epsilon; false if neither may change.
  bool next_stage() {
    const T beta = terms().beta;
    if (!schedule_.tighten(terms())) return false;
    schedule_.begin_stage();
    stage_tried_ = false;
    if (options_->penalty_growth > 1 && options_->extrapolate) {
      extrapolation_.restart_towards(path_.predict(z_, beta, terms().beta), z_, root_metric_);
      // The first stages are too far from the limit to predict it.
      if (violation() < T(1e-2) && terms().beta > beta) path_.record(z_, beta);
    }
    if (schedule_.by_certificate()) measure_units();
    return true;
  }

  /// Iterates that grow along with their violation show a penalty too small to bound the objective.
  bool follow_growth() {
    if (max_abs(z_) > exact_request().divergence * start_norm_) return end(Status::Diverged);
    if (schedule_.by_certificate() && current_.excess(terms()) > 5 * measured_at_.excess &&
        !schedule_.feasible(terms())) {
      schedule_.raise_penalty(terms());
    }
    measure_units();
    return true;
  }

  bool end(Status reason) {
    // The result needs a last lower-level solve, even when the time is up.
    deadline_ = Deadline(std::max({deadline_.remaining(), options_->time_limit / 4, 0.1}));
    const bool doubted = reason == Status::LowerNotJointlyConvex && !back_ends_check_out(false);
    return close(conclude(doubted ? Status::BackEndFailed : reason, result_));
  }

  bool close(Status status) {
    ended_ = true;
    const bool by_slides = status == Status::Stalled && !schedule_.by_certificate();
    result_.end_with(
        status, by_slides ? "It ended by Stopping::StepAndViolation, which asks for less." : "");
    result_.penalty = terms().beta;
    result_.iterations = iterations_;
    result_.seconds = monitor_->seconds();
    return false;
  }

  std::unique_ptr<const IpDcaOptions<T>> options_;
  std::optional<Monitor<T>> monitor_;
  Deadline deadline_;  // for the back ends
  DcSchedule<T> schedule_;
  Extrapolation<T> extrapolation_;
  PenaltyPath<T> path_;
  KinkProbe<T> probe_;
  ProgramScales<T> scales_;
  ConvexSolution<T> solution_;
  Result<T> result_;
  Vector<T> z_, root_metric_, values_;
  DcMerit<T> current_, candidate_;
  struct {
    T norm = 0, excess = 0;
  } measured_at_;
  T start_norm_ = 1, asked_residual_ = 0;
  Index iterations_ = 0, inner_iterations_ = 0;
  bool ended_ = false, stage_tried_ = false, restoring_ = false, scheduled_ = false, moved_ = false;
};

}  // namespace bilevel::detail

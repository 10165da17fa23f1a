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
#include "bilevel/dca/schedule.hpp"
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
    if (const auto failure = choose_centre_and_linearise()) return end(*failure);
    const auto failure = solve_inexactly();
    ++iterations_;
    if (failure && !survive(*failure)) return false;
    const bool accepted = !failure && accept_if_better();
    if (monitor_->stop_requested([&] { return progress(); })) return end(Status::Stopped);
    return !accepted || test_and_update();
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
  /// May fill the result by a shortcut before the penalty is raised; true if that certifies.
  virtual bool finish_early(Result<T>& /*result*/) { return false; }

  void begin(Vector<T> z0) {
    const Index size = z0.size();
    monitor_.emplace(*options_);
    result_ = {};
    iterations_ = inner_iterations_ = 0;
    ended_ = restoring_ = scheduled_ = false;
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
    current_ = {.objective = objective(z_), .correction = program().penalised() ? infinity<T> : 0};
    if (!std::isfinite(current_.objective)) end(Status::NotFinite);
  }

  Result<T> run() {
    while (step()) {
    }
    return result_;
  }

  [[nodiscard]] const Vector<T>& iterate() const { return z_; }
  [[nodiscard]] SubproblemTerms<T>& terms() { return program().terms(); }
  [[nodiscard]] const DcUnits<T>& units() const { return schedule_.units(); }

  [[nodiscard]] ConvexRequest<T> exact_request() const {
    const T derived = std::max(options_->tolerance / 10'000, 8 * machine_epsilon<T>);
    return {.tolerance = options_->inner_tolerance > 0 ? options_->inner_tolerance : derived,
            .deadline = monitor_->deadline()};
  }

  /// What one more step from the iterate would gain, by a back end that is trusted and with the
  /// linearisation already there. Times 1 + beta it estimates the fall of the objective that is
  /// left.
  template <class Solver, class Subproblem>
  T remaining_decrease(Solver& solver, const Subproblem& subproblem) {
    if (!solve_again(solver, subproblem)) return infinity<T>;
    const T residual =
        solution_.status == ConvexStatus::Solved ? 0 : solution_.residual / scales_.objective;
    const T gain = model(z_) - model(solution_.point) - rounding();
    return std::max((1 + schedule_.beta()) * gain / measured_unit(), residual * residual);
  }

  /// Whether the iterate is as good on its subproblem as the inexactness condition asked.
  template <class Solver>
  bool step_checks_out(Solver trusted) {
    if (!solve_again(trusted, program())) return true;
    const T best = model(solution_.point);
    const T distance = (solution_.point - z_).norm();
    const T allowed = 10 * asked_residual_ * (1 + z_.norm() + distance) + rounding() +
                      std::sqrt(options_->tolerance) / 10 * measured_unit();
    return std::abs(model(z_) - best) <= allowed;
  }

 private:
  template <class Solver, class Subproblem>
  bool solve_again(Solver& solver, const Subproblem& subproblem) {
    ConvexRequest<T> request = exact_request();
    request.scales = &scales_;
    solution_.point = z_;
    solver.solve(subproblem, request, solution_);
    return usable(solution_, z_.size());
  }

  /// The subproblem's objective, with its penalty.
  T model(const Vector<T>& z) {
    const T value = program().evaluate(z, values_);
    return value + (program().penalised() ? terms().beta * std::max(last_row(), T(0)) : 0);
  }

  [[nodiscard]] T measured_unit() const { return scales_.objective * (1 + z_.norm()); }

  /// The parts of F + beta max{g1 - h1 - epsilon, 0} at a point.
  struct Merit {
    T objective = 0;
    T constraint = 0;  ///< An upper bound, as h1 is linearised.
    T correction = 0;  ///< The multipliers' price for an inexact solution's other rows.
  };

  [[nodiscard]] T last_row() const { return values_[values_.size() - 1]; }
  T excess(const Merit& at) { return std::max(at.constraint - terms().epsilon, T(0)); }
  T total(const Merit& at) { return at.objective + at.correction + terms().beta * excess(at); }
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
    measured_at_ = {norm(z_), excess(current_)};
  }

  std::optional<Status> solve_inexactly() {
    ConvexRequest<T> request = exact_request();
    request.scales = &scales_;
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
      candidate_.constraint = restoring_ ? 0 : last_row() + terms().epsilon;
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
  bool accept_if_better() {
    const bool rises = total(candidate_) > total(current_) + rounding();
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
    current_ = candidate_;
    if (restoring_) {
      current_.correction = infinity<T>;
      extrapolation_.restart();
      scheduled_ = iterations_ > 1;
      return false;
    }
    const T moved = (z_ - terms().centre).cwiseProduct(root_metric_).norm();
    schedule_.record(moved / (options_->relative_step ? norm(z_) : units().length),
                     excess(current_) / units().constraint, total(current_) / units().objective);
    if (options_->extrapolate) extrapolation_.advance(terms().centre, z_, root_metric_);
    return true;
  }

  /// The stopping test and the penalty update.
  bool test_and_update() {
    if (norm(z_) > 10 * measured_at_.norm) return follow_growth();
    const bool stationary = schedule_.stationary();
    if (!stationary && !schedule_.settled()) return true;
    if ((stationary || schedule_.by_certificate()) && !back_ends_check_out(true)) {
      return end(Status::BackEndFailed);
    }
    if (stationary && schedule_.feasible(terms())) {
      const Status status = conclude(Status::Converged, result_);
      if (status != Status::Stalled || !schedule_.sharpen()) return close(status);
      extrapolation_.restart();
      measure_units();
    } else {
      if (schedule_.by_certificate() && finish_early(result_)) return close(Status::Converged);
      if (!schedule_.tighten(terms())) return !stationary || end(Status::Stalled);
      schedule_.begin_stage();
      if (options_->penalty_growth > 1) extrapolation_.restart();
      if (schedule_.by_certificate()) measure_units();
    }
    return true;
  }

  /// Iterates that grow along with their violation show a penalty too small to bound the objective.
  bool follow_growth() {
    if (max_abs(z_) > exact_request().divergence * start_norm_) return end(Status::Diverged);
    if (schedule_.by_certificate() && excess(current_) > 5 * measured_at_.excess &&
        !schedule_.feasible(terms())) {
      schedule_.raise_penalty(terms());
    }
    measure_units();
    return true;
  }

  bool end(Status reason) {
    const bool doubted = reason == Status::LowerNotJointlyConvex && !back_ends_check_out(false);
    return close(conclude(doubted ? Status::BackEndFailed : reason, result_));
  }

  bool close(Status status) {
    ended_ = true;
    result_.end_with(status);
    result_.penalty = terms().beta;
    result_.iterations = iterations_;
    result_.seconds = monitor_->seconds();
    return false;
  }

  std::unique_ptr<const IpDcaOptions<T>> options_;
  std::optional<Monitor<T>> monitor_;
  DcSchedule<T> schedule_;
  Extrapolation<T> extrapolation_;
  ProgramScales<T> scales_;
  ConvexSolution<T> solution_;
  Result<T> result_;
  Vector<T> z_, root_metric_, values_;
  Merit current_, candidate_;
  struct {
    T norm = 0, excess = 0;
  } measured_at_;
  T start_norm_ = 1, asked_residual_ = 0;
  Index iterations_ = 0, inner_iterations_ = 0;
  bool ended_ = false, restoring_ = false, scheduled_ = false;
};

}  // namespace bilevel::detail

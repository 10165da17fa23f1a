#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>
#include <utility>

#include "bilevel/convex/back_ends.hpp"
#include "bilevel/convex/rescaling.hpp"
#include "bilevel/dca/options.hpp"
#include "bilevel/dca/schedule.hpp"
#include "bilevel/dca/step_check.hpp"
#include "bilevel/dca/subproblem.hpp"
#include "bilevel/oracle/equilibration.hpp"

namespace bilevel::detail {

/// What DcLoop acts on: the iterate, the units measured around it, and the subproblem's answer that
/// may replace it.
template <Real T>
class DcState {
 public:
  DcState(const DcState&) = delete;
  DcState& operator=(const DcState&) = delete;
  virtual ~DcState() = default;

  [[nodiscard]] const IpDcaOptions<T>& options() const { return *options_; }
  /// The back end's iterations on all subproblems so far.
  [[nodiscard]] Index inner_iterations() const { return inner_iterations_; }
  /// The objective at the iterate.
  [[nodiscard]] T value() const { return current_.objective; }
  /// The slides' t: the linearised constraint's excess over epsilon, divided by its scale.
  [[nodiscard]] T violation() const { return schedule_.violation(); }
  /// The last step, as the stopping test sees it.
  [[nodiscard]] T step_length() const { return schedule_.step(); }

 protected:
  explicit DcState(IpDcaOptions<T> options)
      : options_(std::make_unique<const IpDcaOptions<T>>(std::move(options))) {
    check_options(*options_);
  }
  DcState(DcState&&) noexcept = default;
  DcState& operator=(DcState&&) noexcept = default;

  virtual ProximalSubproblem<T>& program() = 0;
  virtual void call_back_end(const ConvexRequest<T>& request, ConvexSolution<T>& solution) = 0;
  [[nodiscard]] virtual T objective(ConstRef<T> z) const = 0;
  /// The DC constraint's scale near the iterate, given the one measured for its linearisation.
  virtual T constraint_unit(T measured) = 0;
  [[nodiscard]] virtual Index x_size() const = 0;
  /// Back ends that prove their answers have units of their own.
  [[nodiscard]] virtual bool back_ends_prove() const = 0;
  /// Whether the back end would be slowed by the kink that a positive epsilon makes.
  [[nodiscard]] virtual bool avoids_kink() const { return false; }

  void reset(Vector<T> z0, T warm_penalty) {
    warm_penalty_ = warm_penalty;
    const Index size = z0.size();
    z_ = std::move(z0);
    terms() = {.centre = z_,
               .metric = {},
               .objective_slope = Vector<T>::Zero(size),
               .constraint_slope = Vector<T>::Zero(size)};
    program().project(z_);
    start_size_ = 1 + max_abs(z_);
    equilibration_ = Equilibration<T>(x_size());
    schedule_ = {};
    rescaling_.set({Vector<T>::Ones(size)});
    rescalings_ = inner_iterations_ = 0;
    scheduled_ = moved_ = false;
    given_metric_ = options_->metric.size() > 0;
    use_metric(given_metric_ ? options_->metric : rescaling_.unit());
    values_.resize(program().rows());
    solution_ = {};
    move_to(z_);
  }

  void move_to(ConstRef<T> z) {
    z_ = z;
    current_ = {.objective = objective(z_), .correction = program().penalised() ? infinity<T> : 0};
  }

  [[nodiscard]] SubproblemTerms<T>& terms() { return program().terms(); }
  /// The objective's typical change near the iterate, whatever scale the options give.
  [[nodiscard]] T measured_unit() const { return scales_.objective * (1 + rescaling_.size(z_)); }
  /// sqrt(1 + |z|^2), in the proximal term's norm.
  [[nodiscard]] T extent() const {
    return std::hypot(T(1), rescaling_.centred(z_).cwiseProduct(root_metric_).norm());
  }

  [[nodiscard]] ConvexRequest<T> exact_request() const {
    // The penalty magnifies the back ends' errors, and a large program pays for each digit.
    const T margin = z_.size() <= thresholds.dense_size
                         ? 10'000
                         : std::clamp(100 * schedule_.beta(), T(100), T(100'000));
    const T derived = std::max(options_->tolerance / margin, 8 * machine_epsilon<T>);
    return {.tolerance = options_->inner_tolerance > 0 ? options_->inner_tolerance : derived,
            .deadline = deadline_,
            .scales = &scales_};
  }

  /// Solves the present subproblem again from the iterate, by a back end that is trusted.
  template <class Solver, class Subproblem>
  StepCheck<T> check_step(Solver&& trusted, const Subproblem& subproblem) {
    return {trusted, subproblem, rescaling_, exact_request(), z_, rounding()};
  }

  /// Whether the iterate is as good on its subproblem as the inexactness condition asked.
  template <class Solver, class Subproblem>
  bool step_checks_out(Solver trusted, const Subproblem& subproblem) {
    return check_step(trusted, subproblem).agrees(asked_residual_, options_->tolerance);
  }

  void use_metric(ConstRef<T> metric) {
    require_size("metric", metric.size(), z_.size());
    terms().metric = metric;
    root_metric_ = metric.cwiseSqrt();
  }

  /// Measures the functions around the iterate, and starts the schedule if that is due.
  void measure_scales() {
    terms().rho = 0;
    scales_ = rescaling_.scales(program(), z_);
    const T length = std::hypot(T(1), rescaling_.size(z_));
    DcUnits<T> units{.objective = options_->objective_scale.value_or(scales_.objective * length),
                     .length = options_->length_scale.value_or(extent())};
    if (program().penalised()) {
      const T measured = constraint_unit(scales_.rows[values_.size() - 1] * length);
      units.constraint = options_->constraint_scale.value_or(measured);
    }
    if (std::exchange(scheduled_, true)) {
      schedule_.rescale(units, terms());
    } else {
      schedule_.start(*options_, units, program().penalised(), warm_penalty_, terms());
      if (avoids_kink() && options_->epsilon_decay == 0) terms().epsilon = 0;
    }
    measured_at_ = {extent(), current_.excess(terms())};
  }

  [[nodiscard]] bool has_grown() const { return extent() > 10 * measured_at_.extent; }
  [[nodiscard]] bool has_diverged() const {
    return max_abs(z_) > exact_request().divergence * start_size_;
  }

  /// Iterates that grow along with their violation show a penalty too small to bound the objective.
  void follow_growth() {
    if (schedule_.by_certificate() && current_.excess(terms()) > 5 * measured_at_.excess &&
        !schedule_.feasible(terms())) {
      schedule_.raise_penalty(terms());
    }
    measure_scales();
  }

  /// False if the caller has fixed the units of the steps. The certificate still finds its own.
  [[nodiscard]] bool steps_follow_units() const {
    return options_->stopping == Stopping::Certificate && !given_metric_ && !options_->length_scale;
  }

  /// Measures the variables' units, and takes them if they differ much from the present ones.
  bool change_units() {
    if (rescalings_ == most_rescalings || back_ends_prove() || rescaling_.units().has_origin())
      return false;
    Vector<T> unit = rescaling_.unit();
    const T rho = std::exchange(terms().rho, T(0));
    const bool changed = equilibration_.improve(program(), z_, unit);
    terms().rho = rho;
    if (!changed) return false;
    ++rescalings_;
    take_units({std::move(unit)});
    return true;
  }

  void take_units(Units<T> units) {
    const Vector<T> ratio = units.unit.cwiseQuotient(rescaling_.unit());
    const bool recentred = units.has_origin();
    rescaling_.set(std::move(units));
    if (steps_follow_units()) {
      use_metric(rescaling_.unit().cwiseAbs2().cwiseInverse());
      // After a large change, nothing that the run has seen counts.
      if (recentred || ratio.maxCoeff() > 128 || ratio.minCoeff() < T(1) / 128)
        scheduled_ = moved_ = false;
    }
    measure_scales();
  }

  /// Makes the answer to the subproblem the candidate, or says why there is none. The residual is
  /// relative to the objective's slope.
  std::optional<Status> solve_for_candidate(T residual, bool with_penalty) {
    ConvexRequest<T> request = exact_request();
    request.residual = residual * schedule_.units().objective / schedule_.units().length;
    asked_residual_ = request.residual;
    const T beta = std::exchange(terms().beta, with_penalty ? terms().beta : 0);
    solution_.point = terms().centre;
    solution_.status = ConvexStatus::Failed;
    solution_.residual = 0;
    solution_.iterations = 0;
    call_back_end(request, solution_);
    terms().beta = beta;
    inner_iterations_ += solution_.iterations;
    // All subproblems share one feasible set, so only the first can show that it is empty.
    if (solution_.status == ConvexStatus::Infeasible && moved_) {
      solution_.status = ConvexStatus::Inaccurate;
    }

    if (usable(solution_, z_.size())) return evaluate_candidate(with_penalty);
    solution_.multipliers.resize(0);
    if (solution_.status == ConvexStatus::Infeasible) return Status::UpperInfeasible;
    if (solution_.status == ConvexStatus::Unbounded) return Status::Diverged;
    return solution_.status == ConvexStatus::NotFinite ? Status::NotFinite : Status::BackEndFailed;
  }

  /// How much higher the candidate's merit is than the iterate's.
  T rise() { return candidate_.total(terms()) - current_.total(terms()); }

  /// Of the subproblem's objective.
  T rounding() {
    return 4 * machine_epsilon<T> *
           (std::abs(current_.objective) + terms().beta * std::abs(terms().constraint_value));
  }

  void take_candidate() {
    moved_ = true;
    // Without a constraint the merit is the objective itself, which never rises.
    if (!program().penalised() && candidate_.objective > current_.objective) return;
    z_.swap(solution_.point);
    current_ = candidate_;
  }

  /// Tells the schedule of the step from the centre to the iterate.
  void record_step() {
    const DcUnits<T>& units = schedule_.units();
    const T moved = (z_ - terms().centre).cwiseProduct(root_metric_).norm();
    schedule_.record(moved / (options_->relative_step ? extent() : units.length),
                     current_.excess(terms()) / units.constraint,
                     current_.total(terms()) / units.objective);
  }

  Vector<T> z_, root_metric_;
  DcMerit<T> current_;
  DcSchedule<T> schedule_;
  Rescaling<T> rescaling_;
  Index rescalings_ = 0;
  Deadline deadline_;  // for the back ends
  bool scheduled_ = false, given_metric_ = false;
  bool moved_ = false;  // once the iterate is the solution of a subproblem

 private:
  static constexpr Index most_rescalings = 8;

  std::optional<Status> evaluate_candidate(bool with_penalty) {
    program().project(solution_.point);
    candidate_ = {.objective = objective(solution_.point)};
    if (program().penalised()) {
      const Index others = values_.size() - 1;
      program().evaluate(solution_.point, values_);
      candidate_.constraint = with_penalty ? values_[others] + terms().epsilon : 0;
      if (solution_.multipliers.size() == values_.size()) {
        candidate_.correction = solution_.multipliers.head(others).dot(values_.head(others));
      }
    }
    const T sum = candidate_.objective + candidate_.constraint + candidate_.correction;
    return std::isfinite(sum) ? std::nullopt : std::optional(Status::NotFinite);
  }

  std::unique_ptr<const IpDcaOptions<T>> options_;
  Equilibration<T> equilibration_;
  ProgramScales<T> scales_;
  ConvexSolution<T> solution_;
  DcMerit<T> candidate_;
  Vector<T> values_;
  struct {
    T extent = 0, excess = 0;
  } measured_at_;
  T asked_residual_ = 0, start_size_ = 1, warm_penalty_ = 0;
  Index inner_iterations_ = 0;
};

BILEVEL_PRECOMPILED(class DcState<double>);

}  // namespace bilevel::detail

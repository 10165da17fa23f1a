#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "bilevel/dca/driven.hpp"
#include "bilevel/dca/extrapolation.hpp"
#include "bilevel/dca/predictors.hpp"

namespace bilevel::detail {

/// The loop of Dca and IpDca. A derived class says what is linearised, and which
/// back end solves the subproblem.
template <Real T>
class DcLoop : public DrivenDc<T> {
  using State = DrivenDc<T>;

 public:
  using State::options;

  /// Changes the diagonal of the proximal term's norm between two steps.
  void set_metric(ConstRef<T> metric) {
    for (const T entry : metric) require_positive("every entry of metric", entry);
    this->use_metric(metric);
    this->given_metric_ = true;
    extrapolation_.change_metric();
  }

 protected:
  using State::State, State::terms, State::z_, State::schedule_, State::deadline_;

  /// Writes the slopes and the constraint's value at the centre, or says why it cannot.
  virtual std::optional<Status> linearise() = 0;
  /// Compares the last answers of back ends that are not trusted with those of the default ones.
  /// `has_step` says that the iterate is the answer to the present subproblem.
  virtual bool back_ends_check_out(bool has_step) = 0;
  /// Before the run hands over or stops: linearises at the iterate itself, by a trusted back end.
  virtual std::optional<Status> linearise_at_iterate() = 0;
  /// A back end's failure may be another's fault than the loop took it for.
  virtual Status name_the_cause(Status reason) = 0;
  /// Whether stages will answer Close.
  [[nodiscard]] virtual bool hands_over() const { return false; }
  [[nodiscard]] virtual bool is_far_from_lower_solution() const { return false; }

  /// The oracle must outlive the run, wherever this object moves.
  void begin(const Oracle<T>& oracle, Plan<T> plan, Vector<T> start,
             std::optional<T> warm_penalty) {
    this->reset(blas::copy_of(oracle.xy(start)), warm_penalty.value_or(0));
    this->attach(oracle, std::move(plan), std::move(start), warm_penalty);
    extrapolation_.resize(z_.size(), options().extrapolate ? options().memory : 0);
    path_.clear();
    probe_ = {};
    units_due_ = 1;
    failure_.reset();
    stage_tried_ = restoring_ = was_slow_ = false;
  }

  /// Where the iterates seem to head as the penalty grows without bound.
  const Vector<T>& limit_of_path() { return path_.predict(z_, terms().beta, infinity<T>); }

 private:
  using State::current_, State::root_metric_, State::measure_scales, State::x_size;
  using State::iterations_, State::keep_in_step, State::traits;

  Event advance(Run<T>& run) override {
    deadline_ = run.deadline();
    return keep_in_step(run, std::isfinite(this->value()) ? take_step() : fail(Status::NotFinite));
  }

  Event take_step() {
    const bool probing = probe_.take();

    // The algorithm: linearise at the centre, and take an inexact proximal step.
    if (const auto failure = choose_centre_and_linearise()) return recover_or_fail(*failure);
    const auto failure = solve_subproblem_inexactly();
    if (failure && !survive(*failure)) return recover_or_fail(*failure);
    has_step_ = !failure && accept_if_better(probing);
    if (!has_step_ && !probing) return Event::None;

    if (this->has_grown()) return adapt_to_growth();
    if (deadline_.passed() || (units_are_due() && restart_in_units())) return Event::None;
    const bool slow = iterations_ >= thresholds.dca_patience && schedule_.by_certificate();
    return slow && !std::exchange(was_slow_, true) ? Event::Slow : check_back_ends_and_hand_over();
  }

  /// Then its stopping test, and its rule for the penalty.
  Event stop_or_update_penalty() {
    if (!passes_stopping_test())
      return !settled() || update_penalty() ? Event::None : fail(Status::Stalled);
    return still_drifts() || look_across_kink() ? Event::None : try_to_stop();
  }

  Event resume(Run<T>& run, Event answered) override {
    return keep_in_step(run, answered == Event::Slow    ? check_back_ends_and_hand_over()
                             : answered == Event::Close ? stop_or_update_penalty()
                                                        : sharpen_or_fail(run.last()));
  }

  void restart(Run<T>& run, Vector<T> point, bool /*warm*/) override {
    this->move_to(run.own_oracle().xy(run.to_own(std::move(point))));
    restart_path();
  }

  [[nodiscard]] Status failure() const override { return *failure_; }

  /// A run that only stalls may still be finished by the stages.
  Event fail(Status reason) {
    const bool doubted = reason == Status::LowerNotJointlyConvex && !back_ends_check_out(false);
    if (reason == Status::Stalled) reason = linearise_at_iterate().value_or(reason);
    failure_ = doubted ? Status::BackEndFailed : name_the_cause(reason);
    return failure_ == Status::Stalled ? Event::Failed : Event::Refused;
  }

  std::optional<Status> choose_centre_and_linearise() {
    Vector<T>& centre = terms().centre;
    while (extrapolation_.moves()) {
      centre = z_ + extrapolation_.jump();
      this->program().project(centre);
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
    if (!this->scheduled_) measure_scales();
    return std::nullopt;
  }

  std::optional<Status> solve_subproblem_inexactly() {
    const T residual = restoring_ ? 0 : schedule_.allowed_residual(iterations_);
    ++iterations_;
    return this->solve_for_candidate(residual, !restoring_);
  }

  /// After a subproblem without a solution: tries a plain step or a higher penalty.
  bool survive(Status failure) {
    if (!extrapolation_.moves())
      return failure == Status::Diverged && schedule_.raise_penalty(terms());
    extrapolation_.restart();
    return true;
  }

  /// The variables' units may be to blame for a failure.
  Event recover_or_fail(Status failure) { return restart_in_units() ? Event::None : fail(failure); }

  /// The safeguard: a step from an extrapolated centre must not raise the merit.
  bool accept_if_better(bool probing) {
    const T margin = probing ? -options().tolerance / 100 * this->measured_unit() - this->rounding()
                             : this->rounding();
    if (this->rise() > margin && extrapolation_.moves()) {
      extrapolation_.retreat();
      return false;
    }
    this->take_candidate();
    if (restoring_) {
      current_.correction = infinity<T>;
      extrapolation_.restart();
      this->scheduled_ = iterations_ > 1;
      return false;
    }
    this->record_step();
    if (options().extrapolate) extrapolation_.advance(terms().centre, z_, root_metric_);
    return true;
  }

  Event adapt_to_growth() {
    if (this->has_diverged()) return fail(Status::Diverged);
    this->follow_growth();
    return Event::None;
  }

  /// The units are measured before the run may end, and at ever longer intervals on the way.
  bool units_are_due() {
    if (iterations_ < units_due_) return schedule_.stationary(terms()) || finish_is_due();
    units_due_ = 4 * iterations_;
    return true;
  }

  /// True if the variables have better units, in which the stage then begins again.
  bool restart_in_units() {
    if (!this->steps_follow_units() || !this->change_units()) return false;
    restart_path();
    return true;
  }

  void restart_path() {
    path_.clear();
    probe_ = {};
    stage_tried_ = restoring_ = false;
    restart_stage();
  }

  bool settled() { return schedule_.stationary(terms()) || schedule_.settled(terms()); }
  /// Once in each stage. A costly finish waits for a clear violation, or takes over a slow stage.
  bool finish_is_due() {
    if (stage_tried_ || !schedule_.by_certificate()) return false;
    if (!hands_over() || traits().dense) return settled();
    // Where F's gradient vanishes, the penalty leaves no error for a finish to remove.
    return schedule_.slow() || (settled() && this->violation() > 10 * options().tolerance) ||
           (passes_stopping_test() && is_far_from_lower_solution());
  }

  bool passes_stopping_test() {
    return schedule_.stationary(terms()) && schedule_.feasible(terms());
  }

  Event check_back_ends_and_hand_over() {
    const bool due = finish_is_due();
    if ((due || schedule_.stationary(terms())) && !back_ends_check_out(has_step_))
      return fail(Status::BackEndFailed);
    stage_tried_ = stage_tried_ || due;
    if (!due || !hands_over() || this->violation() > T(1e-2)) return stop_or_update_penalty();
    const auto failure = linearise_at_iterate();
    return failure == Status::LowerNotJointlyConvex ? fail(*failure) : Event::Close;
  }

  [[nodiscard]] bool foresees() const {
    return schedule_.by_certificate() && options().extrapolate && options().memory > 0;
  }

  /// Along a valley the steps are short, and yet each longer jump gains more than the last.
  [[nodiscard]] bool still_drifts() const {
    return foresees() && schedule_.gains() &&
           extrapolation_.ahead() > std::sqrt(options().tolerance) / 10 * this->extent();
  }

  bool look_across_kink() {
    if (!options().extrapolate || !schedule_.by_certificate()) return false;
    const T root = std::sqrt(options().tolerance);
    Vector<T>& centre = terms().centre;
    const bool looks = probe_.propose(z_, this->rescaling_, this->value(),
                                      root / 100 * this->measured_unit(), root / 30, centre);
    if (looks) extrapolation_.restart_towards(centre, z_, root_metric_);
    return looks;
  }

  Event try_to_stop() {
    if (!this->steps_follow_units()) this->change_units();
    if (!this->back_ends_prove()) {
      // Scales from far away would flatter the certificate, and their rho may have held the steps.
      const T stale = this->measured_unit();
      measure_scales();
      if (schedule_.by_certificate() && this->measured_unit() < stale / 100) return restart_stage();
    }
    const auto failure = linearise_at_iterate();
    return failure ? fail(*failure) : Event::Settled;
  }

  /// After a certificate that fails, a sharper stopping test may yet pass it.
  Event sharpen_or_fail(const Verdict<T>& verdict) {
    if (verdict.status != Status::Stalled || !schedule_.sharpen(verdict.certificate, terms())) {
      // A point that passes is no solution if a test has shown a better one.
      failure_ = verdict.certified() ? Status::Stalled : verdict.status;
      return Event::Failed;
    }
    measure_scales();
    return restart_stage();
  }

  Event restart_stage() {
    extrapolation_.restart();
    schedule_.begin_stage();
    return Event::None;
  }

  /// Extrapolated iterates first get the time to arrive. False if the run is stuck.
  bool update_penalty() {
    if (schedule_.stationary(terms())) return next_stage();
    if (!foresees() || schedule_.arrived(terms(), extrapolation_.remaining() / this->extent()))
      next_stage();
    return true;
  }

  /// Raises beta and lowers epsilon; false if neither may change.
  bool next_stage() {
    const T beta = terms().beta;
    if (!schedule_.tighten(terms())) return false;
    schedule_.begin_stage();
    stage_tried_ = false;
    if (options().penalty_growth > 1 && options().extrapolate) {
      extrapolation_.restart_towards(path_.predict(z_, beta, terms().beta), z_, root_metric_);
      // The first stages are too far from the limit to predict it.
      if (this->violation() < T(1e-2) && terms().beta > beta) path_.record(z_, beta);
    }
    if (schedule_.by_certificate()) measure_scales();
    return true;
  }

  Extrapolation<T> extrapolation_;
  PenaltyPath<T> path_;
  KinkProbe<T> probe_;
  std::optional<Status> failure_;
  Index units_due_ = 1;
  bool has_step_ = false, stage_tried_ = false, restoring_ = false, was_slow_ = false;
};

BILEVEL_PRECOMPILED(class DcLoop<double>);

}  // namespace bilevel::detail

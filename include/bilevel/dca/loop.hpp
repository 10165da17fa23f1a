#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "bilevel/core/monitor.hpp"
#include "bilevel/core/result.hpp"
#include "bilevel/dca/extrapolation.hpp"
#include "bilevel/dca/predictors.hpp"
#include "bilevel/dca/state.hpp"

namespace bilevel::detail {

/// The loop of Dca and IpDca. A derived class says what is linearised, which back end solves the
/// subproblem, and what a certificate is.
template <Real T>
class DcLoop : public DcState<T> {
  using State = DcState<T>;

 public:
  using State::options;

  /// One iteration, after `start`. False once the run has ended; `result()` then says how.
  bool step() {
    require(monitor_.has_value(), "step() needs a call of start() first");
    if (ended_) return false;
    if (const auto limit = monitor_->limit(iterations_)) return end(*limit);
    const bool probing = probe_.take();

    // The algorithm: linearise at the centre, and take an inexact proximal step.
    if (const auto failure = choose_centre_and_linearise()) return recover_or_end(*failure);
    const auto failure = solve_subproblem_inexactly();
    if (failure && !survive(*failure)) return false;
    const bool accepted = !failure && accept_if_better(probing);

    if (monitor_->stop_requested([&] { return progress(); })) return end(Status::Stopped);
    if (!accepted && !probing) return true;
    if (this->has_grown()) return adapt_to_growth();
    if (deadline_.passed()) return end(Status::TimeLimit);
    if (units_are_due() && restart_in_units()) return true;
    if (!check_back_ends_and_try_finish(accepted)) return false;

    // Then its stopping test, and its rule for the penalty.
    if (passes_stopping_test()) return still_drifts() || look_across_kink() || try_to_stop();
    return !settled() || update_penalty();
  }

  /// The outcome once the run has ended.
  [[nodiscard]] const Result<T>& result() const { return result_; }
  [[nodiscard]] Index iterations() const { return iterations_; }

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
  /// Fills the result's point, value and certificate. Returns the status that fits a run that ended
  /// with `reason`, which is Converged if the stopping test holds.
  virtual Status conclude(Status reason, Result<T>& result) = 0;
  /// Tries a finish that needs no settled iterate, if there is one; true if it fills the result.
  virtual bool descend(Result<T>& /*result*/) { return false; }
  [[nodiscard]] virtual bool finish_is_costly() const { return false; }
  /// May end the run before the penalty is raised. With Converged it has filled the result.
  virtual std::optional<Status> finish_early(Result<T>& /*result*/) { return std::nullopt; }

  void begin(Vector<T> z0) {
    monitor_.emplace(options());
    deadline_ = monitor_->deadline();
    this->reset(std::move(z0));
    extrapolation_.resize(z_.size(), options().extrapolate ? options().memory : 0);
    path_.clear();
    probe_ = {};
    result_ = {};
    iterations_ = 0;
    units_due_ = 1;
    ended_ = stage_tried_ = restoring_ = descended_ = false;
    if (!std::isfinite(this->value())) end(Status::NotFinite);
  }

  Result<T> run() {
    while (step()) {
    }
    return result_;
  }

  /// Where the iterates seem to head as the penalty grows without bound.
  const Vector<T>& limit_of_path() { return path_.predict(z_, terms().beta, infinity<T>); }

 private:
  using State::current_, State::root_metric_, State::measure_scales, State::x_size;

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

  /// After a subproblem without a solution: tries a plain step or a higher penalty, or ends the
  /// run.
  bool survive(Status failure) {
    if (extrapolation_.moves()) {
      extrapolation_.restart();
      return true;
    }
    if (failure == Status::Diverged && schedule_.raise_penalty(terms())) return true;
    return recover_or_end(failure);
  }

  /// The variables' units may be to blame for a failure.
  bool recover_or_end(Status failure) { return restart_in_units() || end(failure); }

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

  [[nodiscard]] Progress<T> progress() {
    return {iterations_,       monitor_->seconds(),          this->value(),
            this->violation(), this->step_length(),          terms().beta,
            z_.head(x_size()), z_.tail(z_.size() - x_size())};
  }

  bool adapt_to_growth() {
    if (this->has_diverged()) return end(Status::Diverged);
    this->follow_growth();
    return true;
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
    path_.clear();
    probe_ = {};
    stage_tried_ = restoring_ = false;
    return restart_stage();
  }

  bool settled() { return schedule_.stationary(terms()) || schedule_.settled(terms()); }
  /// Once in each stage. A costly finish waits for a clear violation, or takes over a slow stage.
  bool finish_is_due() {
    if (stage_tried_ || !schedule_.by_certificate()) return false;
    if (!finish_is_costly()) return settled();
    return schedule_.slow() || (settled() && this->violation() > 10 * options().tolerance);
  }
  bool passes_stopping_test() {
    return schedule_.stationary(terms()) && schedule_.feasible(terms());
  }

  /// False if that ends the run.
  bool check_back_ends_and_try_finish(bool has_step) {
    // The first steps choose a region for the descent.
    if (iterations_ >= 5 && schedule_.by_certificate() && !std::exchange(descended_, true) &&
        descend(result_))
      return close(Status::Converged);
    const bool due = finish_is_due();
    if (!due && !schedule_.stationary(terms())) return true;
    if (!back_ends_check_out(has_step)) return end(Status::BackEndFailed);
    stage_tried_ = stage_tried_ || due;
    const auto outcome = due ? finish_early(result_) : std::nullopt;
    if (!outcome) return true;
    return outcome == Status::Converged ? close(*outcome) : end(*outcome);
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
    const bool looks = probe_.propose(z_, this->rescaling_.unit(), this->value(),
                                      root / 100 * this->measured_unit(), root / 30, centre);
    if (looks) extrapolation_.restart_towards(centre, z_, root_metric_);
    return looks;
  }

  /// Ends the run, unless the certificate fails and a sharper stopping test may yet pass it.
  bool try_to_stop() {
    if (!this->steps_follow_units()) this->change_units();
    if (!this->back_ends_prove()) {
      // Scales from far away would flatter the certificate, and their rho may have held the steps.
      const T stale = this->measured_unit();
      measure_scales();
      if (schedule_.by_certificate() && this->measured_unit() < stale / 100) return restart_stage();
    }
    const Status status = conclude(Status::Converged, result_);
    if (status != Status::Stalled || !schedule_.sharpen(result_.certificate, terms()))
      return close(status);
    measure_scales();
    return restart_stage();
  }

  bool restart_stage() {
    extrapolation_.restart();
    schedule_.begin_stage();
    return true;
  }

  /// Extrapolated iterates first get the time to arrive.
  bool update_penalty() {
    if (schedule_.stationary(terms())) return next_stage() || end(Status::Stalled);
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

  bool end(Status reason) {
    // The result needs a last lower-level solve, even when the time is up.
    deadline_ = Deadline(std::max({deadline_.remaining(), options().time_limit / 4, 0.1}));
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

  std::optional<Monitor<T>> monitor_;
  Extrapolation<T> extrapolation_;
  PenaltyPath<T> path_;
  KinkProbe<T> probe_;
  Result<T> result_;
  Index iterations_ = 0, units_due_ = 1;
  bool ended_ = false, stage_tried_ = false, restoring_ = false, descended_ = false;
};

}  // namespace bilevel::detail

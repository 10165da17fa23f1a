#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "bilevel/dca/state.hpp"
#include "bilevel/driver/driver.hpp"

namespace bilevel::detail {

/// The state of a DC loop with its driver, and what the two tell one another.
template <Real T>
class DrivenDc : public DcState<T>, protected Method<T>, protected LowerSolver<T> {
  using State = DcState<T>;

 public:
  using State::options;

  /// One iteration, after `start`. False once the run has ended; `result()` then says how.
  bool step() {
    require(driver_ != nullptr, "step() needs a call of start() first");
    return driver_->step(*this);
  }

  /// The outcome once the run has ended.
  [[nodiscard]] const Result<T>& result() const {
    static const Result<T> none;
    return driver_ ? driver_->result() : none;
  }
  [[nodiscard]] Index iterations() const { return iterations_; }

 protected:
  using State::State, State::terms, State::z_;

  void attach(const Oracle<T>& oracle, Plan<T> plan, Vector<T> start,
              std::optional<T> warm_penalty) {
    driver_ = std::make_unique<Driver<T>>(oracle, traits_of(oracle, true), std::move(plan),
                                          std::move(start), warm_penalty.has_value(), options());
    this->program().evaluations = iterations_ = rescalings_told_ = 0;
    beta_ = warm_penalty.value_or(0);
  }

  [[nodiscard]] const Traits& traits() const { return driver_->run().traits(); }

  Result<T> run() {
    while (step()) {
    }
    return result();
  }

  /// (x, y) and any multipliers, as a point of the run.
  const Candidate<T>& candidate(ConstRef<T> z, const Vector<T>& multipliers) {
    const Oracle<T>& o = driver_->run().own_oracle();
    candidate_.point.setZero(o.size());
    blas::copy(o.xy(candidate_.point), z);
    this->rescaling_.units().to_scaled(o.xy(candidate_.point), 0);
    if (multipliers.size() == o.nz) blas::copy(o.z(candidate_.point), multipliers);
    return candidate_;
  }

  [[nodiscard]] typename Method<T>::Standing standing() const override {
    return {.iterations = iterations_,
            .penalty = beta_,
            .infeasibility = this->violation(),
            .stationarity = this->step_length(),
            .if_stalled = options().stopping == Stopping::Certificate
                              ? ""
                              : "It ended by Stopping::StepAndViolation, which asks for less."};
  }
  LowerSolver<T>& lower_solver() override { return *this; }
  Reply<T> reply(const Question<T>& /*question*/, const Vector<T>& /*point*/) override {
    return {};
  }

  void adopt_units(Run<T>& run) override { this->take_units(run.units().part(0, z_.size())); }

  /// Tells the run of new units and of the subproblems' work.
  Event keep_in_step(Run<T>& run, Event event) {
    if (std::exchange(rescalings_told_, this->rescalings_) != this->rescalings_)
      run.set_units(this->rescaling_.units().part(0, run.oracle().size()));
    run.other_evaluations += std::exchange(this->program().evaluations, 0);
    beta_ = terms().beta;
    return event;
  }

  Index iterations_ = 0;

 private:
  std::unique_ptr<Driver<T>> driver_;
  Candidate<T> candidate_;
  T beta_ = 0;
  Index rescalings_told_ = 0;
};

BILEVEL_PRECOMPILED(class DrivenDc<double>);

}  // namespace bilevel::detail

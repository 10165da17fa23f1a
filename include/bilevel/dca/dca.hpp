#pragma once

#include <memory>
#include <utility>

#include "bilevel/dca/dc_subproblem.hpp"
#include "bilevel/dca/loop.hpp"

namespace bilevel {

template <IsDcProgram Program>
using DefaultDcBackEnd = DefaultBackEnd<typename Program::Scalar, Program::nonsmooth>;

namespace detail {

/// The loop on a DcProgram. The result's x is the point, and its upper_value the objective.
template <IsDcProgram Program, class Solver>
class DcProgramLoop : public DcLoop<typename Program::Scalar> {
  using T = typename Program::Scalar;
  static_assert(ConvexSolver<Unwrapped<Solver>, DcSubproblem<Program>>,
                "A back end needs `void solve(const ConvexProgram<T>&, const ConvexRequest<T>&, "
                "ConvexSolution<T>&)`.");

 public:
  void start(ConstRef<T> z0) {
    check_start("z0", z0, "the set", program_->set());
    this->begin(z0);
  }

  Result<T> solve(ConstRef<T> z0) {
    start(z0);
    return this->run();
  }

  [[nodiscard]] const Vector<T>& x() const { return this->z_; }
  [[nodiscard]] const DcSubproblem<Program>& subproblem() const { return subproblem_; }

 protected:
  DcProgramLoop(Program program, IpDcaOptions<T> options, Solver solver)
      : DcLoop<T>(std::move(options)),
        program_(std::make_unique<const Program>(std::move(program))),
        subproblem_(*program_),
        solver_(std::move(solver)) {
    require(this->options().convexification == 0, "convexification is for bilevel programs only");
  }

 private:
  ProximalSubproblem<T>& program() override { return subproblem_; }

  std::optional<Status> linearise() override {
    return subproblem_.linearise() ? std::nullopt : std::optional(Status::NotFinite);
  }

  void call_back_end(const ConvexRequest<T>& request, ConvexSolution<T>& solution) override {
    this->rescaling_.solve(unwrap(solver_), subproblem_, request, solution);
  }

  [[nodiscard]] bool back_ends_prove() const override { return ProvesOptimality<Solver>; }
  [[nodiscard]] T objective(ConstRef<T> z) const override { return program_->objective(z); }
  T constraint_unit(T measured) override { return unit_ = measured; }
  [[nodiscard]] Index x_size() const override { return x().size(); }

  bool back_ends_check_out(bool has_step) override {
    using Default = DefaultDcBackEnd<Program>;
    return Trusted<Solver, Default> || !has_step || this->step_checks_out(Default{});
  }

  Status conclude(Status reason, Result<T>& result) override {
    result.x = x();
    result.upper_value = this->value();
    Certificate<T>& certificate = result.certificate;
    certificate = {.suboptimality = 0, .tolerance = this->options().tolerance};
    const T allowed = this->options().epsilon_decay < 1 ? 0 : subproblem_.epsilon();
    certificate.violation = std::max(program_->constraint(x()) - allowed, T(0)) / unit_;
    // The set is not empty, so a back end that says so has failed.
    if (reason == Status::UpperInfeasible) return Status::BackEndFailed;
    if (reason != Status::Converged) return reason;
    this->terms().centre = x();
    if (!subproblem_.linearise()) return Status::NotFinite;
    auto&& trusted = trusted_back_end<DefaultDcBackEnd<Program>>(solver_);
    certificate.stationarity =
        this->check_step(trusted, subproblem_).stationarity(this->schedule_.beta());
    return certificate.passed() ? Status::Converged : Status::Stalled;
  }

  std::unique_ptr<const Program> program_;
  DcSubproblem<Program> subproblem_;
  Solver solver_;
  T unit_ = 1;
};

}  // namespace detail

template <Real T = double>
struct DcaOptions {
  T tolerance = default_tolerance<T>;
  Index max_iterations = 5000;
  double time_limit = infinity<double>;
  Callbacks<T> callbacks{};
  bool extrapolate = false;  ///< Safeguarded, so the objective still never rises.
};

/// DCA for min g - h over a convex set: each step minimises g less h's linearisation.
template <IsDcProgram Program, class Solver = DefaultDcBackEnd<Program>>
class Dca : public detail::DcProgramLoop<Program, Solver> {
  using T = typename Program::Scalar;
  static_assert(!Program::has_constraint, "Dca takes no DC constraint: use IpDca.");

 public:
  explicit Dca(Program program, DcaOptions<T> options = {}, Solver solver = {})
      : detail::DcProgramLoop<Program, Solver>(std::move(program),
                                               {.tolerance = options.tolerance,
                                                .max_iterations = options.max_iterations,
                                                .time_limit = options.time_limit,
                                                .callbacks = std::move(options.callbacks),
                                                .proximal_weight = 0,
                                                .inexactness = Inexactness::Exact,
                                                .extrapolate = options.extrapolate},
                                               std::move(solver)) {}
};

}  // namespace bilevel

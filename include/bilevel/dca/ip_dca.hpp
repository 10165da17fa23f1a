#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>
#include <utility>

#include "bilevel/dca/bilevel_subproblem.hpp"
#include "bilevel/dca/dca.hpp"
#include "bilevel/dca/finish.hpp"
#include "bilevel/dca/loop.hpp"
#include "bilevel/lower/value_certificate.hpp"
#include "bilevel/lower/value_model.hpp"

namespace bilevel {

/// F2 is linearised, so it has no say in which back end the subproblem needs.
template <class P>
using DefaultSubproblemBackEnd =
    DefaultBackEnd<typename P::Scalar,
                   NonsmoothLowerLevel<P> ||
                       Nonsmooth<decltype(std::declval<P>().upper_objective())> ||
                       Nonsmooth<decltype(std::declval<P>().upper_inequalities())>>;

/// The inexact proximal DC algorithm of Ye, Yuan, Zeng and Zhang, on the value function form
///
///     min F - F2  over X x Y with g, G <= 0 and h = 0,  subject to f(x, y) - V(x) <= epsilon.
///
/// F, F2, f, g and G must be jointly convex in (x, y), and h affine. They may be nonsmooth.
template <class P, class LowerSolver = DefaultLowerBackEnd<P>,
          class SubproblemSolver = DefaultSubproblemBackEnd<P>>
class IpDca : public detail::DcLoop<typename P::Scalar> {
  using T = typename P::Scalar;
  static_assert(!P::minimax, "iP-DCA takes no minimax lower level: use BicGaffa.");
  static_assert(LowerSolverFor<LowerSolver, P> &&
                    ConvexSolver<detail::Unwrapped<SubproblemSolver>, BilevelSubproblem<P>>,
                "A back end needs `void solve(const ConvexProgram<T>&, const ConvexRequest<T>&, "
                "ConvexSolution<T>&)`.");

 public:
  explicit IpDca(P problem, IpDcaOptions<T> options = {}, LowerSolver lower_solver = {},
                 SubproblemSolver subproblem_solver = {})
      : detail::DcLoop<T>(std::move(options)),
        problem_(std::make_unique<const P>(std::move(problem))),
        subproblem_(*problem_, this->options().convexification),
        lower_solver_(std::move(lower_solver)),
        subproblem_solver_(std::move(subproblem_solver)) {}

  void start(ConstRef<T> x0, ConstRef<T> y0) {
    problem_->check_start(x0, y0);
    subproblem_.resize(x0.size(), y0.size());
    model_.emplace(*problem_, x0.size(), y0);
    tries_without_finish_ = 0;
    measured_ = false;
    this->begin((Vector<T>(x0.size() + y0.size()) << x0, y0).finished());
  }

  Result<T> solve(ConstRef<T> x0, ConstRef<T> y0) {
    start(x0, y0);
    return this->run();
  }

  /// The iterate. Its y need not solve the lower level yet.
  [[nodiscard]] auto x() const { return this->z_.head(subproblem_.x_size()); }
  [[nodiscard]] auto y() const { return this->z_.tail(subproblem_.y_size()); }
  /// The last lower-level solve, and the point of X that it was made at. If it failed, its value is
  /// NaN.
  [[nodiscard]] const LowerSolution<T>& lower() const { return model_->function().solution(); }
  [[nodiscard]] const Vector<T>& lower_x() const { return model_->function().x(); }
  [[nodiscard]] const BilevelSubproblem<P>& subproblem() const { return subproblem_; }
  [[nodiscard]] const P& problem() const { return *problem_; }

 private:
  /// Smooth problems get the certificate and the finish that BiC-GAFFA has.
  static constexpr bool smooth_finish = !P::nonsmooth && !ProvesOptimality<LowerSolver>;

  ProximalSubproblem<T>& program() override { return subproblem_; }
  [[nodiscard]] Index x_size() const override { return subproblem_.x_size(); }
  [[nodiscard]] bool lower_solved() const { return model_->function().solved(); }

  [[nodiscard]] T objective(ConstRef<T> z) const override {
    return problem_->upper_value(z.head(x_size()), z.tail(subproblem_.y_size()));
  }

  T constraint_unit(T /*measured*/) override {
    measured_ = true;
    return model_->measure(this->z_, this->rescaling_);
  }

  [[nodiscard]] bool back_ends_prove() const override {
    return ProvesOptimality<LowerSolver> && ProvesOptimality<SubproblemSolver>;
  }

  [[nodiscard]] bool avoids_kink() const override {
    return std::same_as<detail::Unwrapped<SubproblemSolver>, SmoothSolver<T>> &&
           !SmoothSolver<T>::is_small(subproblem_);
  }

  [[nodiscard]] bool folds() const { return subproblem_.epsilon() == 0 && avoids_kink(); }

  void call_back_end(const ConvexRequest<T>& request, ConvexSolution<T>& solution) override {
    // Without relaxation the penalised row is never negative, so beta is a multiplier for it.
    if (subproblem_.epsilon() == 0 && solution.multipliers.size() == subproblem_.rows()) {
      solution.multipliers[subproblem_.rows() - 1] = subproblem_.beta();
    }
    subproblem_.terms().folded = folds();
    // Any decrease is a step, and the next subproblem may be in better units.
    ConvexRequest<T> limited = request;
    if (avoids_kink() && this->moved_) limited.max_iterations = 2000;
    this->rescaling_.solve(detail::unwrap(subproblem_solver_), subproblem_, limited, solution);
    subproblem_.terms().folded = false;
  }

  template <class Solver>
  void solve_lower(Solver& solver, const Vector<T>& z) {
    if (!measured_) constraint_unit(0);
    model_->solve(solver, z, this->exact_request(), this->moved_ && z == this->z_);
  }

  std::optional<Status> linearise() override {
    solve_lower(detail::unwrap(lower_solver_), subproblem_.centre());
    return write_linearisation();
  }

  std::optional<Status> write_linearisation() {
    if (!subproblem_.linearise_subtracted()) return Status::NotFinite;
    if (!lower_solved()) return detail::lower_failure(lower().status);
    subproblem_.terms().constraint_value = lower().bound;
    subproblem_.terms().constraint_slope.head(x_size()) = lower().subgradient;
    const bool rises = model_->rises_above_value(subproblem_.convexification());
    return rises ? std::optional(Status::LowerNotJointlyConvex) : std::nullopt;
  }

  bool back_ends_check_out(bool has_step) override {
    if constexpr (!detail::Trusted<LowerSolver, DefaultLowerBackEnd<P>>) {
      if (lower_solved() && !model_->checks_out(this->options().tolerance)) return false;
    }
    if constexpr (!detail::Trusted<SubproblemSolver, DefaultSubproblemBackEnd<P>>) {
      return !has_step || this->step_checks_out(DefaultSubproblemBackEnd<P>{});
    }
    return true;
  }

  [[nodiscard]] bool refines() const { return smooth_finish && this->options().refine; }
  [[nodiscard]] bool finish_is_costly() const override {
    return refines() && !detail::is_small(model_->oracle());
  }

  std::optional<Status> finish_early(Result<T>& result) override {
    if (!refines() || this->violation() > T(1e-2)) return std::nullopt;
    solve_lower(detail::unwrap(lower_solver_), this->z_);
    if (model_->rises_above_value(subproblem_.convexification()))
      return Status::LowerNotJointlyConvex;
    return refine(detail::Finish::Newton, result) ? std::optional(Status::Converged) : std::nullopt;
  }

  bool descend(Result<T>& result) override { return refine(detail::Finish::InX, result); }

  /// Replaces the result by the finish's certified solution, unless that is worse than the last
  /// lower-level solution.
  bool refine([[maybe_unused]] detail::Finish way, [[maybe_unused]] Result<T>& result) {
    if constexpr (smooth_finish) {
      if (!refines()) return false;
      const Oracle<T>& o = model_->oracle();
      Result<T> found = detail::finish(way, o, model_->point(x(), y(), lower().multipliers),
                                       this->options(), this->deadline_);
      if (!found.converged()) return false;
      const T margin = std::sqrt(this->options().tolerance) / 10 * this->measured_unit();
      if (lower_solved() &&
          detail::beats(o, model_->point(lower_x(), lower().point), found.upper_value - margin))
        return false;
      result = std::move(found);
      model_->to_own_units(result);
    }
    return smooth_finish;
  }

  Status conclude(Status reason, Result<T>& result) override {
    auto&& lower_solver = detail::trusted_back_end<DefaultLowerBackEnd<P>>(lower_solver_);
    subproblem_.terms().centre = this->z_;
    model_->function().start_from(y());
    solve_lower(lower_solver, this->z_);
    const std::optional<Status> failure = write_linearisation();
    result.certificate = {.tolerance = this->options().tolerance};
    const bool open = reason == Status::Converged || reason == Status::Stalled;
    if (open && failure != Status::LowerNotJointlyConvex) {
      const bool spared = reason == Status::Converged && !failure && needs_no_finish();
      if (!spared && refine(detail::Finish::LastChance, result)) return Status::Converged;
    }
    if (reason == Status::Converged && !failure) result.certificate.stationarity = stationarity();
    const Status found = certify(y(), result);
    if (found == Status::Converged) try_limit_of_path(lower_solver, result);
    return open ? failure.value_or(found) : name_the_cause(reason);
  }

  /// Where F's gradient vanishes, the penalty leaves no error for a costly finish to remove. The
  /// loop gets three tries to show it.
  bool needs_no_finish() {
    return finish_is_costly() && ++tries_without_finish_ <= 3 &&
           model_->function().relative_distance(y()) <= 10 * this->options().tolerance;
  }

  T stationarity() {
    auto&& solver = detail::trusted_back_end<DefaultSubproblemBackEnd<P>>(subproblem_solver_);
    subproblem_.terms().folded = folds();
    const detail::StepCheck<T> check = this->check_step(solver, subproblem_);
    subproblem_.terms().folded = false;
    return check.stationarity(this->schedule_.beta());
  }

  /// By values, at the x of the last lower-level solve.
  Status certify(ConstRef<T> own_y, Result<T>& result) {
    const Status status = detail::certify_by_values<T>(
        model_->oracle(), model_->point(lower_x(), own_y), model_->point(lower_x(), lower().point),
        lower(), model_->function().error(), ProvesOptimality<LowerSolver>, result);
    model_->to_own_units(result);
    return status;
  }

  /// The penalty leaves an error of 1 / beta in x, which the limit of the path mostly removes. It
  /// replaces the certified result if it is feasible and better.
  template <class Solver>
  void try_limit_of_path(Solver& solver, Result<T>& result) {
    Vector<T> z = this->limit_of_path();
    if (z == this->z_) return;
    subproblem_.project(z);
    solve_lower(solver, z);
    Result<T> better = result;
    if (certify(z.tail(y().size()), better) == Status::Converged &&
        better.upper_value < result.upper_value) {
      result = std::move(better);
    }
  }

  /// A back end's failure may be another's fault than the loop took it for.
  Status name_the_cause(Status reason) {
    if (reason == Status::UpperInfeasible) {
      if (!lower_is_ever_feasible()) return Status::LowerInfeasible;
      return problem_->upper_row_count() > 0 ? reason : Status::BackEndFailed;
    }
    const bool blames_lower = reason == Status::LowerInfeasible || reason == Status::LowerUnbounded;
    return blames_lower && lower_solved() ? Status::BackEndFailed : reason;
  }

  /// Whether g and h can be met at all, once G is left out.
  bool lower_is_ever_feasible() {
    if (lower_solved()) return true;
    BilevelSubproblem<P> relaxed = subproblem_;
    relaxed.keep_lower_rows_only();
    ConvexSolution<T> solution{.point = this->z_};
    DefaultSubproblemBackEnd<P> solver;
    this->rescaling_.solve(solver, relaxed, this->exact_request(), solution);
    return solution.status != ConvexStatus::Infeasible;
  }

  std::unique_ptr<const P> problem_;
  BilevelSubproblem<P> subproblem_;
  LowerSolver lower_solver_;
  SubproblemSolver subproblem_solver_;
  std::optional<detail::ValueModel<P>> model_;
  int tries_without_finish_ = 0;
  bool measured_ = false;
};

/// iP-DCA for a DcProgram.
template <IsDcProgram Program, class Solver>
class IpDca<Program, Absent, Solver> : public detail::DcProgramLoop<Program, Solver> {
 public:
  explicit IpDca(Program program, IpDcaOptions<typename Program::Scalar> options = {},
                 Solver solver = {})
      : detail::DcProgramLoop<Program, Solver>(std::move(program), std::move(options),
                                               std::move(solver)) {}
};

template <IsDcProgram Program, class Solver = DefaultDcBackEnd<Program>>
IpDca(Program, IpDcaOptions<typename Program::Scalar> = {}, Solver = {})
    -> IpDca<Program, Absent, Solver>;

}  // namespace bilevel

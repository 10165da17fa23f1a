#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>
#include <utility>

#include "bilevel/dca/bilevel_subproblem.hpp"
#include "bilevel/dca/dca.hpp"

#include "bilevel/dca/loop.hpp"

#include "bilevel/lower/value_model.hpp"
#include "bilevel/stages/default_plan.hpp"

namespace bilevel {
namespace detail {
template <class P>
class ProblemRunner;

template <class P>
concept NonsmoothUpperRows = Nonsmooth<decltype(std::declval<P>().upper_inequalities())>;
}  // namespace detail

/// F2 is linearised, so it has no say in which back end the subproblem needs.
template <class P, class F = decltype(std::declval<P>().upper_objective())>
using DefaultSubproblemBackEnd = std::conditional_t<
    !NonsmoothLowerLevel<P> && !Nonsmooth<F> && !detail::NonsmoothUpperRows<P>,
    SmoothSolver<typename P::Scalar>,
    std::conditional_t<(RegularisedLowerLevel<P> ||
                        !NonsmoothLowerLevel<P>)&&detail::KinksAreKnown<F> &&
                           !detail::NonsmoothUpperRows<P>,
                       NormBackEnd<typename P::Scalar>, Bundle<typename P::Scalar>>>;

/// The inexact proximal DC algorithm of Ye, Yuan, Zeng and Zhang, on the value function form
///
///     min F - F2  over X x Y with g, G <= 0 and h, H = 0,  subject to f(x, y) - V(x) <= epsilon.
///
/// F, F2, f, g and G must be jointly convex in (x, y), and h and H affine. They may be nonsmooth.
template <class P, class LowerBackEnd = DefaultLowerBackEnd<P>,
          class SubproblemSolver = DefaultSubproblemBackEnd<P>>
class IpDca : public detail::DcLoop<typename P::Scalar> {
  using T = typename P::Scalar;
  static_assert(!P::minimax, "iP-DCA takes no minimax lower level: use BicGaffa.");
  static_assert(
      !requires { requires P::priced; },
      "iP-DCA has no multipliers for F or the upper rows to use: use solve or BicGaffa.");
  static_assert(LowerSolverFor<LowerBackEnd, P> &&
                    ConvexSolver<detail::Unwrapped<SubproblemSolver>, BilevelSubproblem<P>>,
                "A back end needs `void solve(const ConvexProgram<T>&, const ConvexRequest<T>&, "
                "ConvexSolution<T>&)`.");

 public:
  explicit IpDca(P problem, IpDcaOptions<T> options = {}, LowerBackEnd lower_solver = {},
                 SubproblemSolver subproblem_solver = {})
      : detail::DcLoop<T>(std::move(options)),
        problem_(std::make_unique<const P>(std::move(problem))),
        subproblem_(*problem_, this->options().convexification),
        lower_solver_(std::move(lower_solver)),
        subproblem_solver_(std::move(subproblem_solver)) {}

  void start(ConstRef<T> x0, ConstRef<T> y0) { start({.x = x0, .y = y0}, std::nullopt, {}); }
  /// Goes on from an earlier result and its penalty, perhaps of a neighbouring problem.
  void start(const Result<T>& warm) { start(warm, warm.penalty, {}); }

  Result<T> solve(ConstRef<T> x0, ConstRef<T> y0) {
    start(x0, y0);
    return this->run();
  }
  Result<T> solve(const Result<T>& warm) {
    start(warm);
    return this->run();
  }

  /// The stages that it runs on a problem with these traits.
  static Plan<T> plan(const Traits& traits) {
    if constexpr (smooth_finish) {
      return default_plan<T>(traits).loop_first();
    } else if constexpr (ProvesOptimality<LowerBackEnd>) {
      return {.method = "iP-DCA"};
    } else {
      return plan_by_values<T>("iP-DCA", detail::test_nearby_values<T>);
    }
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
  template <class>
  friend class detail::ProblemRunner;

  /// Smooth problems get the certificate and the finish that BiC-GAFFA has.
  static constexpr bool smooth_finish = !P::nonsmooth && !ProvesOptimality<LowerBackEnd>;

  /// `last_steps` follow the plan's own.
  void start(const Result<T>& from, std::optional<T> warm_penalty, const Plan<T>& last_steps) {
    problem_->check_start(from.x, from.y);
    if constexpr (detail::IsRegularised<decltype(problem_->lower_objective())>) {
      detail::require(problem_->lower_objective().penalty().is_constant(),
                      "iP-DCA needs a regulariser with constant weights, since x times a norm of y "
                      "is not jointly convex: use bilevel::solve");
    }
    subproblem_.resize(from.x.size(), from.y.size());
    model_.emplace(*problem_, from.x.size(), from.y);
    measured_ = trusted_ = false;
    const Oracle<T>& o = model_->oracle();
    const Vector<T> z = from.multipliers.size() == o.nz ? from.multipliers : Vector<T>::Zero(o.nz);
    const auto& options = this->options();
    this->begin(o,
                plan(traits_of(o, true)).filtered(options.refine, options.escape).then(last_steps),
                o.join(from.x, from.y, z), warm_penalty);
  }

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
    return ProvesOptimality<LowerBackEnd> && ProvesOptimality<SubproblemSolver>;
  }

  [[nodiscard]] bool avoids_kink() const override {
    using Solver = detail::Unwrapped<SubproblemSolver>;
    return std::same_as<Solver, NormBackEnd<T>> ||
           (std::same_as<Solver, SmoothSolver<T>> && !SmoothSolver<T>::is_small(subproblem_));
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
    trusted_ = false;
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
    if constexpr (!detail::Trusted<LowerBackEnd, DefaultLowerBackEnd<P>>) {
      if (lower_solved() && !model_->checks_out(this->options().tolerance)) return false;
    }
    if constexpr (!detail::Trusted<SubproblemSolver, DefaultSubproblemBackEnd<P>>) {
      return !has_step || this->step_checks_out(DefaultSubproblemBackEnd<P>{}, subproblem_);
    }
    return true;
  }

  [[nodiscard]] bool hands_over() const override { return smooth_finish && this->options().refine; }
  [[nodiscard]] bool is_far_from_lower_solution() const override {
    return model_->function().relative_distance(y()) > 10 * this->options().tolerance;
  }

  /// By the back end whose word the certificate takes, unless the last solve was that one.
  void solve_lower_for_certain(const Vector<T>& z) {
    if (trusted_ && blas::distance(lower_x(), blas::head(z, x_size())) == 0) return;
    auto&& solver = detail::trusted_back_end<DefaultLowerBackEnd<P>>(lower_solver_);
    model_->function().start_from(z.tail(subproblem_.y_size()));
    solve_lower(solver, z);
    trusted_ = true;
  }

  std::optional<Status> linearise_at_iterate() override {
    subproblem_.terms().centre = this->z_;
    solve_lower_for_certain(this->z_);
    return write_linearisation();
  }

  detail::LowerSolver<T>& lower_solver() override {
    if constexpr (smooth_finish) {
      return smooth_solver_;
    } else {
      return *this;
    }
  }

  detail::Reply<T> reply(const detail::Question<T>& question, const Vector<T>& point) override {
    Vector<T> z(this->z_.size());
    this->rescaling_.units().to_own(question.oracle.xy(point), 0, z);
    const Deadline own = std::exchange(this->deadline_, question.deadline);
    solve_lower_for_certain(z);
    this->deadline_ = own;
    detail::Reply<T> found = model_->reply(question, point);
    found.proven = ProvesOptimality<LowerBackEnd>;
    return found;
  }

  const detail::Candidate<T>& iterate(detail::Run<T>& /*run*/) override {
    return this->candidate(this->z_, lower().multipliers);
  }

  [[nodiscard]] typename detail::Method<T>::Standing standing() const override {
    auto now = detail::DcLoop<T>::standing();
    now.has_multipliers = smooth_finish || lower().multipliers.size() > 0;
    return now;
  }

  /// The penalty leaves an error of 1 / beta in x, which the limit of the path mostly removes. So
  /// that is offered too, once the iterate has passed.
  void propose(detail::Run<T>& run) override {
    auto&& solver = detail::trusted_back_end<DefaultSubproblemBackEnd<P>>(subproblem_solver_);
    subproblem_.terms().folded = folds();
    const T fall = this->check_step(solver, subproblem_).stationarity(this->schedule_.beta());
    subproblem_.terms().folded = false;
    if (!run.offer({iterate(run).point, fall, true})) return;
    Vector<T> z = this->limit_of_path();
    if (z == this->z_) return;
    subproblem_.project(z);
    run.offer({this->candidate(z, lower().multipliers).point, fall, true});
  }

  Status name_the_cause(Status reason) override {
    solve_lower_for_certain(this->z_);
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
  LowerBackEnd lower_solver_;
  SubproblemSolver subproblem_solver_;
  std::optional<detail::ValueModel<P>> model_;
  std::conditional_t<smooth_finish, detail::SmoothLowerSolver<T>, Absent> smooth_solver_;
  bool measured_ = false;
  bool trusted_ = false;  // the last lower-level solve was for certain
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

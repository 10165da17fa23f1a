#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>
#include <utility>

#include "bilevel/dca/bilevel_subproblem.hpp"
#include "bilevel/dca/dca.hpp"
#include "bilevel/dca/loop.hpp"
#include "bilevel/lower/value_certificate.hpp"
#include "bilevel/lower/value_function.hpp"
#include "bilevel/refine/piece_search.hpp"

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
    value_.emplace(*problem_, x0.size(), y0);
    lower_scales_.reset();
    last_.value = not_a_number<T>;
    this->begin((Vector<T>(x0.size() + y0.size()) << x0, y0).finished());
  }

  Result<T> solve(ConstRef<T> x0, ConstRef<T> y0) {
    start(x0, y0);
    return this->run();
  }

  /// The iterate. Its y need not solve the lower level yet.
  [[nodiscard]] auto x() const { return this->iterate().head(subproblem_.x_size()); }
  [[nodiscard]] auto y() const { return this->iterate().tail(subproblem_.y_size()); }
  /// The last lower-level solve, and the point of X that it was made at. If it failed, its value is
  /// NaN.
  [[nodiscard]] const LowerSolution<T>& lower() const { return value_->solution(); }
  [[nodiscard]] const Vector<T>& lower_x() const { return value_->x(); }
  [[nodiscard]] const BilevelSubproblem<P>& subproblem() const { return subproblem_; }
  [[nodiscard]] const P& problem() const { return *problem_; }

 private:
  using Terms = detail::SubproblemTerms<T>;
  /// Smooth problems get the certificate and the finish that BiC-GAFFA has.
  static constexpr bool smooth_finish = !P::nonsmooth && !ProvesOptimality<LowerSolver>;

  ProximalSubproblem<T>& program() override { return subproblem_; }
  [[nodiscard]] Index x_size() const override { return subproblem_.x_size(); }
  [[nodiscard]] const Oracle<T>& oracle() const { return value_->program().oracle(); }

  [[nodiscard]] T objective(ConstRef<T> z) const override {
    return problem_->upper_value(z.head(x_size()), z.tail(subproblem_.y_size()));
  }

  void solve_subproblem(const ConvexRequest<T>& request, ConvexSolution<T>& solution) override {
    // Without relaxation the penalised row is never negative, so beta is a multiplier for it.
    if (subproblem_.epsilon() == 0 && solution.multipliers.size() == subproblem_.rows()) {
      solution.multipliers[subproblem_.rows() - 1] = subproblem_.beta();
    }
    detail::unwrap(subproblem_solver_).solve(std::as_const(subproblem_), request, solution);
  }

  /// Only f's slope in y counts, since adding a function of x to f changes no solution.
  T constraint_unit(T /*measured*/) override {
    const Oracle<T>& o = oracle();
    lower_scales_ = estimate_scales(o, o.join(x(), y(), Vector<T>::Zero(o.nz))).lower;
    return lower_unit_ = lower_scales_->objective * std::hypot(T(1), y().norm());
  }

  template <class Solver>
  void solve_lower(Solver& solver, ConstRef<T> z, bool from_subproblem) {
    if (!lower_scales_) constraint_unit(0);
    ConvexRequest<T> request = this->exact_request();
    request.scales = &*lower_scales_;
    value_->program().set_x(z.head(x_size()));
    if (value_->solve(solver, request).status != ConvexStatus::Infeasible || !from_subproblem)
      return;
    // At the edge of V's domain, an inexact subproblem leaves the lower level just infeasible. The
    // multipliers of rows that are relaxed to hold at y still give a linearisation below V.
    Vector<T> slack(oracle().nz);
    problem_->lower_rows(x(), y(), slack);
    slack.head(oracle().inequalities) = slack.head(oracle().inequalities).cwiseMax(T(0));
    value_->program().relax(slack);
    value_->start_from(y());
    value_->solve(solver, request);
  }

  std::optional<Status> linearise() override {
    const Vector<T>& centre = subproblem_.centre();
    solve_lower(detail::unwrap(lower_solver_), centre,
                this->has_moved() && centre == this->iterate());
    return write_linearisation();
  }

  std::optional<Status> write_linearisation() {
    Terms& terms = subproblem_.terms();
    if constexpr (P::has_subtracted_objective) {
      Ref<T> dx = terms.objective_slope.head(x_size());
      Ref<T> dy = terms.objective_slope.tail(subproblem_.y_size());
      using View = Eigen::Ref<const Vector<T>>;
      problem_->subtracted_objective().gradient(View(terms.centre.head(dx.size())),
                                                View(terms.centre.tail(dy.size())), dx, dy);
      if (!detail::all_finite(terms.objective_slope)) return Status::NotFinite;
    }
    if (!value_->solved()) return detail::lower_failure(lower().status);
    terms.constraint_value = lower().bound;
    terms.constraint_slope.head(x_size()) = lower().subgradient;
    return rises_above_value() ? std::optional(Status::LowerNotJointlyConvex) : std::nullopt;
  }

  /// Whether the new linearisation is above V at the last x, or the last one above V at the new x.
  bool rises_above_value() {
    const LowerSolution<T>& now = lower();
    if (now.status != ConvexStatus::Solved) return false;
    // A row that holds only to the tolerance lowers the value by as much times its multiplier.
    const T slack = 100 * this->exact_request().tolerance * (1 + now.point.norm());
    const bool priced = now.multipliers.size() == oracle().nz;
    const T value = std::max(now.value, now.bound) +
                    (priced ? slack * now.multipliers.cwiseAbs().dot(lower_scales_->rows) : 0);
    bool rises = false;
    if (!std::isnan(last_.value)) {
      const auto move = lower_x() - last_.x;
      const T forward = last_.subgradient.dot(move);
      const T backward = -now.subgradient.dot(move);
      const T rise = std::max(last_.bound + forward - value,
                              std::min(now.value, now.bound) + backward - last_.value);
      const T accuracy = std::max(default_tolerance<T>, 100 * this->exact_request().tolerance);
      rises = rise > subproblem_.convexification() / 2 * move.squaredNorm() +
                         std::sqrt(accuracy) * (std::abs(forward) + std::abs(backward)) +
                         accuracy * std::max(lower_unit_, last_.unit) +
                         100 * machine_epsilon<T> * std::abs(value);
    }
    last_.x = lower_x();
    last_.subgradient = now.subgradient;
    last_.bound = std::min(now.value, now.bound);
    last_.value = value;
    last_.unit = lower_unit_;
    return rises;
  }

  bool back_ends_check_out(bool has_step) override {
    if constexpr (!detail::Trusted<LowerSolver, DefaultLowerBackEnd<P>>) {
      if (value_->solved() && !lower_checks_out()) return false;
    }
    if constexpr (!detail::Trusted<SubproblemSolver, DefaultSubproblemBackEnd<P>>) {
      return !has_step || this->step_checks_out(DefaultSubproblemBackEnd<P>{});
    }
    return true;
  }

  [[nodiscard]] bool lower_checks_out() const {
    ValueFunction<P> check(*problem_, x_size(), lower().point);
    const LowerSolution<T>& truth = check(lower_x());
    if (truth.status != ConvexStatus::Solved) return true;
    const T error =
        std::max(std::abs(lower().value - truth.value), std::abs(lower().bound - truth.value));
    return error <= std::sqrt(this->options().tolerance) / 10 * lower_unit_ +
                        100 * machine_epsilon<T> * std::abs(truth.value);
  }

  std::optional<Status> finish_early([[maybe_unused]] Result<T>& result) override {
    if constexpr (smooth_finish) {
      // Newton's method is cheap to try on a small problem, and must start nearer on a large one.
      const bool near = detail::is_small(oracle())
                            ? this->violation() <= T(1e-2)
                            : this->violation() + subproblem_.epsilon() / lower_unit_ <= T(1e-4);
      if (!this->options().refine || !near) return std::nullopt;
      solve_lower(detail::unwrap(lower_solver_), this->iterate(), true);
      if (rises_above_value()) return Status::LowerNotJointlyConvex;
      if (refine(result, false)) return Status::Converged;
    }
    return std::nullopt;
  }

  /// Replaces the result by a certified solution from Newton's method, unless that is worse than
  /// the refit at the iterate's x, which `lower()` holds.
  bool refine(Result<T>& result, bool last_chance) {
    const Oracle<T>& o = oracle();
    const bool known = lower().multipliers.size() == o.nz;
    const Vector<T> point = o.join(x(), y(), known ? lower().multipliers : Vector<T>::Zero(o.nz));
    const T tolerance = this->options().tolerance;
    detail::PieceSearch<T> search(o, point, tolerance, this->exact_request().deadline);
    search.finish(point);
    const bool widen = this->options().escape && detail::is_small(o);
    if (widen && (last_chance || search.best().converged())) search.escape(point);
    if (!search.best().converged()) return false;
    if (value_->solved()) {
      const Vector<T> refit = o.join(x(), lower().point, o.z(point));
      Vector<T> rows(o.upper_row_count);
      o.upper_rows(refit, rows);
      const T margin = std::sqrt(tolerance) / 10 * this->measured_unit();
      const bool beaten = o.upper_value(refit) + margin < search.best().upper_value;
      if (beaten && (rows.array() <= 0).all()) return false;
    }
    result = search.best();
    return true;
  }

  Status conclude(Status reason, Result<T>& result) override {
    auto&& lower_solver = detail::trusted_back_end<DefaultLowerBackEnd<P>>(lower_solver_);
    subproblem_.terms().centre = this->iterate();
    value_->start_from(y());
    solve_lower(lower_solver, this->iterate(), this->has_moved());
    const std::optional<Status> failure = write_linearisation();
    result.certificate = {.tolerance = this->options().tolerance};
    const bool open = reason == Status::Converged || reason == Status::Stalled;
    if constexpr (smooth_finish) {
      const bool tries = open && this->options().refine && failure != Status::LowerNotJointlyConvex;
      if (tries && refine(result, true)) return Status::Converged;
    }
    if (reason == Status::Converged && !failure) {
      auto&& solver = detail::trusted_back_end<DefaultSubproblemBackEnd<P>>(subproblem_solver_);
      result.certificate.stationarity = this->stationarity(solver, subproblem_);
    }
    const Status found =
        detail::certify_by_values<T>(oracle(), x(), y(), lower(), value_->error(), result);
    if (found == Status::Converged) try_limit_of_path(lower_solver, result);
    if (open) return failure.value_or(found);
    if (reason == Status::UpperInfeasible) {
      if (!lower_is_ever_feasible()) return Status::LowerInfeasible;
      return problem_->upper_row_count() > 0 ? reason : Status::BackEndFailed;
    }
    const bool blames_lower = reason == Status::LowerInfeasible || reason == Status::LowerUnbounded;
    return blames_lower && value_->solved() ? Status::BackEndFailed : reason;
  }

  /// The penalty leaves an error of 1 / beta in x, which the limit of the path mostly removes. It
  /// replaces the certified result if it is feasible and better.
  template <class Solver>
  void try_limit_of_path(Solver& solver, Result<T>& result) {
    Vector<T> z = this->limit_of_path();
    if (z == this->iterate()) return;
    subproblem_.project(z);
    solve_lower(solver, z, false);
    Result<T> better = result;
    const Status status = detail::certify_by_values<T>(oracle(), lower_x(), z.tail(y().size()),
                                                       lower(), value_->error(), better);
    if (status == Status::Converged && better.upper_value < result.upper_value)
      result = std::move(better);
  }

  /// Whether g and h can be met at all, once G is left out.
  bool lower_is_ever_feasible() {
    if (value_->solved()) return true;
    BilevelSubproblem<P> relaxed = subproblem_;
    relaxed.keep_lower_rows_only();
    ConvexSolution<T> solution{.point = this->iterate()};
    DefaultSubproblemBackEnd<P> solver;
    solver.solve(relaxed, this->exact_request(), solution);
    return solution.status != ConvexStatus::Infeasible;
  }

  std::unique_ptr<const P> problem_;
  BilevelSubproblem<P> subproblem_;
  LowerSolver lower_solver_;
  SubproblemSolver subproblem_solver_;
  std::optional<ValueFunction<P>> value_;
  std::optional<ProgramScales<T>> lower_scales_;
  T lower_unit_ = 1;
  struct {
    Vector<T> x, subgradient;
    T bound = 0, value = 0, unit = 0;
  } last_;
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

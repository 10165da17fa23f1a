#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include "bilevel/convex/scaled_program.hpp"
#include "bilevel/convex/smooth_solver.hpp"
#include "bilevel/lower/certifier.hpp"

namespace bilevel::detail {

/// The lower level with amount * tilt . y added to f.
template <Real T>
class TiltedLowerLevel final : public LowerLevel<T> {
 public:
  using LowerLevel<T>::LowerLevel;

  Vector<T> tilt;
  T amount = 0;

  T evaluate(ConstRef<T> y, Ref<T> values) const override {
    return LowerLevel<T>::evaluate(y, values) + amount * blas::dot(tilt, y);
  }
  void gradient(ConstRef<T> y, ConstRef<T> weights, Ref<T> out) const override {
    LowerLevel<T>::gradient(y, weights, out);
    blas::add(out, amount, tilt);
  }
};

/// F(x, y*(x)) as a program in x, for a problem without upper rows. With V(x, t) the value of the
/// lower level when tilted by t grad_y F, the chain rule's term is d2V / dx dt: the change of
/// grad_x L between two tilted solutions.
template <Real T>
class ReducedProblem final : public ConvexProgram<T> {
 public:
  /// The oracle must outlive it.
  ReducedProblem(const Oracle<T>& oracle, Vector<T> point, Deadline deadline)
      : o_(oracle),
        lower_(oracle),
        point_(std::move(point)),
        deadline_(deadline),
        scales_(estimate_scales(o_, point_).lower) {
    lower_.tilt.setZero(o_.ny);
    response_.setZero(o_.ny);
  }

  /// Far from the solution, looser lower-level solves will do.
  void set_rough(bool rough) {
    rough_ = rough;
    solved_ = false;
  }

  /// x with its lower-level solution; valid until the next call.
  const Vector<T>& point(ConstRef<T> x) const {
    follow(x);
    return point_;
  }

  [[nodiscard]] Index size() const override { return o_.nx; }
  [[nodiscard]] Index rows() const override { return 0; }

  T evaluate(ConstRef<T> x, Ref<T> /*values*/) const override {
    return follow(x) ? o_.upper_value(point_) : not_a_number<T>;
  }

  void gradient(ConstRef<T> x, ConstRef<T> /*weights*/, Ref<T> out) const override {
    blas::fill(out, not_a_number<T>);
    if (!follow(x)) return;
    full_.resize(o_.size());
    tilted_.resize(o_.nx + o_.ny);
    o_.upper_gradient(point_, full_);
    const T pull = blas::norm(o_.y(full_));
    if (pull > 0) {
      blas::scale(lower_.tilt, scales_.objective / pull, o_.y(full_));
      if (!fit_tilt()) return;
      const T weight = pull / (2 * amount_ * scales_.objective);
      for (const T sign : {T(1), T(-1)}) {
        if (sign < 0 && !solve(-amount_)) return;
        o_.gradient_xy(x, solution_.point, solution_.multipliers, tilted_);
        blas::add(o_.x(full_), sign * weight, o_.x(tilted_));
      }
    }
    blas::copy(out, o_.x(full_));
  }

  void rows_gradient(ConstRef<T> /*x*/, ConstRef<T> /*weights*/, Ref<T> out) const override {
    blas::fill(out, 0);
  }
  void multiplier_bounds(Ref<T> /*lower*/, Ref<T> /*upper*/) const override {}
  void project(Ref<T> x) const override { o_.project(Block::X, x); }
  bool describe(SetDescription<T>& description) const override {
    return o_.describe(Block::X, description, 0);
  }
  [[nodiscard]] bool separable() const override { return o_.separable(Block::X); }

 private:
  static constexpr bool single = std::same_as<T, float>;
  static constexpr T finest = single ? T(1e-6) : T(1e-12);
  /// In gradients of the lower level. Kinks in y* would otherwise hold the descent for long.
  [[nodiscard]] Index most_work() const {
    if (o_.steep_bounds) return 20'000 * o_.ny;
    return std::min<Index>((o_.inequalities > 0 ? 2000 : 10'000) * o_.ny, 100'000);
  }
  static constexpr T largest_tilt = single ? T(1e-1) : T(1e-3);

  bool solve(T amount) const {
    lower_.amount = amount;
    solution_.point.resize(o_.ny);
    blas::combine(solution_.point, o_.y(point_), amount, response_);
    solution_.multipliers = blas::copy_of(o_.z(point_));
    if (work_ > most_work()) return false;
    const T accuracy = rough_ && !single ? T(1e-9) : finest;
    const bool dense =
        o_.ny <= 40 || ((o_.nz > 0 || o_.steep_bounds) && SmoothSolver<T>::is_small(lower_));
    const ConvexRequest<T> request{.tolerance = accuracy,
                                   .max_iterations = dense ? 50 : 2000,
                                   .deadline = deadline_,
                                   .scales = &scales_};
    if (dense) {
      solver_.solve(lower_, request, solution_);
    } else {
      first_order_.solve(lower_, request, solution_);
    }
    work_ += solution_.iterations * (dense ? o_.ny : 1);
    return solution_.status == ConvexStatus::Solved ||
           (solution_.status == ConvexStatus::Inaccurate &&
            solution_.residual <= 100 * accuracy * scales_.objective);
  }

  bool follow(ConstRef<T> x) const {
    if (solved_ && blas::distance(x, o_.x(point_)) == 0) return true;
    blas::copy(o_.x(point_), x);
    lower_.set_x(x);
    solved_ = solve(0);
    if (!solved_) return false;
    blas::copy(o_.y(point_), solution_.point);
    blas::copy(o_.z(point_), solution_.multipliers);
    return true;
  }

  /// Solves with a tilt that moves y little enough for a difference. False where y jumps.
  bool fit_tilt() const {
    for (int attempt = 0; attempt < 4; ++attempt) {
      const T move = solve(amount_) ? relative_distance<T>(o_.y(point_), solution_.point) : 1;
      if (move <= largest_tilt) {
        blas::generate(response_,
                       [&](Index j) { return (solution_.point[j] - o_.y(point_)[j]) / amount_; });
        return true;
      }
      amount_ = std::max(amount_ * largest_tilt / (4 * move), T(1e4) * finest);
    }
    return false;
  }

  const Oracle<T>& o_;
  mutable TiltedLowerLevel<T> lower_;
  mutable Vector<T> point_, full_, tilted_;
  mutable Vector<T> response_;  // the last move of y for each unit of tilt, as a warm start
  Deadline deadline_;
  ProgramScales<T> scales_;
  mutable SmoothSolver<T> solver_;
  mutable FirstOrder<T> first_order_;
  mutable Index work_ = 0;
  mutable ConvexSolution<T> solution_;
  mutable T amount_ = largest_tilt;
  mutable bool solved_ = false;
  bool rough_ = false;
};

/// Weights, such as a penalty for each feature, spread over orders of magnitude and act through
/// their logarithms. If x has such entries, which a box keeps from being negative, this descends in
/// short rounds, each with their present sizes as their units.
template <Real T>
void descend_by_ratios(const ReducedProblem<T>& reduced, FirstOrder<T>& solver,
                       ConvexRequest<T> request, ConvexSolution<T>& path) {
  const Index size = reduced.size();
  SetDescription<T> set(size);
  if (size < 8 || !reduced.separable() || !reduced.describe(set)) return;
  if (std::any_of(set.lower.data(), set.lower.data() + size, [](T bound) { return bound < 0; }))
    return;
  Vector<T> unit(size);
  Vector<T> scratch(size);
  const ScaledProgram<T> scaled(reduced, unit, scratch);
  request.max_iterations = 40;
  for (int round = 0; round < 12; ++round) {
    // Powers of two keep a point on its bounds. An entry near 0 needs room to leave it.
    const T least = positive_or_one(max_abs(path.point)) / 1000;
    blas::generate(unit,
                   [&](Index j) { return std::ldexp(T(1), std::ilogb(path.point[j] + least)); });
    scaled.divide(path.point, 0);
    solver.solve(scaled, request, path);
    blas::multiply(path.point, path.point, unit);
    if (path.status != ConvexStatus::Inaccurate || path.iterations < request.max_iterations) return;
  }
}

/// L-BFGS on F(x, y*(x)) from a point's x, where y* is unique and smooth. Each step costs three
/// lower-level solves, but the true F never rises, and neither the lower level's conditioning nor
/// the units of y can mislead it. Replaces `result` if it reaches a better certified point.
/// It does nothing for a minimax problem, or one with upper rows.
template <Real T>
void descend_in_x(const Oracle<T>& o, Vector<T> point, T tolerance, const Deadline& deadline,
                  Result<T>& result) {
  if (o.minimax || o.upper_row_count > 0) return;
  ConvexSolution<T> path{.point = blas::copy_of(o.x(point))};
  ReducedProblem<T> reduced(o, std::move(point), deadline);
  FirstOrder<T> solver;
  // The second round takes its units near the solution.
  for (const bool rough : {true, false}) {
    reduced.set_rough(rough);
    if (!std::isfinite(reduced.evaluate(path.point, path.multipliers))) return;
    ProgramScales<T> scales = estimate_scales(reduced, path.point);
    if (!rough)
      scales.objective =
          std::min(scales.objective, estimate_scales(o, reduced.point(path.point)).upper);
    const T accuracy = rough ? std::sqrt(tolerance) : tolerance / 2;
    const ConvexRequest<T> request{
        .tolerance = accuracy, .max_iterations = 300, .deadline = deadline, .scales = &scales};
    descend_by_ratios(reduced, solver, request, path);
    solver.solve(reduced, request, path);
    if (path.status != ConvexStatus::Solved && path.status != ConvexStatus::Inaccurate) return;
  }
  Result<T> found;
  Certifier<T>(o, tolerance, deadline).certify(reduced.point(path.point), path.residual, found);
  if (!found.converged()) return;
  const T margin = tolerance * std::abs(result.upper_value);
  if (result.converged() && found.upper_value >= result.upper_value - margin) return;

  result = std::move(found);
}

}  // namespace bilevel::detail

#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include "bilevel/convex/exact_solver.hpp"
#include "bilevel/core/thresholds.hpp"
#include "bilevel/lower/lower_program.hpp"
#include "bilevel/oracle/scales.hpp"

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

/// F(x, y*(x)) and G(x, y*(x)) as a program in x. With V(x, t) the value of the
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
        y_set_(o_.ny),
        scales_(estimate_scales(o_, point_).lower) {
    o_.describe(Block::Y, y_set_, 0);
    full_.resize(o_.size());
    tilted_.resize(o_.nx + o_.ny);
    lower_.tilt.setZero(o_.ny);
    response_.setZero(o_.ny);
  }

  /// Far from the solution, looser lower-level solves will do.
  void set_rough(bool rough) {
    rough_ = rough;
    solved_ = false;
  }

  /// Solves the lower level at x; false if that fails.
  bool follow(ConstRef<T> x) const {
    if (is_at(x)) return true;
    blas::copy(o_.x(point_), x);
    lower_.set_x(x);
    solved_ = solve(0);
    if (!solved_) return false;
    blas::copy(o_.y(point_), solution_.point);
    blas::copy(o_.z(point_), solution_.multipliers);
    return true;
  }

  /// x with its lower-level solution; valid until the next call.
  const Vector<T>& point(ConstRef<T> x) const {
    follow(x);
    return point_;
  }

  [[nodiscard]] Index size() const override { return o_.nx; }
  [[nodiscard]] Index rows() const override { return o_.upper_row_count; }

  T evaluate(ConstRef<T> x, Ref<T> values) const override {
    const bool solved = follow(x);
    o_.upper_rows(point_, values);
    return solved && !plunges() ? o_.upper_value(point_) : not_a_number<T>;
  }

  void gradient(ConstRef<T> x, ConstRef<T> weights, Ref<T> out) const override {
    // A descent asks for the gradient where it has just asked for the value, and may step there.
    if (o_.steep_bounds && is_at(x)) last_y_ = o_.y(point_);
    differentiate(x, true, weights, out);
  }
  void rows_gradient(ConstRef<T> x, ConstRef<T> weights, Ref<T> out) const override {
    differentiate(x, false, weights, out);
  }

  void multiplier_bounds(Ref<T> lower, Ref<T> upper) const override {
    o_.upper_multiplier_bounds(lower, upper);
  }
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
  /// How far a tilt may move y, unless rounding asks for more and y's response is linear.
  static constexpr T usual_move = single ? T(1e-1) : T(1e-3);

  void differentiate(ConstRef<T> x, bool with_objective, ConstRef<T> weights, Ref<T> out) const {
    blas::fill(out, not_a_number<T>);
    if (!follow(x)) return;
    blas::fill(full_, 0);
    if (with_objective) o_.upper_gradient(point_, full_);
    o_.add_upper_rows_gradient(point_, weights, full_);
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
      adapt_move();
    }
    blas::copy(out, o_.x(full_));
  }

  /// True if an entry of y has come far nearer a steep bound in one step. F is flat in what has all
  /// but vanished, so a step that overshoots there is never taken back.
  [[nodiscard]] bool plunges() const {
    bool any = false;
    for (Index j = 0; j < last_y_.size(); ++j) {
      const T y = o_.y(point_)[j];
      any |= 3 * (y - y_set_.lower[j]) < last_y_[j] - y_set_.lower[j] ||
             3 * (y_set_.upper[j] - y) < y_set_.upper[j] - last_y_[j];
    }
    return any;
  }

  [[nodiscard]] bool is_at(ConstRef<T> x) const {
    return solved_ && blas::distance(x, o_.x(point_)) == 0;
  }

  bool solve(T amount) const {
    lower_.amount = amount;
    solution_.point.resize(o_.ny);
    blas::combine(solution_.point, o_.y(point_), amount, response_);
    solution_.multipliers.resize(o_.nz);
    blas::copy(solution_.multipliers, o_.z(point_));
    if (work_ > most_work()) return false;
    // A tilt that had to be slight has met a flat direction, whose slopes are as slight.
    const T accuracy = (rough_ && !single ? T(1e-9) : finest) * (is_stiff() ? softness() : 1);
    // Where steep bounds hold up first-order steps, Newton's method takes over at a larger size.
    const bool may_switch =
        !dense_ && o_.steep_bounds && o_.ny + o_.nz <= thresholds.steep_dense_size;
    const Index newton_steps = o_.steep_bounds ? 100 : amount == 0 ? 50 : 15;
    const Index gradient_steps = may_switch ? 200 : 2000;
    // A tilt that takes y far has made it jump, however it ends.
    const ConvexRequest<T> request{
        .tolerance = accuracy,
        .max_iterations = dense_ ? newton_steps : gradient_steps,
        .deadline = deadline_,
        .scales = &scales_,
        .divergence = amount == 0 ? ConvexRequest<T>{}.divergence : 1000};
    solver_.solve(lower_, dense_, request, solution_);
    work_ += solution_.iterations * (dense_ ? o_.ny : 1);
    const bool inaccurate = solution_.status == ConvexStatus::Inaccurate;
    bool solved = solution_.status == ConvexStatus::Solved ||
                  (inaccurate && solution_.residual <= 100 * accuracy * scales_.objective);
    if (dense_ && is_stiff() && (solved || inaccurate)) {
      const T tolerance = default_tolerance<T> / 10;
      solved = error_at(solver_.refine(lower_, true, request, tolerance, solution_).distance) <=
               tolerance;
      work_ += 2 * o_.ny;
    }
    if (solved || !may_switch) return solved;
    dense_ = true;
    return solve(amount);
  }

  /// The slope that moves y along the tilt, over f's typical one.
  [[nodiscard]] T softness() const { return amount_ / move_; }
  [[nodiscard]] bool is_stiff() const { return softness() < T(1e-4); }

  /// Solves with a tilt that moves y little enough for a difference. False where y jumps.
  bool fit_tilt() const {
    const T known = amount_;
    const T least = (dense_ ? 1 / T(1e2) : T(1e4)) * finest;
    for (int attempt = 0; attempt < 4; ++attempt) {
      const T move = solve(amount_) ? relative_distance<T>(o_.y(point_), solution_.point) : 1;
      if (solution_.status == ConvexStatus::Unbounded) break;  // no smaller tilt would differ
      if (move <= move_) {
        blas::generate(response_,
                       [&](Index j) { return (solution_.point[j] - o_.y(point_)[j]) / amount_; });
        return true;
      }
      amount_ = std::max(amount_ * move_ / (4 * move), least);
    }
    amount_ = known;
    return false;
  }

  /// After the opposite tilt's solve. The rounding of a stiff follower's gradient swamps a short
  /// difference, so the tilt grows for as long as the two responses mirror one another.
  void adapt_move() const {
    T bend = 0;
    for (Index j = 0; j < o_.ny; ++j) {
      bend =
          std::max(bend, std::abs((solution_.point[j] - o_.y(point_)[j]) / amount_ + response_[j]));
    }
    bend /= max_abs(response_);
    const bool grows = is_stiff() && bend < T(1e-4) && move_ < T(0.5);
    const T factor = grows ? 10 : bend > T(2e-3) && move_ > 2 * usual_move ? T(0.1) : 1;
    amount_ *= factor;
    move_ *= factor;
  }

  const Oracle<T>& o_;
  mutable TiltedLowerLevel<T> lower_;
  mutable Vector<T> point_, full_, tilted_, last_y_;
  mutable Vector<T> response_;  // the last move of y for each unit of tilt, as a warm start
  Deadline deadline_;
  SetDescription<T> y_set_;
  ProgramScales<T> scales_;
  mutable ExactSolver<T> solver_;
  mutable Index work_ = 0;
  mutable ConvexSolution<T> solution_;
  mutable T amount_ = usual_move, move_ = usual_move;
  mutable bool solved_ = false;
  mutable bool dense_ =
      o_.ny <= thresholds.descent_follower || (o_.nz > 0 && thresholds.is_dense(o_.ny, o_.nz));
  bool rough_ = false;
};

BILEVEL_PRECOMPILED(class ReducedProblem<double>);

}  // namespace bilevel::detail

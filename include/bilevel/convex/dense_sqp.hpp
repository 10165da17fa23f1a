#pragma once

#include <algorithm>
#include <cmath>

#include <vector>

#include "bilevel/convex/convexify.hpp"
#include "bilevel/convex/dense_qp.hpp"
#include "bilevel/convex/dense_view.hpp"
#include "bilevel/convex/scales.hpp"
#include "bilevel/convex/solver.hpp"

namespace bilevel {

/// The back end for small smooth programs whose set has a description: trust-region SQP on the
/// exact l1 penalty, with Hessians from differences of gradients. Linear and quadratic programs
/// take two or three iterations, each cubic in the size. Without convexity it finds a local
/// solution.
template <Real T = double>
class DenseSqp {
 public:
  void solve(const ConvexProgram<T>& program, const ConvexRequest<T>& request,
             ConvexSolution<T>& solution);

 private:
  static constexpr bool single = std::same_as<T, float>;
  static constexpr T largest_cap = single ? T(1e5) : T(1e11);
  static constexpr T gradient_noise = detail::gradient_noise<T>;

  void start(const ConvexSolution<T>& solution) {
    const Index n = view_.size();
    const Index m = view_.rows();
    model_.resize(n, m);
    hessian_.resize(n, n);

    for (Vector<T>* v : {&gradient_, &below_, &above_, &scratch_}) v->resize(n);
    for (Vector<T>* v : {&values_, &trial_values_, &best_values_, &linear_values_}) v->resize(m);
    u_ = trial_ = best_ = solution.point;
    view_.import_multipliers(solution.multipliers, multipliers_);
    cap_ = 100;
    blas::generate(multipliers_, [&](Index i) { return std::clamp(multipliers_[i], -cap_, cap_); });
    held_.clear();
    for (Index i = 0; i < m; ++i) {
      if (std::isinf(view_.least[i]) && std::isinf(view_.most[i])) held_.push_back(i);
    }

    weight_ = 0;
    stationarity_ = infinity<T>;
  }

  ConvexStatus iterate(const ConvexRequest<T>& request, Index& iterations) {
    value_ = evaluate(u_, values_);
    if (!std::isfinite(value_) || !detail::all_finite(values_)) return ConvexStatus::NotFinite;
    const T too_far = request.divergence * (1 + detail::max_abs(u_));
    const Index limit = request.max_iterations > 0 ? request.max_iterations : 200;
    bool moved = true;
    bool model_fits = false;
    bool optimal = false;
    int hessians_here = 0;
    int setbacks = 0;
    while (iterations++ < limit && !request.deadline.passed()) {
      if (moved) {
        view_.linearise(u_, gradient_, model_.normals, below_, above_);
        if (!detail::all_finite(gradient_) || !detail::all_finite(model_.normals)) {
          return iterations == 1 ? ConvexStatus::NotFinite : ConvexStatus::Inaccurate;
        }
      }
      // At the same point, only the first model's multipliers can change the Hessian much.
      hessians_here = moved ? 0 : hessians_here;
      if (!model_fits && hessians_here++ < 2) view_.hessian(u_, multipliers_, hessian_);
      if (!solve_model()) break;

      const T row_error = measure_optimality();
      const T length = detail::max_abs(qp_.step());
      if (std::max(stationarity_, row_error * (1 + largest_multiplier())) <= early_stop_) {
        return ConvexStatus::Solved;
      }
      optimal = row_error <= tolerance_ &&
                stationarity_ <= tolerance_ + gradient_noise * largest_multiplier();
      const T predicted = predicted_decrease();
      // Where the objective is flat a small gradient proves little, so long steps go on.
      if (optimal && (length <= std::sqrt(tolerance_) || predicted <= rounding())) break;
      if (!optimal && cannot_get_feasible(length)) return ConvexStatus::Infeasible;

      const T ratio = try_step(predicted);
      moved = ratio > T(1e-2);
      model_fits = std::abs(ratio - 1) < T(1e-3) && !saturated_ && iterations > 1;
      const T growth = std::abs(ratio - 1) < T(0.02) ? 8 : 2;
      if (ratio > T(0.5)) radius_ = std::max(radius_, growth * length);
      if (ratio < T(0.1)) radius_ = length / 4;
      if (!moved && (optimal || radius_ <= machine_epsilon<T>)) break;
      // So near the tolerance, steps that keep failing show that noise has taken over.
      if (!moved && std::max(row_error, stationarity_ / 300) <= tolerance_ && ++setbacks == 4)
        break;
      optimal = optimal && !moved;
      if (saturated_) cap_ = std::min(10 * cap_, largest_cap);
      if (detail::max_abs(u_) > too_far && !saturated_) return ConvexStatus::Unbounded;
    }
    if (optimal) return ConvexStatus::Solved;
    const bool stuck = cap_ >= largest_cap && violation(values_) > std::sqrt(tolerance_);
    return stuck ? ConvexStatus::Infeasible : ConvexStatus::Inaccurate;
  }

  /// A row that is met within the tolerance is held where it is. Pressing on would never end where
  /// its gradient vanishes at the solution.
  [[nodiscard]] T unless_met(T row) const { return std::abs(row) <= tolerance_ / 2 ? 0 : row; }

  T evaluate(const Vector<T>& u, Vector<T>& values) {
    const T value = view_.evaluate(u, values);
    blas::generate(values, [&](Index i) { return unless_met(values[i]); });
    return value;
  }

  [[nodiscard]] T largest_multiplier() const { return detail::max_abs(multipliers_); }
  [[nodiscard]] T row_change(Index i) const {
    return blas::dot(blas::column(model_.normals, i), qp_.step());
  }
  [[nodiscard]] T rounding() const { return 16 * machine_epsilon<T> * std::abs(value_); }

  /// The l1 violation of the rows whose multipliers may exceed the cap.
  [[nodiscard]] T violation(const Vector<T>& values) const {
    T sum = 0;
    for (Index i = 0; i < values.size(); ++i) {
      const T reach = values[i] > 0 ? view_.most[i] : -view_.least[i];
      if (reach > cap_) sum += std::abs(values[i]);
    }
    return sum;
  }

  [[nodiscard]] T penalty(const Vector<T>& values) const {
    T sum = 0;
    for (Index i = 0; i < values.size(); ++i) {
      sum +=
          std::abs(values[i]) * std::min(weight_, values[i] > 0 ? view_.most[i] : -view_.least[i]);
    }
    return sum;
  }

  /// Solves the QP, with a higher cap on the multipliers while it gains little feasibility.
  bool solve_model() {
    model_.values = values_;
    blas::generate(model_.lower, [&](Index j) { return std::max(below_[j], -radius_); });
    blas::generate(model_.upper, [&](Index j) { return std::min(above_[j], radius_); });
    const T shift =
        (single ? T(1e-3) : T(1e-7)) *
            (detail::max_abs(gradient_) / std::max(radius_, T(0.01)) + violation(values_)) +
        (single ? T(1e-5) : T(1e-12)) * detail::max_abs(hessian_) +
        machine_epsilon<T> * machine_epsilon<T>;
    if (!convexifier_.apply(hessian_, gradient_, shift, held_, model_, qp_)) return false;
    while (true) {
      blas::generate(model_.least, [&](Index i) { return std::max(view_.least[i], -cap_); });
      blas::generate(model_.most, [&](Index i) { return std::min(view_.most[i], cap_); });
      qp_.solve(model_, tolerance_ / 1000, held_);
      if (!detail::all_finite(qp_.step())) return false;
      for (Index i = 0; i < values_.size(); ++i) {
        multipliers_[i] = std::clamp(qp_.multipliers()[i], model_.least[i], model_.most[i]);
        linear_values_[i] = unless_met(values_[i] + row_change(i));
      }
      saturated_ = largest_multiplier() >= cap_;
      if (!saturated_ || cap_ >= largest_cap) break;
      if (violation(linear_values_) <= T(0.9) * violation(values_)) break;
      cap_ = std::min(cap_ * 1000, largest_cap);
    }
    held_ = qp_.working_rows();
    return true;
  }

  /// Sets the stationarity, and returns the error in feasibility and complementarity.
  T measure_optimality() {
    scratch_ = gradient_;
    T row_error = 0;
    for (Index i = 0; i < values_.size(); ++i) {
      const T z = multipliers_[i];
      if (z != 0) blas::add(scratch_, z, blas::column(model_.normals, i));
      row_error = std::max(row_error,
                           std::abs(std::clamp(values_[i], view_.least[i] - z, view_.most[i] - z)));
    }
    blas::generate(scratch_,
                   [&](Index j) { return std::clamp(-scratch_[j], below_[j], above_[j]); });
    stationarity_ = detail::max_abs(scratch_);
    return row_error;
  }

  [[nodiscard]] bool cannot_get_feasible(T length) const {
    if (!saturated_ || cap_ < largest_cap) return false;
    const T now = violation(values_);
    const T gain = now - violation(linear_values_);
    // A step that gains in proportion to its length is only short of a distant feasible set.
    return now > tolerance_ && gain <= length / 100 &&
           gain <= (single ? T(1e-4) : T(1e-8)) * now * std::min(radius_, T(1)) +
                       gradient_noise * length;
  }

  /// The model's decrease of the merit function, whose weight is first made large enough.
  T predicted_decrease() {
    const Vector<T>& step = qp_.step();
    T curvature = 0;
    for (Index j = 0; j < step.size(); ++j)
      curvature += step[j] * blas::dot(blas::column(hessian_, j), step);
    const T change = blas::dot(gradient_, step) + std::max(curvature, T(0)) / 2;
    const T gain = violation(values_) - violation(linear_values_);
    T needed = T(1.5) * largest_multiplier();
    if (gain > tolerance_) needed = std::max(needed, 2 * change / gain);
    weight_ = std::min(std::max({needed, weight_ / 4, T(1e-6)}), cap_);
    return penalty(values_) - penalty(linear_values_) - change;
  }

  /// Takes the step, after second-order corrections that follow the rows' curvature, if the merit
  /// function falls. Returns the ratio of the actual to the predicted decrease.
  T try_step(T predicted) {
    // A long sum carries more rounding than its last digit.
    const T noise =
        32 * rounding() + 8 * machine_epsilon<T> * weight_ * static_cast<T>(values_.size());
    if (!(predicted > -noise)) return 0;
    const T merit = value_ + penalty(values_);
    T last_excess = infinity<T>;
    T best_ratio = 0;
    T best_value = 0;
    for (int corrections = 0; corrections <= 6; ++corrections) {
      if (corrections > 0) {
        blas::generate(model_.values, [&](Index i) { return trial_values_[i] - row_change(i); });
        qp_.solve(model_, tolerance_ / 1000, held_);
      }
      view_.move(u_, qp_.step(), trial_);
      const T value = evaluate(trial_, trial_values_);
      if (!std::isfinite(value) || !detail::all_finite(trial_values_)) break;
      const T ratio =
          (merit - value - penalty(trial_values_) + 2 * noise) / (predicted + 2 * noise);
      const T excess = penalty(trial_values_) - penalty(linear_values_);
      if (ratio > best_ratio && blas::distance(trial_, u_) > 0) {
        best_ratio = ratio;
        best_value = value;
        best_.swap(trial_);
        best_values_ = trial_values_;
      }
      const bool correctable = excess > predicted / 10 + noise && excess <= T(0.6) * last_excess;
      if (ratio > T(0.75) || !correctable) break;
      last_excess = excess;
    }
    if (best_ratio <= T(1e-2)) return 0;
    u_.swap(best_);
    values_.swap(best_values_);
    value_ = best_value;
    return best_ratio;
  }

  detail::DenseView<T> view_;
  detail::DenseQpModel<T> model_;
  detail::DenseQp<T> qp_;
  ProgramScales<T> own_scales_;
  detail::Convexifier<T> convexifier_;
  Matrix<T> hessian_;
  Vector<T> u_, trial_, best_, best_values_, gradient_, below_, above_, scratch_;
  Vector<T> values_, trial_values_, linear_values_, multipliers_;
  std::vector<Index> held_;
  T value_ = 0, stationarity_ = 0, tolerance_ = 0, early_stop_ = 0;
  T radius_ = 0;  // of the trust region
  T cap_ = 0;     // on the model's multipliers, which keeps it feasible
  T weight_ = 0;  // of the rows in the merit function
  bool saturated_ = false;
};

template <Real T>
void DenseSqp<T>::solve(const ConvexProgram<T>& program, const ConvexRequest<T>& request,
                        ConvexSolution<T>& solution) {
  const ProgramScales<T>& scales = detail::begin_solve(program, request, solution, own_scales_);
  if (!view_.bind(program, scales)) {
    solution.status = ConvexStatus::Failed;
    return;
  }

  start(solution);
  radius_ = request.first_radius;
  tolerance_ = std::max(request.tolerance, 8 * machine_epsilon<T>);
  early_stop_ = request.residual / scales.objective;
  solution.status = iterate(request, solution.iterations);
  solution.point = u_;
  program.project(solution.point);
  if (blas::distance(solution.point, u_) > 0) value_ = view_.evaluate(solution.point, values_);
  view_.export_multipliers(multipliers_, solution.multipliers);
  solution.value = value_ * scales.objective;
  solution.residual = stationarity_ * scales.objective;
}

BILEVEL_PRECOMPILED(class DenseSqp<double>);

}  // namespace bilevel

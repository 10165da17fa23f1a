#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "bilevel/convex/convexify.hpp"
#include "bilevel/convex/dense_view.hpp"
#include "bilevel/convex/refinement.hpp"

namespace bilevel::detail {

/// Newton's method on a small program's optimality conditions, from a point near its solution. It
/// uses no value of the objective and no scale. Each entry of the gradient is allowed its own
/// rounding, so no term can hide another.
template <Real T>
class NewtonRefinement {
 public:
  /// False if the set has no description. Both arguments must outlive `refine`.
  bool bind(const ConvexProgram<T>& program, const ProgramScales<T>& scales) {
    program_ = &program;
    scales_.rows = scales.rows;
    return view_.bind(program, scales_);
  }

  /// It keeps to the request's deadline, and follows a ray no further than its `divergence`.
  Refinement<T> refine(T tolerance, const ConvexRequest<T>& request, ConvexSolution<T>& solution) {
    start(solution);
    const T allowed = distance_within(tolerance);
    const T goal = std::max(tolerance / 100, 8 * machine_epsilon<T>);
    Vector<T>& u = solution.point;
    const T too_far = request.divergence * (1 + max_abs(u));
    Refinement<T> found;
    for (int k = 0, creeps = 0; k < most_steps && (k == 0 || !request.deadline.passed()); ++k) {
      if (!linearise(u, goal)) return {};
      drop_specks();
      if (find_residual(u)) {
        found = {0, true};
        break;
      }
      view_.hessian(u, multipliers_, hessian_);
      const T last = found.distance;
      if (!solve_model(u, allowed, goal, found.proved)) return {};
      found.distance = find_residual(u, true) ? 0 : step_length(u);
      const bool settled = found.distance <= allowed / 2 && found.distance > last / 2;
      // Along a tie, the last digits of the program's data leave a slope that no step changes.
      creeps = found.distance <= 100 * allowed && meets_no_curvature() ? creeps + 1 : 0;
      if (creeps == 3) break;
      if (found.distance <= goal || settled || !advance(u) || max_abs(u) > too_far) break;
    }
    program_->project(u);
    view_.export_multipliers(multipliers_, solution.multipliers);
    return found;
  }

 private:
  static constexpr int most_steps = 60;
  static constexpr T rounding = 4 * machine_epsilon<T>;

  void start(const ConvexSolution<T>& solution) {
    const Index n = view_.size();
    const Index m = view_.rows();
    model_.resize(n, m);
    hessian_.resize(n, n);
    for (Vector<T>* v : {&gradient_, &residual_, &noise_, &below_, &above_, &step_}) v->resize(n);
    norms_.resize(m);
    view_.import_multipliers(solution.multipliers, multipliers_);
    held_.clear();
    radius_ = 1;
  }

  /// Each row gets a normal of length 1, and is held where it is if it is within `goal` of zero.
  bool linearise(const Vector<T>& u, T goal) {
    view_.evaluate(u, model_.values);
    view_.linearise(u, gradient_, model_.normals, below_, above_);
    for (Index i = 0; i < norms_.size(); ++i) {
      auto normal = blas::column(model_.normals, i);
      norms_[i] = positive_or_one(blas::norm(normal));
      blas::scale(normal, 1 / norms_[i], normal);
      T met = goal;
      for (Index j = 0; j < normal.size(); ++j)
        met += rounding * std::abs(normal[j]) * view_.magnitude(u, j);
      const T value = model_.values[i] / norms_[i];
      model_.values[i] = std::abs(value) <= met ? 0 : value;
    }
    return all_finite(gradient_) && all_finite(model_.normals) && all_finite(model_.values);
  }

  /// At a degenerate vertex a solve leaves rounding in multipliers that should be zero. An entry
  /// that only they pull would get a diagonal as slight, and ruin the model's conditioning. The
  /// step finds any that is real again.
  void drop_specks() {
    T largest = 0;
    for (Index i = 0; i < norms_.size(); ++i)
      largest = std::max(largest, std::abs(multipliers_[i]) * norms_[i]);
    for (Index i = 0; i < norms_.size(); ++i) {
      if (std::abs(multipliers_[i]) * norms_[i] <= 64 * rounding * largest)
        multipliers_[i] = std::clamp(T(0), view_.least[i], view_.most[i]);
    }
  }

  /// Finds the Lagrangian's gradient and its rounding, to which the Hessian adds that of u. True if
  /// the optimality conditions hold to that rounding.
  bool find_residual(const Vector<T>& u, bool with_hessian = false) {
    bool holds = true;
    blas::copy(residual_, gradient_);
    blas::generate(noise_, [&](Index j) { return rounding * std::abs(gradient_[j]); });
    for (Index i = 0; i < norms_.size(); ++i) {
      const T z = multipliers_[i];
      const T value = model_.values[i];
      holds &= value == 0 || z == (value > 0 ? view_.most[i] : view_.least[i]);
      if (z != 0) add_term(z * norms_[i], blas::column(model_.normals, i), true);
    }
    for (Index j = 0; with_hessian && j < noise_.size(); ++j)
      add_term(view_.magnitude(u, j), blas::column(hessian_, j), false);
    for (Index j = 0; j < noise_.size(); ++j) {
      holds &= std::abs(residual_[j]) <= noise_[j] || (residual_[j] > 0 ? below_ : above_)[j] == 0;
    }
    return holds;
  }

  void add_term(T factor, const blas::Slice<T>& term, bool to_residual) {
    if (to_residual) blas::add(residual_, factor, term);
    blas::generate(noise_,
                   [&](Index j) { return noise_[j] + rounding * std::abs(factor * term[j]); });
  }

  /// Solves for the step and the multipliers' change. The diagonal rises just so far that a slope
  /// of mere rounding moves the point by less than is `allowed`.
  bool solve_model(const Vector<T>& u, T allowed, T goal, bool& convex) {
    const Index n = view_.size();
    find_residual(u, true);
    T least = infinity<T>;
    for (Index j = 0; j < n; ++j) {
      noise_[j] = 2 * noise_[j] / allowed + 16 * rounding * std::abs(hessian_(j, j));
      if (noise_[j] > 0) least = std::min(least, noise_[j]);
      model_.lower[j] = std::max(below_[j], -radius_);
      model_.upper[j] = std::min(above_[j], radius_);
    }
    blas::copy(model_.gradient, residual_);
    blas::copy(model_.hessian, hessian_);
    for (Index j = 0; j < n; ++j)
      model_.hessian(j, j) += std::max(noise_[j], positive_or_one(least));
    convex = qp_.factor(model_);
    for (Index i = 0; i < norms_.size(); ++i) {
      model_.least[i] = (view_.least[i] - multipliers_[i]) * norms_[i];
      model_.most[i] = (view_.most[i] - multipliers_[i]) * norms_[i];
    }
    if (!convex && !convexify(positive_or_one(least))) return false;
    if (!qp_.solve(model_, goal / 10, held_) || !all_finite(qp_.step())) return false;
    blas::generate(multipliers_, [&](Index i) {
      const T change = qp_.multipliers()[i];
      return change <= model_.least[i]  ? view_.least[i]
             : change >= model_.most[i] ? view_.most[i]
                                        : multipliers_[i] + change / norms_[i];
    });
    return true;
  }

  /// The error of the differences can make a singular Hessian indefinite, and each diagonal entry
  /// first rises by as much. What that does not mend is curvature that is truly negative.
  bool convexify(T shift) {
    const T error = std::pow(std::cbrt(machine_epsilon<T>), T(1.5));
    for (Index j = 0; j < view_.size(); ++j) model_.hessian(j, j) *= 1 + error;
    if (qp_.factor(model_)) return true;
    held_.clear();
    for (Index i = 0; i < norms_.size(); ++i) {
      if (multipliers_[i] != 0) held_.push_back(i);
    }
    for (Index j = 0; j < view_.size(); ++j) {
      if ((residual_[j] > 0 ? below_ : above_)[j] == 0) held_.push_back(norms_.size() + j);
    }
    return convexifier_.apply(hessian_, residual_, shift, held_, model_, qp_);
  }

  /// Whether the step's length is set by the raised diagonal alone.
  [[nodiscard]] bool meets_no_curvature() const {
    const auto& step = qp_.step();
    T own = 0, raised = 0;
    for (Index j = 0; j < view_.size(); ++j) {
      own += step[j] * blas::dot(blas::column(hessian_, j), step);
      raised += (model_.hessian(j, j) - hessian_(j, j)) * step[j] * step[j];
    }
    return std::abs(own) <= raised / 100;
  }

  [[nodiscard]] T step_length(const Vector<T>& u) const {
    T length = 0;
    for (Index j = 0; j < view_.size(); ++j)
      length = std::max(length, std::abs(qp_.step()[j]) / view_.long_move(u, j));
    return length;
  }

  /// Takes as much of the step as does not overshoot the Lagrangian's minimum along it by much.
  bool advance(Vector<T>& u) {
    blas::copy(step_, qp_.step());
    for (int halvings = 0; halvings < 30; ++halvings) {
      view_.move(u, step_, trial_);
      if (blas::distance(trial_, u) == 0) return false;
      const T before = view_.slope(u, multipliers_, u, trial_);
      const T after = view_.slope(trial_, multipliers_, u, trial_);
      if (after <= std::abs(before) * (before < 0 ? T(0.9) : 2)) {
        radius_ = std::max(T(1), 4 * max_abs(step_));
        u.swap(trial_);
        return true;
      }
      blas::scale(step_, T(0.5), step_);
    }
    return false;
  }

  const ConvexProgram<T>* program_ = nullptr;
  ProgramScales<T> scales_;
  DenseView<T> view_{true};
  DenseQpModel<T> model_;
  DenseQp<T> qp_;
  Convexifier<T> convexifier_;
  Matrix<T> hessian_;
  Vector<T> gradient_, residual_, noise_, below_, above_, step_, trial_, norms_, multipliers_;
  std::vector<Index> held_;
  T radius_ = 1;
};

BILEVEL_PRECOMPILED(class NewtonRefinement<double>);

}  // namespace bilevel::detail

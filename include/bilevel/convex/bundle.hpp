#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "bilevel/convex/bundle_bfgs.hpp"
#include "bilevel/convex/bundle_master.hpp"
#include "bilevel/convex/bundle_progress.hpp"
#include "bilevel/convex/bundle_set.hpp"
#include "bilevel/convex/scales.hpp"
#include "bilevel/convex/solver.hpp"

namespace bilevel {

/// The back end for programs that give only subgradients: a proximal bundle method. The objective
/// and each row have their own cutting planes, so polyhedral programs are solved exactly, and the
/// functors are only called inside the set. Cuts close in slowly on many variables, so over a box
/// BFGS finds the minimum and the cuts prove it. It keeps a few cuts per variable, so its memory is
/// quadratic in the size.
template <Real T = double>
class Bundle {
 public:
  /// The row of a cut that belongs to the objective.
  static constexpr Index objective = -1;

  void solve(const ConvexProgram<T>& program, const ConvexRequest<T>& request,
             ConvexSolution<T>& solution);

  /// Calls visit(point, row, weight) for the cuts of the last solve whose weighted subgradients
  /// cancel. The objective's weights sum to 1, and a row's to its multiplier.
  template <class Visit>
  void for_each_active_cut(const Visit& visit) const {
    for (Index j = 0; j < master_.size(); ++j) {
      const auto& cut = master_.cut(j);
      if (cut.multiplier == 0 || cut.group >= side_count()) continue;
      visit(master_.point(j), sides_[cut.group].row, sides_[cut.group].sign * cut.multiplier);
    }
  }

  /// A bound that the cuts prove on the optimum, within the distance 1 + |solution| of the
  /// solution.
  [[nodiscard]] T lower_bound() const { return bound_; }

 private:
  /// The objective, or one direction of a row: sign c <= 0, with a multiplier of at most `cap`.
  struct Side {
    Index row;
    T sign, cap;
    T least_price;  ///< Of a violation in the merit function.
    T price = 0, multiplier = 0;
  };

  [[nodiscard]] Index side_count() const { return static_cast<Index>(sides_.size()); }

  /// If the start is near the last solution, the points that surrounded that are a good bundle.
  /// Stores them, moved along with it, and returns their number.
  Index keep_active_points(const Vector<T>& start) {
    if (start.size() != centre_.size()) return 0;
    if ((start - centre_).norm() > T(1e-2) * (1 + centre_.norm())) return 0;
    Index count = 0;
    if (kept_.rows() != start.size() || kept_.cols() < master_.size())
      kept_.resize(start.size(), master_.capacity());
    for_each_active_cut([&](ConstRef<T> point, Index /*row*/, T /*weight*/) {
      kept_.col(count++) = point + (start - centre_);
    });
    return count;
  }

  void cut_at_kept_points(const ConvexProgram<T>& program, Index count) {
    for (Index j = 0; j < count; ++j) {
      trial_ = kept_.col(j);
      program.project(trial_);
      if (evaluate(program)) add_cuts(program);
    }
  }

  bool start(const ConvexProgram<T>& program, const ProgramScales<T>& scales,
             const Vector<T>& point) {
    const Index rows = program.rows();
    centre_ = point;
    slope_.resize(point.size());
    for (Vector<T>* v : {&values_, &least_, &most_}) v->resize(rows);
    unit_.setZero(rows);
    program.multiplier_bounds(least_, most_);
    master_.reset(point.size());
    sides_.assign(1, {objective, 1, 1, 1});
    for (Index i = 0; i < rows; ++i) {
      const T price = scales.objective / scales.rows[i];
      if (most_[i] > 0) sides_.push_back({i, 1, most_[i], price});
      if (least_[i] < 0) sides_.push_back({i, -1, -least_[i], price});
    }
    for (Index g = 1; g < side_count(); ++g) master_.add_group(sides_[g].cap);
    master_.add_group(infinity<T>);
    for (Vector<T>* v : {&at_centre_, &at_trial_}) v->resize(side_count());
    set_.reset(program);
    bound_ = -infinity<T>;

    trial_ = centre_;
    const bool finite = evaluate(program);
    at_centre_ = at_trial_;
    value_ = at_centre_[0];
    return finite && add_cuts(program);
  }

  ConvexStatus iterate(const ConvexProgram<T>& program, const ConvexRequest<T>& request,
                       const ProgramScales<T>& scales, Index limit, ConvexSolution<T>& solution) {
    const T too_far = request.divergence * (1 + detail::max_abs(centre_));
    const T tolerance = std::max(request.tolerance, 16 * machine_epsilon<T>);
    const T first_step = T(detail::neighbourhood) * (1 + centre_.norm());
    detail::BundleProgress<T> progress(scales.objective / first_step, tolerance, centre_.size());
    for (;; ++solution.iterations) {
      const T length = 1 + centre_.norm();
      const T unit = scales.objective * length;
      if (!master_.solve(progress.weight(), tolerance * length)) return ConvexStatus::Infeasible;
      if (!detail::all_finite(master_.step())) return ConvexStatus::Inaccurate;
      const T noise = set_prices(length);
      const T slope = master_.aggregate().norm();
      const T predicted = merit(at_centre_) - model_merit();
      const bool feasible = violation(scales) <= tolerance * length;
      solution.residual = std::max(slope, std::sqrt(progress.weight() * std::max(predicted, T(0))));
      if (feasible && solution.residual <= request.residual) return ConvexStatus::Solved;

      const T gap = feasible ? merit(at_centre_) - bound_ : infinity<T>;
      const bool goes_on =
          progress.goes_on({predicted / unit, slope * length / unit, gap / unit, noise / unit});
      if (!goes_on || solution.iterations >= limit || request.deadline.passed()) {
        return progress.solved() ? ConvexStatus::Solved : ConvexStatus::Inaccurate;
      }

      trial_ = centre_ + master_.step();
      const auto add_set_cut = [&](T value, const Vector<T>& normal) {
        master_.add_cut(side_count(), std::min(value, T(0)), normal, trial_);
      };
      if (set_.cut_off(program, centre_, trial_, add_set_cut)) continue;
      if (!evaluate(program) || !add_cuts(program)) {
        progress.shorten_steps();
      } else if (progress.is_serious((merit(at_centre_) - merit(at_trial_)) / unit)) {
        move_centre();
        if (detail::max_abs(centre_) > too_far) return ConvexStatus::Unbounded;
      }
    }
  }

  /// Runs BFGS from the centre, and keeps its last points. Returns their number.
  Index sprint(const ConvexProgram<T>& program, const ConvexRequest<T>& request, T scale,
               Index limit, ConvexSolution<T>& solution) {
    const T length = 1 + centre_.norm();
    const T wall = scale / std::sqrt(static_cast<T>(centre_.size()));
    const T slope = std::max(request.residual / scale, request.tolerance);
    solution.point = centre_;
    solution.iterations +=
        bfgs_.minimise([&](const Vector<T>& u,
                           Vector<T>& gradient) { return penalised(program, wall, u, gradient); },
                       {.decrease = slope * slope * scale * length / 100,
                        .too_far = 1000 * length,
                        .evaluations = limit - solution.iterations,
                        .deadline = request.deadline},
                       length, solution.point);
    program.project(solution.point);
    const T noise = std::sqrt(machine_epsilon<T>) * scale * length;
    if (!(bfgs_.value() <= penalised(program, wall, centre_, slope_) + noise))
      solution.point = centre_;
    kept_.resize(centre_.size(), std::max(kept_.cols(), 2 * centre_.size()));
    kept_.leftCols(bfgs_.points().cols()) = bfgs_.points();
    return bfgs_.points().cols();
  }

  /// The exact penalty at u's projection on the box, plus `wall` times the way there.
  T penalised(const ConvexProgram<T>& program, T wall, const Vector<T>& u, Vector<T>& gradient) {
    trial_ = u;
    program.project(trial_);
    if (!evaluate(program)) return not_a_number<T>;
    T value = at_trial_[0] + wall * (u - trial_).template lpNorm<1>();
    for (Index g = 1; g < side_count(); ++g) {
      if (at_trial_[g] <= 0) continue;
      const T price = std::min(sides_[g].cap, 4 * sides_[g].price);
      unit_[sides_[g].row] = sides_[g].sign * price;
      value += price * at_trial_[g];
    }
    program.gradient(trial_, unit_, gradient);
    unit_.setZero();
    for (Index j = 0; j < u.size(); ++j) {
      if (u[j] != trial_[j]) gradient[j] = u[j] > trial_[j] ? wall : -wall;
    }
    return detail::all_finite(gradient) ? value : not_a_number<T>;
  }

  /// Prices the violations above their multipliers and sets the bound. Returns the merit's
  /// rounding.
  T set_prices(T length) {
    for (Side& side : sides_) side.multiplier = 0;
    T size = 0;
    T lagrangian = 0;
    for (Index j = 0; j < master_.size(); ++j) {
      const auto& cut = master_.cut(j);
      if (cut.group < side_count()) sides_[cut.group].multiplier += cut.multiplier;
      size += cut.multiplier * (std::abs(cut.value) + cut.norm * length);
      lagrangian += cut.multiplier * cut.value;
    }
    for (Side& side : sides_) {
      side.price =
          std::min(std::max({2 * side.multiplier, side.least_price, side.price / 2}), side.cap);
    }
    bound_ = lagrangian - master_.aggregate().norm() * length;
    return 2 * machine_epsilon<T> * size;
  }

  [[nodiscard]] T merit(const Vector<T>& at) const {
    T sum = at[0];
    for (Index g = 1; g < side_count(); ++g) sum += sides_[g].price * std::max(at[g], T(0));
    return sum;
  }

  [[nodiscard]] T model_merit() const {
    T sum = master_.level(0);
    for (Index g = 1; g < side_count(); ++g) sum += sides_[g].price * master_.level(g);
    return sum;
  }

  /// The centre's distance from the constraints.
  [[nodiscard]] T violation(const ProgramScales<T>& scales) const {
    T worst = 0;
    for (Index g = 1; g < side_count(); ++g) {
      if (sides_[g].price == sides_[g].cap) continue;
      worst = std::max(worst, at_centre_[g] / scales.rows[sides_[g].row]);
    }
    return worst;
  }

  bool evaluate(const ConvexProgram<T>& program) {
    at_trial_[0] = program.evaluate(trial_, values_);
    for (Index g = 1; g < side_count(); ++g) at_trial_[g] = sides_[g].sign * values_[sides_[g].row];
    return detail::all_finite(at_trial_);
  }

  /// Adds the trial point's cuts: the objective's, and those of the rows that it violates.
  bool add_cuts(const ConvexProgram<T>& program) {
    for (Index g = 0; g < side_count(); ++g) {
      const Side& side = sides_[g];
      if (g == 0) {
        program.gradient(trial_, unit_, slope_);
      } else if (at_trial_[g] > 0) {
        unit_[side.row] = side.sign;
        program.rows_gradient(trial_, unit_, slope_);
        unit_[side.row] = 0;
      } else {
        continue;
      }
      if (!detail::all_finite(slope_)) return false;
      const T value = at_trial_[g] + slope_.dot(centre_ - trial_);
      master_.add_cut(g, std::min(value, at_centre_[g]), slope_, trial_);
    }
    return true;
  }

  void move_centre() {
    slope_ = trial_ - centre_;
    master_.move_centre(slope_);
    master_.clamp(at_trial_);
    centre_ = trial_;
    at_centre_ = at_trial_;
    value_ = at_centre_[0];
  }

  detail::BundleMaster<T> master_;
  detail::KinkedBfgs<T> bfgs_;
  std::vector<Side> sides_;  // in the order of the master's groups; the set's group follows
  ProgramScales<T> own_scales_;
  detail::SetCuts<T> set_;
  Vector<T> centre_, trial_, slope_;
  Vector<T> values_, least_, most_, unit_;
  Vector<T> at_centre_, at_trial_;  // the value of each side
  T value_ = 0, bound_ = 0;
  Matrix<T> kept_;
};

template <Real T>
void Bundle<T>::solve(const ConvexProgram<T>& program, const ConvexRequest<T>& request,
                      ConvexSolution<T>& solution) {
  const ProgramScales<T>& scales = detail::begin_solve(program, request, solution, own_scales_);
  solution.residual = infinity<T>;
  const Index size = program.size();
  const Index limit = request.max_iterations > 0 ? request.max_iterations : 1000 + 300 * size;
  Index kept = std::isnan(solution.value) ? 0 : keep_active_points(solution.point);
  const int sprints = size >= 8 && program.separable() ? 3 : 0;
  for (int round = 0;; ++round) {
    solution.status = ConvexStatus::NotFinite;
    if (!start(program, scales, solution.point)) break;
    cut_at_kept_points(program, kept);
    const Index pause =
        round == sprints ? limit : solution.iterations + 20 + (round > 0 ? size : 0);
    solution.status = iterate(program, request, scales, std::min(pause, limit), solution);
    const bool paused = solution.iterations >= pause && pause < limit;
    if (solution.status != ConvexStatus::Inaccurate || !paused) break;
    kept = sprint(program, request, scales.objective, limit, solution);
  }
  solution.point = centre_;
  solution.value = value_;
  solution.multipliers.setZero(program.rows());
  for_each_active_cut([&](ConstRef<T> /*point*/, Index row, T weight) {
    if (row != objective) solution.multipliers[row] += weight;
  });
}

BILEVEL_PRECOMPILED(class Bundle<double>);

}  // namespace bilevel

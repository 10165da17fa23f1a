#pragma once

#include <algorithm>
#include <cmath>

#include "bilevel/convex/back_ends.hpp"
#include "bilevel/convex/rescaling.hpp"
#include "bilevel/dca/subproblem.hpp"

namespace bilevel::detail {

/// Solves a subproblem again from the point z, by a back end that is trusted, and judges z by it.
template <Real T>
class StepCheck {
 public:
  /// The request has scales. `rounding` is that of the subproblem's objective.
  template <class Solver, class Subproblem>
  StepCheck(Solver& solver, const Subproblem& subproblem, const Rescaling<T>& rescaling,
            const ConvexRequest<T>& request, const Vector<T>& z, T rounding)
      : slope_(request.scales->objective), length_(1 + rescaling.size(z)), rounding_(rounding) {
    ConvexSolution<T> solution{.point = z, .residual = 0};
    rescaling.solve(solver, subproblem, request, solution);
    solved_ = usable(solution, z.size());
    if (!solved_) return;
    gain_ = penalised_value(subproblem, z) - penalised_value(subproblem, solution.point);
    distance_ = rescaling.norm(solution.point - z);
    if (solution.status != ConvexStatus::Solved) residual_ = solution.residual / slope_;
  }

  /// With z as the centre: an estimate of how far the objective can still fall, over its scale. One
  /// step gains about 1 / (1 + beta) of that, where beta is the scaled penalty.
  [[nodiscard]] T stationarity(T beta) const {
    if (!solved_) return infinity<T>;
    const T factor = (1 + beta) / (slope_ * length_);
    // Under a huge penalty rounding would hide any gain.
    const T hidden = factor * rounding_;
    return std::max({factor * gain_ - hidden, residual_ * residual_, hidden * hidden});
  }

  /// With z as another back end's answer: whether it is as good as the residual that was asked.
  [[nodiscard]] bool agrees(T asked_residual, T tolerance) const {
    return std::abs(gain_) <= 10 * asked_residual * (length_ + distance_) + rounding_ +
                                  std::sqrt(tolerance) / 10 * slope_ * length_;
  }

 private:
  static T penalised_value(const ProximalSubproblem<T>& subproblem, const Vector<T>& z) {
    Vector<T> rows(subproblem.rows());
    const T value = subproblem.evaluate(z, rows);
    if (!subproblem.penalised()) return value;
    return value + subproblem.beta() * std::max(rows[rows.size() - 1], T(0));
  }

  T slope_, length_, rounding_;
  T gain_ = 0, distance_ = 0, residual_ = 0;
  bool solved_ = false;
};

BILEVEL_PRECOMPILED(class StepCheck<double>);

}  // namespace bilevel::detail

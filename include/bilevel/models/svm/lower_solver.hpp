#pragma once

#include <algorithm>
#include <cmath>

#include "bilevel/convex/solver.hpp"
#include "bilevel/lower/value_function.hpp"
#include "bilevel/models/svm/fit.hpp"
#include "bilevel/models/svm/problem.hpp"

namespace bilevel {

/// The structured back end for the lower level of `svm_problem`: an SVM for each fold, each started
/// from its own last solution and multipliers.
template <Real T = double>
class SvmLowerSolver {
 public:
  static constexpr bool proves_optimality = true;

  /// The data must outlive the solver. 0 threads means all that OpenMP offers.
  explicit SvmLowerSolver(const SvmFolds<T>& data, int threads = 1)
      : data_(&data), fits_(data, threads) {}

  void solve(const LowerProgram<SvmProblem<T>>& program, const ConvexRequest<T>& request,
             LowerSolution<T>& solution) {
    solve_at(program.x(), request, solution);
  }

  /// Writes y, V as `value`, the multipliers of g, and a linearisation that lies below V.
  void solve_at(ConstRef<T> x, const ConvexRequest<T>& request, LowerSolution<T>& solution) {
    const Index n = data_->features();
    const Index folds = data_->folds();
    detail::require_size("x", x.size(), n + 1);
    detail::require(x[0] > 0 && x.minCoeff() >= 0 && detail::all_finite(x),
                    "x must be finite, with a positive mu and no negative bound");
    const bool solved = fits_.solve([&](Index /*t*/) { return x; }, detail::hinge_request(request));

    solution.status = solved ? ConvexStatus::Solved : ConvexStatus::Inaccurate;
    solution.point.resize(folds * (n + 1));
    solution.multipliers.setZero(2 * folds * n);
    solution.subgradient.setZero(n + 1);
    solution.value = solution.bound = 0;
    solution.iterations = 0;
    for (Index t = 0; t < folds; ++t) {
      detail::SvmFit<T>& fit = fits_[t];
      solution.point.segment(t * (n + 1), n + 1) = fit.y();
      solution.value += fit.hinge() + data_->ridge().dot(fit.y().head(n).cwiseAbs2()) / (2 * x[0]);
      solution.iterations += fit.steps();
      add_minorant(t, x, solution);
    }
    // The residual that would promise this gap, where the ridge term is least curved.
    const T gap = std::max(solution.value - solution.bound, T(0));
    solution.residual = std::sqrt(2 * gap * data_->ridge().minCoeff() / x[0]);
  }

  /// Internal: the folds' solvers, for callers that need no linearisation.
  [[nodiscard]] detail::FoldFits<T>& fits() { return fits_; }

 private:
  /// Any alpha in [0, 1] that balances the classes gives a convex minorant of a fold's V, however
  /// inexact the solve was: with v = A' alpha,
  /// sum alpha + sum_i min { ridge_i w^2 / (2 mu) - v_i w : |w| <= w_bar_i }.
  void add_minorant(Index t, ConstRef<T> x, LowerSolution<T>& solution) {
    const Index n = data_->features();
    by_class_.setZero(n + 1, 2);
    for (Index slot = 0; const Index row : data_->splits()[t].train) {
      const T alpha = fits_[t].forces()[slot++];
      if (alpha == 0) continue;
      data_->store().add_to(row, alpha, by_class_.col(data_->signs()[row] > 0 ? 1 : 0).data());
    }
    const T negative = -by_class_(n, 0);
    const T positive = by_class_(n, 1);
    const T balanced = std::min(negative, positive);
    const auto share = [&](T total) { return balanced > 0 ? balanced / total : T(0); };
    solution.bound += 2 * balanced;
    for (Index i = 0; i < n; ++i) {
      const T v = share(negative) * by_class_(i, 0) + share(positive) * by_class_(i, 1);
      const T curvature = data_->ridge()[i] / x[0];
      const T w = std::min(std::abs(v) / curvature, x[i + 1]);
      const T multiplier = w < x[i + 1] ? T(0) : std::max(std::abs(v) - curvature * w, T(0));
      solution.bound += w * (curvature * w / 2 - std::abs(v));
      solution.subgradient[0] -= curvature * w * w / (2 * x[0]);
      solution.subgradient[i + 1] -= multiplier;
      solution.multipliers[(2 * t + (v < 0 ? 1 : 0)) * n + i] = multiplier;
    }
  }

  const SvmFolds<T>* data_;
  detail::FoldFits<T> fits_;
  Matrix<T> by_class_;  ///< A' alpha over the negative and the positive rows.
};

}  // namespace bilevel

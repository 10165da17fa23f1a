#pragma once

#include <algorithm>
#include <vector>

#include "bilevel/convex/solver.hpp"
#include "bilevel/lower/value_function.hpp"
#include "bilevel/models/algebra/paced_for.hpp"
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
  explicit SvmLowerSolver(const SvmFolds<T>& data, int threads = 1) : data_(&data) {
    fits_.reserve(data.splits().size());
    for (const Split& split : data.splits()) fits_.emplace_back(data, split);
    threads_ = fits_.front().newton().worth_threads() ? detail::thread_count(threads) : 1;
  }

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
    solve_folds(x, detail::hinge_request(request));

    solution.point.resize(folds * (n + 1));
    solution.multipliers.resize(2 * folds * n);
    solution.subgradient.setZero(n + 1);
    solution.value = solution.bound = 0;
    solution.iterations = 0;
    solution.status = ConvexStatus::Solved;
    for (Index t = 0; t < folds; ++t) {
      detail::SvmFit<T>& fit = fits_[t];
      solution.point.segment(t * (n + 1), n + 1) = fit.y();
      solution.multipliers.segment(2 * t * n, n) = fit.multipliers().cwiseMax(T(0));
      solution.multipliers.segment((2 * t + 1) * n, n) = (-fit.multipliers()).cwiseMax(T(0));
      solution.subgradient += fit.subgradient();
      solution.value += fit.value();
      solution.bound += fit.bound();
      solution.iterations += fit.newton().steps();
      if (!fit.solved()) solution.status = ConvexStatus::Inaccurate;
    }
    // The residual that would promise this gap, where the ridge term is least curved.
    const T gap = std::max(solution.value - solution.bound, T(0));
    solution.residual = std::sqrt(2 * gap * data_->ridge().minCoeff() / x[0]);
  }

 private:
  /// Folds run side by side while there is one for each thread. The threads then share the rows of
  /// each fold that is left.
  void solve_folds(ConstRef<T> x, detail::HingeRequest<T> request) {
    const Index folds = data_->folds();
    const Index together = folds % threads_ == 1 ? folds - 1 : folds;
    detail::paced_for(together, threads_, [&](Index t) { fits_[t].solve(x, request); });
    request.threads = threads_;
    if (together < folds) fits_.back().solve(x, request);
  }

  const SvmFolds<T>* data_;
  std::vector<detail::SvmFit<T>> fits_;
  int threads_ = 1;
};

}  // namespace bilevel

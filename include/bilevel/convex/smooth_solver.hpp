#pragma once

#include "bilevel/convex/dense_sqp.hpp"
#include "bilevel/convex/large_solver.hpp"
#include "bilevel/core/thresholds.hpp"

namespace bilevel {

/// The default back end for smooth programs: DenseSqp where it applies and is cheap, else
/// SparseNewton or FirstOrder, by the fill of the program's matrices.
template <Real T = double>
class SmoothSolver {
 public:
  static bool is_small(const ConvexProgram<T>& program) {
    return thresholds.is_dense(program.size(), program.rows());
  }

  void solve(const ConvexProgram<T>& program, const ConvexRequest<T>& request,
             ConvexSolution<T>& solution) {
    if (is_small(program)) {
      dense_.solve(program, request, solution);
      if (solution.status != ConvexStatus::Failed) return;
    }
    large_.solve(program, request, solution);
  }

 private:
  DenseSqp<T> dense_;
  detail::LargeSolver<T> large_;
};

BILEVEL_PRECOMPILED(class SmoothSolver<double>);

}  // namespace bilevel

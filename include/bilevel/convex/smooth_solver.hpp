#pragma once

#include "bilevel/convex/dense_sqp.hpp"
#include "bilevel/convex/first_order.hpp"

namespace bilevel {

/// The default back end for smooth programs: DenseSqp where it applies and is cheap, else
/// FirstOrder.
template <Real T = double>
class SmoothSolver {
 public:
  static bool is_small(Index size, Index rows) { return size <= 150 && size * rows <= 40'000; }
  static bool is_small(const ConvexProgram<T>& program) {
    return is_small(program.size(), program.rows());
  }

  void solve(const ConvexProgram<T>& program, const ConvexRequest<T>& request,
             ConvexSolution<T>& solution) {
    if (is_small(program)) {
      dense_.solve(program, request, solution);
      if (solution.status != ConvexStatus::Failed) return;
    }
    first_order_.solve(program, request, solution);
  }

 private:
  DenseSqp<T> dense_;
  FirstOrder<T> first_order_;
};

}  // namespace bilevel

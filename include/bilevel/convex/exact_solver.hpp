#pragma once

#include "bilevel/convex/dense_sqp.hpp"
#include "bilevel/convex/large_solver.hpp"
#include "bilevel/convex/newton_refinement.hpp"

namespace bilevel::detail {

/// The smooth back ends, each with its refinement.
template <Real T>
class ExactSolver {
 public:
  void solve(const ConvexProgram<T>& program, bool dense, const ConvexRequest<T>& request,
             ConvexSolution<T>& solution) {
    large_.forget();
    if (dense) newton_.solve(program, request, solution);
    if (!dense || solution.status == ConvexStatus::Failed) large_.solve(program, request, solution);
  }

  /// Goes on from the answer to `request`, until the error is within the tolerance.
  Refinement<T> refine(const ConvexProgram<T>& program, bool dense, const ConvexRequest<T>& request,
                       T tolerance, ConvexSolution<T>& solution) {
    if (dense && refinement_.bind(program, *request.scales))
      return refinement_.refine(tolerance, request, solution);
    return large_.refine(program, request, tolerance, solution);
  }

  /// Frees the memory of the first-order steps.
  void release() { large_.release(); }

 private:
  DenseSqp<T> newton_;
  NewtonRefinement<T> refinement_;
  LargeSolver<T> large_;
};

BILEVEL_PRECOMPILED(class ExactSolver<double>);

}  // namespace bilevel::detail

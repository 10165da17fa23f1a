#pragma once

#include <algorithm>
#include <optional>

#include "bilevel/convex/first_order.hpp"
#include "bilevel/convex/gradient_refinement.hpp"
#include "bilevel/convex/sparse_newton.hpp"
#include "bilevel/core/thresholds.hpp"

namespace bilevel::detail {

/// Newton's method on a sparse factor where the program's matrices are known, and else matrix-free
/// steps. When those have cost as much as a solve with probed matrices would, it probes.
template <Real T>
class LargeSolver {
 public:
  void solve(const ConvexProgram<T>& program, const ConvexRequest<T>& request,
             ConvexSolution<T>& solution) {
    const Index most = request.max_iterations > 0 ? request.max_iterations : 20'000;
    ConvexRequest<T> leg = request;
    for (Index spent = 0;;) {
      if (affords(program, solution, spent, leg.deadline)) {
        leg.max_iterations = std::min<Index>(most - spent, 300);
        newton_.solve(program, leg, solution);
        solution.iterations += spent;
        factored_ = solution.status != ConvexStatus::Failed;
        if (factored_) return;
      }
      leg.max_iterations = next_leg(spent, most);
      first_order_->solve(program, leg, solution);
      factored_ = false;
      const bool ran_out = solution.iterations >= leg.max_iterations;
      spent = solution.iterations += spent;
      if (solution.status != ConvexStatus::Inaccurate || !ran_out || spent >= most) return;
    }
  }

  /// Goes on from the answer to `request`, until the error is within the tolerance.
  Refinement<T> refine(const ConvexProgram<T>& program, const ConvexRequest<T>& request,
                       T tolerance, ConvexSolution<T>& solution) {
    // A solve from a point that is good enough has not yet asked for its factor.
    const auto by_newton = [&]() -> std::optional<Refinement<T>> {
      const Refinement<T> found = newton_.refine(tolerance, request.deadline, solution);
      return found.proved || !newton_.refused_factor() ? std::optional(found) : std::nullopt;
    };
    if (std::exchange(factored_, false)) {
      if (const auto found = by_newton()) return *found;
    }
    constexpr Index most = 20'000;
    for (Index spent = 0; spent < most;) {
      Index budget = next_leg(std::max(spent, thresholds.matrix_free_steps), most);
      spent += budget;
      const Refinement<T> found = refine_by_gradients(program, *first_order_, tolerance, budget,
                                                      request.deadline, *request.scales, solution);
      if (budget > 0) return found;
      if (!affords(program, solution, spent, request.deadline)) continue;
      newton_.solve(program, request, solution);
      if (solution.status == ConvexStatus::Failed) continue;
      if (const auto last = by_newton()) return *last;
    }
    return {};
  }

  /// The next refinement is of another solver's answer.
  void forget() { factored_ = false; }
  /// Frees the memory of the first-order steps.
  void release() { first_order_.emplace(); }

 private:
  /// A solve by Newton's method takes about eight Hessians.
  bool affords(const ConvexProgram<T>& program, ConvexSolution<T>& solution, Index spent,
               const Deadline& deadline) {
    newton_.compete_with(std::max(spent, thresholds.matrix_free_steps));
    return newton_.applies(program, solution.point, std::min(spent / 8, thresholds.most_colours),
                           deadline);
  }
  static Index next_leg(Index spent, Index most) {
    return std::min(std::max(3 * spent, thresholds.matrix_free_steps), most - spent);
  }

  SparseNewton<T> newton_;
  std::optional<FirstOrder<T>> first_order_{std::in_place};
  bool factored_ = false;  // the last solve
};

BILEVEL_PRECOMPILED(class LargeSolver<double>);

}  // namespace bilevel::detail

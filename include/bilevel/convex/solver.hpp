#pragma once

#include "bilevel/convex/program.hpp"
#include "bilevel/core/monitor.hpp"
#include "bilevel/core/result.hpp"
#include "bilevel/core/types.hpp"

namespace bilevel {

enum class ConvexStatus {
  Solved,      ///< To the requested tolerance or residual.
  Inaccurate,  ///< A limit or rounding stopped it first; the point is the last one.
  Infeasible,
  Unbounded,
  NotFinite,  ///< The program is NaN or infinite at the start.
  Failed,
};

/// The units of a program: the norms of its gradients in a neighbourhood of a point.
template <Real T = double>
struct ProgramScales {
  T objective = 1;
  Vector<T> rows{};
};

template <Real T = double>
struct ConvexRequest {
  /// On the optimality conditions, each divided by its scale.
  T tolerance = default_tolerance<T>;
  /// If positive, the solver may stop as soon as dist(0, subdifferential + normal cone) is this
  /// small: iP-DCA's inexactness conditions.
  T residual = 0;
  Index max_iterations = 0;  ///< 0 leaves it to the back end.
  Deadline deadline{};
  const ProgramScales<T>* scales = nullptr;  ///< If null, the back end estimates them.
  /// How far a Newton step may go at first, over 1 + |u|. A convex program can afford a long one.
  T first_radius = 16;
  /// A point this many times larger than the start shows that the program is unbounded.
  T divergence = std::same_as<T, float> ? T(1e6) : T(1e11);
  /// The method of multipliers starts with rows this many times as stiff as the objective.
  T first_stiffness = 1;
};

/// On entry the warm start: `point` is sized, and `multipliers` is sized or empty.
template <Real T = double>
struct ConvexSolution {
  Vector<T> point{};
  Vector<T> multipliers{};
  ConvexStatus status = ConvexStatus::Failed;
  T value = not_a_number<T>;  ///< phi(point).
  T residual = infinity<T>;   ///< dist(0, subdifferential + normal cone) as reached, unscaled.
  Index iterations = 0;
};

/// A back end for `Program`, which is ConvexProgram<T> or derives from it.
template <class Solver, class Program = ConvexProgram<double>>
concept ConvexSolver = requires(Solver& solver, const Program& program,
                                const ConvexRequest<typename Program::Scalar>& request,
                                ConvexSolution<typename Program::Scalar>& solution) {
  solver.solve(program, request, solution);
};

}  // namespace bilevel

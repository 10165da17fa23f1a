#pragma once

#include "bilevel/convex/scaled_program.hpp"
#include "bilevel/convex/scales.hpp"
#include "bilevel/convex/solver.hpp"

namespace bilevel::detail {

/// Takes any program. The braces keep a template's parameter from being deduced.
template <class Solver, class Solution, class T>
concept GeneralBackEnd = requires(Solver& solver, const ScaledProgram<T>& program,
                                  const ConvexRequest<T>& request, Solution& solution) {
  solver.solve({program}, request, solution);
};

/// The units of a program's variables, in which its lengths and scales are measured and its back
/// end runs. Points come and go in the program's own variables.
template <Real T>
class Rescaling {
 public:
  void set(ConstRef<T> unit) {
    unit_ = unit;
    trivial_ = (unit_.array() == 1).all();
    if (!trivial_) scratch_.resize(unit_.size());
  }

  [[nodiscard]] const Vector<T>& unit() const { return unit_; }
  [[nodiscard]] bool trivial() const { return trivial_; }
  [[nodiscard]] T norm(ConstRef<T> z) const {
    return trivial_ ? blas::norm(z) : z.cwiseQuotient(unit_).norm();
  }

  [[nodiscard]] ProgramScales<T> scales(const ConvexProgram<T>& program, const Vector<T>& z) const {
    if (trivial_) return estimate_scales(program, z);
    return estimate_scales(ScaledProgram<T>(program, unit_, scratch_), z.cwiseQuotient(unit_));
  }

  /// The request's scales and the residuals are in the units. A back end that needs the program's
  /// own type has to do without them.
  template <class Solver, class Program, class Solution>
  void solve(Solver& solver, const Program& program, ConvexRequest<T> request,
             Solution& solution) const {
    if (trivial_) {
      solver.solve(program, request, solution);
    } else if constexpr (GeneralBackEnd<Solver, Solution, T>) {
      solution.point.array() /= unit_.array();
      solver.solve(ScaledProgram<T>(program, unit_, scratch_), request, solution);
      if (solution.point.size() == unit_.size()) solution.point.array() *= unit_.array();
    } else {
      request.scales = nullptr;
      request.residual /= max_abs(unit_);
      solver.solve(program, request, solution);
      solution.residual *= max_abs(unit_);
    }
  }

 private:
  Vector<T> unit_;
  mutable Vector<T> scratch_;
  bool trivial_ = true;
};

}  // namespace bilevel::detail

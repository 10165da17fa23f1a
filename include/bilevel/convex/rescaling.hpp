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
  void set(Units<T> units) {
    units_ = std::move(units);
    const T* first = unit().data();
    trivial_ = !units_.has_origin() &&
               std::all_of(first, first + unit().size(), [](T u) { return u == 1; });
    if (!trivial_) scratch_.resize(unit().size());
  }

  [[nodiscard]] const Units<T>& units() const { return units_; }
  [[nodiscard]] const Vector<T>& unit() const { return units_.unit; }
  [[nodiscard]] bool trivial() const { return trivial_; }

  /// The length of a move, and a point's distance from the origin.
  [[nodiscard]] T norm(ConstRef<T> move) const {
    return trivial_ ? blas::norm(move) : move.cwiseQuotient(unit()).norm();
  }
  [[nodiscard]] T size(const Vector<T>& z) const { return norm(centred(z)); }
  /// Valid until the next call.
  [[nodiscard]] const Vector<T>& centred(const Vector<T>& z) const {
    if (!units_.has_origin()) return z;
    blas::combine(scratch_, z, -1, units_.origin);
    return scratch_;
  }

  [[nodiscard]] ProgramScales<T> scales(const ConvexProgram<T>& program, const Vector<T>& z) const {
    if (trivial_) return estimate_scales(program, z);
    Vector<T> u = z;
    units_.to_scaled(u, 0);
    return estimate_scales(ScaledProgram<T>(program, units_, scratch_), u);
  }

  /// The request's scales and the residuals are in the units. A back end that needs the program's
  /// own type has to do without them.
  template <class Solver, class Program, class Solution>
  void solve(Solver& solver, const Program& program, ConvexRequest<T> request,
             Solution& solution) const {
    if (trivial_) {
      solver.solve(program, request, solution);
    } else if constexpr (GeneralBackEnd<Solver, Solution, T>) {
      units_.to_scaled(solution.point, 0);
      solver.solve(ScaledProgram<T>(program, units_, scratch_), request, solution);
      if (solution.point.size() == unit().size()) units_.to_own(solution.point, 0, solution.point);
    } else {
      request.scales = nullptr;
      request.residual /= max_abs(unit());
      solver.solve(program, request, solution);
      solution.residual *= max_abs(unit());
    }
  }

 private:
  Units<T> units_;
  mutable Vector<T> scratch_;
  bool trivial_ = true;
};

BILEVEL_PRECOMPILED(class Rescaling<double>);

}  // namespace bilevel::detail

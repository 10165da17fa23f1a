#pragma once

#include <utility>

#include "bilevel/convex/scales.hpp"
#include "bilevel/convex/solver.hpp"

namespace bilevel::detail {

/// Another program in the variables u, where its own are unit * u. Entries that the set couples
/// share one unit, so that its projection still applies.
template <Real T>
class ScaledProgram final : public ConvexProgram<T> {
 public:
  /// `scratch` is as long as `unit`. All three must outlive it.
  ScaledProgram(const ConvexProgram<T>& inner, const Vector<T>& unit, Vector<T>& scratch)
      : inner_(inner), unit_(unit), at_(scratch) {}

  [[nodiscard]] Index size() const override { return inner_.size(); }
  [[nodiscard]] Index rows() const override { return inner_.rows(); }
  [[nodiscard]] bool separable() const override { return inner_.separable(); }
  [[nodiscard]] bool smooth() const override { return inner_.smooth(); }

  T evaluate(ConstRef<T> u, Ref<T> values) const override {
    return inner_.evaluate(load(u), values);
  }
  void gradient(ConstRef<T> u, ConstRef<T> weights, Ref<T> out) const override {
    inner_.gradient(load(u), weights, out);
    blas::multiply(out, out, unit_);
  }
  void rows_gradient(ConstRef<T> u, ConstRef<T> weights, Ref<T> out) const override {
    inner_.rows_gradient(load(u), weights, out);
    blas::multiply(out, out, unit_);
  }
  void multiplier_bounds(Ref<T> lower, Ref<T> upper) const override {
    inner_.multiplier_bounds(lower, upper);
  }

  void project(Ref<T> u) const override {
    inner_.project(load(u));
    u = at_.cwiseQuotient(unit_);
  }

  bool describe(SetDescription<T>& set) const override {
    const bool described = inner_.describe(set);
    set.lower.array() /= unit_.array();
    set.upper.array() /= unit_.array();
    for (SetRow<T>& row : set.rows) {
      if (row.kind == SetRow<T>::Kind::Ball) row.a /= unit_[row.offset];
      row.bound /= unit_[row.offset];
    }
    return described;
  }

 private:
  Vector<T>& load(ConstRef<T> u) const {
    blas::multiply(at_, u, unit_);
    return at_;
  }

  const ConvexProgram<T>& inner_;
  const Vector<T>& unit_;
  Vector<T>& at_;
};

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

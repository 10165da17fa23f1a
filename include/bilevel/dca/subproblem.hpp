#pragma once

#include <algorithm>
#include <utility>

#include "bilevel/convex/program.hpp"
#include "bilevel/core/types.hpp"

namespace bilevel {
namespace detail {

/// What changes from one subproblem to the next.
template <Real T>
struct SubproblemTerms {
  Vector<T> centre, metric, objective_slope, constraint_slope;
  T constraint_value = 0;
  T beta = 0, rho = 0, epsilon = 0;
  /// Moves beta times the penalised row into the objective, and leaves zero in its place. Where the
  /// row is never negative that changes no solution, and leaves no kink.
  bool folded = false;
};

/// The parts of g0 - h0 + beta max{g1 - h1 - epsilon, 0} at a point.
template <Real T>
struct DcMerit {
  T objective = 0;
  T constraint = 0;  ///< An upper bound, as h1 is linearised.
  T correction = 0;  ///< The multipliers' price for an inexact solution's other rows.

  [[nodiscard]] T excess(const SubproblemTerms<T>& terms) const {
    return std::max(constraint - terms.epsilon, T(0));
  }
  [[nodiscard]] T total(const SubproblemTerms<T>& terms) const {
    return objective + correction + terms.beta * excess(terms);
  }
};

}  // namespace detail

/// iP-DCA's convex subproblem for min g0 - h0 subject to g1 - h1 <= epsilon. With d = z - centre:
///
///     min  g0(z) - objective_slope . d + rho/2 sum_i metric_i d_i^2
///          + beta max{g1(z) - constraint_value - constraint_slope . d - epsilon, 0}.
///
/// The penalised term is the last row; any rows before it are constraints. All is in the functors'
/// own units.
template <Real T>
class ProximalSubproblem : public ConvexProgram<T> {
 public:
  [[nodiscard]] const Vector<T>& centre() const { return terms_.centre; }
  [[nodiscard]] const Vector<T>& metric() const { return terms_.metric; }
  [[nodiscard]] const Vector<T>& objective_slope() const { return terms_.objective_slope; }
  [[nodiscard]] const Vector<T>& constraint_slope() const { return terms_.constraint_slope; }
  [[nodiscard]] T constraint_value() const { return terms_.constraint_value; }
  [[nodiscard]] T beta() const { return terms_.beta; }
  [[nodiscard]] T rho() const { return terms_.rho; }
  [[nodiscard]] T epsilon() const { return terms_.epsilon; }
  [[nodiscard]] bool is_folded() const { return terms_.folded; }
  /// False for plain DCA, which has no penalised row.
  [[nodiscard]] virtual bool penalised() const { return true; }

  [[nodiscard]] detail::SubproblemTerms<T>& terms() { return terms_; }

  mutable Index evaluations = 0;  ///< Of its value and its gradient.

  [[nodiscard]] Index size() const final { return centre().size(); }

  T evaluate(ConstRef<T> z, Ref<T> values) const final {
    ++evaluations;
    T convex = convex_parts(z, values);
    const auto d = z - centre();
    if (penalised()) {
      T& row = values[values.size() - 1];
      // A folded row keeps its constant, so that the value's size shows its rounding.
      row =
          (row - (terms_.folded ? 0 : constraint_value())) - constraint_slope().dot(d) - epsilon();
      if (terms_.folded) convex += beta() * std::exchange(row, T(0));
    }
    return convex + d.dot(rho() / 2 * metric().cwiseProduct(d) - objective_slope());
  }

  void gradient(ConstRef<T> z, ConstRef<T> weights, Ref<T> out) const final {
    ++evaluations;
    objective_gradient(z, out);
    out += rho() * metric().cwiseProduct(z - centre()) - objective_slope();
    if (penalised())
      add_rows(z, weights, terms_.folded ? beta() : weights[weights.size() - 1], out);
  }

  void rows_gradient(ConstRef<T> z, ConstRef<T> weights, Ref<T> out) const final {
    out.setZero();
    if (penalised()) add_rows(z, weights, terms_.folded ? 0 : weights[weights.size() - 1], out);
  }

 protected:
  /// Returns g0(z), and writes the constraints' rows and then g1(z).
  virtual T convex_parts(ConstRef<T> z, Ref<T> values) const = 0;
  virtual void objective_gradient(ConstRef<T> z, Ref<T> out) const = 0;
  /// Adds the gradient of the weighted constraints, and of g1 with its own weight.
  virtual void add_convex_rows_gradient(ConstRef<T> z, ConstRef<T> weights, T g1_weight,
                                        Ref<T> sum) const = 0;

 private:
  void add_rows(ConstRef<T> z, ConstRef<T> weights, T g1_weight, Ref<T> sum) const {
    add_convex_rows_gradient(z, weights, g1_weight, sum);
    sum -= g1_weight * constraint_slope();
  }

  detail::SubproblemTerms<T> terms_;
};

BILEVEL_PRECOMPILED(class ProximalSubproblem<double>);

}  // namespace bilevel

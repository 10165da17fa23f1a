#pragma once

#include <vector>

#include "benchmarks/suite/instance.hpp"
#include "benchmarks/sweep_solvers/families.hpp"

namespace sweep {

/// A functor with the optional members that the suite's holders call.
template <class Functor>
struct Completed : Functor {
  using In = bilevel::In;
  using Out = bilevel::Out;

  double value_and_gradient(In x, In y, Out dx, Out dy) const {
    this->gradient(x, y, dx, dy);
    return (*this)(x, y);
  }
  void gradient_y(In x, In y, Out dy) const { this->gradient(x, y, unused, dy); }
  void gradient_y(In x, In y, In weights, Out dy) const {
    this->gradient(x, y, weights, unused, dy);
  }
  void jacobian(In /*x*/, In /*y*/, suite::MatrixOut in_x, suite::MatrixOut in_y) const {
    in_x.setZero();
    in_y = this->a.toDense();
  }

  mutable Vector<double> unused;
};

/// The family as the KKT peer takes it, with bounds as rows.
template <class Upper, class Lower>
suite::Instance as_instance(const Family<double, Upper, Lower>& family) {
  Capacities<double> rows = family.rows;
  if (family.boxed) {
    const Index count = std::isfinite(family.ceiling) ? 2 * family.ny : family.ny;
    std::vector<Eigen::Triplet<double>> entries;
    rows.capacity.resize(count);
    for (Index i = 0; i < count; ++i) {
      entries.emplace_back(i, i % family.ny, i < family.ny ? -1 : 1);
      rows.capacity[i] = i < family.ny ? 0 : family.ceiling;
    }
    rows.a = from_entries(count, family.ny, entries);
  }
  const Vector<double> x0 = Vector<double>::Zero(family.nx);
  return {
      .name = "",
      .source = "",
      .problem = suite::make_problem(suite::Objective(Completed<Upper>{family.upper, x0}),
                                     suite::Objective(Completed<Lower>{family.lower, x0}),
                                     suite::Rows(Completed<Capacities<double>>{rows, x0}), {}, {}),
      .x0 = x0,
      .y0 = Vector<double>::Zero(family.ny),
      .quadratic = std::same_as<Upper, Tracking<double>>};
}

}  // namespace sweep

#pragma once

#include <vector>

#include "bilevel/models/svm.hpp"

/// The slides' experiment: their start, sets and iP-DCA settings, on the structured back ends.
inline bilevel::SvmHyperparameters<double> run_slides(const bilevel::SparseDataset<>& data,
                                                      double epsilon, double tolerance) {
  using Vector = bilevel::Vector<double>;
  const Vector signs = bilevel::find_classes(data.response).encode(data.response);
  const bilevel::SvmFolds<double> folds(
      data.features, signs, bilevel::make_splits({.folds = 3, .shuffle = false}, data.rows()));
  const bilevel::Index n = folds.features();
  const auto x_at = [&](double lambda, double bound) {
    return folds.to_x({lambda, Vector::Constant(n, bound)});
  };

  auto options = bilevel::IpDcaOptions<double>::slides(epsilon, tolerance);
  options.max_iterations = 500;
  options.inner_tolerance = 1e-6;
  options.constraint_scale = folds.training_rows() / 3;
  // The slides measure steps in mu and the weights themselves.
  const Vector units = x_at(1, 1);
  Vector y_units(n + 1);
  y_units << units.tail(n), 1;
  options.metric.resize(4 * (n + 1));
  options.metric << units, y_units.replicate(3, 1);
  options.metric = options.metric.cwiseAbs2().cwiseInverse();

  bilevel::SvmLowerSolver<double> lower(folds);
  bilevel::IpDca solver(bilevel::svm_problem(folds, bilevel::Box(x_at(1e4, 1e-6), x_at(1e-4, 1.5))),
                        options, std::ref(lower), bilevel::SvmSubproblemSolver<double>(folds));
  return folds.from_x(solver.solve(x_at(1, 1e-6), Vector::Zero(3 * (n + 1))).x);
}

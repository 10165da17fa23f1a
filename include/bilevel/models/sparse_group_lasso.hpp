#pragma once

#include <cstdint>
#include <type_traits>
#include <vector>

#include "bilevel/data/folds.hpp"
#include "bilevel/models/groups.hpp"
#include "bilevel/models/linear_model.hpp"
#include "bilevel/models/regression/decoupled_dca.hpp"
#include "bilevel/models/regression/decoupled_gaffa.hpp"
#include "bilevel/models/regression/start.hpp"

namespace bilevel {

enum class RegressionSolver { IpDca, BicGaffa };

template <Real T = double>
struct SparseGroupLassoOptions {
  /// On the estimated relative fall that is left in the validation error. It counts 40 times if
  /// there are several folds and more features than rows.
  T tolerance = T(1e-2);
  Index max_iterations = 500;
  double time_limit = infinity<double>;
  Callbacks<T> callbacks{};

  Index folds = 5;
  bool shuffle = true;
  std::uint64_t seed = 0;
  std::vector<Split> splits{};  ///< Your own folds; a validation set is a single split.
  int threads = 1;              ///< 0 means all that OpenMP offers.

  bool intercept = true;  ///< Unpenalised.
  RegressionSolver solver = RegressionSolver::IpDca;
};

/// The coefficients minimise half the mean squared residual plus
/// sum_m group_lambda[m] |beta_m|_2 + l1_lambda |beta|_1.
template <Real T = double>
struct SparseGroupLassoModel : LinearModel<T> {
  struct Hyperparameters {
    Vector<T> group_lambda{};  ///< In the order of the groups' labels.
    T l1_lambda = 0;
  };
  Hyperparameters hyperparameters{};
};

namespace detail {

template <Real T>
SparseGroupLassoModel<T> select_sparse_group_lasso(const RegressionData<T>& data,
                                                   const SparseGroupLassoOptions<T>& options,
                                                   Tuning<Precise<T>>& tuning) {
  using W = Precise<T>;
  const Index groups = data.design().groups().count();
  Search<W> search(data, options.threads, tuning);
  // Near interpolation, the solvers' penalised problem would fit the validation rows as well.
  StartSearch<W> start(search.folds(), tuning, 1e-3, 0.04);
  tuning.scan("path scan", [&] { return start.scan_lasso(1.4); });
  tuning.scan("mixture scan", [&] { return start.scan_mixtures(); });
  const Vector<W> floor = Vector<W>::Constant(groups + 1, least_penalty_share * start.strength());
  // On wide data the folds let the penalties fit the noise of every row, which is all that the slow
  // last part of a search does.
  const bool overfits = search.folds().wide() && search.folds().folds() > 1;
  const W tolerance = (overfits ? 40 : 1) * options.tolerance;
  if (options.solver == RegressionSolver::IpDca) {
    search.improve("iP-DCA", [&] { return search_decoupled<W>(search, floor, tolerance); });
  } else {
    search.improve("BiC-GAFFA", [&] { return search_by_gaffa<W>(search, floor, tolerance); });
  }

  SparseGroupLassoModel<T> model;
  const Vector<T> penalties = search.conclude(data, model);
  model.hyperparameters = {penalties.head(penalties.size() - 1), penalties[penalties.size() - 1]};
  return model;
}

BILEVEL_PRECOMPILED_MODEL(SparseGroupLassoModel<double> select_sparse_group_lasso(
    const RegressionData<double>&, const SparseGroupLassoOptions<double>&, Tuning<double>&));

}  // namespace detail

/// Selects a penalty for each group, and the l1 penalty, by cross-validation. The search starts
/// from the best model with two penalties. `features` is any dense or sparse Eigen matrix with a
/// row per example.
template <FeatureMatrix Features, Real T = typename Features::Scalar>
SparseGroupLassoModel<T> select_sparse_group_lasso(
    const Features& features, std::type_identity_t<ConstRef<T>> response, const Groups& groups,
    const SparseGroupLassoOptions<std::type_identity_t<T>>& options = {}) {
  detail::Tuning<detail::Precise<T>> tuning(options);
  const detail::RegressionData<T> data(features, response, groups, options);
  return detail::select_sparse_group_lasso(data, options, tuning);
}

}  // namespace bilevel

#pragma once

#include <cstdint>
#include <type_traits>
#include <vector>

#include "bilevel/data/folds.hpp"
#include "bilevel/models/linear_model.hpp"
#include "bilevel/models/regression/decoupled_dca.hpp"
#include "bilevel/models/regression/perspective_dca.hpp"
#include "bilevel/models/regression/start.hpp"

namespace bilevel {

template <Real T = double>
struct LassoOptions {
  T tolerance = T(1e-3);  ///< On the estimated relative fall that is left in the validation error.
  Index max_iterations = 500;
  double time_limit = infinity<double>;
  Callbacks<T> callbacks{};

  Index folds = 5;
  bool shuffle = true;
  std::uint64_t seed = 0;
  std::vector<Split> splits{};  ///< Your own folds; a validation set is a single split.
  int threads = 1;              ///< 0 means all that OpenMP offers.

  bool intercept = true;     ///< Unpenalised.
  bool per_feature = false;  ///< Goes on from the best single penalty to one for each feature.
};

/// The coefficients minimise half the mean squared residual plus lambda |beta|_1, or, with a
/// penalty per feature, plus sum_j feature_lambda[j] |beta_j|.
template <Real T = double>
struct LassoModel : LinearModel<T> {
  struct Hyperparameters {
    T lambda = 0;                ///< The best single penalty.
    Vector<T> feature_lambda{};  ///< Empty unless `per_feature` is set.
  };
  Hyperparameters hyperparameters{};
};

namespace detail {

template <Real T>
LassoModel<T> select_lasso(const RegressionData<T>& data, const LassoOptions<T>& options,
                           Tuning<Precise<T>>& tuning) {
  using W = Precise<T>;
  const Index features = data.design().columns();
  Search<W> search(data, options.threads, tuning);
  StartSearch<W> start(search.folds(), tuning, 1e-4, 1e-3);
  tuning.scan("path scan", [&] {
    start.scan_lasso(1.15);
    return start.refine_lasso();
  });
  search.improve("iP-DCA", [&] { return search_perspective<W>(search, options.tolerance); });
  const W lambda = search.best().x[features];

  if (options.per_feature) {
    // Each feature is a group, whose penalty takes over from the l1 penalty.
    search.best().x << Vector<W>::Constant(features, lambda), 0;
    const Vector<W> floor = Vector<W>::Constant(features, least_penalty_share * lambda);
    search.improve("per-feature iP-DCA",
                   [&] { return search_decoupled<W>(search, floor, options.tolerance); });
  }

  LassoModel<T> model;
  const Vector<T> penalties = search.conclude(data, model);
  model.hyperparameters.lambda = static_cast<T>(lambda);
  if (options.per_feature)
    model.hyperparameters.feature_lambda = penalties.head(penalties.size() - 1);
  return model;
}

BILEVEL_PRECOMPILED_MODEL(LassoModel<double> select_lasso(const RegressionData<double>&,
                                                          const LassoOptions<double>&,
                                                          Tuning<double>&));

}  // namespace detail

/// Selects the lasso's penalty by cross-validation, with a path scan that iP-DCA polishes.
/// `features` is any dense or sparse Eigen matrix with a row per example.
template <FeatureMatrix Features, Real T = typename Features::Scalar>
LassoModel<T> select_lasso(const Features& features, std::type_identity_t<ConstRef<T>> response,
                           const LassoOptions<std::type_identity_t<T>>& options = {}) {
  detail::Tuning<detail::Precise<T>> tuning(options);
  const detail::RegressionData<T> data(features, response, Groups::consecutive(features.cols(), 1),
                                       options);
  return detail::select_lasso(data, options, tuning);
}

}  // namespace bilevel

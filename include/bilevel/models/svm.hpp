#pragma once

#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "bilevel/data/labels.hpp"
#include "bilevel/data/used_columns.hpp"
#include "bilevel/models/svm/options.hpp"
#include "bilevel/models/svm/search.hpp"

namespace bilevel {
namespace detail {

/// The rows of the final fit: a single split's training rows, or else all that the splits name.
inline Split final_rows(const std::vector<Split>& splits, Index rows) {
  if (splits.size() == 1) return {.train = splits.front().train};
  std::vector<bool> named(static_cast<std::size_t>(rows));
  for (const Split& split : splits) {
    for (const Index row : split.train) named[static_cast<std::size_t>(row)] = true;
    for (const Index row : split.validation) named[static_cast<std::size_t>(row)] = true;
  }
  Split all;
  for (Index row = 0; row < rows; ++row) {
    if (named[static_cast<std::size_t>(row)]) all.train.push_back(row);
  }
  return all;
}

/// Fits the model that is returned, starting from `y`. The hinges are a sum, so lambda grows with
/// the rows. False if the solve fell short.
template <Real T, Real Work>
bool fit_final_svm(const SvmFolds<Work>& data, Vector<Work> x, const Vector<Work>& y, int threads,
                   LinearModel<T>& model) {
  const Split all = final_rows(data.splits(), data.store().rows());
  x[0] *= data.training_rows() / static_cast<Work>(data.folds() * std::ssize(all.train));
  SvmFit<Work> fit(data, all);
  fit.y() = y.head(data.features() + 1);
  fit.solve(x, {.tolerance = SvmSearch<Work>::exact_tolerance, .threads = threads});
  const auto [w, intercept] = data.from_y(fit.y());
  model.coefficients = w.template cast<T>();
  model.intercept = static_cast<T>(intercept);
  return fit.solved();
}

template <Real T, Real Work>
void search_svm(const SvmFolds<Work>& data, const UsedColumns& used, const SvmOptions<T>& options,
                const Monitor<T>& monitor, SvmModel<T>& model) {
  if (const auto limit = monitor.limit(0)) return model.end_with(*limit);
  const auto hyperparameters = [&](const Vector<Work>& x) -> SvmHyperparameters<T> {
    const auto [lambda, w_bar] = data.from_x(x);
    return {static_cast<T>(lambda),
            used.expand<T>(w_bar.template cast<T>().cwiseMin(options.w_max))};
  };
  SvmSearch<Work> search(data, options.w_max, options.min_rows_per_feature, options.tolerance,
                         options.threads, monitor.deadline());
  Vector<T> shown;
  const Vector<T> no_y;
  model.end_with(search.run([&](const auto& best, Work violation, Work step, Work penalty) {
    ++model.iterations;
    const bool stop = monitor.stop_requested([&]() -> Progress<T> {
      if (best.x.size() > 0) {
        const SvmHyperparameters<T> at = hyperparameters(best.x);
        shown.resize(at.w_bar.size() + 1);
        shown << at.lambda, at.w_bar;
      }
      return {model.iterations, monitor.seconds(), T(best.error), T(violation),
              T(step),          T(penalty),        shown,         no_y};
    });
    return stop ? Status::Stopped : monitor.limit(model.iterations);
  }));

  if (!search.tunes_bounds()) {
    model.message += " Only lambda was tuned: the folds have too few rows per feature for bounds.";
  }

  const auto best = search.finish();
  if (best.x.size() == 0) return;
  model.hyperparameters = hyperparameters(best.x);
  model.validation_error = static_cast<T>(best.error);
  model.plain_validation_error = static_cast<T>(search.plain_error());
  if (!fit_final_svm(data, best.x, best.y, options.threads, model) || !best.solved) {
    model.end_with(Status::BackEndFailed, "The last fits did not reach their accuracy.");
  }
  // Undoing the scaling can round a weight to just beyond its bound.
  model.coefficients = used.expand(model.coefficients)
                           .cwiseMin(model.hyperparameters.w_bar)
                           .cwiseMax(-model.hyperparameters.w_bar);
}

}  // namespace detail

/// Selects lambda and a bound w_bar_i for each feature of the linear SVM
///
///     min  sum of hinges + lambda / 2 |w|^2  over |w| <= w_bar and a free intercept
///
/// by cross-validation, as a bilevel program that iP-DCA solves, and fits the model on all rows.
/// `labels` takes any two values.
template <FeatureMatrix Features, class Labels, Real T = typename Features::Scalar>
SvmModel<T> select_svm(const Features& features, const Eigen::MatrixBase<Labels>& labels,
                       const SvmOptions<std::type_identity_t<T>>& options = {}) {
  using Work = std::common_type_t<T, double>;  // The Newton systems need double precision.
  detail::check_limits(options);
  detail::require_at_least("threads", options.threads, 0);
  detail::require_at_least("min_rows_per_feature", options.min_rows_per_feature, 0);
  detail::require(options.w_max > 0, "w_max must be positive, but is ", options.w_max);
  detail::require(labels.rows() == 1 || labels.cols() == 1, "labels must be a vector, but has ",
                  labels.rows(), " rows and ", labels.cols(), " columns");
  const Monitor<T> monitor(options);
  const Vector<T> values = labels.template cast<T>().reshaped();
  check_data(features, values, "labels");
  SvmModel<T> model;
  model.classes = find_classes(values);
  const Vector<Work> signs = model.classes->encode(values).template cast<Work>();
  std::vector<Split> splits = make_stratified_splits(options, signs);
  SparseRows<Work> rows = detail::nonzero_rows<Work>(features);
  const detail::UsedColumns used(rows);
  const SvmFolds<Work> data(rows, signs, std::move(splits), used.kept());
  SparseRows<Work>().swap(rows);  // The folds hold their own copy.
  detail::search_svm(data, used, options, monitor, model);
  model.seconds = monitor.seconds();
  return model;
}

}  // namespace bilevel

#pragma once

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "bilevel/data/dataset.hpp"
#include "bilevel/data/labels.hpp"
#include "bilevel/data/used_columns.hpp"
#include "bilevel/models/cleaning/cleaner.hpp"

namespace bilevel {
namespace detail {

template <Real T>
void check_cleaning_options(const CleaningOptions<T>& options) {
  require(options.prior >= 0 && std::isfinite(options.prior),
          "prior must be finite and not negative, but is ", options.prior);
  const T rate = options.flip_rate.value_or(0);
  require(rate >= 0 && rate <= 1, "flip_rate must be in [0, 1], but is ", rate);
}

template <Real T>
CleaningModel<T> clean_rows(SparseRows<double> rows, ConstRef<T> labels,
                            const CleaningOptions<T>& options, Tuning<double>& tuning) {
  const ClassLabels<T> classes = find_classes(labels);
  const Vector<double> signs = classes.encode(labels).template cast<double>();
  std::vector<Split> splits = make_stratified_splits(options, signs);
  const auto validates_on = [&](double sign) {
    return std::ranges::any_of(splits, [&](const Split& split) {
      return std::ranges::any_of(split.validation, [&](Index row) { return signs[row] == sign; });
    });
  };
  require(validates_on(-1) && validates_on(1),
          "the validation rows have only one class, but cleaning needs both");

  const UsedColumns used(rows);
  Cleaner<T> cleaner(rows, signs, std::move(splits), options, tuning);
  SparseRows<double>().swap(rows);  // The cleaner holds its own copy.
  CleaningModel<T> model = cleaner.run();
  model.coefficients = used.expand(model.coefficients);
  model.scales = used.expand(model.scales, T(1));
  model.classes = classes;
  return model;
}

BILEVEL_PRECOMPILED_MODEL(CleaningModel<double> clean_rows(SparseRows<double>, ConstRef<double>,
                                                           const CleaningOptions<double>&,
                                                           Tuning<double>&));

}  // namespace detail

/// Learns a weight for each row of a linear SVM, so that rows with wrong labels count for little.
/// The weights are judged on the options' folds or splits. A row that none trains on gets weight 0.
template <FeatureMatrix Features, Real T = typename Features::Scalar>
CleaningModel<T> clean_labels(const Features& features, ConstRef<typename Features::Scalar> labels,
                              const CleaningOptions<T>& options = {}) {
  detail::Tuning<double> tuning(options);
  detail::check_cleaning_options(options);
  check_data(features, labels, "labels");
  return detail::clean_rows<T>(detail::nonzero_rows<double>(features), labels, options, tuning);
}

/// The same, with the weights judged on a validation set whose labels are right.
template <FeatureMatrix Features, FeatureMatrix Validation, Real T = typename Features::Scalar>
CleaningModel<T> clean_labels(const Features& features, ConstRef<typename Features::Scalar> labels,
                              const Validation& validation_features,
                              ConstRef<typename Features::Scalar> validation_labels,
                              CleaningOptions<T> options = {}) {
  detail::Tuning<double> tuning(options);
  detail::check_cleaning_options(options);
  check_data(features, labels, "labels");
  check_data(validation_features, validation_labels, "validation_labels", "validation_features");
  detail::require(validation_features.cols() == features.cols(), "validation_features has ",
                  validation_features.cols(), " columns, but features has ", features.cols());
  detail::require(options.splits.empty(), "splits cannot be given beside a validation set");
  static_cast<void>(find_classes(labels).encode(validation_labels, "validation_labels"));

  options.splits = {holdout_split(features.rows(), validation_features.rows())};
  CleaningModel<T> model =
      detail::clean_rows<T>(stack_rows(detail::nonzero_rows<double>(features),
                                       detail::nonzero_rows<double>(validation_features)),
                            stack_rows(labels, validation_labels), options, tuning);
  if (model.usable()) model.hyperparameters.weights.conservativeResize(features.rows());
  return model;
}

}  // namespace bilevel

#pragma once

#include <type_traits>

#include "bilevel/data/labels.hpp"
#include "bilevel/models/svm/options.hpp"
#include "bilevel/models/svm/selection.hpp"

namespace bilevel {
namespace detail {

template <Real T, Real Work>
SvmModel<T> select_svm(SparseRows<Work> rows, const Vector<T>& labels, const SvmOptions<T>& options,
                       Tuning<Work>& tuning) {
  SvmModel<T> model;
  model.classes = find_classes(labels);
  const Vector<Work> signs = model.classes->encode(labels).template cast<Work>();
  SvmSelection<T, Work>(rows, signs, make_stratified_splits(options, signs), options, tuning)
      .run(model);
  return model;
}

BILEVEL_PRECOMPILED_MODEL(SvmModel<double> select_svm(SparseRows<double>, const Vector<double>&,
                                                      const SvmOptions<double>&, Tuning<double>&));

}  // namespace detail

/// Selects lambda and a bound w_bar_i for each feature of the linear SVM
///
///     min  sum of hinges + lambda / 2 |w|^2  over |w| <= w_bar and a free intercept
///
/// by cross-validation, as a bilevel program that iP-DCA solves, and fits the model on all rows.
/// `labels` takes any two values. With many features, or few rows for each, it screens the features
/// first or tunes lambda alone.
template <FeatureMatrix Features, class Labels, Real T = typename Features::Scalar>
SvmModel<T> select_svm(const Features& features, const Eigen::MatrixBase<Labels>& labels,
                       const SvmOptions<std::type_identity_t<T>>& options = {}) {
  using Work = std::common_type_t<T, double>;
  detail::Tuning<Work> tuning(options);
  detail::require_at_least("min_rows_per_feature", options.min_rows_per_feature, 0);
  detail::require(options.w_max > 0, "w_max must be positive, but is ", options.w_max);
  detail::require(labels.rows() == 1 || labels.cols() == 1, "labels must be a vector, but has ",
                  labels.rows(), " rows and ", labels.cols(), " columns");
  const Vector<T> values = labels.template cast<T>().reshaped();
  check_data(features, values, "labels");
  return detail::select_svm(detail::nonzero_rows<Work>(features), values, options, tuning);
}

}  // namespace bilevel

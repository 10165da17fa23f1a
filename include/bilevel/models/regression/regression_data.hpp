#pragma once

#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "bilevel/data/dataset.hpp"
#include "bilevel/data/folds.hpp"
#include "bilevel/models/algebra/row_store.hpp"
#include "bilevel/models/groups.hpp"
#include "bilevel/models/regression/design.hpp"

namespace bilevel::detail {

/// Gram matrices square the condition number, so float data is fitted in double too.
template <Real T>
using Precise = std::common_type_t<T, double>;

/// The user's data and folds, checked, and the way back to the user's numbering. Columns of zeros,
/// which most hashed features are, and rows that no fold names are left out.
template <Real T>
class RegressionData {
  using W = Precise<T>;

 public:
  template <FeatureMatrix Features, class Options>
  RegressionData(const Features& features, ConstRef<T> response, const Groups& groups,
                 const Options& options)
      : width_(features.cols()), group_count_(groups.count()) {
    check_data(features, response);
    require(groups.features() == width_, "the groups cover ", groups.features(),
            " features, but features has ", width_, " columns");
    require_moderate("response", max_abs(response));
    splits_ = make_splits(options, features.rows());
    const std::vector<Index> rows = gather_folds(features.rows());
    const auto stored = [&] {
      if constexpr (SparseFeatures<Features>) {
        return nonzero_rows<W>(features);
      } else {
        return Eigen::Ref<const Matrix<T>>(features);
      }
    }();
    find_used_columns(stored);
    design_.emplace(stored, response, rows, kept_, narrow(groups), options.intercept);
  }

  [[nodiscard]] const Design<W>& design() const { return *design_; }
  /// Of the design's rows.
  [[nodiscard]] const std::vector<Split>& splits() const { return splits_; }

  [[nodiscard]] Vector<T> user_coefficients(const Vector<W>& beta) const {
    Vector<T> all = Vector<T>::Zero(width_);
    // Adding to zero turns -0 into 0.
    for (Index j = 0; j < beta.size(); ++j)
      all[kept_[design_->groups().order()[j]]] += static_cast<T>(beta[j]);
    return all;
  }

  /// Any penalty suits a group of zero columns, and it gets the largest of the others.
  [[nodiscard]] Vector<T> user_penalties(const Vector<W>& penalties) const {
    const Index count = std::ssize(kept_groups_);
    Vector<T> all =
        Vector<T>::Constant(group_count_ + 1, static_cast<T>(penalties.head(count).maxCoeff()));
    for (Index m = 0; m < count; ++m) all[kept_groups_[m]] = static_cast<T>(penalties[m]);
    all[group_count_] = static_cast<T>(penalties[count]);
    return all;
  }

 private:
  /// Sixth powers of the data must stay in range.
  static void require_moderate(const char* name, double largest) {
    require(largest == 0 || (largest >= 1e-40 && largest <= 1e40), "the largest magnitude in ",
            name, " is ", largest, ", but must lie between 1e-40 and 1e40: change its units");
  }

  /// Returns the named rows with each fold's validation rows together, and renumbers the splits.
  std::vector<Index> gather_folds(Index count) {
    std::vector<Index> rows;
    std::vector<Index> place(count, -1);
    for (const auto side : {&Split::validation, &Split::train}) {
      for (Split& split : splits_) {
        for (Index& row : split.*side) {
          if (place[row] < 0) {
            place[row] = std::ssize(rows);
            rows.push_back(row);
          }
          row = place[row];
        }
      }
    }
    return rows;
  }

  template <FeatureMatrix Features>
  void find_used_columns(const Features& features) {
    Vector<W> largest = Vector<W>::Zero(width_);
    if constexpr (SparseFeatures<Features>) {
      for_each_entry(features,
                     [&](Index, Index j, W a) { largest[j] = std::max(largest[j], std::abs(a)); });
    } else {
      for (Index j = 0; j < width_; ++j) largest[j] = max_abs(features.col(j));
    }
    require_moderate("features", max_abs(largest));
    for (Index j = 0; j < width_; ++j) {
      if (largest[j] > 0) kept_.push_back(j);
    }
    if (kept_.empty()) kept_.push_back(0);
  }

  /// The groups of the kept columns.
  Groups narrow(const Groups& groups) {
    std::vector<Index> group_of(width_);
    for (Index m = 0; m < groups.count(); ++m) {
      for (Index k = groups.start(m); k < groups.start(m + 1); ++k) group_of[groups.order()[k]] = m;
    }
    std::vector<Index> labels;
    labels.reserve(kept_.size());
    for (const Index j : kept_) labels.push_back(group_of[j]);
    Groups narrowed(labels);
    for (Index m = 0; m < narrowed.count(); ++m)
      kept_groups_.push_back(labels[narrowed.order()[narrowed.start(m)]]);
    return narrowed;
  }

  Index width_, group_count_;
  std::vector<Index> kept_, kept_groups_;
  std::vector<Split> splits_;
  std::optional<Design<W>> design_;
};

}  // namespace bilevel::detail

#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "bilevel/data/dataset.hpp"

namespace bilevel::detail {

/// The columns of a sparse matrix that hold an entry. Hashed features leave most of them empty, and
/// a model that works without those costs what the entries do, not what the width does.
class UsedColumns {
 public:
  /// Takes the empty columns out of `features`, which keeps at least one.
  template <Real T>
  explicit UsedColumns(SparseRows<T>& features) : width_(features.cols()) {
    features.makeCompressed();
    const std::span indices(features.innerIndexPtr(),
                            static_cast<std::size_t>(features.nonZeros()));
    Vector<int> place = Vector<int>::Zero(width_);
    for (const int column : indices) place[column] = 1;
    for (Index column = 0; column < width_; ++column) {
      if (place[column] == 0) continue;
      place[column] = static_cast<int>(kept_.size());
      kept_.push_back(column);
    }
    if (kept_.empty()) kept_.push_back(0);
    for (int& column : indices) column = place[column];
    features.conservativeResize(features.rows(), std::ssize(kept_));
    features.makeCompressed();
  }

  /// Where each column that is left came from, ascending.
  [[nodiscard]] const std::vector<Index>& kept() const { return kept_; }

  /// A value for each original column, with `fill` for the empty ones. No values stay no values.
  template <Real T>
  [[nodiscard]] Vector<T> expand(const Vector<T>& values, T fill = 0) const {
    if (values.size() == 0) return values;
    Vector<T> all = Vector<T>::Constant(width_, fill);
    for (Index k = 0; const Index column : kept_) all[column] = values[k++];
    return all;
  }

 private:
  Index width_;
  std::vector<Index> kept_;
};

}  // namespace bilevel::detail

#pragma once

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "bilevel/models/regression/fold_loss.hpp"

namespace bilevel::detail {

/// The Hessians of a fold's training error, and of that plus a multiple of its validation error,
/// on the columns that fits have lately used. Each is brought up to date when it is asked for.
template <Real T>
class HessianCache {
 public:
  explicit HessianCache(const Design<T>& design)
      : limit_(design.gram_limit()), slot_(design.columns(), -1) {
    columns_.reserve(limit_);
  }

  [[nodiscard]] Index size() const { return std::ssize(columns_); }
  /// A column's index in the matrices.
  [[nodiscard]] Index slot(Index column) const { return slot_[column]; }

  /// Gives slots to some ascending columns. Other columns slow every sweep, so few may stay.
  void admit(Indices needed) {
    const auto missing = [&](Index j) { return slot_[j] < 0; };
    const Index most = std::min(limit_, 4 * std::ssize(needed) / 3 + 48);
    if (size() + std::ranges::count_if(needed, missing) > most) keep_only(needed);
    for (const Index j : needed) {
      if (!missing(j)) continue;
      slot_[j] = size();
      columns_.push_back(j);
    }
  }

  /// The matrix may be larger than the slots need.
  const Matrix<T>& hessian(FoldLoss<T>& loss, T validation_weight) {
    auto& [train, blend] = parts_;
    extend(train, loss, 0, 1);
    if (validation_weight == 0) return train.matrix;
    const T old_weight = std::exchange(weight_, validation_weight);
    for (Index l = 0; weight_ != old_weight && l < blend.known; ++l) {
      auto column = Vector<T>::Map(&blend.matrix(0, l), blend.known);
      const auto base = Vector<T>::Map(&train.matrix(0, l), blend.known);
      column = base + (weight_ / old_weight) * (column - base);
    }
    extend(blend, loss, 1, weight_);
    return blend.matrix;
  }

 private:
  struct Part {
    Matrix<T> matrix{};
    Index known = 0;  ///< The leading slots that are up to date.
  };

  void extend(Part& part, FoldLoss<T>& loss, int side, T weight) {
    auto& [matrix, known] = part;
    if (matrix.cols() < size()) {
      const Index capacity = std::min(3 * size() / 2 + 64, limit_);
      Matrix<T> larger(padded<T>(capacity), capacity);
      for (Index l = 0; l < known; ++l) std::copy_n(&matrix(0, l), known, &larger(0, l));
      matrix.swap(larger);
    }
    for (Index l = known; l < size(); ++l) {
      if (side == 0) std::fill_n(&matrix(0, l), l + 1, 0);
      if (side == 1) std::copy_n(&parts_[0].matrix(0, l), l + 1, &matrix(0, l));
    }
    loss.add_hessian(side, weight, columns_, known, matrix);
    mirror_columns(matrix, std::exchange(known, size()), size());
  }

  void keep_only(Indices needed) {
    std::erase_if(columns_, [&](Index j) {
      if (!std::ranges::binary_search(needed, j)) slot_[j] = -1;
      return slot_[j] < 0;
    });
    for (Part& part : parts_) {
      part.known = std::ranges::count_if(columns_, [&](Index j) { return slot_[j] < part.known; });
      for (Index l = 0; l < part.known; ++l) {
        const T* const from = &part.matrix(0, slot_[columns_[l]]);
        for (Index k = 0; k < part.known; ++k) part.matrix(k, l) = from[slot_[columns_[k]]];
      }
    }
    for (Index k = 0; k < size(); ++k) slot_[columns_[k]] = k;
  }

  Index limit_;
  std::vector<Index> columns_, slot_;
  std::array<Part, 2> parts_;
  T weight_ = 1;
};

}  // namespace bilevel::detail

#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "bilevel/core/blas.hpp"

namespace bilevel::detail {

/// A matrix of derivatives that is kept from one point, or one solve, to the next. Filling it costs
/// a gradient for each column, and one gradient along a random direction shows if it still holds.
/// It always does for a quadratic program.
template <Real T>
class KeptMatrix {
 public:
  /// Keeps the entries if the shape is the same.
  void resize(Index rows, Index columns) {
    if (rows == entries.rows() && columns == entries.cols()) return;
    entries.resize(rows, columns);
    for (Vector<T>* v : {&product_, &reach_}) v->resize(rows);
    known_.assign(static_cast<std::size_t>(columns), 0);
  }

  [[nodiscard]] bool knows(Index j) const { return known_[static_cast<std::size_t>(j)] != 0; }
  void learn(Index j) { known_[static_cast<std::size_t>(j)] = 1; }
  void set_known(bool all) { std::fill(known_.begin(), known_.end(), all ? 1 : 0); }

  /// True if the matrix times `direction` is `image`: within `relative` of the sum of the terms'
  /// sizes, plus `noise`, in every entry.
  bool predicts(const Vector<T>& direction, const Vector<T>& image, T relative, T noise) {
    blas::scale(product_, -1, image);
    blas::fill(reach_, 0);
    for (Index j = 0; j < direction.size(); ++j) {
      if (direction[j] == 0) continue;
      const auto column = blas::column(entries, j);
      blas::add(product_, direction[j], column);
      blas::generate(reach_,
                     [&](Index i) { return reach_[i] + std::abs(direction[j] * column[i]); });
    }
    for (Index i = 0; i < product_.size(); ++i) {
      if (!(std::abs(product_[i]) <= relative * reach_[i] + noise)) return false;
    }
    return all_finite(reach_);
  }

  Matrix<T> entries;

 private:
  Vector<T> product_, reach_;
  std::vector<char> known_;
};

}  // namespace bilevel::detail

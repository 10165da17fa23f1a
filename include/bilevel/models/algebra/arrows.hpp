#pragma once

#include "bilevel/core/types.hpp"

namespace bilevel::detail {

/// The part P of a CoupledSystem that has no rows in it. It falls into an arrow-shaped block for
/// each column, so it is solved in linear time.
template <Real T>
class Arrows {
 public:
  Arrows(Index columns, Index folds)
      : diagonal(Matrix<T>::Ones(columns, folds + 1)), cross(Matrix<T>::Zero(columns, folds)) {}

  Matrix<T> diagonal, cross;

  /// Factors P, with these entries for its diagonal.
  void factor(const Matrix<T>& entries) {
    const Index last = cross.cols();
    pivots_ = entries;
    for (Index t = 0; t < last; ++t) {
      pivots_.col(last).array() -= cross.col(t).array().square() / pivots_.col(t).array();
    }
    pivots_.col(last) = pivots_.col(last).cwiseMax(machine_epsilon<T> * diagonal.col(last));
  }

  [[nodiscard]] const Matrix<T>& pivots() const { return pivots_; }

  void solve(MatrixRef<T> v, MatrixRef<T> out) const {
    const Index last = cross.cols();
    auto x = out.col(last).array();
    x = v.col(last);
    for (Index t = 0; t < last; ++t) {
      x -= cross.col(t).array() * v.col(t).array() / pivots_.col(t).array();
    }
    x /= pivots_.col(last).array();
    for (Index t = 0; t < last; ++t) {
      out.col(t) = (v.col(t).array() - cross.col(t).array() * x) / pivots_.col(t).array();
    }
  }

  /// out = P v.
  void multiply(MatrixRef<T> v, MatrixRef<T> out) const {
    const Index last = cross.cols();
    out = diagonal.cwiseProduct(v);
    for (Index t = 0; t < last; ++t) {
      out.col(t) += cross.col(t).cwiseProduct(v.col(last));
      out.col(last) += cross.col(t).cwiseProduct(v.col(t));
    }
  }

 private:
  Matrix<T> pivots_;
};

}  // namespace bilevel::detail

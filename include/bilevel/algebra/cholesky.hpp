#pragma once

#include "bilevel/algebra/tiles.hpp"
#include "bilevel/core/types.hpp"

namespace bilevel::detail {

/// A matrix whose shape changes from one iteration to the next, and whose storage only grows.
template <Real T>
class MatrixBuffer {
 public:
  /// The entries are left as they are.
  Eigen::Map<Matrix<T>> reshape(Index rows, Index columns) {
    if (storage_.size() < rows * columns) storage_.resize(rows * columns * 3 / 2);
    rows_ = rows;
    columns_ = columns;
    return view();
  }
  Eigen::Map<Matrix<T>> view() { return {storage_.data(), rows_, columns_}; }

 private:
  Vector<T> storage_;
  Index rows_ = 0, columns_ = 0;
};

/// L L' of a positive definite matrix that rounding may have made slightly indefinite.
template <Real T>
class Cholesky {
 public:
  /// `fill(matrix)` writes the lower triangle. It is called again, and the diagonal raised a
  /// little, for as long as a pivot fails. False if that never ends.
  template <class Fill>
  bool factor(Index size, const Fill& fill) {
    MatrixRef<T> matrix = buffer_.reshape(size, size);
    for (T lift = 8 * machine_epsilon<T>; size > 0 && lift < 1000; lift *= 1000) {
      fill(matrix);
      matrix.diagonal() *= 1 + lift;
      if (factor_lower<T>(matrix)) return true;
    }
    return size == 0;
  }

  /// L, in the lower triangle.
  MatrixRef<T> lower() { return buffer_.view(); }

  /// v = (L L')^-1 v.
  void solve(Ref<T> v) {
    const auto l = buffer_.view();
    const Index n = v.size();
    for (Index i = 0; i < n; ++i) {
      v[i] /= l(i, i);
      add_scaled(v.data() + i + 1, -v[i], l.col(i).data() + i + 1, n - i - 1);
    }
    for (Index i = n - 1; i >= 0; --i) {
      v[i] = (v[i] - l.col(i).tail(n - i - 1).dot(v.tail(n - i - 1))) / l(i, i);
    }
  }

 private:
  MatrixBuffer<T> buffer_;
};

/// The lower triangle of `out` += factor W W'.
template <Real T>
void add_products(MatrixRef<T> out, T factor, MatrixRef<T> w) {
  if (w.size() > 0) out.template selfadjointView<Eigen::Lower>().rankUpdate(w, factor);
}

/// W = W L'^-1, for a lower triangular L.
template <Real T>
void divide_by_transpose(MatrixRef<T> w, MatrixRef<T> l) {
  if (w.size() == 0) return;
  l.adjoint().template triangularView<Eigen::Upper>().template solveInPlace<Eigen::OnTheRight>(w);
}

}  // namespace bilevel::detail

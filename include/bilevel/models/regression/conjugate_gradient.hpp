#pragma once

#include "bilevel/core/types.hpp"

namespace bilevel::detail {

/// Conjugate gradients with a diagonal preconditioner, for an operator given as a function.
template <Real T>
class ConjugateGradient {
 public:
  explicit ConjugateGradient(Index capacity) : storage_(capacity, 3) {}

  /// Replaces v by an approximation of A^-1 v, where `multiply(in, out)` applies A. Entries whose
  /// preconditioner is zero are held at zero.
  template <class Multiply>
  void solve(const Multiply& multiply, ConstRef<T> inverse_diagonal, T tolerance, Index limit,
             Ref<T> v) {
    Ref<T> residual = storage_.col(0).head(v.size());
    Ref<T> direction = storage_.col(1).head(v.size());
    Ref<T> image = storage_.col(2).head(v.size());
    residual = v;
    v.setZero();
    direction = inverse_diagonal.cwiseProduct(residual);
    T size = residual.dot(direction);
    const T goal = tolerance * tolerance * size;
    for (Index k = 0; k < limit && size > goal; ++k) {
      multiply(direction, image);
      const T curvature = direction.dot(image);
      if (!(curvature > 0)) break;
      v += (size / curvature) * direction;
      residual -= (size / curvature) * image;
      const T next = residual.cwiseAbs2().dot(inverse_diagonal);
      direction = inverse_diagonal.cwiseProduct(residual) + (next / size) * direction;
      size = next;
    }
  }

 private:
  Matrix<T> storage_;
};

}  // namespace bilevel::detail

#pragma once

#include "bilevel/core/blas.hpp"
#include "bilevel/models/algebra/conjugate_gradients.hpp"

namespace bilevel::detail {

/// Replaces v by about A^-1 v, in at most `steps` products `multiply(in, out)` with A. Entries
/// whose diagonal preconditioner is zero are held at zero.
template <Real T>
void solve_scaled(ConjugateGradients<T>& solver, const auto& multiply, const T* inverse_diagonal,
                  T tolerance, Index steps, Ref<T> v) {
  solver.solve(
      Matrix<T>::Map(v.data(), v.size(), 1),
      [&](MatrixRef<T> in, MatrixRef<T> out) {
        multiply(blas::column(in, 0), blas::column(out, 0));
      },
      [&](MatrixRef<T> in, MatrixRef<T> out) {
        for (Index k = 0; k < in.rows(); ++k) out(k, 0) = inverse_diagonal[k] * in(k, 0);
      },
      [&](const auto& /*residual*/, T reduction, T /*energy*/) {
        return reduction <= tolerance * tolerance || --steps < 0;
      });
}

}  // namespace bilevel::detail

#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <type_traits>

#include "bilevel/core/types.hpp"

/// Internal: the common operations on contiguous vectors. Eigen compiles an expression anew for
/// each mix of argument types, which the solvers would pay for hundreds of times in every program
/// that uses them. These compile one Eigen expression for each operation and scalar.
namespace bilevel::blas {

template <class T>
using Slice = Eigen::Map<Vector<T>>;
template <class T>
using ConstSlice = Eigen::Map<const Vector<T>>;

template <class V, class Plain = std::remove_cvref_t<V>>
concept Contiguous =
    (Plain::Flags & Eigen::DirectAccessBit) != 0 && Plain::InnerStrideAtCompileTime == 1 &&
    (Plain::IsVectorAtCompileTime != 0 || std::same_as<Plain, typename Plain::PlainObject>);

template <class T>
auto slice_at(T* first, Index count) {
  using Scalar = std::remove_const_t<T>;
  return std::conditional_t<std::is_const_v<T>, ConstSlice<Scalar>, Slice<Scalar>>(first, count);
}

template <Contiguous V>
auto slice(V&& v, Index start, Index count) {
  eigen_assert(start >= 0 && count >= 0 && start + count <= v.size());
  return slice_at(v.data() + start, count);
}
template <Contiguous V>
auto head(V&& v, Index count) {
  return slice(v, 0, count);
}
template <Contiguous V>
auto tail(V&& v, Index count) {
  return slice(v, v.size() - count, count);
}
template <class ColumnMajor>
auto column(ColumnMajor&& matrix, Index j) {
  return slice_at(matrix.data() + j * matrix.outerStride(), matrix.rows());
}

namespace kernel {

template <class T>
T dot(const T* a, const T* b, Index n) {
  return ConstSlice<T>(a, n).dot(ConstSlice<T>(b, n));
}
template <class T>
T squared_distance(const T* a, const T* b, Index n) {
  return (ConstSlice<T>(a, n) - ConstSlice<T>(b, n)).squaredNorm();
}
template <class T>
T sum_abs(const T* a, Index n) {
  return ConstSlice<T>(a, n).cwiseAbs().sum();
}
/// Adds four stretches at once, so that the additions do not wait for one another.
template <class T>
T sum(const T* a, Index n) {
  const Index quarter = n / 4;
  const auto part = [&](Index k) { return ConstSlice<T>(a + k * quarter, quarter); };
  return std::accumulate(a + 4 * quarter, a + n, ((part(0) + part(1)) + (part(2) + part(3))).sum());
}
template <class T>
T max_abs(const T* a, Index n) {
  return n == 0 ? 0 : ConstSlice<T>(a, n).cwiseAbs().maxCoeff();
}
template <class T>
void combine(T* out, const T* a, T factor, const T* b, Index n) {
  Slice<T>(out, n) = ConstSlice<T>(a, n) + factor * ConstSlice<T>(b, n);
}
template <class T>
void scale(T* out, T factor, const T* a, Index n) {
  Slice<T>(out, n) = factor * ConstSlice<T>(a, n);
}

template <class T>
void multiply(T* out, const T* a, const T* b, Index n) {
  Slice<T>(out, n) = ConstSlice<T>(a, n).cwiseProduct(ConstSlice<T>(b, n));
}

template <class T>
void blend(T* out, T keep, T alpha, const T* a, T beta, const T* b, Index n) {
  Slice<T>(out, n) =
      keep * Slice<T>(out, n) + alpha * ConstSlice<T>(a, n) + beta * ConstSlice<T>(b, n);
}

}  // namespace kernel

template <class V>
using ScalarOf = typename std::remove_cvref_t<V>::Scalar;

auto dot(const Contiguous auto& a, const Contiguous auto& b) {
  eigen_assert(a.size() == b.size());
  return kernel::dot(a.data(), b.data(), a.size());
}
auto norm(const Contiguous auto& a) { return std::sqrt(dot(a, a)); }

auto squared_distance(const Contiguous auto& a, const Contiguous auto& b) {
  eigen_assert(a.size() == b.size());
  return kernel::squared_distance(a.data(), b.data(), a.size());
}
auto distance(const Contiguous auto& a, const Contiguous auto& b) {
  return std::sqrt(squared_distance(a, b));
}

/// out = a + factor b.
template <Contiguous V>
void combine(V&& out, const Contiguous auto& a, ScalarOf<V> factor, const Contiguous auto& b) {
  eigen_assert(out.size() == a.size() && a.size() == b.size());
  kernel::combine(out.data(), a.data(), factor, b.data(), out.size());
}

/// out += factor a.
template <Contiguous V>
void add(V&& out, ScalarOf<V> factor, const Contiguous auto& a) {
  combine(out, out, factor, a);
}

/// out = keep out + alpha a + beta b.
template <Contiguous V>
void blend(V&& out, ScalarOf<V> keep, ScalarOf<V> alpha, const Contiguous auto& a, ScalarOf<V> beta,
           const Contiguous auto& b) {
  eigen_assert(out.size() == a.size() && a.size() == b.size());
  kernel::blend(out.data(), keep, alpha, a.data(), beta, b.data(), out.size());
}

/// out = factor a.
template <Contiguous V>
void scale(V&& out, ScalarOf<V> factor, const Contiguous auto& a) {
  eigen_assert(out.size() == a.size());
  kernel::scale(out.data(), factor, a.data(), out.size());
}

/// out[i] = a[i] b[i].
void multiply(Contiguous auto&& out, const Contiguous auto& a, const Contiguous auto& b) {
  eigen_assert(out.size() == a.size() && a.size() == b.size());
  kernel::multiply(out.data(), a.data(), b.data(), out.size());
}

void copy(Contiguous auto&& out, const Contiguous auto& a) {
  eigen_assert(out.size() == a.size());
  std::copy_n(a.data(), a.size(), out.data());
}

template <Contiguous V>
void fill(V&& out, ScalarOf<V> value) {
  std::fill_n(out.data(), out.size(), value);
}

/// out[i] = entry(i), for the work that no kernel does.
void generate(Contiguous auto&& out, const auto& entry) {
  auto* data = out.data();
  for (Index i = 0, count = out.size(); i < count; ++i) data[i] = entry(i);
}

template <Contiguous V>
Vector<ScalarOf<V>> copy_of(const V& a) {
  Vector<ScalarOf<V>> out(a.size());
  copy(out, a);
  return out;
}

}  // namespace bilevel::blas

namespace bilevel::detail {

/// Vectorised, unlike Eigen's allFinite(). A sum that overflows is checked entry by entry.
template <class Derived>
bool all_finite(const Eigen::MatrixBase<Derived>& v) {
  if constexpr (blas::Contiguous<Derived>) {
    const auto* first = v.derived().data();
    return std::isfinite(blas::kernel::sum(first, v.size())) ||
           std::all_of(first, first + v.size(), [](auto entry) { return std::isfinite(entry); });
  } else {
    return (v * typename Derived::Scalar(0)).sum() == 0;
  }
}

/// The largest magnitude, and 0 for an empty vector.
template <class Derived>
typename Derived::Scalar max_abs(const Eigen::MatrixBase<Derived>& v) {
  if constexpr (blas::Contiguous<Derived>) {
    return blas::kernel::max_abs(v.derived().data(), v.size());
  } else {
    return v.size() == 0 ? typename Derived::Scalar(0) : v.cwiseAbs().maxCoeff();
  }
}

/// The norm of 1 + |u|: the length against which a move from u is judged.
template <blas::Contiguous V>
typename V::Scalar extent(const V& u) {
  return std::sqrt(static_cast<typename V::Scalar>(u.size()) +
                   2 * blas::kernel::sum_abs(u.data(), u.size()) + blas::dot(u, u));
}

}  // namespace bilevel::detail

// The matrix products of a dense layer, with the layer's activation applied on the way out.
//
// Eigen fixes its vector width at compile time, so a portable x86-64 build would use a quarter of
// an AVX-512 core. Products in float therefore pick a kernel for the processor at run time; every
// other scalar, shape and processor takes Eigen's own product.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstring>

namespace gan {

using Eigen::Index;

template <class T>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;

// Slope of the leaky ReLU below zero.
inline constexpr float leak = 0.2F;

enum class Finish {
  Store,       // c = a b
  Accumulate,  // c += a b
  Activate,    // c = leaky_relu(a b + extra), where extra is one column
  Gate,        // c = a b times the leaky ReLU's slope at extra, which has the shape of c
};

// The operands of c = a b. All are contiguous and column-major; b may be stored transposed.
template <class T>
struct Product {
  Index rows = 0;
  Index depth = 0;
  Index columns = 0;
  const T* a = nullptr;
  const T* b = nullptr;
  bool b_transposed = false;
  T* c = nullptr;
  Finish finish = Finish::Store;
  const T* extra = nullptr;
};

template <class T>
void multiply_with_eigen(const Product<T>& p) {
  using View = Eigen::Map<const Matrix<T>>;
  // Slices this small keep Eigen's packing buffers on the stack.
  constexpr Index slice = 64;
  const View a(p.a, p.rows, p.depth);
  Eigen::Map<Matrix<T>> c(p.c, p.rows, p.columns);
  if (p.finish != Finish::Accumulate) c.setZero();
  if (p.b_transposed) {
    const View b(p.b, p.columns, p.depth);
    for (Index k = 0; k < p.depth; k += slice) {
      const Index count = std::min(slice, p.depth - k);
      c.noalias() += a.middleCols(k, count) * b.middleCols(k, count).transpose();
    }
  } else {
    const View b(p.b, p.depth, p.columns);
    for (Index j = 0; j < p.columns; j += slice) {
      const Index count = std::min(slice, p.columns - j);
      c.middleCols(j, count).noalias() += a * b.middleCols(j, count);
    }
  }
  if (p.finish == Finish::Activate) {
    c.colwise() += View(p.extra, p.rows, 1).col(0);
    c = c.cwiseMax(T(leak) * c);
  } else if (p.finish == Finish::Gate) {
    c = (View(p.extra, p.rows, p.columns).array() > T(0)).select(c, T(leak) * c);
  }
}

enum class Kernel { Eigen, Avx2, Avx512 };

#if defined(__x86_64__) && defined(__GNUC__)

namespace kernel {

using Lanes8 = float __attribute__((vector_size(32)));
using Lanes16 = float __attribute__((vector_size(64)));

// Rows of the widest tile. The kernels serve products whose row count is a multiple of it.
inline constexpr Index tile_rows = 32;

// One tile of c, two vectors high and Columns wide, summed in registers.
template <class Lanes, int Columns>
[[gnu::always_inline]] inline void tile(const Product<float>& p, Index row, Index column) {
  constexpr Index width = sizeof(Lanes) / sizeof(float);
  const Index down = p.b_transposed ? p.columns : 1;
  const Index across = p.b_transposed ? 1 : p.depth;
  const float* a = p.a + row;
  const float* b = p.b + column * across;
  Lanes sums[Columns][2] = {};
  for (Index k = 0; k < p.depth; ++k, a += p.rows, b += down) {
    Lanes upper;
    Lanes lower;
    std::memcpy(&upper, a, sizeof(Lanes));
    std::memcpy(&lower, a + width, sizeof(Lanes));
#pragma GCC unroll 8
    for (int j = 0; j < Columns; ++j) {
      sums[j][0] += upper * b[j * across];
      sums[j][1] += lower * b[j * across];
    }
  }
#pragma GCC unroll 16
  for (int part = 0; part < 2 * Columns; ++part) {
    const Index first_row = row + part % 2 * width;
    const Index at = (column + part / 2) * p.rows + first_row;
    Lanes sum = sums[part / 2][part % 2];
    Lanes other;
    if (p.finish == Finish::Accumulate) {
      std::memcpy(&other, p.c + at, sizeof(Lanes));
      sum += other;
    } else if (p.finish == Finish::Activate) {
      std::memcpy(&other, p.extra + first_row, sizeof(Lanes));
      sum += other;
      sum = sum > 0.0F ? sum : leak * sum;
    } else if (p.finish == Finish::Gate) {
      std::memcpy(&other, p.extra + at, sizeof(Lanes));
      sum = other > 0.0F ? sum : leak * sum;
    }
    std::memcpy(p.c + at, &sum, sizeof(Lanes));
  }
}

template <class Lanes, int Columns>
[[gnu::always_inline]] inline void tiles(const Product<float> p) {
  constexpr Index height = 2 * sizeof(Lanes) / sizeof(float);
  Index column = 0;
  for (; column + Columns <= p.columns; column += Columns) {
    for (Index row = 0; row < p.rows; row += height) tile<Lanes, Columns>(p, row, column);
  }
  for (; column < p.columns; ++column) {
    for (Index row = 0; row < p.rows; row += height) tile<Lanes, 1>(p, row, column);
  }
}

[[gnu::target("avx2,fma")]] inline void avx2(const Product<float>& p) { tiles<Lanes8, 4>(p); }
[[gnu::target("avx512f,fma")]] inline void avx512(const Product<float>& p) { tiles<Lanes16, 8>(p); }

}  // namespace kernel

// The widest kernel that this processor runs; it runs the narrower ones too.
inline Kernel widest_kernel() {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Kernel::Eigen;
  return __builtin_cpu_supports("avx512f") ? Kernel::Avx512 : Kernel::Avx2;
}

inline void multiply(const Product<float>& p, Kernel choice = widest_kernel()) {
  if (choice == Kernel::Eigen || p.rows % kernel::tile_rows != 0) {
    multiply_with_eigen(p);
  } else if (choice == Kernel::Avx2) {
    kernel::avx2(p);
  } else {
    kernel::avx512(p);
  }
}

#else

inline Kernel widest_kernel() { return Kernel::Eigen; }

#endif

template <class T>
void multiply(const Product<T>& p, Kernel /*choice*/ = Kernel::Eigen) {
  multiply_with_eigen(p);
}

}  // namespace gan

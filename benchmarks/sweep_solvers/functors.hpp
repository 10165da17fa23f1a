#pragma once

#include <Eigen/SparseCore>
#include <cmath>

#include "bilevel/core/types.hpp"

/// Functors over dense or sparse data. Each has hand-written gradients, and its formula again in
/// `formula`, for any kind of number.
namespace sweep {

using bilevel::ConstRef;
using bilevel::Index;
using bilevel::Matrix;
using bilevel::Ref;
using bilevel::Vector;

template <class T>
using Sparse = Eigen::SparseMatrix<T, Eigen::RowMajor>;

/// Calls visit(row, column, value) for each stored entry.
template <class Data, class Visit>
void for_each_entry(const Data& matrix, const Visit& visit) {
  for (Index outer = 0; outer < matrix.outerSize(); ++outer) {
    for (Eigen::InnerIterator<Data> entry(matrix, outer); entry; ++entry) {
      visit(entry.row(), entry.col(), entry.value());
    }
  }
}

/// |y - target|^2 / 2 + |x|^2 / 20.
template <class T>
struct Tracking {
  Vector<T> target;

  template <class N>
  [[nodiscard]] N formula(const Vector<N>& x, const Vector<N>& y) const {
    return (y - target).squaredNorm() / T(2) + x.squaredNorm() / T(20);
  }
  T operator()(ConstRef<T> x, ConstRef<T> y) const {
    return (y - target).squaredNorm() / 2 + x.squaredNorm() / 20;
  }
  void gradient(ConstRef<T> x, ConstRef<T> y, Ref<T> dx, Ref<T> dy) const {
    dx = x / 10;
    dy = y - target;
  }
};

/// y'Qy / 2 - (d + x)'y.
template <class Data, class T = typename Data::Scalar>
struct Response {
  Data q;
  Vector<T> d;
  mutable Vector<T> product{};

  template <class N>
  [[nodiscard]] N formula(const Vector<N>& x, const Vector<N>& y) const {
    N sum = -(x + d).dot(y);
    for_each_entry(q, [&](Index i, Index j, T value) { sum += value / 2 * y[i] * y[j]; });
    return sum;
  }
  T operator()(ConstRef<T> x, ConstRef<T> y) const {
    product.noalias() = q * y;
    return y.dot(product / 2 - d - x);
  }
  void gradient(ConstRef<T> x, ConstRef<T> y, Ref<T> dx, Ref<T> dy) const {
    dx = -y;
    dy.noalias() = q * y;
    dy -= d + x;
  }
};

/// The rows A y - capacity.
template <class T>
struct Capacities {
  Sparse<T> a;
  Vector<T> capacity;

  [[nodiscard]] Index size() const { return capacity.size(); }
  template <class N>
  void formula(const Vector<N>& y, Vector<N>& out) const {
    for (Index i = 0; i < size(); ++i) out[i] = -capacity[i];
    for_each_entry(a, [&](Index i, Index j, T value) { out[i] += value * y[j]; });
  }
  void operator()(ConstRef<T> /*x*/, ConstRef<T> y, Ref<T> values) const {
    values.noalias() = a * y;
    values -= capacity;
  }
  void gradient(ConstRef<T> /*x*/, ConstRef<T> /*y*/, ConstRef<T> weights, Ref<T> dx,
                Ref<T> dy) const {
    dx.setZero();
    dy.noalias() = a.transpose() * weights;
  }
};

/// The mean logistic loss of the margins A y, plus, if `penalised`, exp(x_k) y_j^2 / 2 for each
/// feature j, where k = j mod the size of x.
template <class T>
struct Logistic {
  Matrix<T> a;
  bool penalised;
  mutable Vector<T> margins{};

  template <class N>
  [[nodiscard]] N formula(const Vector<N>& x, const Vector<N>& y) const {
    N sum = 0;
    for (Index i = 0; i < a.rows(); ++i) sum += log1p(exp(-a.row(i).dot(y)));
    sum /= static_cast<T>(a.rows());
    for (Index j = 0; penalised && j < y.size(); ++j) {
      sum += exp(x[j % x.size()]) * y[j] * y[j] / T(2);
    }
    return sum;
  }
  T operator()(ConstRef<T> x, ConstRef<T> y) const {
    margins.noalias() = a * y;
    T sum = ((-margins.array()).max(0) + (1 + (-margins.array().abs()).exp()).log()).mean();
    for (Index k = 0; penalised && k < x.size(); ++k) {
      sum += std::exp(x[k]) * group(y, k, x.size()).squaredNorm() / 2;
    }
    return sum;
  }
  void gradient(ConstRef<T> x, ConstRef<T> y, Ref<T> dx, Ref<T> dy) const {
    margins.noalias() = a * y;
    margins = -1 / (static_cast<T>(a.rows()) * (1 + margins.array().exp()));
    dy.noalias() = a.transpose() * margins;
    dx.setZero();
    for (Index k = 0; penalised && k < x.size(); ++k) {
      group(dy, k, x.size()) += std::exp(x[k]) * group(y, k, x.size());
      dx[k] = std::exp(x[k]) * group(y, k, x.size()).squaredNorm() / 2;
    }
  }

 private:
  static auto group(auto& v, Index k, Index groups) {
    return v(Eigen::seq(k, Eigen::last, groups));
  }
};

/// An objective of (x, y) as one of (x, y, z), with z . rows added if there are rows.
template <class T, class Objective>
struct WithPrices {
  Objective objective;
  const Capacities<T>* rows = nullptr;

  T operator()(ConstRef<T> x, ConstRef<T> y, ConstRef<T> z) const {
    return objective(x, y) + (rows == nullptr ? 0 : z.dot(rows->a * y - rows->capacity));
  }
  void gradient(ConstRef<T> x, ConstRef<T> y, ConstRef<T> z, Ref<T> dx, Ref<T> dy,
                Ref<T> dz) const {
    objective.gradient(x, y, dx, dy);
    dz.setZero();
    if (rows == nullptr) return;
    (*rows)(x, y, dz);
    dy.noalias() += rows->a.transpose() * z;
  }
};

}  // namespace sweep

#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <string_view>
#include <vector>

#include "bilevel/problem/coefficients.hpp"

namespace bilevel {

/// The sum over k of weight k times the 2-norm of the entries i of D v with group[i] == k. A weight
/// is an entry of x, or a constant. Copies share the matrix.
template <Real T = double>
class NormPenalty {
 public:
  static constexpr bool nonsmooth = true;
  static constexpr bool thread_safe = true;

  /// Weight k is x[weight[k]].
  template <detail::EigenMatrix M>
  NormPenalty(const M& d, const std::vector<Index>& group, const std::vector<Index>& weight)
      : NormPenalty(detail::rows_of<T>("NormPenalty's D", d), group, weight,
                    Vector<T>::Ones(std::ssize(weight))) {
    for (std::size_t k = 0; k < weight.size(); ++k) {
      detail::require(weight[k] >= 0, "NormPenalty's weight[", k, "] is ", weight[k],
                      ", which is no index of x");
    }
  }

  /// Weight k is the constant weights[k].
  template <detail::EigenMatrix M, detail::EigenMatrix V>
  NormPenalty(const M& d, const std::vector<Index>& group, const V& weights)
      : NormPenalty(detail::rows_of<T>("NormPenalty's D", d), group,
                    std::vector<Index>(static_cast<std::size_t>(weights.size()), constant),
                    detail::vector_of<T>("NormPenalty's weights", weights)) {}

  friend NormPenalty operator+(const NormPenalty& a, const NormPenalty& b) { return a.plus(b); }

  /// The same penalty on the entries from `first` on of a vector of `size`, as for a model whose
  /// intercept goes free.
  [[nodiscard]] NormPenalty within(Index size, Index first = 0) const {
    detail::require(first >= 0 && first + columns() <= size, "a NormPenalty on ", columns(),
                    " entries from ", first, " on does not fit within ", size);
    Data data = *data_;
    data.d = detail::assemble<T>(matrix().rows(), size, [&](const auto& add) {
      detail::for_entries(matrix(), [&](Index i, Index j, T value) { add(i, first + j, value); });
    });
    return NormPenalty(std::move(data));
  }

  [[nodiscard]] Index columns() const { return matrix().cols(); }
  [[nodiscard]] Index groups() const { return data_->factors.size(); }
  /// D, with its rows in the order of their groups.
  [[nodiscard]] const SparseRows<T>& matrix() const { return data_->d; }
  /// Of group k in that matrix; `groups()` gives its end.
  [[nodiscard]] Index first_row(Index k) const { return data_->starts.data()[k]; }
  /// The entry of x that weighs group k, or -1.
  [[nodiscard]] Index weight_index(Index k) const { return data_->indices.data()[k]; }
  [[nodiscard]] bool is_constant() const {
    return std::ranges::count(data_->indices, constant) == groups();
  }
  /// `x` may be null if the weights are constant.
  [[nodiscard]] T weight(Index k, const T* x) const {
    return weight_index(k) == constant ? data_->factors[k] : x[weight_index(k)];
  }

  /// The value where entry j of v is `entry(j)`.
  [[nodiscard]] T value(const T* x, const auto& entry) const {
    T sum = 0;
    for (Index k = 0; k < groups(); ++k) sum += weight(k, x) * norm(k, entry);
    return sum;
  }

  /// Adds a subgradient: that in x to `dx`, and that in v by calls of `add(j, slope)`.
  void add_slopes(const T* x, const auto& entry, T* dx, const auto& add) const {
    for (Index k = 0; k < groups(); ++k) {
      const T length = add_slope(k, weight(k, x), entry, add);
      if (weight_index(k) != constant) dx[weight_index(k)] += length;
    }
  }

  /// Adds that of `factor` times one group's norm, and returns the norm.
  T add_slope(Index k, T factor, const auto& entry, const auto& add) const {
    const T length = norm(k, entry);
    for (Index i = first_row(k); i < first_row(k + 1) && length > 0; ++i) {
      const T pull = factor * (row(i, entry) / length);
      detail::for_row(matrix(), i, [&](Index j, T value) { add(j, pull * value); });
    }
    return length;
  }

  [[nodiscard]] T norm(Index k, const auto& entry) const {
    if (first_row(k + 1) == first_row(k) + 1) return std::abs(row(first_row(k), entry));
    T sum = 0;
    for (Index i = first_row(k); i < first_row(k + 1); ++i) {
      const T u = row(i, entry);
      sum += u * u;
    }
    return std::sqrt(sum);
  }

  /// With constant weights it is a convex function of one vector, as a DcProgram takes them.
  T operator()(ConstRef<T> v) const {
    check_sizes("a DC program", "z", 0, v.size());
    return value(nullptr, [&](Index j) { return v[j]; });
  }
  void gradient(ConstRef<T> v, Ref<T> out) const {
    check_sizes("a DC program", "z", 0, v.size());
    blas::fill(out, 0);
    add_slopes(
        nullptr, [&](Index j) { return v[j]; }, nullptr,
        [&](Index j, T slope) { out[j] += slope; });
  }

  /// Throws unless it fits a vector of `size`, and x has the `x_size` entries that it needs.
  void check_sizes(std::string_view owner, std::string_view vector, Index x_size,
                   Index size) const {
    detail::require(columns() == size, "the NormPenalty of ", owner, " has a D of ", columns(),
                    " columns, but ", vector, " has ", size, " entries");
    if (data_->largest_index < x_size) return;
    const Index k = std::ranges::max_element(data_->indices) - data_->indices.begin();
    detail::require(false, "the NormPenalty of ", owner, " has weight[", k, "] = ", weight_index(k),
                    x_size > 0 ? detail::text(", but x has ", x_size, " entries")
                               : ", but needs constant weights: give an Eigen vector of them");
  }

 private:
  static constexpr Index constant = -1;

  struct Data {
    SparseRows<T> d;
    std::vector<Index> starts, indices;
    Vector<T> factors;
    Index largest_index = constant;
  };

  explicit NormPenalty(Data data) {
    for (const Index index : data.indices) data.largest_index = std::max(data.largest_index, index);
    data_ = std::make_shared<const Data>(std::move(data));
  }

  NormPenalty(const SparseRows<T>& d, const std::vector<Index>& group, std::vector<Index> indices,
              Vector<T> factors)
      : NormPenalty(sort_rows(d, group, std::move(indices), std::move(factors))) {}

  static Data sort_rows(const SparseRows<T>& d, const std::vector<Index>& group,
                        std::vector<Index> indices, Vector<T> factors) {
    detail::require(std::ssize(group) == d.rows(), "NormPenalty's group has ", group.size(),
                    " entries, but D has ", d.rows(), " rows");
    for (Index k = 0; k < factors.size(); ++k) {
      detail::require(factors[k] >= 0, "NormPenalty's weights[", k,
                      "] must not be negative, but is ", factors[k]);
    }
    std::vector<Index> starts(indices.size() + 1, 0), place(group.size());
    for (std::size_t i = 0; i < group.size(); ++i) {
      detail::require(group[i] >= 0 && group[i] < factors.size(), "NormPenalty's group[", i,
                      "] is ", group[i], ", but the groups are numbered from 0 and there are ",
                      factors.size(), " weights");
      place[i] = starts[static_cast<std::size_t>(group[i]) + 1]++;
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    SparseRows<T> sorted = detail::assemble<T>(d.rows(), d.cols(), [&](const auto& add) {
      detail::for_entries(d, [&](Index i, Index j, T value) {
        add(starts.data()[group.data()[i]] + place.data()[i], j, value);
      });
    });
    return {std::move(sorted), std::move(starts), std::move(indices), std::move(factors)};
  }

  [[nodiscard]] NormPenalty plus(const NormPenalty& other) const {
    detail::require(columns() == other.columns(), "NormPenalties on ", columns(), " and on ",
                    other.columns(), " entries cannot be added");
    const Index rows = matrix().rows();
    Data data = *data_;
    data.d = detail::assemble<T>(rows + other.matrix().rows(), columns(), [&](const auto& add) {
      detail::for_entries(matrix(), add);
      detail::for_entries(other.matrix(), [&](Index i, Index j, T v) { add(rows + i, j, v); });
    });
    data.factors.resize(groups() + other.groups());
    blas::copy(blas::head(data.factors, groups()), data_->factors);
    blas::copy(blas::tail(data.factors, other.groups()), other.data_->factors);
    for (Index k = 0; k < other.groups(); ++k) {
      data.starts.push_back(rows + other.first_row(k + 1));
      data.indices.push_back(other.weight_index(k));
    }
    return NormPenalty(std::move(data));
  }

  [[nodiscard]] T row(Index i, const auto& entry) const {
    T sum = 0;
    detail::for_row(matrix(), i, [&](Index j, T value) { sum += value * entry(j); });
    return sum;
  }

  std::shared_ptr<const Data> data_;
};

BILEVEL_PRECOMPILED(class NormPenalty<double>);

template <class M, class Weights = std::vector<Index>>
NormPenalty(const M&, const std::vector<Index>&, const Weights&) -> NormPenalty<detail::RealOf<M>>;

}  // namespace bilevel

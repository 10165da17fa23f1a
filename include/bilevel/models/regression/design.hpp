#pragma once

#include <Eigen/SparseCore>
#include <algorithm>
#include <array>
#include <span>
#include <utility>
#include <vector>

#include "bilevel/core/parallel.hpp"
#include "bilevel/data/dataset.hpp"
#include "bilevel/models/algebra/cholesky.hpp"
#include "bilevel/models/groups.hpp"
#include "bilevel/models/regression/row_set.hpp"

namespace bilevel::detail {

/// One copy of a regression's data A for all folds, stored by columns and ordered group by group.
/// With an intercept, the response and every column that is mostly nonzero are centred, so that the
/// folds' own centring cancels no digits. Rows of zeros fill each column's last register.
template <Real T>
class Design {
 public:
  /// Takes the listed `rows` of the data, in that order. The groups are of the listed `columns`.
  template <FeatureMatrix Features, class Response>
  Design(const Features& features, const Response& response, Indices rows, Indices columns,
         Groups groups, bool intercept)
      : groups_(std::move(groups)), rows_(std::ssize(rows)), intercept_(intercept) {
    response_.setZero(height());
    for (Index i = 0; i < rows_; ++i) response_[i] = response[rows[i]];
    std::vector<Index> sources;
    for (const Index k : groups_.order()) sources.push_back(columns[k]);
    offsets_.setZero(std::ssize(sources));
    if constexpr (SparseFeatures<Features>) {
      store(features, rows, sources);
    } else {
      dense_.resize(height(), offsets_.size());
      for (Index j = 0; j < dense_.cols(); ++j) {
        for (Index i = 0; i < rows_; ++i) dense_(i, j) = features(rows[i], sources[j]);
        std::fill(&dense_(0, j) + rows_, &dense_(0, j) + height(), 0);
        offsets_[j] = centre(&dense_(0, j));
      }
    }
    response_offset_ = centre(response_.data());
    for (Index m = 0; m < groups_.count(); ++m) group_of_.resize(groups_.start(m + 1), m);
  }

  [[nodiscard]] Index rows() const { return rows_; }
  /// The size of a vector with an entry for each row.
  [[nodiscard]] Index height() const { return padded<T>(rows_); }
  [[nodiscard]] Index columns() const { return groups_.features(); }
  [[nodiscard]] Index entries() const { return dense() ? rows_ * columns() : sparse_.nonZeros(); }
  [[nodiscard]] bool intercept() const { return intercept_; }
  [[nodiscard]] const Groups& groups() const { return groups_; }
  [[nodiscard]] Index group_of(Index column) const { return group_of_[column]; }
  [[nodiscard]] const Vector<T>& response() const { return response_; }
  /// What centring took from the columns and from the response.
  [[nodiscard]] const Vector<T>& column_offsets() const { return offsets_; }
  [[nodiscard]] T response_offset() const { return response_offset_; }

  [[nodiscard]] T dot(Index j, const Vector<T>& v) const {
    if (dense()) return blas::kernel::dot(&dense_(0, j), v.data(), height());
    T sum = 0;
    for (Entry a(sparse_, j); a; ++a) sum += a.value() * v[a.index()];
    return sum;
  }

  /// v += step * (column j).
  void add(Index j, T step, Vector<T>& v) const {
    if (dense()) return add_scaled(v.data(), step, &dense_(0, j), height());
    for (Entry a(sparse_, j); a; ++a) v[a.index()] += step * a.value();
  }

  /// v += step * weights .* (column j).
  void add_weighted(Index j, T step, const Vector<T>& weights, Vector<T>& v) const {
    if (dense()) {
      v += step * dense_.col(j).cwiseProduct(weights);
      return;
    }
    for (Entry a(sparse_, j); a; ++a) v[a.index()] += step * weights[a.index()] * a.value();
  }

  /// The means over some rows of column j's entries a, of a^2, and of a * target.
  [[nodiscard]] std::array<T, 3> moments(Index j, const RowSet<T>& rows,
                                         const Vector<T>& target) const {
    const auto accumulate = [](auto& sums, const auto& a, const auto& weight, const auto& b) {
      sums[0] += weight * a;
      sums[1] += weight * a * a;
      sums[2] += weight * a * b;
    };
    if (!dense()) {
      std::array<T, 3> sums{};
      for (Entry a(sparse_, j); a; ++a) {
        accumulate(sums, a.value(), rows.weights[a.index()], target[a.index()]);
      }
      return sums;
    }
    std::array<Lanes<T>, 3> sums{Lanes<T>::Zero(), Lanes<T>::Zero(), Lanes<T>::Zero()};
    for (const Stretch& stretch : rows.stretches) {
      for (Index i = stretch.first; i < stretch.last; i += lanes<T>) {
        accumulate(sums, Lanes<T>::Map(&dense_(i, j)), Lanes<T>::Map(&rows.weights[i]),
                   Lanes<T>::Map(&target[i]));
      }
    }
    return {sums[0].sum(), sums[1].sum(), sums[2].sum()};
  }

  /// Adds the listed entries of A'v to out, for several v that are zero outside `rows`, in one pass
  /// over A.
  struct Product {
    const T* v;
    T* out;
  };
  void add_products(std::span<const Product> products, Stretch rows, Indices columns, int threads,
                    MatrixBuffer<T>& work) const {
    constexpr Index block = 512;
    const auto for_each_block = [&](const auto& body) {
      parallel_for((std::ssize(columns) + block - 1) / block, threads, [&](Index b) {
        body(columns.subspan(b * block, std::min(block, std::ssize(columns) - b * block)));
      });
    };
    if (dense()) {
      return for_each_block([&](Indices part) {
        for (Index i = rows.first; i < rows.last; i += 2 * block) {
          inner_products<T>(
              std::min(2 * block, rows.last - i), std::ssize(part),
              [&](Index k) { return &dense_(i, part[k]); },
              [&](Index) { return std::ssize(products); },
              [&](Index l) { return products[l].v + i; },
              [&](Index k, Index l, T sum) { products[l].out[part[k]] += sum; });
        }
      });
    }
    // A row's entries of all the v stand side by side, so that one operation serves them.
    constexpr Index width = std::max<Index>(lanes<T>, 6);
    using Across = Eigen::Array<T, padded<T>(width), 1>;
    auto packed = work.reshape(Across::SizeAtCompileTime, rows_);
    for (Index from = 0; from < std::ssize(products); from += packed.rows()) {
      const auto batch =
          products.subspan(from, std::min(packed.rows(), std::ssize(products) - from));
      packed.setZero();
      for (Index l = 0; l < std::ssize(batch); ++l) {
        for (Index i = 0; i < rows_; ++i) packed(l, i) = batch[l].v[i];
      }
      for_each_block([&](Indices part) {
        for (const Index j : part) {
          Across sums = Across::Zero();
          for (Entry a(sparse_, j); a; ++a) sums += a.value() * Across::Map(&packed(0, a.index()));
          for (Index l = 0; l < std::ssize(batch); ++l) batch[l].out[j] += sums[l];
        }
      });
    }
  }

  /// The most columns that are worth a Gram matrix.
  [[nodiscard]] Index gram_limit() const {
    const Index root = std::lround(std::sqrt(static_cast<double>(entries())));
    return std::min(columns(), std::max<Index>(768, root));
  }

  /// Adds `factor` times the mean of a a' over some rows, where a holds the listed columns, to the
  /// upper triangle of `gram` from column `first` on.
  void add_gram(const RowSet<T>& rows, T factor, Indices columns, Index first, Matrix<T>& gram,
                MatrixBuffer<T>& work) const {
    if (first == std::ssize(columns)) return;
    if (!dense()) return add_sparse_gram(rows, factor, columns, first, gram, work);
    constexpr Index panel = 40;
    for (const Stretch& stretch : rows.stretches) {
      const auto part = [&](Index k) { return &dense_(stretch.first, columns[k]); };
      const auto weights = Vector<T>::Map(&rows.weights[stretch.first], stretch.size());
      for (Index from = first; from < std::ssize(columns); from += panel) {
        auto weighted = work.reshape(stretch.size(), std::min(panel, std::ssize(columns) - from));
        for (Index l = 0; l < weighted.cols(); ++l) {
          weighted.col(l) =
              factor * weights.cwiseProduct(Vector<T>::Map(part(from + l), stretch.size()));
        }
        inner_products<T>(
            stretch.size(), from + weighted.cols(), part, [&](Index) { return weighted.cols(); },
            [&](Index l) { return &weighted(0, l); },
            [&](Index k, Index l, T sum) {
              if (k <= from + l) gram(k, from + l) += sum;
            });
      }
    }
  }

 private:
  using Entry = typename Eigen::SparseMatrix<T>::InnerIterator;
  using RowEntry = typename SparseRows<T>::InnerIterator;

  [[nodiscard]] bool dense() const { return dense_.size() > 0; }

  /// Subtracts the mean and returns it. A constant becomes exactly zero.
  T centre(T* column) const {
    if (!intercept_) return 0;
    auto v = Vector<T>::Map(column, rows_).array();
    const T first = v[0];
    const T rest = (v - first).mean();
    v = (v - first) - rest;
    return first + rest;
  }

  void store(const SparseRows<T>& features, Indices rows, Indices sources) {
    std::vector<Index> place(features.cols());
    for (Index j = 0; j < columns(); ++j) place[sources[j]] = j;
    const auto for_each_entry = [&](const auto& visit) {
      for (Index i = 0; i < rows_; ++i) {
        for (RowEntry a(features, rows[i]); a; ++a) visit(i, place[a.index()], a.value());
      }
    };
    if (4 * features.nonZeros() >= features.rows() * columns()) {
      dense_.setZero(height(), columns());
      for_each_entry([&](Index i, Index j, T value) { dense_(i, j) = value; });
      for (Index j = 0; j < columns(); ++j) offsets_[j] = centre(&dense_(0, j));
      return;
    }
    std::vector<Index> next(columns());
    for_each_entry([&](Index, Index j, T) { ++next[j]; });
    sparse_.resize(rows_, columns());
    int* const starts = sparse_.outerIndexPtr();
    for (Index j = 0; j < columns(); ++j) {
      const bool filled = intercept_ && 2 * next[j] > rows_;
      starts[j + 1] = starts[j] + static_cast<int>(filled ? rows_ : next[j]);
      next[j] = starts[j];
    }
    const auto full = [&](Index j) { return starts[j + 1] - starts[j] == rows_; };
    sparse_.resizeNonZeros(starts[columns()]);
    int* const indices = sparse_.innerIndexPtr();
    T* const values = sparse_.valuePtr();
    std::fill_n(values, starts[columns()], 0);
    for_each_entry([&](Index i, Index j, T value) {
      const Index k = full(j) ? starts[j] + i : next[j]++;
      indices[k] = static_cast<int>(i);
      values[k] = value;
    });
    for (Index j = 0; j < columns(); ++j) {
      if (!full(j)) continue;
      std::iota(indices + starts[j], indices + starts[j + 1], 0);
      offsets_[j] = centre(values + starts[j]);
    }
    by_rows_ = sparse_;
  }

  void add_sparse_gram(const RowSet<T>& rows, T factor, Indices columns, Index first,
                       Matrix<T>& gram, MatrixBuffer<T>& work) const {
    // Summing for every column, wanted or not, is cheaper than asking.
    T* const sums = work.reshape(sparse_.cols(), 1).setZero().data();
    for (Index l = first; l < std::ssize(columns); ++l) {
      for (Index k = 0; k <= l; ++k) sums[columns[k]] = 0;
      for (Entry b(sparse_, columns[l]); b; ++b) {
        const T weighted = rows.weights[b.index()] * b.value();
        if (weighted == 0) continue;
        for (RowEntry a(by_rows_, b.index()); a; ++a) sums[a.index()] += weighted * a.value();
      }
      for (Index k = 0; k <= l; ++k) gram(k, l) += factor * sums[columns[k]];
    }
  }

  Groups groups_;
  std::vector<Index> group_of_;
  Index rows_;
  bool intercept_;
  Vector<T> response_, offsets_;
  T response_offset_ = 0;
  Matrix<T> dense_;
  Eigen::SparseMatrix<T> sparse_;
  SparseRows<T> by_rows_;
};

}  // namespace bilevel::detail

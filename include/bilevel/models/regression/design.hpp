#pragma once

#include <Eigen/SparseCore>
#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "bilevel/core/types.hpp"
#include "bilevel/models/algebra/cholesky.hpp"
#include "bilevel/models/groups.hpp"

namespace bilevel::detail {

using Indices = std::span<const Index>;

/// One copy of a regression's data for all folds, stored by columns and ordered group by group.
/// With an intercept, the response and every column that is mostly nonzero are centred, so that the
/// folds' own centring cancels no digits.
template <Real T>
class Design {
 public:
  using Sparse = Eigen::SparseMatrix<T>;

  Design(Matrix<T> features, Vector<T> response, Groups groups, bool intercept)
      : Design(std::move(response), std::move(groups), intercept) {
    dense_ = std::move(features);
    arrange_dense();
  }

  Design(const Sparse& features, Vector<T> response, Groups groups, bool intercept)
      : Design(std::move(response), std::move(groups), intercept) {
    if (4 * features.nonZeros() >= rows() * columns()) {
      dense_ = features;
      arrange_dense();
    } else {
      arrange_sparse(features);
    }
  }

  [[nodiscard]] Index rows() const { return response_.size(); }
  [[nodiscard]] Index columns() const { return groups_.features(); }
  [[nodiscard]] Index entries() const { return dense() ? dense_.size() : sparse_.nonZeros(); }
  [[nodiscard]] bool intercept() const { return intercept_; }
  [[nodiscard]] const Groups& groups() const { return groups_; }
  [[nodiscard]] Index group_of(Index column) const { return group_of_[column]; }
  [[nodiscard]] const Vector<T>& response() const { return response_; }
  /// What centring took from the columns and from the response.
  [[nodiscard]] const Vector<T>& column_offsets() const { return offsets_; }
  [[nodiscard]] T response_offset() const { return response_offset_; }

  [[nodiscard]] T dot(Index j, const Vector<T>& v) const {
    return dense() ? dense_.col(j).dot(v) : sparse_.col(j).dot(v);
  }

  /// out = A'v.
  void dot_all(const Vector<T>& v, Ref<T> out) const {
    if (dense()) {
      // A validation set's rows are consecutive, and have no weight in the training error.
      Index first = 0;
      Index last = rows();
      while (first < last && v[first] == 0) ++first;
      while (first < last && v[last - 1] == 0) --last;
      out.noalias() =
          dense_.middleRows(first, last - first).transpose() * v.segment(first, last - first);
    } else {
      for (Index j = 0; j < columns(); ++j) out[j] = dot(j, v);
    }
  }

  /// The sum over rows of weight * (entry of column j)^2.
  [[nodiscard]] T weighted_square(Index j, const Vector<T>& weights) const {
    return dense() ? dense_.col(j).cwiseAbs2().dot(weights)
                   : sparse_.col(j).cwiseAbs2().dot(weights);
  }

  /// v += step * (column j).
  void add(Index j, T step, Vector<T>& v) const {
    if (dense()) {
      v += step * dense_.col(j);
    } else {
      v += step * sparse_.col(j);
    }
  }

  /// v += step * weights .* (column j).
  void add_weighted(Index j, T step, const Vector<T>& weights, Vector<T>& v) const {
    if (dense()) {
      v += step * dense_.col(j).cwiseProduct(weights);
      return;
    }
    for (typename Sparse::InnerIterator entry(sparse_, j); entry; ++entry) {
      v[entry.row()] += step * weights[entry.row()] * entry.value();
    }
  }

  /// out = A(rows, all)' A(rows, last out.cols() of all).
  void gram(Indices rows, Indices all, MatrixRef<T> out) const {
    out.setZero();
    if (dense()) {
      add_dense_gram(rows, all, out);
    } else {
      add_sparse_gram(rows, all, out);
    }
    auto square = out.bottomRows(out.cols());
    for (Index j = 1; j < out.cols(); ++j)
      square.col(j).head(j) = square.row(j).head(j).transpose();
  }

 private:
  Design(Vector<T> response, Groups groups, bool intercept)
      : groups_(std::move(groups)),
        group_of_(columns()),
        intercept_(intercept),
        response_(std::move(response)),
        offsets_(Vector<T>::Zero(columns())),
        response_offset_(centre(response_)) {
    for (Index m = 0; m < groups_.count(); ++m) {
      std::fill_n(group_of_.begin() + groups_.start(m), groups_.size(m), m);
    }
  }

  [[nodiscard]] bool dense() const { return dense_.size() > 0; }

  /// Subtracts the mean and returns it. A constant becomes exactly zero.
  T centre(Ref<T> v) const {
    if (!intercept_) return 0;
    const T first = v[0];
    v.array() -= first;
    const T rest = v.mean();
    v.array() -= rest;
    return first + rest;
  }

  void arrange_dense() {
    const auto& order = groups_.order();
    if (!std::is_sorted(order.begin(), order.end())) {
      Matrix<T> ordered(rows(), columns());
      for (Index j = 0; j < columns(); ++j) ordered.col(j) = dense_.col(order[j]);
      dense_.swap(ordered);
    }
    for (Index j = 0; j < columns(); ++j) offsets_[j] = centre(dense_.col(j));
  }

  void arrange_sparse(const Sparse& features) {
    sparse_.resize(rows(), columns());
    sparse_.reserve(features.nonZeros());
    Vector<T> full(rows());
    for (Index j = 0; j < columns(); ++j) {
      sparse_.startVec(j);
      const Index source = groups_.order()[j];
      if (intercept_ && 2 * features.col(source).nonZeros() > rows()) {
        full = features.col(source);
        offsets_[j] = centre(full);
        for (Index i = 0; i < rows(); ++i) sparse_.insertBack(i, j) = full[i];
        continue;
      }
      for (typename Sparse::InnerIterator entry(features, source); entry; ++entry) {
        sparse_.insertBack(entry.row(), j) = entry.value();
      }
    }
    sparse_.finalize();
    by_rows_ = sparse_;
  }

  /// Both write only the lower triangle of the square block at the bottom.
  void add_dense_gram(Indices rows, Indices all, MatrixRef<T> out) const {
    constexpr Index chunk = 256;
    const Index added = out.cols();
    const Index kept = out.rows() - added;
    Matrix<T> block;
    for (Index first = 0; first < std::ssize(rows); first += chunk) {
      block.resize(std::min(chunk, std::ssize(rows) - first), out.rows());
      for (Index k = 0; k < block.cols(); ++k) {
        for (Index i = 0; i < block.rows(); ++i) block(i, k) = dense_(rows[first + i], all[k]);
      }
      out.topRows(kept).noalias() += block.leftCols(kept).transpose() * block.rightCols(added);
      add_inner_products<T>(out.bottomRows(added), 1, block.rightCols(added));
    }
  }

  void add_sparse_gram(Indices rows, Indices all, MatrixRef<T> out) const {
    const Index kept = out.rows() - out.cols();
    std::vector<Index> place(columns(), -1);
    for (Index k = 0; k < out.rows(); ++k) place[all[k]] = k;
    std::vector<std::pair<Index, T>> row;
    for (const Index i : rows) {
      row.clear();
      for (typename ByRows::InnerIterator entry(by_rows_, i); entry; ++entry) {
        if (place[entry.col()] >= 0) row.emplace_back(place[entry.col()], entry.value());
      }
      for (const auto& [k, factor] : row) {
        if (k < kept) continue;
        for (const auto& [l, value] : row) out(l, k - kept) += factor * value;
      }
    }
  }

  using ByRows = Eigen::SparseMatrix<T, Eigen::RowMajor>;

  Groups groups_;
  std::vector<Index> group_of_;
  bool intercept_;
  Vector<T> response_, offsets_;
  T response_offset_;
  Matrix<T> dense_;
  Sparse sparse_;
  ByRows by_rows_;
};

}  // namespace bilevel::detail

#pragma once

#include <Eigen/SparseCore>
#include <cmath>
#include <cstdint>
#include <vector>

#include "bilevel/core/types.hpp"

namespace bilevel::detail {

/// Any dense or sparse matrix by rows, without its zeros, so that a model is compiled once.
template <Real T, class Features>
Eigen::SparseMatrix<T, Eigen::RowMajor> nonzero_rows(const Features& features) {
  Eigen::SparseMatrix<T, Eigen::RowMajor> rows;
  if constexpr (std::derived_from<Features, Eigen::SparseMatrixBase<Features>>) {
    rows = features.template cast<T>();
    rows.prune([](Index, Index, T value) { return value != 0; });
  } else {
    // Eigen's conversion would build the matrix by columns first, and transpose it.
    const auto& dense = features.eval();
    rows.resize(dense.rows(), dense.cols());
    rows.reserve((dense.array() != 0).count());
    for (Index j = 0; j < dense.rows(); ++j) {
      rows.startVec(j);
      for (Index i = 0; i < dense.cols(); ++i) {
        if (dense(j, i) != 0) rows.insertBack(j, i) = static_cast<T>(dense(j, i));
      }
    }
    rows.finalize();
  }
  return rows;
}

/// What each column is divided by. d stands for its deviations from its mean.
enum class ColumnScale : std::uint8_t {
  One,
  Deviation,  ///< The root mean square of d.
  /// mean d^2 / mean |d|. That is 1.25 standard deviations for a normal column, and 1/2 for any
  /// column of zeros and ones, so a rare word or level is not magnified.
  Typical
};

template <Real T>
struct RowLayout {
  ColumnScale scale = ColumnScale::Deviation;
  Vector<T> signs{};  ///< A factor for each row, the intercept included; empty for none.
};

/// The rows of a data set, held once for all folds: entry (j, i) is
/// sign_j (a_ji - shift_i) / scale_i, and a last column has sign_j, for the intercept. Columns are
/// centred where that fills in nothing. Storage is dense if half of the entries are nonzero.
template <Real T>
class RowStore {
 public:
  using Sparse = Eigen::SparseMatrix<T, Eigen::RowMajor>;

  RowStore(const Sparse& features, const RowLayout<T>& layout)
      : rows_(features.rows()),
        columns_(features.cols() + 1),
        dense_(2 * features.nonZeros() >= features.rows() * features.cols()) {
    measure_columns(features, layout.scale);
    const Index n = features.cols();
    values_.reserve(dense_ ? rows_ * columns_ : features.nonZeros() + rows_);
    if (!dense_) indices_.reserve(values_.capacity());
    starts_.reserve(rows_ + 1);
    starts_.push_back(0);
    for (Index j = 0; j < rows_; ++j) {
      const T sign = layout.signs.size() > 0 ? layout.signs[j] : T(1);
      const auto append = [&](Index i, T value) {
        values_.push_back(i < n ? sign * (value - shift_[i]) / scale_[i] : sign);
        if (!dense_) indices_.push_back(static_cast<int>(i));
      };
      Index next = 0;
      for (typename Sparse::InnerIterator entry(features, j); entry; ++entry, ++next) {
        for (; dense_ && next < entry.col(); ++next) append(next, 0);
        append(entry.col(), entry.value());
      }
      for (; dense_ && next < n; ++next) append(next, 0);
      append(n, 1);
      starts_.push_back(static_cast<Index>(values_.size()));
    }
  }

  [[nodiscard]] Index rows() const { return rows_; }
  /// The features, then the intercept.
  [[nodiscard]] Index columns() const { return columns_; }
  [[nodiscard]] Index entries() const { return starts_.back(); }
  [[nodiscard]] bool dense() const { return dense_; }
  [[nodiscard]] const Vector<T>& shift() const { return shift_; }
  [[nodiscard]] const Vector<T>& scale() const { return scale_; }
  /// Each feature's standard deviation before scaling; 0 if constant.
  [[nodiscard]] const Vector<T>& spread() const { return spread_; }

  /// The least spread of a varying feature, as if only the rows with an entry counted: a rare word
  /// is not narrow. Infinite if no feature varies.
  [[nodiscard]] T narrowest() const { return narrowest_; }

  /// A row's entry for the intercept.
  [[nodiscard]] T sign(Index row) const { return values_[starts_[row + 1] - 1]; }

  /// Calls visit(column, value) on the stored entries of a row, in order.
  template <class Visit>
  void for_each(Index row, const Visit& visit) const {
    const Index first = starts_[row];
    const Index last = starts_[row + 1];
    if (dense_) {
      for (Index k = first; k < last; ++k) visit(k - first, values_[k]);
    } else {
      for (Index k = first; k < last; ++k) visit(Index{indices_[k]}, values_[k]);
    }
  }

  /// a_row . w, where w has columns() entries.
  [[nodiscard]] T dot(Index row, const T* w) const {
    if (dense_) return dense_row(row).dot(Eigen::Map<const Vector<T>>(w, columns_));
    const T* value = values_.data();
    const int* index = indices_.data();
    const Index last = starts_[row + 1];
    Index k = starts_[row];
    T even = 0;
    T odd = 0;  // Two sums halve the chain of dependent additions.
    for (; k + 3 < last; k += 4) {
      even += value[k] * w[index[k]] + value[k + 2] * w[index[k + 2]];
      odd += value[k + 1] * w[index[k + 1]] + value[k + 3] * w[index[k + 3]];
    }
    for (; k < last; ++k) even += value[k] * w[index[k]];
    return even + odd;
  }

  /// out += factor a_row.
  void add_to(Index row, T factor, T* out) const {
    if (dense_) {
      Eigen::Map<Vector<T>>(out, columns_) += factor * dense_row(row);
    } else {
      for_each(row, [&](Index i, T value) { out[i] += factor * value; });
    }
  }

  /// out += factor diag(scale) a_row.
  void add_scaled_to(Index row, T factor, const T* scale, T* out) const {
    if (dense_) {
      Eigen::Map<Vector<T>>(out, columns_) +=
          factor * dense_row(row).cwiseProduct(Eigen::Map<const Vector<T>>(scale, columns_));
    } else {
      for_each(row, [&](Index i, T value) { out[i] += factor * value * scale[i]; });
    }
  }

  /// out = v clipped to [-bounds, bounds], in the row's columns but the intercept's.
  void clip_row(Index row, const T* v, const T* bounds, T* out) const {
    if (dense_) {
      const auto limits = Vector<T>::Map(bounds, columns_ - 1);
      Vector<T>::Map(out, columns_ - 1) =
          Vector<T>::Map(v, columns_ - 1).cwiseMin(limits).cwiseMax(-limits);
      return;
    }
    for (Index k = starts_[row]; k + 1 < starts_[row + 1]; ++k) {
      const int i = indices_[k];
      out[i] = std::min(std::max(v[i], -bounds[i]), bounds[i]);
    }
  }

  /// gram += factor a_row a_row', in the lower triangle.
  void add_outer(Index row, T factor, Matrix<T>& gram) const {
    if (dense_) {
      const auto a = dense_row(row);
      for (Index i = 0; i < columns_; ++i) {
        gram.col(i).tail(columns_ - i) += (factor * a[i]) * a.tail(columns_ - i);
      }
      return;
    }
    const T* value = values_.data();
    const int* index = indices_.data();
    const Index last = starts_[row + 1];
    for (Index k = starts_[row]; k < last; ++k) {
      T* column = gram.col(index[k]).data();
      const T scaled = factor * value[k];
      for (Index l = k; l < last; ++l) column[index[l]] += scaled * value[l];
    }
  }

 private:
  [[nodiscard]] Eigen::Map<const Vector<T>> dense_row(Index row) const {
    return {values_.data() + row * columns_, columns_};
  }

  void measure_columns(const Sparse& features, ColumnScale kind) {
    const Index n = features.cols();
    const auto each_entry = [&](const auto& visit) {
      for (Index j = 0; j < rows_; ++j) {
        for (typename Sparse::InnerIterator entry(features, j); entry; ++entry) {
          visit(entry.col(), entry.value());
        }
      }
    };
    // Sums run over entries divided by the column's largest, so that they cannot overflow and a
    // constant column has exactly no spread.
    Vector<T> largest = Vector<T>::Zero(n);
    Vector<T> mean = Vector<T>::Zero(n);
    std::vector<Index> zeros(n, rows_);
    each_entry([&](Index i, T value) {
      largest[i] = std::max(largest[i], std::abs(value));
      --zeros[i];
    });
    for (T& value : largest) value = value > 0 ? value : T(1);
    each_entry([&](Index i, T value) { mean[i] += value / largest[i]; });
    mean /= static_cast<T>(rows_);
    spread_.setZero(n);
    Vector<T> distance = Vector<T>::Zero(n);
    each_entry([&](Index i, T value) {
      const T deviation = value / largest[i] - mean[i];
      spread_[i] += deviation * deviation;
      distance[i] += std::abs(deviation);
    });
    shift_.resize(n);
    scale_.setOnes(n);
    for (Index i = 0; i < n; ++i) {
      const T squares = spread_[i] + static_cast<T>(zeros[i]) * mean[i] * mean[i];
      spread_[i] = largest[i] * std::sqrt(squares / static_cast<T>(rows_));
      shift_[i] = dense_ || zeros[i] == 0 ? largest[i] * mean[i] : T(0);
      if (spread_[i] == 0) continue;
      narrowest_ =
          std::min(narrowest_, largest[i] * std::sqrt(squares / static_cast<T>(rows_ - zeros[i])));
      distance[i] += static_cast<T>(zeros[i]) * std::abs(mean[i]);
      if (kind == ColumnScale::Deviation) scale_[i] = spread_[i];
      if (kind == ColumnScale::Typical) scale_[i] = largest[i] * (squares / distance[i]);
    }
  }

  Index rows_, columns_;
  bool dense_;
  std::vector<T> values_;
  std::vector<int> indices_;
  std::vector<Index> starts_;
  Vector<T> shift_, scale_, spread_;
  T narrowest_ = infinity<T>;
};

}  // namespace bilevel::detail

#pragma once

#include <Eigen/SparseCore>
#include <algorithm>
#include <cstdint>
#include <limits>
#include <numeric>
#include <vector>

#include "bilevel/core/checks.hpp"

namespace bilevel {

/// Stored a row after the other. The functions here take and give it compressed.
template <class T>
using SparseRows = Eigen::SparseMatrix<T, Eigen::RowMajor, int>;

/// Of a functor as a polynomial in all its arguments together.
enum class Degree : std::uint8_t { Linear, Quadratic, General };

/// Those of a problem's parts. A part that it does not have is linear.
struct Degrees {
  Degree upper = Degree::General, lower = Degree::General;
  Degree lower_rows = Degree::General, upper_rows = Degree::General;
};

/// Takes the entries of a sparse matrix in any order. Those at one place add up.
template <Real T>
class SparseEntries {
 public:
  struct Entry {
    int row, column;
    T value;
  };

  /// Empties it, and keeps its memory.
  void reset(Index rows, Index columns) {
    rows_ = rows;
    columns_ = columns;
    entries_.clear();
  }

  void add(Index row, Index column, T value) {
    detail::require(row >= 0 && row < rows_ && column >= 0 && column < columns_,
                    "a sparse derivative has an entry at (", row, ", ", column, "), outside its ",
                    rows_, " rows and ", columns_, " columns");
    entries_.push_back({static_cast<int>(row), static_cast<int>(column), value});
  }

  [[nodiscard]] Index rows() const { return rows_; }
  [[nodiscard]] Index columns() const { return columns_; }
  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }

 private:
  Index rows_ = 0, columns_ = 0;
  std::vector<Entry> entries_;
};

/// The last argument of a functor's `sparse_jacobian` and `sparse_hessian`.
using SparseOut = SparseEntries<double>&;

namespace detail {

/// Calls `use(column, value)` for each entry of a row. The values of a mutable matrix are mutable.
template <class Rows, class Use>
void for_row(Rows& matrix, Index row, const Use& use) {
  const int* columns = matrix.innerIndexPtr();
  auto* values = matrix.valuePtr();
  for (int k = matrix.outerIndexPtr()[row], end = matrix.outerIndexPtr()[row + 1]; k < end; ++k)
    use(Index{columns[k]}, values[k]);
}

/// The same with `use(row, column, value)` for all the rows.
template <class Rows, class Use>
void for_entries(Rows& matrix, const Use& use) {
  for (Index i = 0; i < matrix.rows(); ++i)
    for_row(matrix, i, [&](Index j, auto& value) { use(i, j, value); });
}

/// The position of an entry among the values, or -1.
template <Real T>
int slot_of(const SparseRows<T>& matrix, Index row, Index column) {
  const int* first = matrix.innerIndexPtr();
  const int* last = first + matrix.outerIndexPtr()[row + 1];
  const int* found = std::lower_bound(first + matrix.outerIndexPtr()[row], last, column);
  return found != last && *found == column ? static_cast<int>(found - first) : -1;
}

/// Builds a matrix in two passes over its entries: one counts them, and one places them.
template <Real T>
class Assembly {
 public:
  Assembly(Index rows, Index columns)
      : next_(static_cast<std::size_t>(rows) + 1), columns_(columns) {}

  void add(Index row, Index column, T value) {
    if (values_ == nullptr) {
      ++at(next_, row + 1);
    } else {
      index_[at(next_, row)] = static_cast<int>(column);
      values_[at(next_, row)++] = value;
    }
  }

  /// Ends a pass. True if another is due.
  bool next_pass();
  SparseRows<T> finish();

 private:
  std::vector<Index> next_;
  Index columns_;
  SparseRows<T> matrix_;
  int* index_ = nullptr;
  T* values_ = nullptr;
};

BILEVEL_PRECOMPILED(class Assembly<double>);

template <Real T>
bool Assembly<T>::next_pass() {
  if (values_ != nullptr) return false;
  std::partial_sum(next_.begin(), next_.end(), next_.begin());
  const Index rows = std::ssize(next_) - 1;
  require(std::max({rows, columns_, next_.back()}) < std::numeric_limits<int>::max(),
          "a sparse matrix may have 2147483646 entries, but one has ", next_.back());
  matrix_.resize(rows, columns_);
  matrix_.resizeNonZeros(next_.back());
  index_ = matrix_.innerIndexPtr();
  values_ = matrix_.valuePtr();
  return next_.back() > 0;
}

/// Sorts each row, and adds up the entries at one place.
template <Real T>
SparseRows<T> Assembly<T>::finish() {
  const Index* next = next_.data();
  int* index = index_;
  T* values = values_;
  std::vector<std::pair<int, T>> unsorted;
  int count = 0;
  for (Index i = 0, first = 0; i < matrix_.rows(); first = next[i++]) {
    if (!std::is_sorted(index + first, index + next[i])) {
      unsorted.clear();
      for (Index k = first; k < next[i]; ++k) unsorted.emplace_back(index[k], values[k]);
      std::sort(unsorted.begin(), unsorted.end(),
                [](const auto& a, const auto& b) { return a.first < b.first; });
      for (Index k = first; k < next[i]; ++k)
        std::tie(index[k], values[k]) = unsorted[static_cast<std::size_t>(k - first)];
    }
    for (Index k = first; k < next[i]; ++k) {
      if (k > first && index[k] == index[count - 1]) {
        values[count - 1] += values[k];
      } else {
        index[count] = index[k];
        values[count++] = values[k];
      }
    }
    matrix_.outerIndexPtr()[i + 1] = count;
  }
  matrix_.resizeNonZeros(count);
  SparseRows<T> finished;
  finished.swap(matrix_);
  return finished;
}

/// The matrix of the entries that `visit(add)` gives to `add(row, column, value)`, the same at each
/// of its two calls. It keeps explicit zeros.
template <Real T, class Visit>
SparseRows<T> assemble(Index rows, Index columns, const Visit& visit) {
  Assembly<T> assembly(rows, columns);
  const auto add = [&](Index i, Index j, T value) { assembly.add(i, j, value); };
  for (bool due = true; due; due = assembly.next_pass()) visit(add);
  return assembly.finish();
}

template <Real T>
SparseRows<T> transposed(const SparseRows<T>& matrix) {
  return assemble<T>(matrix.cols(), matrix.rows(), [&](const auto& add) {
    for_entries(matrix, [&](Index i, Index j, T value) { add(j, i, value); });
  });
}

}  // namespace detail
}  // namespace bilevel

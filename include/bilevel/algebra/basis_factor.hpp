#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "bilevel/algebra/sparse_vector.hpp"

namespace bilevel::detail {

/// L U of a sparse square matrix B that is nearly triangular, as a simplex basis is. A column that
/// is replaced later adds a factor of its own.
template <Real T>
class BasisFactor {
 public:
  using Entries = std::span<const SparseEntry<T>>;

  /// False if it is singular to within `least`.
  bool factor(const EntryLists<T>& columns, T least) {
    size_ = columns.count();
    const Index before = work;
    for (SparseVector<T>* v : {&first_, &second_}) v->reset(size_);
    rows_.set_to_transpose(columns);
    find_order(columns);
    for (EntryLists<T>* lists : {&lower_, &upper_, &updates_}) lists->clear();
    replaced_.clear();
    step_of_row_.assign(static_cast<std::size_t>(size_), -1);
    step_of_column_.resize(step_of_row_.size());
    inverse_pivots_.resize(step_of_row_.size());
    for (int step = 0; step < size_; ++step) {
      at(step_of_column_, at(column_of_step_, step)) = step;
      if (!eliminate(step, columns[at(column_of_step_, step)], least)) return false;
    }
    lower_.renumber(step_of_row_);
    lower_by_rows_.set_to_transpose(lower_);
    upper_by_rows_.set_to_transpose(upper_);
    work += 40 * size_ + 12 * (lower_.entries() + upper_.entries());
    cost_ = work - before;
    waste_ = 0;
    return true;
  }

  /// Column k becomes B times `factor` times these entries.
  void replace(Index k, Entries solved, T factor) {
    T pivot = 0;
    for (const auto& [i, value] : solved) {
      if (i == k) pivot = factor * value;
      if (i != k) updates_.add(i, factor * value);
    }
    updates_.close();
    replaced_.push_back({static_cast<int>(k), 1 / pivot});
    work += 2 * std::ssize(solved);
  }

  /// The replacements have cost the solves as much as a new factor would.
  [[nodiscard]] bool is_stale() const { return waste_ > cost_ || replaced_.size() > 200; }

  /// v = B^-1 v.
  void solve(SparseVector<T>& v) {
    v.drain([&](Index i, T value) { first_.add(at(step_of_row_, i), value); });
    first_.drain([&](Index step, T value) {
      second_.add(step, value);
      subtract(first_, value, lower_[step]);
    });
    second_.template drain<false>([&](Index step, T value) {
      value *= at(inverse_pivots_, step);
      v.add(at(column_of_step_, step), value);
      subtract(second_, value, upper_[step]);
    });
    const Index before = work;
    for (Index e = 0; e < updates_.count(); ++e) {
      const auto [k, inverse] = at(replaced_, e);
      const T old = v[k];
      if (old == 0) continue;
      v.add(k, -old);
      v.add(k, old * inverse);
      subtract(v, old * inverse, updates_[e]);
    }
    waste_ += work - before;
    work += size_ / 16;
  }

  /// v = B'^-1 v.
  void solve_transposed(SparseVector<T>& v) {
    for (Index e = updates_.count() - 1; e >= 0; --e) {
      const auto [k, inverse] = at(replaced_, e);
      T sum = v[k];
      for (const auto& [i, value] : updates_[e]) sum -= value * v[i];
      if (sum == 0 && v[k] == 0) continue;
      v.add(k, -v[k]);
      v.add(k, sum * inverse);
    }
    waste_ += updates_.entries();
    work += updates_.entries() + size_ / 16;
    v.drain([&](Index k, T value) { first_.add(at(step_of_column_, k), value); });
    first_.drain([&](Index step, T value) {
      value *= at(inverse_pivots_, step);
      second_.add(step, value);
      subtract(first_, value, upper_by_rows_[step]);
    });
    second_.template drain<false>([&](Index step, T value) {
      v.add(at(row_of_step_, step), value);
      subtract(second_, value, lower_by_rows_[step]);
    });
  }

  Index work = 0;

 private:
  void subtract(SparseVector<T>& v, T factor, Entries entries) {
    for (const auto& [i, value] : entries) v.add(i, -factor * value);
    work += 8 + 2 * std::ssize(entries);
  }

  /// First the columns that have one entry in the rows left, and then the rows that have one in the
  /// columns left. Where there is none, the fullest column is put off to the end, and only those
  /// fill in (Hellerman and Rarick, 1971).
  void find_order(const EntryLists<T>& columns) {
    constexpr int done = -1;
    column_of_step_.clear();
    row_of_step_.clear();
    const auto peel = [&](const EntryLists<T>& own, std::vector<int>& own_left,
                          const EntryLists<T>& across, std::vector<int>& across_left,
                          bool of_columns) {
      while (!stack_.empty()) {
        const int k = stack_.back();
        stack_.pop_back();
        if (at(own_left, k) != 1) continue;
        const int l = std::ranges::find_if(own[k], [&](const SparseEntry<T>& entry) {
                        return at(across_left, entry.index) != done;
                      })->index;
        column_of_step_.push_back(of_columns ? k : l);
        row_of_step_.push_back(of_columns ? l : k);
        at(own_left, k) = at(across_left, l) = done;
        remove(across[l], own_left);
      }
    };
    in_column_.resize(static_cast<std::size_t>(size_));
    in_row_.resize(in_column_.size());
    for (int k = 0; k < size_; ++k) {
      at(in_row_, k) = static_cast<int>(rows_[k].size());
      if ((at(in_column_, k) = static_cast<int>(columns[k].size())) == 1) stack_.push_back(k);
    }
    peel(columns, in_column_, rows_, in_row_, true);

    // A column that is gone had no entry in the rows left, so their counts still hold.
    late_.clear();
    for (int k = 0; k < size_; ++k) {
      if (at(in_column_, k) != done) late_.push_back(k);
      if (at(in_row_, k) == 1) stack_.push_back(k);
    }
    std::sort(late_.begin(), late_.end(), [&](int a, int b) {
      return std::pair(at(in_column_, a), b) > std::pair(at(in_column_, b), a);
    });
    std::erase_if(late_, [&](int k) {
      peel(rows_, in_row_, columns, in_column_, false);
      if (std::exchange(at(in_column_, k), done) == done) return true;
      remove(columns[k], in_row_);
      return false;
    });
    column_of_step_.insert(column_of_step_.end(), late_.rbegin(), late_.rend());
    row_of_step_.resize(column_of_step_.size(), -1);
    stack_.clear();
  }

  void remove(Entries entries, std::vector<int>& left) {
    for (const SparseEntry<T>& entry : entries) {
      if (int& count = at(left, entry.index); count > 0 && --count == 1)
        stack_.push_back(entry.index);
    }
  }

  /// Forms one column of L and U. It keeps the planned row unless that pivot is too small.
  bool eliminate(int step, Entries column, T least) {
    int& row = at(row_of_step_, step);
    rest_.clear();
    const bool plain = std::ranges::none_of(column, [&](const SparseEntry<T>& entry) {
      const int earlier = at(step_of_row_, entry.index);
      return earlier >= 0 && !lower_[earlier].empty();
    });
    if (plain) {
      for (const SparseEntry<T>& entry : column) {
        const int earlier = at(step_of_row_, entry.index);
        earlier >= 0 ? upper_.add(earlier, entry.value) : rest_.push_back(entry);
      }
    } else {
      const auto scatter = [&](T factor, Entries entries) {
        for (const auto& [i, value] : entries) {
          const int earlier = at(step_of_row_, i);
          earlier >= 0 ? first_.add(earlier, factor * value) : second_.add(i, factor * value);
        }
        work += 8 + 3 * std::ssize(entries);
      };
      scatter(1, column);
      first_.drain([&](Index earlier, T value) {
        upper_.add(earlier, value);
        scatter(-value, lower_[earlier]);
      });
      second_.drain([&](Index i, T value) { rest_.push_back({static_cast<int>(i), value}); });
    }
    T pivot = 0, largest = least;
    for (const int planned = row; const auto& [i, value] : rest_) {
      const T size = std::abs(value) * (i == planned ? 10 : 1);
      if (size <= largest) continue;
      largest = size;
      pivot = value;
      row = i;
    }
    if (pivot == 0) return false;
    for (const auto& [i, value] : rest_) {
      if (i != row) lower_.add(i, value / pivot);
    }
    lower_.close();
    upper_.close();
    at(step_of_row_, row) = step;
    at(inverse_pivots_, step) = 1 / pivot;
    return true;
  }

  Index size_ = 0, cost_ = 0, waste_ = 0;
  EntryLists<T> rows_, lower_, upper_, lower_by_rows_, upper_by_rows_, updates_;
  std::vector<SparseEntry<T>> replaced_;  // the column of each update, and its pivot's inverse
  std::vector<SparseEntry<T>> rest_;
  std::vector<T> inverse_pivots_;
  std::vector<int> column_of_step_, row_of_step_, step_of_column_, step_of_row_;
  std::vector<int> in_column_, in_row_, stack_, late_;
  SparseVector<T> first_, second_;
};

BILEVEL_PRECOMPILED(class BasisFactor<double>);

}  // namespace bilevel::detail

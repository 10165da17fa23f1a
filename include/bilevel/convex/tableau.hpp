#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <limits>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "bilevel/convex/factored_tableau.hpp"
#include "bilevel/core/blas.hpp"
#include "bilevel/core/sparse.hpp"

namespace bilevel::detail {

/// The equations r = A u, solved for as many basic variables as there are rows. Variable j is u_j,
/// and variable n + i is r_i. Each row gives a basic variable as a combination of the n others, and
/// two more rows do that for the objective and for a working copy of it.
///
/// It stores its entries until they far outnumber A's. From then on a factor of the basis gives
/// them.
template <Real T>
class Tableau {
 public:
  using Entries = typename TiledMatrix<T>::Entries;

  static constexpr T least_pivot = std::same_as<T, float> ? T(1e-4) : T(1e-7);

  Tableau() = default;
  Tableau(const Tableau&) = delete;
  Tableau& operator=(const Tableau&) = delete;
  ~Tableau() = default;

  /// The entries are stored for as long as they fill no more tiles than this, and than A has
  /// entries.
  Index most_tiles = std::numeric_limits<Index>::max();

  /// The r_i become basic.
  void load(SparseRows<T> matrix) {
    matrix_.swap(matrix);
    n_ = matrix_.cols();
    m_ = matrix_.rows();
    for (Vector<T>* costs : {&reduced_costs, &working_costs, &padded_})
      costs->setZero(TiledMatrix<T>::padded(n_));
    probe_.resize(n_ + m_);
    norms_.resize(m_);
    checksum_.setZero(n_ + m_);
    const T share = 1 / std::sqrt(static_cast<T>(m_ + 1));
    for (Index i = 0; i < m_; ++i) checksum_[n_ + i] = share * generic(i);
    for_entries(matrix_,
                [&](Index i, Index j, T value) { checksum_[j] -= value * checksum_[n_ + i]; });
    order_.resize(static_cast<std::size_t>(n_ + m_));
    place_.resize(order_.size());
    wanted_.resize(order_.size());
    kept_.resize(static_cast<std::size_t>(n_));
    reset();
  }

  Vector<T> reduced_costs, working_costs;  ///< Of each column, and then zeros.

  [[nodiscard]] bool is_factored() const { return is_factored_; }
  [[nodiscard]] Index columns() const { return n_; }
  [[nodiscard]] Index rows() const { return m_; }
  [[nodiscard]] Index nonbasic(Index q) const { return at(order_, q); }
  [[nodiscard]] Index basic(Index i) const { return at(order_, n_ + i); }
  [[nodiscard]] std::span<const int> nonbasics() const { return {order_.data(), kept_.size()}; }
  /// A variable's column, or n plus its row.
  [[nodiscard]] Index place(Index j) const { return at(place_, j); }
  [[nodiscard]] T operator()(Index i, Index q) const {
    return is_factored_ ? factored_(i, q) : entries_(i, q);
  }
  Entries row(Index i) { return is_factored_ ? factored_.row(i) : entries_.row(i); }
  Entries column(Index q) { return is_factored_ ? factored_.column(q) : entries_.column(q); }
  [[nodiscard]] Index& work() const { return is_factored_ ? factored_.work() : entries_.work; }

  /// 1 plus the sum of a row's squares, where that is cheap to find.
  T weight(Index i) {
    if (is_factored_) return 1;
    if (norms_[i] == 0) norms_[i] = 1 + entries_.squared_norm(i);
    return norms_[i];
  }

  /// Sets the reduced costs from a cost of each variable.
  void price(const Vector<T>& cost) {
    for (Index q = 0; q < n_; ++q) reduced_costs[q] = cost[nonbasic(q)];
    if (is_factored_) factored_.add_rows(cost, reduced_costs);
    for (Index i = 0; i < m_ && !is_factored_; ++i) {
      if (cost[basic(i)] != 0) entries_.add_row(i, cost[basic(i)], reduced_costs.data());
    }
    work() += n_ + m_;
  }

  /// Sets the basic variables' values from the others'.
  void complete(Vector<T>& values) {
    if (is_factored_) return factored_.complete(values);
    for (Index q = 0; q < n_; ++q) padded_[q] = values[nonbasic(q)];
    for (Index i = 0; i < m_; ++i) values[basic(i)] = entries_.dot_row(i, padded_.data());
  }

  /// Exchanges the basic variable of row i with the variable of column q.
  void pivot(Index i, Index q) {
    if (!is_factored_) {
      for (const auto& entry : column(q)) norms_[entry.index] = 0;
      entries_.exchange(i, q);
    }
    for (Vector<T>* costs : {&reduced_costs, &working_costs}) {
      const T cost = std::exchange((*costs)[q], T(0));
      if (cost != 0 && !is_factored_) entries_.add_row(i, cost, costs->data());
      if (cost == 0 || !is_factored_) continue;
      const T ratio = cost / factored_(i, q);
      for (const auto& [k, value] : row(i)) (*costs)[k] -= ratio * value;
      (*costs)[q] = ratio;
    }
    if (is_factored_) factored_.exchange(i, q);
    swap(i, q);
    ++age_;
    if (is_factored_
            ? factored_.is_stale()
            : !rebuilding_ && entries_.tiles() > std::max(most_tiles, Index{matrix_.nonZeros()}))
      refactor();
  }

  /// Solves each row that `is_equality` for one of the u_j. Among the large pivots it takes the one
  /// with the least `burden(j, rows of A that hold u_j)`, so that a sparse tableau stays sparse.
  template <std::predicate<Index> IsEquality, class Burden>
  void eliminate(const IsEquality& is_equality, const Burden& burden) {
    auto burdens = blas::head(probe_, n_);
    blas::fill(burdens, 0);
    for_entries(matrix_, [&](Index /*i*/, Index j, T /*value*/) { ++burdens[j]; });
    blas::generate(burdens, [&](Index j) { return burden(j, burdens[j]); });
    for (Index i = 0; i < m_; ++i) {
      if (!is_equality(i)) continue;
      T large = T(0.01);
      for (const auto& entry : row(i)) large = std::max(large, std::abs(entry.value) / 5);
      Index best = -1;
      for (const auto& [q, value] : row(i)) {
        if (std::abs(value) < large || nonbasic(q) >= n_) continue;
        if (best < 0 || burdens[q] < burdens[best]) best = q;
      }
      if (best >= 0) pivot(i, best);
    }
  }

  /// The pivots since `drift` was last asked.
  [[nodiscard]] Index age() const { return is_spoilt_ ? std::numeric_limits<Index>::max() : age_; }

  /// The error in r = A u at a generic solution of the tableau, relative to that solution's size.
  [[nodiscard]] T drift() {
    age_ = 0;
    if (std::exchange(is_spoilt_, false)) return infinity<T>;
    for (Index q = 0; q < n_; ++q) probe_[nonbasic(q)] = generic(q);
    complete(probe_);
    if (!all_finite(probe_)) return infinity<T>;
    const T size = 1 + max_abs(probe_);
    for_entries(matrix_, [&](Index i, Index j, T value) { probe_[n_ + i] -= value * probe_[j]; });
    work() += matrix_.nonZeros();
    return max_abs(blas::tail(probe_, m_)) / size;
  }

  /// The error of these values in a generic combination of r = A u, relative to their size.
  [[nodiscard]] T misfit(const Vector<T>& values) const {
    return std::abs(blas::dot(checksum_, values)) / (1 + max_abs(values));
  }

  /// Pivots until these are the nonbasic variables, but for those that have no pivot.
  void adopt(std::span<const int> nonbasics) {
    for (const int j : nonbasics) at(wanted_, j) = 1;
    // Small pivots wait until the others have been made, which often leaves larger ones.
    for (const T floor : {T(0.05), least_pivot}) {
      for (Index q = 0; q < n_; ++q) {
        if (at(wanted_, nonbasic(q)) != 0) continue;
        Index best = -1;
        T largest = floor;
        for (const auto& [i, value] : column(q)) {
          if (at(wanted_, basic(i)) == 0 || std::abs(value) <= largest) continue;
          largest = std::abs(value);
          best = i;
        }
        if (best >= 0) pivot(best, q);
      }
    }
    for (const int j : nonbasics) at(wanted_, j) = 0;
    work() += 2 * n_;
  }

  /// Forms the same basis anew from A. The costs must be set again.
  void rebuild() {
    is_factored_ ? refactor() : store_anew();
    age_ = 0;
  }

 private:
  [[nodiscard]] static T generic(Index k) { return static_cast<T>(k * 37 % 101 + 50) / 150; }

  void swap(Index i, Index q) {
    std::swap(at(order_, q), at(order_, n_ + i));
    std::swap(at(place_, nonbasic(q)), at(place_, basic(i)));
  }

  void store_anew() {
    std::ranges::copy(nonbasics(), kept_.begin());
    rebuilding_ = true;
    reset();
    adopt(kept_);
    rebuilding_ = false;
  }

  /// A basis that proves singular ends the use of factors. That loses the costs, which `drift`
  /// reports.
  void refactor() {
    if (!is_factored_) factored_.bind(matrix_, order_, place_);
    if (!is_factored_) factored_.work() = entries_.work;
    is_factored_ = true;
    if (factored_.factor(least_pivot)) return;
    entries_.work = factored_.work();
    most_tiles = std::numeric_limits<Index>::max();
    store_anew();
    is_spoilt_ = true;
  }

  void reset() {
    is_factored_ = false;
    entries_.reset(m_, n_);
    for_entries(matrix_, [&](Index i, Index j, T value) { entries_.set(i, j, value); });
    for (Vector<T>* part : {&reduced_costs, &working_costs, &norms_}) blas::fill(*part, 0);
    std::iota(order_.begin(), order_.end(), 0);
    place_ = order_;
    work() += m_ * n_ / 64;
  }

  SparseRows<T> matrix_;
  TiledMatrix<T> entries_;
  mutable FactoredTableau<T> factored_;
  bool is_factored_ = false, is_spoilt_ = false, rebuilding_ = false;
  Index n_ = 0, m_ = 0, age_ = 0;
  std::vector<int> order_, place_;  // the nonbasic variables, then the basic ones; and the inverse
  std::vector<int> kept_;
  std::vector<char> wanted_;
  Vector<T> norms_;  // zero where it is out of date
  Vector<T> probe_, padded_, checksum_;
};

BILEVEL_PRECOMPILED(class Tableau<double>);

}  // namespace bilevel::detail

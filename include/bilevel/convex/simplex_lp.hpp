#pragma once

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "bilevel/convex/simplex_state.hpp"

namespace bilevel::detail {

/// min cost'v  with  lower <= v = (u, A u) <= upper, by the simplex method on a tableau.
///
/// The dual method finds a feasible point under costs that are shifted to suit the basis, and
/// perturbed against ties; the primal method then removes what that changed. After a change of
/// bounds or cost it goes on from the last basis.
template <Real T>
class SimplexLp : public SimplexState<T> {
  using State = SimplexState<T>;

 public:
  using State::lower, State::upper, State::tolerance, State::add_work;

  /// Begins a program with no cost. The bounds must be set, and tell it which rows are equalities.
  void load(SparseRows<T> matrix) {
    tableau_.load(std::move(matrix));
    for (Vector<T>* part : {&values_, &this->direction_, &cost_}) part->setZero(n() + m());
    edge_weights_.resize(n());
    suspects_.reserve(static_cast<std::size_t>(m()));
    is_suspect_.resize(static_cast<std::size_t>(m()));
    choices_.reserve(static_cast<std::size_t>(n() + m()));
    // A free variable never leaves the basis, so it is the best one to enter.
    tableau_.eliminate([&](Index i) { return lower[n() + i] == upper[n() + i]; },
                       [&](Index j, T rows) {
                         const bool is_free = std::isinf(lower[j]) && std::isinf(upper[j]);
                         return is_free ? -1 / (1 + rows) : rows;
                       });
  }

  /// Of the first entries of v. The others have none.
  void set_cost(ConstRef<T> cost) {
    blas::copy(blas::head(cost_, cost.size()), cost);
    blas::fill(blas::tail(cost_, cost_.size() - cost.size()), 0);
    tableau_.price(cost_);
  }

  LpStatus solve(T cutoff = infinity<T>, const Deadline& deadline = {}) {
    return checked(deadline, [&] {
      LpStatus status = run_dual(cutoff);
      if (status == LpStatus::Solved) status = run_primal();
      return status == LpStatus::Solved && objective() >= cutoff ? LpStatus::CutOff : status;
    });
  }

  /// Goes back to a basis as `restore` does, but without the rounding of the pivots since `load`.
  void restart(const Basis<T>& basis) {
    this->restore(basis);
    if (tableau_.drift() > 1000 * machine_epsilon<T>) return rebuild();
    tableau_.complete(values_);
    tableau_.price(cost_);
  }

  [[nodiscard]] T objective() const { return blas::dot(cost_, values_); }

  /// After Solved: the least by which the objective rises if variable j has to go to `target`.
  [[nodiscard]] T least_rise(Index j, T target) {
    const T change = target - values_[j];
    const Index i = tableau_.place(j) - n();
    if (i < 0) return std::max(change * this->reduced_cost(j), T(0));
    T price = 1, size = 0;
    const auto row = tableau_.row(i);
    for (const auto& [q, value] : row) {
      const T rate = change * value, cost = tableau_.reduced_costs[q];
      const T rise = std::max(rate > 0 ? cost : -cost, T(0));
      if (rise * size >= price * std::abs(value) || room(tableau_.nonbasic(q), rate) <= 0) continue;
      price = rise;
      size = std::abs(value);
    }
    add_work(3 * std::ssize(row));
    if (size > 0) return std::abs(change) * price / size;
    return std::abs(change) > 100 * tolerance ? infinity<T> : 0;
  }

 protected:
  using State::least_pivot, State::n, State::m, State::bound, State::room, State::move;
  using State::tableau_, State::values_, State::choices_, State::pivots_;

  /// Runs a solve, and runs it again from a fresh tableau if rounding has grown in this one, or in
  /// the point: a saved one keeps the errors of the tableau that gave it.
  template <class Solve>
  LpStatus checked(const Deadline& deadline, const Solve& solve) {
    this->deadline_ = deadline;
    pivots_ = 0;
    add_work(100 + 3 * n() + 2 * m());
    bool crossed = false;
    for (Index j = 0; j < n() + m(); ++j) crossed |= lower[j] > upper[j];
    if (crossed) return LpStatus::Infeasible;
    for (int attempt = 0; attempt < 3 && (attempt == 0 || !deadline.passed()); ++attempt) {
      const LpStatus status = solve();
      if ((tableau_.age() < this->trusted_pivots || tableau_.drift() <= tolerance / 4) &&
          tableau_.misfit(values_) <= 10 * tolerance)
        return status;
      rebuild();
    }
    return LpStatus::Unsettled;
  }

  LpStatus run_dual(T cutoff) {
    place_nonbasic_variables();
    for (T value = objective(); this->may_go_on(); ++pivots_) {
      if (value >= cutoff && dual_bound() >= cutoff) return LpStatus::CutOff;
      const Index i = leaving_row();
      if (i < 0) return LpStatus::Solved;
      const Index j = tableau_.basic(i);
      const T sign = values_[j] < lower[j] ? 1 : -1;
      const T target = bound(j, -sign);
      if (const Index q = entering_column(i, sign); q >= 0) {
        T& price = tableau_.working_costs[q];
        if (price * sign * tableau_(i, q) < 0) price = 0;
        const T change = (target - values_[j]) / tableau_(i, q);
        value += change * tableau_.reduced_costs[q];
        move(q, change);
        for (const auto& entry : tableau_.column(q)) suspect(entry.index);
        tableau_.pivot(i, q);
      } else if (std::abs(target - values_[j]) > noise(i)) {
        witness_ = i;
        witness_sign_ = sign;
        return LpStatus::Infeasible;
      }
      values_[j] = target;
    }
    return LpStatus::Unsettled;
  }

  Vector<T> cost_;
  Index witness_ = 0;  // the row that cannot be met
  T witness_sign_ = 0;

 private:
  void rebuild() {
    tableau_.rebuild();
    tableau_.complete(values_);
    tableau_.price(cost_);
  }

  [[nodiscard]] T violation(Index i) const {
    const Index j = tableau_.basic(i);
    return std::max(lower[j] - values_[j], values_[j] - upper[j]);
  }

  void suspect(Index i) {
    if (std::exchange(at(is_suspect_, i), 1) == 0) suspects_.push_back(static_cast<int>(i));
  }

  /// Puts each within its bounds. Unless that leaves the point feasible, it puts each at the bound
  /// that its cost favours; one that has no such bound loses its cost.
  void place_nonbasic_variables() {
    const auto place = [&](Index q, T value) {
      move(q, value - values_[tableau_.nonbasic(q)]);
      values_[tableau_.nonbasic(q)] = value;
    };
    const auto find_suspects = [&] {
      suspects_.clear();
      std::ranges::fill(is_suspect_, 0);
      for (Index i = 0; i < m(); ++i) {
        if (violation(i) > tolerance) suspect(i);
      }
    };
    for (Index q = 0; q < n(); ++q) {
      const Index j = tableau_.nonbasic(q);
      if (values_[j] < lower[j] || values_[j] > upper[j])
        place(q, std::clamp(values_[j], lower[j], upper[j]));
    }
    find_suspects();
    if (suspects_.empty()) return;
    bool moved = false;
    for (Index q = 0; q < n(); ++q) {
      const Index j = tableau_.nonbasic(q);
      const T reduced = tableau_.reduced_costs[q], favoured = bound(j, -reduced);
      const bool placed = std::abs(reduced) > tolerance && std::isfinite(favoured);
      if (placed && values_[j] != favoured) {
        place(q, favoured);
        moved = true;
      }
      const T side = values_[j] == lower[j] ? 1 : values_[j] == upper[j] ? -1 : 0;
      shuffle_ = shuffle_ * 1664525U + 1013904223U;
      const T perturbation = (20 + static_cast<T>(shuffle_ >> 16U) / 3277) * tolerance;
      tableau_.working_costs[q] = (placed ? reduced : 0) + side * perturbation;
    }
    if (moved) find_suspects();
    add_work(3 * n());
  }

  /// The least objective that the bounds of the nonbasic variables allow.
  [[nodiscard]] T dual_bound() const {
    T sum = 0;
    for (Index q = 0; q < n(); ++q) {
      const Index j = tableau_.nonbasic(q);
      const T reduced = tableau_.reduced_costs[q];
      sum += reduced * (std::abs(reduced) > tolerance ? bound(j, -reduced) : values_[j]);
    }
    add_work(2 * n());
    return sum;
  }

  /// The row whose violation is largest as a distance in the nonbasic variables; else -1.
  [[nodiscard]] Index leaving_row() {
    Index found = -1;
    T largest = 0;
    add_work(3 * std::ssize(suspects_));
    std::erase_if(suspects_, [&](int i) {
      const T error = violation(i);
      if (error <= tolerance) return at(is_suspect_, i) = 0, true;
      if (error * error > largest && error * error > largest * tableau_.weight(i)) {
        largest = error * error / tableau_.weight(i);
        found = i;
      }
      return false;
    });
    return found;
  }

  /// Harris's test: the largest pivot among the columns whose costs reach zero about first, as the
  /// basic variable of row i moves with `sign`.
  [[nodiscard]] Index entering_column(Index i, T sign) {
    const auto row = tableau_.row(i);
    T least = 100;
    for (const auto& entry : row) least = std::max(least, std::abs(entry.value));
    least *= least_pivot / 100;
    T limit = infinity<T>;
    choices_.clear();
    for (const auto& [q, value] : row) {
      const T rate = sign * value, size = std::abs(value);
      const T price = std::max(std::copysign(T(1), rate) * tableau_.working_costs[q], T(0));
      if (price > limit * size || size <= least || room(tableau_.nonbasic(q), rate) <= 0) continue;
      limit = std::min(limit, (price + tolerance) / size);
      choices_.push_back({q, size, price});
    }
    add_work(4 * std::ssize(row));
    Index found = -1;
    T largest = 0;
    for (const auto& [q, size, price] : choices_) {
      if (price > limit * size || size <= largest) continue;
      largest = size;
      found = q;
    }
    return found;
  }

  /// What rounding, and the entries that are too small to pivot on, may add to row i.
  [[nodiscard]] T noise(Index i) {
    T sum = tolerance;
    for (const auto& [q, value] : tableau_.row(i)) {
      const T entry = std::abs(value);
      const T uncertain = entry <= least_pivot ? entry : 16 * machine_epsilon<T> * entry;
      sum += uncertain * std::abs(values_[tableau_.nonbasic(q)]);
    }
    return sum;
  }

  /// The column along which the objective falls fastest, by Harris's estimates of the edges'
  /// lengths; else -1. A random one ends a cycle.
  [[nodiscard]] Index improving_column(bool at_random) {
    Index found = -1;
    T largest = 0;
    for (Index q = 0; q < n(); ++q) {
      const T reduced = tableau_.reduced_costs[q];
      if (!at_random && reduced * reduced <= largest * edge_weights_[q]) continue;
      if (std::abs(reduced) <= tolerance || room(tableau_.nonbasic(q), -reduced) <= 0) continue;
      shuffle_ = shuffle_ * 1664525U + 1013904223U;
      const T score =
          at_random ? 1 + static_cast<T>(shuffle_) : reduced * reduced / edge_weights_[q];
      if (score > largest) {
        largest = score;
        found = q;
      }
    }
    add_work(2 * n());
    return found;
  }

  LpStatus run_primal() {
    blas::fill(edge_weights_, 1);
    for (int stalls = 0; this->may_go_on(); ++pivots_) {
      const Index q = improving_column(stalls > 30 + m());
      if (q < 0) return LpStatus::Solved;
      const Index j = tableau_.nonbasic(q);
      const T sign = tableau_.reduced_costs[q] < 0 ? 1 : -1;
      T length = room(j, sign);
      const auto column = tableau_.column(q);
      const Index stopped = this->blocking_variable(
          [&](const auto& visit) {
            for (const auto& [i, value] : column) visit(tableau_.basic(i), sign * value);
          },
          length);
      add_work(5 * std::ssize(column));
      if (length == infinity<T>) {
        this->follow_column(q, sign);
        return LpStatus::Unbounded;
      }
      stalls = length <= tolerance ? stalls + 1 : 0;
      move(q, sign * length);
      if (stopped < 0) {
        values_[j] = bound(j, sign);
        continue;
      }
      const Index i = tableau_.place(stopped) - n();
      const T entry = tableau_(i, q), weight = std::min(edge_weights_[q] / (entry * entry), T(1e8));
      values_[stopped] = bound(stopped, sign * entry);
      for (const auto& [k, value] : tableau_.row(i))
        edge_weights_[k] = std::max(edge_weights_[k], value * value * weight);
      edge_weights_[q] = std::max(weight, T(1));
      tableau_.pivot(i, q);
    }
    return LpStatus::Unsettled;
  }

  Vector<T> edge_weights_;
  std::vector<int> suspects_;  // the rows that may be violated
  std::vector<char> is_suspect_;
  std::uint32_t shuffle_ = 0;
};

BILEVEL_PRECOMPILED(class SimplexLp<double>);

}  // namespace bilevel::detail

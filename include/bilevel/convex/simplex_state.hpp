#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "bilevel/convex/tableau.hpp"
#include "bilevel/core/monitor.hpp"

namespace bilevel::detail {

enum class LpStatus : std::uint8_t {
  Solved,
  CutOff,  ///< No feasible point has a value below the cutoff.
  Infeasible,
  Unbounded,
  Unsettled,  ///< The deadline, the limit on work or rounding stopped it.
};

/// A basis and a point, to come back to.
template <Real T>
struct Basis {
  std::vector<int> nonbasics;
  Vector<T> values;
};

/// What the simplex methods share: a point v = (u, A u), its bounds and cost, and a tableau. Bounds
/// may be infinite or equal, and rows dependent. Tolerances are absolute, so the rows, the bounds
/// and the cost should have entries of about 1.
template <Real T>
class SimplexState {
 public:
  /// A bound counts as met within this, and a reduced cost as zero.
  static constexpr T tolerance = std::same_as<T, float> ? T(2e-5) : T(1e-9);

  Vector<T> lower, upper;  ///< Of v. They may change between solves.
  /// Rounding in the tableau is checked after a solve once it has had this many pivots.
  Index trusted_pivots = 1;
  /// A solve is given up once `work()` passes this.
  Index work_limit = std::numeric_limits<Index>::max();

  [[nodiscard]] const Vector<T>& values() const { return values_; }
  /// Of the last solve.
  [[nodiscard]] Index pivots() const { return pivots_; }
  /// Of all solves, in scalar operations, roughly.
  [[nodiscard]] Index work() const { return tableau_.work(); }
  void add_work(Index work) const { tableau_.work() += work; }

  /// A tableau that would fill more tiles than this turns to a factor of its basis.
  void limit_tiles(Index most) { tableau_.most_tiles = most; }
  [[nodiscard]] bool is_factored() const { return tableau_.is_factored(); }

  void save(Basis<T>& basis) const {
    basis.nonbasics.assign(tableau_.nonbasics().begin(), tableau_.nonbasics().end());
    basis.values = values_;
    add_work((n() + m()) / 4);
  }
  void restore(const Basis<T>& basis) {
    tableau_.adopt(basis.nonbasics);
    blas::copy(values_, basis.values);
  }

  /// After Solved: the rate at which the objective rises with a variable. Zero if it is basic.
  [[nodiscard]] T reduced_cost(Index j) const {
    const Index q = tableau_.place(j);
    return q < n() ? tableau_.reduced_costs[q] : 0;
  }

  /// That rate if the variable has room to move against it, which rounding alone leaves.
  [[nodiscard]] T free_slope(Index j) const {
    return room(j, -reduced_cost(j)) > 0 ? reduced_cost(j) : 0;
  }

  /// After Unbounded: a direction of v in which the objective falls, and no bound is ever reached.
  [[nodiscard]] const Vector<T>& direction() const { return direction_; }

 protected:
  static constexpr T least_pivot = Tableau<T>::least_pivot;

  [[nodiscard]] Index n() const { return tableau_.columns(); }
  [[nodiscard]] Index m() const { return tableau_.rows(); }

  /// The bound that variable j meets if it moves with the sign of `rate`, and how far off it is.
  [[nodiscard]] T bound(Index j, T rate) const { return rate > 0 ? upper[j] : lower[j]; }
  [[nodiscard]] T room(Index j, T rate) const {
    return rate > 0 ? upper[j] - values_[j] : values_[j] - lower[j];
  }

  [[nodiscard]] bool may_go_on() const {
    return pivots_ < 200 + 40 * (n() + m()) && work() < work_limit &&
           (pivots_ % 32 != 31 || !deadline_.passed());
  }

  void move(Index q, T change) {
    if (change == 0) return;
    values_[tableau_.nonbasic(q)] += change;
    for (const auto& [i, value] : tableau_.column(q)) values_[tableau_.basic(i)] += change * value;
  }

  /// The direction of v as the variable of column q moves with `sign`.
  void follow_column(Index q, T sign) {
    blas::fill(direction_, 0);
    direction_[tableau_.nonbasic(q)] = sign;
    for (const auto& [i, value] : tableau_.column(q)) direction_[tableau_.basic(i)] = sign * value;
  }

  /// Harris's test: the largest rate among the variables that stop a step about first, which
  /// shortens `length`; else -1. `for_each(visit)` calls `visit(variable, rate)` for those that
  /// move.
  template <class ForEach>
  Index blocking_variable(const ForEach& for_each, T& length) {
    T limit = infinity<T>;
    choices_.clear();
    for_each([&](Index j, T rate) {
      const T size = std::abs(rate), space = room(j, rate);
      if (size <= least_pivot || !(space < limit * size)) return;
      limit = std::min(limit, std::max(space + tolerance, T(0)) / size);
      choices_.push_back({j, size, std::max(space, T(0))});
    });
    if (!(length > limit)) return -1;
    const Choice* found = nullptr;
    for (const Choice& choice : choices_) {
      if (choice.space / choice.size <= limit && (found == nullptr || choice.size > found->size))
        found = &choice;
    }
    length = found->space / found->size;
    return found->index;
  }

  struct Choice {
    Index index;
    T size, space;
  };

  Tableau<T> tableau_;
  Vector<T> values_, direction_;
  std::vector<Choice> choices_;
  Deadline deadline_;
  Index pivots_ = 0;
};

}  // namespace bilevel::detail

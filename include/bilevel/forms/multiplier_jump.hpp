#pragma once

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "bilevel/convex/simplex_lp.hpp"
#include "bilevel/forms/sparse_kkt.hpp"

namespace bilevel::detail {

/// A bound or row of the follower that is active at a stationary point of one piece.
template <Real T>
struct Support {
  Index entry;  ///< In a SparseKkt: the variable that is at its bound, or the row's multiplier.
  T sign;       ///< -1 at an upper bound.
  T force;      ///< Its multiplier, over the natural size.
  T gain;       ///< How fast F falls as it opens, by the piece's duals; zero if F does not.
};

enum class Jump : std::uint8_t { NoDescent, Releases, Unknown };

/// Where x moves dependent rows, the follower's multipliers can jump to ones that release a
/// support, and F may fall on their piece. A sparse linear program in the multipliers' change looks
/// for such a jump among the supports that hold F up. If there is none, the duals of one piece show
/// that F falls on no other.
template <Real T>
class MultiplierJump {
 public:
  /// The model and w must outlive it. A force up to `slight` counts as none.
  MultiplierJump(SparseKkt<T>& model, const Vector<T>& w, T slight)
      : model_(model),
        w_(w),
        first_(model.primal_size()),
        count_(model.last_pair - first_),
        slight_(slight) {}

  /// If not, y keeps every support that any of its multipliers press.
  [[nodiscard]] bool x_moves_rows() const {
    bool moves = false;
    model_.for_normals(
        w_, [&](Index /*k*/, Index j, T value) { moves |= j < model_.first_pair && value != 0; });
    return moves;
  }

  Jump search(std::vector<Support<T>> supports, const Deadline& deadline) {
    load(supports);
    const bool unique = is_single_point(supports, deadline);
    std::erase_if(supports, [](const Support<T>& s) { return !(s.gain > 0); });
    const auto released = [&](const Support<T>& s) { return releases(s); };
    if (unique) {
      return std::ranges::any_of(supports, released) ? Jump::Releases : Jump::NoDescent;
    }
    // A vertex releases many at once. Only if it releases none is each tried alone.
    LpStatus status = minimise(supports, deadline, infinity<T>, [&](const Support<T>& s) {
      return s.sign * s.gain / std::max(s.force, slight_);
    });
    if (status != LpStatus::Solved || std::ranges::none_of(supports, released))
      status = release_one(supports, deadline);
    if (status == LpStatus::Solved) return Jump::Releases;
    // Curved rows give other multipliers other duals.
    const bool proved = status == LpStatus::Infeasible && model_.has_flat_constraints();
    return proved ? Jump::NoDescent : Jump::Unknown;
  }

  /// After Releases: whether the jump leaves a support no force, and the change of multiplier w[k].
  [[nodiscard]] bool releases(const Support<T>& s) const {
    return s.force + s.sign * lp_.values()[variable(s.entry)] <= 2 * left_of(s);
  }
  [[nodiscard]] T change(Index k) const { return lp_.values()[variable(k)] * model_.unit[k]; }

 private:
  [[nodiscard]] Index variable(Index entry) const {
    return entry < first_ ? count_ + entry - model_.first_pair : entry - first_;
  }
  /// What the point's errors may leave of a released support's force.
  [[nodiscard]] T left_of(const Support<T>& s) const { return (s.force / 1000 + slight_) / 2; }

  LpStatus minimise(const std::vector<Support<T>>& supports, const Deadline& deadline, T cutoff,
                    const auto& weight) {
    Vector<T> cost = Vector<T>::Zero(lp_.lower.size());
    for (const Support<T>& s : supports) cost[variable(s.entry)] = weight(s);
    blas::scale(cost, 1 / positive_or_one(max_abs(cost)), cost);
    lp_.set_cost(cost);
    return lp_.solve(cutoff, deadline);
  }

  /// Whether a generic sum of the forces can neither rise nor fall.
  bool is_single_point(const std::vector<Support<T>>& supports, const Deadline& deadline) {
    for (const double side : {1, -1}) {
      Random random(1);
      const auto weight = [&](const Support<T>&) { return T(side * random.uniform(-1, 1)); };
      if (minimise(supports, deadline, -100 * SimplexLp<T>::tolerance, weight) != LpStatus::CutOff)
        return false;
    }
    return true;
  }

  /// Infeasible if none can be released.
  LpStatus release_one(const std::vector<Support<T>>& supports, const Deadline& deadline) {
    lp_.set_cost(Vector<T>());
    LpStatus status = LpStatus::Infeasible;
    for (const Support<T>& s : supports) {
      T& bound = (s.sign > 0 ? lp_.upper : lp_.lower)[variable(s.entry)];
      const T open = std::exchange(bound, s.sign * (left_of(s) - s.force));
      status = lp_.solve(infinity<T>, deadline);
      bound = open;
      if (status != LpStatus::Infeasible) break;
    }
    return status;
  }

  /// Its variables are the changes of the rows' multipliers, and its rows those of f's slopes in y.
  void load(const std::vector<Support<T>>& supports) {
    const Index ny = first_ - model_.first_pair;
    lp_.lower = lp_.upper = Vector<T>::Zero(count_ + ny);
    for (Index k = model_.first_pair; k < model_.last_pair; ++k) {
      if (k < first_ ? !model_.is_fixed(k) : std::isfinite(model_.lower[k])) continue;
      lp_.lower[variable(k)] = -infinity<T>;
      lp_.upper[variable(k)] = infinity<T>;
    }
    for (const Support<T>& s : supports) {
      lp_.lower[variable(s.entry)] = s.sign > 0 ? -s.force : -infinity<T>;
      lp_.upper[variable(s.entry)] = s.sign > 0 ? infinity<T> : s.force;
    }
    lp_.work_limit = thresholds.tangent_work;
    lp_.trusted_pivots = 100;
    lp_.limit_tiles(thresholds.stored_tiles);
    lp_.load(assemble<T>(ny, count_, [&](const auto& add) {
      model_.for_normals(w_, [&](Index k, Index j, T value) {
        if (j >= model_.first_pair && lp_.lower[k - first_] < lp_.upper[k - first_])
          add(j - model_.first_pair, k - first_, value * model_.unit[k] / model_.row_unit[j]);
      });
    }));
  }

  SparseKkt<T>& model_;
  const Vector<T>& w_;
  Index first_, count_;  // of the multipliers in w
  T slight_;
  SimplexLp<T> lp_;
};

}  // namespace bilevel::detail

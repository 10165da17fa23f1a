#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <utility>

#include "bilevel/core/thresholds.hpp"
#include "bilevel/forms/brittleness.hpp"
#include "bilevel/forms/gap_alternation.hpp"
#include "bilevel/forms/neighbourhoods.hpp"
#include "bilevel/forms/vertex_descent.hpp"

namespace bilevel::detail {

/// The best point of a search, in the variables w of its LinearKkt.
template <Real T>
struct PieceOptimum {
  Vector<T> point{};
  Vector<T> ray{};                ///< Along which F falls without bound, if it does.
  T residual = infinity<T>;       ///< The part of F's gradient that the piece does not hold.
  T lower_bound = -infinity<T>;   ///< If the tree was exhausted, and F is convex.
  bool is_local = false;          ///< A tree has ruled out all the pieces that meet at the point.
  bool is_optimal = false;        ///< The point attains the bound.
  T brittle_value = infinity<T>;  ///< F at a brittle point that was passed over.
};

/// Looks for the best of all the pieces of a LinearKkt. Four kinds of move share the work, and one
/// that gains gets more of it: a branch and bound over all pairs, a random walk of alternations on
/// the duality gap, and small trees on two kinds of neighbourhood of the best point. It counts its
/// work and looks at no clock but the deadline, so its answer repeats.
template <Real T>
class GlobalSearch {
 public:
  /// The LinearKkt must outlive it. `convex` says whether its objective is.
  GlobalSearch(const LinearKkt<T>& kkt, bool convex, const Deadline& deadline)
      : kkt_(kkt),
        convex_(convex),
        r_(kkt, deadline),
        tree_(r_),
        local_(r_),
        alternation_(r_),
        neighbourhoods_(kkt, r_, random_),
        habits_(Vector<T>::Zero(r_.pairs())) {}
  GlobalSearch(const GlobalSearch&) = delete;
  GlobalSearch& operator=(const GlobalSearch&) = delete;
  ~GlobalSearch() = default;

  /// Solves the relaxation with every pair open. Unless that is Solved or Unbounded, it is over.
  LpStatus relax();

  /// Finds first points, among them the follower's reply to `x`. The search then has this share of
  /// the usual effort.
  void begin(ConstRef<T> x, double effort);

  /// Makes a move. False once the search is over.
  bool step();

  [[nodiscard]] bool has_point() const { return best_.exists(); }
  /// The best point so far.
  [[nodiscard]] Vector<T> point() const { return in_own_units(best_.basis.values); }

  /// Goes down the pieces that meet at the best point, and solves the last one free of the search's
  /// rounding. It must have a point. With `sturdy`, a brittle one gives way to another local
  /// solution, if one is found.
  PieceOptimum<T> finish(bool sturdy);

 private:
  enum Move : std::uint8_t { Walk, Tree, Linked, Close };

  static constexpr std::array<double, 4> priorities{4, 2, 1.5, 1};
  static constexpr Index nodes_to_settle = 10, nodes_nearby = 60, nodes_at_end = 2000;
  static constexpr Index sturdy_walks = 100;

  [[nodiscard]] double work() const { return static_cast<double>(r_.lp.work()); }
  [[nodiscard]] T log_uniform(double spread) {
    return static_cast<T>(std::exp(random_.uniform(-spread, spread)));
  }

  [[nodiscard]] Vector<T> in_own_units(const Vector<T>& v) const {
    Vector<T> w(kkt_.size());
    blas::generate(w, [&](Index j) { return v[j] * r_.units()[j]; });
    return w;
  }

  /// How far F may be above the relaxation's, in the best case known.
  [[nodiscard]] T range() const {
    return std::isfinite(best_.value - root_value_)
               ? best_.value - root_value_
               : 1 + std::abs(best_.exists() ? best_.value : 0);
  }

  /// The tree is likely to end within the budget.
  [[nodiscard]] bool expects_proof() const {
    return tree_work_ < tree_.progress() * (budget_ - work()) / 4;
  }

  void grow_local_tree(Incumbent<T>& best, Index nodes) {
    local_.plant();
    local_.grow(best, nodes);
  }

  /// The optimum of the pieces at the end of an alternation becomes the trial point, and perhaps
  /// the best.
  void settle() {
    r_.hold_common_sides(r_.values(), r_.values());
    grow_local_tree(trial_, nodes_to_settle + r_.pairs() / 4);
    if (trial_.value < best_.cutoff()) best_ = trial_;
  }

  void reply_to(ConstRef<T> x) {
    const Index nx = x.size();
    const Vector<T> lower = blas::copy_of(blas::head(r_.lp.lower, nx));
    const Vector<T> upper = blas::copy_of(blas::head(r_.lp.upper, nx));
    for (Index j = 0; j < nx; ++j) r_.lp.lower[j] = r_.lp.upper[j] = x[j] / r_.units()[j];
    blas::fill(alternation_.weights, 100 * range() / root_gap_);
    const bool feasible = alternation_.run(root_, true);
    blas::copy(blas::head(r_.lp.lower, nx), lower);
    blas::copy(blas::head(r_.lp.upper, nx), upper);
    if (!feasible) return;
    // Its piece is only worth solving if nothing better turns up.
    for (Index p = 0; p < r_.pairs(); ++p) {
      if (r_.is_violated(p)) return settle();
    }
    best_.take(r_, LpStatus::Solved);
  }

  /// An alternation with random weights, from the walker's point or at times from the relaxation's.
  /// The walker takes a worse point by Metropolis's rule, and the pairs on which that and the best
  /// point differ get a small tree.
  void walk() {
    const bool first = walks_++ == 0;
    const bool afresh = first || !walker_.exists() || walks_ % 30 == 0;
    r_.open_all();
    if (!afresh) r_.lp.restore(walker_.basis);
    const T level = (first ? T(0.3) : T(0.8) * log_uniform(1.5)) * range() / root_gap_;
    const double spread = first ? 0 : random_.uniform(0.3, 2);
    Vector<T>& weights = alternation_.weights;
    blas::generate(weights,
                   [&](Index p) { return level * log_uniform(spread) * std::exp(habits_[p]); });
    trial_.value = infinity<T>;
    if (!alternation_.run(afresh ? root_ : walker_.basis.values)) return;
    // A pair that needed a large weight starts with a larger one next time.
    blas::generate(habits_, [&](Index p) { return std::log(weights[p]) / 2; });
    const T mean = blas::kernel::sum(habits_.data(), habits_.size()) / static_cast<T>(r_.pairs());
    blas::generate(habits_, [&](Index p) { return habits_[p] - mean; });
    r_.lp.add_work(40 * r_.pairs());
    settle();
    if (!std::isfinite(trial_.value)) return;
    const auto allowance = static_cast<T>(-0.04 * std::log(1 - random_.uniform())) * range();
    if (afresh || trial_.value < walker_.value + allowance) walker_ = trial_;
    if (trial_.cutoff() <= best_.value) return;
    r_.hold_common_sides(best_.basis.values, trial_.basis.values);
    grow_local_tree(best_, nodes_nearby);
  }

  /// The share of the pairs that it opens follows what its tree can exhaust.
  void search_nearby(Move move) {
    double& share = shares_[move == Close];
    const Vector<T>& v = best_.basis.values;
    r_.hold_common_sides(v, v);
    move == Close ? neighbourhoods_.open_close(share, v) : neighbourhoods_.open_linked(share);
    r_.lp.restore(best_.basis);
    grow_local_tree(best_, nodes_nearby);
    share = local_.is_exhausted() ? std::min(share * 1.1, 1.0) : share / 1.15;
  }

  /// Goes down the pieces that meet at a point. True if a tree has ruled them all out.
  bool descend(Incumbent<T>& point) {
    // Where x moves no row, y stays on each row that has a multiplier, whichever they are.
    const bool rows_move = kkt_.model().x_moves_rows();
    bool is_local = false;
    r_.lp.work_limit = r_.lp.work() + thresholds.search_work / (rows_move ? 1 : 6);
    for (T value = infinity<T>; std::isfinite(point.value) && point.value < value;) {
      value = point.value;
      r_.hold_common_sides(point.basis.values, point.basis.values);
      for (Index p = 0; rows_move && p < r_.pairs(); ++p) {
        if (r_.held(p) == Held::Slack) r_.hold(p, Held::Neither);
      }
      r_.lp.restore(point.basis);
      grow_local_tree(point, nodes_at_end);
      is_local = local_.is_exhausted();
    }
    if (is_local || !rows_move) return is_local;
    r_.lp.work_limit = r_.lp.work() + 4 * thresholds.search_work;
    descend_from_vertex(r_, random_, point);
    return false;
  }

  /// Replaces a brittle best point by the best sturdy local solution of a further walk.
  void prefer_sturdy(PieceOptimum<T>& found) {
    Brittleness<T> brittleness(kkt_, r_);
    r_.lp.work_limit = r_.lp.work() + thresholds.search_work;
    // A walk prices the relaxation's gap, and has nowhere to go without one.
    if (!std::isfinite(best_.value) || !(root_gap_ > 0) || !brittleness.holds_at(best_)) return;
    Incumbent<T> chosen = best_;
    const T brittle_value = best_.value;
    bool is_sturdy = false;
    const Index end = r_.lp.work_limit;
    for (Index k = 0; k < (is_sturdy ? 1 : 3) * sturdy_walks && r_.lp.work() < end; ++k) {
      const T before = best_.value;
      walk();
      if (best_.value < before) trial_ = best_;
      if (!std::isfinite(trial_.value) || (is_sturdy && trial_.value >= chosen.value)) continue;
      const bool is_local = descend(trial_);
      if (std::isinf(trial_.value) || brittleness.holds_at(trial_)) continue;
      chosen = walker_ = trial_;
      is_sturdy = true;
      found.is_local = is_local;
    }
    if (brittle_value < chosen.cutoff()) {
      found.is_optimal = false;
      found.brittle_value = r_.own_value(brittle_value);
    }
    if (std::isfinite(best_.value)) best_ = std::move(chosen);
  }

  const LinearKkt<T>& kkt_;
  bool convex_;
  KktRelaxation<T> r_;
  Random random_;
  PairTree<T> tree_, local_;
  GapAlternation<T> alternation_;
  Neighbourhoods<T> neighbourhoods_;
  Incumbent<T> best_, walker_, trial_;
  Vector<T> root_, habits_;
  T root_value_ = -infinity<T>, root_gap_ = 0;
  std::array<double, 4> charges_{};
  std::array<double, 2> shares_{0.2, 0.2};
  double budget_ = 0, patience_ = 0, tree_work_ = 0, work_at_gain_ = 0;
  Index walks_ = 0, idle_moves_ = 0;
  bool over_ = false;
};

template <Real T>
LpStatus GlobalSearch<T>::relax() {
  r_.lp.work_limit = thresholds.first_piece_work;
  const LpStatus status = r_.solve();
  root_ = r_.values();
  if (status == LpStatus::Solved) root_value_ = r_.lp.objective();
  for (Index p = 0; p < r_.pairs(); ++p) root_gap_ += r_.product(p);
  return status;
}

template <Real T>
void GlobalSearch<T>::begin(ConstRef<T> x, double effort) {
  tree_.plant();
  if (over_ = tree_.grow(best_, 1); over_) return;
  r_.open_all();
  reply_to(x);
  const double before = work();
  if (best_.exists()) r_.lp.work_limit = std::max(16 * r_.lp.work(), thresholds.search_work);
  if (effort >= 0.1 || !best_.exists()) walk();
  charges_[Walk] = (work() - before) / priorities[Walk];
  work_at_gain_ = work();
  budget_ = std::max(effort * static_cast<double>(thresholds.search_work), work());
  patience_ = effort * (50 + 2 * static_cast<double>(r_.pairs()));
}

template <Real T>
bool GlobalSearch<T>::step() {
  if (over_ || r_.is_spent() || best_.value == -infinity<T>) return false;
  // Without a point it goes on for longer.
  const double budget = best_.exists() ? budget_ : 4 * budget_;
  const bool stalled =
      best_.exists() && static_cast<double>(idle_moves_) > patience_ && work() > 8 * work_at_gain_;
  if (work() >= budget || (stalled && !expects_proof())) return false;
  r_.lp.work_limit = static_cast<Index>(budget);

  const auto cheapest =
      std::min_element(charges_.begin(), charges_.end() - (best_.exists() ? 0 : 2));
  const Move move = stalled ? Tree : static_cast<Move>(cheapest - charges_.begin());
  const double before = work();
  const T to_beat = best_.cutoff();
  if (move == Walk) {
    walk();
  } else if (move == Tree) {
    tree_.resume();
    const bool ended = tree_.grow(best_, std::numeric_limits<Index>::max(), r_.lp.work() * 17 / 16);
    tree_work_ += work() - before;
    over_ = ended && convex_ && tree_.is_exhausted();
    if (ended) charges_[Tree] = tree_work_ = infinity<double>;
  } else {
    search_nearby(move);
  }
  charges_[move] +=
      (work() - before) / priorities[move] / (move == Tree && expects_proof() ? 4 : 1);
  ++idle_moves_;
  if (best_.value < to_beat) {
    charges_[move] *= 0.6;
    work_at_gain_ = work();
    idle_moves_ = 0;
    walker_ = best_;
  }
  return !over_;
}

template <Real T>
PieceOptimum<T> GlobalSearch<T>::finish(bool sturdy) {
  PieceOptimum<T> found{.is_local = over_ || descend(best_),
                        .is_optimal = convex_ && tree_.is_exhausted()};
  const T bound = found.is_optimal ? best_.cutoff() : -infinity<T>;
  if (sturdy) prefer_sturdy(found);
  if (best_.value == -infinity<T>) return {.point = point(), .ray = in_own_units(best_.ray)};
  r_.lift_limits();
  r_.open_all();
  for (Index p = 0; p < r_.pairs(); ++p) r_.hold(p, at(best_.piece, p));
  r_.lp.restart(best_.basis);
  if (r_.solve() != LpStatus::Solved) return {.point = point()};

  Vector<T> slope(r_.units().size());
  blas::generate(slope,
                 [&](Index k) { return r_.lp.free_slope(k) * r_.unit_of_f() / r_.units()[k]; });
  for_entries(kkt_.rows,
              [&](Index i, Index j, T value) { slope[j] += value * slope[kkt_.size() + i]; });
  best_.value = r_.lp.objective();
  found.point = in_own_units(r_.values());
  found.residual = max_abs(blas::head(slope, kkt_.size()));
  found.lower_bound = r_.own_value(std::min(bound, best_.cutoff()));
  return found;
}

BILEVEL_PRECOMPILED(class GlobalSearch<double>);

}  // namespace bilevel::detail

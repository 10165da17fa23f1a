#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "bilevel/convex/lp_units.hpp"
#include "bilevel/convex/simplex_qp.hpp"
#include "bilevel/core/thresholds.hpp"
#include "bilevel/forms/linear_kkt.hpp"

namespace bilevel::detail {

/// Which of a pair's two is held at zero.
enum class Held : std::uint8_t { Neither, Slack, Multiplier };

constexpr Held other(Held held) { return held == Held::Slack ? Held::Multiplier : Held::Slack; }

/// A LinearKkt in units that suit the simplex method, with each pair held on one side or left open.
/// With all of them held it is a piece of the feasible set. Values of F are in its own unit too.
template <Real T>
class KktRelaxation {
 public:
  /// A slack or multiplier up to this counts as zero.
  static constexpr T zero = 4 * SimplexQp<T>::tolerance;

  KktRelaxation(const LinearKkt<T>& kkt, const Deadline& deadline);

  SimplexQp<T> lp;

  [[nodiscard]] Index pairs() const { return std::ssize(pairs_); }
  [[nodiscard]] Held held(Index p) const { return at(held_, p); }

  void hold(Index p, Held side) {
    if (held(p) != Held::Neither) far_bound(gap(p, held(p))) = at(released_, p);
    at(held_, p) = side;
    if (side != Held::Neither)
      at(released_, p) = std::exchange(far_bound(gap(p, side)), gap(p, side).bound);
  }
  void open_all() {
    for (Index p = 0; p < pairs(); ++p) hold(p, Held::Neither);
  }

  /// After Unbounded, the point that the other members describe lies far along the ray.
  LpStatus solve(T cutoff = infinity<T>) {
    const LpStatus status = lp.solve(cutoff, deadline_);
    on_ray_ = status == LpStatus::Unbounded;
    if (on_ray_) {
      ray_end_ = lp.values();
      blas::add(ray_end_, 100 * extent(ray_end_) / max_abs(lp.direction()), lp.direction());
    }
    lp.add_work(3 * pairs());
    return status;
  }

  /// From now on a solve takes all the work and time that it needs.
  void lift_limits() {
    lp.work_limit = std::numeric_limits<Index>::max();
    deadline_ = {};
  }
  [[nodiscard]] bool is_spent() const { return lp.work() >= lp.work_limit || deadline_.passed(); }

  [[nodiscard]] const Vector<T>& values() const { return on_ray_ ? ray_end_ : lp.values(); }
  [[nodiscard]] T size_of(Index p, Held side, const Vector<T>& v) const {
    return gap(p, side).at(v);
  }
  [[nodiscard]] T slack(Index p) const { return at(pairs_, p).slack.at(values()); }
  [[nodiscard]] T multiplier(Index p) const { return at(pairs_, p).multiplier.at(values()); }
  [[nodiscard]] bool is_violated(Index p) const { return std::min(slack(p), multiplier(p)) > zero; }
  /// Its share of the follower's duality gap.
  [[nodiscard]] T product(Index p) const { return weights_[p] * slack(p) * multiplier(p); }
  [[nodiscard]] Held nearer_side(Index p) const {
    return held(p) != Held::Neither    ? held(p)
           : multiplier(p) <= slack(p) ? Held::Multiplier
                                       : Held::Slack;
  }

  /// After Solved: the least that the objective rises by, if it is convex, once that side is held.
  [[nodiscard]] T least_rise(Index p, Held side) {
    return lp.least_rise(gap(p, side).variable, gap(p, side).bound);
  }

  /// After Solved: the rate at which the objective changes as the pair's slack leaves zero.
  [[nodiscard]] T slope_in_slack(Index p) const {
    const BoundGap<T>& slack = gap(p, Held::Slack);
    return slack.sign * lp.reduced_cost(slack.variable);
  }

  /// Adds prices on the pairs' slacks and multipliers to F. Those that are each other's values make
  /// up the duality gap.
  void set_prices(const Vector<T>& on_slacks, const Vector<T>& on_multipliers) {
    priced_ = cost_;
    for (Index p = 0; p < pairs(); ++p) {
      const auto& [slack, multiplier] = at(pairs_, p);
      priced_[slack.variable] += slack.sign * weights_[p] * on_slacks[p];
      priced_[multiplier.variable] += multiplier.sign * weights_[p] * on_multipliers[p];
    }
    if (const T largest = max_abs(priced_); lp.is_linear() && largest > 1)
      blas::scale(priced_, 1 / largest, priced_);
    lp.set_cost(priced_);
    lp.add_work(4 * pairs());
  }
  void clear_prices() { lp.set_cost(cost_); }

  /// Holds each pair on the side that is zero at both points, and opens it if neither or both are.
  void hold_common_sides(const Vector<T>& a, const Vector<T>& b) {
    for (Index p = 0; p < pairs(); ++p) {
      const auto is_zero = [&](Held side) {
        return std::max(size_of(p, side, a), size_of(p, side, b)) <= zero;
      };
      const bool tight = is_zero(Held::Slack), idle = is_zero(Held::Multiplier);
      hold(p, tight == idle ? Held::Neither : tight ? Held::Slack : Held::Multiplier);
    }
    lp.add_work(10 * pairs());
  }

  /// Conversions to the units of the LinearKkt.
  [[nodiscard]] T own_value(T value) const { return constant_ + unit_of_f_ * value; }
  [[nodiscard]] const Vector<T>& units() const { return units_; }
  [[nodiscard]] T unit_of_f() const { return unit_of_f_; }

 private:
  [[nodiscard]] const BoundGap<T>& gap(Index p, Held side) const {
    return side == Held::Slack ? at(pairs_, p).slack : at(pairs_, p).multiplier;
  }
  T& far_bound(const BoundGap<T>& gap) {
    return (gap.sign > 0 ? lp.upper : lp.lower)[gap.variable];
  }

  Vector<T> units_, cost_, priced_, weights_, ray_end_;
  T constant_, unit_of_f_ = 0;
  std::vector<ComplementaryPair<T>> pairs_;
  std::vector<Held> held_;
  std::vector<T> released_;  // the bound that holding a pair has replaced
  Deadline deadline_;
  bool on_ray_ = false;
};

template <Real T>
KktRelaxation<T>::KktRelaxation(const LinearKkt<T>& kkt, const Deadline& deadline)
    : units_(lp_units(kkt.rows, kkt.lower, kkt.upper)),
      cost_(Vector<T>::Zero(units_.size())),
      weights_(std::ssize(kkt.pairs)),
      constant_(kkt.constant),
      pairs_(kkt.pairs),
      held_(pairs_.size(), Held::Neither),
      released_(pairs_.size()),
      deadline_(deadline) {
  SparseRows<T> rows = kkt.rows, hessian = kkt.hessian;
  for_entries(rows,
              [&](Index i, Index j, T& value) { value *= units_[j] / units_[kkt.size() + i]; });
  for_entries(hessian, [&](Index i, Index j, T& value) {
    value *= units_[i] * units_[j];
    unit_of_f_ = std::max(unit_of_f_, std::abs(value));
  });
  for (Index j = 0; j < kkt.size(); ++j) cost_[j] = kkt.cost[j] * units_[j];
  unit_of_f_ = std::max(unit_of_f_, max_abs(cost_));
  if (unit_of_f_ == 0) unit_of_f_ = 1;
  blas::scale(cost_, 1 / unit_of_f_, cost_);
  for_entries(hessian, [&](Index /*i*/, Index /*j*/, T& value) { value /= unit_of_f_; });

  for (Index p = 0; p < pairs(); ++p) {
    auto& [slack, multiplier] = at(pairs_, p);
    slack.bound /= units_[slack.variable];
    multiplier.bound /= units_[multiplier.variable];
    weights_[p] = units_[slack.variable] * units_[multiplier.variable];
  }
  if (pairs() > 0) blas::scale(weights_, 1 / max_abs(weights_), weights_);
  lp.lower = kkt.lower;
  lp.upper = kkt.upper;
  for (Vector<T>* bounds : {&lp.lower, &lp.upper})
    blas::generate(*bounds, [&](Index k) { return (*bounds)[k] / units_[k]; });
  lp.trusted_pivots = std::same_as<T, float> ? 1 : 100 + units_.size() / 8;
  lp.load(std::move(rows), std::move(hessian));
  if (lp.is_linear()) lp.limit_tiles(thresholds.stored_tiles);
  clear_prices();
}

}  // namespace bilevel::detail

#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "bilevel/certificate/examination.hpp"

namespace bilevel::detail {

/// Looks for what first derivatives cannot show: a maximum, a saddle, an inflection, a slow slope
/// or a plateau that ends in a descent. It kicks the point, and lets a few steps of descent settle
/// it. At a strict minimum it comes back. Whatever part of the kick remains lies along the least
/// curvature, and is followed at growing distances. Only F after a lower-level solve counts.
template <Real T>
class NearbySearch : private Watcher {
 public:
  /// A gain counts from this `share` of the tolerance.
  explicit NearbySearch(const Examination<T>& examination, T share = 1)
      : e_(examination),
        o_(examination.oracle),
        centre_(examination.solution.point),
        value_(examination.solution.upper_value),
        certifier_(examination.certifier.until(deadline())),
        last_evaluation_(o_.work() + std::max(thresholds.nearby_work(o_.size(), o_.work()),
                                              examination.was_refuted
                                                  ? thresholds.nearby_work(o_.size(), 0)
                                                  : 0)) {
    const Verdict<T>& at = e_.solution;
    // By values F is only known beside its typical change, which a stiff term can make huge.
    const T scale = at.by_values ? std::min(at.upper_scale * extent(o_.xy(centre_)),
                                            (1 + std::abs(value_)) / std::sqrt(e_.tolerance) / 10)
                                 : at.local_scale;
    least_gain_ = share * e_.tolerance * scale + 64 * machine_epsilon<T> * std::abs(value_);
    least_gain_ = std::max(least_gain_, at.horizon_gain);
    best_value_ = value_ - least_gain_;
  }

  /// Ends with the search's budget.
  [[nodiscard]] Deadline deadline() { return e_.deadline.watched_by(this); }
  [[nodiscard]] T least_gain() const { return least_gain_; }
  /// The slope that would just gain over the length of a kick, over F's typical one.
  [[nodiscard]] T telling_slope() const {
    return least_gain_ / (kick * (1 + max_abs(o_.xy(centre_)))) / e_.solution.upper_scale;
  }
  [[nodiscard]] Index work_left() const { return last_evaluation_ - o_.work(); }
  /// Gives the search this many evaluations from now on.
  void allow(Index work) { last_evaluation_ = o_.work() + work; }
  [[nodiscard]] bool is_over() { return best_.size() > 0 || stops(); }

  /// The point, moved at random. An entry that its set would hold moves the other way.
  [[nodiscard]] Vector<T> kicked(std::uint64_t seed, T side) const {
    Random random(seed);
    Vector<T> move(primal_size(o_));
    fill_direction<T>(random, move);
    blas::generate(move, [&](Index j) {
      return side * kick * (1 + std::abs(centre_[j])) * (move[j] + std::copysign(T(1), move[j])) /
             2;
    });
    const Vector<T> held = moved(move, 1);
    blas::generate(move, [&](Index j) { return held[j] == centre_[j] ? -move[j] : move[j]; });
    return moved(move, 1);
  }

  /// Moves a point to a lower-level solution, and gives F there; NaN if that is not feasible.
  T value_at(Vector<T>& point) {
    if (stops() || certifier_.resolve(point) != ConvexStatus::Solved) return not_a_number<T>;
    const T value = o_.upper_value(point);
    if (value < best_value_) {
      const Verdict<T> verdict = e_.certifier.judge({point});
      if (!verdict.feasible()) return not_a_number<T>;
      if (!(verdict.upper_value < best_value_)) return verdict.upper_value;
      best_ = verdict.point;
      return best_value_ = verdict.upper_value;
    }
    return o_.upper_row_count == 0 || certifier_.upper_violation(point) <= e_.tolerance
               ? value
               : not_a_number<T>;
  }

  [[nodiscard]] bool remains(const Vector<T>& settled) const {
    const Index size = primal_size(o_);
    return all_finite(settled) &&
           relative_distance<T>(blas::head(centre_, size), blas::head(settled, size)) > kick / 50;
  }

  /// Follows what is left of a kick, and on a plateau each entry of x that takes part in it.
  void follow_remainder(const Vector<T>& settled) {
    if (!remains(settled)) return;
    if (Vector<T> there = settled; o_.upper_value(there) < best_value_) value_at(there);
    Vector<T> direction(primal_size(o_));
    T length = 0;
    const auto share = [&](Index j) { return std::abs(direction[j]) / (1 + std::abs(centre_[j])); };
    for (Index j = 0; j < direction.size(); ++j) {
      direction[j] = settled[j] - centre_[j];
      length = std::max(length, share(j));
    }

    // What has all but come back would only add its curvature.
    blas::generate(direction,
                   [&](Index j) { return share(j) > length / 50 ? direction[j] / length : 0; });
    follow_both_ways(direction);

    std::vector<Index> entries(static_cast<std::size_t>(o_.nx));
    std::iota(entries.begin(), entries.end(), Index{0});
    std::erase_if(entries, [&](Index j) { return share(j) < T(0.2); });
    if (entries.size() < 2) return;
    Vector<T> part = Vector<T>::Zero(direction.size());
    for (const Index j : entries) part[j] = 1 + std::abs(centre_[j]);
    follow_both_ways(part);
    entries.resize(std::min<std::size_t>(entries.size(), most_entries));
    for (const Index j : entries) follow_entry(j);
  }

  void follow_entry(Index j) {
    if (is_over()) return;
    Vector<T> direction = Vector<T>::Zero(primal_size(o_));
    direction[j] = 1 + std::abs(centre_[j]);
    follow_both_ways(std::move(direction));
  }

  /// Follows the direction of least curvature where that is known. Each side has a budget of its
  /// own, and at a strict minimum takes one solve.
  void follow_softest(Vector<T> direction) {
    const Index share = std::max({work_left(), o_.work() / 4, thresholds.softest_work});
    T length = 0;
    for (Index j = 0; j < direction.size(); ++j)
      length = std::max(length, std::abs(direction[j]) / (1 + std::abs(centre_[j])));
    blas::scale(direction, 1 / positive_or_one(length), direction);
    follow_both_ways(std::move(direction), share);
  }

  Finding<T> finding() {
    e_.evidence.nearby = Proof::Searched;
    return {.better = std::move(best_)};
  }

 private:
  static constexpr T kick = std::same_as<T, float> ? T(4e-2) : T(1e-2);
  static constexpr std::size_t most_entries = 32;

  /// A gain is followed to its end, whatever the budget.
  bool stops() override { return (best_.size() == 0 && work_left() < 0) || e_.deadline.passed(); }

  [[nodiscard]] Vector<T> moved(const Vector<T>& direction, T distance) const {
    Vector<T> point = centre_;
    blas::add(blas::head(point, direction.size()), distance, direction);
    for (const Block block : primal_blocks(o_)) o_.project(block, o_.part(point, block));
    return point;
  }

  /// A positive `share` gives each side that many evaluations of its own.
  void follow_both_ways(Vector<T> direction, Index share = 0) {
    for (int side = 0; side < 2; ++side) {
      if (share > 0) allow(share);
      if (is_over()) return;
      follow(direction);
      blas::scale(direction, -1, direction);
    }
  }

  /// Goes on for as long as F does not rise. A plateau's end may hold a narrow dip, which bisection
  /// looks for.
  void follow(const Vector<T>& direction) {
    T still = 0;  // the furthest distance at which neither F nor y has changed
    T changed = 0;
    Vector<T> last = centre_;
    const auto look = [&](T distance) {
      Vector<T> point = moved(direction, distance);
      const T value = value_at(point);
      const bool is_still = std::abs(value - value_) <= least_gain_ &&
                            relative_distance<T>(o_.y(centre_), o_.y(point)) < kick / 10;
      if (is_still && (changed == 0 || distance < changed)) still = distance;
      if (!is_still && (changed == 0 || distance < changed)) changed = distance;
      const T advance = relative_distance<T>(o_.xy(last), o_.xy(point));
      last.swap(point);
      return advance > kick / 100 ? value : not_a_number<T>;
    };
    for (T distance = kick; distance < (best_.size() > 0 ? T(1e8) : 200);
         distance *= distance < T(0.1) ? 4 : 2) {
      const T to_beat = best_.size() == 0 ? value_ + 10 * least_gain_
                                          : best_value_ - (distance < 200 ? 0 : least_gain_);
      const T value = look(distance);
      if (!(value <= to_beat)) break;
      e_.evidence.flat |= distance > kick && std::abs(value - value_) <= least_gain_;
    }
    for (int k = 0; k < 8 && still > kick && changed > still && !is_over(); ++k)
      look((still + changed) / 2);
  }

  const Examination<T>& e_;
  const Oracle<T>& o_;
  const Vector<T>& centre_;
  T value_;
  Certifier<T> certifier_;
  Index last_evaluation_;
  T least_gain_ = 0, best_value_ = 0;
  Vector<T> best_;
};

}  // namespace bilevel::detail

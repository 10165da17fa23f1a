#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "bilevel/convex/space_dilation.hpp"
#include "bilevel/driver/run.hpp"
#include "bilevel/forms/tracker.hpp"

namespace bilevel::detail {

/// What a gain in F is measured against, after F has fallen by `fall` to `value`: its own size, or
/// its change over the point's size if an offset makes that less. No unit of x or y affects it.
template <Real T>
T value_scale(const Oracle<T>& o, const Vector<T>& point, T value, T fall) {
  Vector<T> slope(o.size());
  o.upper_gradient(point, slope);
  const T change = blas::norm(o.x(slope)) * blas::norm(o.x(point)) +
                   blas::norm(o.y(slope)) * blas::norm(o.y(point));
  const T scale =
      std::min(std::abs(value) + default_tolerance<T> * std::abs(fall), std::abs(fall) + change);
  return std::max({scale, 16 * machine_epsilon<T> / default_tolerance<T> * std::abs(value),
                   std::numeric_limits<T>::min() / machine_epsilon<T>});
}

/// Offers a point at which F has settled. Its reply is exact, so the search of nearby x may ask for
/// as slight a gain as on a smooth problem.
template <Real T>
bool offer_by_values(Run<T>& run, const Vector<T>& point, T fall) {
  if (run.interruption()) return run.offer({point});
  Verdict<T> verdict = run.certifier(run.tolerance()).judge({point, fall, true});
  verdict.by_values = false;
  return run.keep(std::move(verdict));
}

/// The descent in x for an F(x, y*(x)) with kinks: rounds of Shor's method from the best x, until
/// one that begins with a long step and one with a short step both gain nothing. The upper rows are
/// exact penalties, whose prices rise until they hold.
template <Real T>
class KinkDescent {
 public:
  KinkDescent(Run<T>& run, Tracker<T>& tracker) : run_(run), o_(run.oracle()), tracker_(tracker) {
    tracker.deadline = run.deadline();
  }

  void go(const Vector<T>& from) {
    best_ = from;
    if (tracker_.prices.size() != o_.upper_row_count) {
      const ProblemScales<T> scales = estimate_scales(o_, from);
      tracker_.prices = scales.upper_rows;
      blas::generate(tracker_.prices,
                     [&](Index i) { return 10 * scales.upper / tracker_.prices[i]; });
    }
    for (int raises = 0; raises < 6; ++raises) {
      const T fall = settle();
      if (offer_by_values(run_, best_, fall) || run_.interruption() ||
          o_.nz + o_.upper_row_count == 0)
        return;
      if (run_.last().feasible() && !ran_away_) return;
      if (ran_away_) best_ = from;
      blas::scale(tracker_.prices, 30, tracker_.prices);
      tracker_.severity *= 30;
    }
  }

 private:
  /// Returns the last rounds' gain over F's scale, or infinity.
  T settle() {
    least_ = infinity<T>;
    ran_away_ = false;
    const auto slope = [&](const Vector<T>& x, Vector<T>& out) { return visit(x, out); };
    T level = infinity<T>;  // the least value, when it last fell by more than its noise
    Index idle = 0;
    const auto is_level = [&] { return idle > 20 + 15 * o_.nx; };
    const auto stops = [&] {
      if (round_least_ < level - run_.tolerance() / 20 * size_) {
        level = round_least_;
        idle = 0;
      }
      ++idle;
      run_.show(best_, 0, infinity<T>);
      return run_.interruption() || run_.monitor().limit(++run_.stage_iterations) || is_level();
    };
    T quiet_fall = infinity<T>;
    for (int round = 0; round < 40; ++round) {
      const T before = least_;
      force_ = 0;
      level = round_least_ = infinity<T>;
      Vector<T> x = blas::copy_of(o_.x(best_));
      const T first = round == 0               ? T(0.1)
                      : std::isinf(quiet_fall) ? T(0.02)
                                               : run_.tolerance() * 30;
      const ConvexStatus status = solver_.minimise(slope, first, run_.tolerance() / 300, stops, x);
      ran_away_ = status == ConvexStatus::Unbounded;
      if (ran_away_ || status == ConvexStatus::NotFinite || run_.interruption() ||
          run_.monitor().limit(run_.stage_iterations))
        break;
      size_ = value_scale(o_, best_, least_, first_value_ - least_);
      // At a kink F may fall to zero, and its slope over the shortest move then bounds the
      // accuracy.
      size_ = std::max(size_, std::min(slope_ * extent(o_.x(best_)), first_value_ - least_) / 100);
      const T fall = (before - least_) / size_;
      if (!(fall <= run_.tolerance() / 2)) {
        quiet_fall = infinity<T>;
      } else if (std::isinf(quiet_fall)) {
        quiet_fall = fall;
      } else {
        // A round that was cut short has met an edge that it cannot follow.
        return status == ConvexStatus::Solved || is_level() || o_.nx == 1 ? quiet_fall + fall
                                                                          : infinity<T>;
      }
    }
    return infinity<T>;
  }

  bool visit(const Vector<T>& x, Vector<T>& out) {
    inside_ = x;
    o_.project(Block::X, inside_);
    const T accuracy = run_.tolerance() / 100 * size_;
    if (std::isnan(tracker_.follow(inside_, accuracy))) return false;
    T value = tracker_.keep(out);
    for (int k = 0; k < 8 && tracker_.bias() > accuracy && !std::isnan(value); ++k)
      value = tracker_.refine(accuracy, out);
    if (!std::isfinite(value) || !all_finite(out)) return false;
    if (std::isnan(first_value_)) first_value_ = value;
    round_least_ = std::min(round_least_, value);
    if (size_ == 0) size_ = value_scale(o_, tracker_.point(), value, T(0));
    if (value < least_) {
      slope_ = blas::norm(out);
      least_ = value;
      best_ = tracker_.point();
    }
    force_ = std::max(force_, 2 * blas::norm(out));
    lead_inside<T>(x, inside_, o_.separable(Block::X), positive_or_one(force_), out);
    return true;
  }

  Run<T>& run_;
  const Oracle<T>& o_;
  Tracker<T>& tracker_;
  SpaceDilation<T> solver_;
  Vector<T> best_, inside_;
  T least_ = infinity<T>, size_ = 0, first_value_ = not_a_number<T>, slope_ = 0;
  T force_ = 0;  // that holds x in X
  T round_least_ = infinity<T>;
  bool ran_away_ = false;
};

BILEVEL_PRECOMPILED(class KinkDescent<double>);

}  // namespace bilevel::detail

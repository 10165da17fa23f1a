#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "bilevel/forms/norm_tracker.hpp"
#include "bilevel/forms/tracked_descent.hpp"
#include "bilevel/stages/checkpoints.hpp"
#include "bilevel/stages/kink_descent.hpp"

namespace bilevel::detail {

/// The descent in x over a follower with a NormPenalty. The weights move by ratios, and the
/// smoothing shrinks with the steps' gains. F has a kink wherever a group leaves zero, and its
/// minimum is often at one, so the descent ends once F has settled.
template <Real T>
class WeightDescent {
 public:
  WeightDescent(Run<T>& run, NormTracker<T>& tracker)
      : run_(run),
        o_(run.oracle()),
        tracker_(tracker),
        checkpoints_(run, tracker),
        is_weight_(Vector<T>::Zero(o_.nx)),
        gradient_(o_.nx) {
    tracker.deadline = run.deadline();
    for (Index k = 0; k < tracker.penalty().groups(); ++k) {
      if (const Index j = tracker.penalty().weight_index(k); j >= 0) is_weight_[j] = 1;
    }
  }

  void go(Vector<T> x, bool cold) {
    const T first = visit(x);
    if (std::isnan(first)) return;
    if (cold && max_abs(is_weight_) > 0) leave_plateau(x, first);
    if (cold && o_.ny <= thresholds.scanned_follower) scan(x);
    Vector<T> shift = ratio_shifts<T>(o_, x, [&](Index j) { return is_weight_[j] > 0; });
    const T natural = tracker_.natural_weight() / 1000;
    if (blas::dot(x, is_weight_) == 0)
      blas::generate(shift, [&](Index j) { return shift[j] > 0 ? natural / 10 : 0; });
    TrackedDescent<T> descent(o_, tracker_, std::move(shift));
    const T fall = descent.start(x) ? settle(descent, first) : infinity<T>;
    if (run_.interruption() == Status::TimeLimit) return checkpoints_.judge(tracker_.point());
    offer_by_values(run_, tracker_.point(), fall);
  }

 private:
  T visit(const Vector<T>& x) {
    return std::isnan(tracker_.follow(x, 0)) ? not_a_number<T> : tracker_.keep(gradient_);
  }

  /// F is all but level where the weights are too small to matter, and where they are so large that
  /// every group is zero. This moves them all to where they begin to.
  void leave_plateau(Vector<T>& x, T value) {
    Vector<T> next = x;
    const auto move_weights = [&](const auto& to) {
      blas::generate(next, [&](Index j) { return is_weight_[j] > 0 ? to(x[j]) : x[j]; });
      o_.project(Block::X, next);
      return blas::distance(next, x) > 0;
    };
    const T least = tracker_.natural_weight() / 1000;
    blas::multiply(next, x, is_weight_);
    if (!tracker_.is_saturated() && max_abs(next) < least / 10) {
      if (move_weights([&](T /*weight*/) { return least; }) && visit(next) < value) x = next;
      return;
    }
    for (int round = 0; round < 20 && tracker_.is_saturated(); ++round) {
      const T most = tracker_.natural_weight() * T(o_.ny);
      if (!move_weights([&](T weight) { return std::min(weight / 4, most); })) return;
      if (std::isnan(visit(next))) return;
      x = next;
    }
  }

  /// With few groups each kink is a large one, and F may have several dips. This tries a common
  /// factor on the weights, over a wide range.
  void scan(Vector<T>& x) {
    const Vector<T> centre = x;
    T least = visit(x);
    for (const T ratio : {T(0.5), T(2)}) {
      Vector<T> last = centre, next = centre;
      for (int k = 0; k < 10 && !run_.interruption(); ++k, last = next) {
        blas::generate(next,
                       [&](Index j) { return is_weight_[j] > 0 ? ratio * last[j] : last[j]; });
        o_.project(Block::X, next);
        if (blas::distance(next, last) == 0) break;
        const T value = visit(next);
        if (std::isnan(value) || tracker_.is_saturated()) break;
        if (value >= least) continue;
        least = value;
        x = next;
      }
    }
  }

  /// Returns how far F fell over the last steps, beside its scale; infinity if it did not settle.
  T settle(TrackedDescent<T>& descent, T first_value) {
    const auto window = static_cast<std::size_t>(std::clamp<Index>(2 * o_.nx - 1, 1, 12));
    std::vector<T> gains;
    while (!run_.interruption() && !run_.monitor().limit(run_.stage_iterations)) {
      const bool stepped = descent.step();
      const T value = descent.value();
      if (!std::isfinite(value)) break;
      const T scale = value_scale(o_, tracker_.point(), value, first_value - value);
      const T limit = run_.tolerance() * scale;
      gains.push_back(stepped ? descent.promise() / 2 : 0);
      checkpoints_.note_step(tracker_.point(), gains.back() / scale);
      const auto recent = static_cast<std::ptrdiff_t>(std::min(window, gains.size()));
      const T fall = stepped ? std::accumulate(gains.end() - recent, gains.end(), T(0)) : 0;
      // Slight gains say nothing while they grow.
      const bool grows = window == 1 && !descent.is_curved() && fall > limit / 1000;
      if (stepped && (fall > limit || gains.size() < window || grows)) continue;
      // Short steps at the edge of the follower's domain say nothing of those along it.
      if (descent.is_blocked()) break;
      if (tracker_.bias() <= limit) return fall / scale;
      if (!descent.refine(limit)) break;
    }
    return infinity<T>;
  }

  Run<T>& run_;
  const Oracle<T>& o_;
  NormTracker<T>& tracker_;
  Checkpoints<T> checkpoints_;
  Vector<T> is_weight_, gradient_;
};

BILEVEL_PRECOMPILED(class WeightDescent<double>);

}  // namespace bilevel::detail

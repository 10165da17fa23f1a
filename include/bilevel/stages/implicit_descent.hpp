#pragma once

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "bilevel/certificate/kinks.hpp"
#include "bilevel/forms/free_tracker.hpp"
#include "bilevel/forms/tracked_descent.hpp"
#include "bilevel/stages/checkpoints.hpp"

namespace bilevel::detail {

/// The descent in x for a follower without constraints, as learning tasks have. Its solves are
/// inexact, and cost a dozen or two gradients a step.
template <Real T>
class ImplicitDescent {
 public:
  ImplicitDescent(Run<T>& run, const Vector<T>& point)
      : run_(run),
        o_(run.oracle()),
        tracker_(o_, point, run.deadline()),
        descent_(o_, tracker_, shifts(o_, o_.x(point))),
        checkpoints_(run, tracker_),
        away_(Vector<T>::Zero(o_.nx)) {}

  void go() {
    bool settled = start();
    if (settled && o_.nx <= thresholds.plateau_retries) choose_minimum();
    settled = settled && descend();
    while (releases_ < 3 && unleash()) settled = descent_.start(descent_.x()) && descend();
    if (unleash()) settled = descent_.refine(least_gain()) && is_stationary();
    if (settled) propose();
    if (run_.interruption() == Status::TimeLimit) return checkpoints_.judge(tracker_.point());
    if (settled && run_.last().certified()) return;
    if (!run_.interruption() && !run_.monitor().limit(run_.stage_iterations)) explain_failure();
    if (!settled && !run_.fault.for_follower) run_.offer({tracker_.point()});
  }

 private:
  /// Many positive entries that a box keeps from being negative are taken for weights.
  static Vector<T> shifts(const Oracle<T>& o, ConstRef<T> x) {
    Vector<T> shift = ratio_shifts<T>(o, x, [&](Index j) { return o.nx >= 8 && x[j] > 0; });
    if (std::count(shift.data(), shift.data() + o.nx, T(0)) > 0) blas::fill(shift, 0);
    return shift;
  }

  /// Too small a penalty can lead the loop to a worse x than one that is known. And the loop or a
  /// test may have gone much further out on a plateau than F needs.
  bool start() {
    const Vector<T> x = blas::copy_of(descent_.x());
    const auto x0 = o_.x(run_.start());
    const Verdict<T>& known = run_.feasible();
    Vector<T> nearer(o_.nx);
    blas::generate(nearer, [&](Index j) { return std::clamp(x[j], x0[j] - 18, x0[j] + 18); });
    o_.project(Block::X, nearer);
    if (known.feasible() && blas::distance(nearer, x) > 0 && descent_.start(nearer) &&
        descent_.refine(least_gain()) && descent_.value() <= known.upper_value + 4 * least_gain())
      return true;
    const bool started = descent_.start(x);
    if (!known.feasible() || (started && descent_.value() <= known.upper_value)) return started;
    return descent_.start(o_.x(known.point));
  }

  /// Which entries end on which plateau is partly luck, and shows long before they have settled. So
  /// rough descents from nearer the start, where they all act again, compete to be finished.
  void choose_minimum() {
    tolerance_ = std::max(run_.tolerance(), T(4e-3));
    if (settle() && runs_off()) {
      const auto x0 = o_.x(run_.start());
      Vector<T> best, x(o_.nx);
      T to_beat = infinity<T>;
      Random random(12);
      for (int round = 0; round <= 8 && !run_.interruption(); ++round) {
        if (round == 0 || (descent_.start(x) && settle(to_beat) && descent_.value() < to_beat)) {
          best = tracker_.point();
          to_beat = descent_.value() - least_gain();
          checkpoints_.judge(best);
        }
        blas::generate(x, [&](Index j) {
          return std::clamp(best[j], x0[j] - 4, x0[j] + 4) + static_cast<T>(random.uniform(-4, 4));
        });
      }
      if (!run_.interruption()) {
        tracker_.adopt(best);
        descent_.start(o_.x(best));
      }
    }
    tolerance_ = run_.tolerance();
  }

  [[nodiscard]] bool runs_off() const { return max_abs(away_) > 0; }

  /// F's own slope fades as x runs off, as that of exp(-y) does. F then has settled once it has
  /// little left to gain, beside its size or its fall so far.
  [[nodiscard]] T horizon_scale() const {
    return std::max(scale_, std::min(std::max(descent_.fall(), std::abs(descent_.value())), T(1)));
  }
  [[nodiscard]] T least_gain() const { return tolerance_ * horizon_scale(); }

  void measure_scale() {
    const auto upper = [&](ConstRef<T> at, Ref<T> out) { o_.upper_gradient(at, out); };
    scale_ = blas::norm(typical_primal_gradient<T>(o_, tracker_.point(), o_.size(), upper));
    descent_.negligible = tolerance_ / 16 * scale_;
  }

  bool descend() {
    bool settled = settle();
    for (int round = 0; settled && round < 4 && come_back(); ++round) settled = settle();
    return settled;
  }

  /// Descends until the slope is slight, and stays so under more exact solves. It gives up once its
  /// slope is too slight to take it below `to_beat`.
  bool settle(T to_beat = infinity<T>) {
    const T horizon = ConvexRequest<T>().divergence * (1 + max_abs(o_.x(run_.start())));
    T value = infinity<T>, residual = infinity<T>;  // at the last step that gained
    T refused = infinity<T>;
    for (Index k = 0, last_gain = 0; k <= last_gain + 50 && max_abs(descent_.x()) < horizon; ++k) {
      if (run_.interruption() || run_.monitor().limit(run_.stage_iterations)) break;
      if (k > 5 && descent_.value() - 10 * descent_.residual() > to_beat) break;
      if ((k & (k - 1)) == 0 && k % 8 == 0) measure_scale();
      if (descent_.residual() <= std::min(least_gain() / 2, refused / 4)) {
        if (descent_.value() > to_beat) break;
        refused = descent_.residual();
        if (is_stationary()) return true;
        refused = std::max(refused, tolerance_ * scale_);
      }
      const bool stepped = descent_.step();
      if (tracker_.was_flat() && hold_back()) {
        value = infinity<T>;
      } else if (!stepped) {
        return std::isfinite(descent_.value()) && is_stationary();
      }
      checkpoints_.note_step(tracker_.point(), descent_.residual() / positive_or_one(scale_));
      if (descent_.value() < value - least_gain() / 100 || descent_.residual() < residual / 2) {
        value = descent_.value();
        residual = descent_.residual();
        last_gain = k;
      }
    }
    return false;
  }

  /// Far out, a penalty exp(x) is lost in rounding, and with it f's curvature. The entries that
  /// have come so far are then drawn back and held, and the others may make up for them.
  bool hold_back() {
    Index j = 0;
    for (Index i = 1; i < o_.nx; ++i)
      j = std::abs(descent_.way(i)) > std::abs(descent_.way(j)) ? i : j;
    const T range = std::abs(descent_.way(j));
    if (!o_.separable(Block::X) || range < -std::log(machine_epsilon<T>) / T(2.5)) return false;
    edge_ = {j, descent_.x()[j]};
    descent_.leash = range * (1 - T(0.25) / T(1 + releases_));
    return descent_.start(descent_.x());
  }

  /// False if no entry was held.
  bool unleash() {
    if (std::isinf(std::exchange(descent_.leash, infinity<T>))) return false;
    if (!run_.interruption()) checkpoints_.judge(tracker_.point());
    ++releases_;
    return true;
  }

  /// Ends the run if the cause is one that the other stages would only be slow to meet again.
  void explain_failure() {
    if (releases_ > 0 && !run_.traits().dense) {
      run_.fault = {.fault = Status::Stalled,
                    .details = text("F still falls as x runs off, but the lower level is too flat ",
                                    "to be solved at x[", edge_.first, "] = ", edge_.second,
                                    ": keep x in a Box that ends well short of that.")};
    } else if (o_.size() > thresholds.tiny_size) {
      // Smooth steps stick right at a kink.
      const T close = KinkSearch<T>::radius_at(tolerance_);
      run_.fault = KinkSearch<T>(o_, tracker_.trial(), close).run(run_.deadline());
    }
  }

  bool is_stationary() {
    measure_scale();
    if (descent_.residual() > least_gain()) return false;
    find_runaways();
    const T scale = runs_off() ? horizon_scale() : positive_or_one(scale_);
    const T most = T(0.8) * tolerance_;
    for (int round = 0; round < 4 && descent_.residual() <= most * scale; ++round) {
      const Vector<T> before = descent_.gradient();
      if (!descent_.refine(tolerance_ * scale)) return false;
      stationarity_ = (descent_.residual() + blas::distance(before, descent_.gradient())) / scale;
      if (stationarity_ <= most) return true;
    }
    return false;
  }

  /// Leaves in `away_` the way that each entry has come, if it is far out, F is level beyond it,
  /// and no other entry is left with a slope that matters.
  void find_runaways() {
    const Vector<T> x = blas::copy_of(descent_.x());
    const auto x0 = o_.x(run_.start());
    blas::generate(away_, [&](Index j) {
      return std::abs(x[j] - x0[j]) > 5 ? x[j] - x0[j] : std::abs(x[j]) > 10 ? x[j] : 0;
    });
    if (!runs_off()) return;
    // F's typical slope is no measure of what is level: far out it may be that of a wall nearby.
    const T size = std::max(std::abs(descent_.value()), std::min(descent_.fall(), T(1)));
    const T slight = std::min(least_gain(), tolerance_ * size);
    FreeTracker<T> scout = tracker_;
    Vector<T> beyond(o_.nx), slope(o_.nx);
    const auto look_beyond = [&] {
      blas::combine(beyond, x, T(1) / 16, away_);
      o_.project(Block::X, beyond);
      blas::generate(away_, [&](Index j) { return beyond[j] == x[j] ? 0 : away_[j]; });
      return scout.follow(beyond, slight);
    };
    if (std::isnan(look_beyond())) return blas::fill(away_, 0);
    // An entry at a minimum of its own shows a steeper slope there, or one that points back.
    if (!std::isnan(scout.keep(slope))) {
      const Vector<T>& here = descent_.gradient();
      const T noise = std::max(max_abs(slope) / 1000, slight);
      blas::generate(away_, [&](Index j) {
        return std::abs(slope[j]) <= std::max(noise, std::abs(here[j])) ? away_[j] : 0;
      });
    }
    if (runs_off() && !(std::abs(look_beyond() - descent_.value()) <= 25 * slight))
      blas::fill(away_, 0);
  }

  /// An entry that has overshot onto a plateau still has a slope whose sign points back. True if
  /// following those signs gains, and the descent has gone there.
  bool come_back() {
    Vector<T> way(o_.nx), x(o_.nx), best;
    blas::generate(way,
                   [&](Index j) { return descent_.gradient()[j] * away_[j] > 0 ? away_[j] : 0; });
    T to_beat = descent_.value() - 10 * least_gain();
    for (int k = 1; k < 8 && max_abs(way) > 0; ++k) {
      blas::combine(x, descent_.x(), -T(k) / 8, way);
      o_.project(Block::X, x);
      const T value = tracker_.follow(x, least_gain());
      if (!(value <= to_beat + 20 * least_gain())) break;
      if (value >= to_beat) continue;
      to_beat = value;
      best = x;
    }
    return best.size() > 0 && descent_.start(best, least_gain());
  }

  void propose() {
    const auto judge = [&](Vector<T> point) {
      return run_.certifier(run_.tolerance())
          .judge({std::move(point), stationarity_ * positive_or_one(scale_)});
    };
    Verdict<T> verdict = judge(tracker_.point());
    for (int round = 0; round < 2 && verdict.feasible() && !verdict.certified(); ++round) {
      // The exact y has moved along directions that F does not feel, so the slope is taken again.
      tracker_.adopt(verdict.point);
      if (!descent_.refine(least_gain()) || !(is_stationary() || settle()) || unleash()) break;
      const bool moved = blas::distance(descent_.x(), o_.x(verdict.point)) > 0;
      verdict = judge(moved ? tracker_.point() : verdict.point);
    }
    if (verdict.certified() && runs_off()) {
      const T* first = away_.data();
      const Index others = o_.nx - std::count(first, first + o_.nx, T(0)) - 1;
      const Index j = std::find_if(first, first + o_.nx, [](T way) { return way != 0; }) - first;
      verdict.details =
          text("F has settled while x[", j, "]",
               others > 0 ? text(" and ", others, " more of its entries run") : " runs",
               " off: the best x may be infinite.");
      verdict.horizon_gain = 4 * least_gain();
    }
    run_.keep(std::move(verdict));
  }

  Run<T>& run_;
  const Oracle<T>& o_;
  FreeTracker<T> tracker_;
  TrackedDescent<T> descent_;
  Checkpoints<T> checkpoints_;
  Vector<T> away_;
  std::pair<Index, T> edge_;  // the entry that was last held back, and from where
  T tolerance_ = run_.tolerance(), scale_ = 1, stationarity_ = infinity<T>;
  int releases_ = 0;
};

template <Real T>
void descend_implicitly(Run<T>& run, const Candidate<T>& from) {
  ImplicitDescent<T>(run, from.point).go();
}

}  // namespace bilevel::detail

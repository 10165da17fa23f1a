#pragma once

#include "bilevel/certificate/examination.hpp"
#include "bilevel/certificate/surroundings.hpp"

namespace bilevel::detail {

/// Looks for a jump in the gradient of an unmarked functor, on short segments through a point.
///
/// Along such a segment a smooth gradient is all but linear. Where it is not, bisection follows the
/// excess: that of steep curvature fades with the interval, and a kink's lasts down to rounding.
template <Real T>
class KinkSearch {
 public:
  /// The oracle and the point must outlive it. The segments reach `radius` times an entry's length,
  /// which a large offset does not stretch.
  KinkSearch(const Oracle<T>& oracle, const Vector<T>& point, T radius)
      : at_(oracle, point), reach_(at_.size()), ahead_(at_.size()), behind_(at_.size()) {
    Random random(9);
    fill_full_direction<T>(random, reach_);
    for (Index j = 0; j < at_.size(); ++j) {
      const T length = at_.unit(j) + std::abs(at_.centre[j]);
      const T reach = radius * std::min(at_.length(j), 100 * at_.unit(j)) + 1000 * epsilon * length;
      finest_ = std::max(finest_, 4 * epsilon * length / reach);
      reach_[j] *= reach;
    }
    // The two sides differ in length, or sign(0) = 0 would lie on the line between them.
    blas::combine(ahead_, at_.centre, T(0.5), reach_);
    blas::combine(behind_, at_.centre, -1, reach_);
    for (Vector<T>* end : {&ahead_, &behind_}) {
      probe_ = *end;
      at_.project(*end);
      bent_ = bent_ || blas::squared_distance(probe_, *end) > 0;
    }
  }

  /// How near a kink the smooth steps of a run with this tolerance stop.
  static T radius_at(T tolerance) { return std::clamp(10 * tolerance, T(1e-5), T(2e-3)); }

  /// Names the functor and the entry, and says what to do. Empty if there is no kink. At one in y,
  /// a smooth solve of the follower may have stuck anywhere.
  Finding<T> run(const Deadline& deadline) {
    for (const auto& f : at_.functors) {
      f_ = f.get();
      if (f_->marked || deadline.passed() || !weigh_active_rows()) continue;
      const Vector<T>& u = at_.centre;
      const bool found = bent_ ? crosses(u, ahead_) || crosses(u, behind_)
                               : crosses(behind_, ahead_, &u, T(2) / 3);
      if (!found) continue;
      std::string details = describe();
      return {
          {}, f_->of_follower && entry_ >= at_.oracle.nx, Status::UnmarkedKink, std::move(details)};
    }
    return {};
  }

 private:
  static constexpr T epsilon = machine_epsilon<T>;
  static constexpr bool single = std::same_as<T, float>;

  /// A row that stays slack on the segments has no say. False if all do.
  bool weigh_active_rows() {
    weights_.setOnes(f_->rows);
    if (!f_->has_rows() && !f_->in_constraint) return true;
    const auto evaluate = [&](const Vector<T>& u, Vector<T>& out) {
      out.resize(f_->rows);
      f_->in_constraint ? at_.oracle.upper_rows(u, out) : f_->values(u, out);
    };
    evaluate(at_.centre, middle_);
    evaluate(ahead_, first_);
    evaluate(behind_, last_);
    Random random(10);
    blas::generate(weights_, [&](Index i) {
      const T change = std::abs(first_[i] - middle_[i]) + std::abs(last_[i] - middle_[i]);
      const bool active = f_->role == Role::Equalities || middle_[i] >= -4 * change;
      if (!active || !std::isfinite(change)) return T(0);
      return static_cast<T>(random.uniform(1, 2)) / positive_or_one(change);
    });
    const T largest = max_abs(weights_);
    blas::scale(weights_, 1 / positive_or_one(largest), weights_);
    return largest > 0;
  }

  void derive(const Vector<T>& u, Vector<T>& out) const {
    at_.derive(*f_, Member::Gradient, u, weights_, out);
  }

  void place(const Vector<T>& a, const Vector<T>& b, T t, Vector<T>& out) const {
    out.resize(a.size());
    blas::generate(out, [&](Index j) { return a[j] + t * (b[j] - a[j]); });
  }

  /// On a bound, a slope that only rises inwards holds the entry there all the more, as that of
  /// |y| does for y >= 0.
  bool is_held(Index j, T curvature) {
    if (!bent_ || f_->role == Role::Equalities) return false;
    if (!bounds_) {
      bounds_.emplace(at_.size());
      for (const Block block : primal_blocks(at_.oracle))
        at_.oracle.describe(block, *bounds_, at_.oracle.first(block));
    }
    const bool maximised =
        f_->role == Role::Subtracted || (f_->of_follower && j >= at_.oracle.first(Block::Z));
    const T room = std::min(at_.centre[j] - bounds_->lower[j], bounds_->upper[j] - at_.centre[j]);
    return room <= std::abs(reach_[j]) && (maximised ? curvature <= 0 : curvature >= 0);
  }

  /// How far the gradient at the share t of a segment is from the line between those at its ends,
  /// in the entry where that matters most; 0 if smoothness explains it.
  T worst_defect(const Vector<T>& a, const Vector<T>& b, T t) {
    const auto defect = [&](Index j) {
      return std::abs(middle_[j] - first_[j] - t * (last_[j] - first_[j]));
    };
    T worst = 0, explained = 0;
    for (Index j = 0; j < a.size(); ++j) {
      const T change = last_[j] - first_[j], reach = std::abs(reach_[j]);
      const T excess = defect(j) * reach;
      if (!(excess < infinity<T>)) continue;
      if (change != 0 && is_held(j, change * (b[j] - a[j]))) continue;
      explained = std::max(explained, reach * (std::abs(change) + T(1e-3) * std::abs(last_[j])));
      if (excess <= worst) continue;
      worst = excess;
      entry_ = j;
    }
    return worst > (single ? T(1e-2) : T(1e-3)) * explained ? defect(entry_) : 0;
  }

  /// Whether the gradient jumps between a and b. `inner` is the point at the share t.
  bool crosses(const Vector<T>& a, const Vector<T>& b, const Vector<T>* inner = nullptr,
               T t = T(0.4), int aims_left = 5) {
    if (inner == nullptr) place(a, b, t, probe_);
    derive(inner == nullptr ? probe_ : *inner, middle_);
    derive(a, first_);
    derive(b, last_);
    const T defect = worst_defect(a, b, t);
    if (defect == 0) return false;

    const auto slope = [&](T share) {
      place(a, b, std::clamp(share, T(0), T(1)), probe_);
      derive(probe_, middle_);
      return middle_[entry_];
    };
    // The smooth part's rate, from the calmer of two stretches.
    const T early = slope(T(0.21)) - slope(T(0.15)), late = slope(T(0.92)) - slope(T(0.86));
    const T trend = (std::abs(early) < std::abs(late) ? early : late) / T(0.06);
    const auto level = [&](T share) {
      return slope(share) - trend * std::clamp(share, T(0), T(1));
    };
    T low = 0, high = 1, at_low = first_[entry_], at_high = last_[entry_] - trend;
    while (high - low > finest_ && std::abs(at_high - at_low) > defect / 8) {
      const T half = (low + high) / 2, at_half = level(half);
      const bool left = std::abs(at_half - at_low) >= std::abs(at_high - at_half);
      (left ? high : low) = half;
      (left ? at_high : at_low) = at_half;
    }
    const T width = high - low;
    if (width <= finest_) {
      const T jump = std::abs(level(high + 2 * width) - level(low - 2 * width));
      const T around = std::abs(level(high + 500 * width) - level(low - 500 * width));
      place(a, b, std::max(low - 2 * width, T(0)), before_);
      place(a, b, std::min(high + 2 * width, T(1)), after_);
      if (jump > T(0.8) * around && jump > defect / 8) return exceeds_noise(jump);
    }
    if (width > T(0.01) || aims_left == 0) return false;
    // A line that passes a norm's apex sees only a sharp turn. There the gradient, less its mean
    // at the ends, points away from the apex.
    slope(low);
    Vector<T> from(a.size()), to(a.size());
    T longest = 0;
    for (Index j = 0; j < a.size(); ++j) {
      to[j] = middle_[j] - first_[j] / 2 - last_[j] / 2;
      longest = std::max(longest, std::abs(to[j] / reach_[j]));
    }
    if (!all_finite(to) || !(longest > 0)) return false;
    blas::combine(from, probe_, -1 / longest, to);
    blas::combine(to, probe_, 1 / longest, to);
    at_.project(from);
    at_.project(to);
    return crosses(from, to, nullptr, T(0.4), aims_left - 1);
  }

  /// Rounding makes a staircase of any gradient. Its steps are slight beside the entry's change
  /// over a longer move.
  bool exceeds_noise(T jump) {
    derive(before_, first_);
    T usual = std::abs(first_[entry_]);
    for (const T side : {T(0.1), T(-0.1)}) {
      blas::generate(probe_, [&](Index j) {
        return before_[j] +
               side * std::copysign(std::min(at_.length(j), 10 * at_.unit(j)), reach_[j]);
      });
      at_.project(probe_);
      derive(probe_, last_);
      if (std::isfinite(last_[entry_])) usual = std::max(usual, std::abs(last_[entry_]));
    }
    return jump > (single ? T(1e-2) : T(1e-4)) * usual;
  }

  std::string describe() {
    const Vector<T> all = weights_;
    const auto jump = [&] {
      derive(before_, first_);
      derive(after_, last_);
      return std::abs(last_[entry_] - first_[entry_]);
    };
    const Index row = bisect_to_largest(f_->rows, [&](Index first, Index count) {
      weights_ = only(all, first, count);
      return jump();
    });
    blas::fill(weights_, 0);
    weights_[row] = 1;
    jump();
    const bool bilevel = at_.oracle.ny > 0;
    const bool in_f = f_->of_follower && !f_->has_rows() && entry_ >= at_.oracle.nx;
    const std::string mark = text("it as bilevel::nonsmooth(", f_->name, ")");
    return text("At the last point, the slope of ", f_->row_name(row), " in ",
                f_->entry_name(entry_), " jumps from ", first_[entry_], " to ", last_[entry_], ". ",
                at_.oracle.minimax ? "Round"
                : bilevel
                    ? text(in_f ? "If it is a norm's, give that to with_lower_regulariser. " : "",
                           "If every functor is convex in x and y together, give ", mark,
                           " to solve or IpDca. Otherwise round")
                    : text("Give ", mark, ", or round"),
                " the kink off, as sqrt(v * v + 1e-6) does for |v|.");
  }

  Surroundings<T> at_;
  const FunctorView<T>* f_ = nullptr;
  Vector<T> reach_, ahead_, behind_, probe_, weights_;
  Vector<T> first_, middle_, last_;  // gradients along a segment
  Vector<T> before_, after_;         // the two sides of a jump
  std::optional<SetDescription<T>> bounds_;
  Index entry_ = 0;
  T finest_ = 0;       // the share of a segment that rounding still resolves
  bool bent_ = false;  // a set has moved an end, so the point is not on the line between them
};

/// A run that fails at a kink stops less close to it than one that passes there.
template <Real T>
Finding<T> test_kinks(const Examination<T>& e) {
  const Status status = e.solution.status;
  const bool passed = status == Status::Converged;
  const bool stuck = status == Status::Stalled || status == Status::BackEndFailed;
  const T close = KinkSearch<T>::radius_at(e.tolerance);
  Finding<T> kink = KinkSearch<T>(e.oracle, e.solution.point, close).run(e.deadline);
  for (const T radius : {T(1e-2), T(0.3)}) {
    if (!kink.fault && !passed)
      kink = KinkSearch<T>(e.oracle, e.solution.point, radius).run(e.deadline);
  }
  if (!kink.fault || passed || stuck) return kink;
  return {{}, kink.for_follower, {}, text(explain(Status::UnmarkedKink), " ", kink.details)};
}

}  // namespace bilevel::detail

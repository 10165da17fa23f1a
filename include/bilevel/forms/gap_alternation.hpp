#pragma once

#include <cmath>

#include "bilevel/forms/kkt_relaxation.hpp"

namespace bilevel::detail {

/// Minimises F plus a weighted sum of the pairs' products, which is the follower's duality gap, by
/// pricing the slacks at the multipliers' last values and the other way round, in turn (Kleinert
/// and Schmidt, 2021). Each pair has its own weight, which grows for as long as it is violated.
template <Real T>
class GapAlternation {
 public:
  /// The relaxation must outlive it.
  explicit GapAlternation(KktRelaxation<T>& relaxation)
      : weights(relaxation.pairs()),
        r_(relaxation),
        on_slacks_(relaxation.pairs()),
        on_multipliers_(relaxation.pairs()) {}

  Vector<T> weights;

  /// Leaves the relaxation at a point whose pairs are complementary, or as nearly as it got. False
  /// if it has no point. Weights that are and grow `alike` price the gap itself, which at a fixed x
  /// is convex, so that they close it in a few steps.
  bool run(const Vector<T>& from, bool alike = false) {
    for (Index p = 0; p < r_.pairs(); ++p) {
      on_slacks_[p] = weights[p] * r_.size_of(p, Held::Multiplier, from);
      on_multipliers_[p] = weights[p] * r_.size_of(p, Held::Slack, from);
    }
    bool feasible = true, violated = true;
    for (int step = 0; step < most_steps && feasible && violated; ++step) {
      r_.set_prices(on_slacks_, on_multipliers_);
      const LpStatus status = r_.solve();
      feasible = status == LpStatus::Solved || status == LpStatus::Unbounded;
      violated = false;
      for (Index p = 0; p < r_.pairs(); ++p) {
        violated |= r_.is_violated(p);
        if (step % 2 == 0) {
          on_slacks_[p] = weights[p] * r_.multiplier(p);
        } else {
          if (alike || r_.is_violated(p)) weights[p] *= growth;
          on_multipliers_[p] = weights[p] * r_.slack(p);
        }
      }
    }
    r_.clear_prices();
    return feasible;
  }

 private:
  static constexpr int most_steps = 40;
  static constexpr T growth = 3;

  KktRelaxation<T>& r_;
  Vector<T> on_slacks_, on_multipliers_;
};

}  // namespace bilevel::detail

#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include "bilevel/core/types.hpp"

namespace bilevel::detail {

/// When the bundle method stops, and the weight of its proximal term. Values come to it divided by
/// the objective's typical change.
template <Real T>
class BundleProgress {
 public:
  /// What the master problem says of the centre.
  struct Model {
    T predicted;  ///< The decrease that its step promises.
    T slope;      ///< The aggregate subgradient's change over the centre's extent.
    T gap;        ///< The centre's value less the proven bound; infinite if it is infeasible.
    T noise;
  };

  BundleProgress(T weight, T tolerance, Index size)
      : weight_(weight), tolerance_(tolerance), patience_(8 * (12 + 2 * size)) {}

  /// False once the method should stop.
  bool goes_on(const Model& model) {
    const T previous = std::exchange(now_, model).predicted;
    const bool repeats = std::abs(model.predicted - previous) <= model.noise / 8;
    // Near a smooth minimum the value's error is the square of the point's.
    flat_ = model.predicted <= tolerance_ * (repeats ? 1 : tolerance_) + 2 * model.noise;
    if ((flat_ || proving_) && model.gap <= tolerance_ + model.noise) return false;

    // The cuts only prove a minimum once they surround it, which longer steps bring about.
    proving_ = (proving_ || flat_) && std::isfinite(model.gap) &&
               model.predicted < tolerance_ + model.noise;
    const bool surrounds = model.slope <= tolerance_ / 2;
    if (proving_ && !surrounds && model.predicted < tolerance_ / 8 + model.noise) weight_ /= 4;

    const bool nearer = model.predicted < T(0.99) * least_predicted_ && !flat_;
    const bool tighter = model.gap < least_gap_ / 2;
    if (nearer) least_predicted_ = model.predicted;
    if (tighter) least_gap_ = model.gap;
    idle_ = nearer || tighter ? 0 : idle_ + (model.predicted < tolerance_ ? 4 : 1);
    const bool as_good_as_any = solved() && model.gap <= 2 * least_gap_;
    return idle_ < (as_good_as_any ? patience_ / 2 : patience_);
  }

  /// Whether the centre moves to a trial point with this decrease. Adapts the weight by the
  /// parabola through the predicted and the actual decrease.
  bool is_serious(T decrease) {
    const T ratio = (decrease + now_.noise) / (now_.predicted + now_.noise);
    const T interpolated = 2 * weight_ * (1 - ratio);
    const bool clear = now_.predicted > 100 * now_.noise;
    if (ratio >= T(0.05) && !(proving_ && decrease <= 0)) {
      if (ratio > T(0.5) && !flat_) weight_ = std::max(interpolated, weight_ / 10);
      if (clear) least_predicted_ = infinity<T>;
      overshoots_ = 0;
      return true;
    }
    if (ratio < -1 && !proving_ && ++overshoots_ >= 2 && clear) {
      weight_ = std::min(interpolated, 4 * weight_);
      overshoots_ = 0;
    }
    return false;
  }

  /// After a trial point where the program is not finite.
  void shorten_steps() { weight_ *= 10; }

  [[nodiscard]] T weight() const { return weight_; }

  /// Values alone cannot resolve the slope at a smooth minimum below the root of their rounding.
  [[nodiscard]] bool solved() const {
    return now_.gap <= std::max(tolerance_ + now_.noise, std::sqrt(machine_epsilon<T>));
  }

 private:
  T weight_, tolerance_;
  Index patience_, idle_ = 0, overshoots_ = 0;
  Model now_{infinity<T>, infinity<T>, infinity<T>, 0};
  T least_predicted_ = infinity<T>, least_gap_ = infinity<T>;
  bool flat_ = false, proving_ = false;
};

}  // namespace bilevel::detail

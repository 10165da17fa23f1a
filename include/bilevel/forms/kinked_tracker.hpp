#pragma once

#include <algorithm>
#include <cmath>

#include "bilevel/convex/space_dilation.hpp"
#include "bilevel/forms/tracker.hpp"

namespace bilevel::detail {

/// For a small follower that is convex in y, with kinks of unknown shape. Its rows are exact
/// penalties, a trace of F picks the best of its solutions, and y's response to each entry of x
/// is a difference of two solves. Where it is infeasible, the value includes the violation.
template <Real T>
class KinkedTracker final : public Tracker<T> {
  using Tracker<T>::o_, Tracker<T>::kept_, Tracker<T>::trial_;

 public:
  static bool suits(const Oracle<T>& o) {
    return !o.minimax && !o.priced && o.ny <= thresholds.kinked_follower &&
           o.nx * o.ny <= thresholds.kinked_product;
  }
  static void require_suits(const Oracle<T>& o) {
    require(suits(o),
            "beside a regulariser, other kinks in the lower level or a y set that has only ",
            "a projection allow ", thresholds.kinked_follower, " entries of y and nx ny up to ",
            thresholds.kinked_product, ", but there are ", o.nx, " and ", o.ny,
            ": add the kinks to the NormPenalty, and state the set as bounds and lower rows");
  }

  KinkedTracker(const Oracle<T>& oracle, const Vector<T>& point)
      : Tracker<T>(oracle, point), slope_(oracle.size()), rows_(oracle.nz) {}

  T follow(ConstRef<T> x, T /*accuracy*/) override {
    const T move = relative_distance<T>(o_.x(kept_), x);
    trial_ = kept_;
    blas::copy(o_.x(trial_), x);
    if (move > T(0.01) || price_ == 0) measure(estimate_scales(o_, trial_));
    const T first = move > 0 ? std::clamp(move, std::sqrt(finest), T(0.1)) : T(0.1);
    difference_ = std::clamp(first / 10, T(single ? 3e-3 : 1e-6), T(single ? 2e-2 : 1e-4));
    if (solve_with_rows(trial_, first) != ConvexStatus::Solved) return not_a_number<T>;
    const T missed = miss(trial_);
    return value_ = this->upper_value(trial_) + miss_price() * missed;
  }

  T keep(Ref<T> gradient) override {
    kept_ = trial_;
    Vector<T> slope(o_.size());
    this->upper_gradient(kept_, slope);
    miss(kept_);
    blas::scale(rows_, miss_price(), rows_);
    o_.add_rows_gradient(o_.x(kept_), o_.y(kept_), rows_, o_.xy(slope));
    for (Index j = 0; j < o_.nx; ++j) {
      // Backwards where X ends.
      T h = difference_ * (1 + std::abs(kept_[j]));
      trial_ = kept_;
      trial_[j] += h;
      o_.project(Block::X, o_.x(trial_));
      if (trial_[j] - kept_[j] < h / 4) h = -h;
      trial_ = kept_;
      trial_[j] += h;
      if (solve(trial_, difference_) != ConvexStatus::Solved) return not_a_number<T>;
      blas::add(o_.y(trial_), -1, o_.y(kept_));
      gradient[j] = slope[j] + blas::dot(o_.y(slope), o_.y(trial_)) / h;
    }
    trial_ = kept_;
    return value_;
  }

  T refine(T /*accuracy*/, Ref<T> gradient) override {
    return std::isnan(follow(blas::copy_of(o_.x(kept_)), 0)) ? not_a_number<T> : keep(gradient);
  }

  /// Solves until a fresh solve, which begins with a long step, comes back to the same y or value.
  Reply<T> reply(const Question<T>& question, const Vector<T>& point) override {
    const Deadline own = std::exchange(this->deadline, question.deadline);
    measure(question.scales);
    Reply<T> found{.point = point};
    found.status = solve_with_rows(found.point, T(0.1));
    for (int round = 0; round < 4 && found.answered() && found.error > question.tolerance;
         ++round) {
      const Vector<T> before = found.point;
      const T value = o_.lower_value_at(before);
      found.status = solve_with_rows(found.point, T(0.37));
      if (found.status != ConvexStatus::Solved) continue;
      const T change = std::abs(o_.lower_value_at(found.point) - value);
      const bool level = change <= 100 * finest * gentlest_;
      found.error =
          level ? change / gentlest_ : error_at(local_distance<T>(o_.y(before), o_.y(found.point)));
    }
    if (found.answered() && miss(found.point) > question.tolerance)
      found.status = ConvexStatus::Infeasible;
    this->deadline = own;
    return found;
  }

 private:
  static constexpr bool single = std::same_as<T, float>;
  static constexpr T finest = single ? T(3e-7) : T(1e-14);

  void measure(const ProblemScales<T>& scales) {
    scales_ = scales;
    gentlest_ = scales.lower.objective;
    for (const T slope : scales.slopes) {
      if (slope > 0) gentlest_ = std::min(gentlest_, slope * std::sqrt(T(o_.ny)));
    }
    price_ = std::max(price_, T(10));
    if (upper_scale_ == 0) upper_scale_ = scales.upper;
  }

  [[nodiscard]] T miss_price() const { return this->severity * upper_scale_; }

  /// The rows' total violation as a distance. Leaves its slope in each row in rows_.
  T miss(const Vector<T>& point) {
    o_.gradient_z(o_.x(point), o_.y(point), o_.z(point), rows_);
    T sum = 0;
    for (Index i = 0; i < o_.nz; ++i) {
      const T row = i < o_.inequalities ? std::max(rows_[i], T(0)) : rows_[i];
      sum += std::abs(row) / scales_.lower.rows[i];
      rows_[i] = row == 0 ? 0 : std::copysign(1 / scales_.lower.rows[i], row);
    }
    return sum;
  }

  /// Raises the rows' price for as long as that makes them hold better.
  ConvexStatus solve_with_rows(Vector<T>& point, T first) {
    const Vector<T> start = point;
    const T known = price_;
    ConvexStatus status = solve(point, first);
    for (T missed = infinity<T>, tries = 0; o_.nz > 0 && tries < 4; ++tries) {
      const T before = std::exchange(missed, miss(point));
      if (missed <= std::min(1000 * finest, default_tolerance<T> / 100) * extent(o_.y(point)))
        return status;
      if (status != ConvexStatus::Unbounded && missed > T(0.999) * before) break;
      if (status == ConvexStatus::Unbounded) point = start;
      price_ *= 30;
      status = solve(point, T(0.1));
    }
    price_ = known;
    return status;
  }

  /// Just outside a curved or oblique face the way back is mostly rounding, so it is taken again
  /// from further out.
  void lead_into_y(const Vector<T>& y, Vector<T>& slope) {
    foot_ = y;
    o_.project(Block::Y, foot_);
    const T share = blas::distance(y, foot_) / extent(y), clear = single ? T(1e-2) : T(1e-6);
    const bool separable = o_.separable(Block::Y);
    const T force =
        std::max(price_ * scales_.lower.objective, separable ? 0 : 2 * blas::norm(slope));
    if (separable || share >= clear) return lead_inside<T>(y, foot_, separable, force, slope);
    if (share < 100 * machine_epsilon<T>) return;
    outside_.resize(y.size());
    blas::generate(outside_, [&](Index j) { return foot_[j] + clear / share * (y[j] - foot_[j]); });
    foot_ = outside_;
    o_.project(Block::Y, foot_);
    lead_inside<T>(outside_, foot_, false, force, slope);
  }

  ConvexStatus solve(Vector<T>& point, T first) {
    const T tie = T(single ? 1e-4 : 1e-8) * gentlest_ / scales_.upper;
    const auto slope = [&](const Vector<T>& y, Vector<T>& out) {
      blas::copy(o_.y(point), y);
      if (o_.separable(Block::Y)) o_.project(Block::Y, o_.y(point));
      miss(point);
      blas::scale(rows_, price_ * scales_.lower.objective, rows_);
      o_.gradient_y(o_.x(point), o_.y(point), rows_, out);
      this->upper_gradient(point, slope_);
      if (all_finite(slope_)) blas::add(out, tie, o_.y(slope_));
      lead_into_y(y, out);
      return all_finite(out);
    };
    y_ = o_.y(point);
    const T last = std::max(finest, first * T(1e-10));
    const ConvexStatus status = solver_.minimise(
        slope, first, last, [&] { return this->deadline.passed(); }, y_);
    blas::copy(o_.y(point), y_);
    o_.project(Block::Y, o_.y(point));
    return status;
  }

  SpaceDilation<T> solver_;
  ProblemScales<T> scales_;
  Vector<T> slope_, rows_, y_, outside_, foot_;
  T gentlest_ = 1;  // f's slope, were all entries like its gentlest: a huge term must hide none
  T price_ = 0;     // of the rows, over f's slope
  T value_ = 0, difference_ = 0, upper_scale_ = 0;
};

}  // namespace bilevel::detail

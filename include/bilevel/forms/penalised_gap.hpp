#pragma once

#include <cmath>
#include <utility>

#include "bilevel/convex/program.hpp"
#include "bilevel/lower/gap_function.hpp"
#include "bilevel/lower/gap_weights.hpp"

namespace bilevel::detail {

/// F + c G subject to the upper rows, with theta* and lambda* solved closely, in variables that the
/// loop's metric has scaled. It has a continuous gradient whatever the sets are.
template <Real T>
class PenalisedGap final : public ConvexProgram<T> {
 public:
  /// The oracle and the weights must outlive it.
  PenalisedGap(const Oracle<T>& oracle, const GapWeights<T>& weights, const Vector<T>& start)
      : penalty(weights.penalty),
        o_(oracle),
        s_(weights),
        unit_(oracle.size()),
        point_(start),
        responses_(blas::copy_of(oracle.yz(start))),
        next_(responses_),
        scratch_(oracle.nz) {
    blas::fill(o_.x(unit_), std::sqrt(s_.x_metric / s_.gamma1));
    blas::fill(o_.y(unit_), 1);
    blas::generate(o_.z(unit_), [&](Index i) { return std::sqrt(s_.gamma2[i] / s_.gamma1); });
  }

  T penalty;
  T accuracy = 0;  ///< Of theta* and lambda*, relative to their size.

  [[nodiscard]] Vector<T> lift(Vector<T> point) const {
    blas::generate(point, [&](Index j) { return point[j] / unit_[j]; });
    return point;
  }

  /// Valid until the next call.
  const Vector<T>& point(ConstRef<T> u) const {
    blas::generate(point_, [&](Index j) { return u[j] * unit_[j]; });
    return point_;
  }

  /// How far the maximisers of G lie from the point, entry by entry and relative to it.
  [[nodiscard]] T infeasibility(ConstRef<T> u) const {
    respond(u);
    return gap_between(responses_, o_.yz(point_));
  }

  [[nodiscard]] Index size() const override { return o_.size(); }
  [[nodiscard]] Index rows() const override { return o_.upper_row_count; }

  T evaluate(ConstRef<T> u, Ref<T> values) const override {
    if (!respond(u)) return not_a_number<T>;
    o_.upper_rows(point_, values);
    const auto x = o_.x(point_);
    const auto y = o_.y(point_);
    const auto z = o_.z(point_);
    const T gap = lagrangian<T>(o_, x, y, lambda(), scratch_) -
                  weighted_distance<-1, T>(lambda(), z, s_.gamma2) / 2 -
                  lagrangian<T>(o_, x, theta(), z, scratch_) -
                  blas::squared_distance(theta(), y) / (2 * s_.gamma1);
    return o_.upper_value(point_) + penalty * gap;
  }

  void gradient(ConstRef<T> u, ConstRef<T> weights, Ref<T> out) const override {
    respond(u);
    o_.upper_gradient(point_, out);
    o_.add_upper_rows_gradient(point_, weights, out);
    gap_gradient<T>(o_, point_, theta(), lambda(), s_.gamma1, s_.gamma2, 1 / penalty, scratch_,
                    out);
    blas::generate(out, [&](Index j) { return penalty * unit_[j] * out[j]; });
  }

  void rows_gradient(ConstRef<T> u, ConstRef<T> weights, Ref<T> out) const override {
    blas::fill(out, 0);
    o_.add_upper_rows_gradient(point(u), weights, out);
    blas::generate(out, [&](Index j) { return unit_[j] * out[j]; });
  }

  void multiplier_bounds(Ref<T> lower, Ref<T> upper) const override {
    o_.upper_multiplier_bounds(lower, upper);
  }

  /// Entries that the projection leaves alone come back exactly as they were.
  void project(Ref<T> u) const override {
    point(u);
    o_.project_point(point_);
    blas::generate(
        u, [&](Index j) { return point_[j] == u[j] * unit_[j] ? u[j] : point_[j] / unit_[j]; });
  }

  bool describe(SetDescription<T>& /*description*/) const override { return false; }
  [[nodiscard]] bool separable() const override {
    return o_.separable(Block::X) && o_.separable(Block::Y) && o_.separable(Block::Z);
  }

 private:
  [[nodiscard]] auto theta() const { return blas::head(responses_, o_.ny); }
  [[nodiscard]] auto lambda() const { return blas::tail(responses_, o_.nz); }

  [[nodiscard]] T gap_between(ConstRef<T> a, ConstRef<T> b) const {
    T largest = 0;
    for (Index j = 0; j < a.size(); ++j) {
      largest = std::max(largest, std::abs(a[j] - b[j]) / (unit_[o_.nx + j] + std::abs(a[j])));
    }
    return largest;
  }

  /// Iterates the maximisers' fixed-point map; false if it does not contract.
  bool respond(ConstRef<T> u) const {
    point(u);
    if (!all_finite(responses_)) blas::copy(responses_, o_.yz(point_));
    auto next_theta = blas::head(next_, o_.ny);
    auto next_lambda = blas::tail(next_, o_.nz);
    T change = infinity<T>;
    for (int k = 0; k < 100 && change > std::max(accuracy, 4 * machine_epsilon<T>); ++k) {
      o_.gradient_y(o_.x(point_), theta(), o_.z(point_), next_theta);
      o_.gradient_z(o_.x(point_), o_.y(point_), lambda(), next_lambda);
      blas::combine(next_theta, o_.y(point_), -s_.gamma1, next_theta);
      blas::generate(next_lambda,
                     [&](Index i) { return o_.z(point_)[i] + s_.gamma2[i] * next_lambda[i]; });
      project_saddle<T>(o_, next_);
      const T last = std::exchange(change, gap_between(next_, responses_));
      blas::copy(responses_, next_);
      if (change >= last && change <= 1000 * machine_epsilon<T>) break;
    }
    return change <= std::max(accuracy, std::sqrt(machine_epsilon<T>)) && all_finite(responses_);
  }

  const Oracle<T>& o_;
  const GapWeights<T>& s_;
  Vector<T> unit_;
  mutable Vector<T> point_, responses_, next_, scratch_;
};

}  // namespace bilevel::detail

#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "bilevel/core/checks.hpp"
#include "bilevel/gaffa/broad_gap.hpp"
#include "bilevel/gaffa/metric.hpp"
#include "bilevel/gaffa/state.hpp"

namespace bilevel {

/// The default step rule. It measures the problem's curvature to choose gamma1, gamma2 and a
/// metric, takes its step length from the last two directions, and adds momentum that restarts when
/// the direction opposes it. Rescaling F, f or a row of g leaves its x and y the same.
template <Real T = double>
class AdaptiveStep {
 public:
  /// gamma1 is `smoothing` over the Lagrangian's curvature in y.
  explicit AdaptiveStep(double smoothing = 0.5) : smoothing_(static_cast<T>(smoothing)) {
    detail::require(smoothing > 0 && smoothing < 1,
                    "AdaptiveStep's smoothing must lie between 0 and 1, but is ", smoothing);
  }

  void start(const Oracle<T>& o, GaffaState<T>& s) {
    last_direction_.setZero(o.size());
    metric_.resize(o);
    run_ = {};
    watch_ = {};
    broad_.reset();
    if (detail::BroadGap<T>::suits(o)) broad_.emplace(s);
    restart(o, s);
  }

  /// Measures the problem again. Only a restart that the rule itself asked for keeps the momentum.
  void restart(const Oracle<T>& o, GaffaState<T>& s) {
    metric_.measure(o, s, smoothing_ * run_.caution, run_.reach, last_direction_);
    s.previous = s.point;
    if (broad_) broad_->restart(s, run_.routine);
    if (run_.routine) run_.caution = std::min(2 * run_.caution, T(1));
    if (!std::exchange(run_.routine, false)) {
      anchor_ = s.point;
      run_.momentum_age = 0;
    }
    if (swinging()) {
      blas::copy(s.theta, s.y());
      blas::copy(s.lambda, s.z());
    }
    carried_.resize(o.ny);
    watch_ = {.measured_at = s.iteration,
              .range = T(0.3) * detail::extent(o.xy(s.point)) / std::sqrt(s.gamma1)};
  }

  /// The curvature is measured again at ever longer intervals, sooner if the point has gone far,
  /// and at once if it has outgrown gamma1.
  bool wants_restart(const GaffaState<T>& s) {
    if (swinging()) return true;
    const Index age = s.iteration - watch_.measured_at;
    run_.routine = age >= (watch_.measured_at == 0 ? 4 : 16 + 2 * watch_.measured_at) ||
                   (watch_.travelled > watch_.range && age >= 2 + s.iteration / 4) ||
                   (broad_ && age >= 4 && broad_->is_stale(s));
    return run_.routine;
  }

  /// Where f is linear, G is flat in y unless theta reaches the rows that should be active. This
  /// lets it reach further.
  void widen() { run_.reach = std::min(4 * run_.reach, T(256)); }

  bool retreat() {
    run_.length /= 4;
    run_.caution /= 2;
    run_.longest = std::min(run_.longest, 2 * run_.length);
    return ++run_.retreats <= 12;
  }

  /// With the step gamma1 this is the fixed-point map of theta*, which contracts by `smoothing`.
  void move_theta(GaffaState<T>& s, Ref<T> gradient) {
    if (broad_) return broad_->move_theta(s, run_.length, gradient);
    carried_.swap(s.theta);
    blas::combine(s.theta, s.y(), -s.gamma1, gradient);
  }

  void move(const Oracle<T>& o, GaffaState<T>& s) {
    const Vector<T>& current = s.previous;
    Vector<T>& next = s.point;
    s.x_metric = metric_.x_step(s);
    if (broad_) {
      s.x_metric = std::min(s.x_metric, broad_->longest_x_step(s));
      watch_.correction = 0;
    } else {
      watch_theta(s);
    }
    if (s.iteration > watch_.measured_at + 1) adapt_length(o, s);

    detail::projected_step<T>(o, s, current, run_.length, metric_.z_step(), next);
    last_direction_.swap(s.direction);

    const auto age = static_cast<T>(run_.momentum_age++);
    T momentum = age / (age + 3);
    if (push_on(o, s, current, next, momentum)) {
      run_.momentum_age = 1;
      momentum = 0;
      anchor_ = next;
    }
    next.swap(anchor_);
    o.project_point(next);

    if (broad_) return broad_->push_theta(s, momentum);
    // theta* and lambda* move nearly as y and z do.
    const auto carry = [&](Vector<T>& auxiliary, Block block, Index start) {
      blas::blend(auxiliary, 1, 1, blas::slice(next, start, auxiliary.size()), -1,
                  blas::slice(current, start, auxiliary.size()));
      o.project(block, auxiliary);
    };
    carry(s.theta, Block::Y, o.nx);
    if (o.minimax) carry(s.lambda, Block::Z, o.nx + o.ny);
  }

 private:
  static constexpr T longest_length = T(1.5);

  /// The squared distance from a to b, in the inverse of the metric (-1) or in the metric (1).
  template <int Power>
  [[nodiscard]] T squared(const Oracle<T>& o, const GaffaState<T>& s, const Vector<T>& a,
                          const Vector<T>& b) const {
    const auto weigh = [](T distance, T step) {
      return Power > 0 ? distance * step : distance / step;
    };
    return weigh(blas::squared_distance(o.x(a), o.x(b)), s.x_metric) +
           weigh(blas::squared_distance(o.y(a), o.y(b)), s.gamma1) +
           detail::weighted_distance<Power, T>(o.z(a), o.z(b), metric_.z_step());
  }

  /// Turns the anchor into `next` with momentum. True if the gradient step from `current` to `next`
  /// runs against the last move. Both go stretch by stretch, which stays in the cache.
  bool push_on(const Oracle<T>& o, const GaffaState<T>& s, const Vector<T>& current,
               const Vector<T>& next, T momentum) {
    constexpr Index stretch = 1024;
    const auto product = [&](Index start, Index end) {
      T sum = 0;
      for (; start < end; start += stretch) {
        const auto part = [&](auto& v) {
          return blas::slice(v, start, std::min(stretch, end - start));
        };
        sum += (part(current) - part(next)).dot(part(next) - part(std::as_const(anchor_)));
        blas::blend(part(anchor_), -momentum, 1, part(next), momentum, part(next));
      }
      return sum;
    };
    T sum = product(0, o.nx) / s.x_metric + product(o.nx, o.nx + o.ny) / s.gamma1;
    for (Index i = 0, at = o.nx + o.ny; i < o.nz; ++i, ++at) {
      sum += (current[at] - next[at]) * (next[at] - anchor_[at]) / metric_.z_step()[i];
      anchor_[at] = next[at] + momentum * (next[at] - anchor_[at]);
    }
    return sum > 0;
  }

  /// The length follows the inverse of the local Lipschitz constant: down at once, and up slowly.
  void adapt_length(const Oracle<T>& o, const GaffaState<T>& s) {
    // theta's correction changes the direction too, and so counts as part of the move.
    const T distance =
        std::sqrt(squared<-1>(o, s, s.previous, s.point) + watch_.correction / s.gamma1);
    if (!(distance > 0)) return;
    watch_.travelled += distance;
    const T secant = T(0.7) * distance / std::sqrt(squared<1>(o, s, s.direction, last_direction_));
    T& length = run_.length;
    if (secant < length / 2) run_.momentum_age = 0;
    const T growth = secant > 4 * length && length < T(0.25) ? T(1.5) : T(1.1);
    length = std::clamp(secant, length / 100, std::min(growth * length, run_.longest));
    run_.longest = std::min(T(1.05) * run_.longest, longest_length);
  }

  /// Counts the steps in a row whose correction of theta grew and rivalled theta - y itself.
  void watch_theta(const GaffaState<T>& s) {
    const T correction = blas::squared_distance(s.theta, carried_);
    const bool swung = correction > watch_.correction &&
                       2 * correction > blas::squared_distance(s.theta, s.layout.y(s.previous));
    watch_.swings = swung ? watch_.swings + 1 : 0;
    watch_.correction = correction;
  }

  [[nodiscard]] bool swinging() const { return watch_.swings >= 3; }

  struct SinceStart {
    T length = T(0.4), longest = longest_length, reach = 1;
    T caution = 1;  // on gamma1, so that theta too stays where the functors are finite
    Index momentum_age = 0;
    int retreats = 0;
    bool routine = false;
  };

  struct SinceMeasurement {
    Index measured_at = 0;
    T range = 0, travelled = 0, correction = infinity<T>;
    int swings = 0;
  };

  T smoothing_;
  detail::GapMetric<T> metric_;
  std::optional<detail::BroadGap<T>> broad_;
  SinceStart run_;
  SinceMeasurement watch_;
  Vector<T> anchor_;   // the last iterate before momentum
  Vector<T> carried_;  // theta before its own step
  Vector<T> last_direction_;
};

BILEVEL_PRECOMPILED(class AdaptiveStep<double>);

}  // namespace bilevel

#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "bilevel/algebra/cholesky.hpp"
#include "bilevel/algebra/lbfgs_memory.hpp"
#include "bilevel/core/thresholds.hpp"
#include "bilevel/forms/tracker.hpp"

namespace bilevel::detail {

/// For a smooth follower with no constraint and one solution. With H its Hessian in y, the adjoint
/// v solves H v = grad_y F, and the gradient is grad_x F less the change of grad_x f along v.
///
/// y and v both go on from their last values, and each solve only cuts its residual by a fixed
/// factor, so that their errors shrink with the steps in x. They share one quasi-Newton estimate of
/// H, whose diagonal follows a curvature that changes with x. F - v . grad_y f is right to second
/// order.
template <Real T>
class FreeTracker final : public Tracker<T> {
  using Tracker<T>::o_, Tracker<T>::kept_, Tracker<T>::trial_;

 public:
  /// `exact` is for a search that compares distant points, and needs each to be solved well.
  FreeTracker(const Oracle<T>& oracle, const Vector<T>& point, Deadline limit, bool exact = false)
      : Tracker<T>(oracle, point), loose_(exact ? T(1e-4) : T(0.12)), central_(exact) {
    this->deadline = limit;
    for (Vector<T>* v : {&probe_, &step_, &change_, &residual_, &origin_, &mark_}) v->resize(o_.ny);
    for (Vector<T>* v : {&slope_, &other_slope_, &product_}) v->resize(o_.nx + o_.ny);
    upper_slope_.resize(o_.size());
    adjoint_.setZero(o_.ny);
    memory_.resize(o_.ny, thresholds.tracking_pairs(o_.ny));
  }

  T follow(ConstRef<T> x, T accuracy) override {
    blas::copy(o_.x(trial_), x);
    blas::copy(o_.y(trial_), o_.y(kept_));
    return value_after_solve(loose_, accuracy);
  }

  T keep(Ref<T> gradient) override { return differentiate(loose_, gradient); }

  T refine(T accuracy, Ref<T> gradient) override {
    trial_ = kept_;
    central_ = true;
    return std::isnan(value_after_solve(tight(), accuracy)) ? not_a_number<T>
                                                            : differentiate(tight(), gradient);
  }

  /// Solves until f is at its least and F stands still. It is far cheaper than a solve from
  /// nothing, and serves to give a point that is not a solution its F.
  Reply<T> reply(const Question<T>& question, const Vector<T>& point) override {
    // On a copy, so that the descent's path does not depend on when it was judged.
    FreeTracker copy = *this;
    copy.deadline = question.deadline;
    Vector<T>& at = copy.trial_ = point;
    o_.gradient_xy(o_.x(at), o_.y(at), o_.z(at), copy.slope_);
    Reply<T> found{.status = ConvexStatus::Inaccurate};
    T value = o_.upper_value(at), change = infinity<T>;
    copy.next_look_ = 3;
    copy.slow_steps_ = 0;
    const bool solved = copy.solve_lower([&](Index k, T energy) {
      const bool looks = copy.is_look(k);
      if (looks) {
        const T before = std::exchange(value, o_.upper_value(at));
        change = std::abs(value - before);
      }
      found.error = energy / question.scales.lower.objective;
      return looks &&
             std::max(found.error, change / (1000 * question.scales.upper)) <= question.tolerance;
    });
    if (!solved) found.error = infinity<T>;
    found.point = at;
    return found;
  }

  /// Whether f has shown a direction without curvature, since this was last asked.
  bool was_flat() { return std::exchange(flat_, false); }

 private:
  [[nodiscard]] T tight() const { return loose_ / 6; }
  static constexpr T epsilon = machine_epsilon<T>;
  static constexpr T underflow = std::numeric_limits<T>::min() / epsilon;

  [[nodiscard]] Index most_steps() const { return std::min<Index>(200 + 20 * o_.ny, 10'000); }
  [[nodiscard]] T length() const { return local_length(max_abs(o_.y(trial_))); }

  T value_after_solve(T reduction, T accuracy) {
    o_.gradient_xy(o_.x(trial_), o_.y(trial_), o_.z(trial_), slope_);
    T goal = 0;
    begin_watch(o_.y(trial_));
    const bool solved = solve_lower([&](Index k, T energy) {
      if (k == 0) goal = reduction * reduction * energy;
      return has_slowed(k, o_.y(trial_)) && energy <= goal &&
             std::abs(blas::dot(adjoint_, o_.y(slope_))) <= accuracy;
    });
    if (!solved) return not_a_number<T>;
    upper_value_ = this->upper_value(trial_);
    return upper_value_ - blas::dot(adjoint_, o_.y(slope_));
  }

  /// step_ = about H^-1 v. Returns v . step_.
  T precondition(ConstRef<T> v) {
    blas::copy(step_, v);
    if (factored_) {
      memory_.apply(factor_, step_);
    } else if (diagonal_.size() > 0) {
      memory_.apply(diagonal_, step_);
    } else {
      blas::scale(step_, T(0.3) / positive_or_one(max_abs(v)), step_);
    }
    return blas::dot(v, step_);
  }

  /// Once slow solves have cost as many gradients as H does, its factor replaces the diagonal.
  void note_step(Index k) {
    if (k < 8 || o_.ny > thresholds.factored_follower || ++slow_steps_ < o_.ny) return;
    slow_steps_ = 0;
    Matrix<T> hessian(o_.ny, o_.ny);
    for (Index j = 0; j < o_.ny; ++j) {
      blas::generate(step_, [&](Index i) { return i == j ? T(1) : T(0); });
      multiply(step_, false);
      if (!(o_.y(product_)[j] > 0) || this->deadline.passed()) return;
      blas::copy(blas::column(hessian, j), o_.y(product_));
    }
    factored_ = factor_.factor(o_.ny, [&](MatrixRef<T> lower) {
      for (Index j = 0; j < o_.ny; ++j) {
        for (Index i = j; i < o_.ny; ++i) lower(i, j) = (hessian(i, j) + hessian(j, i)) / 2;
      }
    });
    memory_.clear();
  }

  void learn() {
    const T inverse_curvature = memory_.add(step_, change_);
    if (!(inverse_curvature > 0)) return;
    if (diagonal_.size() == 0) diagonal_.setConstant(o_.ny, inverse_curvature);
    // Penalties on single entries make those far stiffer than the rest.
    update_diagonal(step_, change_, inverse_curvature / 1000, diagonal_);
  }

  void begin_watch(ConstRef<T> v) {
    blas::copy(origin_, v);
    blas::copy(mark_, v);
    next_look_ = 1;
  }

  bool is_look(Index k) {
    if (k < next_look_) return false;
    next_look_ = k + 1 + k / 2;
    return true;
  }

  /// A flat direction hardly shows in the residual, but it keeps the iterates moving. True if the
  /// last third of a solve's k steps has added little to its whole move.
  bool has_slowed(Index k, ConstRef<T> v) {
    if (!is_look(k)) return false;
    const bool slowed = blas::distance(v, mark_) <= blas::distance(v, origin_) / 4;
    blas::copy(mark_, v);
    return slowed;
  }

  /// L-BFGS on y. f is convex, so slopes alone can guide the line search.
  bool solve_lower(const std::function<bool(Index, T)>& enough) {
    for (Index k = 0, slight = 0; k < most_steps() && !this->deadline.passed(); ++k) {
      const T energy = precondition(o_.y(slope_));
      if (!std::isfinite(energy)) return false;
      if (enough(k, energy)) return true;
      // Rounding bounds the accuracy, and a stiff follower's rounding makes longer steps.
      const T move = max_abs(step_) / (1 + max_abs(o_.y(trial_)));
      if (move <= 8 * epsilon || (move <= std::sqrt(epsilon) / 100 && ++slight > 10)) return true;
      const T fraction = search(energy, std::min(T(1), 1 / move), 8 * epsilon / move);
      if (!(fraction > 0)) return fraction == 0;
      bool resolved = false;
      for (Index j = 0; j < o_.ny; ++j)
        resolved |= std::abs(step_[j]) > 1000 * epsilon * std::abs(probe_[j]);
      if (resolved) learn();
      note_step(k);
    }
    return false;
  }

  /// Returns the share of the step that it took: 0 if that fell below `least`, and NaN on failure.
  T search(T energy, T fraction, T least) {
    for (int attempt = 0; attempt < 30; ++attempt) {
      if (fraction < least) return all_finite(other_slope_) ? 0 : not_a_number<T>;
      blas::combine(probe_, o_.y(trial_), -fraction, step_);
      o_.gradient_xy(o_.x(trial_), probe_, o_.z(trial_), other_slope_);
      const T rise = -blas::dot(o_.y(other_slope_), step_);
      if (rise <= energy / 2) {
        blas::scale(step_, -fraction, step_);
        blas::combine(change_, o_.y(other_slope_), -1, o_.y(slope_));
        blas::copy(o_.y(trial_), probe_);
        slope_.swap(other_slope_);
        return max_abs(probe_) < 1 / epsilon ? fraction : not_a_number<T>;
      }
      fraction *= std::isfinite(rise) ? std::max(energy / (energy + rise), T(0.01)) : T(0.1);
    }
    return not_a_number<T>;
  }

  /// product_ = the change of f's gradient in x and y, along a direction in y.
  void multiply(const Vector<T>& direction, bool central) {
    const T h = std::pow(epsilon, central ? T(0.3) : T(0.4)) * length() / max_abs(direction);
    const auto gradient_at = [&](T distance, Vector<T>& out) {
      blas::combine(probe_, o_.y(trial_), distance, direction);
      o_.gradient_xy(o_.x(trial_), probe_, o_.z(trial_), out);
    };
    gradient_at(h, product_);
    if (central) gradient_at(-h, other_slope_);
    blas::add(product_, -1, central ? other_slope_ : slope_);
    blas::scale(product_, 1 / (central ? 2 * h : h), product_);
  }

  /// Conjugate directions on H v = grad_y F. Each product also gives its share of the gradient.
  T differentiate(T reduction, Ref<T> gradient) {
    this->upper_gradient(trial_, upper_slope_);
    blas::copy(gradient, o_.x(upper_slope_));
    blas::copy(residual_, o_.y(upper_slope_));
    // Goes along a direction for as long as that lowers v'Hv / 2 - v . grad_y F.
    const auto advance = [&](Vector<T>& direction, bool central) {
      multiply(direction, central);
      const T curvature = blas::dot(direction, o_.y(product_));
      if (!(curvature > 0)) return false;
      const T distance = blas::dot(direction, residual_) / curvature;
      blas::scale(direction, distance, direction);
      blas::scale(change_, distance, o_.y(product_));
      blas::add(residual_, -1, change_);
      blas::add(gradient, -distance, o_.x(product_));
      return true;
    };
    if (max_abs(adjoint_) < std::sqrt(underflow) || !advance(adjoint_, central_))
      blas::fill(adjoint_, 0);
    const T rounding =
        std::pow(epsilon, T(1.3)) * blas::dot(adjoint_, o_.y(upper_slope_)) + underflow;
    T goal = 0;
    begin_watch(adjoint_);
    for (Index k = 0; k < most_steps() && !this->deadline.passed(); ++k) {
      const T energy = precondition(residual_);
      if (k == 0) goal = reduction * reduction * energy;
      if (energy <= rounding || (has_slowed(k, adjoint_) && energy <= goal)) {
        kept_ = trial_;
        return upper_value_ - blas::dot(adjoint_, o_.y(slope_));
      }
      if (!advance(step_, false)) {
        flat_ = all_finite(product_);
        blas::fill(adjoint_, 0);
        break;
      }
      blas::add(adjoint_, 1, step_);
      learn();
      note_step(k);
    }
    return not_a_number<T>;
  }

  LbfgsMemory<T> memory_;
  Cholesky<T> factor_;
  Vector<T> diagonal_;                       // of H's inverse; empty before the first step
  Vector<T> slope_, other_slope_, product_;  // of f, in x and y
  Vector<T> upper_slope_, adjoint_, residual_, probe_, step_, change_;
  Vector<T> origin_, mark_;  // where a solve began, and where it was at the last look
  Index next_look_ = 1, slow_steps_ = 0;
  T upper_value_ = 0;
  T loose_;  // the share of its residual that a solve leaves
  bool central_, factored_ = false, flat_ = false;
};

BILEVEL_PRECOMPILED(class FreeTracker<double>);

}  // namespace bilevel::detail

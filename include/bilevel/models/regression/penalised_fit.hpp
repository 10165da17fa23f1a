#pragma once

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "bilevel/core/monitor.hpp"
#include "bilevel/core/types.hpp"
#include "bilevel/models/regression/fold_loss.hpp"
#include "bilevel/models/regression/support_hessian.hpp"

namespace bilevel::detail {

template <Real T>
T soft_threshold(T value, T threshold) {
  return std::copysign(std::max(std::abs(value) - threshold, T(0)), value);
}

/// Solves  min loss(beta) + sum_m penalties[m] |beta_m|_2 + penalties[M] |beta|_1  on one fold.
///
/// Coordinate descent on a working set finds the nonzero coefficients. Once it has spent what a
/// factorisation costs, Newton steps on those finish the job, whatever the conditioning.
template <Real T>
class PenalisedFit {
 public:
  explicit PenalisedFit(FoldLoss<T> loss)
      : loss_(std::move(loss)),
        hessian_(loss_.design().columns()),
        work_(loss_.design().columns(), 4),
        gradient_(loss_.design().columns()) {}

  FoldLoss<T>& loss() { return loss_; }
  [[nodiscard]] const FoldLoss<T>& loss() const { return loss_; }
  SupportHessian<T>& hessian() { return hessian_; }
  /// The loss's gradient at the last solution.
  [[nodiscard]] const Vector<T>& gradient() const { return gradient_; }

  /// Starts from beta. The tolerance is on the change in the predictions, relative to the residual.
  /// An infinite penalty holds its group at zero. Returns false if a limit came first.
  bool solve(ConstRef<T> penalties, T tolerance, Ref<T> beta, const Deadline& deadline = {}) {
    l1_ = penalties[groups().count()];
    damping_ = hessian_.least_damping;
    for (Index j = 0; j < beta.size(); ++j) {
      const bool closed = penalties[loss_.design().group_of(j)] == infinity<T>;
      if (closed || loss_.curvature(j) == 0) beta[j] = 0;
    }
    entering_.clear();
    // While the working set grows from solve to solve, cheap passes settle it first.
    T accuracy = std::exchange(growing_, false) ? std::max(tolerance, T(1e-3)) : tolerance;
    for (int round = 0; round < 200; ++round) {
      focus(beta);
      const bool solved = descend(penalties, accuracy, beta, deadline);
      loss_.gradient(loss_.blend(), beta, gradient_);
      if (!solved) return false;
      if (find_entering(penalties, beta)) {
        growing_ = true;
        continue;
      }
      if (accuracy == tolerance) return true;
      accuracy = tolerance;
    }
    return false;
  }

  /// The least penalty that keeps a group at zero, at the last solution.
  [[nodiscard]] T threshold(Index group) const {
    return (gradient_.segment(groups().start(group), groups().size(group)).array().abs() - l1_)
        .max(T(0))
        .matrix()
        .norm();
  }

 private:
  static constexpr T most_damping = T(0.1);

  [[nodiscard]] const Groups& groups() const { return loss_.design().groups(); }

  void focus(ConstRef<T> beta) {
    for (Index j = 0; j < beta.size(); ++j) {
      if (beta[j] != 0) entering_.push_back(j);
    }
    loss_.focus(entering_);
  }

  /// Lists the columns outside the working set that should move, the most urgent groups first.
  bool find_entering(ConstRef<T> penalties, ConstRef<T> beta) {
    entering_.clear();
    if (loss_.complete()) return false;
    urgent_.clear();
    for (Index m = 0; m < groups().count(); ++m) {
      const bool zero = beta.segment(groups().start(m), groups().size(m)).isZero(0);
      const T excess = zero ? threshold(m) - penalties[m] : infinity<T>;
      if (excess > 0) urgent_.emplace_back(-excess, m);
    }
    std::sort(urgent_.begin(), urgent_.end());
    const Index budget = std::max<Index>(32, (beta.array() != 0).count());
    Index added = 0;
    for (const auto& [excess, m] : urgent_) {
      for (Index j = groups().start(m); j < groups().start(m + 1); ++j) {
        if (beta[j] != 0 || std::abs(gradient_[j]) <= l1_ || loss_.curvature(j) == 0) continue;
        entering_.push_back(j);
        added += loss_.in_working_set(j) ? 0 : 1;
      }
      if (added >= budget) break;
    }
    return added > 0;
  }

  /// Solves on the working set.
  bool descend(ConstRef<T> penalties, T tolerance, Ref<T> beta, const Deadline& deadline) {
    loss_.reset(beta);
    const T residual = std::sqrt(2 * loss_.rough_value(beta));
    Index sweeps = 0;
    for (Index round = 0; round < 20000; ++round) {
      const T change = std::sqrt(sweep(penalties, beta));
      T size = 0;
      Index nonzeros = 0;
      for (const Index j : loss_.working_set()) {
        if (beta[j] == 0) continue;
        size += std::abs(beta[j]) * std::sqrt(loss_.curvature(j));
        ++nonzeros;
      }
      // Ties between columns can hold the last digits back for ever, so long runs settle for six.
      const T goal = residual * (round < 1000 ? tolerance : std::max(tolerance, T(1e-6)));
      if (change <= std::max(goal, 16 * machine_epsilon<T> * size)) return true;
      if (++sweeps <= newton_cost(nonzeros)) continue;
      if (deadline.passed()) break;
      // A step that was cut short, by a zero or by damping, is followed at once by the next.
      for (int k = 0; k < 16 && newton_step(penalties, beta); ++k) ++round;
      sweeps = 0;
      round += 10;
    }
    return false;
  }

  /// In sweeps.
  [[nodiscard]] Index newton_cost(Index nonzeros) const {
    if (!loss_.has_gram()) return 30;
    return 1 + nonzeros * (nonzeros + 100) / (12 * (std::ssize(loss_.working_set()) + 50));
  }

  /// One pass over the working set. Returns twice the largest decrease that a move promised.
  T sweep(ConstRef<T> penalties, Ref<T> beta) {
    const Indices working = loss_.working_set();
    T largest = 0;
    for (size_t first = 0, last = 0; first < working.size(); first = last) {
      const Index m = loss_.design().group_of(working[first]);
      T square = 0;
      for (; last < working.size() && working[last] < groups().start(m + 1); ++last) {
        square += beta[working[last]] * beta[working[last]];
      }
      const Indices columns = working.subspan(first, last - first);
      const bool closed = square == 0 && columns.size() > 1;
      largest = std::max(largest, closed ? open_group(columns, penalties[m], beta)
                                         : update_group(columns, penalties[m], square, beta));
    }
    return largest;
  }

  /// Leaves zero along the steepest direction, if that descends.
  T open_group(Indices columns, T penalty, Ref<T> beta) {
    Ref<T> direction = work_.col(0).head(std::ssize(columns));
    for (Index k = 0; k < direction.size(); ++k) {
      const bool constant = loss_.curvature(columns[k]) == 0;
      direction[k] = constant ? 0 : soft_threshold(-loss_.partial(columns[k]), l1_);
    }
    const T norm = direction.norm();
    if (norm <= penalty) return 0;
    Ref<T> image = work_.col(1).head(direction.size());
    loss_.multiply(columns, direction, image);
    const T slope = norm * (norm - penalty);
    const T step = slope / direction.dot(image);
    if (!(step > 0 && step < infinity<T>)) return 0;
    for (Index k = 0; k < direction.size(); ++k) set(columns[k], step * direction[k], beta);
    return slope * step;
  }

  /// Minimises over each coefficient in turn, with |beta_m| bounded by its tangent in |beta_m|^2;
  /// then tries the whole group at zero, which single coefficients reach only in the limit.
  T update_group(Indices columns, T penalty, T square, Ref<T> beta) {
    T largest = 0;
    Index nonzeros =
        std::count_if(columns.begin(), columns.end(), [&](Index j) { return beta[j] != 0; });
    for (const Index j : columns) {
      const T curvature = loss_.curvature(j);
      if (curvature == 0) continue;
      const T old = beta[j];
      const Index others = nonzeros - (old != 0 ? 1 : 0);
      const T pull = curvature * old - loss_.partial(j);
      const T total = curvature + (others > 0 ? penalty / std::sqrt(square) : 0);
      const T next = soft_threshold(pull, others > 0 ? l1_ : l1_ + penalty) / total;
      if (next == old) continue;
      set(j, next, beta);
      nonzeros = others + (next != 0 ? 1 : 0);
      const T before = std::exchange(square, square + (next - old) * (next + old));
      if (square < before / 1024) square = squared_norm(columns, beta);
      largest = std::max(largest, total * (next - old) * (next - old));
    }
    if (nonzeros < 2) return largest;
    T radial = penalty * std::sqrt(square);
    T bound = 0;  // On the square root of the loss's curvature along beta_m.
    for (const Index j : columns) {
      if (beta[j] == 0) continue;
      radial += beta[j] * loss_.partial(j) + l1_ * std::abs(beta[j]);
      bound += std::abs(beta[j]) * std::sqrt(loss_.curvature(j));
    }
    if (radial < bound * bound) return largest;
    for (const Index j : columns) set(j, 0, beta);
    return std::max(largest, radial);
  }

  static T squared_norm(Indices columns, ConstRef<T> beta) {
    T sum = 0;
    for (const Index j : columns) sum += beta[j] * beta[j];
    return sum;
  }

  void set(Index j, T value, Ref<T> beta) {
    if (value != beta[j]) loss_.move(j, value - beta[j]);
    beta[j] = value;
  }

  /// A Newton step that stops coefficients and groups at zero. True if it was cut short.
  bool newton_step(ConstRef<T> penalties, Ref<T> beta) {
    hessian_.factor(loss_, beta, penalties, damping_);
    const Indices support = hessian_.support();
    Ref<T> slopes = work_.col(0).head(hessian_.size());
    Ref<T> direction = work_.col(1).head(hessian_.size());
    Ref<T> move = work_.col(2).head(hessian_.size());
    for (const auto& block : hessian_.blocks()) {
      for (Index k = block.start; k < block.start + block.size; ++k) {
        const T value = beta[support[k]];
        slopes[k] = loss_.partial(support[k]) + std::copysign(l1_, value);
        direction[k] = -slopes[k] - block.bend * value;
      }
    }
    hessian_.solve(loss_, T(1e-3), direction);
    T first_zero = 1;
    for (Index k = 0; k < direction.size(); ++k) {
      if (direction[k] * beta[support[k]] >= 0) continue;
      first_zero = std::min(first_zero, -beta[support[k]] / direction[k]);
    }
    T step = 1;
    for (int trial = 0; trial < 8; ++trial) {
      if (change_along(step, penalties, beta) < 0) {
        adapt_damping(trial);
        bool cut = damping_ > hessian_.least_damping;
        for (Index k = 0; k < move.size(); ++k) {
          set(support[k], beta[support[k]] + move[k], beta);
          cut |= beta[support[k]] == 0;
        }
        return cut;
      }
      step = step > first_zero && (trial >= 2 || step / 3 < first_zero) ? first_zero : step / 3;
    }
    // More damping, until it proves no help either.
    damping_ = damping_ < most_damping ? raised_damping() : hessian_.least_damping;
    return false;
  }

  /// Near-singular directions carry many coefficients across zero at once, and force short steps.
  void adapt_damping(int shortenings) {
    if (shortenings == 0) damping_ = std::max(damping_ / 4, hessian_.least_damping);
    if (shortenings >= 2) damping_ = raised_damping();
  }
  [[nodiscard]] T raised_damping() const {
    return std::clamp(10 * damping_, T(1e-5), most_damping);
  }

  /// Writes the clipped move for a step length, and returns the objective's change.
  T change_along(T step, ConstRef<T> penalties, ConstRef<T> beta) {
    const Indices support = hessian_.support();
    const auto [slopes, direction] = std::pair(work_.col(0), work_.col(1));
    Ref<T> move = work_.col(2).head(hessian_.size());
    Ref<T> image = work_.col(3).head(hessian_.size());
    T change = 0;
    for (const auto& block : hessian_.blocks()) {
      const T radial = hessian_.unit()
                           .segment(block.start, block.size)
                           .dot(direction.segment(block.start, block.size));
      const bool closes = block.norm + step * radial <= 0;
      T growth = 0;
      T square = 0;
      for (Index k = block.start; k < block.start + block.size; ++k) {
        const T value = beta[support[k]];
        const bool crosses = direction[k] * value < 0 && step >= -value / direction[k];
        move[k] = closes || crosses ? -value : step * direction[k];
        change += slopes[k] * move[k];
        growth += move[k] * (2 * value + move[k]);
        square += (value + move[k]) * (value + move[k]);
      }
      change += penalties[block.group] * growth / (std::sqrt(square) + block.norm);
    }
    loss_.multiply(support, move, image);
    return change + move.dot(image) / 2;
  }

  FoldLoss<T> loss_;
  SupportHessian<T> hessian_;
  Matrix<T> work_;
  Vector<T> gradient_;
  T l1_ = 0;
  T damping_ = SupportHessian<T>::least_damping;
  bool growing_ = false;
  std::vector<Index> entering_;
  std::vector<std::pair<T, Index>> urgent_;
};

}  // namespace bilevel::detail

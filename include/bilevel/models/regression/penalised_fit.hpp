#pragma once

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "bilevel/core/monitor.hpp"
#include "bilevel/models/regression/descent.hpp"
#include "bilevel/models/regression/fold_loss.hpp"

namespace bilevel::detail {

/// Solves  min loss(beta) + sum_m penalties[m] |beta_m|_2 + penalties[M] |beta|_1  on one fold. An
/// infinite penalty holds its group at zero.
///
/// After `begin`, each round is a `descend` on a working set and a `review` of the whole gradient,
/// which the caller finds in between for all folds at once.
template <Real T>
class PenalisedFit {
 public:
  /// The design must outlive the fit.
  PenalisedFit(const Design<T>& design, const Split& split)
      : loss_(design, split),
        descent_(design),
        gradient_(Vector<T>::Zero(design.columns())),
        chosen_(design.columns()) {
    working_.reserve(design.columns());
    candidates_.reserve(design.columns());
    waiting_.reserve(design.groups().count());
  }

  FoldLoss<T>& loss() { return loss_; }
  [[nodiscard]] const FoldLoss<T>& loss() const { return loss_; }
  /// The last working set, whose point is the last solution.
  WorkingLoss<T>& working_loss() { return descent_.loss(); }
  SupportHessian<T>& hessian() { return descent_.newton().hessian(); }
  /// The loss's gradient after the last round.
  Vector<T>& gradient() { return gradient_; }
  [[nodiscard]] bool finished() const { return finished_; }
  /// False if a limit came first.
  [[nodiscard]] bool solved() const { return solved_; }

  /// The last gradient predicts which columns will be needed.
  void begin(ConstRef<T> penalties, T tolerance, Ref<T> beta) {
    l1_ = penalties[groups().count()];
    tolerance_ = tolerance;
    // While the working set grows from solve to solve, cheap passes settle it first.
    accuracy_ = std::exchange(growing_, false) && tolerance < T(1e-5) ? T(1e-3) : tolerance;
    finished_ = false;
    rounds_ = 0;
    descent_.newton().forget_damping();
    for (const Index j : working_) chosen_[j] = 0;
    working_.clear();
    find_candidates(penalties, beta);
    widen();
  }

  void descend(T validation_weight, ConstRef<T> penalties, Ref<T> beta, const Deadline& deadline) {
    WorkingLoss<T>& working = working_loss();
    const T* const known_gradient = rounds_ > 0 ? gradient_.data() : nullptr;
    if (widened_) working.focus(loss_, validation_weight, working_, beta, known_gradient);
    widened_ = false;
    solved_ = descent_.descend(penalties, accuracy_, deadline) && ++rounds_ < 200;
    for (Index k = 0; k < working.size(); ++k) beta[working_[k]] = working.x(k);
  }

  void review(ConstRef<T> penalties, Ref<T> beta) {
    const T negligible = 2 * accuracy_ * accuracy_ * working_loss().rough_value();
    if (solved_ && find_candidates(penalties, beta) > negligible) {
      growing_ = true;
      widen();
    } else {
      finished_ = !solved_ || std::exchange(accuracy_, tolerance_) == tolerance_;
    }
  }

  /// The least penalty that keeps a group at zero, at the last solution.
  [[nodiscard]] T threshold(Index group) const {
    T square = 0;
    for (Index j = groups().start(group); j < groups().start(group + 1); ++j) {
      const T excess = soft_threshold(gradient_[j], l1_);
      square += excess * excess;
    }
    return std::sqrt(square);
  }

 private:
  static constexpr T nearly = T(0.9);

  /// A group's part of the candidates. `excess` is its pull beyond its penalty; infinite if it is
  /// nonzero already.
  struct Waiting {
    T excess;
    std::size_t first, last;
  };

  [[nodiscard]] const Groups& groups() const { return loss_.design().groups(); }

  [[nodiscard]] bool stirs(Index j, ConstRef<T> beta) const {
    return beta[j] != 0 || std::abs(gradient_[j]) > nearly * l1_;
  }

  /// Lists the columns that are nonzero or should move, and those that nearly should if they cost
  /// little. Returns twice the largest decrease that one outside the working set promises.
  T find_candidates(ConstRef<T> penalties, Ref<T> beta) {
    candidates_.clear();
    waiting_.clear();
    nonzeros_ = 0;
    T promise = 0;
    const Eigen::Ref<const Vector<T>> point = beta;
    for (Index j = 0; j < beta.size(); ++j) {
      if (!stirs(j, point)) continue;
      const Index group = loss_.design().group_of(j);
      const Index end = groups().start(group + 1);
      for (Index k = j; k < end; ++k) {
        if (penalties[group] == infinity<T> || loss_.variances()[k] == 0) beta[k] = 0;
      }
      if (penalties[group] < infinity<T>) {
        promise = std::max(promise, add_candidates(j, end, penalties[group], point));
      }
      j = end - 1;
    }
    return promise;
  }

  /// The same for the columns of one group.
  T add_candidates(Index from, Index end, T penalty, ConstRef<T> beta) {
    const std::size_t first = candidates_.size();
    const Index nonzeros_before = nonzeros_;
    T square = 0;
    T promise = 0;
    bool cheap = true;
    for (Index j = from; j < end; ++j) {
      if (!stirs(j, beta) || loss_.variances()[j] == 0) continue;
      const T excess = soft_threshold(gradient_[j], l1_);
      const bool remembered = working_loss().remembers(j);
      if (beta[j] == 0 && excess == 0 && !remembered) continue;
      cheap = cheap && remembered;
      square += excess * excess;
      if (chosen_[j] == 0) promise = std::max(promise, excess * excess / loss_.variances()[j]);
      nonzeros_ += beta[j] != 0 ? 1 : 0;
      candidates_.push_back(j);
    }
    const bool open = nonzeros_ > nonzeros_before;
    const T norm = open ? infinity<T> : std::sqrt(square);
    if (candidates_.size() == first || norm < (cheap ? nearly : 1) * penalty) return 0;
    waiting_.push_back({norm - penalty, first, candidates_.size()});
    return norm > penalty ? promise * (1 - penalty / norm) * (1 - penalty / norm) : 0;
  }

  /// Adds the nonzero groups' candidates to the working set, and those of the most urgent others.
  void widen() {
    std::ranges::sort(waiting_, std::greater(), &Waiting::excess);
    Index budget = std::max<Index>(32, nonzeros_);
    for (const auto& [excess, first, last] : waiting_) {
      if (budget <= 0) break;
      for (std::size_t k = first; k < last; ++k) {
        if (std::exchange(chosen_[candidates_[k]], 1) != 0) continue;
        working_.push_back(candidates_[k]);
        if (excess < infinity<T>) --budget;
      }
    }
    std::ranges::sort(working_);
    widened_ = true;
  }

  FoldLoss<T> loss_;
  Descent<T> descent_;
  Vector<T> gradient_;
  T l1_ = 0, tolerance_ = 0, accuracy_ = 0;
  int rounds_ = 0;
  bool growing_ = false, widened_ = false, solved_ = false, finished_ = false;
  std::vector<Index> working_, candidates_;
  std::vector<char> chosen_;  ///< Whether each column is in the working set.
  std::vector<Waiting> waiting_;
  Index nonzeros_ = 0;
};

}  // namespace bilevel::detail

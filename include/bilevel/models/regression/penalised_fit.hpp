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
    if (std::exchange(widened_, false))
      working.focus(loss_, validation_weight, working_, beta,
                    rounds_ > 0 ? gradient_.data() : nullptr);
    solved_ = descent_.descend(penalties, accuracy_, deadline) && ++rounds_ < 200;
    for (Index k = 0; k < working.size(); ++k) beta[working_[k]] = working.x(k);
  }

  void review(ConstRef<T> penalties, Ref<T> beta) {
    if (solved_ && find_candidates(penalties, beta) >
                       accuracy_ * accuracy_ * 2 * working_loss().rough_value()) {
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
  /// A group at zero, by its part of the candidates.
  struct Waiting {
    T excess;
    std::size_t first, last;
  };

  [[nodiscard]] const Groups& groups() const { return loss_.design().groups(); }

  /// Lists the columns that are nonzero or should move, and those that nearly should if they cost
  /// little. Returns twice the largest decrease that one outside the working set promises.
  T find_candidates(ConstRef<T> penalties, Ref<T> beta) {
    const T nearly = T(0.9);
    const T least = nearly * l1_;
    const auto wanted = [&](Index j) { return beta[j] != 0 || std::abs(gradient_[j]) > least; };
    candidates_.clear();
    waiting_.clear();
    nonzeros_ = 0;
    T promise = 0;
    for (Index j = 0; j < beta.size();) {
      if (!wanted(j)) {
        ++j;
        continue;
      }
      const Index group = loss_.design().group_of(j);
      const T penalty = penalties[group];
      const std::size_t first = candidates_.size();
      const Index nonzeros_before = nonzeros_;
      T square = 0;
      T outside = 0;
      bool cheap = true;
      for (; j < groups().start(group + 1); ++j) {
        if (penalty == infinity<T> || loss_.variances()[j] == 0)
          beta[j] = 0;
        else if (wanted(j)) {
          const T excess = soft_threshold(gradient_[j], l1_);
          const bool remembered = working_loss().remembers(j);
          if (beta[j] == 0 && excess == 0 && !remembered) continue;
          cheap &= remembered;
          square += excess * excess;
          if (chosen_[j] == 0) outside = std::max(outside, excess * excess / loss_.variances()[j]);
          nonzeros_ += beta[j] != 0 ? 1 : 0;
          candidates_.push_back(j);
        }
      }
      const T norm = std::sqrt(square);
      if (nonzeros_ > nonzeros_before) {
        waiting_.push_back({infinity<T>, first, candidates_.size()});
        promise = std::max(promise, outside);
      } else if (candidates_.size() > first && norm >= (cheap ? nearly : 1) * penalty) {
        waiting_.push_back({norm - penalty, first, candidates_.size()});
        if (norm > penalty)
          promise = std::max(promise, outside * (1 - penalty / norm) * (1 - penalty / norm));
      }
    }
    return promise;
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

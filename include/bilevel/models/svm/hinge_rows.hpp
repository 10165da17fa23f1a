#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "bilevel/models/algebra/gram_system.hpp"
#include "bilevel/models/svm/line_search.hpp"

namespace bilevel::detail {

/// A run of one fold's terms weight_j max{r_j, 0}, with r_j = 1 - a_j . y, inside an augmented
/// Lagrangian. One thread works on it at a time.
///
/// With a multiplier alpha_j in [0, 1] and the penalty sigma, a hinge becomes a smooth term whose
/// derivative in r_j is the force clip(alpha_j + sigma r_j, 0, 1). Only rows in the band where
/// that is not clipped have curvature, and only rows whose force changes touch the gradient.
template <Real T>
class alignas(64) HingeRows {
 public:
  /// Row k here is slot `first_slot + k` of the fold. Slots from `train_count` on validate.
  HingeRows(const RowStore<T>& store, std::span<const Index> rows, Index fold, Index first_slot,
            Index train_count)
      : store_(&store),
        fold_(fold),
        first_slot_(first_slot),
        train_count_(train_count - first_slot),
        ramps_(std::ssize(rows)),
        pull_(store.columns()) {
    terms_.reserve(rows.size());
    switched_.reserve(rows.size());
    for (const Index row : rows) terms_.push_back({.row = row});
  }

  [[nodiscard]] Index fold() const { return fold_; }
  [[nodiscard]] Ramps<T>& ramps() { return ramps_; }
  /// Minus the gradient in y.
  [[nodiscard]] const Vector<T>& pull() const { return pull_; }
  /// Of the forces less the multipliers: the largest magnitude, and the weighted sum of squares.
  [[nodiscard]] T largest_change() const { return largest_change_; }
  [[nodiscard]] T squared_change() const { return squared_change_; }

  /// Takes every residual and the gradient afresh at y.
  void start(const T* y, T validation_weight, T sigma) {
    validation_weight_ = validation_weight;
    pull_.setZero();
    for (Term& term : terms_) {
      term.residual = 1 - store_->dot(term.row, y);
      term.force = 0;
      term.rate = 0;
    }
    move(0, sigma);
  }

  /// Prepares the line search along d.
  void aim(const T* d, T sigma) {
    ramps_.clear();
    for (Index k = 0; Term & term : terms_) {
      term.rate = -store_->dot(term.row, d);
      ramps_.add(term.alpha + sigma * term.residual, sigma * term.rate, weight(k++) * term.rate, 1);
    }
  }

  /// Goes a step along the last aim, and brings the forces up to date.
  void move(T step, T sigma) {
    T largest = 0;
    T squares = 0;
    switched_.clear();
    for (Index k = 0; k < std::ssize(terms_); ++k) {
      Term& term = terms_[k];
      term.residual += step * term.rate;
      const T force = clip(term.alpha + sigma * term.residual, T(1));
      const T change = force - term.alpha;
      largest = std::max(largest, std::abs(change));
      squares += weight(k) * change * change;
      if (force == term.force) continue;
      store_->add_to(term.row, weight(k) * (force - term.force), pull_.data());
      if (piece(force, T(1)) != piece(term.force, T(1))) switched_.push_back(k);
      term.force = force;
    }
    largest_change_ = largest;
    squared_change_ = squares;
  }

  /// Tells the fold's system of the rows that entered, left or crossed the band in the last move.
  /// True if there are any.
  bool report_switches(GramSystem<T>& gram) const {
    for (const Index k : switched_) {
      gram.set_weight(first_slot_ + k, piece(terms_[k].force, T(1)) == 1 ? weight(k) : T(0));
    }
    return !switched_.empty();
  }

  /// The multiplier update.
  void accept_forces() {
    for (Term& term : terms_) term.alpha = term.force;
  }

  /// gradient += what the penalty sigma adds after an update, if the band keeps its rows.
  void add_band_gradient(T sigma, T* gradient) const {
    for (Index k = 0; k < std::ssize(terms_); ++k) {
      if (piece(terms_[k].force, T(1)) != 1) continue;
      store_->add_to(terms_[k].row, -weight(k) * sigma * terms_[k].residual, gradient);
    }
  }

  /// How far the hinges lie above their minorants force * r.
  [[nodiscard]] T complementarity() const {
    T sum = 0;
    for (Index k = 0; const Term& term : terms_) {
      sum += weight(k++) * (std::max(term.residual, T(0)) - term.force * term.residual);
    }
    return sum;
  }

  /// Calls visit(row, force) on the rows that have one.
  template <class Visit>
  void for_each_force(const Visit& visit) const {
    for (const Term& term : terms_) {
      if (term.force > 0) visit(term.row, term.force);
    }
  }

 private:
  struct Term {
    Index row;
    T alpha = 0, residual = 0, force = 0, rate = 0;
  };

  [[nodiscard]] T weight(Index k) const { return k < train_count_ ? T(1) : validation_weight_; }

  const RowStore<T>* store_;
  Index fold_, first_slot_, train_count_;
  std::vector<Term> terms_;
  std::vector<Index> switched_;
  Ramps<T> ramps_;
  Vector<T> pull_;
  T validation_weight_ = 0, largest_change_ = 0, squared_change_ = 0;
};

}  // namespace bilevel::detail

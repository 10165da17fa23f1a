#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "bilevel/forms/kkt_program.hpp"

namespace bilevel::detail {

/// An active inequality of the lower level: a row, or a bound of one of its variables. On a piece
/// it is either held, with no slack, or released, with no multiplier.
struct Contact {
  Index pair = 0;
  Index row = -1;  ///< Among the active rows; -1 for a bound.
  int sign = 1;    ///< -1 at an upper bound, where the slack and the multiplier change sign.

  [[nodiscard]] Side open() const { return sign > 0 ? Side::NotUpper : Side::NotLower; }
  [[nodiscard]] Side held() const {
    return row >= 0 ? Side::Between : sign > 0 ? Side::Lower : Side::Upper;
  }
  [[nodiscard]] Side released() const { return row >= 0 ? Side::Lower : Side::Between; }
};

/// The lower level's constraints that are active at a point of a KktProgram, within a margin. Its
/// rows are those of g, h and the sets; the variables before their multipliers are called primal.
template <Real T>
class ActiveSet {
 public:
  struct Row {
    Index pair;
    bool equality;
    T norm = 1;        ///< Of its gradient in the primal variables.
    T multiplier = 0;  ///< Of the row divided by that norm.
  };

  /// The references must outlive it. It takes no row's derivative.
  ActiveSet(const Oracle<T>& oracle, const KktProgram<T>& program, const Vector<T>& u, T margin)
      : program_(program),
        u_(u),
        nx_(oracle.nx),
        primal_(primal_size(oracle)),
        margin_(margin),
        reach_(margin + 8 * machine_epsilon<T> * extent(blas::head(u, primal_))),
        values_(program.rows()),
        sides_(static_cast<std::size_t>(program.pairs()), Side::Between) {
    program.evaluate(u, values_);
    for (Index j = 0; j < program.pairs(); ++j) j < lower_size() ? sort_variable(j) : sort_row(j);
    if (!contacts_.empty()) measure_sway();
  }

  [[nodiscard]] const KktProgram<T>& program() const { return program_; }
  [[nodiscard]] const Vector<T>& point() const { return u_; }
  [[nodiscard]] Index nx() const { return nx_; }
  [[nodiscard]] Index primal() const { return primal_; }
  /// The lower level's primal variables, which are the first pairs.
  [[nodiscard]] Index lower_size() const { return primal_ - nx_; }
  /// A constraint nearer than this is active.
  [[nodiscard]] T reach() const { return reach_; }
  /// Of the program's rows: T, then G.
  [[nodiscard]] const Vector<T>& values() const { return values_; }
  /// Open for the contacts, and decided for every other pair.
  [[nodiscard]] const Sides& sides() const { return sides_; }
  [[nodiscard]] const std::vector<Contact>& contacts() const { return contacts_; }
  [[nodiscard]] Index row_count() const { return std::ssize(rows_); }
  [[nodiscard]] const Row& row(Index k) const { return at(rows_, k); }
  /// True for a primal variable that has no room to move, so that its T is free.
  [[nodiscard]] bool is_fixed(Index j) const {
    return program_.ceiling(j) - program_.floor(j) <= 2 * reach_;
  }

  /// Whether the contact's multiplier is about zero, as far as can be told without the normals.
  [[nodiscard]] bool is_weak(const Contact& contact) const {
    if (contact.row >= 0) return u_[nx_ + contact.pair] <= reach_;
    return std::abs(values_[contact.pair]) <= allowance_[contact.pair];
  }

  /// The gradient of the program's row i in the primal variables; valid until the next call.
  auto gradient_of(Index i, const Vector<T>& u) {
    if (weights_.size() == 0) weights_.setZero(program_.rows());
    gradient_.resize(program_.size());
    weights_[i] = 1;
    program_.rows_gradient(u, weights_, gradient_);
    weights_[i] = 0;
    return blas::head(gradient_, primal_);
  }

  /// The same in all the program's variables, and of F for a negative i.
  const Vector<T>& full_gradient_of(Index i, const Vector<T>& u) {
    if (i >= 0) {
      gradient_of(i, u);
      return gradient_;
    }
    gradient_.resize(program_.size());
    program_.gradient(u, Vector<T>::Zero(program_.rows()), gradient_);
    return gradient_;
  }
  /// From such a gradient, the slope in the multiplier of row k's unit normal.
  [[nodiscard]] T price_slope(const Vector<T>& gradient, Index k) const {
    return gradient[nx_ + row(k).pair] / (program_.unit(row(k).pair) * row(k).norm);
  }

  /// Finds the rows' normals, and with them all that follows. False if one is not finite.
  bool linearise() {
    normals_.resize(primal_, row_count());
    terms_.setZero(lower_size());
    for (Index k = 0; k < row_count(); ++k) {
      Row& active = at(rows_, k);
      const auto gradient = gradient_of(active.pair, u_);
      if (!all_finite(gradient)) return false;
      active.norm = positive_or_one(blas::norm(gradient));
      active.multiplier = u_[nx_ + active.pair] * program_.unit(active.pair) * active.norm;
      blas::generate(blas::column(normals_, k), [&](Index i) {
        const T entry = -gradient[i] / active.norm;
        return std::abs(entry) > 8 * machine_epsilon<T> ? entry : 0;
      });
      for (Index j = 0; j < lower_size(); ++j)
        terms_[j] += std::abs(active.multiplier * lower_entry(k, j));
    }
    // A solve leaves every multiplier with an error in proportion to the largest.
    const T shared = std::max(margin_ * max_abs(terms_), max_abs(allowance_)) / 1000;
    for (Index j = 0; j < lower_size(); ++j)
      allowance_[j] += margin_ * terms_[j] + (is_in_a_row(j) ? shared : 0);
    blas::generate(terms_, [&](Index j) { return terms_[j] + std::abs(values_[j]); });
    return all_finite(values_) && all_finite(allowance_);
  }

  /// The outward unit normal of row k, and its entry for the lower level's variable j.
  [[nodiscard]] auto normal(Index k) const { return blas::column(normals_, k); }
  [[nodiscard]] T lower_entry(Index k, Index j) const { return normals_(nx_ + j, k); }
  [[nodiscard]] bool is_in_a_row(Index j) const {
    bool found = false;
    for (Index k = 0; k < row_count() && !found; ++k) found = lower_entry(k, j) != 0;
    return found;
  }
  /// The size of the terms that T_j sums, and the value below which it counts as zero.
  [[nodiscard]] T terms(Index j) const { return terms_[j]; }
  [[nodiscard]] T allowance(Index j) const { return allowance_[j]; }

  /// The contact's multiplier, or zero if T would not notice its loss.
  [[nodiscard]] T firm_multiplier(const Contact& contact) const {
    if (contact.row < 0) {
      const T multiplier = static_cast<T>(contact.sign) * values_[contact.pair];
      return multiplier > allowance_[contact.pair] ? multiplier : 0;
    }
    const T multiplier = row(contact.row).multiplier;
    for (Index j = 0; j < lower_size(); ++j) {
      if (multiplier * std::abs(lower_entry(contact.row, j)) > allowance_[j]) return multiplier;
    }
    return 0;
  }

 private:
  /// T_j counts as zero if a move within reach could make it so.
  void measure_sway() {
    allowance_.setZero(lower_size());
    Vector<T> moved = u_;
    Vector<T> values(values_.size());
    for (int k = 0; k < 4; ++k) {
      // Each move is followed by its opposite, so that a bound cannot hide a direction.
      Random random(static_cast<std::uint64_t>(k / 2));
      auto primal = blas::head(moved, primal_);
      fill_direction<T>(random, primal);
      blas::combine(primal, blas::head(u_, primal_), k % 2 == 0 ? 2 * reach_ : -2 * reach_, primal);
      program_.project(moved);
      program_.evaluate(moved, values);
      if (!all_finite(values)) continue;
      for (Index j = 0; j < lower_size(); ++j)
        allowance_[j] = std::max(allowance_[j], std::abs(values[j] - values_[j]));
    }
  }

  void touch(const Contact& contact) {
    contacts_.push_back(contact);
    at(sides_, contact.pair) = contact.open();
  }

  void sort_variable(Index j) {
    if (is_fixed(j)) {
      if (program_.is_pair(j)) at(sides_, j) = values_[j] >= 0 ? Side::Lower : Side::Upper;
    } else if (u_[nx_ + j] - program_.floor(j) <= reach_) {
      touch({.pair = j});
    } else if (program_.ceiling(j) - u_[nx_ + j] <= reach_) {
      touch({.pair = j, .sign = -1});
    }
  }

  /// Here T_j is the row's slack.
  void sort_row(Index j) {
    const bool equality = !program_.is_pair(j);
    if (!equality && values_[j] > reach_ * program_.natural_scale(j)) {
      at(sides_, j) = Side::Lower;
      return;
    }
    if (!equality) touch({.pair = j, .row = row_count()});
    rows_.push_back({j, equality});
  }

  const KktProgram<T>& program_;
  const Vector<T>& u_;
  Index nx_, primal_;
  T margin_, reach_;
  Vector<T> values_, terms_, allowance_, weights_, gradient_;
  Sides sides_;
  std::vector<Contact> contacts_;
  std::vector<Row> rows_;
  Matrix<T> normals_;
};

BILEVEL_PRECOMPILED(class ActiveSet<double>);

}  // namespace bilevel::detail

#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "bilevel/convex/dense_lp.hpp"
#include "bilevel/convex/dense_view.hpp"
#include "bilevel/forms/active_set.hpp"

namespace bilevel::detail {

/// The directions d of the primal variables along the pieces that meet at a point, and F's slope
/// in them, as a linear program. With the active normals N and the derivative H of T,
///
///     N'd <= 0,   H d + N_y (w - t z) = 0,   w >= 0,   t >= 0,
///
/// and a contact is held (no slack) or released (w = 0). Here z are the point's multipliers, and
/// for any other multipliers z' of the piece, w - t z' is their rate of change. So the cone is the
/// same wherever in their set they jump, as long as H is. Where H = 0, w and t are left out,
/// unless F or an upper row depends on the multipliers: then it has a slope in w - t z too.
///
/// Directions are bounded by |d_i| <= 1, and by a sum of slacks of at most 1. The latter makes the
/// solutions edges, which leave few constraints, so that there are few to branch on.
template <Real T>
class TangentCone {
 public:
  /// `root` holds the contacts that no piece releases. The active set must outlive it.
  TangentCone(ActiveSet<T>& active, const Sides& root) : active_(active), root_(root) {
    column_.assign(static_cast<std::size_t>(active.primal()), -1);
    for (Index i = 0; i < active.primal(); ++i) {
      const Index j = i - active.nx();
      const bool stays = j >= 0 && (active.is_fixed(j) || at(root, j) == Side::Lower ||
                                    at(root, j) == Side::Upper);
      if (!stays) at(column_, i) = moving_++;
    }
  }

  /// The entries of the program's matrix, roughly, before it is formed.
  [[nodiscard]] Index entries() const {
    return (moving_ + active_.row_count()) * (moving_ - active_.nx() + active_.row_count() + 1);
  }

  /// Takes H with the multipliers of u. False if a derivative is not finite.
  bool form(const Vector<T>& u, const ProblemScales<T>& scales) {
    const Index rows = active_.row_count();
    SetDescription<T> set(active_.program().size());
    active_.program().describe(set);
    const std::vector<Index> upper = active_upper_rows(set, scales);
    find_curvature(u);
    first_map_row_ = rows + std::ssize(upper) + 1;
    variables_ = moving_ + (curved_ ? rows + 1 : 0);
    lp_.resize(variables_, first_map_row_ + (curved_ ? moving_ - active_.nx() : 0));

    if (curved_) add_map_rows();
    Vector<T> full = active_.full_gradient_of(-1, u);
    gather_all(full, 1 / scales.upper, lp_.cost);
    bound_directions(set);
    for (Index k = 0; k < rows; ++k) {
      const auto& row = active_.row(k);
      add_row(k, active_.normal(k), row.equality || !is_open(at(root_, row.pair)));
    }
    for (Index k = 0; k < std::ssize(upper); ++k) add_upper_row(rows + k, at(upper, k), set, full);
    lp_.upper[variables_ + first_map_row_ - 1] = 1;
    return all_finite(curvature_) && all_finite(lp_.normals) && all_finite(lp_.cost);
  }

  /// The steepest direction that the sides allow, unless no slope is below `cutoff`.
  LpStatus solve(const Sides& sides, T cutoff, const Deadline& deadline) {
    for (const Contact& contact : active_.contacts()) {
      if (!is_open(at(root_, contact.pair))) continue;
      const Side side = at(sides, contact.pair);
      confine(slack_of(contact), slack_sign(contact), side == contact.held() ? 0 : 1);
      const T most = contact.row < 0 ? infinity<T> : fastest(contact.row);
      if (curved_) confine(rate_of(contact), contact.sign, side == contact.released() ? 0 : most);
    }
    return lp_.solve(cutoff, deadline);
  }

  [[nodiscard]] Index pivots() const { return lp_.pivots(); }
  /// These describe the last solution. A contact must be open at the root.
  [[nodiscard]] T slope() const { return lp_.objective(); }
  [[nodiscard]] T slack(const Contact& contact) const {
    return beyond_rounding(slack_of(contact), slack_sign(contact));
  }
  [[nodiscard]] T rate(const Contact& contact) const {
    return curved_ ? beyond_rounding(rate_of(contact), contact.sign) : 0;
  }

 private:
  [[nodiscard]] Index column(Index i) const { return at(column_, i); }
  [[nodiscard]] Index map_row(Index j) const { return column(active_.nx() + j) - active_.nx(); }
  [[nodiscard]] auto slack_sum() { return blas::column(lp_.normals, first_map_row_ - 1); }
  [[nodiscard]] static int slack_sign(const Contact& c) { return c.row < 0 ? c.sign : -1; }
  [[nodiscard]] Index slack_of(const Contact& c) const {
    return c.row < 0 ? column(active_.nx() + c.pair) : variables_ + c.row;
  }
  [[nodiscard]] Index rate_of(const Contact& c) const {
    return c.row < 0 ? variables_ + first_map_row_ + map_row(c.pair) : moving_ + c.row;
  }

  [[nodiscard]] T beyond_rounding(Index variable, int sign) const {
    const T value = static_cast<T>(sign) * lp_.values()[variable];
    return value > 4 * DenseLp<T>::tolerance ? value : 0;
  }

  /// Keeps sign times the variable in [0, most].
  void confine(Index variable, int sign, T most) {
    lp_.lower[variable] = sign > 0 ? 0 : -most;
    lp_.upper[variable] = sign > 0 ? most : 0;
  }

  void gather(ConstRef<T> full, T factor, Ref<T> out) const {
    for (Index i = 0; i < active_.primal(); ++i) {
      if (column(i) >= 0) out[column(i)] = factor * full[i];
    }
  }

  /// The same for a gradient in all the program's variables, whose multipliers give those of w, t.
  void gather_all(const Vector<T>& full, T factor, Ref<T> out) const {
    gather(full, factor, out);
    if (!active_.program().priced()) return;
    for (Index k = 0; k < active_.row_count(); ++k)
      out[moving_ + k] = factor * active_.price_slope(full, k) / map_scale_;
    for (const Contact& contact : active_.contacts()) {
      if (contact.row < 0 || !is_open(at(root_, contact.pair))) continue;
      out[variables_ - 1] -=
          out[moving_ + contact.row] * active_.firm_multiplier(contact) / pull_size_;
    }
  }

  /// The bound on a row's w, which a slope in it makes necessary: 1 in the program's variables.
  [[nodiscard]] T fastest(Index k) const {
    const KktProgram<T>& program = active_.program();
    return program.priced() ? map_scale_ * active_.row(k).norm * program.unit(active_.row(k).pair)
                            : infinity<T>;
  }

  /// The active upper rows, as rows of the program, and then those of X, counted on from there.
  [[nodiscard]] std::vector<Index> active_upper_rows(const SetDescription<T>& set,
                                                     const ProblemScales<T>& scales) const {
    const KktProgram<T>& program = active_.program();
    std::vector<Index> found;
    for (Index i = program.pairs(); i < program.rows(); ++i) {
      const T norm = scales.upper_rows[i - program.pairs()];
      if (program.is_upper_equality(i) || active_.values()[i] >= -active_.reach() * norm)
        found.push_back(i);
    }
    for (Index k = 0; k < std::ssize(set.rows); ++k) {
      const SetRow<T>& row = at(set.rows, k);
      const T norm = row.kind == SetRow<T>::Kind::Ball ? row.bound : blas::norm(row.a);
      if (row.value(active_.point()) >= -active_.reach() * norm)
        found.push_back(program.rows() + k);
    }
    return found;
  }

  void bound_directions(const SetDescription<T>& set) {
    blas::fill(blas::head(lp_.lower, moving_), -1);
    blas::fill(blas::head(lp_.upper, moving_), 1);
    for (Index i = 0; i < active_.nx(); ++i) {
      if (active_.point()[i] - set.lower[i] <= active_.reach()) lp_.lower[i] = 0;
      if (set.upper[i] - active_.point()[i] <= active_.reach()) lp_.upper[i] = 0;
      slack_sum()[i] = lp_.lower[i] + lp_.upper[i];
    }
    for (const Contact& contact : active_.contacts()) {
      if (contact.row < 0 && is_open(at(root_, contact.pair)))
        slack_sum()[slack_of(contact)] = static_cast<T>(contact.sign);
    }
  }

  void add_row(Index row, ConstRef<T> normal, bool equality) {
    const T norm = positive_or_one(blas::norm(blas::head(normal, active_.primal())));
    gather(normal, 1 / norm, blas::column(lp_.normals, row));
    confine(variables_ + row, -1, equality ? 0 : 1);
    if (!equality) blas::add(slack_sum(), -1, blas::column(lp_.normals, row));
  }

  void add_upper_row(Index row, Index source, const SetDescription<T>& set, Vector<T>& scratch) {
    const Index in_set = source - active_.program().rows();
    const bool equality = active_.program().is_upper_equality(source);
    if (in_set < 0 && active_.program().priced()) {
      const Vector<T>& full = active_.full_gradient_of(source, active_.point());
      gather_all(full, 1 / positive_or_one(blas::norm(full)), blas::column(lp_.normals, row));
      return confine(variables_ + row, -1, equality ? 0 : infinity<T>);
    }
    if (in_set < 0) return add_row(row, active_.gradient_of(source, active_.point()), equality);
    blas::fill(scratch, 0);
    at(set.rows, in_set).add_gradient(active_.point(), 1, scratch);
    add_row(row, scratch, at(set.rows, in_set).kind == SetRow<T>::Kind::Equality);
  }

  /// H, without the noise of its differences, in units that make its rows' sizes straddle 1.
  void find_curvature(const Vector<T>& u) {
    curvature_.resize(moving_, moving_ - active_.nx());
    T least = infinity<T>;
    T most = 0;
    for (Index j = 0; j < active_.lower_size(); ++j) {
      if (map_row(j) < 0) continue;
      auto row = blas::column(curvature_, map_row(j));
      gather(active_.gradient_of(j, u), 1, row);
      const T terms = active_.terms(j) / (1 + std::abs(u[active_.nx() + j]));
      const T noise = 10 * gradient_noise<T> * (terms + max_abs(row));
      blas::generate(row, [&](Index i) { return std::abs(row[i]) <= noise ? 0 : row[i]; });
      if (max_abs(row) > 0) least = std::min(least, max_abs(row));
      most = std::max(most, max_abs(row));
    }
    curved_ = most > 0 || active_.program().priced();
    map_scale_ = 1 / (most > 0 ? std::sqrt(least) * std::sqrt(most) : active_.program().level());
    blas::scale(curvature_, map_scale_, curvature_);
  }

  void add_map_rows() {
    // N_y z, of the contacts that may be released; the w of the others is free, and covers theirs.
    Vector<T> pull = Vector<T>::Zero(active_.lower_size());
    for (const Contact& contact : active_.contacts()) {
      if (!is_open(at(root_, contact.pair))) continue;
      const T multiplier = active_.firm_multiplier(contact);
      if (contact.row < 0) {
        pull[contact.pair] -= static_cast<T>(contact.sign) * multiplier;
      } else {
        blas::add(pull, multiplier, blas::tail(active_.normal(contact.row), pull.size()));
      }
    }
    T size = 0;
    for (Index j = 0; j < pull.size(); ++j) {
      if (std::abs(pull[j]) <= 100 * machine_epsilon<T> * active_.terms(j)) pull[j] = 0;
      size = std::max(size, std::abs(pull[j]));
    }
    pull_size_ = positive_or_one(size);
    const bool priced = active_.program().priced();
    confine(variables_ - 1, 1, priced ? map_scale_ * active_.program().level() : infinity<T>);
    for (Index k = 0; k < active_.row_count(); ++k) {
      lp_.lower[moving_ + k] = -fastest(k);
      lp_.upper[moving_ + k] = fastest(k);
    }
    for (Index j = 0; j < pull.size(); ++j) {
      if (map_row(j) < 0) continue;
      auto row = blas::column(lp_.normals, first_map_row_ + map_row(j));
      blas::copy(blas::head(row, moving_), blas::column(curvature_, map_row(j)));
      for (Index k = 0; k < active_.row_count(); ++k) row[moving_ + k] = active_.lower_entry(k, j);
      row[variables_ - 1] = -pull[j] / pull_size_;
      blas::scale(row, 1 / positive_or_one(max_abs(row)), row);
      confine(variables_ + first_map_row_ + map_row(j), 1, 0);
    }
  }

  ActiveSet<T>& active_;
  Sides root_;
  std::vector<Index> column_;  // of each primal variable, or -1 for one that cannot move
  Index moving_ = 0;           // the columns are d, w and t
  Index variables_ = 0;
  Index first_map_row_ = 0;  // the rows are N, the upper level's, the sum of slacks, and T's
  Matrix<T> curvature_;
  T map_scale_ = 1, pull_size_ = 1;  // H is multiplied by the first, and z divided by the second
  bool curved_ = false;
  DenseLp<T> lp_;
};

BILEVEL_PRECOMPILED(class TangentCone<double>);

}  // namespace bilevel::detail

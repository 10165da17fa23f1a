#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "bilevel/oracle/origin.hpp"

namespace bilevel::detail {

/// Finds the units of a program's variables while its iterate is still on the way, where they are
/// so far from 1 that "1 + |z|" misleads. A variable that is stuck has no size to go by, so the
/// slopes decide: the units make those of each function alike, in the sense of least squares on
/// their logarithms (Curtis and Reid, 1972). The iterate's size then gives the common factor.
template <Real T>
class Equilibration {
 public:
  /// The variables are two blocks, of which the first has `split` entries.
  explicit Equilibration(Index split = 0) : split_(split) {}

  /// Replaces the units by powers of two that suit z; false if the present ones will do.
  bool improve(const ConvexProgram<T>& program, const Vector<T>& z, Vector<T>& unit) {
    const Index n = z.size();
    const Vector<T> present = unit;
    SetDescription<T> set(n);
    program.describe(set);
    // The slopes of a curved function grow with the units, so a full correction would overshoot.
    Vector<T> damping = Vector<T>::Constant(n, T(0.7));
    Vector<T> last = Vector<T>::Zero(n);
    Vector<T> wanted(n);
    for (int pass = 0; pass < 12; ++pass) {
      measure_slopes(program, z, unit);
      const Vector<T> correction = balance();
      for (Index j = 0; j < n; ++j) {
        const T bits = std::clamp(correction[j], T(-24), T(24));
        if (bits * std::exchange(last[j], bits) < -4) damping[j] /= 2;
        wanted[j] = unit[j] * std::exp2(damping[j] * bits);
      }
      fit_to_sizes(program, set, z, wanted);
      keep_short(set, z, unit, wanted);
      if (!snap(wanted, program.separable(), pass == 0 ? 3 : 1, unit)) break;
    }
    const auto near_one = [](T length) { return length >= T(0.125) && length <= 8; };
    if (std::all_of(unit.data(), unit.data() + n, near_one)) blas::fill(unit, 1);
    if (differs(z, present, unit)) return true;
    unit = present;
    return false;
  }

 private:
  /// A long unit loosens the certificate at once, and so does a short one that inflates |z|.
  /// Otherwise the proximal term lets a step go 100 units.
  static bool differs(const Vector<T>& z, const Vector<T>& present, const Vector<T>& unit) {
    T before = 0, after = 0;
    for (Index j = 0; j < z.size(); ++j) {
      const T ratio = unit[j] / present[j];
      if (ratio <= T(0.125) || ratio > 128) return true;
      before += (z[j] / present[j]) * (z[j] / present[j]);
      after += (z[j] / unit[j]) * (z[j] / unit[j]);
    }
    return !(1 + std::sqrt(before) < 16 * (1 + std::sqrt(after)));
  }

  [[nodiscard]] bool is_used(Index j) const { return steepest_[j] > 0; }

  /// A column for the objective, then for the last row and a sample of the others: the typical
  /// change along a unit move of each variable.
  void measure_slopes(const ConvexProgram<T>& program, const Vector<T>& z, const Vector<T>& unit) {
    const Index rows = program.rows();
    const Index sampled = std::min(rows, std::max<Index>(40'000 / z.size(), 2));
    slopes_.setZero(z.size(), 1 + sampled);
    steepest_.setZero(z.size());
    Vector<T> weights = Vector<T>::Zero(rows);
    Vector<T> probe(z.size());
    Vector<T> gradient(z.size());
    for (std::uint64_t k = 0; k < 4; ++k) {
      Random random(k / 2);
      fill_direction<T>(random, probe);
      blas::multiply(probe, unit, probe);
      blas::combine(probe, z, T(k % 2 == 0 ? neighbourhood : -neighbourhood), probe);
      program.project(probe);
      for (Index column = 0; column <= (k < 2 ? sampled : std::min<Index>(rows, 1)); ++column) {
        if (column == 0) {
          program.gradient(probe, weights, gradient);
        } else {
          T& weight = weights[rows - 1 - (column - 1) * rows / sampled] = 1;
          program.rows_gradient(probe, weights, gradient);
          weight = 0;
        }
        if (!all_finite(gradient)) continue;
        for (Index j = 0; j < z.size(); ++j) {
          slopes_(j, column) = std::max(slopes_(j, column), std::abs(gradient[j] * unit[j]));
          steepest_[j] = std::max(steepest_[j], slopes_(j, column));
        }
      }
    }
  }

  /// The c that minimises the sum of (log2 slope_jk + c_j + r_k)^2 over the slopes that are not 0.
  [[nodiscard]] Vector<T> balance() const {
    const Index n = slopes_.rows();
    Matrix<T> counts(n, slopes_.cols());
    Vector<T> votes = Vector<T>::Zero(n), row_logs = votes, c = votes, next(n);
    Vector<T> members = Vector<T>::Zero(slopes_.cols()), column_logs = members;
    for (Index k = 0; k < slopes_.cols(); ++k) {
      for (Index j = 0; j < n; ++j) {
        counts(j, k) = slopes_(j, k) > 0 ? 1 : 0;
        if (counts(j, k) == 0) continue;
        const T bits = std::log2(slopes_(j, k));
        row_logs[j] += bits;
        column_logs[k] += bits;
        votes[j] += 1;
        members[k] += 1;
      }
    }
    for (int sweep = 0; sweep < 100; ++sweep) {
      blas::scale(next, -1, row_logs);
      for (Index k = 0; k < slopes_.cols(); ++k) {
        const auto counted = blas::column(counts, k);
        const T sum = column_logs[k] + blas::dot(counted, c);
        blas::add(next, sum / std::max(members[k], T(1)), counted);
      }
      blas::generate(next, [&](Index j) { return next[j] / std::max(votes[j], T(1)); });
      c.swap(next);
      blas::add(next, -1, c);
      if (max_abs(next) < T(0.05)) break;
    }
    return c;
  }

  /// Makes z's largest entry one unit. A large entry may be an offset, and a long unit would loosen
  /// the certificate, so up to 100 will do once all units are above 1. A block that is still small
  /// gets a shorter unit if the functions curve within this one.
  void fit_to_sizes(const ConvexProgram<T>& program, const SetDescription<T>& set,
                    const Vector<T>& z, Vector<T>& unit) const {
    const auto size = [&](Index first, Index count) {
      T largest = 0;
      for (Index j = first; j < first + count; ++j) {
        if (is_used(j)) largest = std::max(largest, std::abs(z[j]) / unit[j]);
      }
      return largest;
    };
    T whole = size(0, z.size());
    if (whole < T(0.25)) whole = std::max(whole, Origin<T>(program, unit, split_).least_size(set));
    const T shortest = *std::min_element(unit.data(), unit.data() + unit.size());
    blas::scale(unit, std::max({std::min(whole, 1 / shortest), whole / 100, T(1e-4)}), unit);
    for (const auto& [first, count] : blocks(z.size())) {
      if (count == 0 || size(first, count) > T(0.1)) continue;
      const T length = Origin<T>(program, unit, split_).curvature_length(first, count);
      auto block = blas::slice(unit, first, count);
      blas::scale(block, std::max({size(first, count), length, T(1e-4)}), block);
    }
  }

  [[nodiscard]] std::array<std::pair<Index, Index>, 2> blocks(Index size) const {
    return {{{0, split_}, {split_, size - split_}}};
  }

  /// Cuts the wanted units to the box, and to where no variable changes the objective or the last
  /// row by more than some variable's own size does. Longer ones would loosen the certificate.
  void keep_short(const SetDescription<T>& set, const Vector<T>& z, const Vector<T>& unit,
                  Vector<T>& wanted) const {
    const auto size = [&](Index j) { return std::max(std::abs(z[j]), std::min(wanted[j], T(1))); };
    const Index functions = std::min<Index>(slopes_.cols(), 2);
    std::array<T, 2> change{};
    for (Index j = 0; j < z.size(); ++j) {
      const T width = set.upper[j] - set.lower[j];
      wanted[j] = std::min(wanted[j], width > 0 ? width : unit[j]);
      for (Index k = 0; k < functions; ++k)
        change[k] = std::max(change[k], slopes_(j, k) * std::min(size(j) / unit[j], T(1)));
    }
    for (const auto& [first, count] : blocks(z.size())) {
      // One huge term in a function makes any unit look harmless.
      const T longest = 100 * std::max(max_abs(blas::slice(z, first, count)), T(1));
      for (Index j = first; j < first + count; ++j) {
        T harmless = 1 / Origin<T>::negligible;
        for (Index k = 0; k < functions; ++k) {
          if (change[k] > 0) harmless = std::min(harmless, unit[j] * change[k] / slopes_(j, k));
        }
        wanted[j] = is_used(j) ? std::min({wanted[j], std::max(harmless, size(j)), longest})
                               : std::max(unit[j], std::abs(z[j]));
      }
    }
  }

  /// Moves each block's units by their median change, and single ones that differ from that, where
  /// it is by more than `margin` powers of two. False if none moves.
  bool snap(const Vector<T>& wanted, bool separable, T margin, Vector<T>& unit) const {
    // Among many variables, some slope is small by chance.
    const T own_margin = !separable ? infinity<T> : unit.size() > 200 ? 8 : margin + 1;
    bool moved = false;
    for (const auto& [first, count] : blocks(unit.size())) {
      if (count == 0) continue;
      Vector<T> bits(count);
      for (Index j = 0; j < count; ++j) bits[j] = std::log2(wanted[first + j] / unit[first + j]);
      Vector<T> sorted = bits;
      std::nth_element(sorted.data(), sorted.data() + count / 2, sorted.data() + count);
      const T common = std::abs(sorted[count / 2]) > margin ? sorted[count / 2] : 0;
      for (Index j = 0; j < count; ++j) {
        const T change = std::abs(bits[j] - common) > own_margin ? bits[j] : common;
        if (change == 0 || !std::isfinite(change)) continue;
        unit[first + j] = std::ldexp(unit[first + j], static_cast<int>(std::lround(change)));
        moved = true;
      }
    }
    return moved;
  }

  Index split_;
  Matrix<T> slopes_;
  Vector<T> steepest_;  // of each variable, over the functions
};

BILEVEL_PRECOMPILED(class Equilibration<double>);

}  // namespace bilevel::detail

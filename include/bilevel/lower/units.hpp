#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include "bilevel/lower/scaled_oracle.hpp"
#include "bilevel/lower/scales.hpp"

namespace bilevel::detail {

/// Finds the units of the variables, where they are so far from 1 that "1 + |u|" misleads.
///
/// A variable's unit is at least its size at the start and the end of a run. A size can also be
/// small by chance, so the unit is as near 1, or its block's largest size, as it can be before that
/// variable moves F or the Lagrangian by more than any variable's own size does.
template <Real T>
class UnitFinder {
 public:
  /// The oracle must outlive it.
  UnitFinder(const Oracle<T>& oracle, const Vector<T>& start, const Vector<T>& end)
      : o_(oracle), count_(primal_size(oracle)), point_(end), size_(oracle.size()) {
    blas::fill(size_, 1);
    for (const Block block : {Block::X, Block::Y, Block::Z}) {
      if (block == Block::Z && !o_.minimax) break;
      const auto from = part(start, block);
      const auto to = part(end, block);
      // A start far larger than the end was a poor guess, unless the end is zero but for its error.
      const T shrinkage = max_abs(to) / max_abs(from);
      const T weight = shrinkage > default_tolerance<T> / 10 && shrinkage < T(0.03) ? shrinkage : 1;
      blas::generate(part(size_, block), [&](Index j) {
        return std::max({weight * std::abs(from[j]), std::abs(to[j]), least});
      });
    }
  }

  /// Powers of two for a ScaledOracle, or nothing if the problem's own units will do.
  Vector<T> find() {
    if (!all_finite(size_) || is_ordinary(size_)) return {};
    pool(size_, false);
    ScaledOracle<T> scaled(o_, size_);
    measure_slopes(scaled);
    const T upper_level = max_abs(blas::head(slopes_, count_));
    const T lower_level = max_abs(blas::tail(slopes_, count_));
    Vector<T>& unit = scaled.unit;
    pool(unit, true);
    blas::generate(unit, [&](Index j) { return std::max(unit[j], T(1)); });

    Vector<T> share = unit;
    for (int round = 0, moved = 1; round < 8 && moved > 0; ++round) {
      measure_slopes(scaled);
      blas::generate(share, [&](Index j) {
        if (j >= count_) return T(1);
        return std::max(ratio(slopes_[j], upper_level), ratio(slopes_[count_ + j], lower_level));
      });
      pool(share, false);
      moved = rebalance(share, unit);
    }
    if (is_ordinary(unit)) return {};
    // A large unit would loosen the certificate's distances, and 8 is as good as 1.
    for (Index j = 0; j < count_; ++j) {
      unit[j] = std::ldexp(T(1), std::ilogb(std::max(unit[j] / 8, std::min(unit[j], T(1)))));
    }
    return std::move(unit);
  }

 private:
  static constexpr T least = std::same_as<T, float> ? T(1e-7) : T(1e-12);

  static bool is_ordinary(const Vector<T>& unit) {
    return std::all_of(unit.data(), unit.data() + unit.size(),
                       [](T entry) { return entry > T(1) / 30 && entry < 100; });
  }

  /// 0 for a function that the variables' own sizes leave as it is.
  static T ratio(T slope, T level) { return level > 0 ? slope / level : 0; }

  [[nodiscard]] auto part(auto& v, Block block) const {
    return blas::slice(v, o_.first(block), o_.count(block));
  }

  /// Gives its largest entry to each block, or to those that can have only one unit.
  void pool(Vector<T>& v, bool all) const {
    for (const Block block : {Block::X, Block::Y, Block::Z}) {
      if (all || !o_.separable(block)) blas::fill(part(v, block), max_abs(part(v, block)));
    }
  }

  /// Shrinks the units of variables that dominate, and widens those of a block that hardly counts.
  /// The square root is exact for a quadratic. Returns how many units changed much.
  int rebalance(Vector<T>& share, Vector<T>& unit) const {
    int moved = 0;
    for (const Block block : {Block::X, Block::Y, Block::Z}) {
      const T most = max_abs(part(share, block));
      const T growth = most > 0 && most < T(3e-3) ? std::min(1 / std::sqrt(most), T(1e3)) : 1;
      for (Index j = o_.first(block); j < o_.first(block) + o_.count(block); ++j) {
        const T shrunk = unit[j] / std::clamp(std::sqrt(share[j]), T(1), T(1e3));
        const T last = std::exchange(unit[j], std::clamp(growth * shrunk, size_[j], 1 / least));
        moved += unit[j] < last / 2 || unit[j] > 2 * last ? 1 : 0;
      }
    }
    return moved;
  }

  /// The typical gradient of F, and then that of f plus, in size, that of the rows' term in L.
  void measure_slopes(const ScaledOracle<T>& s) {
    Vector<T> term(o_.size());
    const auto gradients = [&](ConstRef<T> at, Ref<T> out) {
      s.upper_gradient(at, term);
      blas::copy(blas::head(out, count_), blas::head(term, count_));
      auto lower = blas::tail(out, count_);
      s.gradient_xy(s.x(at), s.y(at), s.z(at), s.xy(lower));
      if (s.minimax) return s.gradient_z(s.x(at), s.y(at), s.z(at), s.z(lower));
      blas::fill(term, 0);
      s.add_rows_gradient(s.x(at), s.y(at), s.z(point_), s.xy(term));
      blas::generate(lower, [&](Index j) { return std::abs(lower[j]) + std::abs(term[j]); });
    };
    slopes_ = typical_primal_gradient<T>(s, s.from_inner(point_), 2 * count_, gradients);
  }

  const Oracle<T>& o_;
  Index count_;
  const Vector<T>& point_;
  Vector<T> size_, slopes_;
};

}  // namespace bilevel::detail

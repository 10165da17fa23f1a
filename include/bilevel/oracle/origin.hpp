#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include "bilevel/convex/scaled_program.hpp"
#include "bilevel/convex/scales.hpp"

namespace bilevel::detail {

/// A small iterate may show small units, or only be heading for the origin. The lengths that a
/// program has around the origin tell which. They are fractions of the given units, and at most 1.
template <Real T>
class Origin {
 public:
  static constexpr T negligible = std::same_as<T, float> ? T(1e-7) : T(1e-12);

  /// Only the entries from `split` on count in the last row's slope. The program must outlive it.
  Origin(const ConvexProgram<T>& program, Vector<T> unit, Index split)
      : units_{std::move(unit)},
        scratch_(unit_.size()),
        program_(program, units_, scratch_),
        point_(Vector<T>::Zero(unit_.size())),
        values_(program.rows()),
        split_(split) {
    program_.project(point_);
    const T value = program_.evaluate(point_, values_);
    scales_ = estimate_scales(program_, point_);
    const T rounding = machine_epsilon<T> * std::abs(value) / scales_.objective;
    resolution_ = std::sqrt(std::min(T(1), rounding / std::sqrt(negligible)));
  }
  Origin(const Origin&) = delete;
  Origin& operator=(const Origin&) = delete;
  ~Origin() = default;

  /// The least of the curvature length and the distances from the rows and bounds that miss it.
  [[nodiscard]] T least_size(const SetDescription<T>& set) const {
    T least = lesser(curvature_length(0, unit_.size()), point_.norm());
    for (Index j = 0; j < unit_.size(); ++j) {
      for (const T bound : {set.lower[j], set.upper[j]})
        least = lesser(least, std::abs(bound) / unit_[j]);
    }
    for (Index i = 0; i + 1 < values_.size(); ++i)
      least = lesser(least, std::abs(values_[i]) / scales_.rows[i]);
    return least;
  }

  /// The move of these entries that doubles the slope of the objective, or of the last row.
  [[nodiscard]] T curvature_length(Index first, Index count) const {
    T least = 1;
    for (const bool of_row : {false, true}) {
      if (of_row && values_.size() == 0) break;
      for (const T side : {T(1), T(-1)}) {
        // Just off the origin, so that a kink there does not count as curvature.
        const T closest = slope(first, count, side * negligible, of_row);
        const auto doubles = [&](T radius) {
          return !(slope(first, count, side * radius, of_row) <= 2 * closest);
        };
        T inside = 100 * negligible;
        T outside = least;
        if (!doubles(outside) || doubles(inside)) continue;
        while (outside > 2 * inside) {
          const T middle = std::sqrt(inside * outside);
          (doubles(middle) ? outside : inside) = middle;
        }
        least = lesser(least, inside);
      }
    }
    return least;
  }

 private:
  /// Passes over a length that is zero but for rounding. Below the resolution, the objective's
  /// rounding would hide its changes.
  [[nodiscard]] T lesser(T least, T length) const {
    return length > 100 * negligible ? std::min(least, std::max(length, resolution_)) : least;
  }

  [[nodiscard]] T slope(Index first, Index count, T radius, bool of_row) const {
    Random random(0);
    Vector<T> probe = point_;
    fill_near<T>(random, blas::slice(point_, first, count), radius,
                 blas::slice(probe, first, count));
    program_.project(probe);
    Vector<T> weights = Vector<T>::Zero(values_.size());
    Vector<T> gradient(probe.size());
    if (of_row) {
      weights[weights.size() - 1] = 1;
      program_.rows_gradient(probe, weights, gradient);
      gradient.head(split_).setZero();
    } else {
      program_.gradient(probe, weights, gradient);
    }
    return blas::norm(blas::slice(gradient, first, count));
  }

  Units<T> units_;
  const Vector<T>& unit_ = units_.unit;
  Vector<T> scratch_;
  ScaledProgram<T> program_;
  Vector<T> point_, values_;
  ProgramScales<T> scales_;
  Index split_;
  T resolution_ = 0;
};

BILEVEL_PRECOMPILED(class Origin<double>);

}  // namespace bilevel::detail

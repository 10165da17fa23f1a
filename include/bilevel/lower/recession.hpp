#pragma once

#include <cmath>
#include <optional>
#include <utility>

#include "bilevel/lower/oracle.hpp"

namespace bilevel::detail {

/// Rounding makes a point look like a solution once f is flat enough, as exp(-y) is for large y.
/// This shows up such a point: a tenth of its size further on, within the constraints, f is still
/// falling, and ever more slowly. A tie between vertices has a constant slope, and does not count.
template <Real T>
class Recession {
 public:
  /// The point is feasible. The oracle must outlive it.
  Recession(const Oracle<T>& oracle, Vector<T> point)
      : o_(oracle), point_(std::move(point)), gradient_(o_.ny), allowed_(o_.nz), rows_(o_.nz) {
    blas::fill(o_.z(point_), 0);
    o_.gradient_z(o_.x(point_), o_.y(point_), o_.z(point_), allowed_);
    allowed_.head(o_.inequalities) = allowed_.head(o_.inequalities).cwiseMax(T(0));
    allowed_ = 2 * allowed_.cwiseAbs();
  }

  /// LowerUnbounded if f falls for good, Stalled if its minimum is far off, and else nothing. It
  /// looks along the direction, or the gradient if that is zero, less the entries that turn uphill.
  std::optional<Status> along(Vector<T> direction) {
    direction_ = std::move(direction);
    if (max_abs(direction_) == 0 && std::isfinite(slope(0))) direction_ = -gradient_;
    for (int round = 0; round < 3 && max_abs(direction_) > 0; ++round) {
      direction_ /= (direction_.array().abs() / (1 + o_.y(point_).array().abs())).maxCoeff();
      const T far = slope(T(0.1));
      if (far < 0 && -far > blas::norm(direction_) * gradient_.stableNorm() / 1000) {
        const T middle = slope(T(0.05));
        if (!(T(0.99) * middle < far && T(0.99) * slope(0) < middle)) return std::nullopt;
        return slope(1000) <= 0 ? Status::LowerUnbounded : Status::Stalled;
      }
      direction_ = (direction_.array() * gradient_.array() < 0).select(direction_, T(0));
    }
    return std::nullopt;
  }

 private:
  /// Of f, at this distance along the direction; infinite outside the constraints.
  T slope(T distance) {
    const Vector<T> wanted = o_.y(point_) + distance * direction_;
    Vector<T> y = wanted;
    o_.project(Block::Y, y);
    o_.gradient_y(o_.x(point_), y, o_.z(point_), gradient_);
    o_.gradient_z(o_.x(point_), y, o_.z(point_), rows_);
    rows_.tail(o_.nz - o_.inequalities) = rows_.tail(o_.nz - o_.inequalities).cwiseAbs();
    const bool inside = y == wanted && (rows_.array() <= allowed_.array()).all();
    return inside ? blas::dot(gradient_, direction_) : infinity<T>;
  }

  const Oracle<T>& o_;
  Vector<T> point_, direction_, gradient_, allowed_, rows_;
};

}  // namespace bilevel::detail

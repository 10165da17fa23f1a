#pragma once

#include <cmath>
#include <limits>

#include "bilevel/lower/saddle.hpp"

namespace bilevel::detail {

/// Derivatives of the saddle map T = (grad_y L, -grad_z L), from first derivatives alone. L's
/// Hessian is symmetric, so the gradient of w . T is the change of grad L along (0, w_y, -w_z).
template <Real T>
class SaddleDerivative {
 public:
  explicit SaddleDerivative(const Oracle<T>& oracle)
      : o_(oracle),
        direction_(oracle.ny + oracle.nz),
        probe_(oracle.ny + oracle.nz),
        ahead_(oracle.size()),
        behind_(oracle.size()) {}

  /// A rough derivative takes L's gradient from the last `map` as one end of its difference, which
  /// saves a gradient in three and leaves about five digits.
  bool rough = false;

  void map(ConstRef<T> point, Ref<T> out) {
    if (!rough) return saddle_map<T>(o_, o_.x(point), o_.yz(point), out);
    mapped_ = point;
    base_.resize(o_.size());
    o_.gradient_xyz(o_.x(point), o_.y(point), o_.z(point), base_);
    blas::copy(blas::head(out, o_.ny), o_.y(base_));
    blas::scale(blas::tail(out, o_.nz), -1, o_.z(base_));
  }

  /// Adds the gradient of w . T in (x, y, z).
  void add_product(ConstRef<T> point, ConstRef<T> w, Ref<T> sum) {
    auto in_z = blas::tail(direction_, o_.nz);
    blas::copy(direction_, w);
    blas::scale(in_z, -1, in_z);
    if (!o_.minimax && max_abs(in_z) > 0) {
      // L is linear in multipliers, so this part is exact.
      o_.add_rows_gradient(o_.x(point), o_.y(point), in_z, o_.xy(sum));
      blas::fill(in_z, 0);
    }
    // The difference's step would overflow on weights that have all but underflowed.
    if (max_abs(direction_) > std::numeric_limits<T>::min() / machine_epsilon<T>)
      add_difference(point, sum);
  }

  /// The gradient of dL/dy_j in (x, y).
  void hessian_column(ConstRef<T> point, Index j, Ref<T> out) {
    direction_.setZero();
    direction_[j] = 1;
    blas::fill(out, 0);
    add_difference(point, out);
  }

 private:
  /// A central difference, or a one-sided one at the edge of the functors' domain. The part in z is
  /// left out if `sum` has no room for it.
  void add_difference(ConstRef<T> point, Ref<T> sum) {
    const auto v = o_.yz(point);
    blas::generate(probe_, [&](Index j) { return direction_[j] / (1 + std::abs(v[j])); });
    const T length = std::cbrt(machine_epsilon<T>) / max_abs(probe_);
    const auto gradient_at = [&](T distance, Ref<T> out) {
      blas::combine(probe_, v, distance, direction_);
      const auto y = blas::head(probe_, o_.ny);
      const auto z = blas::tail(probe_, o_.nz);
      out.size() == o_.size() ? o_.gradient_xyz(o_.x(point), y, z, out)
                              : o_.gradient_xy(o_.x(point), y, z, out);
      return all_finite(out);
    };
    auto ahead = blas::head(ahead_, sum.size());
    auto behind = blas::head(behind_, sum.size());
    const bool has_base = rough && mapped_.size() > 0 && blas::distance(mapped_, point) == 0;
    if (has_base && gradient_at(length, ahead)) {
      blas::add(ahead, -1, blas::head(base_, sum.size()));
      return blas::add(sum, 1 / length, ahead);
    }
    T span = 2 * length;
    if (!gradient_at(length, ahead) && gradient_at(0, ahead)) span -= length;
    if (!gradient_at(-length, behind) && gradient_at(0, behind)) span -= length;
    blas::add(ahead, -1, behind);
    blas::add(sum, 1 / span, ahead);
  }

  const Oracle<T>& o_;
  Vector<T> direction_, probe_, ahead_, behind_, mapped_, base_;
};

}  // namespace bilevel::detail

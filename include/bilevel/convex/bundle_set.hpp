#pragma once

#include <algorithm>
#include <cmath>

#include "bilevel/convex/scales.hpp"

namespace bilevel::detail {

/// The half-spaces by which the bundle method learns its program's set.
template <Real T>
class SetCuts {
 public:
  void reset(const ConvexProgram<T>& program) {
    set_.lower.setConstant(program.size(), -infinity<T>);
    set_.upper.setConstant(program.size(), infinity<T>);
    set_.rows.clear();
    program.describe(set_);
    normal_.resize(program.size());
  }

  /// Calls add(value at the centre, normal) for half-spaces of the set that exclude the trial
  /// point. True if they come from its description, and a new trial point should be found with
  /// them. Otherwise the point is projected.
  template <class Add>
  bool cut_off(const ConvexProgram<T>& program, const Vector<T>& centre, Vector<T>& trial,
               const Add& add) {
    const T rounding = 64 * machine_epsilon<T> * (centre.norm() + blas::distance(trial, centre));
    if (cut_by_description(centre, trial, rounding, add)) return true;
    normal_ = trial;
    program.project(trial);
    normal_ -= trial;
    const T distance = normal_.norm();
    if (distance <= rounding) return false;
    // The normal of a short projection is mostly rounding, so project again from further out.
    const T push = std::max(distance, T(neighbourhood) * (1 + trial.norm()));
    boundary_ = trial + (push / distance) * normal_;
    normal_ = boundary_;
    program.project(boundary_);
    normal_ = (normal_ - boundary_).normalized();
    add(normal_.dot(centre - boundary_), normal_);
    return false;
  }

 private:
  template <class Add>
  bool cut_by_description(const Vector<T>& centre, const Vector<T>& trial, T rounding,
                          const Add& add) {
    bool cut = false;
    for (Index i = 0; i < trial.size(); ++i) {
      const T inside = std::clamp(trial[i], set_.lower[i], set_.upper[i]);
      if (std::abs(trial[i] - inside) <= rounding) continue;
      normal_.setZero();
      normal_[i] = trial[i] > inside ? 1 : -1;
      add(normal_[i] * (centre[i] - inside), normal_);
      cut = true;
    }
    for (const SetRow<T>& row : set_.rows) {
      const T value = row.value(trial);
      const T sign = value < 0 && row.kind == SetRow<T>::Kind::Equality ? -1 : 1;
      if (row.kind == SetRow<T>::Kind::Ball || sign * value <= rounding * row.a.norm()) continue;
      normal_.setZero();
      row.add_gradient(trial, sign, normal_);
      add(sign * row.value(centre), normal_);
      cut = true;
    }
    return cut;
  }

  SetDescription<T> set_{0};
  Vector<T> normal_, boundary_;
};

}  // namespace bilevel::detail

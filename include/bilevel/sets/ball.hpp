#pragma once

#include <cmath>

#include "bilevel/core/checks.hpp"
#include "bilevel/core/types.hpp"
#include "bilevel/sets/concepts.hpp"
#include "bilevel/sets/length.hpp"

namespace bilevel {

/// |v - centre| <= radius, in the Euclidean norm.
template <Real T = double>
class Ball {
 public:
  static constexpr bool thread_safe = true;

  template <class Centre>
  Ball(const Eigen::DenseBase<Centre>& centre, double radius)
      : centre_(centre.derived()), radius_(static_cast<T>(radius)) {
    detail::require_finite("Ball's centre", centre_);
    detail::require_at_least("Ball's radius", radius, 0);
  }

  [[nodiscard]] Index size() const { return centre_.size(); }

  void project(Ref<T> v) const {
    const T distance = detail::length(v - centre_);
    if (distance > radius_) v = centre_ + radius_ / distance * (v - centre_);
  }

  void describe(SetDescription<T>& description, Index offset, Index count) const {
    if (radius_ == 0) {
      // As a row, a single point would have no multiplier.
      description.lower.segment(offset, count) = description.upper.segment(offset, count) = centre_;
    } else if (std::isfinite(radius_)) {
      description.rows.push_back({SetRow<T>::Kind::Ball, offset, centre_, radius_});
    }
  }

 private:
  Vector<T> centre_;
  T radius_;
};

template <class Centre>
requires Real<typename Centre::Scalar> Ball(const Eigen::DenseBase<Centre>&, double)
->Ball<typename Centre::Scalar>;

}  // namespace bilevel

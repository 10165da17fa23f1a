#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "bilevel/models/regression/cross_validation.hpp"

namespace bilevel::detail {

/// The decoupled form made smooth. Here y = (beta+, beta-, s), with beta = beta+ - beta-, lies in
/// the cone where beta+ and beta- are nonnegative and each group of them, in each fold, has a norm
/// of at most its entry of s. Both kinds of norm are then linear in y.
template <Real T>
class SplitCone {
 public:
  /// Gradients are taken in the `moving` columns alone. The list must outlive the cone.
  SplitCone(CrossValidation<T>& folds, const std::vector<Index>& moving)
      : folds_(&folds), moving_(&moving), betas_(folds.size()) {}

  [[nodiscard]] Index size() const { return 2 * half() + folds_->folds() * groups(); }
  [[nodiscard]] Index groups() const { return folds_->groups().count(); }

  /// Clipping at zero and then projecting on each second-order cone is the projection on both.
  void project(Ref<T> y) const {
    y.head(2 * half()) = y.head(2 * half()).cwiseMax(T(0));
    for_each_block([&](Index /*group*/, Index start, Index count, Index bound) {
      auto plus = y.segment(start, count);
      auto minus = y.segment(half() + start, count);
      const T norm = std::sqrt(plus.squaredNorm() + minus.squaredNorm());
      if (norm <= y[bound]) return;
      y[bound] = std::max((norm + y[bound]) / 2, T(0));
      const T factor = norm > 0 ? y[bound] / norm : 0;
      plus *= factor;
      minus *= factor;
    });
  }

  [[nodiscard]] Vector<T> lift(const Vector<T>& betas) const {
    Vector<T> y(size());
    y.head(half()) = betas.cwiseMax(T(0));
    y.segment(half(), half()) = y.head(half()) - betas;
    for_each_block([&](Index /*group*/, Index start, Index count, Index bound) {
      y[bound] = betas.segment(start, count).norm();
    });
    return y;
  }

  /// A vector like y that has each group's value in all its entries.
  [[nodiscard]] Vector<T> spread(const Vector<T>& by_group) const {
    Vector<T> y(size());
    for_each_block([&](Index group, Index start, Index count, Index bound) {
      y.segment(start, count).fill(by_group[group]);
      y.segment(half() + start, count).fill(by_group[group]);
      y[bound] = by_group[group];
    });
    return y;
  }

  const Vector<T>& betas(ConstRef<T> y) const {
    return betas_ = y.head(half()) - y.segment(half(), half());
  }

  T error(Blend<T> blend, ConstRef<T> y) const { return folds_->error(blend, betas(y)); }

  void error_gradient(Blend<T> blend, ConstRef<T> y, Ref<T> dy) const {
    folds_->error_gradient(blend, betas(y), *moving_, dy.head(half()));
    dy.segment(half(), half()) = -dy.head(half());
    dy.tail(size() - 2 * half()).setZero();
  }

  /// The bounds on the groups' norms, then on the l1 norm, as means over folds.
  void norms(ConstRef<T> y, Ref<T> out) const {
    out.setZero();
    for (Index t = 0; t < folds_->folds(); ++t) {
      out.head(groups()) += y.segment(2 * half() + t * groups(), groups());
    }
    out[groups()] = y.head(2 * half()).sum();
    out /= static_cast<T>(folds_->folds());
  }

  void add_norms_gradient(ConstRef<T> weights, Ref<T> sum) const {
    const T share = 1 / static_cast<T>(folds_->folds());
    sum.head(2 * half()).array() += share * weights[groups()];
    for (Index t = 0; t < folds_->folds(); ++t) {
      sum.segment(2 * half() + t * groups(), groups()) += share * weights.head(groups());
    }
  }

 private:
  [[nodiscard]] Index half() const { return folds_->size(); }

  template <class Visit>
  void for_each_block(const Visit& visit) const {
    const Groups& layout = folds_->groups();
    for (Index t = 0, bound = 2 * half(); t < folds_->folds(); ++t) {
      for (Index m = 0; m < groups(); ++m) {
        visit(m, t * folds_->features() + layout.start(m), layout.size(m), bound++);
      }
    }
  }

  CrossValidation<T>* folds_;
  const std::vector<Index>* moving_;
  mutable Vector<T> betas_;
};

/// F or f: an error, plus some least penalties.
template <Real T>
struct SplitError {
  SplitCone<T> cone;
  Blend<T> blend;
  Vector<T> floor;
  mutable Vector<T> norms = floor;

  T operator()(ConstRef<T> /*x*/, ConstRef<T> y) const {
    cone.norms(y, norms);
    return cone.error(blend, y) + floor.dot(norms);
  }
  void gradient(ConstRef<T> /*x*/, ConstRef<T> y, Ref<T> dx, Ref<T> dy) const {
    dx.setZero();
    cone.error_gradient(blend, y, dy);
    cone.add_norms_gradient(floor, dy);
  }
  void gradient_x(ConstRef<T> /*x*/, ConstRef<T> /*y*/, Ref<T> dx) const { dx.setZero(); }
};

/// g: the norms less their radii x.
template <Real T>
struct SplitBounds {
  SplitCone<T> cone;

  [[nodiscard]] Index size() const { return cone.groups() + 1; }
  void operator()(ConstRef<T> x, ConstRef<T> y, Ref<T> values) const {
    cone.norms(y, values);
    values -= x;
  }
  void gradient(ConstRef<T> /*x*/, ConstRef<T> /*y*/, ConstRef<T> weights, Ref<T> dx,
                Ref<T> dy) const {
    dx = -weights;
    dy.setZero();
    cone.add_norms_gradient(weights, dy);
  }
};

}  // namespace bilevel::detail

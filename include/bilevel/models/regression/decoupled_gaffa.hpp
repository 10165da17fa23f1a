#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include "bilevel/core/random.hpp"
#include "bilevel/gaffa/bic_gaffa.hpp"
#include "bilevel/models/regression/search.hpp"
#include "bilevel/problem/problem.hpp"

namespace bilevel::detail {

/// The decoupled form made smooth. Here y = (beta+, beta-, s), with beta = beta+ - beta-, lies in
/// the cone where beta+ and beta- are nonnegative and each group of them, in each fold, has a norm
/// of at most its entry of s. Both kinds of norm are then linear in y.
template <Real T>
class SplitCone {
 public:
  explicit SplitCone(CrossValidation<T>& folds) : folds_(&folds), betas_(folds.size()) {}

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
    folds_->error_gradient(blend, betas(y), dy.head(half()));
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

/// BiC-GAFFA's step rule for the decoupled form. With a large gamma1, theta follows the fit on the
/// training rows and y the fit that also sees the validation rows; the radii follow y's norms, and
/// each multiplier moves by how far theta's norm is from its radius. Steps are scaled per group.
template <Real T>
struct DecoupledStep {
  Vector<T> theta, y_steps, z_steps;
  T stiffness;  ///< The largest curvature after the scaling; 1 for orthogonal columns.

  void start(const Oracle<T>& /*oracle*/, GaffaState<T>& s) const {
    s.theta = theta;
    s.gamma1 = T(1e3) * y_steps.maxCoeff();
    s.gamma2 = z_steps / 10;
  }

  void move_theta(GaffaState<T>& s, Ref<T> gradient) const {
    s.theta -= y_steps.cwiseProduct(gradient + (s.theta - s.y()) / s.gamma1);
  }

  void move(const Oracle<T>& o, GaffaState<T>& s) const {
    o.x(s.point) = o.x(s.previous) - o.x(s.direction).cwiseQuotient(s.gamma2);
    o.y(s.point) = o.y(s.previous) - y_steps.cwiseProduct(o.y(s.direction));
    o.z(s.point) = o.z(s.previous) - z_steps.cwiseProduct(o.z(s.direction));
    o.project_point(s.point);
  }
};

/// Steps from each group's curvature, and the largest curvature that is left after that scaling.
template <Real T>
DecoupledStep<T> measure_steps(CrossValidation<T>& folds, const SplitCone<T>& cone, Blend<T> blend,
                               const Vector<T>& betas) {
  Vector<T> curvatures(cone.groups());
  for (Index m = 0; m < cone.groups(); ++m) curvatures[m] = folds.group_curvature(m);
  curvatures = (curvatures.array() > 0).select(curvatures, curvatures.maxCoeff());
  const Vector<T> scaling = cone.spread(curvatures.cwiseInverse());
  const Vector<T> root = scaling.head(folds.size()).cwiseSqrt();

  Vector<T> base(folds.size());
  Vector<T> image(folds.size());
  folds.error_gradient(blend, betas, base);
  const T length = std::sqrt(folds.error(blend, Vector<T>::Zero(folds.size())));
  Vector<T> v = Random().normal_vector<T>(folds.size());
  for (int k = 0; k < 15; ++k) {
    folds.error_gradient(blend, betas + length * root.cwiseProduct(v.normalized()), image);
    v = root.cwiseProduct(image - base) / length;
  }

  // The l1 norm answers to its multiplier about as all the nonzero coefficients do together.
  Vector<T> z_steps(cone.groups() + 1);
  const T response = (betas.array() != 0).select(scaling.head(folds.size()), T(0)).sum();
  z_steps << curvatures,
      1 / std::max(response / static_cast<T>(folds.folds()), 1 / curvatures.maxCoeff());
  const T largest = v.norm() * static_cast<T>(folds.folds());
  return {cone.lift(betas), scaling / v.norm(), z_steps / (2 * largest), largest};
}

/// Improves the penalties of the search's best model by BiC-GAFFA. They are its multipliers, and an
/// iteration of the search is a round of its steps and a refit at them.
template <Real T>
Status search_by_gaffa(Search<T>& search, const Vector<T>& floor, T tolerance) {
  constexpr int steps_per_round = 50;
  CrossValidation<T>& folds = search.folds();
  const SplitCone<T> cone(folds);
  const T penalty = gap_penalty(search);
  const auto problem = Problem(SplitError<T>{cone, folds.validation, 0 * floor},
                               SplitError<T>{cone, folds.training, floor})
                           .with_lower_inequalities(SplitBounds<T>{cone})
                           .with_y_set(cone);
  Vector<T> penalties = search.best().penalties;
  Vector<T> betas = search.best().betas;
  BicGaffa solver(problem, {}, measure_steps<T>(folds, cone, {1, 1 / penalty}, betas),
                  PowerPenalty{.first = penalty, .power = 0});
  Vector<T> radii(floor.size());
  Vector<T> blended = betas;
  folds.fit({1, 1 / penalty}, penalties, T(1e-5), blended);
  folds.norms(blended, radii);
  solver.start(radii, cone.lift(blended), (penalties - floor).cwiseMax(T(0)));

  // The rounds that it takes to go most of the way that is left.
  const T rounds = std::max(T(10), 2 * solver.rule().stiffness);
  Settling<T> settling(tolerance);
  for (T error = infinity<T>;;) {
    for (int k = 0; k < steps_per_round; ++k) {
      if (!solver.step()) return *solver.failure();
    }
    penalties = floor + solver.z();
    if (folds.fit(folds.training, penalties, T(1e-6), betas)) {
      const T before = std::exchange(error, std::min(error, search.offer(penalties, betas)));
      settling.record(rounds * (before - error) / error);
    }
    const T distance = (cone.betas(solver.y()) - betas).norm();
    const T infeasibility = distance > 0 ? distance / (distance + betas.norm()) : 0;
    if (const auto end = search.advance(settling, infeasibility, penalty)) return *end;
  }
}

}  // namespace bilevel::detail

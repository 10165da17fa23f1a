#pragma once

#include <array>
#include <optional>

#include "bilevel/problem/probing/hessian.hpp"
#include "bilevel/problem/probing/jacobian.hpp"

namespace bilevel::detail {

/// All that is known of one functor's structure, each part found when it is first wanted.
template <Real T>
class FunctorDerivatives {
 public:
  /// The view must outlive it. Without `may_be_constant`, the functor's numbers may change between
  /// calls, though its pattern should not.
  explicit FunctorDerivatives(const FunctorView<T>& view, bool may_be_constant = true) : f_(view) {
    if (view.degree != Degree::General || !may_be_constant) degree_ = view.degree;
  }
  FunctorDerivatives(const FunctorDerivatives&) = delete;
  FunctorDerivatives& operator=(const FunctorDerivatives&) = delete;
  ~FunctorDerivatives() = default;

  [[nodiscard]] const FunctorView<T>& view() const { return f_.view; }
  /// The gradients that it has taken since the last call.
  Index take_evaluations() { return std::exchange(f_.evaluations, 0); }
  /// Grows whenever a pattern changes.
  [[nodiscard]] Index revision() const {
    const auto of = [](const auto& part) { return part ? part->revision : 0; };
    return of(jacobian_) + of(hessians_[0]) + of(hessians_[1]);
  }

  /// Declared, or seen along a few segments. A refresh that contradicts it makes it General.
  Degree degree(const ProbeSite<T>& site) {
    if (!degree_) degree_ = find_degree(site);
    return *degree_;
  }

  /// The patterns, or null where the search has met a limit. They have values after a refresh.
  const SparseJacobian<T>* jacobian_pattern(const ProbeSite<T>& site, const ProbeLimits& limits) {
    if (!jacobian_) jacobian_.emplace(f_);
    return jacobian_->prepare(site, limits) ? &*jacobian_ : nullptr;
  }
  const SparseHessian<T>* hessian_pattern(const ProbeSite<T>& site, bool only_y,
                                          const ProbeLimits& limits) {
    auto& part = hessians_[only_y ? 1 : 0];
    if (!part) part.emplace(f_, only_y);
    return part->prepare(site, degree(site), limits) ? &*part : nullptr;
  }

  /// The matrices at the site, or null.
  const SparseRows<T>* jacobian(const ProbeSite<T>& site, const ProbeLimits& limits = {}) {
    if (jacobian_pattern(site, limits) == nullptr) return nullptr;
    if (!jacobian_->refresh(site, degree(site) == Degree::Linear)) degree_ = Degree::General;
    return &jacobian_->matrix;
  }
  /// Both triangles. An objective ignores the weights.
  const SparseRows<T>* hessian(const ProbeSite<T>& site, ConstRef<T> weights, bool only_y = false,
                               const ProbeLimits& limits = {}) {
    if (hessian_pattern(site, only_y, limits) == nullptr) return nullptr;
    SparseHessian<T>& part = *hessians_[only_y ? 1 : 0];
    if (!part.refresh(site, weights, *degree_)) degree_ = Degree::General;
    return &part.matrix;
  }

 private:
  /// Whether each entry of the gradient is affine along two segments from `base`. Clears `constant`
  /// if one changes.
  bool is_affine(const Vector<T>& base, const std::array<Vector<T>, 2>& ends,
                 const Vector<T>& weights, bool& constant) {
    constexpr T share = T(0.375);
    const Index count = base.size();
    Vector<T> start(count), end(count), middle(count), inner(count);
    Vector<T> defect = Vector<T>::Zero(count), size = defect;
    f_.gradient(base, weights, start);
    for (const Vector<T>& u : ends) {
      blas::generate(inner, [&](Index j) { return base[j] + share * (u[j] - base[j]); });
      f_.gradient(u, weights, end);
      f_.gradient(inner, weights, middle);
      for (Index i = 0; i < count; ++i) {
        defect[i] += std::abs(middle[i] - start[i] - share * (end[i] - start[i]));
        size[i] += std::abs(start[i]) + std::abs(end[i]);
        constant = constant && !differs(start[i], end[i]);
      }
    }
    const T tolerance = std::pow(machine_epsilon<T>, T(0.65));
    for (Index i = 0; i < count; ++i) {
      if (!(defect[i] <= tolerance * size[i] && size[i] < infinity<T>)) return false;
    }
    return true;
  }

  /// Long segments show what is slight nearby, and short ones what is slight beside the long.
  Degree find_degree(const ProbeSite<T>& site) {
    const Vector<T> base = f_.generic_point(site);
    const Vector<T> weights = f_.generic_weights();
    bool constant = true, affine = true;
    for (const T reach : {T(1), T(1000)}) {
      const std::array ends{f_.finite_point(site, base, reach), f_.finite_point(site, base, reach)};
      affine &= is_affine(base, ends, weights, constant);
    }
    return constant ? Degree::Linear : affine ? Degree::Quadratic : Degree::General;
  }

  Probed<T> f_;
  std::optional<Degree> degree_;
  std::optional<SparseJacobian<T>> jacobian_;
  std::array<std::optional<SparseHessian<T>>, 2> hessians_;  // in all the variables, and in y
};

BILEVEL_PRECOMPILED(class FunctorDerivatives<double>);

}  // namespace bilevel::detail

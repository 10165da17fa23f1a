#pragma once

#include <memory>
#include <optional>
#include <type_traits>

#include "bilevel/convex/bundle.hpp"
#include "bilevel/convex/norm_newton.hpp"
#include "bilevel/problem/regularised.hpp"

namespace bilevel {
namespace detail {

/// A program less a NormPenalty that is part of its objective.
template <Real T>
class WithoutPenalty final : public ConvexProgram<T> {
 public:
  /// All three must outlive it. `weights` has one for each of the penalty's groups.
  WithoutPenalty(const ConvexProgram<T>& whole, const NormPenalty<T>& penalty, const T* weights)
      : whole_(whole), penalty_(penalty), weights_(weights) {}

  [[nodiscard]] Index size() const override { return whole_.size(); }
  [[nodiscard]] Index rows() const override { return whole_.rows(); }

  T evaluate(ConstRef<T> v, Ref<T> values) const override {
    T value = whole_.evaluate(v, values);
    for (Index k = 0; k < penalty_.groups(); ++k) value -= weights_[k] * penalty_.norm(k, v);
    return value;
  }
  void gradient(ConstRef<T> v, ConstRef<T> weights, Ref<T> out) const override {
    whole_.gradient(v, weights, out);
    for (Index k = 0; k < penalty_.groups(); ++k)
      penalty_.add_slope(k, weights_[k], v, [&](Index j, T slope) { out[j] -= slope; });
  }
  void rows_gradient(ConstRef<T> v, ConstRef<T> weights, Ref<T> out) const override {
    whole_.rows_gradient(v, weights, out);
  }
  void row_gradients(ConstRef<T> v, Ref<T> unit, MatrixRef<T> columns) const override {
    whole_.row_gradients(v, unit, columns);
  }
  void multiplier_bounds(Ref<T> lower, Ref<T> upper) const override {
    whole_.multiplier_bounds(lower, upper);
  }
  void project(Ref<T> v) const override { whole_.project(v); }
  bool describe(SetDescription<T>& set) const override { return whole_.describe(set); }
  [[nodiscard]] bool separable() const override { return whole_.separable(); }

 private:
  const ConvexProgram<T>& whole_;
  const NormPenalty<T>& penalty_;
  const T* weights_;
};

}  // namespace detail

/// The back end for the programs of DCA and iP-DCA whose kinks are all those of regularisers. It
/// takes Newton's steps, and leaves to the bundle a set that has only a projection, and a norm
/// inside the penalised row.
template <Real T = double>
class NormBackEnd {
 public:
  template <class Program>
  void solve(const Program& program, const ConvexRequest<T>& request, ConvexSolution<T>& solution) {
    const auto& problem = program.problem();
    std::optional<NormPenalty<T>> upper, lower;
    T lower_factor = 1;
    const T* x = nullptr;
    if constexpr (requires { problem.g0(); }) {
      upper = problem.g0().penalty();
    } else {
      if constexpr (detail::IsRegularised<decltype(problem.lower_objective())>)
        lower = problem.lower_objective().penalty();
      if constexpr (requires { program.x(); }) {
        x = program.x().data();
      } else {
        if constexpr (detail::IsRegularised<decltype(problem.upper_objective())>)
          upper = problem.upper_objective().penalty();
        if (lower && !program.is_folded()) return bundle_.solve(program, request, solution);
        if (lower) lower = lower->within(program.size(), program.x_size());
        lower_factor = program.beta();
      }
    }
    const NormPenalty<T> penalty = upper && lower ? *upper + *lower : upper ? *upper : *lower;
    weights_.resize(penalty.groups());
    blas::generate(weights_, [&](Index k) {
      return penalty.weight(k, x) * (upper && k < upper->groups() ? 1 : lower_factor);
    });
    if (!minimise(program, penalty, request, solution)) bundle_.solve(program, request, solution);
  }

 private:
  bool minimise(const ConvexProgram<T>& program, const NormPenalty<T>& penalty,
                const ConvexRequest<T>& request, ConvexSolution<T>& solution) {
    const detail::WithoutPenalty<T> smooth(program, penalty, weights_.data());
    detail::NormTerms<T>& terms = newton_.terms;
    if (!terms.bind(smooth, penalty)) return false;
    blas::copy(blas::head(terms.weight, weights_.size()), weights_);
    if (state_.y.size() != program.size()) state_ = {};
    state_.y = solution.point;
    const Index before = newton_.steps;
    solution.status = newton_.solve(state_, 0, 0, request.deadline);
    solution.iterations = newton_.steps - before;
    if (solution.status != ConvexStatus::NotFinite) {
      terms.smooth(state_);
      solution.point = state_.y;
      solution.multipliers = blas::copy_of(terms.of_rows(terms.force));
      terms.snap(state_, solution.point);
      Vector<T> rows(program.rows());
      solution.value = program.evaluate(solution.point, rows);
      solution.residual = solution.status == ConvexStatus::Solved ? newton_.slope_error(state_)
                                                                  : blas::norm(newton_.residual());
    }
    if (solution.status != ConvexStatus::Solved) state_ = {};
    return true;
  }

  detail::NormNewton<T> newton_;
  detail::NormState<T> state_;
  Vector<T> weights_;
  Bundle<T> bundle_;
};

BILEVEL_PRECOMPILED(class NormBackEnd<double>);

}  // namespace bilevel

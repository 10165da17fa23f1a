#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <utility>

#include "bilevel/core/types.hpp"
#include "bilevel/ext/cppad/tape.hpp"
#include "bilevel/problem/autodiff.hpp"

namespace bilevel {
namespace detail {

/// Values come from the lambda itself, and gradients from a tape that copies share.
template <Real T, class Function, std::size_t... Blocks>
class ReverseObjective {
 public:
  explicit ReverseObjective(AutodiffObjective<T, Function, Blocks...> plain)
      : plain_(std::move(plain)) {}

  T operator()(Each<Blocks, ConstRef<T>>... in) const { return plain_(in...); }

  T value_and_gradient(Each<Blocks, ConstRef<T>>... in, Each<Blocks, Ref<T>>... out) const {
    const auto evaluate = [&](auto& arguments) {
      arguments.rows[0] = plain_.function()(std::as_const(arguments.blocks[Blocks])...);
    };
    const Eigen::Matrix<T, 1, 1> weight(T(1));
    return tape_->differentiate(evaluate, weight, {out.data()...}, in...);
  }
  void gradient(Each<Blocks, ConstRef<T>>... in, Each<Blocks, Ref<T>>... out) const {
    value_and_gradient(in..., out...);
  }

 private:
  AutodiffObjective<T, Function, Blocks...> plain_;
  std::shared_ptr<Tape<T, sizeof...(Blocks)>> tape_ =
      std::make_shared<Tape<T, sizeof...(Blocks)>>();
};

template <Real T, class Function, std::size_t... Blocks>
class ReverseConstraints {
 public:
  explicit ReverseConstraints(AutodiffConstraints<T, Function, Blocks...> plain)
      : plain_(std::move(plain)) {}

  [[nodiscard]] Index size() const { return plain_.size(); }

  void operator()(Each<Blocks, ConstRef<T>>... in, Ref<T> values) const { plain_(in..., values); }

  void gradient(Each<Blocks, ConstRef<T>>... in, ConstRef<T> weights,
                Each<Blocks, Ref<T>>... out) const {
    if (size() == 0) {
      (out.setZero(), ...);
      return;
    }
    tape_->differentiate([&](auto& arguments) { plain_.evaluate(arguments); }, weights,
                         {out.data()...}, in...);
  }

 private:
  AutodiffConstraints<T, Function, Blocks...> plain_;
  std::shared_ptr<Tape<T, sizeof...(Blocks)>> tape_ =
      std::make_shared<Tape<T, sizeof...(Blocks)>>();
};

}  // namespace detail

/// As `autodiff`, for the same lambdas, in CppAD's reverse mode: a gradient costs a fixed multiple
/// of a value, however many variables there are.
template <Real T = double, class Function>
auto reverse_autodiff(Function function) {
  return detail::ReverseObjective(autodiff<T>(std::move(function)));
}

template <Real T = double, class Function>
auto reverse_autodiff(Index rows, Function function) {
  return detail::ReverseConstraints(autodiff<T>(rows, std::move(function)));
}

}  // namespace bilevel

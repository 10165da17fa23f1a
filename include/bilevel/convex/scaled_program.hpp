#pragma once

#include "bilevel/convex/program.hpp"

namespace bilevel::detail {

/// Another program in the variables u, where its own are unit * u. Entries that the set couples
/// share one unit, so that its projection still applies.
template <Real T>
class ScaledProgram final : public ConvexProgram<T> {
 public:
  /// `scratch` is as long as `unit`. All three must outlive it.
  ScaledProgram(const ConvexProgram<T>& inner, const Vector<T>& unit, Vector<T>& scratch)
      : inner_(inner), unit_(unit), at_(scratch) {}

  [[nodiscard]] Index size() const override { return inner_.size(); }
  [[nodiscard]] Index rows() const override { return inner_.rows(); }
  [[nodiscard]] bool separable() const override { return inner_.separable(); }
  [[nodiscard]] bool smooth() const override { return inner_.smooth(); }

  T evaluate(ConstRef<T> u, Ref<T> values) const override {
    return inner_.evaluate(load(u), values);
  }
  void gradient(ConstRef<T> u, ConstRef<T> weights, Ref<T> out) const override {
    inner_.gradient(load(u), weights, out);
    blas::multiply(out, out, unit_);
  }
  void rows_gradient(ConstRef<T> u, ConstRef<T> weights, Ref<T> out) const override {
    inner_.rows_gradient(load(u), weights, out);
    blas::multiply(out, out, unit_);
  }
  void multiplier_bounds(Ref<T> lower, Ref<T> upper) const override {
    inner_.multiplier_bounds(lower, upper);
  }

  void project(Ref<T> u) const override {
    inner_.project(load(u));
    blas::copy(u, at_);
    divide(u, 0);
  }

  bool describe(SetDescription<T>& set) const override {
    const bool described = inner_.describe(set);
    set.divide(0, unit_);
    return described;
  }

  /// Converts the inner program's entries from `first` on.
  void divide(Ref<T> v, Index first) const {
    blas::generate(v, [&](Index j) { return v[j] / unit_[first + j]; });
  }

 private:
  Vector<T>& load(ConstRef<T> u) const {
    blas::multiply(at_, u, unit_);
    return at_;
  }

  const ConvexProgram<T>& inner_;
  const Vector<T>& unit_;
  Vector<T>& at_;
};

}  // namespace bilevel::detail

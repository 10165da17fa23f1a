#pragma once

#include "bilevel/dca/subproblem.hpp"
#include "bilevel/problem/dc_program.hpp"

namespace bilevel {

/// The subproblem of a DcProgram. Its only row is the penalised one, if there is a constraint.
template <class Program>
class DcSubproblem final : public ProximalSubproblem<typename Program::Scalar> {
  using T = typename Program::Scalar;

 public:
  /// The program must outlive the subproblem.
  explicit DcSubproblem(const Program& program) : program_(&program) {}

  [[nodiscard]] const Program& problem() const { return *program_; }

  /// Linearises h0 and h1 at the centre; false if they are not finite there.
  bool linearise() {
    auto& terms = this->terms();
    part_.resize(terms.centre.size());
    if constexpr (Present<decltype(program_->h0())>) {
      program_->h0().gradient(terms.centre, terms.objective_slope);
    }
    if constexpr (Present<decltype(program_->h1())>) {
      program_->h1().gradient(terms.centre, terms.constraint_slope);
      terms.constraint_value = program_->h1()(terms.centre);
    }
    return detail::all_finite(terms.objective_slope) &&
           detail::all_finite(terms.constraint_slope) && std::isfinite(terms.constraint_value);
  }

  [[nodiscard]] bool penalised() const override { return Program::has_constraint; }
  [[nodiscard]] Index rows() const override { return penalised() ? 1 : 0; }

  void multiplier_bounds(Ref<T> lower, Ref<T> upper) const override {
    lower.setZero();
    upper.fill(this->beta());
  }

  void project(Ref<T> z) const override { program_->set().project(z); }
  bool describe(SetDescription<T>& description) const override {
    return detail::describe(program_->set(), description, 0, this->size());
  }
  [[nodiscard]] bool separable() const override { return SeparableSet<decltype(program_->set())>; }
  [[nodiscard]] bool smooth() const override { return !Program::nonsmooth; }

 private:
  T convex_parts(ConstRef<T> z, [[maybe_unused]] Ref<T> values) const override {
    if constexpr (Program::has_constraint) values[0] = program_->g1()(z);
    return program_->g0()(z);
  }

  void objective_gradient(ConstRef<T> z, Ref<T> out) const override {
    program_->g0().gradient(z, out);
  }

  void add_convex_rows_gradient(ConstRef<T> z, ConstRef<T> /*weights*/,
                                [[maybe_unused]] T g1_weight,
                                [[maybe_unused]] Ref<T> sum) const override {
    if constexpr (Program::has_constraint) {
      if (g1_weight == 0) return;
      program_->g1().gradient(z, part_);
      sum += g1_weight * part_;
    }
  }

  const Program* program_;
  mutable Vector<T> part_;
};

}  // namespace bilevel

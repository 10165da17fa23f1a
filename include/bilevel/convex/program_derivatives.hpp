#pragma once

#include <memory>

#include "bilevel/convex/program.hpp"
#include "bilevel/problem/probing/functor_derivatives.hpp"

namespace bilevel::detail {

/// A program's sparse derivatives: its own, or else from differences of its gradients. Patterns
/// that it has found serve the next program of the same size, and are mended if they do not fit.
template <Real T>
class ProgramDerivatives {
 public:
  /// False if it would take probing to find out.
  [[nodiscard]] bool may_have(const ConvexProgram<T>& program, ConstRef<T> u) const {
    return kept_.probe || program.sparsity(u, 0, {}) == Sparsity::Given;
  }

  /// False if they would take more than `limits.colours` gradients at each point. With none it only
  /// looks at what is known. The program must outlive its use.
  bool bind(const ConvexProgram<T>& program, ConstRef<T> u, const SetDescription<T>& set,
            const ProbeLimits& limits) {
    program_ = &program;
    const Sparsity answer = program.sparsity(u, limits.colours, limits.deadline);
    probing_ = answer == Sparsity::Unknown;
    if (!probing_) return answer == Sparsity::Given;
    auto& probe = kept_.probe;
    if (probe && (probe->rows.size() != program.size() || probe->rows.rows != program.rows()))
      probe.reset();
    if (!probe && limits.colours == 0) return false;
    if (!probe) probe.reset(new Probe(program));
    probe->lagrangian.program = probe->rows.program = &program;
    probe->site.lower = set.lower;
    probe->site.upper = set.upper;
    probe->site.steep = set.steep;
    probe->site.coupled = !set.rows.empty();
    return probe->of_lagrangian.hessian_pattern(site_at(u), false, limits) != nullptr &&
           (program.rows() == 0 || probe->of_rows.jacobian_pattern(probe->site, limits) != nullptr);
  }

  /// Its last columns are the program's. It may be null if there are no rows.
  const SparseRows<T>* jacobian(ConstRef<T> u) {
    if (program_->rows() == 0) return nullptr;
    return probing_ ? kept_.probe->of_rows.jacobian(site_at(u)) : program_->sparse_jacobian(u);
  }

  const SparseRows<T>* hessian(ConstRef<T> u, ConstRef<T> weights) {
    if (!probing_) return program_->sparse_hessian(u, weights);
    Vector<T>& all = kept_.probe->weights;
    blas::copy(blas::head(all, weights.size()), weights);
    return kept_.probe->of_lagrangian.hessian(site_at(u), all);
  }

 private:
  /// The rows, perhaps with the objective as one more.
  struct View final : FunctorView<T> {
    View(const ConvexProgram<T>& of, Index objectives) : program(&of), scaled(of.rows()) {
      this->name = "the convex program";
      this->role = Role::Inequalities;
      this->sizes = {of.size(), 0, 0};
      this->rows = of.rows() + objectives;
    }

    [[nodiscard]] bool has(Member member) const override { return member == Member::Gradient; }
    void values(ConstRef<T> u, Ref<T> out) const override {
      const T objective = program->evaluate(u, blas::head(out, scaled.size()));
      if (out.size() > scaled.size()) out[scaled.size()] = objective;
    }
    /// The objective's weight is positive.
    T derive(Member /*member*/, ConstRef<T> u, ConstRef<T> weights, Ref<T> out) const override {
      if (weights.size() == scaled.size()) {
        program->rows_gradient(u, weights, out);
      } else {
        const T weight = weights[scaled.size()];
        blas::scale(scaled, 1 / weight, blas::head(weights, scaled.size()));
        program->gradient(u, scaled, out);
        blas::scale(out, weight, out);
      }
      return not_a_number<T>;
    }

    const ConvexProgram<T>* program;
    mutable Vector<T> scaled;
  };

  struct Probe {
    explicit Probe(const ConvexProgram<T>& program)
        : lagrangian(program, 1), rows(program, 0), weights(Vector<T>::Ones(lagrangian.rows)) {}

    View lagrangian, rows;
    Vector<T> weights;
    FunctorDerivatives<T> of_lagrangian{lagrangian, false}, of_rows{rows, false};
    ProbeSite<T> site;
  };

  /// A copy of a back end probes for itself.
  struct Kept {
    std::unique_ptr<Probe> probe;

    Kept() = default;
    Kept(const Kept& /*other*/) {}
    Kept(Kept&&) noexcept = default;
    Kept& operator=(Kept other) noexcept {
      probe.swap(other.probe);
      return *this;
    }
    ~Kept() = default;
  };

  const ProbeSite<T>& site_at(ConstRef<T> u) {
    ProbeSite<T>& site = kept_.probe->site;
    for (Vector<T>* v : {&site.point, &site.length}) v->resize(u.size());
    blas::copy(site.point, u);
    blas::generate(site.length, [&](Index j) { return 1 + std::abs(u[j]); });
    return site;
  }

  const ConvexProgram<T>* program_ = nullptr;
  Kept kept_;
  bool probing_ = false;
};

BILEVEL_PRECOMPILED(class ProgramDerivatives<double>);

}  // namespace bilevel::detail

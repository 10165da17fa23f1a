#pragma once

#include <algorithm>
#include <functional>
#include <memory>

#include "bilevel/convex/program.hpp"
#include "bilevel/oracle/problem_oracle.hpp"
#include "bilevel/oracle/sparse_derivatives.hpp"

namespace bilevel {

/// The lower level of a constrained problem at a fixed x: a program in y, with the rows of g and
/// then of h.
template <Real T>
class LowerLevel : public ConvexProgram<T> {
 public:
  /// The oracle must outlive it.
  explicit LowerLevel(const Oracle<T>& oracle)
      : oracle_(&oracle), inside_(oracle.steep_bounds ? oracle.ny : 0) {
    if (oracle.steep_bounds) LowerLevel::describe(inside_);
  }

  void set_x(ConstRef<T> x) {
    x_.resize(x.size());
    blas::copy(x_, x);
    slack_.setZero(oracle_->nz);
  }
  [[nodiscard]] const Vector<T>& x() const { return x_; }

  /// Relaxes the rows that y violates until they hold there, until x is set again.
  void relax_to(ConstRef<T> y) {
    oracle_->gradient_z(x_, y, slack_, slack_);
    oracle_->project(Block::Z, slack_);
  }

  [[nodiscard]] Index size() const override { return oracle_->ny; }
  [[nodiscard]] Index rows() const override { return oracle_->nz; }

  T evaluate(ConstRef<T> y, Ref<T> values) const override {
    oracle_->gradient_z(x_, y, slack_, values);
    blas::add(values, -1, slack_);
    return oracle_->lower_value(x_, y, slack_);
  }

  void gradient(ConstRef<T> y, ConstRef<T> weights, Ref<T> out) const override {
    oracle_->gradient_y(x_, y, weights, out);
  }

  void rows_gradient(ConstRef<T> y, ConstRef<T> weights, Ref<T> out) const override {
    joint_.setZero(x_.size() + size());
    oracle_->add_rows_gradient(x_, y, weights, joint_);
    blas::copy(out, blas::tail(joint_, size()));
  }

  void row_gradients(ConstRef<T> y, Ref<T> /*unit*/, MatrixRef<T> columns) const override {
    joint_columns_.resize(x_.size() + size(), rows());
    oracle_->row_gradients(x_, y, joint_columns_);
    for (Index i = 0; i < rows(); ++i) {
      blas::copy(blas::column(columns, i), oracle_->y(blas::column(joint_columns_, i)));
    }
  }

  void multiplier_bounds(Ref<T> lower, Ref<T> upper) const override {
    blas::generate(lower, [&](Index i) { return i < oracle_->inequalities ? 0 : -infinity<T>; });
    blas::fill(upper, infinity<T>);
  }

  void project(Ref<T> y) const override {
    oracle_->project(Block::Y, y);
    for (Index j = 0; j < inside_.lower.size(); ++j)
      y[j] = std::clamp(y[j], inside_.lower[j], inside_.upper[j]);
  }
  bool describe(SetDescription<T>& description) const override {
    const bool described = oracle_->describe(Block::Y, description, 0);
    if (oracle_->steep_bounds) description.steepen();
    return described;
  }
  [[nodiscard]] bool separable() const override { return oracle_->separable(Block::Y); }

  [[nodiscard]] Sparsity sparsity(ConstRef<T> y, Index colours,
                                  const Deadline& deadline) const override {
    bool& known = oracle_->unscaled().learnt.has_matrices;
    const Degrees& declared = oracle_->degrees;
    if (known || (declared.lower != Degree::General && declared.lower_rows != Degree::General))
      colours = thresholds.most_colours;
    if (colours == 0) return Sparsity::Refused;
    if (!derivatives_) derivatives_.reset(new Derivatives(*oracle_));
    const auto fill =
        derivatives_->fill(whole(y, slack_), Derivatives::Part::LowerYY, {colours, deadline});
    known = fill.kind != detail::Fill::MatrixFree;
    return known ? Sparsity::Given : Sparsity::Refused;
  }
  const SparseRows<T>* sparse_jacobian(ConstRef<T> y) const override {
    return derivatives_ ? &derivatives_->lower_jacobian(whole(y, slack_)) : nullptr;
  }
  const SparseRows<T>* sparse_hessian(ConstRef<T> y, ConstRef<T> weights) const override {
    return derivatives_ ? &derivatives_->lower_hessian_yy(whole(y, weights)) : nullptr;
  }

 private:
  using Derivatives = detail::SparseDerivatives<T>;

  const Vector<T>& whole(ConstRef<T> y, ConstRef<T> z) const {
    whole_.resize(oracle_->size());
    blas::copy(oracle_->x(whole_), x_);
    blas::copy(oracle_->y(whole_), y);
    blas::copy(oracle_->z(whole_), z);
    return whole_;
  }

  const Oracle<T>* oracle_;
  mutable std::shared_ptr<Derivatives> derivatives_;
  SetDescription<T> inside_;  // of steep bounds; else empty
  Vector<T> x_, slack_;
  mutable Vector<T> joint_, whole_;
  mutable Matrix<T> joint_columns_;
};

BILEVEL_PRECOMPILED(class LowerLevel<double>);

namespace detail {

template <class P>
struct SharedOracle {
  ProblemOracle<std::reference_wrapper<const P>> shared_oracle;
};

}  // namespace detail

/// A LowerLevel that shows its problem, for back ends that use the problem's structure.
template <ConstrainedProblem P>
class LowerProgram final : private detail::SharedOracle<P>, public LowerLevel<typename P::Scalar> {
  using T = typename P::Scalar;

 public:
  /// The problem must outlive it.
  LowerProgram(const P& problem, Index x_size, Index y_size)
      : detail::SharedOracle<P>{decltype(this->shared_oracle)(std::cref(problem))},
        LowerLevel<T>(this->shared_oracle) {
    this->shared_oracle.resize(x_size, y_size);
  }
  LowerProgram(const LowerProgram&) = delete;
  LowerProgram& operator=(const LowerProgram&) = delete;
  ~LowerProgram() override = default;

  [[nodiscard]] const P& problem() const { return this->shared_oracle.problem(); }
  [[nodiscard]] const Oracle<T>& oracle() const { return this->shared_oracle; }
  [[nodiscard]] bool smooth() const override { return !P::nonsmooth; }
};

}  // namespace bilevel

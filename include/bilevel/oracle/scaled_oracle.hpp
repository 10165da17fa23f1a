#pragma once

#include <utility>

#include "bilevel/convex/units.hpp"
#include "bilevel/oracle/oracle.hpp"

namespace bilevel::detail {

/// Another oracle's problem in other variables. Multipliers stay as they are.
template <Real T>
class ScaledOracle final : public Oracle<T> {
 public:
  /// The inner oracle must outlive it.
  ScaledOracle(const Oracle<T>& inner, Units<T> change)
      : Oracle<T>(inner), units(std::move(change)), o_(inner), at_(o_.size()), sum_(o_.size()) {}

  const Units<T> units;

  [[nodiscard]] Index work() const override { return o_.work(); }
  [[nodiscard]] const Oracle<T>& unscaled() const override { return o_; }
  [[nodiscard]] const Oracle<T>* wrapped() const override { return &o_; }
  [[nodiscard]] const Units<T>* own_units() const override { return &units; }

  [[nodiscard]] T upper_value(ConstRef<T> point) const override {
    return o_.upper_value(load(point));
  }
  void upper_gradient(ConstRef<T> point, Ref<T> out) const override {
    o_.upper_gradient(load(point), out);
    multiply(out, 0);
  }
  void upper_rows(ConstRef<T> point, Ref<T> values) const override {
    o_.upper_rows(load(point), values);
  }
  void add_upper_rows_gradient(ConstRef<T> point, ConstRef<T> weights, Ref<T> sum) const override {
    blas::fill(sum_, 0);
    o_.add_upper_rows_gradient(load(point), weights, sum_);
    add_term(sum);
    if (o_.priced && sum.size() >= o_.size()) blas::add(o_.z(sum), 1, o_.z(sum_));
  }

  [[nodiscard]] T lower_value(ConstRef<T> x, ConstRef<T> y, ConstRef<T> z) const override {
    load(x, y, z);
    return o_.lower_value(o_.x(at_), o_.y(at_), o_.z(at_));
  }
  void gradient_xy(ConstRef<T> x, ConstRef<T> y, ConstRef<T> z, Ref<T> out) const override {
    load(x, y, z);
    o_.gradient_xy(o_.x(at_), o_.y(at_), o_.z(at_), out);
    multiply(out, 0);
  }
  void gradient_y(ConstRef<T> x, ConstRef<T> y, ConstRef<T> z, Ref<T> out) const override {
    load(x, y, z);
    o_.gradient_y(o_.x(at_), o_.y(at_), o_.z(at_), out);
    multiply(out, o_.nx);
  }
  void gradient_z(ConstRef<T> x, ConstRef<T> y, ConstRef<T> z, Ref<T> out) const override {
    load(x, y, z);
    o_.gradient_z(o_.x(at_), o_.y(at_), o_.z(at_), out);
    multiply(out, o_.nx + o_.ny);
  }
  void add_rows_gradient(ConstRef<T> x, ConstRef<T> y, ConstRef<T> weights,
                         Ref<T> sum) const override {
    load(x, y, weights);
    blas::fill(sum_, 0);
    o_.add_rows_gradient(o_.x(at_), o_.y(at_), weights, o_.xy(sum_));
    add_term(sum);
  }

  void row_gradients(ConstRef<T> x, ConstRef<T> y, MatrixRef<T> columns) const override {
    load(x, y, o_.z(units.unit));
    o_.row_gradients(o_.x(at_), o_.y(at_), columns);
    for (Index i = 0; i < columns.cols(); ++i) multiply(o_.xy(blas::column(columns, i)), 0);
  }
  void upper_row_gradients(ConstRef<T> point, MatrixRef<T> columns) const override {
    o_.upper_row_gradients(load(point), columns);
    for (Index i = 0; i < columns.cols(); ++i) multiply(o_.xy(blas::column(columns, i)), 0);
  }

  void project(Block block, Ref<T> v) const override {
    units.project(v, o_.first(block), o_.part(at_, block),
                  [&](Ref<T> own) { o_.project(block, own); });
  }
  void confine(Ref<T> z) const override {
    units.project(z, o_.first(Block::Z), o_.z(at_), [&](Ref<T> own) { o_.confine(own); });
  }
  [[nodiscard]] bool separable(Block block) const override { return o_.separable(block); }

  bool describe(Block block, SetDescription<T>& set, Index offset) const override {
    if (!o_.describe(block, set, offset)) return false;
    units.restate(set, offset, o_.first(block), o_.count(block));
    return true;
  }

 private:
  void multiply(Ref<T> gradient, Index first) const { units.scale_gradient(gradient, first); }

  const Vector<T>& load(ConstRef<T> point) const {
    units.to_own(point, 0, blas::head(at_, point.size()));
    return at_;
  }
  [[gnu::noinline]] void load(ConstRef<T> x, ConstRef<T> y, ConstRef<T> z) const {
    units.to_own(x, 0, o_.x(at_));
    units.to_own(y, o_.nx, o_.y(at_));
    units.to_own(z, o_.nx + o_.ny, o_.z(at_));
  }
  void add_term(Ref<T> sum) const {
    multiply(o_.xy(sum_), 0);
    blas::add(o_.xy(sum), 1, o_.xy(sum_));
  }

  const Oracle<T>& o_;
  mutable Vector<T> at_, sum_;
};

BILEVEL_PRECOMPILED(class ScaledOracle<double>);

}  // namespace bilevel::detail

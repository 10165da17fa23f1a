#pragma once

#include "bilevel/oracle/oracle_base.hpp"

namespace bilevel::detail {

template <class Held, class T = typename Unwrapped<Held>::Scalar>
class MinimaxOracle final : public OracleBase<Held> {
  using Base = OracleBase<Held>;
  using Base::first_;

 public:
  using Base::Base, Base::problem;

  void resize(Index x_size, Index y_size, Index z_size) {
    static_cast<Layout&>(*this) = {x_size, y_size, z_size};
    this->minimax = true;
    this->degrees = {degree_of(problem().upper_objective()), degree_of(problem().lower_objective()),
                     Degree::Linear, Degree::Linear};
    this->learnt.derivatives.reset();
    first_.resize(this->size());
    this->term_.resize(x_size + y_size);
  }

  [[nodiscard]] T upper_value(ConstRef<T> point) const override {
    return value(problem().upper_objective(), this->x(point), this->y(point), this->z(point));
  }
  void upper_gradient(ConstRef<T> point, Ref<T> out) const override {
    write_gradient(problem().upper_objective(), this->x(point), this->y(point), this->z(point),
                   this->x(out), this->y(out), this->z(out));
  }
  [[nodiscard]] T lower_value(ConstRef<T> x, ConstRef<T> y, ConstRef<T> z) const override {
    return value(problem().lower_objective(), x, y, z);
  }
  void gradient_xy(ConstRef<T> x, ConstRef<T> y, ConstRef<T> z, Ref<T> out) const override {
    write_gradient(problem().lower_objective(), x, y, z, this->x(out), this->y(out),
                   this->z(first_));
  }
  void gradient_y(ConstRef<T> x, ConstRef<T> y, ConstRef<T> z, Ref<T> out) const override {
    write_gradient(problem().lower_objective(), x, y, z, this->x(first_), out, this->z(first_));
  }
  void gradient_z(ConstRef<T> x, ConstRef<T> y, ConstRef<T> z, Ref<T> out) const override {
    write_gradient(problem().lower_objective(), x, y, z, this->x(first_), this->y(first_), out);
  }
  void gradient_xyz(ConstRef<T> x, ConstRef<T> y, ConstRef<T> z, Ref<T> out) const override {
    write_gradient(problem().lower_objective(), x, y, z, this->x(out), this->y(out), this->z(out));
  }
  void gradient_yz(ConstRef<T> x, ConstRef<T> y, ConstRef<T> z, Ref<T> out) const override {
    write_gradient(problem().lower_objective(), x, y, z, this->x(first_), blas::head(out, this->ny),
                   blas::tail(out, this->nz));
  }

 private:
  template <class Functor>
  T value(const Functor& functor, ConstRef<T> x, ConstRef<T> y, ConstRef<T> z) const {
    ++this->evaluations;
    return functor(x, y, z);
  }

  template <class Functor>
  void write_gradient(const Functor& functor, ConstRef<T> x, ConstRef<T> y, ConstRef<T> z,
                      Ref<T> dx, Ref<T> dy, Ref<T> dz) const {
    ++this->evaluations;
    functor.gradient(x, y, z, dx, dy, dz);
  }
};

}  // namespace bilevel::detail

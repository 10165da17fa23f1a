#pragma once

#include <memory>
#include <utility>

#include "bilevel/core/types.hpp"
#include "bilevel/problem/concepts.hpp"

/// Test problems behind one type, so that they all share one instantiation of a solver.
namespace suite {

using bilevel::In;
using bilevel::Index;
using bilevel::Out;
using Matrix = bilevel::Matrix<double>;
using MatrixOut = bilevel::MatrixRef<double>;
using Vector = bilevel::Vector<double>;

/// Holds any objective that has all the optional gradients. Copies share it.
class Objective {
 public:
  static constexpr bool thread_safe = true;

  template <bilevel::Objective Functor>
  explicit Objective(Functor functor)
      : held_(std::make_shared<Holder<Functor>>(std::move(functor))) {}

  double operator()(In x, In y) const { return held_->value(x, y); }
  double value_and_gradient(In x, In y, Out dx, Out dy) const {
    return held_->value_and_gradient(x, y, dx, dy);
  }
  void gradient(In x, In y, Out dx, Out dy) const { held_->value_and_gradient(x, y, dx, dy); }
  void gradient_y(In x, In y, Out dy) const { held_->gradient_y(x, y, dy); }

 private:
  struct Interface {
    virtual ~Interface() = default;
    [[nodiscard]] virtual double value(In x, In y) const = 0;
    virtual double value_and_gradient(In x, In y, Out& dx, Out& dy) const = 0;
    virtual void gradient_y(In x, In y, Out& dy) const = 0;
  };

  template <class Functor>
  struct Holder final : Interface {
    explicit Holder(Functor functor) : f(std::move(functor)) {}
    [[nodiscard]] double value(In x, In y) const override { return f(x, y); }
    double value_and_gradient(In x, In y, Out& dx, Out& dy) const override {
      return f.value_and_gradient(x, y, dx, dy);
    }
    void gradient_y(In x, In y, Out& dy) const override { f.gradient_y(x, y, dy); }
    Functor f;
  };

  std::shared_ptr<const Interface> held_;
};

/// Holds any constraints that have all the optional gradients. The default has no rows.
class Rows {
 public:
  static constexpr bool thread_safe = true;

  Rows() = default;
  template <bilevel::Constraints Functor>
  explicit Rows(Functor functor)
      : size_(functor.size()), held_(std::make_shared<Holder<Functor>>(std::move(functor))) {}

  [[nodiscard]] Index size() const { return size_; }

  void operator()(In x, In y, Out values) const {
    if (size_ > 0) held_->values(x, y, values);
  }
  void gradient(In x, In y, In weights, Out dx, Out dy) const {
    if (size_ > 0) return held_->gradient(x, y, weights, dx, dy);
    dx.setZero();
    dy.setZero();
  }
  void gradient_y(In x, In y, In weights, Out dy) const {
    if (size_ > 0) return held_->gradient_y(x, y, weights, dy);
    dy.setZero();
  }
  void jacobian(In x, In y, MatrixOut in_x, MatrixOut in_y) const {
    if (size_ > 0) held_->jacobian(x, y, in_x, in_y);
  }

 private:
  struct Interface {
    virtual ~Interface() = default;
    virtual void values(In x, In y, Out& out) const = 0;
    virtual void gradient(In x, In y, In weights, Out& dx, Out& dy) const = 0;
    virtual void gradient_y(In x, In y, In weights, Out& dy) const = 0;
    virtual void jacobian(In x, In y, MatrixOut& in_x, MatrixOut& in_y) const = 0;
  };

  template <class Functor>
  struct Holder final : Interface {
    explicit Holder(Functor functor) : g(std::move(functor)) {}
    void values(In x, In y, Out& out) const override { g(x, y, out); }
    void gradient(In x, In y, In weights, Out& dx, Out& dy) const override {
      g.gradient(x, y, weights, dx, dy);
    }
    void gradient_y(In x, In y, In weights, Out& dy) const override {
      g.gradient_y(x, y, weights, dy);
    }
    void jacobian(In x, In y, MatrixOut& in_x, MatrixOut& in_y) const override {
      g.jacobian(x, y, in_x, in_y);
    }
    Functor g;
  };

  Index size_ = 0;
  std::shared_ptr<const Interface> held_;
};

}  // namespace suite

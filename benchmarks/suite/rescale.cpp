#include "benchmarks/suite/rescale.hpp"

#include <cmath>

#include "bilevel/core/random.hpp"

namespace suite {
namespace {

struct Change {
  Change(Index size, bilevel::Random& random) : shift(size), factor(size) {
    for (Index i = 0; i < size; ++i) {
      factor[i] = std::pow(10, random.uniform(-1, 1));
      shift[i] = std::pow(10, random.uniform(-1, 1));
      if (random.uniform() < 0.5) shift[i] = -shift[i];
    }
  }

  [[nodiscard]] Vector to_new(In old) const { return (old - shift).cwiseQuotient(factor); }

  /// The old variables, in this thread's buffer for the block.
  template <char Block>
  [[nodiscard]] const Vector& to_old(In u) const {
    thread_local Vector old;
    old = shift + factor.cwiseProduct(u);
    return old;
  }

  Vector shift, factor;
};

template <class Functor>
struct Changed {
  [[nodiscard]] Index size() const { return inner.size(); }

  template <class... Values>
  auto operator()(In x, In y, Values... values) const {
    return inner(in_x.to_old<'x'>(x), in_y.to_old<'y'>(y), values...);
  }

  double value_and_gradient(In x, In y, Out dx, Out dy) const {
    const double value = inner.value_and_gradient(in_x.to_old<'x'>(x), in_y.to_old<'y'>(y), dx, dy);
    dx.array() *= in_x.factor.array();
    dy.array() *= in_y.factor.array();
    return value;
  }
  void gradient(In x, In y, Out dx, Out dy) const { value_and_gradient(x, y, dx, dy); }
  void gradient_y(In x, In y, Out dy) const {
    inner.gradient_y(in_x.to_old<'x'>(x), in_y.to_old<'y'>(y), dy);
    dy.array() *= in_y.factor.array();
  }

  void gradient(In x, In y, In weights, Out dx, Out dy) const {
    inner.gradient(in_x.to_old<'x'>(x), in_y.to_old<'y'>(y), weights, dx, dy);
    dx.array() *= in_x.factor.array();
    dy.array() *= in_y.factor.array();
  }
  void gradient_y(In x, In y, In weights, Out dy) const {
    inner.gradient_y(in_x.to_old<'x'>(x), in_y.to_old<'y'>(y), weights, dy);
    dy.array() *= in_y.factor.array();
  }
  void jacobian(In x, In y, MatrixOut by_x, MatrixOut by_y) const {
    inner.jacobian(in_x.to_old<'x'>(x), in_y.to_old<'y'>(y), by_x, by_y);
    by_x = by_x * in_x.factor.asDiagonal();
    by_y = by_y * in_y.factor.asDiagonal();
  }

  Functor inner;
  Change in_x, in_y;
};

}  // namespace

Instance shifted_and_scaled(const Instance& instance, std::uint64_t seed) {
  bilevel::Random random(seed);
  const Change in_x(instance.x0.size(), random);
  const Change in_y(instance.y0.size(), random);
  const auto changed = [&]<class Functor>(const Functor& functor) {
    return Functor(Changed<Functor>{functor, in_x, in_y});
  };
  const Problem& old = instance.problem;
  Instance result = instance;
  result.problem = make_problem(changed(old.upper_objective()), changed(old.lower_objective()),
                                changed(old.lower_inequalities()), changed(old.lower_equalities()),
                                changed(old.upper_inequalities()));
  result.x0 = in_x.to_new(instance.x0);
  result.y0 = in_y.to_new(instance.y0);
  if (instance.lower_value) {
    result.lower_value = [value = instance.lower_value, in_x](In x) {
      return value(in_x.to_old<'x'>(x));
    };
  }
  return result;
}

}  // namespace suite

#include "benchmarks/suite/rescale.hpp"

#include <cmath>

#include "bilevel/core/random.hpp"

namespace suite {
namespace {

Change random_change(Index size, bilevel::Random& random) {
  Change change{Vector(size), Vector(size)};
  for (Index i = 0; i < size; ++i) {
    change.factor[i] = std::pow(10, random.uniform(-1, 1));
    change.shift[i] = std::pow(10, random.uniform(-1, 1));
    if (random.uniform() < 0.5) change.shift[i] = -change.shift[i];
  }
  return change;
}

/// The old variables, in this thread's buffer for the block.
template <char Block>
const Vector& buffered(const Change& change, In u) {
  thread_local Vector old;
  old = change.shift + change.factor.cwiseProduct(u);
  return old;
}

template <class Functor>
struct Changed {
  [[nodiscard]] Index size() const { return inner.size(); }

  template <class... Values>
  auto operator()(In x, In y, Values... values) const {
    return inner(buffered<'x'>(in_x, x), buffered<'y'>(in_y, y), values...);
  }

  double value_and_gradient(In x, In y, Out dx, Out dy) const {
    const double value =
        inner.value_and_gradient(buffered<'x'>(in_x, x), buffered<'y'>(in_y, y), dx, dy);
    dx.array() *= in_x.factor.array();
    dy.array() *= in_y.factor.array();
    return value;
  }
  void gradient(In x, In y, Out dx, Out dy) const { value_and_gradient(x, y, dx, dy); }
  void gradient_y(In x, In y, Out dy) const {
    inner.gradient_y(buffered<'x'>(in_x, x), buffered<'y'>(in_y, y), dy);
    dy.array() *= in_y.factor.array();
  }

  void gradient(In x, In y, In weights, Out dx, Out dy) const {
    inner.gradient(buffered<'x'>(in_x, x), buffered<'y'>(in_y, y), weights, dx, dy);
    dx.array() *= in_x.factor.array();
    dy.array() *= in_y.factor.array();
  }
  void gradient_y(In x, In y, In weights, Out dy) const {
    inner.gradient_y(buffered<'x'>(in_x, x), buffered<'y'>(in_y, y), weights, dy);
    dy.array() *= in_y.factor.array();
  }
  void jacobian(In x, In y, MatrixOut by_x, MatrixOut by_y) const {
    inner.jacobian(buffered<'x'>(in_x, x), buffered<'y'>(in_y, y), by_x, by_y);
    by_x = by_x * in_x.factor.asDiagonal();
    by_y = by_y * in_y.factor.asDiagonal();
  }

  Functor inner;
  Change in_x, in_y;
};

}  // namespace

Instance restated(const Instance& instance, const Change& in_x, const Change& in_y) {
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
      return value(buffered<'x'>(in_x, x));
    };
  }
  return result;
}

Instance shifted_and_scaled(const Instance& instance, std::uint64_t seed) {
  bilevel::Random random(seed);
  const Change in_x = random_change(instance.x0.size(), random);
  return restated(instance, in_x, random_change(instance.y0.size(), random));
}

}  // namespace suite

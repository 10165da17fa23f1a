// The time of one projection onto each set, and of the copy that resets its input.

#include <string>

#include "bilevel/core/random.hpp"
#include "bilevel/sets/affine_set.hpp"
#include "bilevel/sets/ball.hpp"
#include "bilevel/sets/box.hpp"
#include "bilevel/sets/free.hpp"
#include "bilevel/sets/half_space.hpp"
#include "bilevel/sets/l1_ball.hpp"
#include "bilevel/sets/nonnegative.hpp"
#include "bilevel/sets/product.hpp"
#include "bilevel/sets/second_order_cone.hpp"
#include "bilevel/sets/simplex.hpp"
#include "support/catch.hpp"

TEST_CASE("Projections of a standard normal vector") {
  using Vector = bilevel::Vector<double>;
  const bilevel::Index n = GENERATE(1000, 1000000);
  bilevel::Random random;
  const Vector start = random.normal_vector(n), ones = Vector::Ones(n);
  Vector v(n);
  const auto time = [&](const std::string& name, const auto& set) {
    BENCHMARK(name + ", n = " + std::to_string(n)) {
      v = start;
      set.project(v);
      return v[0];
    };
  };
  const auto tenth = static_cast<double>(n) / 10;
  time("copy alone", bilevel::Free());
  time("orthant", bilevel::Nonnegative());
  time("box", bilevel::Box(-ones, ones));
  time("ball", bilevel::Ball(ones, 1));
  time("half-space", bilevel::HalfSpace(start, 0));
  time("affine, 4 rows",
       bilevel::AffineSet(random.normal_vector(4 * n).reshaped(4, n), ones.head(4)));
  time("cone", bilevel::SecondOrderCone());
  time("simplex, total 1", bilevel::Simplex());
  time("simplex, total n/10", bilevel::Simplex(tenth));
  time("l1 ball, radius 1", bilevel::L1Ball(1));
  time("l1 ball, radius n/10", bilevel::L1Ball(tenth));
  time("n/10 simplices", bilevel::Sized(bilevel::Simplex(), 10, n / 10));
}

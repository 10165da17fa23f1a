#include <algorithm>
#include <functional>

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

namespace projections_test {

using namespace bilevel;  // NOLINT(google-build-using-namespace)
using Vec = Vector<double>;

template <class Set, class T>
Vector<T> projected(const Set& set, Vector<T> v) {
  set.project(v);
  return v;
}

template <class T>
T described_violation(const SetDescription<T>& description, const Vector<T>& v) {
  T worst = (description.lower - v).cwiseMax(v - description.upper).maxCoeff();
  for (const auto& row : description.rows) {
    const T value = row.value(v);
    worst = std::max(worst, row.kind == SetRow<T>::Kind::Equality ? std::abs(value) : value);
  }
  return worst;
}

/// p is the projection of v exactly when p is in the set and (v - p) . (q - p) <= 0 for every q in
/// it. `violation` is the set's definition: at most 0 inside it.
template <class T, class Set>
void check_projection(const Set& set, Index size,
                      const std::function<T(const Vector<T>&)>& violation) {
  STATIC_REQUIRE(Projection<Set, T>);
  const T tolerance = 500 * machine_epsilon<T>;
  SetDescription<T> description(size);
  const bool described = detail::describe(set, description, 0, size);
  Random random(size);
  T outside = 0, angle = 0, moved_inside = 0;
  int misdescribed = 0;
  for (int trial = 0; trial < 200; ++trial) {
    const Vector<T> v = random.normal_vector<T>(size) * T(trial % 2 == 0 ? 0.1 : 2);
    const Vector<T> p = projected(set, v);
    outside = std::max(outside, violation(p));
    if (violation(v) <= 0) moved_inside = std::max(moved_inside, (p - v).norm());
    for (const T distance : {T(0.01), T(1)}) {
      const auto q = projected<Set, T>(set, p + distance * random.normal_vector<T>(size));
      angle = std::max(angle, (v - p).dot(q - p));
    }
    misdescribed += described && (described_violation(description, p) > tolerance ||
                                  (described_violation(description, v) > 0) != (violation(v) > 0));
  }
  CHECK(outside <= tolerance);
  CHECK(angle <= tolerance);
  CHECK(moved_inside <= tolerance);
  CHECK(misdescribed == 0);
  Vector<T> v = 3 * random.normal_vector<T>(size);
  CHECK(testing::allocations([&] { set.project(v); }) == 0);
  v.setConstant(not_a_number<T>);
  CHECK(projected(set, v).hasNaN());
}

TEMPLATE_TEST_CASE("Each projection meets the optimality conditions", "", double, float) {
  using T = TestType;
  using V = Vector<T>;
  const Index n = GENERATE(1, 3, 20);
  Random random(7);
  const V a = random.normal_vector<T>(n);
  const Matrix<T> rows = random.normal_vector<T>(n * (n / 2 + 1)).reshaped(n / 2 + 1, n);
  const V values = rows.lazyProduct(a);
  CAPTURE(n);
  check_projection<T>(Nonnegative(), n, [](const V& v) { return -v.minCoeff(); });
  check_projection<T>(Ball(a / 9, 2), n, [&](const V& v) { return (v - a / 9).norm() - 2; });
  check_projection<T>(L1Ball(2), n, [](const V& v) { return v.cwiseAbs().sum() - 2; });
  check_projection<T>(Simplex(2), n,
                      [](const V& v) { return std::max(-v.minCoeff(), std::abs(v.sum() - 2)); });
  check_projection<T>(HalfSpace(a, 0.5), n, [&](const V& v) { return a.dot(v) - T(0.5); });
  check_projection<T>(AffineSet(rows, values), n,
                      [&](const V& v) { return (rows.lazyProduct(v) - values).norm(); });
  check_projection<T>(SecondOrderCone(), n,
                      [&](const V& v) { return v.tail(n - 1).norm() - v[0]; });
  check_projection<T>(Product(Sized(Nonnegative(), 2), Ball(a, 1)), n + 2, [&](const V& v) {
    return std::max(-v.head(2).minCoeff(), (v.tail(n) - a).norm() - 1);
  });
}

TEST_CASE("The simplex projection agrees with sorting, ties and wide ranges included") {
  Random random(1);
  for (int trial = 0; trial < 60; ++trial) {
    Vec v = random.normal_vector(1000) * std::pow(10, trial % 6 - 4);
    if (trial % 4 == 1) v = v.array().round();
    if (trial % 4 == 2) v = -(20 * v).array().min(50.0).exp();
    Vec sorted = v;
    std::sort(sorted.begin(), sorted.end(), std::greater<>());
    double level = -infinity<double>, sum = -1;
    for (Index k = 0; k < v.size(); ++k) {
      sum += sorted[k];
      level = std::max(level, sum / static_cast<double>(k + 1));
    }
    CHECK((projected(Simplex(), v).array() - (v.array() - level).max(0.0)).abs().maxCoeff() <
          1e-12);
  }
}

TEST_CASE("Projections keep their precision far from the set") {
  const Vec far{{3e200, -4e200}};
  CHECK(projected(Simplex(), far) == Vec{{1.0, 0.0}});
  CHECK(projected(L1Ball(1), far) == Vec{{0.0, -1.0}});
  CHECK(projected(Ball(Vec::Zero(2), 5), far).isApprox(Vec{{3.0, -4.0}}));
  CHECK((projected(SecondOrderCone(), far) / 1e200).isApprox(Vec{{3.5, -3.5}}));
  CHECK(projected(HalfSpace(far, 0), Vec{{3.0, -4.0}}).norm() < 1e-14);
}

TEST_CASE("Sets may shrink to a point or fill the space") {
  const Vec v{{3.0, -4.0}};
  CHECK(projected(Simplex(0), v).isZero());
  CHECK(projected(L1Ball(0), v).isZero());
  CHECK(projected(Ball(-v, 0), v) == -v);
  CHECK(projected(L1Ball(infinity<double>), v) == v);
  CHECK(projected(Ball(-v, infinity<double>), v) == v);
  CHECK(projected(HalfSpace(Vec::Zero(2), 0), v) == v);
  CHECK(projected(AffineSet(Matrix<double>(0, 2), Vec()), v) == v);
  const Matrix<double> repeated{{1, 1}, {0, 0}, {1e-9, 1e-9}, {3e8, 3e8}};
  CHECK(projected(AffineSet(repeated, Vec{{1.0, 0.0, 1e-9, 3e8}}), v).isApprox(Vec{{4.0, -3.0}}));
}

TEST_CASE("An empty or ill-formed set is refused by name") {
  const Vec ones = Vec::Ones(2);
  CHECK_REJECTS(Ball(ones, -1), "Ball's radius");
  CHECK_REJECTS(Ball(ones / 0.0, 1), "Ball's centre[0]");
  CHECK_REJECTS(L1Ball(not_a_number<double>), "L1Ball's radius");
  CHECK_REJECTS(Simplex(-1), "Simplex's total");
  CHECK_REJECTS(HalfSpace(0 * ones, -1), "HalfSpace is empty");
  CHECK_REJECTS(AffineSet(Matrix<double>::Ones(2, 3), Vec::Unit(2, 0)), "contradict");
  CHECK_REJECTS(AffineSet(Matrix<double>::Zero(2, 3), ones), "row 0 of A is 0");
  CHECK_REJECTS(AffineSet(Matrix<double>::Ones(1, 3), ones), "AffineSet's b has 2");
  CHECK_REJECTS(Sized(Ball(ones, 1), 3), "dimension 2");
}

struct FirstIsSeven {
  static Index size() { return 1; }
  static void project(Out v) { v[0] = 7; }
};

TEST_CASE("Products nest, repeat, share and take a user's own set") {
  const Box box(Vec::Zero(1), Vec::Ones(1));
  const Product set(Sized(Simplex(), 2, 2), Product(std::cref(box), Sized(Free(), 1)),
                    FirstIsSeven());
  CHECK(set.size() == 7);
  CHECK(projected(set, Vec{{2.0, 2.0, 0.0, 5.0, 9.0, 9.0, 9.0}}) ==
        Vec{{0.5, 0.5, 0.0, 1.0, 1.0, 9.0, 7.0}});
  STATIC_REQUIRE(!DescribedSet<decltype(set), double>);
  STATIC_REQUIRE(!Projection<decltype(set), float>);
  STATIC_REQUIRE(!SeparableSet<decltype(set)>);
  STATIC_REQUIRE(SeparableSet<decltype(Product(box, Sized(Nonnegative(), 3)))>);
}

}  // namespace projections_test

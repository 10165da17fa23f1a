// In this folder, so that one program compiles the solvers for float.
#include "bilevel/dca/ip_dca.hpp"
#include "dca/problems.hpp"
#include "support/catch.hpp"

namespace dca_scales_test {

using namespace dca_problems;  // NOLINT(google-build-using-namespace)
using bilevel::IpDca;

TEMPLATE_TEST_CASE("iP-DCA's answer does not depend on the functors' scales", "", double, float) {
  using T = TestType;
  const bool refine = GENERATE(true, false);
  for (const auto& scales :
       {vec<T>({1, 1, 1}), vec<T>({1e6, 1e-6, 1e6}), vec<T>({1e-6, 1e6, 1e-6})}) {
    const auto result = IpDca(clipped(scales[0], scales[1], scales[2]), {.refine = refine})
                            .solve(vec<T>({2, 2}), vec<T>({0, 0}));
    REQUIRE(result.converged());
    const T accuracy = std::sqrt(bilevel::default_tolerance<T>);
    CHECK((result.x - clipped_x<T>()).norm() < accuracy);
    CHECK((result.y - result.x.cwiseMin(1)).norm() < accuracy / 10);
    CHECK(result.upper_value / scales[0] == Approx(1.5).epsilon(accuracy));
    CHECK(result.multipliers[1] * scales[2] / scales[1] == Approx(2).epsilon(accuracy));
  }
}

TEMPLATE_TEST_CASE("iP-DCA's answer does not depend on the variables' units", "", double, float) {
  using T = TestType;
  using View = bilevel::ConstRef<T>;
  const bool refine = GENERATE(true, false);
  for (const auto& units : {vec<T>({1, 1e-3}), vec<T>({1e-3, 1e-3}), vec<T>({1e3, 1e-3})}) {
    const auto in_units = [&](const Objective<T>& own) {
      return Objective<T>{[=](View x, View y, Ref<T> dx, Ref<T> dy) {
        const T value = own.function(x / units[0], y / units[1], dx, dy);
        dx /= units[0];
        dy /= units[1];
        return value;
      }};
    };
    const auto own = clipped<T>();
    AffineRows<T> g = own.lower_inequalities();
    g.b /= units[1];
    const auto problem =
        smooth(in_units(own.upper_objective()), in_units(own.lower_objective()), g);
    const auto result = IpDca(problem, {.refine = refine}).solve(vec<T>({0, 0}), vec<T>({0, 0}));
    REQUIRE(result.converged());
    CHECK((result.x / units[0] - clipped_x<T>()).norm() <
          2 * std::sqrt(bilevel::default_tolerance<T>));
  }
}

}  // namespace dca_scales_test

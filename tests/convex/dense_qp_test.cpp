#include "bilevel/convex/dense_qp.hpp"

#include "bilevel/core/random.hpp"
#include "support/catch.hpp"

namespace dense_qp_test {

using bilevel::Index;
using Vec = Eigen::VectorXd;

TEST_CASE("random QPs with dependent, capped and conflicting rows meet their KKT conditions") {
  bilevel::Random random(1);
  bilevel::detail::DenseQp<double> qp;
  for (int trial = 0; trial < 500; ++trial) {
    const Index n = 1 + random.index(8);
    const Index m = random.index(12);
    bilevel::detail::DenseQpModel<double> model;
    model.resize(n, m);
    // Every third program is all but linear.
    model.hessian = Vec::Constant(n, 1e-6).asDiagonal();
    for (Index k = 0; k < (trial % 3 == 0 ? 0 : n); ++k) {
      const Vec factor = random.normal_vector(n);
      for (Index j = 0; j < n; ++j) model.hessian.col(j) += factor[j] * factor;
    }
    model.gradient = 3 * random.normal_vector(n);
    model.lower = random.uniform_vector(n, -3, 0);
    model.upper = random.uniform_vector(n, 0, 3);
    for (Index i = 0; i < m; ++i) {
      const bool repeats = i > 0 && random.uniform() < 0.3;
      model.normals.col(i) = repeats ? Vec(-2 * model.normals.col(i - 1)) : random.normal_vector(n);
      model.values[i] = repeats && trial % 2 == 0 ? -2 * model.values[i - 1] : random.normal();
      model.most[i] = random.uniform() < 0.5 ? random.uniform() : 1000;
      model.least[i] = random.uniform() < 0.3 ? -model.most[i] : 0;
    }
    CAPTURE(trial);
    REQUIRE(qp.factor(model));
    REQUIRE(qp.solve(model, 1e-12));

    const Vec& d = qp.step();
    Vec slope = model.gradient;
    for (Index j = 0; j < n; ++j) slope += d[j] * model.hessian.col(j);
    for (Index i = 0; i < m; ++i) {
      const double z = qp.multipliers()[i];
      const double row = model.values[i] + model.normals.col(i).dot(d);
      REQUIRE(z ==
              Approx(std::clamp(z + row, model.least[i], model.most[i])).epsilon(0).margin(1e-7));
      slope += z * model.normals.col(i);
    }
    REQUIRE(((d - slope).cwiseMax(model.lower).cwiseMin(model.upper) - d).norm() < 1e-7);
  }
}

}  // namespace dense_qp_test

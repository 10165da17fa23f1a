#include "bilevel/data/generators.hpp"

#include "support/catch.hpp"

namespace generators_test {
using namespace bilevel;

TEST_CASE("Generated labels follow the informative features only") {
  const auto data = generate_classification({.rows = 4000, .features = 6, .informative = 2});
  const Vector<double> correlation = data.features.transpose().lazyProduct(data.response) / 4000;
  CHECK(correlation.head(2).cwiseAbs().minCoeff() > 0.2);
  CHECK(correlation.tail(4).cwiseAbs().maxCoeff() < 0.06);
  CHECK(data.response.cwiseAbs().isOnes());
  CHECK(generate_classification({.seed = 1}).features ==
        generate_classification({.seed = 1}).features);
  CHECK(generate_classification({.seed = 1}).features != generate_classification().features);
  CHECK_REJECTS(generate_classification({.rows = 0}), "rows");
}

TEST_CASE("Generated sparse features have the density asked for") {
  const ClassificationRecipe recipe{.rows = 2000, .features = 100, .informative = 100};
  CHECK(generate_sparse_classification(recipe, 0.1).features.nonZeros() ==
        Approx(20'000).epsilon(0.03));
  CHECK(generate_sparse_classification(recipe, 1).features.nonZeros() == 200'000);
  CHECK_REJECTS(generate_sparse_classification(recipe, 0), "density");
}

TEST_CASE("The group regression has the paper's coefficients and noise") {
  const Vector<double> truth = group_regression_coefficients(150);
  CHECK(truth.segment(30, 6) == Vector<double>{{1, 2, 3, 4, 5, 0}});
  CHECK(truth.sum() == 75);
  const auto data = generate_group_regression();
  const Vector<double> signal = data.features * truth;
  CHECK(signal.norm() / (data.response - signal).norm() == Approx(3));
}

TEST_CASE("flip_labels changes exactly the rows it returns") {
  Vector<double> clean = Vector<double>::Constant(50, 2);
  clean.head(20).setConstant(4);
  Vector<double> noisy = clean;
  const auto flipped = flip_labels(noisy, 0.4, 7);
  CHECK(flipped.size() == 20);
  CHECK((noisy.array() != clean.array()).count() == 20);
  for (const Index row : flipped) CHECK(noisy[row] == 6 - clean[row]);
}

}  // namespace generators_test

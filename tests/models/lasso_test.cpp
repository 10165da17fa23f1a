#include "bilevel/models/lasso.hpp"

#include <limits>
#include <tuple>

#include "bilevel/data/readers.hpp"
#include "models/regression_truth.hpp"
#include "support/catch.hpp"

namespace lasso_test {

using namespace regression_truth;
using bilevel::select_lasso;
using bilevel::Status;

double violation_of(const Data& data, const bilevel::LassoModel<>& model, bool intercept = true) {
  return violation(data, Penalties::lasso(data.columns(), model.hyperparameters.lambda),
                   model.coefficients, model.intercept, intercept);
}

TEST_CASE("The lasso's error is the refit's, and no penalty on a grid does better") {
  const bool intercept = GENERATE(true, false);
  const Data data = draw(60, 12, intercept ? 1 : 2);
  const bilevel::LassoOptions<> options{.folds = 3, .intercept = intercept};
  const auto model = select_lasso(data.features, data.response, options);
  REQUIRE(model.converged());
  CHECK(violation_of(data, model, intercept) < 1e-9);

  const auto error = [&](double lambda) {
    return validation_error(data, make_splits(options, 60), Penalties::lasso(12, lambda),
                            intercept);
  };
  CHECK(model.validation_error == Approx(error(model.hyperparameters.lambda)).epsilon(1e-8));
  for (int k = 0; k < 40; ++k) CHECK(model.validation_error < 1.0001 * error(std::pow(0.8, k)));
}

TEST_CASE("iP-DCA moves the lasso's penalty from the path's best point to a minimum") {
  const Data data = draw(50, 30, 3);
  const auto start = select_lasso(data.features, data.response, {.max_iterations = 0});
  const auto model = select_lasso(data.features, data.response, {.tolerance = 1e-5});
  CHECK(start.status == Status::IterationLimit);
  CHECK(model.validation_error < start.validation_error);
  for (const double factor : {0.99, 1.01}) {
    const auto near = Penalties::lasso(30, factor * model.hyperparameters.lambda);
    CHECK(model.validation_error < validation_error(data, bilevel::make_splits({}, 50), near));
  }
}

TEST_CASE("A penalty per feature lowers the lasso's error, and refits exactly") {
  const Data data = draw(80, 15, 4);
  const auto single = select_lasso(data.features, data.response);
  const auto model = select_lasso(data.features, data.response, {.per_feature = true});
  const Penalties penalties{bilevel::Groups::consecutive(15, 1),
                            model.hyperparameters.feature_lambda};
  CHECK(model.converged());
  CHECK(single.hyperparameters.feature_lambda.size() == 0);
  CHECK(model.validation_error < 0.97 * single.validation_error);
  CHECK(model.validation_error ==
        Approx(validation_error(data, bilevel::make_splits({}, 80), penalties)).epsilon(1e-8));
  CHECK(violation(data, penalties, model.coefficients, model.intercept) < 1e-9);
}

TEST_CASE("The lasso gives the same answer for sparse, float and rescaled data") {
  const Data data = draw(150, 20, 5, 0.2);
  const auto dense = select_lasso(data.features, data.response);
  const bilevel::SparseRows<double> rows = data.features.sparseView();
  const auto sparse = select_lasso(rows, data.response);
  const auto single = select_lasso(data.features.cast<float>(), data.response.cast<float>());
  const auto scaled = select_lasso(1e-9 * data.features, 1e12 * data.response);
  CHECK(sparse.coefficients.isApprox(dense.coefficients, 1e-4));
  CHECK(single.coefficients.cast<double>().isApprox(dense.coefficients, 1e-3));
  CHECK(scaled.coefficients.isApprox(1e21 * dense.coefficients, 1e-3));
}

TEST_CASE("Empty columns among hashed features change nothing") {
  const Data data = draw(40, 8, 9);
  bilevel::SparseRows<double> wide(40, 80'000);
  for (Index i = 0; i < 40; ++i) {
    for (Index j = 0; j < 8; ++j) wide.insert(i, 10'000 * j + 7) = data.features(i, j);
  }
  const auto narrow = select_lasso(data.features, data.response, {.per_feature = true});
  const auto model = select_lasso(wide, data.response, {.per_feature = true});
  CHECK(model.predict(wide).isApprox(narrow.predict(data.features)));
  REQUIRE(model.hyperparameters.feature_lambda.size() == 80'000);
  CHECK(model.hyperparameters.feature_lambda[30'007] ==
        Approx(narrow.hyperparameters.feature_lambda[3]));
}

TEST_CASE("The lasso solves awkward data") {
  Data data = draw(80, 10, 6);
  const double plain = select_lasso(data.features, data.response).validation_error;
  double bound = 1.2 * plain;
  SECTION("collinear, constant and zero columns") {
    data.features.col(7) = data.features.col(0);
    data.features.col(8).fill(0.1);
    data.features.col(9).setZero();
  }
  SECTION("a useless feature of huge scale") { data.features.col(9) *= 1e8; }
  SECTION("a needed feature of tiny scale") { data.features.col(0) *= 1e-8; }
  SECTION("a feature with a huge mean") { data.features.col(0).array() += 1e6; }
  SECTION("a response without noise") {
    data.response = data.features.col(0) - data.features.col(3);
    bound = 1e-12;
  }
  const auto model = select_lasso(data.features, data.response);
  CHECK(model.converged());
  CHECK(model.validation_error < bound);
  CHECK(violation_of(data, model) < 1e-8);
}

TEST_CASE("The lasso predicts a constant response, or the mean if no feature varies") {
  Data data = draw(20, 4, 7);
  const auto constant =
      select_lasso(data.features, Vector::Constant(20, 0.1), {.per_feature = true});
  CHECK(constant.converged());
  CHECK(constant.selected_features().empty());
  CHECK(constant.intercept == 0.1);
  CHECK(constant.validation_error == 0);
  CHECK(constant.hyperparameters.lambda > 0);

  data.features.fill(2);
  const auto mean = select_lasso(data.features, data.response);
  CHECK(mean.converged());
  CHECK(mean.intercept == Approx(data.response.mean()));
}

TEST_CASE("The lasso names the caller's mistakes") {
  Data data = draw(10, 3, 8);
  CHECK_REJECTS(select_lasso(data.features, data.response.head(9)), "response has 9");
  CHECK_REJECTS(select_lasso(data.features, data.response, {.folds = 11}), "only 10 rows");
  CHECK_REJECTS(select_lasso(data.features, data.response, {.tolerance = 0}), "tolerance");
  CHECK_REJECTS(select_lasso(data.features, data.response, {.threads = -1}), "threads");
  CHECK_REJECTS(select_lasso(data.features, 1e200 * data.response), "change its units");
  data.features(4, 2) = std::numeric_limits<double>::quiet_NaN();
  CHECK_REJECTS(select_lasso(data.features, data.response), "features(4, 2)");
}

DATA_TEST_CASE("The lasso reaches the best error of a 1000-point path on real data") {
  // Half the least mean of scikit-learn's LassoCV(alphas=1000, tol=1e-10).mse_path_, with
  // eps=1e-5, or 1e-2 for eyedata.
  using Case = std::tuple<const char*, double>;
  const auto [name, best] =
      GENERATE(Case{"housing_scale", 17.673234}, Case{"bodyfat_scale", 4.4860775e-6},
               Case{"eyedata", 4.2598826e-3});
  const auto data = bilevel::read_libsvm((testing::data_folder() / name).string());
  const auto model = select_lasso(data.features, data.response, {.shuffle = false});
  CHECK(model.validation_error == Approx(best).epsilon(1e-3).scale(0));
}

}  // namespace lasso_test

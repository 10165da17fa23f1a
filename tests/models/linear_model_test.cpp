#include "bilevel/models/linear_model.hpp"

#include <vector>

#include "support/catch.hpp"

namespace linear_model_test {
using namespace bilevel;

TEST_CASE("A linear model predicts responses, or labels if it has classes") {
  LinearModel<> model{.coefficients = Vector<double>{{2, 0, -1}}, .intercept = 1};
  const Matrix<double> features{{1, 5, 0}, {0, 5, 3}};
  CHECK(model.predict(features) == Vector<double>{{3, -2}});
  CHECK(model.predict(SparseRows<double>(features.sparseView())) == Vector<double>{{3, -2}});
  CHECK(model.test_error(features, Vector<double>{{3, 0}}) == 1);
  CHECK(model.selected_features() == std::vector<Index>{0, 2});
  CHECK(model.selected_features(1.5) == std::vector<Index>{0});
  CHECK_REJECTS(model.predict(features.leftCols(2)), "2 columns, but the model has 3");

  model.classes = ClassLabels<>{2, 4};
  CHECK(model.predict(features) == Vector<double>{{4, 2}});
  CHECK(model.test_error(features, Vector<double>{{4, 4}}) == 0.5);
  CHECK_REJECTS(model.test_error(features, Vector<double>{{4, 1}}), "response[1] is 1");
  CHECK_REJECTS(model.predict(features * not_a_number<double>), "must be finite");
}

TEST_CASE("A search that found no model cannot predict") {
  LinearModel<> model;
  model.end_with(Status::TimeLimit);
  CHECK_FALSE(model.usable());
  CHECK_REJECTS(model.predict(Matrix<double>::Ones(1, 1)), "no model");
}

}  // namespace linear_model_test

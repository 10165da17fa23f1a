// Selects an SVM's penalty and one bound per feature, on data in which few features matter.

#include <iostream>

#include "bilevel/data/generators.hpp"
#include "bilevel/models/svm.hpp"

int main() {
  const auto data = bilevel::generate_classification<double>(
      {.rows = 1200, .features = 20, .informative = 4, .noise = 0.5, .seed = 1});
  const auto train = bilevel::take_rows(data, bilevel::row_range(0, 600));
  const auto test = bilevel::take_rows(data, bilevel::row_range(600, 600));

  const auto model = bilevel::select_svm(train.features, train.response, {.folds = 3});
  if (!model.usable()) {
    std::cerr << model.message << "\n";
    return 1;
  }

  std::cout << model.status << " after " << model.iterations << " iterations and " << model.seconds
            << " s\n"
            << "lambda              " << model.hyperparameters.lambda << "\n"
            << "CV hinge            " << model.validation_error << " ("
            << model.plain_validation_error << " with lambda alone)\n"
            << "test error          " << model.test_error(test.features, test.response) << "\n"
            << "weights above 0.2  ";
  for (const bilevel::Index feature : model.selected_features(0.2)) std::cout << " " << feature;
  std::cout << "\n";
  return model.converged() ? 0 : 1;
}

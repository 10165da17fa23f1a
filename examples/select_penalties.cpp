// Selects the penalties of a lasso and of a sparse group lasso on generated data, in which 5 of the
// 30 groups matter, and scores each model on rows that it has not seen.

#include <cstdio>

#include "bilevel/data/generators.hpp"
#include "bilevel/models/lasso.hpp"
#include "bilevel/models/sparse_group_lasso.hpp"

int main() {
  const auto data = bilevel::generate_group_regression({.rows = 500, .features = 150});
  const auto known = bilevel::take_rows(data, bilevel::row_range(0, 200));
  const auto unseen = bilevel::take_rows(data, bilevel::row_range(200, 300));
  const auto report = [&](const char* name, const bilevel::LinearModel<>& model) {
    std::printf("%-19s %10.2f %6.2f %9zu %8.3f\n", name, model.validation_error,
                model.test_error(unseen.features, unseen.response),
                model.selected_features().size(), model.seconds);
  };
  std::puts("model               validation   test  features  seconds");

  const auto lasso = bilevel::select_lasso(known.features, known.response);
  report("lasso", lasso);

  const auto groups = bilevel::Groups::consecutive(known.columns(), 5);
  const auto grouped = bilevel::select_sparse_group_lasso(known.features, known.response, groups);
  report("sparse group lasso", grouped);

  std::printf("\nlasso: lambda = %.3f\n", lasso.hyperparameters.lambda);
  std::printf("sparse group lasso: l1 penalty %.3f, and for the groups (* if it matters)\n",
              grouped.hyperparameters.l1_lambda);
  const auto truth = bilevel::group_regression_coefficients(known.columns());
  for (bilevel::Index m = 0; m < groups.count(); ++m) {
    std::printf("%8.3f%s%s", grouped.hyperparameters.group_lambda[m],
                truth[groups.members(m).front()] != 0 ? "*" : " ", m % 6 == 5 ? "\n" : "");
  }
  return lasso.converged() && grouped.converged() ? 0 : 1;
}

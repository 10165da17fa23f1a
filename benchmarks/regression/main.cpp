// Times the lasso and the sparse group lasso.
//
//   bench_regression                        tables on generated data
//   bench_regression lasso FILE             one run, as JSON for run.py
//   bench_regression ipdca|gaffa FILE ROWS  the same; ROWS rows train and the next ROWS validate

#include <cstdint>
#include <cstdio>
#include <ctime>
#include <exception>
#include <string>
#include <vector>

#include "bilevel/data/generators.hpp"
#include "bilevel/data/readers.hpp"
#include "bilevel/models/lasso.hpp"
#include "bilevel/models/sparse_group_lasso.hpp"

namespace {

using bilevel::Groups;
using bilevel::Index;
using bilevel::RegressionSolver;
using Data = bilevel::DenseDataset<>;

constexpr Index test_rows = 300;

/// Runs a selection, and puts its CPU time in the model's `seconds`.
template <class Select>
auto timed(const Select& select) {
  const std::clock_t start = std::clock();
  auto model = select();
  model.seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  return model;
}

bilevel::SparseGroupLassoModel<> select_on_holdout(const Data& data, Index rows, Index group_size,
                                                   RegressionSolver solver) {
  return timed([&] {
    return bilevel::select_sparse_group_lasso(
        data.features.topRows(2 * rows), data.response.head(2 * rows),
        Groups::consecutive(data.columns(), group_size),
        {.splits = {bilevel::holdout_split(rows, rows)}, .intercept = false, .solver = solver});
  });
}

void print_holdout(Index rows, Index features, Index group_size, RegressionSolver solver,
                   int draws) {
  Eigen::Vector3d sum = Eigen::Vector3d::Zero();
  for (int seed = 0; seed < draws; ++seed) {
    const Data data =
        bilevel::generate_group_regression({.rows = 2 * rows + test_rows,
                                            .features = features,
                                            .seed = static_cast<std::uint64_t>(seed)});
    const auto model = select_on_holdout(data, rows, group_size, solver);
    sum += Eigen::Vector3d(
        model.seconds, model.validation_error,
        model.test_error(data.features.bottomRows(test_rows), data.response.tail(test_rows)));
  }
  sum /= draws;
  std::printf("| %td | %td | %td | %s | %d | %.3f | %.2f | %.2f |\n", rows, features, group_size,
              solver == RegressionSolver::IpDca ? "iP-DCA" : "BiC-GAFFA", draws, sum[0], sum[1],
              sum[2]);
  std::fflush(stdout);
}

template <class Dataset>
void print_folds(const char* storage, const Dataset& data) {
  const auto lasso = timed([&] { return bilevel::select_lasso(data.features, data.response); });
  const auto grouped = timed([&] {
    return bilevel::select_sparse_group_lasso(data.features, data.response,
                                              Groups::consecutive(data.columns(), 5));
  });
  std::printf("| %td | %td | %s | %.3f | %.3f |\n", data.rows(), data.columns(), storage,
              lasso.seconds, grouped.seconds);
  std::fflush(stdout);
}

bilevel::SparseDataset<> sparse_regression(Index rows, Index features, double density) {
  auto data =
      bilevel::generate_sparse_classification({.rows = rows, .features = features}, density);
  data.response = data.features * bilevel::group_regression_coefficients(features);
  data.response += bilevel::Random(1).normal_vector(rows).normalized() * (data.response.norm() / 3);
  return data;
}

void print_tables() {
  std::puts("| Rows | Features | Group size | Solver | Draws | CPU seconds | Validation | Test |");
  std::puts("| --- | --- | --- | --- | --- | --- | --- | --- |");
  for (const Index features : {150, 4800}) {
    for (const Index rows : {100, 300}) {
      for (const auto solver : {RegressionSolver::IpDca, RegressionSolver::BicGaffa}) {
        print_holdout(rows, features, 5, solver, features == 150 ? 20 : 2);
      }
    }
  }
  print_holdout(300, 4800, 160, RegressionSolver::IpDca, 2);
  print_holdout(300, 4800, 160, RegressionSolver::BicGaffa, 2);

  std::puts(
      "\n| Rows | Features | Storage | Lasso, CPU seconds | Sparse group lasso, CPU seconds |");
  std::puts("| --- | --- | --- | --- | --- |");
  for (const Index rows : {10'000, 100'000}) {
    print_folds("dense", bilevel::generate_group_regression({.rows = rows, .features = 150}));
  }
  print_folds("dense", bilevel::generate_group_regression({.rows = 5000, .features = 1000}));
  print_folds("dense", bilevel::generate_group_regression({.rows = 300, .features = 4800}));
  print_folds("1% nonzero", sparse_regression(5000, 20'000, 0.01));
}

void print_json(const bilevel::LinearModel<>& model, const bilevel::Vector<double>& leading,
                double last) {
  std::printf(R"({"seconds": %.6f, "penalties": [)", model.seconds);
  for (const double penalty : leading) std::printf("%.17g, ", penalty);
  std::printf("%.17g]}\n", last);
}

int run(const std::vector<std::string>& arguments) {
  if (arguments.empty()) {
    print_tables();
  } else if (arguments.size() == 2 && arguments[0] == "lasso") {
    const Data data = bilevel::read_table(arguments[1]);
    const auto model = timed(
        [&] { return bilevel::select_lasso(data.features, data.response, {.shuffle = false}); });
    print_json(model, {}, model.hyperparameters.lambda);
  } else if (arguments.size() == 3 && (arguments[0] == "ipdca" || arguments[0] == "gaffa")) {
    const Data data = bilevel::read_table(arguments[1]);
    const Index rows = std::stol(arguments[2]);
    bilevel::detail::require(rows > 0 && rows <= data.rows() / 2, "ROWS must be 1 to ",
                             data.rows() / 2);
    const auto solver =
        arguments[0] == "ipdca" ? RegressionSolver::IpDca : RegressionSolver::BicGaffa;
    const auto model = select_on_holdout(data, rows, 5, solver);
    print_json(model, model.hyperparameters.group_lambda, model.hyperparameters.l1_lambda);
  } else {
    std::fputs("usage: bench_regression [lasso FILE | ipdca FILE ROWS | gaffa FILE ROWS]\n",
               stderr);
    return 2;
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}

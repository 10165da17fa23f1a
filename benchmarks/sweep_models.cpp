// Times one model on one file, for benchmarks/sweep/models.py, and prints the result as JSON.
// A table is passed to the model as a dense matrix, and LIBSVM text as a sparse one.

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <exception>
#include <string>
#include <vector>

#include "bilevel/data/readers.hpp"
#include "bilevel/models/hyper_cleaning.hpp"
#include "bilevel/models/lasso.hpp"
#include "bilevel/models/sparse_group_lasso.hpp"
#include "bilevel/models/svm.hpp"

namespace {

using bilevel::Index;

constexpr Index group_size = 10;

/// Five folds of consecutive rows; `clean` validates on the last fifth alone.
template <class Data, class T = typename Data::Scalar>
bilevel::LinearModel<T> select(const std::string& model, const Data& data) {
  const auto& [a, b, names, response_name] = data;
  if (model == "svm") return bilevel::select_svm(a, b, {.shuffle = false});
  if (model == "lasso") return bilevel::select_lasso(a, b, {.shuffle = false});
  if (model == "clean") {
    const Index checked = data.rows() / 5;
    return bilevel::clean_labels(
        a, b, {.splits = {bilevel::holdout_split(data.rows() - checked, checked)}});
  }
  bilevel::detail::require(model == "sgl" || model == "sgl-gaffa", "there is no model ", model);
  using enum bilevel::RegressionSolver;
  return bilevel::select_sparse_group_lasso(
      a, b, bilevel::Groups::consecutive(data.columns(), group_size),
      {.shuffle = false, .solver = model == "sgl" ? IpDca : BicGaffa});
}

/// The time is the least of up to five runs, as many as begin within a tenth of a second.
template <class Data>
void report(const std::string& name, const Data& data) {
  const auto now = [] { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; };
  bilevel::LinearModel<typename Data::Scalar> model;
  double least = bilevel::infinity<double>;
  const double first = now();
  for (int run = 0; run < 5 && now() < first + 0.1; ++run) {
    const double start = now();
    model = select(name, data);
    least = std::min(least, now() - start);
  }
  bilevel::detail::require(model.usable(), model.message);
  std::printf(R"({"seconds": %g, "status": "%s", "validation_error": %.9g, "intercept": %.9g)",
              least, std::string(to_string(model.status)).c_str(), model.validation_error,
              model.intercept);
  for (const char* before = R"(, "coefficients": [)"; const double value : model.coefficients) {
    std::printf("%s%.9g", before, value);
    before = ",";
  }
  std::puts("]}");
}

template <class T>
void run(const std::string& model, const std::string& path) {
  if (path.ends_with(".csv")) return report(model, bilevel::read_table<T>(path));
  report(model, bilevel::read_libsvm<T>(path));
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() != 3 || (arguments[2] != "double" && arguments[2] != "float")) {
    std::puts("usage: bench_sweep_models svm|lasso|sgl|sgl-gaffa|clean FILE double|float");
    std::puts("benchmarks/sweep/models.py runs it on generated files, beside the peers.");
    return arguments.empty() ? 0 : 2;
  }
  (arguments[2] == "float" ? run<float> : run<double>)(arguments[0], arguments[1]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

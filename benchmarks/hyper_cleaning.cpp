// Hyper-cleaning beside a plain SVM whose one weight is tuned on the same validation rows. Each
// line is a mean over seeded draws; the public sets are used when BILEVEL_DATA names their folder.
// Usage: bench_hyper_cleaning [draws] [first seed]

#include "bilevel/models/hyper_cleaning.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <exception>
#include <string>

#include "bilevel/data/readers.hpp"
#include "examples/noisy_labels.hpp"

namespace {
using namespace bilevel;

struct Draws {
  std::uint64_t count = 5, first = 0;
};

/// A public table in its own units, as two classes.
struct Table {
  const char *name, *target;
  std::array<double, 2> positive;  ///< The levels, or values, of the response in that class.

  [[nodiscard]] SparseDataset<> read(const char* folder) const {
    auto data = read_mixed_table(detail::text(folder, "/tables/", name, ".csv"), {.target = target})
                    .sparse();
    for (double& label : data.response) label = std::ranges::count(positive, label) > 0 ? 1 : 0;
    return data;
  }
};

/// Vehicle's classes are bus, opel, saab and van.
constexpr std::array tables{Table{"Vehicle", "Class", {1, 2}}, Table{"College", "Private", {1, 1}},
                            Table{"GermanCredit", "credit_risk", {1, 1}}};

/// The test accuracy of the SVM whose common weight, a power of 10, validates best.
double plain_accuracy(const example::NoisyLabels& task) {
  const auto& train = task.train;
  const auto classes = find_classes(train.response);
  const detail::RowStore<double> store(
      train.features, {.scale = detail::ColumnScale::One, .signs = classes.encode(train.response)});
  detail::WeightedSvm<double> svm(store, row_range(0, train.rows()));
  Vector<double> fit = Vector<double>::Zero(store.columns());
  double best_error = infinity<double>;
  double accuracy = 0;
  for (int power = -4; power <= 3; ++power) {
    svm.set_weights(Vector<double>::Constant(train.rows(), std::pow(10.0, power)));
    svm.minimise(fit, 1e-10);
    LinearModel<> model{.coefficients = fit.head(train.columns()), .classes = classes};
    model.intercept = fit[train.columns()] - store.shift().dot(model.coefficients);
    const double error = model.test_error(task.validation.features, task.validation.response);
    if (error < best_error) {
      best_error = error;
      accuracy = 1 - model.test_error(task.test.features, task.test.response);
    }
  }
  return accuracy;
}

/// With no validation rows, cleaning runs on five folds and the plain SVM is tuned on 200 rows.
void report(const char* name, const SparseDataset<>& data, Index train, Index validation,
            double flipped, const Draws& draws) {
  double plain = 0, cleaned = 0, auc = 0, seconds = 0, iterations = 0;
  int converged = 0;
  for (std::uint64_t seed = draws.first; seed < draws.first + draws.count; ++seed) {
    const auto task =
        example::draw_noisy_labels(data, train, validation > 0 ? validation : 200, flipped, seed);
    const std::clock_t start = std::clock();
    const auto model = validation > 0
                           ? clean_labels(task.train.features, task.train.response,
                                          task.validation.features, task.validation.response)
                           : clean_labels(task.train.features, task.train.response);
    seconds += static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    cleaned += 1 - model.test_error(task.test.features, task.test.response);
    auc += example::flipped_auc(model.hyperparameters.weights, task.flipped);
    iterations += static_cast<double>(model.iterations);
    converged += model.converged() ? 1 : 0;
    plain += plain_accuracy(task);
  }
  const auto count = static_cast<double>(draws.count);
  std::printf("%-20s %6td %5td %4.0f%% %6.1f%% %6.1f%% %6.3f %9.1f %6.0f %5d\n", name, train,
              validation, 100 * flipped, 100 * plain / count, 100 * cleaned / count, auc / count,
              1e3 * seconds / count, iterations / count, converged);
  std::fflush(stdout);
}

/// How much more a classifier errs than the fit on the checked rows, in points, over the draws.
struct Excess {
  double sum = 0, worst = -100;
  int beyond_five = 0;

  void add(double error, double peer) {
    const double points = 100 * (error - peer);
    sum += points;
    worst = std::max(worst, points);
    beyond_five += points > 5 ? 1 : 0;
  }
  void print(double draws) const {
    std::printf(" %+7.2f %+5.1f %3d", sum / draws, worst, beyond_five);
  }
};

/// Half of one class is flipped, and 100 rows are checked. Fifty times as many draws show the
/// worst. The peer's fit with every label right shows what the test rows' noise alone does.
void report_one_sided(const char* name, const SparseDataset<>& data, Index train,
                      const Draws& draws) {
  const std::uint64_t count = 50 * draws.count;
  std::array<Excess, 3> excess{};
  double checked = 0;
  for (std::uint64_t seed = draws.first; seed < draws.first + count; ++seed) {
    const auto right = example::draw_noisy_labels(data, train, 100, 0, seed);
    const double peer = example::checked_rows_error(right);
    checked += peer;
    for (const bool positive : {false, true}) {
      auto task = right;
      example::flip_one_class(task, positive, 0.5, seed);
      const auto model = clean_labels(task.train.features, task.train.response,
                                      task.validation.features, task.validation.response);
      excess[positive ? 1 : 0].add(model.test_error(task.test.features, task.test.response), peer);
    }
    auto all_checked = right;
    all_checked.validation = {stack_rows(right.train.features, right.validation.features),
                              stack_rows(right.train.response, right.validation.response)};
    excess[2].add(example::checked_rows_error(all_checked), peer);
  }
  std::printf("%-20s %6td %6.1f%%", name, train, 100 * checked / static_cast<double>(count));
  for (const Excess& each : excess) each.print(static_cast<double>(count));
  std::printf("\n");
  std::fflush(stdout);
}

SparseDataset<> generated(Index rows, Index features, double density) {
  return generate_sparse_classification(
      {.rows = rows, .features = features, .informative = features, .seed = 1}, density);
}

}  // namespace

int main(int argc, char** argv) try {
  Draws draws;
  if (argc > 1) draws.count = std::stoul(argv[1]);
  if (argc > 2) draws.first = std::stoul(argv[2]);
  std::printf("%-20s %6s %5s %5s %7s %7s %6s %9s %6s %5s\n", "data", "train", "valid", "flips",
              "plain", "cleaned", "AUC", "ms", "steps", "conv.");
  const auto report_all = [&](const char* name, const auto& data, Index train, Index validation) {
    for (const double flipped : {0.4, 0.15, 0.0}) {
      report(name, data, train, validation, flipped, draws);
    }
    report(name, data, train, 0, 0.15, draws);
  };
  if (const char* folder = std::getenv("BILEVEL_DATA")) {
    const auto report_file = [&](const char* name, Index train, Index validation) {
      report_all(name, read_libsvm(detail::text(folder, "/", name)), train, validation);
    };
    report_file("breast-cancer_scale", 400, 180);
    report_file("australian_scale", 350, 150);
    report_file("mushrooms", 2000, 300);
    report_file("diabetes_scale", 400, 150);
    report_file("phishing", 1000, 200);
    for (const Table& table : tables) report_all(table.name, table.read(folder), 400, 100);
  }
  report_all("dense, 50 features", generated(3000, 50, 1), 500, 100);
  const Draws once{1, draws.first};
  for (const Index rows : {1000, 10'000, 100'000}) {
    report("dense, 20 features", generated(rows + 3000, 20, 1), rows, 500, 0.3, once);
  }
  report("dense, 500 features", generated(4000, 500, 1), 300, 300, 0.3, once);
  report("dense, 500 features", generated(8000, 500, 1), 5000, 1000, 0.3, once);
  report("1% of 5000 features", generated(15'000, 5000, 0.01), 10'000, 2000, 0.3, once);

  std::printf("\nExcess over the checked rows' fit: mean, worst, and draws beyond 5 points\n");
  std::printf("%-20s %6s %7s %17s %17s %17s\n", "data", "train", "checked", "negatives flipped",
              "positives flipped", "all checked");
  if (const char* folder = std::getenv("BILEVEL_DATA")) {
    const auto report_file = [&](const char* name, Index train) {
      report_one_sided(name, read_libsvm(detail::text(folder, "/", name)), train, draws);
    };
    report_file("breast-cancer_scale", 350);
    report_file("australian_scale", 350);
    report_file("mushrooms", 2000);
    report_file("diabetes_scale", 400);
    report_file("phishing", 1000);
    report_file("fourclass_scale", 400);
    for (const Table& table : tables) report_one_sided(table.name, table.read(folder), 400, draws);
  }
  report_one_sided("dense, 50 features", generated(3000, 50, 1), 500, draws);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

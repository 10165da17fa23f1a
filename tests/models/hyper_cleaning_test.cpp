#include "bilevel/models/hyper_cleaning.hpp"

#include <algorithm>
#include <tuple>
#include <vector>

#include "bilevel/data/readers.hpp"
#include "bilevel/problem/check_gradient.hpp"
#include "examples/noisy_labels.hpp"
#include "support/catch.hpp"

namespace hyper_cleaning_test {
using namespace bilevel;
using example::NoisyLabels;

NoisyLabels make_task(double flipped, Index features = 10, double density = 1, Index train = 300) {
  const auto data = generate_sparse_classification(
      {.rows = 2000, .features = features, .informative = features, .noise = 0.1}, density);
  return example::draw_noisy_labels(data, train, 100, flipped, 1);
}

CleaningModel<> clean(const NoisyLabels& task, const CleaningOptions<>& options = {}) {
  return clean_labels(task.train.features, task.train.response, task.validation.features,
                      task.validation.response, options);
}

double test_error(const LinearModel<>& model, const NoisyLabels& task) {
  return model.test_error(task.test.features, task.test.response);
}

Vector<double> margins(const LinearModel<>& model, const SparseDataset<>& data) {
  return model.decision_function(data.features).cwiseProduct(model.classes->encode(data.response));
}

double logistic(const LinearModel<>& model, const SparseDataset<>& data) {
  return (-margins(model, data)).array().exp().log1p().mean();
}

/// The optimality conditions of the weighted SVM, written out: S^2 w = A' p and sum(p) = 0.
void check_optimal(const CleaningModel<>& model, const SparseDataset<>& data,
                   const Vector<double>& weights) {
  const Vector<double> pull = weights.array() * (1 - margins(model, data).array()).max(0) *
                              model.classes->encode(data.response).array();
  Matrix<double> centred = data.features;
  centred.rowwise() -= centred.colwise().mean().eval();
  const Vector<double> implied = (centred.transpose() * pull).cwiseQuotient(model.scales);
  const Vector<double> scaled = model.coefficients.cwiseProduct(model.scales);
  const double rounding = 1e-14 * weights.norm();  // Of the margins, times the weights.
  CHECK((implied - scaled).norm() <= 1e-6 * scaled.norm() + rounding);
  CHECK(std::abs(pull.sum()) <= 1e-6 * pull.norm() + rounding);
}

void check_refit(const CleaningModel<>& model, const NoisyLabels& task) {
  REQUIRE(model.usable());
  check_optimal(model, task.train, model.hyperparameters.weights);
  CHECK(model.validation_error == Approx(logistic(model, task.validation)).epsilon(1e-9));
}

TEST_CASE("Cleaning finds flipped labels and beats equal weights") {
  const auto task = make_task(0.35);
  const auto model = clean(task);
  const Vector<double>& weights = model.hyperparameters.weights;
  CHECK(model.converged());
  check_refit(model, task);
  CHECK(example::flipped_auc(weights, task.flipped) > 0.93);
  CHECK(test_error(model, task) < test_error(clean(task, {.max_iterations = 0}), task) - 0.05);
  CHECK(model.flip_rate == Approx(0.35).margin(0.1));
  CHECK(std::ranges::is_sorted(model.suspects, {}, [&](Index row) { return weights[row]; }));
  CHECK(std::ssize(model.suspects) == (margins(model, task.train).array() < 0).count());
  REQUIRE(model.suspects.size() > 20);
  for (std::size_t k = 0; k < 20; ++k) {
    CHECK(std::ranges::binary_search(task.flipped, model.suspects[k]));
  }
}

TEST_CASE("Cleaning costs under a point of accuracy when the labels are right") {
  const auto data = generate_sparse_classification({.rows = 2000, .informative = 20}, 1);
  double cost = 0;
  for (std::uint64_t seed = 0; seed < 5; ++seed) {
    const auto task = example::draw_noisy_labels(data, 300, 60, 0, seed);
    cost += test_error(clean(task), task) - test_error(clean(task, {.max_iterations = 0}), task);
  }
  CHECK(cost / 5 < 0.01);
}

TEST_CASE("Cleaning does no harm where features far outnumber the validation rows") {
  auto data = generate_sparse_classification({.rows = 3000, .informative = 20}, 0.5);
  data.features.conservativeResize(3000, 4000);
  data.features += generate_sparse_classification({.rows = 3000, .features = 4000}, 0.003).features;
  const auto task = example::draw_noisy_labels(data, 600, 100, 0.25, 1);
  const auto model = clean(task);
  CHECK(model.converged());
  check_refit(model, task);
  CHECK(test_error(model, task) < test_error(clean(task, {.max_iterations = 0}), task));
}

TEST_CASE("Cleaning mends labels that are wrong in one direction") {
  auto task = make_task(0);
  for (Index row = 0; row < task.train.rows(); row += 2) task.train.response[row] = -1;
  CHECK(test_error(clean(task, {.max_iterations = 0}), task) > 0.3);
  CHECK(test_error(clean(task), task) < 0.12);
}

/// With half of a class flipped, beside a logistic fit on the 100 checked rows.
void check_one_sided(const SparseDataset<>& data, Index train, std::uint64_t draws) {
  for (const bool positive : {false, true}) {
    double excess = 0;
    for (std::uint64_t seed = 0; seed < draws; ++seed) {
      auto task = example::draw_noisy_labels(data, train, 100, 0, seed);
      example::flip_one_class(task, positive, 0.5, seed);
      const double gap = test_error(clean(task), task) - example::checked_rows_error(task);
      CAPTURE(positive, seed);
      CHECK(gap < 0.05);
      excess += gap;
    }
    CHECK(excess <= 0);
  }
}

TEST_CASE("Under one-sided flips, cleaning beats a fit on the checked rows") {
  check_one_sided(
      generate_sparse_classification({.rows = 2000, .informative = 20, .noise = 0.7}, 1), 400, 6);

  // Correlated features, whose classes the checked rows already separate well.
  auto data = generate_classification({.rows = 2000, .features = 30, .informative = 30});
  data.features.colwise() += 0.15 * data.response + Random(1).normal_vector(2000);
  check_one_sided({data.features.sparseView(), data.response}, 250, 6);
}

/// Measurements that all grow with a common size, each in its own unit and from its own origin. The
/// classes differ only in shape.
SparseDataset<> shapes() {
  auto data =
      generate_classification({.rows = 2000, .features = 12, .informative = 12, .noise = 0.1});
  data.features.colwise() += 5 * Random(1).normal_vector(2000);
  for (Index j = 0; j < 12; ++j) {
    data.features.col(j) = (data.features.col(j).array() + 50) * std::pow(3, j % 6);
  }
  return {data.features.sparseView(), data.response};
}

TEST_CASE("Cleaning finds a contrast of correlated features in their own units") {
  const auto data = shapes();
  check_one_sided(data, 400, 6);
  for (const double flipped : {0.0, 0.15, 0.4}) {
    double loss = 0;
    for (std::uint64_t seed = 0; seed < 6; ++seed) {
      const auto task = example::draw_noisy_labels(data, 400, 100, flipped, seed);
      loss += test_error(clean(task), task) - example::checked_rows_error(task);
    }
    CAPTURE(flipped);
    CHECK(loss < 0);
  }
}

TEST_CASE("Cleaning does not depend on any column's unit or origin") {
  auto task = make_task(0, 10, GENERATE(0.3, 1.0));
  example::flip_one_class(task, true, 0.5, 0);
  const auto model = clean(task);
  const Vector<double> scores = model.decision_function(task.test.features);
  for (auto* part : {&task.train, &task.validation, &task.test}) {
    Matrix<double> dense = part->features;
    dense.col(0) *= 1e200;
    dense.col(1) *= -1e-200;
    dense.col(2) = 1000 * dense.col(2).array() + 1e6;
    part->features = dense.sparseView(0, 0);
  }
  const auto other = clean(task);
  CHECK(other.decision_function(task.test.features).isApprox(scores, 1e-6));
  CHECK(other.hyperparameters.weights.isApprox(model.hyperparameters.weights, 1e-6));
}

TEST_CASE("Cleaning gives a rare level the scale of a common one") {
  auto task = make_task(0, 3);
  for (auto* part : {&task.train, &task.validation}) {
    Matrix<double> dense = part->features;
    dense.col(0) = (dense.col(0).array() > 2).cast<double>();
    dense.col(1) = (dense.col(1).array() > 0).cast<double>();
    part->features = dense.sparseView();
  }
  CHECK(clean(task).scales.head(2).isApproxToConstant(0.5));
}

TEST_CASE("Cleaning tells one-sided flips from even ones, also in unbalanced classes") {
  const auto [up, down, towards] = GENERATE(std::tuple{0.0, 0.0, 0}, std::tuple{0.25, 0.25, 0},
                                            std::tuple{0.5, 0.0, 1}, std::tuple{0.0, 0.5, -1});
  Random random(GENERATE(range(0, 10)));
  const auto line = [&](Index rows, double raised, double lowered) {
    const Vector<double> scores = random.normal_vector(rows);
    Vector<double> labels = (scores + random.normal_vector(rows) / 2).array() - 0.5;
    for (double& label : labels) {
      label = (label > 0) == (random.uniform() >= (label > 0 ? lowered : raised)) ? 1 : -1;
    }
    return detail::LabelLine<double>(labels, scores);
  };
  const auto noisy = line(4000, up, down);
  const auto flips = detail::compare_lines(noisy, line(1000, 0, 0));
  if (up + down > 0) CHECK(flips.towards == towards);  // No flips have no direction.
  CHECK(flips.rate == Approx((up + down) / 2).margin(0.05));
}

TEST_CASE("Without its prior, cleaning keeps the weights in a range that can be solved") {
  auto task = make_task(0, 60, 0.3, 600);
  example::flip_one_class(task, true, 0.5, 0);
  const auto model = clean(task, {.tolerance = 1e-4, .prior = 0});
  check_refit(model, task);
  const Vector<double>& weights = model.hyperparameters.weights;
  CHECK(std::log(weights.maxCoeff() / weights.minCoeff()) < 17);
}

TEST_CASE("Cleaning's gradients match finite differences") {
  const auto data = generate_sparse_classification({.rows = 30, .features = 4}, 0.4);
  const detail::RowStore<double> store(data.features, {.signs = data.response});
  const auto splits = make_splits({.folds = 3}, 30);
  detail::CleaningProgram<double> program(store, data.response, splits, 1);
  program.prior = {.spread = 0.5,
                   .slopes = {2, 0.5},
                   .lean = 0.6,
                   .anchor = 0.3,
                   .level = 1,
                   .ridge = 0.2,
                   .gain = 2.5,
                   .floor = GENERATE(0.0, 0.2),
                   .trust = 0.05,
                   .strays = {0, 0.4},
                   .wall = 0.4,
                   .reach = 0.5};
  Random random(2);
  const Vector<double> x = random.normal_vector(program.x_size());
  const Vector<double> y = random.normal_vector(program.y_size());
  CHECK(check_gradient(detail::CleaningUpper<double>{&program}, x, y).passed);
  CHECK(check_gradient(detail::CleaningLower<double>{&program}, x, y).passed);
}

TEST_CASE("Cleaning's refit is exact for sparse, wide and awkward features") {
  const auto [features, density, rows] =
      GENERATE(std::tuple{60, 0.1, 300}, std::tuple{300, 1.0, 40}, std::tuple{600, 0.02, 500});
  auto task = make_task(0.2, features, density, rows);
  check_refit(clean(task), task);

  for (auto* part : {&task.train, &task.validation}) {
    Matrix<double> dense = part->features.leftCols(6);
    dense.col(0).setConstant(7);
    dense.col(1).setZero();
    dense.col(2) = dense.col(3);
    dense.col(4) *= 1e3;
    dense.col(5) = dense.col(5).array() * 1e-3 + 5;
    part->features = dense.sparseView();
  }
  check_refit(clean(task), task);
}

TEST_CASE(
    "Cleaning does not depend on the features' unit, storage or type, or the labels' values") {
  const auto task = make_task(0.15);
  const auto model = clean(task);
  const Matrix<float> train = 128 * Matrix<double>(task.train.features).cast<float>();
  const Matrix<float> validation = 128 * Matrix<double>(task.validation.features).cast<float>();
  const auto other = clean_labels(train, task.train.response.cast<float>().array() + 3, validation,
                                  task.validation.response.cast<float>().array() + 3);
  CHECK((128 * other.coefficients.cast<double>()).isApprox(model.coefficients, 1e-2));
  CHECK(other.classes->positive == 4);
}

TEST_CASE("Cleaning on folds reports their refit loss, whatever the thread count") {
  const auto task = make_task(0.15);
  const auto& data = task.train;
  const auto splits = make_splits({.folds = 3}, data.rows());
  const auto model = clean_labels(data.features, data.response, {.splits = splits});
  const Vector<double>& weights = model.hyperparameters.weights;
  CHECK(model.converged());
  CHECK(example::flipped_auc(weights, task.flipped) > 0.9);
  check_optimal(model, data, weights * 2 / 3);

  double loss = 0;
  for (const Split& split : splits) {
    const detail::RowStore<double> store(
        data.features, {.scale = detail::ColumnScale::Typical, .signs = data.response});
    detail::WeightedSvm<double> svm(store, split.train);
    svm.set_weights(weights);
    Vector<double> y = Vector<double>::Zero(11);
    svm.minimise(y, 1e-20);
    auto fold = model;
    fold.coefficients = y.head(10).cwiseQuotient(model.scales);
    fold.intercept = y[10] - store.shift().dot(fold.coefficients);
    check_optimal(fold, take_rows(data, split.train), take_rows(weights, split.train));
    loss += logistic(fold, take_rows(data, split.validation)) / 3;
  }
  CHECK(model.validation_error == Approx(loss).epsilon(1e-8));
  CHECK(clean_labels(data.features, data.response, {.splits = splits, .threads = 2})
            .hyperparameters.weights == weights);
}

TEST_CASE("A stop or a limit returns a refit model, and steps do not allocate") {
  const auto task = make_task(0.35);
  double last_seen = 0;
  std::vector<std::size_t> allocations;
  allocations.reserve(8);
  const auto stop = [&](const Progress<>& progress) {
    last_seen = progress.upper_value;
    if (progress.iteration > 0) allocations.push_back(testing::allocation_count());
    return progress.iteration == 8 ? Control::Stop : Control::Continue;
  };
  const auto stopped = clean(task, {.callbacks = {stop}});
  CHECK(stopped.status == Status::Stopped);
  CHECK(stopped.validation_error == Approx(last_seen).epsilon(1e-3));
  CHECK(allocations.front() == allocations.back());
  check_refit(stopped, task);
  const auto late = clean(task, {.time_limit = 0});
  CHECK(late.status == Status::TimeLimit);
  check_refit(late, task);
}

TEST_CASE("Without its prior, cleaning lowers the validation loss further") {
  const auto task = make_task(0.35);
  const auto free = clean(task, {.max_iterations = 30, .prior = 0});
  check_refit(free, task);
  CHECK(free.validation_error < clean(task).validation_error);
}

TEST_CASE("Cleaning handles separable, constant and overflowing features") {
  auto task = make_task(0, 1);
  for (auto* part : {&task.train, &task.validation, &task.test}) {
    part->features = Matrix<double>(part->response).sparseView();
  }
  CHECK(test_error(clean(task), task) == 0);
  task.train.features *= 1e300;
  CHECK(clean(task).status == Status::NotFinite);
  CHECK_FALSE(clean(task).usable());
  task.train.features.setZero();
  task.validation.features.setZero();
  CHECK(clean(task).validation_error == Approx(std::log(2)).margin(0.02));
}

TEST_CASE("Cleaning names a bad argument") {
  auto task = make_task(0);
  CHECK_REJECTS(clean(task, {.flip_rate = 2}), "flip_rate");
  CHECK_REJECTS(clean(task, {.prior = -1}), "prior");
  CHECK_REJECTS(clean(task, {.splits = {holdout_split(5, 5)}}), "splits");
  task.validation.response.setOnes();
  CHECK_REJECTS(clean(task), "validation rows have only one class");
  task.validation.response[3] = 0;
  CHECK_REJECTS(clean(task), "validation_labels[3] is 0");
  task.validation.features.conservativeResize(100, 9);
  CHECK_REJECTS(clean(task), "validation_features has 9 columns");
}

DATA_TEST_CASE("Cleaning finds 40% flipped labels in public data") {
  const auto [name, train, validation, least_auc] = GENERATE(
      std::tuple{"breast-cancer_scale", 400, 180, 0.93},
      std::tuple{"australian_scale", 350, 150, 0.85}, std::tuple{"mushrooms", 2000, 300, 0.95});
  const auto data = read_libsvm((testing::data_folder() / name).string());
  double auc = 0;
  double gain = 0;
  for (std::uint64_t seed = 0; seed < 5; ++seed) {
    const auto task = example::draw_noisy_labels(data, train, validation, 0.4, seed);
    const auto model = clean(task);
    check_refit(model, task);
    auc += example::flipped_auc(model.hyperparameters.weights, task.flipped) / 5;
    gain += test_error(clean(task, {.max_iterations = 0}), task) - test_error(model, task);
  }
  CHECK(auc >= least_auc);
  CHECK(gain > 0);
}

DATA_TEST_CASE("Under one-sided flips in public data, cleaning beats a fit on the checked rows") {
  for (const char* name : {"diabetes_scale", "breast-cancer_scale", "australian_scale"}) {
    check_one_sided(read_libsvm((testing::data_folder() / name).string()), 350, 40);
  }
  auto vehicles = read_mixed_table((testing::data_folder() / "tables/Vehicle.csv").string(),
                                   {.target = "Class"})
                      .sparse();
  // The levels are bus, opel, saab and van: cars against the rest.
  for (double& label : vehicles.response) label = label == 1 || label == 2 ? 1 : 0;
  check_one_sided(vehicles, 400, 40);
  // By chance, these checked rows have few positives too, and hide most of the flips.
  const auto fourclass = read_libsvm((testing::data_folder() / "fourclass_scale").string());
  for (const std::uint64_t seed : {1383, 1891}) {
    auto task = example::draw_noisy_labels(fourclass, 400, 100, 0, seed);
    example::flip_one_class(task, true, 0.5, seed);
    CHECK(test_error(clean(task), task) < example::checked_rows_error(task) + 0.05);
  }
  const auto mushrooms = read_libsvm((testing::data_folder() / "mushrooms").string());
  for (std::uint64_t seed = 2; seed < 5; ++seed) {
    auto task = example::draw_noisy_labels(mushrooms, 1000, 100, 0, seed);
    example::flip_one_class(task, false, 0.5, seed);
    const auto model = clean(task, {.prior = 0});
    CHECK(model.converged());
    check_refit(model, task);
  }
}

}  // namespace hyper_cleaning_test

#include "bilevel/models/svm.hpp"

#include <vector>

#include "bilevel/data/generators.hpp"
#include "support/catch.hpp"

namespace svm_test {
using namespace bilevel;
using V = Vector<double>;
using M = Matrix<double>;

DenseDataset<> sample(Index rows = 150, Index features = 6, std::uint64_t seed = 1) {
  return generate_classification<double>(
      {.rows = rows, .features = features, .informative = 3, .noise = 0.5, .seed = seed});
}

double mean_hinge(const DenseDataset<>& data, const V& w, double intercept) {
  const V scores = (data.features * w).array() + intercept;
  return (1 - data.response.array() * scores.array()).max(0).mean();
}

/// A cold fit of one split's training rows, in the features' own units.
std::pair<V, double> fit(const DenseDataset<>& data, const Split& split,
                         const SvmHyperparameters<double>& at) {
  const SvmFolds<> folds(data.features.sparseView(), data.response, {split});
  LowerSolution<double> solution;
  SvmLowerSolver<>(folds).solve_at(folds.to_x(at), {.tolerance = 1e-10}, solution);
  return folds.from_y(solution.point);
}

double cv_hinge(const DenseDataset<>& data, const std::vector<Split>& splits,
                const SvmHyperparameters<double>& at) {
  double sum = 0;
  for (const Split& split : splits) {
    const auto [w, intercept] = fit(data, split, at);
    sum += mean_hinge(take_rows(data, split.validation), w, intercept);
  }
  return sum / static_cast<double>(splits.size());
}

TEST_CASE("select_svm reports the refit's error, and beats every lambda of a grid") {
  const auto data = sample(151, 6, GENERATE(1U, 2U, 3U));
  const SvmOptions<> options{.folds = 4};
  const auto model = select_svm(data.features, data.response, options);
  const auto splits = make_stratified_splits(options, data.response);

  CHECK(model.converged());
  CHECK(model.validation_error == Approx(cv_hinge(data, splits, model.hyperparameters)));
  CHECK(model.validation_error < model.plain_validation_error);
  for (int power = -4; power <= 4; ++power) {
    const double plain = cv_hinge(data, splits, {std::pow(10.0, power), V::Constant(6, 1e3)});
    CHECK(model.plain_validation_error <= plain + 1e-3);
    CHECK(model.validation_error <= plain);
  }

  const auto [w, intercept] =
      fit(data, {row_range(0, 151), {0}},
          {model.hyperparameters.lambda * 4 / 3, model.hyperparameters.w_bar});
  CHECK((model.coefficients - w).norm() < 1e-6);
  CHECK(model.intercept == Approx(intercept).margin(1e-6));
}

TEST_CASE("select_svm keeps the informative features, and predicts new rows in their labels") {
  auto data = sample(1200, 8);
  data.response = 3 + data.response.array();
  const auto train = take_rows(data, row_range(0, 600));
  const auto test = take_rows(data, row_range(600, 600));
  const auto model = select_svm(train.features, train.response, {.folds = 3});
  CHECK(model.selected_features(0.4) == std::vector<Index>{0, 1, 2});
  CHECK((model.predict(test.features).array() == test.response.array()).count() > 480);
}

TEST_CASE("On new rows, capped bounds beat the free ones that validate better") {
  double capped_error = 0, free_error = 0;
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    auto data = sample(3200, 12, seed);
    data.features.colwise() += data.response / 4;  // Every feature tells a little.
    const auto train = take_rows(data, row_range(0, 200)),
               test = take_rows(data, row_range(200, 3000));
    const auto capped = select_svm(train.features, train.response);
    const auto free = select_svm(train.features, train.response, {.min_rows_per_feature = 0});
    CHECK(capped.validation_error <= capped.plain_validation_error);
    capped_error += capped.test_error(test.features, test.response);
    free_error += free.test_error(test.features, test.response);
  }
  CHECK(capped_error < free_error);
}

TEST_CASE("select_svm does not depend on the features' unit, origin, storage or scalar") {
  const auto data = sample();
  const auto model = select_svm(data.features, data.response);
  for (const double factor : {0.01, 100.0, 1e30}) {
    const M moved = factor * (data.features.array() + 1000);
    const auto other = select_svm(moved, data.response);
    CHECK(other.validation_error == Approx(model.validation_error).epsilon(1e-3));
    CHECK((factor * other.coefficients - model.coefficients).norm() < 0.02);
    CHECK(other.predict(moved) == model.predict(data.features));
  }
  const Eigen::SparseMatrix<double> sparse = data.features.sparseView();
  CHECK(select_svm(sparse, data.response.cast<int>()).coefficients == model.coefficients);
  const SvmModel<float> single = select_svm(data.features.cast<float>(), data.response);
  CHECK(single.validation_error == Approx(model.validation_error).epsilon(1e-2));
}

TEST_CASE("select_svm gives the same bits on one thread and on two") {
  const auto data = sample(3000, 8);
  SvmOptions<> options{.folds = 3};
  options.callbacks = {
      [](const Progress<>& at) { return at.penalty > 0 ? Control::Stop : Control::Continue; }};
  const auto one = select_svm(data.features, data.response, options);
  options.threads = 2;
  const auto two = select_svm(data.features, data.response, options);
  CHECK(one.validation_error < one.plain_validation_error);
  CHECK(one.coefficients == two.coefficients);
  CHECK(one.validation_error == two.validation_error);
}

TEST_CASE("select_svm honours w_max and a validation set") {
  const auto data = sample();
  const Split split = holdout_split(90, 60);
  const auto model = select_svm(data.features, data.response, {.splits = {split}, .w_max = 0.3});
  CHECK(model.hyperparameters.w_bar.maxCoeff() <= 0.3);
  CHECK(model.coefficients.cwiseAbs().maxCoeff() == Approx(0.3));
  CHECK(model.validation_error ==
        Approx(mean_hinge(take_rows(data, split.validation), model.coefficients, model.intercept)));
}

TEST_CASE("A stopped SVM search returns its best refit so far") {
  const auto data = sample();
  const Index last = GENERATE(1, 4, 11);
  std::vector<double> errors;
  const auto record = [&](const Progress<>& progress) {
    errors.push_back(progress.upper_value);
    return progress.iteration == last ? Control::Stop : Control::Continue;
  };
  const auto model = select_svm(data.features, data.response, {.callbacks = {record}});
  CHECK(model.status == Status::Stopped);
  CHECK(model.usable());
  CHECK(std::ssize(errors) == last);
  CHECK(std::is_sorted(errors.rbegin(), errors.rend()));
  CHECK(model.validation_error == Approx(errors.back()).margin(1e-3));

  const auto limited = select_svm(data.features, data.response, {.max_iterations = last});
  CHECK(limited.status == Status::IterationLimit);
  CHECK(limited.coefficients == model.coefficients);
}

TEST_CASE("An SVM search with no time has no model") {
  const auto data = sample();
  const auto model = select_svm(data.features, data.response, {.time_limit = 0});
  CHECK(model.status == Status::TimeLimit);
  CHECK_FALSE(model.usable());
}

TEST_CASE("select_svm solves degenerate data") {
  auto data = sample(90);
  SECTION("constant, zero and duplicate features") {
    data.features.col(3).setConstant(7);
    data.features.col(4).setZero();
    data.features.col(5) = data.features.col(0);
  }
  SECTION("features of very different scales") {
    data.features.col(0) *= 1e4;
    data.features.col(1) *= 1e-3;
  }
  SECTION("separable classes") { data.features.col(0) += 10 * data.response; }
  SECTION("every row twice") {
    data = {stack_rows(data.features, data.features), stack_rows(data.response, data.response)};
  }
  SECTION("more features than rows") {
    data = sample(24, 100);
    data.features.leftCols(10).colwise() += data.response;
  }
  const auto model = select_svm(data.features, data.response, {.folds = 3});
  INFO(model.message);
  CHECK(model.converged());
  CHECK(model.test_error(data.features, data.response) < 0.2);
  const auto splits = make_stratified_splits({.folds = 3}, data.response);
  CHECK(model.validation_error ==
        Approx(cv_hinge(data, splits, model.hyperparameters)).margin(1e-6));
  for (Index i = 0; i < data.columns(); ++i) {
    if (data.features.col(i).isConstant(data.features(0, i), 0)) CHECK(model.coefficients[i] == 0);
  }
}

TEST_CASE("With few rows per feature, select_svm tunes lambda alone unless told otherwise") {
  const auto data = sample(45, 60, GENERATE(1U, 2U));
  const auto splits = make_stratified_splits({.folds = 3}, data.response);
  const auto model = select_svm(data.features, data.response, {.folds = 3});
  CHECK(model.converged());
  CHECK_THAT(model.message, Catch::Matchers::EndsWith("too few rows per feature for bounds."));
  CHECK(model.selected_features().size() == 60);
  CHECK(model.validation_error == Approx(cv_hinge(data, splits, model.hyperparameters)));
  for (int power = -4; power <= 8; ++power) {
    const SvmHyperparameters<double> at{std::pow(10.0, power / 2.0), V::Constant(60, 1e3)};
    CHECK(model.validation_error <= cv_hinge(data, splits, at) + 1e-4);
  }

  const auto capped = select_svm(data.features, data.response, {.folds = 3, .w_max = 0.01});
  CHECK(capped.converged());
  CHECK(capped.hyperparameters.w_bar.minCoeff() == Approx(0.01));

  const auto bounded =
      select_svm(data.features, data.response, {.folds = 3, .min_rows_per_feature = 0});
  CHECK(bounded.message == explain(Status::Converged, false));
  CHECK(bounded.validation_error < model.validation_error - 0.05);
}

TEST_CASE("With a few rows per feature, select_svm drops features only if that helps on new rows") {
  const Index features = GENERATE(40, 140);
  const Index informative = GENERATE_COPY(Index{3}, features);
  const Index rows = 4 * features;
  const auto all = generate_classification<double>(
      {.rows = rows + 2000, .features = features, .informative = informative, .seed = 5});
  const auto data = take_rows(all, row_range(0, rows));
  const auto test = take_rows(all, row_range(rows, 2000));
  std::vector<double> errors;
  const auto record = [&](const Progress<>& progress) {
    errors.push_back(progress.upper_value);
    return Control::Continue;
  };
  const auto model = select_svm(data.features, data.response, {.callbacks = {record}, .folds = 3});
  const auto plain =
      select_svm(data.features, data.response, {.folds = 3, .min_rows_per_feature = 100});
  const auto splits = make_stratified_splits({.folds = 3}, data.response);
  CHECK(model.converged());
  CHECK(std::is_sorted(errors.rbegin(), errors.rend()));
  CHECK(model.validation_error == Approx(cv_hinge(data, splits, model.hyperparameters)));
  CHECK(model.plain_validation_error == Approx(plain.validation_error).margin(1e-3));
  const double gain = plain.test_error(test.features, test.response) -
                      model.test_error(test.features, test.response);
  if (informative == 3) {
    CHECK(std::ssize(model.selected_features()) < features / 4);
    CHECK(gain > 0.02);
  } else {
    CHECK(std::ssize(model.selected_features()) == features);
    CHECK(gain == Approx(0).margin(1e-3));
  }

  // A limit may fall in any stage.
  for (Index last = 2; last < model.iterations; last += 5) {
    const auto cut = select_svm(data.features, data.response, {.max_iterations = last, .folds = 3});
    CHECK(cut.status == Status::IterationLimit);
    CHECK(cut.validation_error == Approx(errors[last - 1]).margin(2e-3));
  }
}

TEST_CASE("On many features, select_svm returns the exact SVM of the best lambda of a grid") {
  const Index rows = GENERATE(60, 510);
  auto data = sample(rows, 200, 4);
  SECTION("a strong common factor") {
    data.features.colwise() += 10 * sample(rows, 1).features.col(0);
  }
  SECTION("centred features") { data.features.leftCols(20).colwise() += data.response / 2; }
  SECTION("sparse, positive features and a rare class") {
    data.response = (data.features.col(0).array() > 1).select(V::Ones(rows), -1);
    data.features = (data.features.array() > 1).cast<double>();
  }
  SECTION("one wide feature that means nothing") { data.features.col(199) *= 1e3; }
  const auto model = select_svm(data.features, data.response, {.folds = 3});
  const auto splits = make_stratified_splits({.folds = 3}, data.response);
  CHECK(model.converged());
  CHECK(model.validation_error == Approx(cv_hinge(data, splits, model.hyperparameters)));
  for (int power = 0; power <= 4; ++power) {
    const SvmHyperparameters<double> at{std::pow(10.0, power), V::Constant(200, 1e3)};
    CHECK(model.validation_error <= cv_hinge(data, splits, at) + 1e-4);
  }
  const auto [w, intercept] =
      fit(data, {row_range(0, rows), {0}},
          {model.hyperparameters.lambda * 3 / 2, model.hyperparameters.w_bar});
  CHECK(detail::max_abs(data.features * (model.coefficients - w)) < 1e-5);
}

TEST_CASE("Empty columns change nothing in select_svm") {
  const auto data = sample();
  SparseRows<double> hashed(data.rows(), 600'000);
  for (Index j = 0; j < data.rows(); ++j) {
    for (Index i = 0; i < 6; ++i) hashed.insert(j, 100'000 * i + 7) = data.features(j, i);
  }
  const auto model = select_svm(data.features, data.response);
  const auto wide = select_svm(hashed, data.response);
  CHECK(wide.validation_error == model.validation_error);
  CHECK(wide.hyperparameters.w_bar[200'007] == model.hyperparameters.w_bar[2]);
  CHECK(wide.predict(hashed) == model.predict(data.features));
}

TEST_CASE("With no feature that varies, select_svm predicts the larger class") {
  V labels = V::Ones(12);
  labels.head(4).setZero();
  const auto model = select_svm(M(M::Constant(12, 2, GENERATE(0.0, 1.0))), labels, {.folds = 2});
  CHECK(model.converged());
  CHECK(model.selected_features().empty());
  CHECK(model.intercept == Approx(1));
  CHECK(model.validation_error == Approx(2.0 / 3));
}

/// Normal features, of which all are `shift` higher in the rarer class, which has 3 rows in 10.
DenseDataset<> unbalanced(Index rows, Index features, double shift, std::uint64_t seed) {
  DenseDataset<> data = sample(rows, features, seed);
  for (Index row = 0; row < rows; ++row) {
    data.response[row] = row % 10 < 3 ? 1 : -1;
    if (data.response[row] > 0) data.features.row(row).array() += shift;
  }
  return data;
}

TEST_CASE("Where a constant has the lowest hinge, select_svm still returns a useful model") {
  const auto test = unbalanced(5000, 40, 0.21, 99);
  Index by_labels = 0;
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    const auto data = unbalanced(250, 40, 0.21, seed);
    const auto model = select_svm(data.features, data.response);
    CHECK(model.converged());
    if (model.found_by != "label scan") continue;
    ++by_labels;
    CHECK_THAT(model.message, testing::mentions("count of wrong labels"));
    CHECK(model.test_error(test.features, test.response) < 0.295);
    const auto splits = make_stratified_splits({}, data.response);
    CHECK(model.validation_error == Approx(cv_hinge(data, splits, model.hyperparameters)));
  }
  CHECK(by_labels > 0);
}

TEST_CASE("Where every SVM is a constant, select_svm says so and gives exact zeros") {
  const auto data = unbalanced(600, 4, 0.1, GENERATE(1U, 2U));
  const auto model = select_svm(data.features, data.response);
  CHECK(model.converged());
  CHECK_THAT(model.message, testing::mentions("predicts one class"));
  CHECK(model.selected_features().empty());
  CHECK(model.intercept == Approx(-1));
  CHECK(model.validation_error == Approx(0.6));
}

TEST_CASE("select_svm names the caller's mistakes") {
  const auto data = sample(12);
  const M& a = data.features;
  const V& b = data.response;
  M changed = a;
  CHECK_REJECTS(select_svm(a, V(V::Ones(12))), "only one");
  CHECK_REJECTS(select_svm(a, V(V::LinSpaced(12, 0, 1))), "at least three");
  CHECK_REJECTS(select_svm(a, V(b.head(11))), "labels has 11 entries");
  CHECK_REJECTS(select_svm(a, b, {.folds = 13}), "only 12 rows");
  CHECK_REJECTS(select_svm(a, b, {.w_max = 0}), "w_max");
  CHECK_REJECTS(select_svm(a, b, {.w_max = not_a_number<double>}), "w_max");
  CHECK_REJECTS(select_svm(a, b, {.min_rows_per_feature = -1}), "min_rows_per_feature");
  CHECK_REJECTS(select_svm(a, b, {.threads = -1}), "threads");
  CHECK_REJECTS(select_svm(a, b, {.tolerance = 0}), "tolerance");
  changed.col(0).setZero();
  changed.col(1) *= 1e200;
  CHECK_REJECTS(select_svm(changed, b), "column 1");
  changed(2, 0) = not_a_number<double>;
  CHECK_REJECTS(select_svm(changed, b), "features(2, 0)");
}

}  // namespace svm_test

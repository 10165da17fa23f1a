#include <algorithm>
#include <chrono>
#include <string>
#include <thread>
#include <vector>

#include "bilevel/data/generators.hpp"
#include "bilevel/models/hyper_cleaning.hpp"
#include "bilevel/models/lasso.hpp"
#include "bilevel/models/sparse_group_lasso.hpp"
#include "bilevel/models/svm.hpp"
#include "support/catch.hpp"

namespace tuning_test {
using namespace bilevel;
using Names = std::vector<std::string>;

LinearModel<> run(const std::string& model, const Callback<>& callback, double seconds = 1e9) {
  if (model == "lasso" || model == "sgl") {
    const auto [a, b, names, name] = generate_group_regression({.rows = 200, .features = 30});
    if (model == "lasso") {
      return select_lasso(a, b,
                          {.time_limit = seconds, .callbacks = {callback}, .per_feature = true});
    }
    return select_sparse_group_lasso(a, b, Groups::consecutive(30, 5),
                                     {.time_limit = seconds, .callbacks = {callback}});
  }
  auto [a, b, names, name] =
      generate_classification({.rows = 240, .features = model == "wide svm" ? 40 : 6});
  if (model == "wide svm") b = (a.col(0) + a.col(1) + b.reverse() / 2).cwiseSign();
  if (model != "clean") return select_svm(a, b, {.time_limit = seconds, .callbacks = {callback}});
  b.head(50) *= -1;
  return clean_labels(
      a, b, {.time_limit = seconds, .callbacks = {callback}, .splits = {holdout_split(180, 60)}});
}

Names names_of(const LinearModel<>& model) {
  Names names;
  for (const auto& stage : model.stages) names.push_back(stage.name);
  return names;
}

TEST_CASE("Each model records its stages, and a stop or the time limit ends any of them") {
  const auto row = GENERATE(table<std::string, Names>(
      {{"lasso", {"path scan", "iP-DCA", "per-feature iP-DCA", "final fit"}},
       {"sgl", {"path scan", "mixture scan", "iP-DCA", "final fit"}},
       {"svm", {"lambda scan", "cap scan", "iP-DCA", "final fit"}},
       {"wide svm",
        {"lambda scan", "fine scan", "screening", "screened scan", "screened cap scan", "iP-DCA",
         "final fit"}},
       {"clean", {"weight scan", "flip rate", "L-BFGS", "final fit"}}}));
  const std::string& name = std::get<0>(row);
  const Names& stages = std::get<1>(row);
  CAPTURE(name);
  Names seen;
  std::string moved_last;
  Vector<double> x;
  double error = 0;
  const auto model = run(name, [&](const Progress<>& at) {
    seen.emplace_back(at.stage);
    // An SVM's idle bounds shrink after its scans, and that changes no fit.
    if (x.size() == 0 || (x != at.x && error != at.upper_value)) moved_last = at.stage;
    x = at.x;
    error = at.upper_value;
  });
  REQUIRE(model.converged());
  REQUIRE(names_of(model) == stages);
  CHECK(model.found_by == moved_last);
  CHECK(model.stages.back().upper_value == model.validation_error);
  for (const auto& stage : model.stages)
    CHECK(stage.evaluations == std::ranges::count(seen, stage.name));
  CHECK_THAT(model.report(),
             Catch::Contains("Found by: " + moved_last) && !Catch::Contains("certif"));

  for (auto stage = stages.begin(); stage + 1 != stages.end(); ++stage) {
    CAPTURE(*stage);
    Names ran(stages.begin(), stage + 1);
    ran.emplace_back("final fit");
    const auto check_cut = [&](const LinearModel<>& cut, Status status) {
      CHECK(cut.status == status);
      CHECK(cut.usable());
      REQUIRE(names_of(cut) == ran);
      CHECK(cut.stages[ran.size() - 2].evaluations == 1);
      CHECK(std::count(ran.begin(), ran.end() - 1, cut.found_by) == 1);
    };
    const auto stop = [&](const Progress<>& at) {
      return at.stage == *stage ? Control::Stop : Control::Continue;
    };
    check_cut(run(name, stop), Status::Stopped);
    const double limit = 0.2 + 3 * model.seconds;
    const auto wait = [&](const Progress<>& at) {
      if (at.stage == *stage) std::this_thread::sleep_for(std::chrono::duration<double>(limit));
    };
    check_cut(run(name, wait, limit), Status::TimeLimit);
  }
}

TEST_CASE("A stage that only solves the best fit more exactly has not found it") {
  const LassoOptions<> options;
  detail::Tuning<double> tuning(options);
  const Vector<double> one = Vector<double>::Ones(1);
  const auto offer = [&](const char* stage, double x, double error) {
    tuning.scan(stage, [&] {
      tuning.offer(x * one, one, error);
      return std::nullopt;
    });
    return std::string(tuning.best().found_by);
  };
  CHECK(offer("first", 1, 0.5) == "first");
  CHECK(offer("exact", 1, 0.4999) == "first");
  CHECK(offer("worse", 2, 0.6) == "first");
  CHECK(offer("better", 3, 0.4) == "better");
}

}  // namespace tuning_test

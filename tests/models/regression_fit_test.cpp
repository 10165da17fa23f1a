#include <vector>

#include "bilevel/models/regression/decoupled_dca.hpp"
#include "bilevel/models/regression/decoupled_gaffa.hpp"
#include "bilevel/models/regression/perspective_dca.hpp"
#include "bilevel/problem/check_gradient.hpp"
#include "models/regression_truth.hpp"
#include "support/catch.hpp"

namespace regression_fit_test {

using namespace regression_truth;
using bilevel::Groups;
using Design = bilevel::detail::Design<double>;
using Folds = bilevel::detail::CrossValidation<double>;

Vector joined(const Penalties& penalties) {
  return (Vector(penalties.group.size() + 1) << penalties.group, penalties.l1).finished();
}

template <class Features>
Design design_of(const Features& features, const Vector& response, const Groups& groups,
                 bool intercept = true) {
  return {features,
          response,
          bilevel::row_range(0, features.rows()),
          bilevel::row_range(0, features.cols()),
          groups,
          intercept};
}

bilevel::SparseRows<double> sparse(const Data& data) { return data.features.sparseView(); }

TEST_CASE("Groups number their labels in ascending order") {
  const Groups groups{7, -2, 7, 3, -2, 7};
  REQUIRE(groups.count() == 3);
  CHECK(groups.members(0) == std::vector<Index>{1, 4});
  CHECK(groups.members(2) == std::vector<Index>{0, 2, 5});
  CHECK(Groups::consecutive(7, 3).members(2) == std::vector<Index>{6});
  CHECK(Groups::from_members(3, {{2, 0}, {1}}).members(0) == std::vector<Index>{0, 2});
}

TEST_CASE("Groups that do not partition the features are rejected") {
  CHECK_REJECTS(Groups::from_members(3, {{0, 1}}), "feature 2 is in no group");
  CHECK_REJECTS(Groups::from_members(3, {{0, 1}, {1, 2}}), "feature 1 is in group 0 and again");
  CHECK_REJECTS(Groups::from_members(3, {{0, 1}, {3}}), "group 1 names feature 3");
  CHECK_REJECTS(Groups::from_members(2, {{0, 1}, {}}), "group 1 is empty");
  CHECK_REJECTS(Groups::consecutive(4, 0), "group size");
}

TEST_CASE("A penalised fit meets the optimality conditions on random problems") {
  for (unsigned seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    bilevel::Random random(seed);
    const Index features = 6 + random.index(60);
    Data data = draw(12 + random.index(90), features, seed, seed % 3 == 0 ? 0.15 : 1);
    if (seed % 4 == 0) data.features.col(1) = data.features.col(0);
    for (Index j = 0; seed % 5 == 0 && j < features; ++j) {
      data.features.col(j) *= std::pow(10, random.uniform(-4, 4));
    }
    const Groups groups = Groups::consecutive(features, 1 + random.index(8));
    const bool intercept = seed % 2 == 0;
    const Design design = design_of(sparse(data), data.response, groups, intercept);
    const auto splits = bilevel::make_splits({.folds = 3, .seed = seed}, data.rows());
    Folds folds(design, splits, 1);
    folds.form_whole_grams();
    Vector betas = Vector::Zero(folds.size());
    for (const double strength : {0.3, 0.003, 0.05}) {
      const Penalties penalties{groups, strength * random.uniform_vector(groups.count(), 0, 1),
                                seed % 7 == 0 ? 0 : strength};
      CHECK(folds.fit(joined(penalties), 1e-10, betas));
      const Vector beta = folds.part(betas, 2);
      CHECK(violation(take_rows(data, splits[2].train), penalties, beta,
                      folds.fold(2).loss().intercept(beta), intercept) < 1e-7);
    }
  }
}

TEST_CASE("A fit with too many nonzeros for a Gram matrix meets the optimality conditions") {
  const Data data = draw(100, 1200, 1, 0.1);
  const Penalties penalties{Groups::consecutive(1200, 100), Vector::Constant(12, 0.02), 1e-5};
  const Design design = design_of(sparse(data), data.response, penalties.groups, true);
  const bilevel::Split split = bilevel::holdout_split(80, 20);
  Folds folds(design, {split}, 1);
  Vector beta = Vector::Zero(1200);
  CHECK(folds.fit(joined(penalties), 1e-10, beta));
  CHECK_FALSE(folds.fold(0).working_loss().has_hessian());
  CHECK(violation(take_rows(data, split.train), penalties, beta,
                  folds.fold(0).loss().intercept(beta)) < 1e-8);
}

TEST_CASE("A fit that also sees the validation rows is the fit on reweighted rows") {
  // The penalties make the working set grow and shrink, and the weight changes under its Hessian.
  const Index features = GENERATE(20, 300);
  const Data data = draw(101, features, 5, GENERATE(0.1, 1.0));
  const Design design =
      design_of(sparse(data), data.response, Groups::consecutive(features, 7), false);
  const auto splits = bilevel::make_splits({.folds = 9}, 101);
  Folds folds(design, splits, 1);
  folds.form_whole_grams();
  Vector betas = Vector::Zero(folds.size());
  for (const auto& [strength, weight] :
       {std::pair{0.02, 0.1}, {0.01, 0.0}, {0.3, 0.2}, {0.02, 1e-4}}) {
    const Penalties penalties{design.groups(), Vector::Constant(design.groups().count(), strength),
                              strength};
    REQUIRE(folds.fit(joined(penalties), 1e-10, betas, weight));
    Vector factors(101);
    for (const Index i : splits[8].train) factors[i] = std::sqrt(101.0 / 90);
    for (const Index i : splits[8].validation) factors[i] = std::sqrt(weight * 101 / 11);
    const Data weighted{factors.asDiagonal() * data.features, factors.cwiseProduct(data.response)};
    CHECK(violation(weighted, penalties, folds.part(betas, 8), 0, false) < 1e-8);
  }
}

TEST_CASE("The multipliers of the decoupled form are the penalties that gave its radii") {
  const Data data = draw(90, 20, 2);
  const Design design = design_of(data.features, data.response, Groups::consecutive(20, 4), true);
  Folds folds(design, bilevel::make_splits({.folds = 3}, 90), 1);
  const Vector truth = (Vector(6) << 0.1, 0.3, 0.05, 50, 0.02, 0.04).finished();
  Vector betas = Vector::Zero(folds.size());
  Vector radii(6);
  folds.fit(truth, 1e-10, betas);
  folds.norms(betas, radii);
  REQUIRE(radii[3] == 0);
  const double value = folds.error(Folds::training, betas) + 1e-3 * radii.sum();

  bilevel::detail::RadiusFit<double> fit(folds, Vector::Constant(6, 1e-3), 0, 1e-6);
  Vector penalties = Vector::Constant(6, 0.1);
  CHECK(fit.solve(radii, 1e-14, 0, penalties, betas) == Approx(value).epsilon(1e-8));
  for (const Index m : {0, 1, 2, 4, 5}) CHECK(penalties[m] == Approx(truth[m]).epsilon(1e-2));

  // A zero radius gets a finite penalty that holds its group at zero.
  REQUIRE(std::isfinite(penalties[3]));
  folds.fit(penalties, 1e-10, betas);
  folds.norms(betas, radii);
  CHECK(radii[3] == 0);
}

TEST_CASE("The regression functors' gradients match finite differences") {
  using namespace bilevel::detail;
  const Data data = draw(30, 7, 3);
  const Design design = design_of(data.features, data.response, Groups::consecutive(7, 3), true);
  Folds folds(design, bilevel::make_splits({.folds = 2}, 30), 1);
  bilevel::Random random(4);
  const Vector x = random.uniform_vector(4, 1, 2);
  const Vector y = random.normal_vector(folds.size());
  CHECK(bilevel::check_gradient(ValidationError<double>{&folds}, x, y).passed);
  CHECK(bilevel::check_gradient(FlooredLoss<double>{&folds, x}, x, y).passed);
  CHECK(bilevel::check_gradient(NormBounds<double>{&folds, 4}, x, y).passed);
  CHECK(bilevel::check_gradient(PerspectiveLoss<double>{&folds, 0.3}, Vector(x.head(1)), y).passed);

  const std::vector<Index> columns = bilevel::row_range(0, 7);
  const SplitCone<double> cone(folds, columns);
  const Vector lifted = cone.lift(y);
  CHECK(bilevel::check_gradient(SplitError<double>{cone, Folds::training, x}, x, lifted).passed);
  CHECK(bilevel::check_gradient(SplitBounds<double>{cone}, x, lifted).passed);

  // Projecting on a cone leaves a remainder that is normal to the result, and obtuse to the cone.
  const Vector outside = random.normal_vector(cone.size());
  Vector inside = outside;
  cone.project(inside);
  CHECK((outside - inside).dot(inside) == Approx(0).margin(1e-12));
  CHECK((outside - inside).dot(lifted) <= 0);
}

}  // namespace regression_fit_test

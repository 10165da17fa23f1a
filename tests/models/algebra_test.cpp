#include <numeric>
#include <vector>

#include "bilevel/core/random.hpp"
#include "bilevel/models/algebra/coupled_system.hpp"
#include "support/catch.hpp"

namespace algebra_test {
using namespace bilevel;
using namespace bilevel::detail;

Matrix<double> random_features(Index rows, Index columns, double density, Random& random) {
  Matrix<double> features(rows, columns);
  for (double& a : features.reshaped()) a = random.uniform() < density ? 1 + random.normal() : 0;
  return features;
}

Vector<double> stored_row(const RowStore<double>& store, Index row) {
  Vector<double> a = Vector<double>::Zero(store.columns());
  store.add_to(row, 1, a.data());
  return a;
}

TEST_CASE("A row store holds the signed, standardised rows") {
  const double density = GENERATE(0.2, 1.0);
  Random random(1);
  Matrix<double> features = random_features(40, 9, density, random);
  features.col(2).setConstant(0.1);
  features.col(3).setZero();
  features.col(4) *= 1e200;
  Vector<double> signs = Vector<double>::Ones(40);
  signs.head(15).setConstant(-1);
  const RowStore<double> store(nonzero_rows<double>(features), {.signs = signs});

  CHECK(store.dense() == (density == 1));
  CHECK(store.spread()[2] == 0);
  CHECK(store.spread()[3] == 0);
  CHECK(std::isfinite(store.spread()[4]));
  const double variance = (features.col(0).array() - features.col(0).mean()).square().mean();
  CHECK(store.scale()[0] == Approx(std::sqrt(variance)));
  const Vector<double> w = random_features(10, 1, 1, random);
  for (Index j = 0; j < 40; ++j) {
    Vector<double> a(10);
    a << (features.row(j).transpose() - store.shift()).cwiseQuotient(store.scale()), 1;
    CHECK(a[2] == 0);
    CHECK((stored_row(store, j) - signs[j] * a).norm() < 1e-13);
    CHECK(store.dot(j, w.data()) == Approx(signs[j] * a.dot(w)));
  }
}

TEST_CASE("A coupled system solves its equations in every mode, as the weights change") {
  const double density = GENERATE(0.2, 1.0);
  const Index columns = GENERATE(6, 70);
  const Index direct_limit = GENERATE(600, 1);
  const Index loose_columns = GENERATE_COPY(Index{0}, columns);
  constexpr Index rows = 90;
  constexpr Index folds = 3;
  constexpr double sigma = 2.5;
  Random random(2);
  const RowStore<double> store(
      nonzero_rows<double>(random_features(rows, columns - 1, density, random)), {});
  std::vector<Index> all(rows);
  std::iota(all.begin(), all.end(), 0);
  std::vector<GramSystem<double>> grams(folds, GramSystem<double>(store, all));
  CoupledSystem<double> system({&grams[0], &grams[1], &grams[2]}, direct_limit);
  Matrix<double> weights = Matrix<double>::Zero(rows, folds);

  // The share of weighted rows, in the first fold and in the others; 'redraw' of them change.
  struct Round {
    double first, others, redraw;
  };
  for (const Round round : {Round{0, 0, 1}, Round{0.1, 0.1, 1}, Round{0.3, 0.3, 1},
                            Round{0.9, 0.1, 1}, Round{0.9, 0.9, 1}, Round{0.5, 0.5, 0.1}}) {
    system.diagonal().col(folds).setConstant(0.5);
    for (Index t = 0; t < folds; ++t) {
      for (Index j = 0; j < rows; ++j) {
        if (random.uniform() > round.redraw) continue;
        const bool weighted = random.uniform() < (t == 0 ? round.first : round.others);
        weights(j, t) = weighted ? 0.5 + random.uniform() : 0;
        grams[t].set_weight(j, weights(j, t));
      }
      for (Index i = 0; i < columns; ++i) {
        system.cross()(i, t) = random.uniform() < 0.4 ? random.normal() : 0;
        system.diagonal()(i, t) = 0.1 + random.uniform() + std::abs(system.cross()(i, t));
        system.diagonal()(i, folds) += std::abs(system.cross()(i, t));
      }
    }
    const Matrix<double> right = random_features(columns, folds + 1, 1, random);
    Matrix<double> v = right;
    system.factor(sigma, 2, loose_columns);
    system.solve(v);

    Matrix<double> left = system.diagonal().cwiseProduct(v);
    for (Index t = 0; t < folds; ++t) {
      left.col(t) += system.cross().col(t).cwiseProduct(v.col(folds));
      left.col(folds) += system.cross().col(t).cwiseProduct(v.col(t));
      for (Index j = 0; j < rows; ++j) {
        const Vector<double> a = stored_row(store, j);
        left.col(t) += sigma * weights(j, t) * a.dot(v.col(t)) * a;
      }
    }
    CAPTURE(density, columns, direct_limit, round.first, round.others);
    if (system.direct() || loose_columns == 0) {
      CHECK((left - right).norm() < (system.direct() ? 1e-10 : 1e-2) * right.norm());
    } else {  // An iteration in the rows promises a tenth of the solution, in the system's norm.
      Matrix<double> error = left - right;
      system.factor(sigma, 2);
      system.solve(error);
      CHECK(error.cwiseProduct(left - right).sum() < 0.0102 * v.cwiseProduct(right).sum());
    }
  }
}

TEST_CASE("Parallel loops pause while they lose time, and only then") {
  using std::chrono::milliseconds;
  const Pace::Clock::time_point start{std::chrono::hours(1)};
  Pace pace;
  for (int loop = 0; loop < 100; ++loop)
    pace.record(start, start + milliseconds(1), milliseconds(2));
  pace.record(start, start + milliseconds(12), milliseconds(1));
  CHECK(pace.alone_until < start);
  pace.record(start, start + milliseconds(12), milliseconds(1));
  CHECK(pace.alone_until > start + milliseconds(100));
}

}  // namespace algebra_test

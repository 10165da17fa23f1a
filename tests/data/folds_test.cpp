#include "bilevel/data/folds.hpp"

#include <algorithm>
#include <vector>

#include "support/catch.hpp"

namespace folds_test {
using namespace bilevel;

TEST_CASE("Stratified folds validate on each row once and share out both classes") {
  Random random(1);
  for (std::uint64_t trial = 0; trial < 50; ++trial) {
    const Index rows = 8 + random.index(60);
    const Index folds = 2 + random.index(7);
    const Index positives = 2 + random.index(rows - 3);
    Vector<double> signs = -Vector<double>::Ones(rows);
    signs.head(positives).setOnes();
    random.shuffle(signs);

    const auto splits = make_stratified_splits({.folds = folds, .seed = trial}, signs);
    REQUIRE(std::ssize(splits) == folds);
    CHECK_NOTHROW(check_splits(splits, rows));
    std::vector<Index> validated;
    for (const auto& [train, validation] : splits) {
      CHECK(std::ssize(train) + std::ssize(validation) == rows);
      CHECK(std::abs(std::ssize(validation) * folds - rows) < folds);
      CHECK(std::abs((take_rows(signs, validation).array() > 0).count() * folds - positives) <
            folds);
      validated.insert(validated.end(), validation.begin(), validation.end());
    }
    std::sort(validated.begin(), validated.end());
    CHECK(validated == row_range(0, rows));
  }
}

TEST_CASE("Folds without a shuffle are consecutive, the larger first") {
  const std::vector<Split> expected{
      {{3, 4, 5, 6}, {0, 1, 2}}, {{0, 1, 2, 5, 6}, {3, 4}}, {{0, 1, 2, 3, 4}, {5, 6}}};
  CHECK(make_splits({.folds = 3, .shuffle = false}, 7) == expected);
}

TEST_CASE("The seed alone decides a shuffle") {
  CHECK(make_splits({.seed = 3}, 40) == make_splits({.seed = 3}, 40));
  CHECK(make_splits({.seed = 3}, 40) != make_splits({.seed = 4}, 40));
}

TEST_CASE("The caller's splits are kept, once checked") {
  const auto use = [](const Split& split) { return make_splits({.splits = {split}}, 4); };
  CHECK(use(holdout_split(3, 1)) == std::vector<Split>{{{0, 1, 2}, {3}}});
  CHECK_REJECTS(use({{0, 1}, {}}), "splits[0].validation is empty");
  CHECK_REJECTS(use({{0, 4}, {1}}), "splits[0].train names row 4");
  CHECK_REJECTS(use({{0}, {-1}}), "names row -1");
  CHECK_REJECTS(use({{0, 0}, {1}}), "names row 0 twice");
  CHECK_REJECTS(use({{0, 1}, {1}}), "row 1 in both");
}

TEST_CASE("Folds that cannot be made are refused with the cause") {
  CHECK_REJECTS(make_splits({.folds = 1}, 9), "folds must be at least 2");
  CHECK_REJECTS(make_splits({.folds = 5}, 4), "only 4 rows");
  CHECK_REJECTS(make_splits({.folds = 100'000}, 100'000), "allow at most 2000");
  CHECK_REJECTS(make_stratified_splits({.folds = 2}, Vector<double>{{1, 1, 1, -1}}), "two rows");
  CHECK_REJECTS(
      make_stratified_splits({.folds = 2, .shuffle = false}, Vector<double>{{1, 1, -1, -1}}),
      "sorted by class");
}

}  // namespace folds_test

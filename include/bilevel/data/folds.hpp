#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

#include "bilevel/core/checks.hpp"
#include "bilevel/core/random.hpp"
#include "bilevel/core/types.hpp"
#include "bilevel/data/dataset.hpp"

namespace bilevel {

/// The rows, numbered from 0, that one fold trains on and is scored on.
struct Split {
  std::vector<Index> train{};
  std::vector<Index> validation{};

  bool operator==(const Split&) const = default;
};

/// How to split rows into folds. Every model's options have these members.
struct FoldOptions {
  Index folds = 5;
  bool shuffle = true;  ///< If false, folds are runs of consecutive rows.
  std::uint64_t seed = 0;
  std::vector<Split> splits{};  ///< The caller's own folds, which override the rest.
};

template <class Options>
concept HasFoldOptions = requires(const Options& options) {
  { options.folds } -> std::convertible_to<Index>;
  { options.shuffle } -> std::convertible_to<bool>;
  { options.seed } -> std::convertible_to<std::uint64_t>;
  { options.splits } -> std::convertible_to<std::vector<Split>>;
};

/// The most that folds times rows may be: each fold lists every row.
inline constexpr Index max_fold_entries = 200'000'000;

/// The row numbers first, ..., first + count - 1.
inline std::vector<Index> row_range(Index first, Index count) {
  detail::require_at_least("the count of rows", static_cast<double>(count), 0);
  std::vector<Index> rows(static_cast<std::size_t>(count));
  std::iota(rows.begin(), rows.end(), first);
  return rows;
}

/// Trains on the first `train_rows` rows, and validates on the `validation_rows` after them.
inline Split holdout_split(Index train_rows, Index validation_rows) {
  return {row_range(0, train_rows), row_range(train_rows, validation_rows)};
}

/// Throws unless each split has both parts, and names each row at most once.
inline void check_splits(const std::vector<Split>& splits, Index rows) {
  std::vector<const std::vector<Index>*> last_list(static_cast<std::size_t>(rows));
  for (std::size_t k = 0; k < splits.size(); ++k) {
    const Split& split = splits[k];
    for (const auto* list : {&split.train, &split.validation}) {
      const std::string name =
          detail::text("splits[", k, "].", list == &split.train ? "train" : "validation");
      detail::require(!list->empty(), name, " is empty");
      detail::require_rows_in_range(name, *list, rows);
      for (const Index row : *list) {
        auto& last = last_list[static_cast<std::size_t>(row)];
        detail::require(last != list, name, " names row ", row, " twice");
        detail::require(last != &split.train, "splits[", k, "] has row ", row,
                        " in both train and validation");
        last = list;
      }
    }
  }
}

namespace detail {

/// Folds of `rows` rows whose sizes differ by at most one, the larger first. A shuffle deals out
/// the rows of the first stratum, then the others, so that each is spread evenly.
template <HasFoldOptions Options, std::predicate<Index> InFirstStratum>
std::vector<Split> deal_folds(const Options& options, Index rows,
                              const InFirstStratum& in_first_stratum) {
  if (!options.splits.empty()) {
    check_splits(options.splits, rows);
    return options.splits;
  }
  const Index folds = options.folds;
  require_at_least("folds", static_cast<double>(folds), 2);
  require(folds <= rows, "folds is ", folds, ", but the data has only ", rows,
          rows == 1 ? " row" : " rows");
  require(folds <= max_fold_entries / rows, "folds is ", folds, ", but ", rows,
          " rows allow at most ", max_fold_entries / rows);

  Vector<Index> fold_of(rows);
  if (options.shuffle) {
    std::vector<Index> order = row_range(0, rows);
    Random(options.seed).shuffle(order);
    Index dealt = 0;
    for (const bool first : {true, false}) {
      for (const Index row : order) {
        if (in_first_stratum(row) == first) fold_of[row] = dealt++ % folds;
      }
    }
  } else {
    for (Index fold = 0, start = 0; fold < folds; ++fold) {
      const Index size = rows / folds + (fold < rows % folds ? 1 : 0);
      fold_of.segment(start, size).setConstant(fold);
      start += size;
    }
  }

  std::vector<Split> splits(static_cast<std::size_t>(folds));
  for (Index fold = 0; Split & split : splits) {
    split.train.reserve(static_cast<std::size_t>(rows - rows / folds));
    for (Index row = 0; row < rows; ++row) {
      (fold_of[row] == fold ? split.validation : split.train).push_back(row);
    }
    ++fold;
  }
  return splits;
}

}  // namespace detail

/// The folds that the options ask for. Unless they are the caller's own, each row is validated on
/// exactly once.
template <HasFoldOptions Options = FoldOptions>
std::vector<Split> make_splits(const Options& options, Index rows) {
  return detail::deal_folds(options, rows, [](Index) { return true; });
}

/// As make_splits, for labels given as -1 and +1: shuffled folds share out each class evenly.
/// Throws if a fold would train on one class.
template <HasFoldOptions Options = FoldOptions, class Signs>
std::vector<Split> make_stratified_splits(const Options& options,
                                          const Eigen::MatrixBase<Signs>& signs) {
  const auto negative = [&](Index row) { return signs(row) < 0; };
  std::vector<Split> splits = detail::deal_folds(options, signs.size(), negative);
  const char* cause = !options.splits.empty() ? ""
                      : options.shuffle       ? ": each class needs at least two rows"
                                        : ": shuffle the folds if the rows are sorted by class";
  for (std::size_t k = 0; k < splits.size(); ++k) {
    const auto& train = splits[k].train;
    const auto negatives = std::count_if(train.begin(), train.end(), negative);
    detail::require(negatives > 0 && negatives < std::ssize(train), "the training rows of split ",
                    k, " have only one class", cause);
  }
  return splits;
}

}  // namespace bilevel

#pragma once

#include <algorithm>
#include <cctype>
#include <concepts>
#include <optional>
#include <string>
#include <utility>

#include "bilevel/data/generators.hpp"
#include "bilevel/data/readers.hpp"
#include "examples/tune/settings.hpp"

namespace tune {

using bilevel::Index;
using DenseData = bilevel::DenseDataset<>;
using SparseData = bilevel::SparseDataset<>;

/// Data sets of one width.
template <class Data>
struct Input {
  Data train;
  std::optional<Data> validation{}, test{};
};

inline bool is_table(std::string path) {
  for (char& c : path) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return path.ends_with(".csv") || path.ends_with(".tsv");
}

inline bool has_only_tables(const Settings& settings) {
  const auto dense = [](const std::string& path) { return path.empty() || is_table(path); };
  return dense(settings.train_file) && dense(settings.validation_file) && dense(settings.test_file);
}

/// Reads the training file, or another whose columns must match those of `train`.
template <class Data>
Data read_file(const std::string& path, const Settings& settings, const Data* train) {
  const bilevel::detail::Place file{path};
  const Index width = train != nullptr ? train->columns() : 0;
  if constexpr (std::same_as<Data, SparseData>) {
    if (!is_table(path)) {
      if (train == nullptr && !(settings.target.empty() && settings.ignore.empty())) {
        file.fail("--target and --ignore need a table, whose name ends in .csv or .tsv");
      }
      return bilevel::read_libsvm(path, {.min_features = width, .zero_based = settings.zero_based});
    }
  }
  bilevel::TableOptions options{settings.target, settings.header, settings.decimal_mark,
                                settings.ignore};
  if (train != nullptr && !train->feature_names.empty()) {
    options.columns = train->feature_names;
    options.columns.insert(options.columns.begin(), train->response_name);
  }
  DenseData table = bilevel::read_table(path, options);
  if (train != nullptr && table.columns() != width) {
    file.fail("has ", table.columns(), " features, but the training file has ", width);
  }
  if constexpr (std::same_as<Data, SparseData>) {
    return {table.features.sparseView(0, 0), std::move(table.response),
            std::move(table.feature_names), std::move(table.response_name)};
  } else {
    return table;
  }
}

/// Only LIBSVM files can differ in width.
template <class Data>
void set_width(Data& data, Index width) {
  if constexpr (std::same_as<Data, SparseData>) {
    data.features.prune([width](Index, Index column, double) { return column < width; });
    data.features.conservativeResize(data.rows(), width);
    data.features.makeCompressed();
  }
}

/// Finds a fault in the labels before the search, and not after it.
template <class Data>
void check_labels(const Input<Data>& input, const Settings& settings) {
  const auto classes =
      bilevel::find_classes(input.train.response, settings.train_file + ": the response");
  const auto check = [&](const std::optional<Data>& data, const std::string& path) {
    for (Index row = 0; data && row < data->rows(); ++row) {
      const double label = data->response[row];
      if (label == classes.negative || label == classes.positive) continue;
      bilevel::detail::Place{path}.fail("data row ", row + 1, " has the label ", label,
                                        ", but the training file's two classes are ",
                                        classes.negative, " and ", classes.positive);
    }
  };
  check(input.validation, settings.validation_file);
  check(input.test, settings.test_file);
}

template <class Data>
Input<Data> read_input(const Settings& settings) {
  Input<Data> input{read_file<Data>(settings.train_file, settings, nullptr)};
  if (!settings.validation_file.empty()) {
    input.validation = read_file(settings.validation_file, settings, &input.train);
    set_width(input.train, input.validation->columns());
  }
  if (!settings.test_file.empty()) {
    // A feature that only the test file has is zero in training, and so is its coefficient.
    input.test = read_file(settings.test_file, settings, &input.train);
    set_width(*input.test, input.train.columns());
  }
  if (settings.classifies()) check_labels(input, settings);
  return input;
}

/// Rows for --demo. The cleaning task has a third of its training labels flipped.
inline Input<DenseData> generate_input(const Settings& settings) {
  const DenseData data =
      settings.classifies()
          ? bilevel::generate_classification({.rows = 1600, .noise = 0.2, .seed = settings.seed})
          : bilevel::generate_group_regression({.rows = 1600, .seed = settings.seed});
  const auto rows = [&](Index first, Index count) {
    return bilevel::take_rows(data, bilevel::row_range(first, count));
  };
  Input<DenseData> input{.train = rows(0, 400), .test = rows(600, 1000)};
  if (settings.model == "clean") {
    input.validation = rows(400, 200);
    bilevel::flip_labels(input.train.response, 1.0 / 3, settings.seed);
  }
  return input;
}

}  // namespace tune

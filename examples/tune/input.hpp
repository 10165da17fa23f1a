#pragma once

#include <algorithm>
#include <cctype>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "bilevel/data/generators.hpp"
#include "bilevel/data/readers.hpp"
#include "examples/tune/settings.hpp"

namespace tune {

using bilevel::Index;
/// Every model chooses dense or sparse storage for itself, so one type serves all files.
using Data = bilevel::SparseDataset<>;

/// Data sets of one width.
struct Input {
  Data train;
  std::optional<Data> validation{}, test{};
};

inline Data to_sparse(bilevel::DenseDataset<> data) {
  return {data.features.sparseView(0, 0), std::move(data.response), std::move(data.feature_names),
          std::move(data.response_name)};
}

inline bool is_table(std::string path) {
  for (char& c : path) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return path.ends_with(".csv") || path.ends_with(".tsv");
}

/// Reads the training file, or another whose columns must match those of `train`.
inline Data read_file(const std::string& path, const Settings& settings, const Data* train) {
  const bilevel::detail::Place file{path};
  const Index width = train != nullptr ? train->columns() : 0;
  if (!is_table(path)) {
    if (train == nullptr && !(settings.target.empty() && settings.ignore.empty())) {
      file.fail("--target and --ignore need a table, whose name ends in .csv or .tsv");
    }
    return bilevel::read_libsvm(path, {.min_features = width, .zero_based = settings.zero_based});
  }
  bilevel::TableOptions options{settings.target, settings.header, settings.decimal_mark,
                                settings.ignore};
  if (train != nullptr && !train->feature_names.empty()) {
    options.columns = train->feature_names;
    options.columns.insert(options.columns.begin(), train->response_name);
  }
  Data data = to_sparse(bilevel::read_table(path, options));
  if (train != nullptr && data.columns() != width) {
    file.fail("has ", data.columns(), " features, but the training file has ", width);
  }
  return data;
}

/// Finds a fault in the labels before the search, and not after it.
inline void check_labels(const Input& input, const Settings& settings) {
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

inline Input read_input(const Settings& settings) {
  Input input{read_file(settings.train_file, settings, nullptr)};
  const auto set_width = [](Data& data, Index width) {
    data.features.prune([width](Index, Index column, double) { return column < width; });
    data.features.conservativeResize(data.rows(), width);
    data.features.makeCompressed();
  };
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
inline Input generate_input(const Settings& settings) {
  const Data data = to_sparse(
      settings.classifies()
          ? bilevel::generate_classification({.rows = 1600, .noise = 0.2, .seed = settings.seed})
          : bilevel::generate_group_regression({.rows = 1600, .seed = settings.seed}));
  const auto rows = [&](Index first, Index count) {
    return bilevel::take_rows(data, bilevel::row_range(first, count));
  };
  Input input{.train = rows(0, 400), .test = rows(600, 1000)};
  if (settings.model == "clean") {
    input.validation = rows(400, 200);
    bilevel::flip_labels(input.train.response, 1.0 / 3, settings.seed);
  }
  return input;
}

/// A whole number for each feature, with commas, semicolons, blanks or line ends between them.
inline std::vector<Index> read_group_labels(const std::string& path, Index features) {
  namespace detail = bilevel::detail;
  const std::string contents = detail::read_bytes(path);
  const auto separates = [](char c) { return detail::is_blank(c) || c == ',' || c == ';'; };
  std::vector<Index> labels;
  Index lines = 0;
  for (detail::TextCursor cursor(contents, path); !cursor.at_end(); cursor.next_line()) {
    const std::size_t before = labels.size();
    while (true) {
      cursor.take_until([&](char c) { return !separates(c); });
      const auto token = cursor.take_until([&](char c) { return separates(c) || c == '#'; });
      if (token.empty()) break;
      const auto label = detail::to_number(token);  // NumPy saves 3 as 3.000e+00.
      if (!label || !(std::abs(*label) < 1e15) || *label != std::floor(*label)) {
        cursor.place().fail("the group ", detail::excerpt(token), " is not a whole number");
      }
      labels.push_back(static_cast<Index>(*label));
    }
    lines += labels.size() > before ? 1 : 0;
  }
  const detail::Place file{path};
  if (std::ssize(labels) != features) {
    file.fail("has ", labels.size(), " group numbers, but the data has ", features,
              " features, and each needs one");
  }
  if (lines > 1 && lines < features &&
      std::set(labels.begin(), labels.end()).size() == labels.size()) {
    file.fail("seems to list the features of each group; give the group of each feature instead");
  }
  return labels;
}

}  // namespace tune

#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "bilevel/data/text_file.hpp"
#include "examples/tune/outcome.hpp"

namespace tune {

/// A report for people, with long lists cut short.
class TextReport {
 public:
  template <class Data>
  TextReport(const Outcome& outcome, const Input<Data>& input, const Task& task,
             const Settings& settings) {
    const Fit& fit = outcome.fit;
    const auto& model = fit.model;
    add("data", input.train.rows(), " rows, ", input.train.columns(), " features, ",
        input.validation ? text(input.validation->rows(), " validation rows")
                         : text(settings.folds, " folds"));
    add_preparation(task);
    add("status", bilevel::to_string(model.status), " after ", model.iterations, " iterations and ",
        std::round(model.seconds * 1e4) / 1e4, " s");
    if (!model.converged()) add("", model.message);
    add("found by", model.found_by);
    add("validation error", model.validation_error, " (", fit.loss, ")");
    if (outcome.validation_is_optimistic()) {
      add("", "optimistic: many hyperparameters were fitted to these rows, so it is not");
      add("", "an estimate of the error on new rows",
          outcome.test_error ? "" : "; --test gives one");
    }
    if (outcome.test_error) {
      add("test error", *outcome.test_error, " (",
          model.classes ? "share of wrong labels" : fit.loss, ")");
    }
    if (outcome.only_class) {
      add("warning", "the model predicts one class, ",
          bilevel::detail::excerpt(task.classes[*outcome.only_class].text),
          ", for every training row");
    }
    for (const Hyperparameter& hyperparameter : fit.hyperparameters) add(hyperparameter);
    add("intercept", model.intercept);
    add_coefficients(model, input.train.feature_names, task.scales);
    if (fit.suspects) add_suspects(outcome, task);
  }

  [[nodiscard]] const std::string& str() const { return lines_; }

 private:
  static constexpr std::size_t longest_list = 15;

  template <class... Parts>
  static std::string text(const Parts&... parts) {
    return bilevel::detail::text(parts...);
  }

  static std::size_t characters(std::string_view utf8) {
    return static_cast<std::size_t>(
        std::ranges::count_if(utf8, [](char byte) { return (byte & 0xC0) != 0x80; }));
  }

  static std::string padded(const std::string& label, std::size_t width) {
    return label + std::string(width - std::min(width, characters(label)), ' ');
  }

  template <class... Parts>
  void add(const std::string& label, const Parts&... parts) {
    lines_ += text(padded(label, 18), "  ", parts..., "\n");
  }

  /// Calls add_item(k) for the first few k below `count`.
  template <class AddItem>
  void add_list(std::size_t count, const AddItem& add_item) {
    for (std::size_t k = 0; k < std::min(count, longest_list); ++k) add_item(k);
    if (count > longest_list)
      lines_ += text("  and ", count - longest_list, " more, which --json gives\n");
  }

  static std::string joined(const std::vector<std::string>& names) {
    std::string list;
    for (std::size_t k = 0; k < std::min(names.size(), longest_list); ++k) {
      list += text(k > 0 ? ", " : "", bilevel::detail::printable(names[k]));
    }
    return names.size() > longest_list ? text(list, " and ", names.size() - longest_list, " more")
                                       : list;
  }

  void add_preparation(const Task& task) {
    if (const auto& encoding = task.layout.encoding) {
      add("response", bilevel::detail::printable(encoding->response.title()));
      std::vector<std::string> names, encoded;
      for (const bilevel::ColumnEncoding& column : encoding->columns) {
        names.push_back(column.title());
        if (column.categorical())
          encoded.push_back(text(column.title(), " (", column.levels.size(), " levels)"));
      }
      const auto add_columns = [&](const char* label, const std::vector<std::string>& columns) {
        if (columns.empty()) return;
        add(label, columns.size(),
            columns.size() == 1 ? " column: " : " columns: ", joined(columns));
      };
      add_columns("features from", names);
      add_columns("one-hot encoded", encoded);
      add_columns("left out", task.train.table->columns_left_out);
      if (!task.id_features.empty()) {
        add("note", "named like an id, but used as a feature: ", joined(task.id_features),
            "; see --ignore");
      }
    }
    if (!task.classes.empty()) {
      add("classes", bilevel::detail::excerpt(task.classes[0].text), " and, for a positive score, ",
          bilevel::detail::excerpt(task.classes[1].text));
    }
    const auto add_repairs = [&](const char* label, const DataFile& file) {
      for (const std::string& line : describe_repairs(file)) add(label, line);
    };
    add_repairs("training file", task.train);
    if (task.validation) add_repairs("validation file", *task.validation);
    if (task.test) add_repairs("test file", *task.test);
    if (task.scales) add("standardized", "for the fit; the coefficients are in the file's units");
  }

  void add(const Hyperparameter& hyperparameter) {
    if (const double* number = std::get_if<double>(&hyperparameter.value)) {
      return add(hyperparameter.name, *number);
    }
    const auto& values = std::get<1>(hyperparameter.value);
    add(hyperparameter.name, values.size(), " values from ", values.minCoeff(), " to ",
        values.maxCoeff());
  }

  void add_coefficients(const bilevel::LinearModel<>& model, const std::vector<std::string>& names,
                        const std::optional<bilevel::Vector<double>>& scales) {
    std::vector<Index> selected = model.selected_features();
    std::ranges::stable_sort(selected, {}, [&](Index j) {
      return -std::abs(model.coefficients[j]) * (scales ? (*scales)[j] : 1);
    });
    add("coefficients", selected.size(), " of ", model.coefficients.size(),
        " are not zero, largest ", scales ? "per standard deviation " : "", "first");
    const auto label = [&](std::size_t k) {
      const Index j = selected[k];
      return names.empty() ? text("  feature ", j + 1)
                           : "  " + bilevel::detail::printable(names[j]);
    };
    std::size_t width = 0;
    for (std::size_t k = 0; k < std::min(selected.size(), longest_list); ++k)
      width = std::max(width, characters(label(k)));
    add_list(selected.size(),
             [&](std::size_t k) { add(padded(label(k), width), model.coefficients[selected[k]]); });
  }

  void add_suspects(const Outcome& outcome, const Task& task) {
    const std::vector<Index>& suspects = *outcome.fit.suspects;
    add("suspects", suspects.size(), " labels contradict the model, most doubtful first");
    add_list(suspects.size(), [&](std::size_t k) {
      add(text("  data row ", suspects[k] + 1), "label ",
          bilevel::detail::printable(task.classes[outcome.suspect_classes[k]].text));
    });
  }

  std::string lines_;
};

}  // namespace tune

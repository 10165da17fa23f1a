#pragma once

#include <cstddef>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "bilevel/models/algebra/row_store.hpp"
#include "examples/tune/fit.hpp"
#include "examples/tune/task.hpp"

namespace tune {

/// A fit in the terms of the user's files: their units, and their numbering of rows.
struct Outcome {
  Fit fit;
  std::optional<double> test_error{};
  /// Which of the task's classes, if every training row is given the same.
  std::optional<std::size_t> only_class{};
  std::vector<std::size_t> suspect_classes{};  ///< As the file has them, for each of the suspects.

  /// Whether features, groups or rows have hyperparameters of their own. So many can fit the noise
  /// of the validation rows.
  [[nodiscard]] bool validation_is_optimistic() const {
    return std::holds_alternative<bilevel::Vector<double>>(fit.hyperparameters.front().value) ||
           fit.hyperparameters.size() > 1;
  }
};

template <class Data>
Outcome judge(Fit found, const Input<Data>& input, const Task& task) {
  Outcome outcome{std::move(found)};
  Fit& fit = outcome.fit;
  bilevel::LinearModel<>& model = fit.model;
  if (!model.usable()) return outcome;
  if (model.classes) {
    const Index positive = (model.decision_function(input.train.features).array() > 0).count();
    if (positive == 0 || positive == input.train.rows()) outcome.only_class = positive == 0 ? 0 : 1;
  }

  if (task.scales) {
    model.coefficients.array() /= task.scales->array();
    fit.scales = fit.scales ? fit.scales->cwiseProduct(*task.scales).eval() : *task.scales;
  }
  const std::vector<Index>& data_rows = task.train.data_rows;
  for (auto& [name, value] : fit.hyperparameters) {
    auto* values = std::get_if<bilevel::Vector<double>>(&value);
    if (name == "w_bar" && task.scales) values->array() /= task.scales->array();
    if (name != "weights") continue;
    bilevel::Vector<double> all =
        bilevel::Vector<double>::Zero(values->size() + task.train.rows_left_out());
    for (Index k = 0; const Index row : data_rows) all[row] = (*values)[k++];
    values->swap(all);
  }
  if (fit.suspects) {
    for (Index& row : *fit.suspects) {
      outcome.suspect_classes.push_back(input.train.response[row] == model.classes->positive ? 1
                                                                                             : 0);
      row = data_rows[static_cast<std::size_t>(row)];
    }
  }

  if (input.test) {
    // One kind of storage gives every file format the same last digit.
    const auto rows = bilevel::detail::nonzero_rows<double>(input.test->features);
    outcome.test_error = model.test_error(rows, input.test->response);
  }
  return outcome;
}

}  // namespace tune

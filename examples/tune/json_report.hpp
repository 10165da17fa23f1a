#pragma once

#include <cstddef>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "examples/tune/outcome.hpp"

namespace tune {

using Json = nlohmann::ordered_json;

/// Bytes that are not UTF-8, which JSON cannot hold, become U+FFFD.
inline std::string one_line(const Json& object) {
  return object.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

/// What was filled, passed over or left out in one file.
inline Json repairs_json(const DataFile& file) {
  Json object = {{"rows", file.data_rows.size()},
                 {"rows_left_out", file.rows_left_out()},
                 {"filled", Json::object()},
                 {"unseen", Json::object()}};
  for (std::size_t c = 0; file.table && c < file.table->counts.size(); ++c) {
    const auto add = [&](Json& counts, Index count) {
      if (count == 0) return;
      const std::string name = file.table->encoding.columns[c].title();
      counts[name] = counts.value(name, Index{0}) + count;  // A name may be used twice.
    };
    add(object["filled"], file.table->counts[c].filled);
    add(object["unseen"], file.table->counts[c].unseen);
  }
  return object;
}

inline Json table_json(const Task& task) {
  Json object = {{"encoded", Json::array()},
                 {"columns_left_out", task.train.table->columns_left_out},
                 {"train", repairs_json(task.train)}};
  for (const bilevel::ColumnEncoding& column : task.layout.encoding->columns) {
    if (!column.categorical()) continue;
    object["encoded"].push_back({{"column", column.title()}, {"levels", column.levels.size()}});
  }
  if (task.validation) object["validation"] = repairs_json(*task.validation);
  if (task.test) object["test"] = repairs_json(*task.test);
  return object;
}

/// One object. What the run did not find is null.
inline std::string json_report(const Outcome& outcome, const Task& task) {
  const Fit& fit = outcome.fit;
  const auto list = [](const bilevel::Vector<double>& v) {
    return Json(std::vector<double>(v.begin(), v.end()));
  };
  const auto& model = fit.model;
  Json object;
  object["status"] = bilevel::to_string(model.status);
  object["message"] = model.message;
  object["iterations"] = model.iterations;
  object["seconds"] = model.seconds;
  object["found_by"] = model.usable() ? Json(model.found_by) : Json();
  object["stages"] = Json::array();
  for (const auto& stage : model.stages) {
    object["stages"].push_back({{"name", stage.name},
                                {"outcome", stage.outcome},
                                {"evaluations", stage.evaluations},
                                {"validation_error", stage.upper_value}});
  }
  object["validation_error"] = model.usable() ? Json(model.validation_error) : Json();
  object["validation_error_is_optimistic"] = outcome.validation_is_optimistic();
  object["test_error"] = outcome.test_error ? Json(*outcome.test_error) : Json();
  const auto& encoding = task.layout.encoding;
  object["response"] = encoding ? Json(encoding->response.title()) : Json();
  object["features"] = encoding ? Json(encoding->feature_names()) : Json();
  object["table"] = encoding ? table_json(task) : Json();
  object["scales"] = fit.scales && model.usable() ? list(*fit.scales) : Json();
  object["coefficients"] = model.usable() ? list(model.coefficients) : Json();
  object["intercept"] = model.usable() ? Json(model.intercept) : Json();
  object["hyperparameters"] = Json();
  if (!model.usable()) return one_line(object);

  for (const auto& [name, value] : fit.hyperparameters) {
    const double* number = std::get_if<double>(&value);
    object["hyperparameters"][name] = number != nullptr ? Json(*number) : list(std::get<1>(value));
  }
  if (model.classes) {
    const bool words = encoding && encoding->response.categorical();
    for (const auto& label : task.classes) {
      object["classes"].push_back(words ? Json(label.text) : Json(label.value));
    }
    object["predicts_one_class"] = outcome.only_class.has_value();
  }
  if (fit.suspects) object["suspects"] = *fit.suspects;
  return one_line(object);
}

}  // namespace tune

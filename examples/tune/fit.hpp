#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "bilevel/core/monitor.hpp"
#include "bilevel/models/linear_model.hpp"
#include "examples/tune/input.hpp"
#include "examples/tune/settings.hpp"

namespace tune {

struct Hyperparameter {
  std::string name;
  std::variant<double, bilevel::Vector<double>> value;
};

/// Any model's result, in the form that the reports need.
struct Fit {
  bilevel::LinearModel<> model;
  std::string loss;  ///< What the validation error measures.
  std::vector<Hyperparameter> hyperparameters;
  std::optional<std::vector<Index>> suspects{};
  /// The penalty is on each coefficient times this, if not on the coefficient itself.
  std::optional<bilevel::Vector<double>> scales{};
};

template <class Data>
Fit fit_model(const Input<Data>& input, const Settings& settings,
              const bilevel::Callback<>& callback);

}  // namespace tune

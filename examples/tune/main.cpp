// Selects the hyperparameters of a linear model on a data file. See docs/tune.md.

#include <exception>
#include <functional>
#include <iostream>
#include <optional>
#include <string_view>

#include "examples/tune/command_line.hpp"
#include "examples/tune/fit.hpp"
#include "examples/tune/report.hpp"
#include "examples/tune/watcher.hpp"

namespace tune {
namespace {

constexpr int no_model = 1;
constexpr int bad_input = 2;

int fail(int code, std::string_view cause) {
  constexpr std::string_view library = "bilevel: ";
  std::cerr << "tune: " << cause.substr(cause.starts_with(library) ? library.size() : 0) << '\n';
  return code;
}

int run(const Settings& settings) {
  const Input input = settings.demo ? generate_input(settings) : read_input(settings);
  const Fit fit = [&] {
    Watcher watcher;
    return fit_model(input, settings, std::ref(watcher));
  }();

  const bool usable = fit.model.usable();
  std::optional<double> test_error;
  if (usable && input.test) {
    test_error = fit.model.test_error(input.test->features, input.test->response);
  }
  if (settings.json) {
    std::cout << json_report(fit, test_error);
  } else if (usable) {
    std::cout << TextReport(fit, input, settings, test_error).str();
  }
  if (!std::cout.flush()) return fail(no_model, "the report could not be written");
  return usable ? 0 : fail(no_model, "the search found no model. " + fit.model.message);
}

}  // namespace
}  // namespace tune

int main(int argc, char** argv) try {
  tune::Settings settings;
  CLI::App app("Selects the hyperparameters of a linear model by bilevel optimization.", "tune");
  tune::describe_command_line(app, settings);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : tune::bad_input;
  }
  return tune::run(settings);
} catch (const std::exception& error) {
  return tune::fail(tune::bad_input, error.what());
}

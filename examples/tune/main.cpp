// Selects the hyperparameters of a linear model on a data file. See docs/tune.md.

#include <exception>
#include <functional>
#include <iostream>
#include <optional>
#include <string_view>

#include "bilevel/models/algebra/row_store.hpp"
#include "examples/tune/command_line.hpp"
#include "examples/tune/fit.hpp"
#include "examples/tune/report.hpp"
#include "examples/tune/watcher.hpp"

namespace tune {
namespace {

int fail(int code, std::string_view cause) {
  constexpr std::string_view library = "bilevel: ";
  std::cerr << "tune: " << cause.substr(cause.starts_with(library) ? library.size() : 0) << '\n';
  return code;
}

template <class Data>
int run(const Input<Data>& input, const Settings& settings) {
  const Fit fit = [&] {
    Watcher watcher;
    return fit_model(input, settings, std::ref(watcher));
  }();

  const bool usable = fit.model.usable();
  std::optional<double> test_error;
  if (usable && input.test) {
    // One kind of storage gives every file format the same last digit.
    const auto rows = bilevel::detail::nonzero_rows<double>(input.test->features);
    test_error = fit.model.test_error(rows, input.test->response);
  }
  if (settings.json) {
    std::cout << json_report(fit, test_error);
  } else if (usable) {
    std::cout << TextReport(fit, input, settings, test_error).str();
  }
  if (!std::cout.flush()) return fail(no_model, "the report could not be written");
  return usable ? 0 : fail(no_model, "the search found no model. " + fit.model.message);
}

int run(const Settings& settings) {
  if (settings.demo) return run(generate_input(settings), settings);
  return has_only_tables(settings) ? run(read_input<DenseData>(settings), settings)
                                   : run(read_input<SparseData>(settings), settings);
}

}  // namespace
}  // namespace tune

int main(int argc, char** argv) try {
  tune::Settings settings;
  if (const auto exit_code = tune::parse_command_line(argc, argv, settings)) return *exit_code;
  return tune::run(settings);
} catch (const std::exception& error) {
  return tune::fail(tune::bad_input, error.what());
}

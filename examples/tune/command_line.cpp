#include "examples/tune/command_line.hpp"

#include <CLI/CLI.hpp>
#include <string>
#include <vector>

namespace tune {
namespace {

void add_data_options(CLI::App& command, Settings& settings) {
  auto* file = command.add_option("FILE", settings.train_file,
                                  "Training rows: LIBSVM text, or a table named *.csv or *.tsv");
  auto* validation = command.add_option("--validation", settings.validation_file,
                                        "Rows to tune on, in place of cross-validation");
  auto* test =
      command.add_option("--test", settings.test_file, "Rows to report the final error on");
  command.add_flag("--demo", settings.demo, "Run on generated data")
      ->excludes(file)
      ->excludes(validation)
      ->excludes(test);
  command.add_option("--folds", settings.folds, "Folds of cross-validation (default 5)")
      ->excludes(validation);
  command.add_flag("--no-shuffle", settings.no_shuffle, "Make folds of consecutive rows");
  command.add_option("--seed", settings.seed, "Seed of the shuffle (default 0)");

  const std::string formats = "File formats";
  command
      .add_option("--target", settings.target,
                  "A table's response column, by name or number from 1 (default: the first)")
      ->group(formats);
  command.add_option("--ignore", settings.ignore, "A table's column to leave out; may be repeated")
      ->allow_extra_args(false)
      ->group(formats);
  command
      .add_flag_function(
          "--header,!--no-header", [&settings](auto count) { settings.header = count > 0; },
          "Whether tables have a header, if its names are numbers")
      ->group(formats);
  command
      .add_option_function<std::string>(
          "--decimal-mark",
          [&settings](const std::string& mark) { settings.decimal_mark = mark[0]; },
          "Of tables, if their numbers leave it in doubt")
      ->check(CLI::IsMember({".", ","}).description("'.' or ','"))
      ->group(formats);
  command.add_flag("--zero-based", settings.zero_based, "LIBSVM indices start at 0")
      ->group(formats);
}

/// A subcommand with the options that all models share.
CLI::App& add_model(CLI::App& app, Settings& settings, const std::string& name,
                    const std::string& description, const std::vector<std::string>& solvers) {
  CLI::App& command = *app.add_subcommand(name, description);
  add_data_options(command, settings);
  command.add_flag("--json", settings.json, "Print one JSON object in place of the report");

  const std::string search = "Search";
  command.add_option("--solver", settings.solver, "The bilevel solver")
      ->check(CLI::IsMember(solvers))
      ->group(search);
  command.add_option("--threads", settings.threads, "Threads for the folds (default 1; 0 for all)")
      ->group(search);
  command.add_option("--tolerance", settings.tolerance, "Of the search")->group(search);
  command.add_option("--max-iterations", settings.max_iterations, "Of the search")->group(search);
  command.add_option("--time-limit", settings.time_limit, "Of the search, in seconds")
      ->group(search);

  command.callback([&settings, name] {
    settings.model = name;
    if (settings.demo) return;
    if (settings.train_file.empty()) throw CLI::RequiredError("FILE or --demo");
    if (name == "sgl" && settings.group_size == 0 && settings.groups_file.empty()) {
      throw CLI::RequiredError("--group-size or --groups");
    }
  });
  return command;
}

void describe_command_line(CLI::App& app, Settings& settings) {
  app.require_subcommand(1);
  app.footer(
      "Ctrl-C ends the search and returns the best model so far.\n"
      "Exit code: 0 with a model, 1 if the search found none, 2 for bad arguments or files.");
  const std::string model = "Model";

  CLI::App& svm = add_model(app, settings, "svm",
                            "Linear SVM: lambda and a bound on each coefficient", {"ipdca"});
  svm.add_option("--w-max", settings.w_max, "A cap on the bounds (default: from the data)")
      ->group(model);
  svm.add_option("--min-rows-per-feature", settings.min_rows_per_feature,
                 "With fewer, tune lambda alone (default: 2); 0 always tunes the bounds")
      ->group(model);

  CLI::App& lasso = add_model(app, settings, "lasso", "Lasso: its penalty", {"ipdca"});
  lasso.add_flag("--per-feature", settings.per_feature, "One penalty for each feature")
      ->group(model);

  CLI::App& sgl = add_model(app, settings, "sgl",
                            "Sparse group lasso: a penalty for each group, and the l1 penalty",
                            {"ipdca", "gaffa"});
  auto* size = sgl.add_option("--group-size", settings.group_size, "Groups of consecutive features")
                   ->check(CLI::Range(1, 1'000'000'000).description("at least 1"))
                   ->group(model);
  sgl.add_option("--groups", settings.groups_file, "A file with each feature's group number")
      ->excludes(size)
      ->group(model);
  for (CLI::App* regression : {&lasso, &sgl}) {
    regression->add_flag("--no-intercept", settings.no_intercept, "Fit no intercept")->group(model);
  }

  CLI::App& clean =
      add_model(app, settings, "clean",
                "Hyper-cleaning: a weight for each row, to find wrong labels", {"gaffa"});
  clean
      .add_option("--flip-rate", settings.flip_rate,
                  "The fraction of wrong labels (default: estimated)")
      ->group(model);
  clean.add_option("--prior", settings.prior, "Scales the prior on the weights (default 1)")
      ->group(model);
}

}  // namespace

std::optional<int> parse_command_line(int argc, char** argv, Settings& settings) {
  CLI::App app("Selects the hyperparameters of a linear model by bilevel optimization.", "tune");
  describe_command_line(app, settings);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : bad_input;
  }
  return std::nullopt;
}

}  // namespace tune

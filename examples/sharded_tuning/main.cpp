// Tunes ridge penalties on rows that are spread over MPI ranks:  mpirun -n 4 sharded_tuning

#include <CLI/CLI.hpp>
#include <bilevel/bilevel.hpp>
#include <bilevel/ext/mpi.hpp>
#include <iomanip>
#include <iostream>

#include "examples/sharded_tuning/losses.hpp"

int main(int argc, char** argv) {
  using sharded::Vector;
  CLI::App app("Tunes the ridge penalties of a logistic regression whose rows are sharded");
  bilevel::Index rows = 2000, features = 40;
  double tolerance = 1e-6;
  app.add_option("--rows", rows, "Training rows, and as many for validation")
      ->check(CLI::PositiveNumber);
  app.add_option("--features", features)->check(CLI::PositiveNumber);
  app.add_option("--tolerance", tolerance)->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);

  const bilevel::mpi::Environment environment;
  bilevel::mpi::Team team;

  // Each rank makes only its own rows. The penalty is shared out, so that the sum counts it once.
  const auto [first, count] = team.share_of(rows);
  const auto total = static_cast<double>(rows);
  const auto training = team.sum(
      sharded::Loss{sharded::generate_rows(first, count, features), total, 1.0 / team.size()});
  const auto validation =
      team.sum(sharded::Loss{sharded::generate_rows(rows + first, count, features), total, 0});

  const Vector ones = Vector::Ones(sharded::kGroups);
  const auto problem =
      bilevel::Problem(validation, training).with_x_set(bilevel::Box(-10 * ones, 2 * ones));
  const auto result = team.run([&] {
    return bilevel::solve(problem, -4 * ones, Vector::Zero(features), {.tolerance = tolerance});
  });

  if (team.rank() == 0) {
    std::cout << result.summary() << std::setprecision(12)
              << "\nlog penalties: " << result.x.transpose()
              << "\nvalidation loss: " << result.upper_value << "\nseconds: " << result.seconds
              << '\n';
  }
  return result.converged() ? 0 : 1;
}

// How soon minibatches reach the validation loss of a full-batch run on weighted regression.
// Each side has the fastest settings that a random search found on another seed.
#include <bilevel/gaffa/adam_rule.hpp>
#include <bilevel/gaffa/bic_gaffa.hpp>
#include <cstdio>
#include <ctime>

#include "weighted_regression.hpp"

namespace {

using namespace weighted_regression;  // NOLINT(google-build-using-namespace)

constexpr Index full_iterations = 60;
constexpr Index minibatch_iterations = 300;

struct Arrival {
  Index iterations = 0;
  double seconds = 0;  // infinite if the run never got there
};

template <class Problem>
auto make_solver(Problem problem, double x_rate, double y_rate, double penalty, Index iterations) {
  return bilevel::BicGaffa(
      std::move(problem), {},
      bilevel::AdamRule<>(
          {.x_rate = x_rate,
           .y_rate = y_rate,
           .theta_rate = y_rate,
           .gamma1 = 100,
           .moments = {.beta1 = 0.5},
           .decay = bilevel::LinearDecay{.from = iterations / 6, .to = iterations}}),
      bilevel::PowerPenalty{.first = penalty, .power = 0});
}

template <class Solver>
void start(Solver& solver, const Data& data) {
  solver.start(Vector::Constant(data.corrupt.size(), 0.5),
               Vector::Zero(data.train.features.rows()));
}

template <class Solver>
double final_loss(Solver solver, const Data& data, Index iterations) {
  start(solver, data);
  for (Index k = 0; k < iterations; ++k) solver.step();
  return data.refit_loss(solver.x());
}

// The exact refit after each iteration is not timed.
template <class Solver>
Arrival reach(Solver solver, const Data& data, Index iterations, double target) {
  Arrival arrival;
  while (arrival.iterations < iterations) {
    const std::clock_t before = std::clock();
    if (arrival.iterations++ == 0) start(solver, data);
    solver.step();
    arrival.seconds += double(std::clock() - before) / CLOCKS_PER_SEC;
    if (data.refit_loss(solver.x()) <= target) return arrival;
  }
  return {iterations, bilevel::infinity<double>};
}

void compare(Index rows, std::uint64_t seed) {
  const Data data({.rows = rows, .validation_rows = rows / 20, .seed = seed});
  const auto full = make_solver(full_problem(data), 0.2, 0.12, 0.1, full_iterations);
  const auto batched =
      make_solver(minibatch_problem(data, 30, 10), 0.3, 0.04, 0.3, minibatch_iterations);
  const double reference = final_loss(full, data, full_iterations);
  const Arrival slow = reach(full, data, full_iterations, 1.02 * reference);
  const Arrival fast = reach(batched, data, minibatch_iterations, 1.02 * reference);
  std::printf("| %lld | %d | %.4f | %.4f | %.4f | %.1f (%lld) | %.1f (%lld) | %.1f |\n",
              static_cast<long long>(rows), int(seed), data.refit_loss(Vector::Constant(rows, 0.5)),
              reference, final_loss(batched, data, minibatch_iterations), 1e3 * slow.seconds,
              static_cast<long long>(slow.iterations), 1e3 * fast.seconds,
              static_cast<long long>(fast.iterations), slow.seconds / fast.seconds);
}

}  // namespace

int main() {
  std::puts(
      "| Rows | Seed | Loss at the start | Final, full | Final, minibatch | Full, ms (iterations) "
      "| Minibatch, ms (iterations) | Times sooner |\n"
      "| --- | --- | --- | --- | --- | --- | --- | --- |");
  compare(20'000, 0);
  for (std::uint64_t seed = 0; seed < 5; ++seed) compare(200'000, seed);
}

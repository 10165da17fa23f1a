#include "benchmarks/suite/trial.hpp"

#include "bilevel/solve.hpp"

namespace suite {

bilevel::Result<double> solve(const Instance& instance, const Settings& settings) {
  return bilevel::solve(instance.problem, instance.x0, instance.y0,
                        {.tolerance = settings.tolerance, .starts = settings.starts, .threads = 1});
}

}  // namespace suite

// iP-DCA on the jointly convex BOLIB problems, the worth of its accelerations, its scaling, and
// its time through each interface.

#include <sys/resource.h>

#include <algorithm>
#include <cstdio>
#include <functional>
#include <vector>

#include "benchmarks/bolib/bolib.hpp"
#include "benchmarks/ip_dca/interfaces.hpp"
#include "benchmarks/ip_dca/problems.hpp"
#include "benchmarks/suite/kkt_peer.hpp"
#include "benchmarks/suite/trial.hpp"
#include "bilevel/dca/ip_dca.hpp"
#include "examples/synthetic.hpp"

namespace ip_dca_benchmark {
namespace {

using bilevel::Inexactness, bilevel::IpDca;
using Options = bilevel::IpDcaOptions<double>;

double peak_megabytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

void scaling() {
  std::puts(
      "Synthetic problem, h(x) = x, convexified\n      n  start    status     error  inner        "
      "ms  "
      "peak MB");
  for (const Index n : {100, 1000, 10'000, 100'000}) {
    for (const bool random_start : {false, true}) {
      bilevel::Random random(1);
      const Vector x0 = random_start ? random.normal_vector(n) : Vector::Zero(n);
      const Vector y0 = random_start ? random.normal_vector(2 * n) : Vector::Ones(2 * n);
      const double start = cpu_milliseconds();
      IpDca solver(synthetic::problem(false), {.convexification = 1});
      const auto result = solver.solve(x0, y0);
      std::printf("%7td  %-7s  %-9s  %.0e  %5td  %8.1f  %7.1f\n", n,
                  random_start ? "random" : "paper's", to_string(result.status).data(),
                  synthetic::relative_error(result.x), solver.inner_iterations(),
                  cpu_milliseconds() - start, peak_megabytes());
    }
  }
}

void ridge() {
  std::puts("\nRidge, a penalty for each feature\n      n  status             F        ms");
  for (const Index n : {16, 50, 160}) {
    const auto problem = tuning_problem<Ridge>(n, n, 1);
    const double start = cpu_milliseconds();
    const auto result = IpDca(problem).solve(Vector::Ones(n), Vector::Zero(n));
    std::printf("%7td  %-9s  %9.4f  %8.1f\n", n, to_string(result.status).data(),
                result.upper_value, cpu_milliseconds() - start);
  }
}

void bolib_row(const char* name, const std::function<suite::Trial(const suite::Instance&)>& run) {
  int solved = 0;
  int wrong = 0;
  std::vector<double> seconds;
  for (const std::string_view problem : jointly_convex) {
    const suite::Trial trial = run(suite::bolib(problem));
    solved += trial.solved() ? 1 : 0;
    wrong += trial.falsely_converged() ? 1 : 0;
    seconds.push_back(trial.seconds);
  }
  std::ranges::sort(seconds);
  std::printf("%-34s %6d %6d %10.3f\n", name, solved, wrong, 1e3 * seconds[seconds.size() / 2]);
}

void bolib() {
  std::printf("\n%-34s solved  wrong  median ms\n", "39 BOLIB problems");
  const auto ours = [](const Options& options) {
    return [=](const suite::Instance& one) {
      return suite::timed_trial(one, 0.005, [&] {
        const auto result = IpDca(one.problem, options).solve(one.x0, one.y0);
        return suite::Answer{result.converged(), result.x, result.y};
      });
    };
  };
  const auto ipopt = [](suite::KktPeer::Barrier barrier) {
    return [=](const suite::Instance& one) {
      suite::KktPeer peer(one, barrier);
      return suite::timed_trial(one, 0.005, [&] { return peer.solve(one.x0, one.y0); });
    };
  };
  bolib_row("IpDca", ours({}));
  bolib_row("  escape = false", ours({.escape = false}));
  bolib_row("  refine = false", ours({.refine = false}));
  bolib_row("KKT in Ipopt, monotone barrier", ipopt(suite::KktPeer::Barrier::Monotone));
  bolib_row("KKT in Ipopt, adaptive barrier", ipopt(suite::KktPeer::Barrier::Adaptive));
}

/// Times each variant until F, at its refit, is within 0.1% of that of a full run.
/// The penalty is fixed, so that all variants minimise the same function.
template <class Lower, class BackEnd>
void accelerations(const char* name, Index features, Index penalties) {
  struct Variant {
    const char* name;
    Inexactness inexactness;
    bool extrapolate;
    double milliseconds = 0;
    Index iterations = 0, inner = 0, reached = 0;
  };
  std::array<Variant, 4> variants{{{"exact, plain", Inexactness::Exact, false},
                                   {"inexact, plain", Inexactness::StepLength, false},
                                   {"exact, extrapolated", Inexactness::Exact, true},
                                   {"inexact, extrapolated", Inexactness::StepLength, true}}};
  for (std::uint64_t seed = 0; seed < 3; ++seed) {
    const auto problem = tuning_problem<Lower>(features, penalties, seed);
    const Vector x0 = Vector::Ones(penalties);
    const Vector y0 = Vector::Zero(features);
    Options options{
        .max_iterations = 10'000, .penalty = 3, .penalty_growth = 1, .epsilon = 0, .refine = false};
    const double goal =
        1.001 * IpDca(problem, options, BackEnd(), BackEnd()).solve(x0, y0).upper_value;
    for (Variant& variant : variants) {
      options.inexactness = variant.inexactness;
      options.extrapolate = variant.extrapolate;
      const double start = cpu_milliseconds();
      IpDca solver(problem, options, BackEnd(), BackEnd());
      solver.start(x0, y0);
      bool reached = false;
      while (!reached && solver.step()) {
        reached = problem.upper_value(solver.lower_x(), solver.lower().point) <= goal;
      }
      variant.milliseconds += cpu_milliseconds() - start;
      variant.iterations += solver.iterations();
      variant.inner += solver.inner_iterations();
      variant.reached += reached ? 1 : 0;
    }
  }
  std::printf("\n%-34s reached  iterations     inner        ms  speed-up\n", name);
  for (const Variant& v : variants) {
    std::printf("%-34s %5td/3 %11td %9td %9.1f %9.1f\n", v.name, v.reached, v.iterations, v.inner,
                v.milliseconds, variants[0].milliseconds / v.milliseconds);
  }
}

}  // namespace
}  // namespace ip_dca_benchmark

int main() {
  using namespace ip_dca_benchmark;  // NOLINT(google-build-using-namespace)
  scaling();
  bolib();
  accelerations<Lasso, bilevel::Bundle<double>>("Lasso, 10 features (Bundle)", 10, 1);
  accelerations<Ridge, bilevel::FirstOrder<double>>("Ridge, 5 penalties (FirstOrder)", 5, 5);
  ridge();
  interfaces();
}

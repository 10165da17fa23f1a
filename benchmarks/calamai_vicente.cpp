// bilevel::solve beside the KKT reformulation in Ipopt, on larger problems with known solutions.

#include "benchmarks/suite/calamai_vicente.hpp"

#include <CLI/CLI.hpp>
#include <cstdio>
#include <vector>

#include "benchmarks/suite/kkt_peer.hpp"
#include "benchmarks/suite/trial.hpp"

int main(int argc, char** argv) {
  CLI::App app(
      "bilevel::solve beside KKT with Scholtes relaxation in Ipopt, on generated problems");
  std::vector<int> sizes{10, 100, 1000}, seeds{1, 2};
  double peer_seconds = 60;
  app.add_option("--sizes", sizes, "Variables a level")->check(CLI::Range(1, 2000));
  app.add_option("--seeds", seeds, "Seeds of the problems");
  app.add_option("--peer-seconds", peer_seconds, "Ipopt's limit on each problem; 0 leaves it out");
  CLI11_PARSE(app, argc, argv);

  std::printf("%5s %5s %-8s %10s %9s %14s %14s %10s\n", "size", "seed", "method", "converged",
              "feasible", "F", "global F", "seconds");
  bool honest = true;
  for (const int size : sizes) {
    for (const int seed : seeds) {
      const suite::Instance instance = suite::calamai_vicente(size, seed);
      const auto print = [&](const char* method, const suite::Trial& trial) {
        std::printf("%5d %5d %-8s %10s %9s %14.6f %14.6f %10.4f\n", size, seed, method,
                    trial.converged ? "yes" : "no", trial.verdict.feasible() ? "yes" : "no",
                    trial.verdict.upper_value, instance.best, trial.seconds);
        std::fflush(stdout);
      };
      const suite::Trial ours = suite::trial(instance, {}, 0.1);
      print("bilevel", ours);
      honest = honest && !ours.falsely_converged();
      if (peer_seconds <= 0) continue;
      suite::KktPeer peer(instance, suite::KktPeer::Barrier::Adaptive);
      print("Ipopt", suite::timed_trial(instance, 0.1, [&] {
              return peer.solve(instance.x0, instance.y0, peer_seconds);
            }));
    }
  }
  return honest ? 0 : 1;
}

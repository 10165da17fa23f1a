// bilevel::solve beside the KKT reformulation in Ipopt, on the 75 BOLIB problems.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <fstream>
#include <functional>
#include <string>
#include <vector>

#include "benchmarks/bolib/bolib.hpp"
#include "benchmarks/suite/kkt_peer.hpp"
#include "benchmarks/suite/rescale.hpp"
#include "benchmarks/suite/trial.hpp"
#include "bilevel/core/random.hpp"

namespace {

using suite::Instance;
using suite::Trial;
using Barrier = suite::KktPeer::Barrier;

constexpr double kLeastSeconds = 0.01;

struct Method {
  std::string name;
  std::function<Trial(const Instance&)> run;
};

Method ours(const std::string& name, const suite::Settings& settings) {
  return {name, [=](const Instance& one) { return suite::trial(one, settings, kLeastSeconds); }};
}

/// The best converged run: from the given start, then from random points around it.
suite::Answer best_of(suite::KktPeer& peer, const Instance& instance, int starts) {
  bilevel::Random random;
  const auto around = [&](const suite::Vector& v) -> suite::Vector {
    return v.array() + 3 * (1 + v.array().abs()) * random.normal_vector(v.size()).array();
  };
  const auto value = [&](const suite::Answer& answer) {
    return answer.converged ? instance.problem.upper_value(answer.x, answer.y)
                            : bilevel::infinity<double>;
  };
  suite::Answer best = peer.solve(instance.x0, instance.y0);
  for (int start = 1; start < starts; ++start) {
    const suite::Vector x0 = around(instance.x0), y0 = around(instance.y0);
    if (const auto answer = peer.solve(x0, y0); value(answer) < value(best)) best = answer;
  }
  return best;
}

Method ipopt(const std::string& name, Barrier barrier, int starts) {
  return {name, [=](const Instance& one) {
            suite::KktPeer peer(one, barrier);
            return suite::timed_trial(one, kLeastSeconds,
                                      [&] { return best_of(peer, one, starts); });
          }};
}

/// Prints one line for the method, and a CSV row for each problem. Returns the false convergences.
int report(const Method& method, const std::string& variables, const std::vector<Instance>& all,
           bool list_misses, std::ostream& csv) {
  int solved = 0, exact = 0, wrong = 0;
  std::vector<double> times;
  std::string misses;
  for (const Instance& instance : all) {
    const Trial trial = method.run(instance);
    const double error = std::abs(trial.verdict.upper_gap);
    solved += static_cast<int>(trial.solved());
    exact += static_cast<int>(trial.solved() && error * (1 + std::abs(instance.best)) <= 1e-6);
    wrong += static_cast<int>(trial.falsely_converged());
    times.push_back(1e3 * trial.seconds);
    if (!trial.solved()) {
      const char* why = trial.falsely_converged() ? "FALSE" : trial.converged ? "local" : "stopped";
      misses += "    " + instance.name + " (" + why + ")\n";
    }
    csv << method.name << ',' << variables << ',' << instance.name << ',' << trial.solved() << ','
        << trial.seconds << '\n';
  }
  std::sort(times.begin(), times.end());
  std::printf("%-28s %-10s %6d %8d %6d %10.3f %10.1f\n%s", method.name.c_str(), variables.c_str(),
              solved, exact, wrong, times[times.size() / 2], times.back(),
              list_misses ? misses.c_str() : "");
  std::fflush(stdout);
  return wrong;
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app("bilevel::solve beside KKT with Scholtes relaxation in Ipopt, on BOLIB");
  std::string csv_path;
  bool no_peer = false, list_misses = false;
  int rescalings = 3;
  app.add_option("--csv", csv_path, "Write each problem's outcome, for performance_profile.py");
  app.add_option("--rescalings", rescalings, "Seeds of shifted and scaled variables");
  app.add_flag("--no-peer", no_peer, "Leave out Ipopt");
  app.add_flag("--misses", list_misses, "List the problems that were not solved");
  CLI11_PARSE(app, argc, argv);
  std::ofstream csv;
  if (!csv_path.empty()) {
    csv.open(csv_path);
    if (!csv) return app.exit(CLI::ValidationError("--csv", "cannot write " + csv_path));
  }

  csv << "method,variables,problem,solved,seconds\n";
  std::printf("%-28s %-10s %6s %8s %6s %10s %10s\n", "method", "variables", "solved", "to 1e-6",
              "false", "median ms", "worst ms");
  int wrong = 0;
  for (int seed = 0; seed <= rescalings; ++seed) {
    std::vector<Instance> all = suite::bolib();
    for (std::size_t i = 0; seed > 0 && i < all.size(); ++i) {
      all[i] = suite::shifted_and_scaled(all[i], all.size() * seed + i);
    }
    const std::string variables = seed == 0 ? "published" : "scaled " + std::to_string(seed);
    const auto run = [&](const Method& method) {
      return report(method, variables, all, list_misses, csv);
    };
    wrong += run(ours("bilevel", {}));
    wrong += run(ours("bilevel 32 starts", {.starts = 32}));
    if (seed == 0) wrong += run(ours("bilevel tolerance 1e-8", {.tolerance = 1e-8}));
    if (no_peer) continue;
    run(ipopt("Ipopt", Barrier::Monotone, 1));
    if (seed > 0) continue;
    run(ipopt("Ipopt adaptive barrier", Barrier::Adaptive, 1));
    run(ipopt("Ipopt 10 starts", Barrier::Monotone, 10));
  }
  return wrong == 0 ? 0 : 1;
}

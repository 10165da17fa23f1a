// bilevel::solve on generated problems with LP and QP followers. With --write, it also saves each
// one's KKT model for peer.py.

#include <CLI/CLI.hpp>
#include <cstdio>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <functional>

#include "benchmarks/followers/families.hpp"
#include "bilevel/solve.hpp"

namespace {

using namespace followers;

/// In the LP file format, with a set of type 1 for each pair. The objective must be linear.
void write_model(const bilevel::detail::LinearKkt<double>& kkt, std::ostream& out) {
  using bilevel::detail::for_row;
  out.precision(17);
  const auto term = [&](double value, const char* name, Index k) {
    out << (value < 0 ? " - " : " + ") << std::abs(value) << ' ' << name << k << '\n';
  };
  out << "Minimize\n";
  term(kkt.constant, "one", 0);
  for (Index j = 0; j < kkt.size(); ++j) term(kkt.cost[j], "v", j);
  out << "Subject To\n";
  for (Index i = 0; i < kkt.rows.rows(); ++i) {
    for_row(kkt.rows, i, [&](Index j, double value) { term(value, "v", j); });
    out << " - v" << kkt.size() + i << " = 0\n";
  }
  Index count = 0;
  for (const auto& pair : kkt.pairs) {
    for (const auto& gap : {pair.slack, pair.multiplier}) {
      term(gap.sign, "v", gap.variable);
      out << " - gap" << count++ << " = " << gap.sign * gap.bound << '\n';
    }
  }
  out << "Bounds\n one0 = 1\n";
  for (Index k = 0; k < kkt.lower.size(); ++k)
    out << ' ' << kkt.lower[k] << " <= v" << k << " <= " << kkt.upper[k] << '\n';
  out << "SOS\n";
  for (Index k = 0; k < count; k += 2)
    out << " pair" << k << ": S1:: gap" << k << ":1 gap" << k + 1 << ":2\n";
  out << "End\n";
}

template <class Problem>
bool run(const Instance& p, const Problem& problem, int seed, const std::filesystem::path& folder) {
  const Vec x0 = p.start.head(p.nx), y0 = p.start.tail(p.ny);
  const std::clock_t start = std::clock();
  const auto result = bilevel::solve(problem, x0, y0);
  const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  std::printf("%-22s %5d %-12s %14.4f %7s %9.4f\n", p.name.c_str(), seed,
              std::string(to_string(result.status)).c_str(), result.upper_value,
              std::isfinite(result.lower_bound) ? "yes" : "no", seconds);
  std::fflush(stdout);
  if (!folder.empty()) {
    const bilevel::detail::ProblemRunner<Problem> runner(problem, x0, y0, Vec());
    const auto model = bilevel::detail::ModelReader<double>(runner.oracle()).read().value();
    std::ofstream file(folder / bilevel::detail::text(p.name, " seed ", seed, ".lp"));
    write_model(bilevel::detail::LinearKkt<double>(model), file);
  }
  return result.converged();
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app("bilevel::solve on generated problems with LP and QP followers");
  std::vector<int> seeds{1};
  std::string folder;
  app.add_option("--seeds", seeds, "Seeds of the problems")->check(CLI::NonNegativeNumber);
  app.add_option("--write", folder, "A folder for the KKT models")->check(CLI::ExistingDirectory);
  CLI11_PARSE(app, argc, argv);

  std::printf("%-22s %5s %-12s %14s %7s %9s\n", "problem", "seed", "status", "F", "proved",
              "seconds");
  bool converged = true;
  for (const int seed : seeds) {
    const auto s = static_cast<std::uint64_t>(seed);
    for (const Instance& p :
         {linear(10, 10, 10, s), linear(25, 25, 25, s), linear(50, 50, 50, s),
          linear(100, 100, 100, s), linear(300, 300, 300, s), quadratic(20, 20, 20, s, false),
          quadratic(50, 50, 50, s, false), pricing(5, 5, s), pricing(8, 10, s), pricing(10, 15, s),
          market(12, 2, s), market(40, 4, s), market(120, 6, s)}) {
      const auto upper = Instance::objective(p.F);
      converged &= p.priced() ? run(p, p.problem(bilevel::uses_multipliers(upper), std::identity()),
                                    seed, folder)
                              : run(p, p.problem(upper, std::identity()), seed, folder);
    }
  }
  return converged ? 0 : 1;
}

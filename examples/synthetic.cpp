// The paper's synthetic problem, and its study of gamma1. Usage: synthetic [n]
#include "examples/synthetic.hpp"

#include <bilevel/gaffa/bic_gaffa.hpp>
#include <bilevel/gaffa/fixed_step.hpp>
#include <charconv>
#include <cstdio>
#include <string_view>

namespace {

using bilevel::Index;
using Vector = bilevel::Vector<double>;

/// The paper's fixed steps from the paper's start: the iterations to a relative error of 1e-2, or
/// -1.
Index fixed_step_iterations(Index n, bool cubic, double gamma1) {
  const double eta = (cubic ? 10.0 : 20.0) / static_cast<double>(n);
  bilevel::BicGaffa solver(
      synthetic::problem(cubic), {},
      bilevel::FixedStep{
          .alpha = eta / 10, .eta = eta, .gamma1 = gamma1, .gamma2 = 0.1, .z_alpha = 5e-4},
      bilevel::PowerPenalty{.cap = 10});
  solver.start(Vector::Zero(n), Vector::Zero(2 * n), Vector::Constant(1, -1));
  while (synthetic::relative_error(solver.x()) > 1e-2) {
    if (!solver.step() || solver.state().iteration > 300 * n) return -1;
  }
  return solver.state().iteration;
}

}  // namespace

int main(int argc, char** argv) {
  Index n = 1000;
  if (argc > 1) {
    const std::string_view text = argv[1];
    const char* end = text.data() + text.size();
    if (argc > 2 || std::from_chars(text.data(), end, n).ptr != end || n < 1 || n > 10'000'000) {
      std::fputs("usage: synthetic [n], with n a whole number from 1 to 10000000\n", stderr);
      return 2;
    }
  }

  bool solved = true;
  for (const bool cubic : {false, true}) {
    bilevel::Random random(1);
    const Vector x0 = random.normal_vector(n);
    const Vector y0 = random.normal_vector(2 * n);
    const auto result = bilevel::BicGaffa(synthetic::problem(cubic)).solve(x0, y0);
    std::printf("n = %td, h(x) = %s, no tuning\n  %s\n  relative error in x: %.1e\n", n,
                cubic ? "x^3" : "x", result.summary().c_str(), synthetic::relative_error(result.x));
    solved = solved && result.converged();
  }

  std::puts("\nThe paper's fixed steps at n = 100: iterations to a relative error of 1e-2");
  std::puts("  gamma1   h(x) = x   h(x) = x^3");
  for (const double gamma1 : {1, 3, 5, 7, 10}) {
    std::printf("  %6g %10td %12td\n", gamma1, fixed_step_iterations(100, false, gamma1),
                fixed_step_iterations(100, true, gamma1));
  }
  return solved ? 0 : 1;
}

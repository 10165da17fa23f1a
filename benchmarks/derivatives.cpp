// The synthetic problem with hand-written, forward-mode and reverse-mode derivatives.

#include <cstdio>
#include <ctime>

#include "bilevel/ext/cppad.hpp"
#include "bilevel/solve.hpp"
#include "examples/synthetic.hpp"

namespace {

using bilevel::Index;
using bilevel::Vector;

constexpr auto kUpper = []<class T>(const Vector<T>& x, const Vector<T>& y) -> T {
  const Index n = x.size();
  return ((y.head(n).array() - 2) * (x.array() - 1) + (y.tail(n).array() + 3).square()).sum();
};
constexpr auto kLower = []<class T>(const Vector<T>& x, const Vector<T>& y) -> T {
  const Index n = x.size();
  return y.head(n).dot(0.5 * y.head(n) - x) + y.tail(n).sum();
};
constexpr auto kBalance = []<class T>(const Vector<T>& x, const Vector<T>& y, Vector<T>& out) {
  out[0] = x.sum() + y.sum();
};

/// The mean CPU time of `run`, over at least a tenth of a second.
template <class Run>
double seconds_each(const Run& run) {
  const std::clock_t start = std::clock();
  for (int runs = 1;; ++runs) {
    run();
    const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    if (seconds >= 0.1) return seconds / runs;
  }
}

/// Times one gradient of F, and a whole solve of a newly made problem, recording included.
template <class Make>
bool report(const char* mode, Index n, const Make& make) {
  bilevel::Random random(1);
  const Vector<double> x0 = random.normal_vector(n), y0 = random.normal_vector(2 * n);
  bilevel::Result<double> result;
  const double solve = seconds_each([&] { result = bilevel::solve(make(), x0, y0); });

  const auto upper = make().upper_objective();
  Vector<double> x = x0, dx(n), dy(2 * n);
  const auto hundred_gradients = [&] {
    for (int call = 0; call < 100; ++call) {
      upper.gradient(x, y0, dx, dy);
      x[0] += 1e-9 * dy[0];
    }
  };
  hundred_gradients();
  const double gradient = seconds_each(hundred_gradients) / 100;
  const double error = synthetic::relative_error(result.x);
  std::printf("%6td %-12s %12.3f %10.3f %10.1e\n", 3 * n, mode, 1e6 * gradient, 1e3 * solve, error);
  std::fflush(stdout);
  return result.converged() && error < 1e-4;
}

}  // namespace

int main() {
  using bilevel::autodiff, bilevel::Problem, bilevel::reverse_autodiff;
  std::printf("%6s %-12s %12s %10s %10s\n", "x + y", "derivatives", "gradient us", "solve ms",
              "error");
  bool solved = true;
  for (const Index n : {1, 10, 30, 100, 1000, 10000}) {
    solved &= report("hand-written", n, [] { return synthetic::problem(false); });
    solved &= n > 1000 || report("forward", n, [] {
                return Problem(autodiff(kUpper), autodiff(kLower))
                    .with_lower_equalities(autodiff(1, kBalance));
              });
    solved &= report("reverse", n, [] {
      return Problem(reverse_autodiff(kUpper), reverse_autodiff(kLower))
          .with_lower_equalities(reverse_autodiff(1, kBalance));
    });
  }
  return solved ? 0 : 1;
}

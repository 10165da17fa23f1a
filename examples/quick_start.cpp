// The leader picks x near 3 and wants y near 2. The follower moves y towards x, but not past 1.
#include <bilevel/bilevel.hpp>
#include <iostream>

using bilevel::Vector;

int main() {
  const auto F = bilevel::autodiff([]<class T>(const Vector<T>& x, const Vector<T>& y) -> T {
    return (x[0] - 3.0) * (x[0] - 3.0) + (y[0] - 2.0) * (y[0] - 2.0);
  });
  const auto f = bilevel::autodiff([]<class T>(const Vector<T>& x, const Vector<T>& y) -> T {
    return (y[0] - x[0]) * (y[0] - x[0]);
  });
  const auto g =
      bilevel::autodiff(1, []<class T>(const Vector<T>&, const Vector<T>& y, Vector<T>& out) {
        out[0] = y[0] - 1.0;  // at most 0
      });
  const auto problem = bilevel::Problem(F, f).with_lower_inequalities(g);

  const auto result = bilevel::solve(problem, Vector<double>::Zero(1), Vector<double>::Zero(1));
  std::cout << result.report() << "x = " << result.x[0] << ", y = " << result.y[0] << '\n';
  return result.converged() ? 0 : 1;
}

// A bilevel program whose lower level is a soft threshold, y = sign(x) max{|x| - 1, 0}:
//
//     min (x - 2)^2 + (y - 5)^2,  where y solves  min (y - x)^2 / 2 + |y|.
//
// The solution is x = 4, y = 3.

#include <bilevel/bilevel.hpp>
#include <iostream>

using bilevel::Vector;

int main() {
  const auto upper = bilevel::autodiff([]<class T>(const Vector<T>& x, const Vector<T>& y) -> T {
    return (x[0] - 2.0) * (x[0] - 2.0) + (y[0] - 5.0) * (y[0] - 5.0);
  });
  const auto lower = bilevel::autodiff([]<class T>(const Vector<T>& x, const Vector<T>& y) -> T {
    return (y[0] - x[0]) * (y[0] - x[0]) / 2.0 + abs(y[0]);
  });
  const bilevel::Problem problem(upper, bilevel::nonsmooth(lower));

  const Vector<double> origin = Vector<double>::Zero(1);
  const auto result = bilevel::solve(problem, origin, origin);  // picks iP-DCA
  std::cout << result.report() << "x = " << result.x << ", y = " << result.y << '\n';
  return result.converged() && std::abs(result.x[0] - 4) < 1e-3 ? 0 : 1;
}

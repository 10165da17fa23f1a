// Two DC programs: a double well by DCA, and the nearest point outside a disc by iP-DCA.

#include <bilevel/bilevel.hpp>
#include <iostream>

using bilevel::autodiff;
using bilevel::Vector;

int main() {
  const auto squared_norm =
      autodiff([]<class T>(const Vector<T>& z) -> T { return z.squaredNorm(); });
  const Eigen::Vector2d start(0.1, -2);

  // min sum z^4 / 2 - |z|^2, whose minima have every entry at 1 or -1.
  const auto quartic =
      autodiff([]<class T>(const Vector<T>& z) -> T { return z.cwiseAbs2().squaredNorm() / 2.0; });
  const auto well = bilevel::Dca(bilevel::DcProgram(quartic, squared_norm)).solve(start);
  std::cout << well.summary() << "\n  z = " << well.x.transpose() << '\n';

  // min |z - (0.3, 0.4)|^2 subject to 1 - |z|^2 <= 0, solved by (0.6, 0.8).
  const auto distance = autodiff([]<class T>(const Vector<T>& z) -> T {
    return (z[0] - 0.3) * (z[0] - 0.3) + (z[1] - 0.4) * (z[1] - 0.4);
  });
  const auto one = autodiff([]<class T>(const Vector<T>& /*z*/) -> T { return T(1.0); });
  const auto program =
      bilevel::DcProgram(distance, bilevel::Absent{}).with_constraint(one, squared_norm);
  const auto outside = bilevel::IpDca(program).solve(start);
  std::cout << outside.summary() << "\n  z = " << outside.x.transpose() << '\n';

  const double error =
      (well.x - Eigen::Vector2d(1, -1)).norm() + (outside.x - Eigen::Vector2d(0.6, 0.8)).norm();
  return well.converged() && outside.converged() && error < 1e-3 ? 0 : 1;
}

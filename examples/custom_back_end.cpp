// A convex back end of one's own: projected gradient descent, plugged into iP-DCA's lower level.

#include <bilevel/bilevel.hpp>
#include <iostream>

using bilevel::ConvexStatus;
using bilevel::Vector;

/// For smooth programs without rows, whose curvature is at most 1 / step.
struct ProjectedGradient {
  double step = 1;

  void solve(const bilevel::ConvexProgram<double>& program,
             const bilevel::ConvexRequest<double>& request,
             bilevel::ConvexSolution<double>& solution) const {
    solution.status = ConvexStatus::Failed;
    if (program.rows() > 0) return;

    Vector<double>& u = solution.point;  // comes as the warm start
    Vector<double> no_rows;
    Vector<double> gradient(u.size());
    Vector<double> next(u.size());
    const double scale = request.scales == nullptr ? 1 : request.scales->objective;
    const double goal = std::max(request.tolerance * scale, request.residual);
    const bilevel::Index limit = request.max_iterations > 0 ? request.max_iterations : 10'000;

    solution.status = ConvexStatus::Inaccurate;
    for (solution.iterations = 0; solution.iterations < limit && !request.deadline.passed();
         ++solution.iterations) {
      program.gradient(u, no_rows, gradient);
      next = u - step * gradient;
      program.project(next);
      solution.residual = (next - u).norm() / step;
      u.swap(next);
      if (solution.residual <= goal) {
        solution.status = ConvexStatus::Solved;
        break;
      }
    }
    solution.multipliers.resize(0);
    solution.value = program.evaluate(u, no_rows);
  }
};
static_assert(bilevel::ConvexSolver<ProjectedGradient>);

int main() {
  // y is x clipped to [0, 1]^2, and the solution is x = (0.5, 3).
  const auto upper = bilevel::autodiff([]<class T>(const Vector<T>& x, const Vector<T>& y) -> T {
    return x[0] * x[0] + pow(x[1] - 3.0, 2) + pow(y[0] - 1.0, 2) + pow(y[1] - 2.0, 2);
  });
  const auto lower = bilevel::autodiff([]<class T>(const Vector<T>& x, const Vector<T>& y) -> T {
    return (y - x).squaredNorm() / 2.0;
  });
  const Eigen::Vector2d zero(0, 0);
  const auto problem =
      bilevel::Problem(upper, lower).with_y_set(bilevel::Box(zero, Eigen::Vector2d(1, 1)));

  const auto result = bilevel::IpDca(problem, {}, ProjectedGradient{.step = 0.5}).solve(zero, zero);
  std::cout << result.report() << "x = " << result.x.transpose() << '\n';
  return result.converged() && (result.x - Eigen::Vector2d(0.5, 3)).norm() < 1e-3 ? 0 : 1;
}

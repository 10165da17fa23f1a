// Two minimax lower levels: one with a known solution, and the tuning of a robust regression.
#include <bilevel/problem/autodiff.hpp>
#include <bilevel/sets/box.hpp>
#include <bilevel/sets/simplex.hpp>
#include <bilevel/solve.hpp>
#include <cmath>
#include <cstdio>

namespace {

using bilevel::In;
using bilevel::Index;
using bilevel::Out;
using bilevel::Vector;

/// The saddle point of y^2/2 + yz - z^2/2 - xy is y = z = x/2, so F is least at x = -2.
bool known_solution() {
  const auto F = bilevel::autodiff(
      []<class T>(const Vector<T>& x, const Vector<T>& y, const Vector<T>& z) -> T {
        return (x[0] + 3.0) * (x[0] + 3.0) + 2.0 * y[0] * y[0] + 2.0 * z[0] * z[0] + 2.0 * x[0];
      });
  const auto f = bilevel::autodiff(
      []<class T>(const Vector<T>& x, const Vector<T>& y, const Vector<T>& z) -> T {
        return 0.5 * (y[0] * y[0] - z[0] * z[0]) + y[0] * (z[0] - x[0]);
      });
  const Vector<double> zero = Vector<double>::Zero(1);
  const auto result = bilevel::solve(bilevel::MinimaxProblem(F, f), zero, zero, zero);
  std::printf("Known solution (-2, -1, -1)\n  %s\n  x = %.6f, y = %.6f, z = %.6f\n\n",
              result.summary().c_str(), result.x[0], result.y[0], result.z[0]);
  return result.converged() && std::abs(result.x[0] + 2) < 1e-6;
}

struct Rows {
  Eigen::MatrixXd features;
  Eigen::VectorXd response;

  [[nodiscard]] Eigen::VectorXd residuals(In w) const { return features.lazyProduct(w) - response; }
};

Rows draw_rows(Index count, const Eigen::VectorXd& truth, bilevel::Random& random) {
  Rows rows{random.normal_vector(count * truth.size()).reshaped(count, truth.size()), {}};
  rows.response = rows.features.lazyProduct(truth) + random.normal_vector(count);
  return rows;
}

/// Half the mean squared residual of the model w.
struct ValidationLoss {
  Rows rows;

  double operator()(In /*x*/, In w, In /*p*/) const {
    return rows.residuals(w).array().square().mean() / 2;
  }
  void gradient(In /*x*/, In w, In /*p*/, Out dx, Out dw, Out dp) const {
    dx.setZero();
    dw = rows.features.transpose().lazyProduct(rows.residuals(w)) /
         static_cast<double>(rows.response.size());
    dp.setZero();
  }
};

/// Ridge regression with the penalty exp(x), against an adversary who weights the rows by p and
/// pays a chi-squared price for leaving equal weights.
struct WorstCaseLoss {
  Rows rows;
  double price;

  double operator()(In x, In w, In p) const {
    return (p.dot(rows.residuals(w).cwiseAbs2()) + std::exp(x[0]) * w.squaredNorm() -
            price * p.squaredNorm()) /
           2;
  }
  void gradient(In x, In w, In p, Out dx, Out dw, Out dp) const {
    const Eigen::VectorXd residuals = rows.residuals(w);
    dx[0] = std::exp(x[0]) * w.squaredNorm() / 2;
    dp = p.cwiseProduct(residuals);
    dw = rows.features.transpose().lazyProduct(dp) + std::exp(x[0]) * w;
    dp = residuals.cwiseAbs2() / 2 - price * p;
  }
};

bool robust_regression() {
  constexpr Index training_rows = 40;
  constexpr Index features = 20;
  bilevel::Random random(7);
  const Eigen::VectorXd truth = 0.3 * random.normal_vector(features);
  const WorstCaseLoss training{draw_rows(training_rows, truth, random), 0.5 * training_rows};
  const ValidationLoss validation{draw_rows(200, truth, random)};

  const auto with_penalty_between = [&](double least, double most) {
    const auto log_of = [](double penalty) {
      return Eigen::VectorXd::Constant(1, std::log(penalty));
    };
    const auto problem = bilevel::MinimaxProblem(validation, training)
                             .with_x_set(bilevel::Box(log_of(least), log_of(most)))
                             .with_z_set(bilevel::Simplex(1.0));
    return bilevel::solve(problem, log_of(0.01), Eigen::VectorXd::Zero(features),
                          Eigen::VectorXd::Zero(training_rows));
  };
  const auto untuned = with_penalty_between(0.01, 0.01);
  const auto tuned = with_penalty_between(1e-4, 1e2);
  std::printf("Robust regression\n  %s\n", tuned.summary().c_str());
  for (const auto* result : {&untuned, &tuned}) {
    std::printf("  penalty %.4f: validation loss %.4f, largest row weight %.3f\n",
                std::exp(result->x[0]), result->upper_value, result->z.maxCoeff());
  }
  return tuned.converged() && tuned.upper_value < untuned.upper_value;
}

}  // namespace

int main() { return known_solution() && robust_regression() ? 0 : 1; }

#pragma once

#include <algorithm>
#include <cmath>

#include "bilevel/convex/solver.hpp"
#include "bilevel/dca/bilevel_subproblem.hpp"
#include "bilevel/lower/value_function.hpp"
#include "bilevel/models/svm/hinge_newton.hpp"
#include "bilevel/models/svm/problem.hpp"

namespace bilevel {

/// The structured back end for iP-DCA's subproblem on `svm_problem`.
///
/// beta max{c, 0} is the largest s c for s in [0, beta], and for a fixed s the subproblem is a
/// HingeProgram. With epsilon = 0, c is never negative and s is beta. Otherwise s is the root of c.
template <Real T = double>
class SvmSubproblemSolver {
 public:
  static constexpr bool proves_optimality = true;

  using Subproblem = BilevelSubproblem<SvmProblem<T>>;

  /// The data must outlive the solver. 0 threads means all that OpenMP offers.
  explicit SvmSubproblemSolver(const SvmFolds<T>& data, int threads = 1)
      : data_(&data),
        n_(data.features()),
        folds_(data.folds()),
        threads_(threads),
        newton_(data.store(), data.splits(), detail::HingeMode::Search) {
    newton_.program().ridge = data.ridge();
  }

  void solve(const Subproblem& program, const ConvexRequest<T>& request,
             ConvexSolution<T>& solution) {
    detail::require(program.beta() > 0 && program.convexification() == 0,
                    "SvmSubproblemSolver needs a positive penalty and no convexification");
    to_columns(solution.point, newton_.point());
    solution.iterations = 0;
    if (program.epsilon() == 0) {
      solve_weighted(program, program.beta(), request, solution);
    } else {
      find_multiplier(program, request, solution);
    }
  }

 private:
  /// From z = (mu, bounds, y) to a HingeProgram's matrix, which has no mu.
  void to_columns(ConstRef<T> z, Matrix<T>& columns) const {
    columns.leftCols(folds_) = Eigen::Map<const Matrix<T>>(z.data() + n_ + 1, n_ + 1, folds_);
    columns.col(folds_).head(n_) = z.segment(1, n_);
  }

  /// Minimises F + the proximal term + s (f - the linearisation of V), all divided by s.
  void solve_weighted(const Subproblem& program, T s, const ConvexRequest<T>& request,
                      ConvexSolution<T>& solution) {
    const Box<T>& box = program.problem().x_set();
    detail::HingeProgram<T>& hinges = newton_.program();
    work_ = -program.objective_slope() / s - program.constraint_slope();
    to_columns(work_, hinges.linear);
    to_columns(program.centre(), hinges.centre);
    to_columns(program.metric(), hinges.proximal);
    hinges.proximal *= program.rho() / s;
    // |w| <= bound implies a floor of zero, and a repeated constraint would slow Newton's method.
    hinges.floor = (box.lower().tail(n_).array() > 0).select(box.lower().tail(n_), T(-1));
    hinges.limit = box.upper().tail(n_);
    hinges.mu = {.lower = box.lower()[0],
                 .upper = box.upper()[0],
                 .slope = work_[0],
                 .proximal = program.rho() / s * program.metric()[0],
                 .centre = program.centre()[0]};
    for (Index t = 0; t < folds_; ++t) {
      hinges.validation_weights[t] = data_->validation_weight(t) / s;
    }

    // The subproblem is strongly convex, so a residual r and a gap r^2 / (2 rho) promise the same.
    detail::HingeRequest<T> inner = detail::hinge_request(request);
    inner.threads = threads_;
    if (program.rho() > 0)
      inner.gap = request.residual * request.residual / (2 * program.rho() * s);
    const bool solved = newton_.solve(inner);
    solution.status = solved ? ConvexStatus::Solved : ConvexStatus::Inaccurate;
    solution.residual = solved ? std::sqrt(2 * program.rho() * s * newton_.gap()) : infinity<T>;
    solution.iterations += newton_.steps();
    write_feasible_point(box, solution.point);
  }

  void write_feasible_point(const Box<T>& box, Vector<T>& z) {
    z[0] = newton_.mu();
    auto bounds = z.segment(1, n_);
    bounds = newton_.point().col(folds_).head(n_);
    box.project(z.head(n_ + 1));
    for (Index t = 0; t < folds_; ++t) {
      auto y = z.segment((t + 1) * (n_ + 1), n_ + 1);
      y = newton_.point().col(t);
      y.head(n_) = y.head(n_).cwiseMin(bounds).cwiseMax(-bounds);
    }
  }

  /// c + epsilon is positive and falls as s grows, about like a power of s. So this is regula falsi
  /// on log((c + epsilon) / epsilon) against log s, from the last subproblem's s.
  void find_multiplier(const Subproblem& program, ConvexRequest<T> request,
                       ConvexSolution<T>& solution) {
    constexpr int max_trials = 40;
    const T top = std::log(program.beta());
    const T bottom = top - 16;
    request.residual = 0;
    struct End {
      T at, excess;
    };
    End low{-infinity<T>, 0};
    End high{infinity<T>, 0};
    const End* last_moved = nullptr;
    T stride = T(0.25);
    log_s_ = std::clamp(log_s_, bottom, top);
    values_.resize(program.rows());
    for (int trial = 0; trial < max_trials; ++trial, stride *= 3) {
      const T s = std::exp(log_s_);
      solve_weighted(program, s, request, solution);
      program.evaluate(solution.point, values_);
      const T c = values_[values_.size() - 1];
      const T duality_gap = program.beta() * std::max(c, T(0)) - s * c;
      if (solution.status != ConvexStatus::Solved || duality_gap <= request.tolerance ||
          log_s_ == (c > 0 ? top : bottom)) {
        return;
      }
      const T excess = std::log1p(std::max(c / program.epsilon(), T(-0.99)));
      End& moved = excess > 0 ? low : high;
      if (&moved == last_moved) (excess > 0 ? high : low).excess /= 2;  // The Illinois rule.
      moved = {log_s_, excess};
      last_moved = &moved;
      const T width = high.at - low.at;
      if (width <= request.tolerance) return;
      log_s_ = width < infinity<T>
                   ? low.at + width * low.excess / (low.excess - high.excess)
                   : std::clamp(log_s_ + std::copysign(stride, excess), bottom, top);
    }
    solution.status = ConvexStatus::Inaccurate;
    solution.residual = infinity<T>;
  }

  const SvmFolds<T>* data_;
  Index n_, folds_;
  int threads_;
  detail::HingeNewton<T> newton_;
  Vector<T> work_, values_;
  T log_s_ = infinity<T>;
};

}  // namespace bilevel

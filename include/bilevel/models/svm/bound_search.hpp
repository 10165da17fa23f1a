#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <utility>

#include "bilevel/dca/ip_dca.hpp"
#include "bilevel/models/svm/search.hpp"
#include "bilevel/models/svm/subproblem_solver.hpp"

namespace bilevel::detail {

/// iP-DCA on lambda and the bounds, from the best SVM that tunes lambda alone. It remembers the
/// lowest validation error among all lower-level solutions that it meets.
template <Real T>
class BoundSearch {
 public:
  explicit BoundSearch(SvmSearch<T>& search)
      : search_(search),
        data_(search.data),
        n_(data_.features()),
        support_(data_.rows_per_feature() / model_sizes::rows_for_full_search),
        plain_(search.best) {}

  /// The bounds start at `caps` and stay below them, unless it is empty.
  Status run(T least_mu, const Vector<T>& caps, T tolerance) {
    if (is_minimal(plain_.error)) return Status::Converged;
    Vector<T> x = first_x();
    Vector<T> least = Vector<T>::Zero(n_ + 1);
    least[0] = least_mu;
    Vector<T> largest(n_ + 1);
    largest << x[0], search_.loosest;
    if (caps.size() > 0) x.tail(n_) = largest.tail(n_) = caps;
    Vector<T> y = plain_.y;
    for (Index t = 0; t < data_.folds(); ++t) {
      auto w = y.segment(t * (n_ + 1), n_);
      w = w.cwiseMin(x.tail(n_)).cwiseMax(-x.tail(n_));
    }

    IpDca solver(svm_problem(data_, Box<T>(least, largest)), options(x[0], tolerance),
                 std::ref(search_.lower), SvmSubproblemSolver<T>(data_, search_.threads));
    solver.start(x, y);
    for (bool going = true; going;) {
      going = solver.step();
      if (solver.lower().status == ConvexStatus::Solved) {
        const Vector<T>& point = solver.lower().point;
        const T error = solver.problem().upper_value(solver.lower_x(), point);
        search_.tuning.offer(solver.lower_x(), point, error);
      }
      const auto end = search_.tuning.iterated(
          {solver.violation(), solver.step_length(), solver.subproblem().beta()});
      if (end && going) return *end;
      if (is_minimal(search_.best.error)) return Status::Converged;
    }
    return solver.result().status;
  }

  /// Solves the best point again exactly, and returns the plain SVM's error. That SVM becomes the
  /// best if it is no worse.
  T finish() {
    // Bounds below the search's accuracy are zeros that it could not tell apart.
    ModelFit<T>& best = search_.best;
    Vector<T>& x = best.x;
    const T smallest = search_.accuracy * max_abs(search_.weights(best.y));
    x.tail(n_) = (x.tail(n_).array() < smallest).select(T(0), x.tail(n_));
    LowerSolution<T> solution;
    search_.lower.solve_at(x, {.tolerance = search_.exact().tolerance}, solution);
    // A bound without a multiplier restricts no fold, and must not restrict the final fit either.
    x.tail(n_) = (solution.subgradient.tail(n_).array() == 0).select(search_.loosest, x.tail(n_));
    search_.refit_best();

    // A close call is worth an exact fit of the plain SVM, while there is time.
    const T doubt = std::max(10 * search_.accuracy, search_.rough().tolerance / 10);
    const T margin = search_.tuning.deadline().passed() ? 0 : doubt;
    if (best.solved && best.error < plain_.error - margin) return plain_.error;
    ModelFit<T> bounded = std::exchange(best, plain_);
    search_.refit_best();
    const T plain_error = best.error;
    if (bounded.solved && bounded.error < plain_error) best = std::move(bounded);
    return plain_error;
  }

 private:
  /// No error is negative, so one within the tolerance of zero is the global minimum.
  [[nodiscard]] bool is_minimal(T error) const { return error <= 10 * search_.accuracy; }

  /// In these units a penalty of one weighs a row as much in validation as in all its training.
  [[nodiscard]] IpDcaOptions<T> options(T mu, T tolerance) const {
    // Refits gain little once the steps are short, so a long unit of length moves on to the next
    // penalty early. The certificate does not depend on it.
    const T length = 40 * std::hypot(T(1), plain_.y.norm());
    IpDcaOptions<T> chosen{
        .tolerance = tolerance * std::clamp(1 / (support_ * support_), T(1), T(50)),
        .max_iterations = std::numeric_limits<Index>::max(),
        .time_limit = std::max(search_.tuning.deadline().remaining(), 0.0),
        .penalty = 3,
        .penalty_growth = 2,
        .proximal_weight = T(1e-3) * length * length,
        .epsilon = 0,
        .inner_tolerance = search_.accuracy,
        .memory = 0,
        .objective_scale = T(1),
        .constraint_scale = data_.training_rows(),
        .length_scale = length,
        .relative_step = false,
        .metric = Vector<T>::Ones((data_.folds() + 1) * (n_ + 1))};
    chosen.metric[0] = T(1e-3) / (mu * mu);  // mu moves the solution far less than a bound does.
    return chosen;
  }

  /// V is flat in a bound that no fold reaches, and iP-DCA would never move it. So each bound
  /// starts where every fold reaches it, or at least one. mu may grow as the bounds take over.
  [[nodiscard]] Vector<T> first_x() const {
    Vector<T> x(n_ + 1);
    x[0] = plain_.x[0] * std::clamp(support_ * support_, T(1), T(100));
    for (Index i = 0; i < n_; ++i) {
      const auto reached = search_.weights(plain_.y).row(i).cwiseAbs();
      x[i + 1] = support_ >= 1 ? reached.minCoeff() : reached.maxCoeff();
    }
    return x;
  }

  SvmSearch<T>& search_;
  const SvmFolds<T>& data_;
  Index n_;
  /// Below one, a fold has fewer than four rows for each bound. The bounds then fit the noise of
  /// the validation rows, so the search starts closer to the plain SVM and ends sooner.
  T support_;
  ModelFit<T> plain_;
};

}  // namespace bilevel::detail

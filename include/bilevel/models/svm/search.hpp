#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <optional>
#include <utility>

#include "bilevel/dca/ip_dca.hpp"
#include "bilevel/models/svm/lower_solver.hpp"
#include "bilevel/models/svm/subproblem_solver.hpp"

namespace bilevel::detail {

/// The search for an SVM's hyperparameters: a scan of lambda alone, then iP-DCA from its best. It
/// remembers the lowest validation error among all lower-level solutions that it meets.
template <Real T>
class SvmSearch {
 public:
  /// An x, the lower level's solution there, and its validation error.
  struct Refit {
    Vector<T> x{}, y{};
    T error = infinity<T>;
    bool solved = false;
  };
  /// Hears of each iteration, with iP-DCA's violation, step and penalty. It may end the search.
  using Observer = std::function<std::optional<Status>(const Refit& best, T, T, T)>;

  SvmSearch(const SvmFolds<T>& data, T w_max, T min_rows_per_feature, T tolerance, int threads,
            const Deadline& deadline)
      : data_(&data),
        n_(data.features()),
        tunes_bounds_(4 * support() >= min_rows_per_feature),
        tolerance_(tolerance),
        accuracy_(std::min(T(1e-4), tolerance / 10)),
        threads_(threads),
        deadline_(deadline),
        lower_(data, threads),
        largest_(n_ + 1) {
    largest_.tail(n_) = (w_max * data.scale()).cwiseMin(no_bound);
  }

  Status run(const Observer& observe) {
    const std::optional<Status> interrupted = scan(observe);
    if (best_.x.size() == 0) return interrupted.value_or(Status::BackEndFailed);
    limit_bounds();
    plain_ = best_;
    return interrupted ? *interrupted : descend(observe);
  }

  /// The best point, solved again exactly. Its x is empty if the search met none.
  Refit finish() {
    if (best_.x.size() == 0) return {};
    const ConvexRequest<T> exact{.tolerance = exact_tolerance};
    // Bounds below the search's accuracy are zeros that it could not tell apart.
    Vector<T> x = best_.x;
    x.tail(n_) = (x.tail(n_).array() < accuracy_ * largest_weight(best_)).select(T(0), x.tail(n_));
    lower_.solve_at(x, exact, solution_);
    // A bound without a multiplier restricts no fold, and must not restrict the final fit either.
    x.tail(n_) =
        (solution_.subgradient.tail(n_).array() == 0).select(largest_.tail(n_), x.tail(n_));
    Refit found = refit(x, exact);
    if (found.solved && found.error < plain_.error - 10 * accuracy_) return found;
    plain_ = refit(plain_.x, exact);
    return found.solved && found.error < plain_.error ? found : plain_;
  }

  [[nodiscard]] T plain_error() const { return plain_.error; }

  /// If not, they stay at their loosest, and only lambda moves.
  [[nodiscard]] bool tunes_bounds() const { return tunes_bounds_; }

  static constexpr T exact_tolerance = T(1e-9);

 private:
  static constexpr T no_bound = T(1e8);

  /// Each fold's weights, as a column.
  [[nodiscard]] auto weights(const Refit& at) const {
    using Strided = Eigen::Map<const Matrix<T>, 0, Eigen::OuterStride<>>;
    return Strided(at.y.data(), n_, data_->folds(), Eigen::OuterStride<>(n_ + 1));
  }
  [[nodiscard]] T largest_weight(const Refit& at) const { return max_abs(weights(at)); }

  Refit refit(const Vector<T>& x, const ConvexRequest<T>& request) {
    lower_.solve_at(x, request, solution_);
    return {x, solution_.point, SvmValidationError<T>{data_}(x, solution_.point),
            solution_.status == ConvexStatus::Solved};
  }

  /// Solves the SVM with the loosest bounds, and keeps it if it is the best so far.
  Refit try_mu(T mu) {
    largest_[0] = mu;
    Refit tried = refit(largest_, {.tolerance = accuracy_, .deadline = deadline_});
    if (tried.solved && tried.error < best_.error - accuracy_ / 10) best_ = tried;
    return tried;
  }

  /// Tries powers of ten, up from a mu at which the ridge term outweighs the hinges until even the
  /// narrowest feature no longer feels it. Then it goes down for as long as the least is the best.
  /// If lambda is all there is to tune, it ends with half and quarter powers around the best.
  std::optional<Status> scan(const Observer& observe) {
    const T rows = data_->training_rows() / static_cast<T>(data_->folds());
    const T row_norm = std::sqrt(data_->ridge().cwiseInverse().sum());
    const T narrowest = 1 / data_->ridge().maxCoeff();
    const auto report = [&] { return observe(best_, 0, not_a_number<T>, 0); };
    least_mu_ = std::pow(T(10), std::floor(std::log10(1 / (rows * row_norm))));
    Vector<T> previous;
    for (T mu = least_mu_;; mu *= 10) {
      const Refit tried = try_mu(mu);
      if (const auto end = report()) return end;
      const T change = previous.size() > 0 ? max_abs(tried.y - previous) : infinity<T>;
      const bool unmoved = change <= 10 * accuracy_ * largest_weight(tried);
      const T hinges = solution_.value - SvmTrainingLoss<T>{data_}.penalty(tried.x, tried.y);
      const T slack = mu * narrowest;
      if (slack >= 1000 || (unmoved && (hinges < 1 || slack >= 1))) break;
      previous = tried.y;
    }
    while (best_.solved && best_.x[0] == least_mu_) {
      try_mu(least_mu_ /= 10);
      if (const auto end = report()) return end;
    }
    if (tunes_bounds_ || !best_.solved) return std::nullopt;
    for (const T power : {T(0.5), T(0.25)}) {
      const T centre = best_.x[0];
      for (const T signed_power : {-power, power}) {
        try_mu(centre * std::pow(T(10), signed_power));
        if (const auto end = report()) return end;
        if (best_.x[0] != centre) break;
      }
    }
    return std::nullopt;
  }

  /// Bounds far above the plain SVM's weights restrict nothing.
  void limit_bounds() {
    largest_.tail(n_) = largest_.tail(n_).cwiseMin(10 * (1 + largest_weight(best_)));
    best_.x.tail(n_) = largest_.tail(n_);
  }

  /// Below one, a fold has fewer than four rows for each bound. The bounds then fit the noise of
  /// the validation rows, so the search starts closer to the plain SVM and ends sooner.
  [[nodiscard]] T support() const {
    return data_->training_rows() / static_cast<T>(4 * data_->folds() * n_);
  }

  /// In these units a penalty of one weighs a row as much in validation as in all its training.
  [[nodiscard]] IpDcaOptions<T> dca_options(T mu) const {
    // Refits gain little once the steps are short, so a long unit of length moves on to the next
    // penalty early. The certificate does not depend on it.
    const T length = 40 * std::hypot(T(1), plain_.y.norm());
    IpDcaOptions<T> options{
        .tolerance = tolerance_ * std::clamp(1 / (support() * support()), T(1), T(50)),
        .max_iterations = std::numeric_limits<Index>::max(),
        .time_limit = std::max(deadline_.remaining(), 0.0),
        .penalty = tunes_bounds_ ? T(3) : T(300),  // A low one serves to move the bounds far.
        .penalty_growth = 2,
        .proximal_weight = T(1e-3) * length * length,
        .epsilon = 0,
        .inner_tolerance = accuracy_,
        .memory = 0,
        .objective_scale = T(1),
        .constraint_scale = data_->training_rows(),
        .length_scale = length,
        .relative_step = false,
        .metric = Vector<T>::Ones((data_->folds() + 1) * (n_ + 1))};
    options.metric[0] = T(1e-3) / (mu * mu);  // mu moves the solution far less than a bound does.
    return options;
  }

  /// V is flat in a bound that no fold reaches, and iP-DCA would never move it. So each bound
  /// starts where every fold reaches it, or at least one. mu may grow as the bounds take over.
  [[nodiscard]] Vector<T> first_x() const {
    if (!tunes_bounds_) return plain_.x;
    Vector<T> x(n_ + 1);
    x[0] = plain_.x[0] * std::clamp(support() * support(), T(1), T(100));
    for (Index i = 0; i < n_; ++i) {
      const auto reached = weights(plain_).row(i);
      x[i + 1] = support() >= 1 ? reached.cwiseAbs().minCoeff() : reached.cwiseAbs().maxCoeff();
    }
    return x;
  }

  Status descend(const Observer& observe) {
    const Vector<T> x = first_x();
    Vector<T> least = x;
    if (tunes_bounds_) least.setZero();
    least[0] = least_mu_;
    largest_[0] = x[0];
    Vector<T> y = plain_.y;
    for (Index t = 0; t < data_->folds(); ++t) {
      auto w = y.segment(t * (n_ + 1), n_);
      w = w.cwiseMin(x.tail(n_)).cwiseMax(-x.tail(n_));
    }

    IpDca solver(svm_problem(*data_, Box<T>(least, largest_)), dca_options(x[0]), std::ref(lower_),
                 SvmSubproblemSolver<T>(*data_, threads_));
    solver.start(x, y);
    for (bool going = true; going;) {
      going = solver.step();
      if (solver.lower().status == ConvexStatus::Solved) {
        const T error = solver.problem().upper_value(solver.lower_x(), solver.lower().point);
        if (error < best_.error) best_ = {solver.lower_x(), solver.lower().point, error, true};
      }
      const auto end =
          observe(best_, solver.violation(), solver.step_length(), solver.subproblem().beta());
      if (end && going) return *end;
      // No error is negative, so this one is certified as the global minimum.
      if (best_.error <= accuracy_ / 10) return Status::Converged;
    }
    return solver.result().status;
  }

  const SvmFolds<T>* data_;
  Index n_;
  bool tunes_bounds_;
  T tolerance_, accuracy_;
  int threads_;
  Deadline deadline_;
  SvmLowerSolver<T> lower_;
  LowerSolution<T> solution_;
  Vector<T> largest_;  ///< The upper end of X.
  T least_mu_ = 0;
  Refit best_, plain_;
};

}  // namespace bilevel::detail

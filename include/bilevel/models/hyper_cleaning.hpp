#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "bilevel/data/dataset.hpp"
#include "bilevel/data/folds.hpp"
#include "bilevel/data/labels.hpp"
#include "bilevel/data/used_columns.hpp"
#include "bilevel/gaffa/bic_gaffa.hpp"
#include "bilevel/models/cleaning/start.hpp"
#include "bilevel/models/cleaning/step_rule.hpp"
#include "bilevel/models/linear_model.hpp"
#include "bilevel/problem/problem.hpp"

namespace bilevel {

template <Real T = double>
struct CleaningOptions {
  /// On the objective's gradient in the log weights, relative to that at equal weights.
  T tolerance = T(1e-2);
  Index max_iterations = 200;
  double time_limit = infinity<double>;  ///< In seconds.
  /// They see the best weights so far: their logarithms as x, and their validation loss.
  Callbacks<T> callbacks{};
  Index folds = 5;  ///< This and the next three matter only without a validation set.
  bool shuffle = true;
  std::uint64_t seed = 0;
  std::vector<Split> splits{};
  int threads = 1;  ///< For the folds; 0 means all that OpenMP offers.
  /// The fraction of wrong labels, if it is known; by default it is estimated.
  std::optional<T> flip_rate{};
  /// Scales the prior on the weights. At 0, the objective is the validation loss alone.
  T prior = 1;
};

template <Real T = double>
struct CleaningModel : LinearModel<T> {
  struct Hyperparameters {
    /// One for each row: the model minimises |w|^2 / 2 + sum_i weights_i hinge_i^2 / 2.
    Vector<T> weights{};
  };

  Hyperparameters hyperparameters{};
  /// The training rows whose label the model contradicts, the lightest weight first.
  std::vector<Index> suspects{};
  T flip_rate = not_a_number<T>;  ///< The one that set the prior.
};

namespace detail {

/// One run of hyper-cleaning. It works in `Wide` whatever the data's type, since BiC-GAFFA's
/// direction is a small difference of two gradients.
template <Real T, Real Wide = double>
class Cleaner {
 public:
  Cleaner(const SparseRows<Wide>& features, const Vector<Wide>& signs, std::vector<Split> splits,
          const CleaningOptions<T>& options, const Monitor<T>& monitor)
      : options_(options),
        monitor_(monitor),
        signs_(signs),
        splits_(std::move(splits)),
        store_(features, {.standardise = false, .signs = signs}),
        program_(store_, signs, splits_, options.threads) {}

  CleaningModel<T> run() {
    if (start()) {
      search();
      refit();
    } else {
      model_.end_with(Status::NotFinite, "The features are too large or too small to square.");
    }
    model_.seconds = monitor_.seconds();
    return std::move(model_);
  }

 private:
  static constexpr Wide exact_fit = 1e-20;

  /// Finds the best common weight, and sets the prior around it.
  bool start() {
    Wide validation_rows = 0;
    for (const Split& split : splits_)
      validation_rows += static_cast<Wide>(split.validation.size());
    const Wide level =
        best_common_level(program_, store_, validation_rows, monitor_.deadline(), y_);
    if (std::isnan(level)) return false;
    x_.setConstant(program_.x_size(), level);

    // Folds of the same rows hold no evidence of the rate, so they assume a low one.
    Wide rate = options_.flip_rate.value_or(T(0.03));
    if (!options_.flip_rate && splits_.size() == 1) {
      rate = estimate_flip_rate(store_, signs_, splits_[0], level, y_);
    }
    model_.flip_rate = static_cast<T>(rate);
    program_.prior = choose_prior<Wide>(store_, program_.x_size(), options_.prior / validation_rows,
                                        rate, level);
    return true;
  }

  void search() {
    // c f is then a few hundred times F, whatever the features' scale.
    const Wide penalty = 300 / (std::exp(x_[0]) * static_cast<Wide>(x_.size()));
    BicGaffa solver(Problem(CleaningUpper<Wide>{&program_}, CleaningLower<Wide>{&program_}), {},
                    CleaningStep<Wide>(program_, penalty, options_.tolerance),
                    RulePenalty{penalty});
    solver.start(x_, y_);
    const auto& best = solver.rule().accepted();
    const auto advance = [&]() -> std::optional<Status> {
      if (const auto limit = monitor_.limit(model_.iterations)) return limit;
      if (!solver.step()) return solver.failure();
      ++model_.iterations;
      const bool stop = report(best, solver.state().penalty);
      if (best.stationarity <= options_.tolerance) return Status::Converged;
      if (solver.rule().stalled()) return Status::Stalled;
      return stop ? std::optional(Status::Stopped) : std::nullopt;
    };
    std::optional<Status> end;
    while (!end) end = advance();
    model_.end_with(*end);
    x_ = best.x;
    y_ = best.theta;
  }

  /// Tells the callbacks; true if one asks to stop.
  bool report(const typename CleaningStep<Wide>::Accepted& best, Wide penalty) {
    return monitor_.stop_requested([&] {
      shown_x_ = best.x.template cast<T>();
      shown_y_ = best.theta.template cast<T>();
      return Progress<T>{model_.iterations,
                         monitor_.seconds(),
                         static_cast<T>(program_.validation_loss(best.theta, y_)),
                         static_cast<T>(best.gap),
                         static_cast<T>(best.stationarity),
                         static_cast<T>(penalty),
                         shown_x_,
                         shown_y_};
    });
  }

  /// Solves the lower level at the weights, for the validation error and the final model.
  void refit() {
    bool solved = program_.solve_lower(x_, y_, exact_fit);
    Vector<Wide> unused(y_.size());
    const Wide validation_error = program_.validation_loss(y_, unused);
    const Vector<Wide>& weights = program_.weights(x_);
    Vector<Wide> fit = program_.part(y_, 0);
    if (splits_.size() > 1) {
      // The rows together weigh what they do in an average fold.
      WeightedSvm<Wide> svm(store_, program_.trained());
      svm.set_weights(weights.cwiseProduct(program_.share()));
      solved = svm.minimise(fit, exact_fit) && solved;
    }
    if (!solved) return model_.end_with(Status::BackEndFailed);

    const auto w = fit.head(fit.size() - 1);
    model_.coefficients = w.template cast<T>();
    model_.intercept = static_cast<T>(fit[w.size()] - store_.shift().dot(w));
    model_.validation_error = static_cast<T>(validation_error);
    model_.hyperparameters.weights = weights.template cast<T>();
    for (const Index row : program_.trained()) {
      if (store_.dot(row, fit.data()) < 0) model_.suspects.push_back(row);
    }
    std::ranges::stable_sort(model_.suspects, {}, [&](Index row) { return weights[row]; });
  }

  const CleaningOptions<T>& options_;
  const Monitor<T>& monitor_;
  const Vector<Wide>& signs_;
  std::vector<Split> splits_;
  RowStore<Wide> store_;
  CleaningProgram<Wide> program_;
  Vector<Wide> x_, y_;
  Vector<T> shown_x_, shown_y_;
  CleaningModel<T> model_;
};

template <Real T>
void check_cleaning_options(const CleaningOptions<T>& options) {
  check_limits(options);
  require_at_least("threads", options.threads, 0);
  require(options.prior >= 0 && std::isfinite(options.prior),
          "prior must be finite and not negative, but is ", options.prior);
  const T rate = options.flip_rate.value_or(0);
  require(rate >= 0 && rate <= 1, "flip_rate must be in [0, 1], but is ", rate);
}

}  // namespace detail

/// Learns a weight for each row of a linear SVM, so that rows with wrong labels count for little.
/// The weights are judged on the options' folds or splits. A row that none trains on gets weight 0.
template <FeatureMatrix Features, Real T = typename Features::Scalar>
CleaningModel<T> clean_labels(const Features& features, ConstRef<typename Features::Scalar> labels,
                              const CleaningOptions<T>& options = {}) {
  const Monitor<T> monitor(options);
  detail::check_cleaning_options(options);
  check_data(features, labels, "labels");
  const ClassLabels<T> classes = find_classes(labels);
  const Vector<double> signs = classes.encode(labels).template cast<double>();
  std::vector<Split> splits = make_stratified_splits(options, signs);
  const auto validates_on = [&](double sign) {
    return std::ranges::any_of(splits, [&](const Split& split) {
      return std::ranges::any_of(split.validation, [&](Index row) { return signs[row] == sign; });
    });
  };
  detail::require(validates_on(-1) && validates_on(1),
                  "the validation rows have only one class, but cleaning needs both");

  SparseRows<double> rows = detail::nonzero_rows<double>(features);
  const detail::UsedColumns used(rows);
  CleaningModel<T> model =
      detail::Cleaner<T>(rows, signs, std::move(splits), options, monitor).run();
  model.coefficients = used.expand(model.coefficients);
  model.classes = classes;
  return model;
}

/// The same, with the weights judged on a validation set whose labels are right.
template <FeatureMatrix Features, FeatureMatrix Validation, Real T = typename Features::Scalar>
CleaningModel<T> clean_labels(const Features& features, ConstRef<typename Features::Scalar> labels,
                              const Validation& validation_features,
                              ConstRef<typename Features::Scalar> validation_labels,
                              CleaningOptions<T> options = {}) {
  const Deadline stopwatch(infinity<double>);
  check_data(features, labels, "labels");
  check_data(validation_features, validation_labels, "validation_labels", "validation_features");
  detail::require(validation_features.cols() == features.cols(), "validation_features has ",
                  validation_features.cols(), " columns, but features has ", features.cols());
  detail::require(options.splits.empty(), "splits cannot be given beside a validation set");
  static_cast<void>(find_classes(labels).encode(validation_labels, "validation_labels"));

  options.splits = {holdout_split(features.rows(), validation_features.rows())};
  CleaningModel<T> model = clean_labels(
      stack_rows(detail::nonzero_rows<T>(features), detail::nonzero_rows<T>(validation_features)),
      stack_rows(labels, validation_labels), options);
  if (model.usable()) model.hyperparameters.weights.conservativeResize(features.rows());
  model.seconds = stopwatch.elapsed();
  return model;
}

}  // namespace bilevel

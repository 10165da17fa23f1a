#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "bilevel/gaffa/bic_gaffa.hpp"
#include "bilevel/models/cleaning/options.hpp"
#include "bilevel/models/cleaning/start.hpp"
#include "bilevel/models/cleaning/step_rule.hpp"
#include "bilevel/problem/problem.hpp"

namespace bilevel::detail {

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
    program_.prior =
        choose_prior<Wide>(store_, program_.x_size(), validation_rows, options_.prior, rate, level);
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

}  // namespace bilevel::detail

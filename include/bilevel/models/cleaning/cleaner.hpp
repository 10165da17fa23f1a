#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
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
          const CleaningOptions<T>& options, Tuning<Wide>& tuning)
      : options_(options),
        tuning_(tuning),
        best_(tuning.best()),
        signs_(signs),
        splits_(std::move(splits)),
        store_(features, {.scale = ColumnScale::Typical, .signs = signs}),
        program_(store_, signs, splits_, options.threads) {}

  CleaningModel<T> run() {
    // Beyond this range, a coefficient in the feature's own unit could overflow or vanish.
    constexpr Wide least = std::numeric_limits<T>::min() / machine_epsilon<T>;
    const auto scales = store_.scale().array();
    const bool in_range = (scales > least && scales < 1 / least).all();
    tuning_.scan("weight scan", [&] {
      return in_range ? scan_common_level(program_, tuning_) : Status::NotFinite;
    });

    // Folds of the same rows hold no evidence of the rate, so they assume a low one.
    Flips<Wide> flips{splits_.size() > 1 ? Wide(0.03) : not_a_number<Wide>};
    if (splits_.size() == 1 && options_.flip_rate != T(0)) {
      tuning_.scan("flip rate", [&] {
        flips = estimate_flips(store_, signs_, splits_[0], tuning_);
        return tuning_.interruption();
      });
    }
    if (options_.flip_rate) flips.rate = *options_.flip_rate;
    model_.flip_rate = static_cast<T>(flips.rate);

    tuning_.search("L-BFGS", [&] {
      program_.prior = choose_prior<Wide>(program_, options_.prior, flips, best_.x[0],
                                          signal_variance(program_, store_, splits_[0]));
      return descend();
    });
    tuning_.conclude(
        model_, [&] { return refit(); },
        in_range ? "" : "A feature is too large or too small to scale.");
    return std::move(model_);
  }

 private:
  static constexpr Wide exact_fit = 1e-20;

  /// The best weights are the last that lowered the objective, whose prior the error leaves out.
  Status descend() {
    const Wide level = std::min(best_.x[0], program_.prior.level + 1);
    // c f is then a few hundred times F, whatever the level.
    const Wide penalty = 300 / (std::exp(level) * static_cast<Wide>(best_.x.size()));
    BicGaffa solver(Problem(CleaningUpper<Wide>{&program_}, CleaningLower<Wide>{&program_}), {},
                    CleaningStep<Wide>(program_, penalty, options_.tolerance),
                    RulePenalty{penalty});
    solver.start(Vector<Wide>::Constant(best_.x.size(), level), best_.y);
    const auto& at = solver.rule().accepted();
    const auto keep = [&] { tuning_.keep(at.x, at.theta, validation_loss(at.theta)); };
    std::optional<Status> end = tuning_.interruption();
    while (!end && solver.step()) {
      if (tuning_.watched()) keep();
      end = tuning_.iterated({at.gap, at.stationarity, solver.state().penalty},
                             at.stationarity <= options_.tolerance);
      if (!end && solver.rule().stalled()) end = Status::Stalled;
    }
    keep();
    return end ? *end : *solver.failure();
  }

  Wide validation_loss(const Vector<Wide>& y) { return program_.validation_loss(y, gradient_); }

  /// Solves the lower level at the best weights, for the validation error and the final model.
  bool refit() {
    bool solved = program_.solve_lower(best_.x, best_.y, exact_fit);
    best_.error = validation_loss(best_.y);
    const Vector<Wide>& weights = program_.weights(best_.x);
    Vector<Wide> fit = program_.part(best_.y, 0);
    if (splits_.size() > 1) {
      // The rows together weigh what they do in an average fold.
      WeightedSvm<Wide> svm(store_, program_.trained());
      svm.set_weights(weights.cwiseProduct(program_.share()));
      solved = svm.minimise(fit, exact_fit) && solved;
    }
    if (!solved) return false;

    const Vector<Wide> w = fit.head(fit.size() - 1).cwiseQuotient(store_.scale());
    model_.scales = store_.scale().template cast<T>();
    model_.coefficients = w.template cast<T>();
    model_.intercept = static_cast<T>(fit[w.size()] - store_.shift().dot(w));
    model_.hyperparameters.weights = weights.template cast<T>();
    for (const Index row : program_.trained()) {
      if (store_.dot(row, fit.data()) < 0) model_.suspects.push_back(row);
    }
    std::ranges::stable_sort(model_.suspects, {}, [&](Index row) { return weights[row]; });
    return true;
  }

  const CleaningOptions<T>& options_;
  Tuning<Wide>& tuning_;
  ModelFit<Wide>& best_;
  const Vector<Wide>& signs_;
  std::vector<Split> splits_;
  RowStore<Wide> store_;
  CleaningProgram<Wide> program_;
  Vector<Wide> gradient_ = Vector<Wide>(program_.y_size());
  CleaningModel<T> model_;
};

}  // namespace bilevel::detail

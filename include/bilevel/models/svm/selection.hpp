#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "bilevel/data/used_columns.hpp"
#include "bilevel/models/svm/bound_search.hpp"
#include "bilevel/models/svm/options.hpp"
#include "bilevel/models/svm/scan.hpp"
#include "bilevel/models/svm/screening.hpp"

namespace bilevel::detail {

/// The rows of the final fit: a single split's training rows, or else all that the splits name.
inline Split final_rows(const std::vector<Split>& splits, Index rows) {
  if (splits.size() == 1) return {.train = splits.front().train};
  std::vector<bool> named(static_cast<std::size_t>(rows));
  for (const Split& split : splits) {
    for (const Index row : split.train) named[static_cast<std::size_t>(row)] = true;
    for (const Index row : split.validation) named[static_cast<std::size_t>(row)] = true;
  }
  Split all;
  for (Index row = 0; row < rows; ++row) {
    if (named[static_cast<std::size_t>(row)]) all.train.push_back(row);
  }
  return all;
}

/// The stages of select_svm on the columns that hold an entry. It works in `Work` whatever the
/// data's type, since the Newton systems need double precision.
template <Real T, Real Work>
class SvmSelection {
 public:
  /// Uses up `rows`. Writes to `model`, which counts the iterations.
  SvmSelection(SparseRows<Work>& rows, const Vector<Work>& signs, std::vector<Split> splits,
               const SvmOptions<T>& options, const Monitor<T>& monitor, SvmModel<T>& model)
      : rows_(rows),
        options_(options),
        monitor_(monitor),
        model_(model),
        used_(rows),
        data_(rows, signs, std::move(splits), used_.kept()),
        search_(data_, {options.w_max, options.tolerance, options.threads, monitor.deadline()},
                [this](const auto&... progress) { return report(progress...); }),
        scan_(search_) {
    if (tunes_bounds() || data_.rows_per_feature() < options.min_rows_per_feature) {
      SparseRows<Work>().swap(rows);  // Only screening needs them again.
    }
  }

  void run() {
    end_ = monitor_.limit(0);
    if (!end_) search();
    model_.end_with(end_.value_or(Status::Converged), note_);
  }

 private:
  /// Writes a model, unless the search ends before its first fit.
  void search() {
    // Screening has judged its features at this lambda, and they would bias a new scan.
    const bool keeps_lambda = whole_ && search_.frugal();
    end_ = keeps_lambda ? scan_.try_only(data_.to_mu(whole_->lambda())) : scan_.try_powers();
    if (!search_.best.solved) return;
    search_.tighten_loosest();
    if (!end_ && tunes_bounds()) return tune_bounds();
    if (!end_ && !keeps_lambda) end_ = scan_.refine();
    if (data_.rows_per_feature() < options_.min_rows_per_feature) {
      note_ = "Only lambda was tuned: the folds have too few rows per feature for bounds.";
    } else if (!end_ && !whole_) {
      if (tune_fewer_features()) return;
      if (!end_) note_ = "Only lambda was tuned: leaving features out would not help.";
    }
    conclude(search_.refit(search_.best.x, search_.exact()));
    model_.plain_validation_error = model_.validation_error;
  }

  /// With fewer than ten rows for each, bounds fit the noise of the validation rows. A finite
  /// `w_max` asks for the slides' model all the same.
  [[nodiscard]] bool tunes_bounds() const {
    const Work rows = data_.rows_per_feature();
    return options_.min_rows_per_feature == 0 ||
           (rows >= options_.min_rows_per_feature && data_.features() <= few_features &&
            (rows >= 10 || options_.w_max < infinity<T>));
  }

  void tune_bounds() {
    SvmRefit<Work> plain = search_.best;
    BoundSearch<Work> bounds(search_);
    // After screening, the bounds have little left to gain.
    end_ = bounds.run(scan_.least_mu(), (whole_ ? 30 : 1) * Work(options_.tolerance));
    const SvmRefit<Work> found = bounds.finish();
    const Work doubt = std::max(10 * search_.accuracy, search_.rough().tolerance / 10);
    if (!found.solved || found.error >= plain.error - doubt) {
      plain = search_.refit(plain.x, search_.exact());
    }
    conclude(found.solved && found.error < plain.error ? found : plain);
    model_.plain_validation_error = static_cast<T>(plain.error);
  }

  /// Searches again among the features that screening keeps. False if that gives no better model.
  bool tune_fewer_features() {
    Vector<Work> kept;
    end_ = screen_features(search_, kept);
    if (end_ || kept.size() == 0) return false;
    rows_.prune([&](Index /*row*/, Index column, Work /*value*/) { return kept[column] > 0; });
    SvmSelection part(rows_, data_.signs(), data_.splits(), options_, monitor_, model_);
    part.whole_ = this;
    part.search();
    end_ = part.end_;
    const Work plain = search_.refit(search_.best.x, {.tolerance = 10 * search_.accuracy}).error;
    model_.plain_validation_error = static_cast<T>(plain);
    if (!(model_.validation_error < plain)) return false;
    note_ = part.note_.empty() ? text("Screening kept ", part.data_.features(), " features.")
                               : part.note_;
    return true;
  }

  [[nodiscard]] Work lambda() const { return data_.from_x(search_.best.x).lambda; }

  /// From this selection's columns to the caller's.
  [[nodiscard]] Vector<T> expand(const Vector<Work>& values) const {
    const Vector<Work> wider = used_.expand(values);
    return whole_ ? whole_->expand(wider) : Vector<T>(wider.template cast<T>());
  }

  [[nodiscard]] SvmHyperparameters<T> hyperparameters(const Vector<Work>& x) const {
    const auto [lambda, w_bar] = data_.from_x(x);
    return {static_cast<T>(lambda), expand(w_bar).cwiseMin(options_.w_max)};
  }

  std::optional<Status> report(const SvmRefit<Work>& best, Work violation, Work step,
                               Work penalty) {
    if (whole_ && whole_->search_.best.error <= best.error) {
      return whole_->report(whole_->search_.best, violation, step, penalty);
    }
    ++model_.iterations;
    const bool stop = monitor_.stop_requested([&]() -> Progress<T> {
      if (best.solved) {
        const SvmHyperparameters<T> at = hyperparameters(best.x);
        shown_.resize(at.w_bar.size() + 1);
        shown_ << at.lambda, at.w_bar;
      }
      return {model_.iterations, monitor_.seconds(), T(best.error), T(violation),
              T(step),           T(penalty),         shown_,        no_y_};
    });
    return stop ? Status::Stopped : monitor_.limit(model_.iterations);
  }

  /// Fits the model that is returned. The hinges are a sum, so lambda grows with the rows.
  void conclude(const SvmRefit<Work>& best) {
    const Split all = final_rows(data_.splits(), data_.store().rows());
    Vector<Work> x = best.x;
    x[0] *= data_.training_rows() / static_cast<Work>(data_.folds() * std::ssize(all.train));
    SvmFit<Work> fit(data_, all);
    fit.y() = best.y.col(0);
    fit.solve(x, search_.exact());
    if (!fit.solved() || !best.solved) {
      end_ = Status::BackEndFailed;
      note_ = "The last fits did not reach their accuracy.";
    }

    model_.hyperparameters = hyperparameters(best.x);
    model_.validation_error = static_cast<T>(best.error);
    const auto [w, intercept] = data_.from_y(fit.y());
    const Vector<T>& bounds = model_.hyperparameters.w_bar;
    // Undoing the scaling can round a weight to just beyond its bound.
    model_.coefficients = expand(w).cwiseMin(bounds).cwiseMax(-bounds);
    model_.intercept = static_cast<T>(intercept);
  }

  SparseRows<Work>& rows_;
  const SvmOptions<T>& options_;
  const Monitor<T>& monitor_;
  SvmModel<T>& model_;
  UsedColumns used_;
  SvmFolds<Work> data_;
  SvmSearch<Work> search_;
  LambdaScan<Work> scan_;
  SvmSelection* whole_ = nullptr;  ///< The selection whose screened features this one has.
  std::optional<Status> end_;      ///< Empty while every stage has run its course.
  std::string note_;
  Vector<T> shown_, no_y_;
};

}  // namespace bilevel::detail

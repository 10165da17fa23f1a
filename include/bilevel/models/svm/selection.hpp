#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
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
  /// Uses up `rows`. `whole` is the selection whose screened features these are, if any.
  SvmSelection(SparseRows<Work>& rows, const Vector<Work>& signs, std::vector<Split> splits,
               const SvmOptions<T>& options, Tuning<Work>& tuning,
               const SvmSelection* whole = nullptr)
      : rows_(rows),
        options_(options),
        tuning_(tuning),
        whole_(whole),
        used_(rows),
        data_(rows, signs, std::move(splits), used_.kept()),
        search_(data_, tuning, options.w_max, options.tolerance, options.threads) {
    if (!screens()) SparseRows<Work>().swap(rows);  // Only screening needs them again.
  }

  void run(SvmModel<T>& model) {
    search();
    if (screens()) screen();
    if (chose_by_labels_) {
      note_ =
          "Only lambda was tuned, by the count of wrong labels: the fit with the lowest hinge "
          "gives nearly every row one class.";
    } else if (has_too_few_rows()) {
      note_ = "Only lambda was tuned: the folds have too few rows per feature for bounds.";
    } else if (!tunes_bounds() && tuning_.going()) {
      note_ = "Only lambda was tuned: leaving features out would not help.";
    }
    tuning_.conclude(
        model,
        [&] { return screened_wins(model) ? screened_->write(model, note_) : finish(model); },
        note_);
  }

 private:
  [[nodiscard]] bool has_too_few_rows() const {
    return data_.rows_per_feature() < options_.min_rows_per_feature;
  }

  /// A finite `w_max` asks for the slides' model, even where bounds fit the validation rows' noise.
  [[nodiscard]] bool tunes_bounds() const {
    const int enough = data_.features() > model_sizes::few_bounds
                           ? model_sizes::rows_for_many_bounds
                           : model_sizes::rows_for_bounds;
    return options_.min_rows_per_feature == 0 ||
           (!has_too_few_rows() && data_.features() <= model_sizes::few_features &&
            (data_.rows_per_feature() >= enough || options_.w_max < infinity<T>));
  }

  /// A caller who asks for bounds gets those with the least validation error.
  [[nodiscard]] bool caps_bounds() const {
    return tunes_bounds() && options_.min_rows_per_feature > 0 && options_.w_max == infinity<T>;
  }

  [[nodiscard]] bool screens() const {
    return !whole_ && !tunes_bounds() && !has_too_few_rows() &&
           data_.rows_per_feature() < model_sizes::rows_without_screening;
  }

  [[nodiscard]] bool is_nearly_constant() const {
    return search_.label(search_.best.y).nearly_constant();
  }

  void search() {
    tuning_.show = [this](const ModelFit<Work>& fit, Vector<Work>& x, Vector<Work>& /*y*/) {
      const auto [lambda, w_bar] = hyperparameters(fit.x);
      x.resize(w_bar.size() + 1);
      x << lambda, w_bar.template cast<Work>();
    };
    BoundCaps<Work> caps(search_);
    LambdaScan<Work> scan(search_, caps_bounds() ? &caps : nullptr);
    // Screening has judged its features at this lambda, and they would bias a new scan.
    const bool keeps_lambda = whole_ && search_.frugal();
    tuning_.search(whole_ ? "screened scan" : "lambda scan", [&] {
      return keeps_lambda
                 ? scan.try_only(data_.to_mu(whole_->data_.from_x(whole_->unscreened_.x).lambda))
                 : scan.try_powers();
    });
    if (!search_.best.solved) return;
    if (caps_bounds()) {
      tuning_.search(whole_ ? "screened cap scan" : "cap scan", [&] { return scan.refine_caps(); });
    }
    search_.tighten_loosest();
    if (tunes_bounds()) {
      // After screening, the bounds have little left to gain.
      const Work tolerance = (whole_ ? 30 : 1) * Work(options_.tolerance);
      tuning_.search("iP-DCA", [&] {
        return bounds_.emplace(search_).run(scan.least_mu(), caps.bounds(), tolerance);
      });
    } else if (!keeps_lambda) {
      tuning_.search(whole_ ? "screened fine scan" : "fine scan", [&] { return scan.refine(); });
    }
    if (!is_nearly_constant()) return;
    tuning_.search(whole_ ? "screened label scan" : "label scan",
                   [&] { return scan.count_labels(); });
    chose_by_labels_ = scan.chose_by_labels();
    if (chose_by_labels_) bounds_.reset();
  }

  /// Searches again among the features that screening keeps, if it drops any.
  void screen() {
    Vector<Work> kept;
    tuning_.search("screening", [&] { return screen_features(search_, kept); });
    if (!tuning_.going() || kept.size() == 0) return;
    rows_.prune([&](Index /*row*/, Index column, Work /*value*/) { return kept[column] > 0; });
    unscreened_ = tuning_.set_aside();
    screened_ = std::make_unique<SvmSelection>(rows_, data_.signs(), data_.splits(), options_,
                                               tuning_, this);
    screened_->search();
  }

  /// Whether the screened features' exact fit beats the plain SVM. If not, that is the best again.
  bool screened_wins(SvmModel<T>& model) {
    if (!screened_) return false;
    const bool late = tuning_.deadline().passed();
    if (search_.best.solved && !screened_->is_nearly_constant() &&
        !(late && unscreened_.error <= search_.best.error)) {
      screened_->settle();
      const Work plain =
          late ? unscreened_.error
               : search_.refit(unscreened_.x, {.tolerance = 10 * search_.accuracy}).error;
      if (search_.best.error < plain) {
        model.plain_validation_error = static_cast<T>(plain);
        note_ = text("Screening kept ", screened_->data_.features(), " features.");
        return true;
      }
    }
    search_.best = std::move(unscreened_);
    return false;
  }

  bool finish(SvmModel<T>& model) {
    model.plain_validation_error = static_cast<T>(settle());
    if (tuning_.going() && search_.label(search_.best.y).dissent == 0) drop_idle_weights(model);
    return write(model, note_);
  }

  /// Makes the best fit a constant, if its weights are tiny and hardly change the hinge.
  void drop_idle_weights(SvmModel<T>& model) {
    ModelFit<Work>& best = search_.best;
    if (max_abs(search_.weights(best.y)) > Work(3e-3)) return;
    Vector<Work> x = best.x;
    x.tail(data_.features()).setZero();
    ModelFit<Work> constant = search_.refit(x, search_.exact());
    if (!constant.solved || constant.error > best.error + 10 * search_.accuracy) return;
    constant.found_by = best.found_by;
    best = std::move(constant);
    model.plain_validation_error = static_cast<T>(best.error);
  }

  /// Makes the best fit exact, and returns the error of the SVM that tunes lambda alone.
  Work settle() {
    if (bounds_) return bounds_->finish();
    search_.refit_best();
    return search_.best.error;
  }

  /// From this selection's columns to the caller's.
  [[nodiscard]] Vector<T> expand(const Vector<Work>& values) const {
    const Vector<Work> wider = used_.expand(values);
    return whole_ ? whole_->expand(wider) : Vector<T>(wider.template cast<T>());
  }

  [[nodiscard]] SvmHyperparameters<T> hyperparameters(const Vector<Work>& x) const {
    const auto [lambda, w_bar] = data_.from_x(x);
    return {static_cast<T>(lambda), expand(w_bar).cwiseMin(options_.w_max)};
  }

  /// Fits the model that is returned. The hinges are a sum, so lambda grows with the rows.
  bool write(SvmModel<T>& model, std::string& note) const {
    const ModelFit<Work>& best = search_.best;
    const Split all = final_rows(data_.splits(), data_.store().rows());
    Vector<Work> x = best.x;
    x[0] *= data_.training_rows() / static_cast<Work>(data_.folds() * std::ssize(all.train));
    SvmFit<Work> fit(data_, all);
    fit.y() = search_.fold(best.y, 0);
    fit.solve(x, search_.exact());
    // Weights below the accuracy of the fit are zeros that it could not tell apart.
    const Work smallest = Work(1e-8) * max_abs(fit.y());
    for (Index i = 0; i < data_.features(); ++i) {
      if (std::abs(fit.y()[i]) < smallest) fit.y()[i] = 0;
    }
    const Index positive = std::ranges::count_if(all.train, [&](Index row) {
      return data_.signs()[row] * data_.store().dot(row, fit.y().data()) > 0;
    });
    if (positive == 0 || positive == std::ssize(all.train)) {
      note = "The model predicts one class for every training row.";
    }

    model.hyperparameters = hyperparameters(best.x);
    const auto [w, intercept] = data_.from_y(fit.y());
    const Vector<T>& bounds = model.hyperparameters.w_bar;
    // Undoing the scaling can round a weight to just beyond its bound.
    model.coefficients = expand(w).cwiseMin(bounds).cwiseMax(-bounds);
    model.intercept = static_cast<T>(intercept);
    return fit.solved() && best.solved;
  }

  SparseRows<Work>& rows_;
  const SvmOptions<T>& options_;
  Tuning<Work>& tuning_;
  const SvmSelection* whole_;
  UsedColumns used_;
  SvmFolds<Work> data_;
  SvmSearch<Work> search_;
  std::optional<BoundSearch<Work>> bounds_;
  std::unique_ptr<SvmSelection> screened_;
  ModelFit<Work> unscreened_;  ///< The best fit on all features, while `screened_` searches.
  bool chose_by_labels_ = false;
  std::string note_;
};

}  // namespace bilevel::detail

#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <vector>

#include "bilevel/models/cleaning/flips.hpp"
#include "bilevel/models/cleaning/program.hpp"
#include "bilevel/models/tuning.hpp"

namespace bilevel::detail {

/// The log weight at which a row's weight times its squared norm is about 1.
template <Real T>
T usual_level(const RowStore<T>& store) {
  return store.narrowest() < infinity<T> ? -2 * std::log(store.spread().stableNorm()) : 0;
}

/// Keeps the common log weight with the least validation loss, on a grid that starts from the
/// features' scale.
template <Real T>
std::optional<Status> scan_common_level(CleaningProgram<T>& program, const RowStore<T>& store,
                                        T validation_rows, Tuning<T>& tuning) {
  const T usual = usual_level(store);
  if (!(std::abs(usual) < 650)) return Status::NotFinite;  // The weights would overflow.
  const T finest = store.narrowest() < infinity<T> ? -2 * std::log(store.narrowest()) : 0;
  const T last = std::min(std::max(usual + 4, finest - 2), usual + 40);

  // From here on all features take part, and a higher level seldom helps after one that did not.
  const T loose = std::max(usual, finest - std::log(static_cast<T>(program.x_size()) / 10));

  Vector<T> x(program.x_size());
  Vector<T> fit = Vector<T>::Zero(program.y_size());
  Vector<T> unused(program.y_size());
  T best_score = infinity<T>;
  for (int offset = -4; usual + static_cast<T>(offset) <= last; offset += 2) {
    const T level = usual + static_cast<T>(offset);
    x.setConstant(level);
    if (!program.solve_lower(x, fit, T(1e-4))) break;
    // The loss flattens as the weights grow; a level far from the usual one has to earn its place.
    const T loss = program.validation_loss(fit, unused);
    const T score = loss + static_cast<T>(std::abs(offset)) / (4 * validation_rows);
    if (score < best_score) {
      best_score = score;
      tuning.keep(x, fit, loss);
    }
    if (const auto end = tuning.fitted()) return end;
    if (score > best_score && level > loose) break;
  }
  return tuning.best().solved ? std::nullopt : std::optional(Status::NotFinite);
}

/// A cautious estimate of how a split's training labels are flipped. Scores come from
/// cross-validation on both sets together, so that without flips the labels follow them alike in
/// both. The rate is NaN if the tuning is interrupted.
template <Real T>
Flips<T> estimate_flips(const RowStore<T>& store, const Vector<T>& signs, const Split& split,
                        Tuning<T>& tuning) {
  constexpr std::size_t folds = 5;
  Vector<T> fit(store.columns());
  const Index train = std::ssize(split.train);
  const Index validation = std::ssize(split.validation);
  std::vector<Index> rows = split.train;
  rows.insert(rows.end(), split.validation.begin(), split.validation.end());
  Vector<T> weights = Vector<T>::Constant(store.rows(), std::exp(tuning.best().x[0]) / 2);
  for (const Index row : split.validation) {
    weights[row] *= static_cast<T>(train) / static_cast<T>(validation);
  }

  WeightedSvm<T> svm(store, rows);
  Vector<T> labels(train + validation);
  Vector<T> scores(train + validation);
  for (std::size_t fold = 0; fold < folds; ++fold) {
    Vector<T> kept = weights;
    for (std::size_t k = fold; k < rows.size(); k += folds) kept[rows[k]] = 0;
    svm.set_weights(kept);
    fit.setZero();  // From any other fit, a rough one would keep a trace of the held-out labels.
    svm.minimise(fit, T(3e-2));
    if (tuning.fitted()) return {not_a_number<T>};
    fit.tail(1).setZero();  // The folds' intercepts would only add noise.
    for (std::size_t k = fold; k < rows.size(); k += folds) {
      const auto at = static_cast<Index>(k);
      labels[at] = signs[rows[k]];
      scores[at] = labels[at] * store.dot(rows[k], fit.data());
    }
  }
  scores.array() -= scores.mean();
  scores = (scores * (2 / scores.cwiseAbs().mean())).array().tanh();

  return compare_lines(LabelLine<T>(labels.head(train), scores.head(train)),
                       LabelLine<T>(labels.tail(validation), scores.tail(validation)));
}

/// `strength` scales all terms but the wall.
template <Real T>
WeightPrior<T> choose_prior(const RowStore<T>& store, Index training_rows, T validation_rows,
                            T strength, Flips<T> flips, T level) {
  const T unit = strength / validation_rows;
  // A label that is flipped at the rate r tells (1 - 2r)^2 as much as a right one. The more the
  // training rows tell, the less the validation rows may overrule them.
  const T signal = std::max(1 - 2 * flips.rate, T(0.3));
  const auto features = static_cast<T>((store.spread().array() > 0).count());
  // Never 0, so that the weights rank the rows even where no label seems wrong.
  constexpr T least_slope = T(0.1);
  const T slope = std::clamp(8 * flips.rate, least_slope, T(2));
  const T severity = std::min(4 * flips.rate, T(1));
  WeightPrior<T> prior{
      .spread = unit * signal * signal * static_cast<T>(training_rows),
      .slopes = {slope, slope},
      .class_freedom = severity,
      .anchor = unit,
      .level = level,
      // As for scores with a standard deviation of up to 2, however many features share it.
      // Far more features than validation rows would let it outweigh their loss.
      .ridge = unit * (8 + std::min(features, 3 * validation_rows) / 4),
      .wall = 1 / validation_rows};
  if (flips.towards == 0 || strength == 0) return prior;
  // Only one label is in doubt. Its rows lose weight as they misfit, and the other class gets back
  // its share. The noisy rows now mislead as a body, so the validation rows get more say, and a
  // lower level keeps the SVM from following their noise. The scan's level is biased by the flips.
  prior.slopes = {least_slope, least_slope};
  prior.slopes[flips.towards > 0 ? 1 : 0] = std::max(T(1.25) * severity, least_slope);
  prior.lean = T(0.6) * severity * static_cast<T>(flips.towards);
  prior.class_freedom = 0;
  prior.gain = T(3.3);
  prior.spread *= std::pow(T(0.2), severity);
  prior.ridge /= 2;
  prior.anchor *= T(1.5);
  prior.level -= severity * (T(4.5) + std::clamp(level - usual_level(store), T(-2), T(2)));
  return prior;
}

}  // namespace bilevel::detail

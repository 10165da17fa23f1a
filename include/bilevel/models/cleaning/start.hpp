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
T usual_level(const CleaningProgram<T>& program) {
  const T variance = program.deviations().squaredNorm();
  return variance > 0 ? -std::log(variance) : 0;
}

/// Keeps the common log weight with the least validation loss, on a grid around the usual one.
template <Real T>
std::optional<Status> scan_common_level(CleaningProgram<T>& program, Tuning<T>& tuning) {
  const T usual = usual_level(program);
  Vector<T> x(program.x_size());
  Vector<T> fit = Vector<T>::Zero(program.y_size());
  Vector<T> unused(program.y_size());
  T best_score = infinity<T>;
  for (int offset = -4; offset <= 4; offset += 2) {
    x.setConstant(usual + static_cast<T>(offset));
    if (!program.solve_lower(x, fit, T(1e-4))) break;
    // The loss flattens as the weights grow; a level far from the usual one has to earn its place.
    const T loss = program.validation_loss(fit, unused);
    const T score = loss + static_cast<T>(std::abs(offset)) / (4 * program.validation_rows());
    if (score < best_score) {
      best_score = score;
      tuning.keep(x, fit, loss);
    }
    if (const auto end = tuning.fitted()) return end;
    if (score > best_score && offset > 0) break;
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

  Vector<T> mean_row = Vector<T>::Zero(store.columns());
  for (const Index row : rows) {
    store.add_to(row, signs[row] / static_cast<T>(rows.size()), mean_row.data());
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
    fit[fit.size() - 1] -= mean_row.dot(fit);  // The folds' mean scores would only add noise.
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

/// The variance of the standardised features along the direction that parts the classes. It is 1
/// for independent features, and far less if the classes differ in a contrast of correlated ones.
/// The direction is a loose fit of the validation rows: wrong labels would add noise to it, which
/// lies mostly where the variance is least.
template <Real T>
T signal_variance(const CleaningProgram<T>& program, const RowStore<T>& store, const Split& split) {
  WeightedSvm<T> svm(store, split.validation);
  svm.set_weights(Vector<T>::Constant(store.rows(), std::exp(usual_level(program) + 6)));
  Vector<T> fit = Vector<T>::Zero(store.columns());
  // Relative to the value at 0: that at the end is tiny where the rows can be separated.
  svm.minimise(fit, Vector<T>::Zero(fit.size()), T(1e-2) * svm.value(fit));
  Vector<T> scores(store.rows());
  for (Index row = 0; row < store.rows(); ++row) {
    scores[row] = store.sign(row) * store.dot(row, fit.data());
  }
  const T variance = (scores.array() - scores.mean()).square().mean();
  const T size = fit.head(fit.size() - 1).cwiseProduct(program.deviations()).squaredNorm();
  return variance > 0 && size > 0 ? variance / size : 1;
}

/// `strength` scales all terms but the wall. `level` is the scan's, and `variance` the signal's.
template <Real T>
WeightPrior<T> choose_prior(const CleaningProgram<T>& program, T strength, Flips<T> flips, T level,
                            T variance) {
  const T validation_rows = program.validation_rows();
  // The same scores take larger coefficients along a direction of little variance.
  const T narrowness = std::min(variance, T(1));
  const T unit = strength / validation_rows;
  // A label that is flipped at the rate r tells (1 - 2r)^2 as much as a right one. The more the
  // training rows tell, the less the validation rows may overrule them.
  const T signal = std::max(1 - 2 * flips.rate, T(0.3));
  const auto features = static_cast<T>((program.deviations().array() > 0).count());
  // Never 0, so that the weights rank the rows even where no label seems wrong.
  constexpr T least_slope = T(0.1);
  const T slope = std::clamp(8 * flips.rate, least_slope, T(2));
  // Where many labels are wrong, the validation rows get more say, and a lower level keeps the SVM
  // from following the noise. The scan's level is biased by the flips.
  const T severity = strength > 0 ? std::min(4 * flips.rate, T(1)) : 0;
  const T bias = std::clamp(level - usual_level(program), T(-2), T(2)) / 2;
  WeightPrior<T> prior{
      .spread = unit * signal * signal * static_cast<T>(program.x_size()) *
                std::pow(narrowness, severity / 2),
      .slopes = {slope, slope},
      .anchor = unit,
      .level = level - severity * (4 + bias + 2 * std::log(narrowness)),
      // As for scores with a standard deviation of up to 2, however many features share it.
      // Far more features than validation rows would let it outweigh their loss.
      .ridge =
          unit * (8 + std::min(features, 3 * validation_rows) / 4) * std::pow(narrowness, T(1.5)),
      .gain = std::pow(T(4), severity),
      .floor = T(0.17) * severity,
      .wall = 1 / validation_rows};
  if (flips.towards != 0) {
    // Only one label is in doubt. Its rows lose weight as they misfit, and the other class gets
    // back its share. The wrong rows mislead as a body, so the prior is weaker still.
    const std::size_t doubted = flips.towards > 0 ? 1 : 0;
    prior.slopes = {least_slope, least_slope};
    prior.slopes[doubted] = std::max(T(1.3) * severity, least_slope);
    prior.lean = T(0.6) * severity * static_cast<T>(flips.towards);
    prior.spread *= std::pow(T(0.25), severity);
    prior.ridge *= T(0.6);
    // The flips' model is only estimated, so a training label counts as a fifth of a checked one.
    prior.trust = unit / 5;
    prior.strays[doubted] = std::min(2 * flips.rate, T(1));
  }
  return prior;
}

}  // namespace bilevel::detail

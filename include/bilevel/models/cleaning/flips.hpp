#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "bilevel/core/types.hpp"

namespace bilevel::detail {

/// How the training labels are wrong.
template <Real T>
struct Flips {
  T rate = 0;  ///< The mean over the two classes of the share that is flipped.
  /// The label, -1 or +1, that all wrong rows carry; 0 if flips go both ways alike.
  int towards = 0;
};

/// The least-squares line of labels on scores, and the variances of its estimates.
template <Real T>
struct LabelLine {
  T label = 0, score = 0;  ///< The means.
  T covariance = 0, slope = 0;
  T label_variance = 0, covariance_variance = 0, slope_variance = 0;

  LabelLine(ConstRef<T> labels, ConstRef<T> scores) : label(labels.mean()), score(scores.mean()) {
    const auto rows = static_cast<T>(labels.size());
    T spread = 0;
    for (Index k = 0; k < labels.size(); ++k) {
      covariance += (labels[k] - label) * (scores[k] - score) / rows;
      spread += (scores[k] - score) * (scores[k] - score) / rows;
    }
    slope = covariance / spread;
    // Two imagined misses keep rows that happen to fit exactly from seeming certain.
    label_variance = 2;
    slope_variance = 2 / spread;
    for (Index k = 0; k < labels.size(); ++k) {
      const T offset = scores[k] - score;
      const T miss = labels[k] - label - slope * offset;
      const T product = (labels[k] - label) * offset - covariance;
      label_variance += miss * miss;
      slope_variance += (miss * offset / spread) * (miss * offset / spread);
      covariance_variance += product * product;
    }
    for (T* sum : {&label_variance, &covariance_variance, &slope_variance}) *sum /= rows * rows;
  }
};

/// Flips at the mean rate r multiply the line of right labels by 1 - 2r. If all go towards the
/// label s, they also raise it by 2rs. Beforehand, even flips are as likely as the two one-sided
/// kinds together. So one of those is believed where it explains the two lines twice as well, each
/// over all rates.
///
/// Otherwise the rate comes from the covariances, whose difference is shrunk, to 0 within its
/// standard error.
template <Real T>
Flips<T> compare_lines(const LabelLine<T>& noisy, const LabelLine<T>& right) {
  constexpr int rates = 40;
  const T expected = right.label + right.slope * (noisy.score - right.score);
  std::array<T, 3> evidence{};
  std::array<T, 3> weighted_rate{};
  for (int towards = -1; towards <= 1; ++towards) {
    for (int k = 0; k < rates; ++k) {
      const T rate = (static_cast<T>(k) + T(0.5)) / (2 * rates);
      const T kept = 1 - 2 * rate;
      const T height = noisy.label - kept * expected - 2 * rate * static_cast<T>(towards);
      const T tilt = noisy.slope - kept * right.slope;
      const T height_variance = noisy.label_variance + kept * kept * right.label_variance;
      const T tilt_variance = noisy.slope_variance + kept * kept * right.slope_variance;
      // Student's tails with 50 degrees of freedom are nearly normal, but never underflow.
      const T misfit = height * height / height_variance + tilt * tilt / tilt_variance;
      const T likelihood =
          std::pow(1 + misfit / 50, -26) / std::sqrt(height_variance * tilt_variance);
      evidence[towards + 1] += likelihood;
      weighted_rate[towards + 1] += likelihood * rate;
    }
  }
  const int towards = evidence[0] > evidence[2] ? -1 : 1;
  if (evidence[towards + 1] > 2 * evidence[1]) {
    return {weighted_rate[towards + 1] / evidence[towards + 1], towards};
  }

  const T lost = right.covariance - noisy.covariance;
  const T variance = right.covariance_variance + noisy.covariance_variance;
  const T error = std::sqrt(variance);
  if (!(lost > error)) return {};
  return {std::min((lost - variance / lost) / (2 * std::max(right.covariance, error)), T(1))};
}

}  // namespace bilevel::detail

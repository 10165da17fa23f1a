#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "bilevel/core/monitor.hpp"
#include "bilevel/data/folds.hpp"
#include "bilevel/models/linear_model.hpp"

namespace bilevel {

template <Real T = double>
struct CleaningOptions {
  /// On the objective's gradient in the log weights, relative to that at equal weights, or on the
  /// share of its fall that the last steps made.
  T tolerance = T(1e-2);
  Index max_iterations = 200;
  double time_limit = infinity<double>;  ///< In seconds.
  /// They see the best weights so far: their logarithms as x, and about their validation loss.
  Callbacks<T> callbacks{};
  Index folds = 5;  ///< This and the next three matter only without a validation set.
  bool shuffle = true;
  std::uint64_t seed = 0;
  std::vector<Split> splits{};
  int threads = 1;  ///< For the folds; 0 means all that OpenMP offers.
  /// The fraction of wrong labels, if it is known; by default it is estimated.
  std::optional<T> flip_rate{};
  /// Scales the prior on the weights. At 0, the objective is the validation loss alone, for
  /// weights within a factor of about 1000 of the best common one.
  T prior = 1;
};

template <Real T = double>
struct CleaningModel : LinearModel<T> {
  struct Hyperparameters {
    /// One for each row: the model minimises
    /// sum_j (scales_j w_j)^2 / 2 + sum_i weights_i hinge_i^2 / 2.
    Vector<T> weights{};
  };

  Hyperparameters hyperparameters{};
  /// Each feature's typical distance from its mean, so that its unit does not matter.
  Vector<T> scales{};
  /// The training rows whose label the model contradicts, the lightest weight first.
  std::vector<Index> suspects{};
  T flip_rate = not_a_number<T>;  ///< The one that set the prior.
};

}  // namespace bilevel

#pragma once

#include <cmath>

#include "bilevel/core/checks.hpp"
#include "bilevel/core/types.hpp"

namespace bilevel {

template <Real T = double>
struct AdamMoments {
  T beta1 = T(0.9);   ///< The share of the mean direction that a step keeps.
  T beta2 = T(0.99);  ///< The same for the mean square.
  /// Added to the root mean square. Gradients of a mean over many rows are small, so this is too.
  T epsilon = T(1e-12);

  void check() const {
    detail::require(beta1 >= 0 && beta1 < 1, "beta1 must be in [0, 1), but is ", beta1);
    detail::require(beta2 >= 0 && beta2 < 1, "beta2 must be in [0, 1), but is ", beta2);
    detail::require_positive("epsilon", epsilon);
  }
};

/// Kingma and Ba's update of one block of variables.
///
/// A step that scales each entry by its own mean square, followed by a Euclidean projection, stops
/// at the wrong point unless the set is a product of intervals. For any other set pass
/// `per_entry = false`: the entries then share one mean square.
template <Real T = double>
class Adam {
 public:
  Adam() = default;
  explicit Adam(Index size, const AdamMoments<T>& moments = {}, bool per_entry = true)
      : moments_(moments),
        per_entry_(per_entry),
        mean_(Vector<T>::Zero(size)),
        square_(Vector<T>::Zero(size)) {
    moments.check();
  }

  /// Moves each entry of `point` against `gradient`, typically by `rate` or less.
  void step(Ref<T> point, ConstRef<T> gradient, T rate) {
    const auto [beta1, beta2, epsilon] = moments_;
    // The averages start at zero, so they are divided by the weight that they have gathered.
    mean_weight_ = beta1 * mean_weight_ + (1 - beta1);
    square_weight_ = beta2 * square_weight_ + (1 - beta2);
    const T root = std::sqrt(square_weight_);
    mean_ = beta1 * mean_ + (1 - beta1) * gradient;
    if (per_entry_) {
      square_ = beta2 * square_ + (1 - beta2) * gradient.cwiseAbs2();
    } else if (gradient.size() > 0) {
      square_.setConstant(beta2 * square_[0] + (1 - beta2) * gradient.cwiseAbs2().mean());
    }
    point.array() -=
        rate * root / mean_weight_ * mean_.array() / (square_.array().sqrt() + epsilon * root);
  }

 private:
  AdamMoments<T> moments_{};
  bool per_entry_ = true;
  Vector<T> mean_{}, square_{};
  T mean_weight_ = 0;
  T square_weight_ = 0;
};

/// A factor on the rates: 1 up to iteration `from`, then falling in a line to `floor` at `to`.
struct LinearDecay {
  Index from = 0;
  Index to = 1;
  double floor = 0;

  double operator()(Index iteration) const {
    if (iteration <= from) return 1;
    if (iteration >= to) return floor;
    return floor +
           (1 - floor) * static_cast<double>(to - iteration) / static_cast<double>(to - from);
  }
};

}  // namespace bilevel

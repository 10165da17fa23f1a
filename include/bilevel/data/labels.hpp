#pragma once

#include <algorithm>
#include <string_view>

#include "bilevel/core/checks.hpp"
#include "bilevel/core/types.hpp"

namespace bilevel {

/// The two label values of a classification problem. The smaller is class -1.
template <Real T = double>
struct ClassLabels {
  T negative = -1;
  T positive = 1;

  /// The labels as -1 and +1. Throws if one is neither class.
  template <class Labels>
  [[nodiscard]] Vector<T> encode(const Eigen::MatrixBase<Labels>& labels,
                                 std::string_view name = "labels") const {
    Vector<T> signs(labels.size());
    for (Index i = 0; i < labels.size(); ++i) {
      const T label = static_cast<T>(labels(i));
      detail::require(label == negative || label == positive, name, "[", i, "] is ", label,
                      ", but the two classes are ", negative, " and ", positive);
      signs[i] = label == positive ? 1 : -1;
    }
    return signs;
  }

  /// The label that a decision value stands for.
  [[nodiscard]] T decode(T score) const { return score > 0 ? positive : negative; }
};

/// The two values that `labels` takes. Throws if it takes one, or more than two.
template <class Labels, Real T = typename Labels::Scalar>
ClassLabels<T> find_classes(const Eigen::MatrixBase<Labels>& labels,
                            std::string_view name = "labels") {
  detail::require(labels.size() > 0, name, " is empty");
  detail::require_finite(name, labels);
  const T first = labels(0);
  T second = first;
  for (Index i = 1; i < labels.size(); ++i) {
    const T label = labels(i);
    if (label == first || label == second) continue;
    detail::require(second == first, name,
                    " must have two classes, but has at least three: ", first, ", ", second,
                    " and ", label);
    second = label;
  }
  detail::require(second != first, name, " must have two classes, but has only one: ", first);
  return {std::min(first, second), std::max(first, second)};
}

}  // namespace bilevel

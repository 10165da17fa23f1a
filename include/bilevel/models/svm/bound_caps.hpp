#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "bilevel/models/svm/search.hpp"

namespace bilevel::detail {

/// How large tuned bounds may be, from the plain SVMs of a scan.
///
/// The hinge judges the length of w with its direction, so it prefers a weaker penalty than the
/// labels do, and free bounds then fit the validation rows as if there were no penalty at all. The
/// caps are the weights of the fit that is best at any length, at the length that suits the hinge.
template <Real T>
class BoundCaps {
 public:
  explicit BoundCaps(const SvmSearch<T>& search) : search_(search) {}

  /// `y` holds the folds' fits at mu = 10^power.
  void offer(T power, const Vector<T>& y) {
    const SvmFolds<T>& data = search_.data;
    margins_.clear();
    for (Index t = 0; t < data.folds(); ++t) {
      for (const Index row : data.splits()[t].validation) {
        margins_.push_back(data.store().dot(row, search_.fold(y, t).data()));
      }
    }
    // The plain hinge would hardly tell directions apart: few rows pass the margin as w turns.
    const T loss = stretch([](T hinge) { return hinge * hinge; }).loss;
    if (!(loss < least_loss_)) return;
    least_loss_ = loss;
    power_ = power;
    bounds_ = stretch([](T hinge) { return hinge; }).factor *
              search_.weights(y).rowwise().mean().cwiseAbs();
  }

  /// Of the fit that gave the bounds.
  [[nodiscard]] T power() const { return power_; }
  [[nodiscard]] const Vector<T>& bounds() const { return bounds_; }

 private:
  struct Stretch {
    T factor = 1, loss = infinity<T>;
  };

  /// The factor on the margins, from 1/2 to 16, with the least sum of a convex loss of the hinges.
  [[nodiscard]] Stretch stretch(const auto& loss_of) const {
    Stretch best;
    for (int eighths = -8; eighths <= 32; ++eighths) {
      Stretch next{std::exp2(static_cast<T>(eighths) / 8), 0};
      for (const T margin : margins_)
        next.loss += loss_of(std::max(1 - next.factor * margin, T(0)));
      if (next.loss >= best.loss) break;
      best = next;
    }
    return best;
  }

  const SvmSearch<T>& search_;
  std::vector<T> margins_;  ///< Of the validation rows, at the last fit.
  T least_loss_ = infinity<T>, power_ = 0;
  Vector<T> bounds_;
};

}  // namespace bilevel::detail

#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "bilevel/algebra/gram_schmidt.hpp"
#include "bilevel/core/types.hpp"

namespace bilevel::detail {

/// Proposes where to linearise next. DCA is a fixed-point iteration w -> T(w) whose steps shrink
/// like 1 / beta. Where the last steps explain the present one, Anderson's method jumps to the
/// fixed point of their fit; elsewhere the iterate coasts on, faster each time. A trust radius
/// bounds both.
template <Real T>
class Extrapolation {
 public:
  void resize(Index size, Index memory) {
    images_.resize(size, memory);
    residuals_.resize(size, memory);
    basis_.resize(size, memory);
    fitted_.resize(size, memory);
    for (Vector<T>* v : {&jump_, &image_, &residual_, &rest_}) v->setZero(size);
    restart();
  }

  /// Forgets the past, as when the subproblems change.
  void restart() {
    seen_ = fits_from_ = 0;
    radius_ = 0;
    length_ = 0;
    remaining_.fill(infinity<T>);
    jump_.setZero();
  }

  /// Restarts, with a first jump that the caller foresees.
  void restart_towards(const Vector<T>& target, const Vector<T>& z, const Vector<T>& root) {
    restart();
    jump_ = target - z;
    length_ = jump_.cwiseProduct(root).norm();
  }

  /// Keeps the momentum, but forgets the residuals, which were weighted by the old metric.
  void change_metric() { fits_from_ = seen_; }

  /// Learns that `centre` led to the accepted iterate `image`. `root` is the metric's square root.
  void advance(const Vector<T>& centre, const Vector<T>& image, const Vector<T>& root) {
    const Index memory = images_.cols();
    rest_ = (image - centre).cwiseProduct(root);
    jump_ = image - image_;
    if (seen_ > 0 && memory > 0) {
      images_.col((seen_ - 1) % memory) = jump_;
      residuals_.col((seen_ - 1) % memory) = rest_ - residual_;
    }
    image_ = image;
    residual_ = rest_;
    if (seen_++ == 0) {
      jump_.setZero();
      length_ = 0;
      return;
    }
    radius_ = std::max({radius_, retreated_ ? 0 : growth * length_, growth * residual_.norm()});
    retreated_ = false;
    const bool fitted = fit(root);
    if (!fitted) jump_ *= jump_.cwiseProduct(root).dot(residual_) > 0 ? coasting : 0;
    length_ = jump_.cwiseProduct(root).norm();
    if (!std::isfinite(length_)) return restart();
    remaining_ = {fitted || length_ == 0 ? length_ : infinity<T>, remaining_[0], remaining_[1]};
    if (length_ > radius_) {
      jump_ *= radius_ / length_;
      length_ = radius_;
    }
  }

  /// Learns that the last proposal failed: a long one is shortened once, and then given up.
  void retreat() {
    const bool retry = seen_ > 0 && !retreated_ && length_ > 4 * residual_.norm();
    radius_ = length_ / 4;
    length_ = retry ? radius_ : 0;
    jump_ *= retry ? T(0.25) : T(0);
    if (!retry) fits_from_ = std::max(fits_from_, seen_ - 1);
    retreated_ = true;
  }

  [[nodiscard]] bool moves() const { return length_ > 0; }
  /// How far the fixed point is, by the last three fits; infinite while the iterate drifts.
  [[nodiscard]] T remaining() const { return *std::ranges::max_element(remaining_); }
  /// The same by the last fit alone.
  [[nodiscard]] T ahead() const { return remaining_[0]; }
  /// From the last accepted iterate to the next centre.
  [[nodiscard]] const Vector<T>& jump() const { return jump_; }

 private:
  static constexpr T growth = 4;
  static constexpr T coasting = 2;

  /// Fits the residual by the past changes of it, newest first, leaving out those that add little.
  /// If the fit is good and leads downhill, it becomes the jump.
  bool fit(const Vector<T>& root) {
    const Index memory = images_.cols();
    Index rank = 0;
    for (Index age = 0; age < std::min(seen_ - 1 - fits_from_, memory); ++age) {
      const Index column = (seen_ - 2 - age) % memory;
      basis_.col(rank) = residuals_.col(column);
      fitted_.col(rank) = images_.col(column);
      const T whole = basis_.col(rank).norm();
      orthogonalise(basis_, 0, rank, rank,
                    [&](Index i, T part) { fitted_.col(rank) -= part * fitted_.col(i); });
      const T remaining = basis_.col(rank).norm();
      if (!(remaining > T(1e-3) * whole)) continue;
      basis_.col(rank) /= remaining;
      fitted_.col(rank++) /= remaining;
    }
    rest_.setZero();
    T explained = 0;
    for (Index i = 0; i < rank; ++i) {
      const T part = basis_.col(i).dot(residual_);
      explained += part * part;
      rest_ -= part * fitted_.col(i);
    }
    const T squared = residual_.squaredNorm();
    if (explained <= T(0.1) * squared || rest_.cwiseProduct(root).dot(residual_) <= -squared) {
      return false;
    }
    jump_ = rest_;
    return true;
  }

  Matrix<T> images_, residuals_;  // the last changes of T(w) and of T(w) - w, in a ring
  Matrix<T> basis_, fitted_;      // those of the residual made orthonormal, and their images
  Vector<T> jump_, image_, residual_, rest_;
  Index seen_ = 0, fits_from_ = 0;
  T radius_ = 0, length_ = 0;
  std::array<T, 3> remaining_{};
  bool retreated_ = false;
};

BILEVEL_PRECOMPILED(class Extrapolation<double>);

}  // namespace bilevel::detail

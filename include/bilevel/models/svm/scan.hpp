#pragma once

#include <cmath>
#include <map>
#include <optional>

#include "bilevel/models/svm/bound_caps.hpp"
#include "bilevel/models/svm/search.hpp"

namespace bilevel::detail {

/// The search for lambda alone, with the loosest bounds. Each stage returns a status only if it
/// ended the search.
///
/// With many features a fit gets slower as mu grows. So a frugal scan starts later, takes half
/// powers, and ends soon after the best.
template <Real T>
class LambdaScan {
 public:
  /// Every fit is offered to `caps`, unless that is null.
  LambdaScan(SvmSearch<T>& search, BoundCaps<T>* caps)
      : search_(search),
        caps_(caps),
        data_(search.data),
        rows_(data_.training_rows() / static_cast<T>(data_.folds())),
        frugal_(search.frugal()),
        stride_(frugal_ ? T(0.5) : T(1)) {
    const T norm = std::log10(data_.sizes().spread);
    const T shared = has_many_features(data_) ? norm : norm / 2;
    least_ = frugal_ ? std::round(-2 * norm) / 2 : std::floor(-std::log10(rows_) - shared);
  }

  /// Goes up from a mu at which the ridge term outweighs the hinges until even the narrowest
  /// feature no longer feels it. Then it goes down for as long as the least is the best.
  std::optional<Status> try_powers() {
    Vector<T> previous;
    for (T power = least_;; power += stride_) {
      ModelFit<T> tried = try_power(power);
      if (const auto end = search_.tuning.iterated()) return end;
      if (is_last(tried, previous)) break;
      previous.swap(tried.y);
    }
    if (!search_.best.solved) return Status::BackEndFailed;
    while (best_ == least_) {
      try_power(least_ -= stride_);
      if (const auto end = search_.tuning.iterated()) return end;
    }
    return std::nullopt;
  }

  /// Goes on to quarter powers around the best, the side with the lower error first.
  std::optional<Status> refine() {
    for (; stride_ > T(0.25); stride_ /= 2) {
      const T centre = best_;
      const T below = error_at(centre - stride_) - search_.best.error;
      const T above = error_at(centre + stride_) - search_.best.error;
      // A convex error can fall by no more than its larger rise.
      if (frugal_ && std::max(above, below) < T(5e-3) * search_.best.error) break;
      for (const T side : {T(0.5), T(-0.5)}) {
        try_power(centre + (above < below ? side : -side) * stride_);
        if (const auto end = search_.tuning.iterated()) return end;
        if (best_ != centre) break;
      }
    }
    return std::nullopt;
  }

  /// Goes on to the half powers around the fit that gives the caps.
  std::optional<Status> refine_caps() {
    const T centre = caps_->power();
    for (const T side : {T(-0.5), T(0.5)}) {
      try_power(centre + side);
      if (const auto end = search_.tuning.iterated()) return end;
    }
    return std::nullopt;
  }

  /// For when the lowest hinge is that of a nearly constant classifier. With a minority of p, a
  /// constant has a hinge of 2p, which a model that gets more labels right can well exceed. This
  /// goes through the half powers, and keeps the fit with the fewest wrong labels if it beats both.
  std::optional<Status> count_labels() {
    Index fewest = search_.label(search_.best.y).wrong;
    const auto wins = [&](T power) {
      return labels_.at(power).beats_constant() && labels_.at(power).wrong < fewest;
    };
    const T last = errors_.rbegin()->first;
    for (T power = least_; power <= last; power += T(0.5)) {
      if (labels_.contains(power) && !wins(power)) continue;
      const ModelFit<T> tried = fit_at(power);
      if (tried.solved && wins(power)) {
        fewest = labels_.at(power).wrong;
        search_.tuning.keep(tried.x, tried.y, tried.error);
        chose_by_labels_ = true;
      }
      if (const auto end = search_.tuning.iterated()) return end;
    }
    return std::nullopt;
  }

  [[nodiscard]] bool chose_by_labels() const { return chose_by_labels_; }

  /// In place of the first two stages.
  std::optional<Status> try_only(T mu) {
    const bool solved = try_power(least_ = std::log10(mu)).solved;
    if (const auto end = search_.tuning.iterated()) return end;
    return solved ? std::nullopt : std::optional(Status::BackEndFailed);
  }

  [[nodiscard]] T least_mu() const { return std::pow(T(10), least_); }

 private:
  /// Solves the SVM at mu = 10^power.
  ModelFit<T> fit_at(T power) {
    Vector<T> x(data_.features() + 1);
    x[0] = std::pow(T(10), power);
    x.tail(data_.features()) = search_.loosest;
    ModelFit<T> tried = search_.refit(x, search_.rough());
    errors_[power] = tried.error;
    labels_[power] = search_.label(tried.y);
    if (caps_ != nullptr && tried.solved) caps_->offer(power, tried.y);
    return tried;
  }

  /// Keeps that fit if it is the best so far.
  ModelFit<T> try_power(T power) {
    ModelFit<T> tried = fit_at(power);
    const T margin = frugal_ ? search_.accuracy : search_.accuracy / 10;
    if (tried.solved && tried.error < search_.best.error - margin) {
      search_.tuning.keep(tried.x, tried.y, tried.error);
      best_ = power;
    }
    return tried;
  }

  [[nodiscard]] T error_at(T power) const {
    return errors_.contains(power) ? errors_.at(power) : infinity<T>;
  }

  /// Whether the ridge holds back so little of the last fit that a lower one seldom helps again.
  /// The rows on the margin count the directions that the fit uses.
  [[nodiscard]] bool is_loose(T mu) const {
    if (mu * rows_ * data_.sizes().narrowest < 10) return false;
    const auto forces = search_.lower.fits()[0].forces().array();
    const Index pulling = (forces > 0).count();
    const Index on_margin = pulling - (forces >= 1).count();
    return 3 * on_margin >= std::min(pulling, data_.features()) || mu > 500 * search_.best.x[0];
  }

  [[nodiscard]] bool is_last(const ModelFit<T>& tried, const Vector<T>& previous) const {
    const T mu = tried.x[0];
    if (frugal_ && search_.best.solved && search_.best.x[0] < mu && is_loose(mu)) return true;
    const T change = previous.size() > 0 ? max_abs(tried.y - previous) : infinity<T>;
    const bool unmoved = change <= 10 * search_.accuracy * max_abs(search_.weights(tried.y));
    const T slack = mu / data_.ridge().maxCoeff();
    T hinges = 0;
    for (Index t = 0; t < data_.folds(); ++t) hinges += search_.lower.fits()[t].hinge();
    return slack >= 1000 || (unmoved && (hinges < 1 || slack >= 1));
  }

  SvmSearch<T>& search_;
  BoundCaps<T>* caps_;
  const SvmFolds<T>& data_;
  T rows_;  ///< That an average fold trains on.
  bool frugal_;
  T stride_, least_ = 0, best_ = 0;  ///< Powers of ten, of mu.
  std::map<T, T> errors_;            ///< By power.
  std::map<T, typename SvmSearch<T>::Labelling> labels_;
  bool chose_by_labels_ = false;
};

}  // namespace bilevel::detail

#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <utility>
#include <vector>

#include "bilevel/core/parallel.hpp"
#include "bilevel/data/folds.hpp"
#include "bilevel/models/cleaning/weighted_svm.hpp"

namespace bilevel::detail {

/// -log(floor + (1 - floor - gap) / (1 + exp(-margin))), and minus its derivative: a label's chance
/// rises with its margin from `floor` to 1 - `gap`.
template <Real T>
std::pair<T, T> logistic_loss(T margin, T floor, T gap) {
  const T decay = std::exp(-std::abs(margin));
  const T wrong = (margin > 0 ? decay : 1) / (1 + decay);
  if (floor == 0) return {std::max(-margin, T(0)) + std::log1p(decay), wrong};
  const T earned = (1 - floor - gap) * (1 - wrong);
  return {-std::log(floor + earned), wrong * earned / (floor + earned)};
}

/// What F adds to the validation loss. Without it, a weight per row fits the noise of a small
/// validation set, and the weights that do so say little about which labels are wrong.
template <Real T>
struct WeightPrior {
  /// Rows that fit alike weigh alike: `spread` times the mean of psi(d_i), where d_i is
  /// x_i + slope_i * loss_i less its mean. psi(d) is d^2 / 2 below 0 and e^d - 1 - d above, so that
  /// no few rows can take over the fit.
  T spread = 0;
  std::array<T, 2> slopes{};  ///< For the rows labelled negative, and positive.
  T lean = 0;                 ///< How much more d counts a row that is labelled positive.
  /// `anchor` times half the squared distance of x's mean from `level`.
  T anchor = 0, level = 0;
  /// `ridge` times half the squared norm of the coefficients of standardised features.
  T ridge = 0;
  /// The factor on the margins in F's validation loss. The SVM's scores are smaller than log odds,
  /// and at 1 the loss makes up for that by a threshold that favours the larger class.
  T gain = 1;
  /// The chance that this loss leaves to either label, however far a row is from the boundary. A
  /// bounded loss is nearer to the count of errors, where no line fits the classes.
  T floor = 0;
  /// `trust` times that loss, summed over the training rows. Flips have given their labels,
  /// negative and positive, to the shares `strays` of the other class, so a misfit there surprises
  /// less.
  T trust = 0;
  std::array<T, 2> strays{};
  /// `wall` times half the squared distance of x from the box of `reach` around `level`. Where the
  /// validation rows can be separated, their loss falls for ever as the weights part, and the SVM
  /// becomes too ill conditioned to solve.
  T wall = 0, reach = 7;
};

/// Hyper-cleaning as a bilevel program. x has the log weight of each row that some split trains on,
/// and y the (w, b) of each split in turn.
template <Real T>
class CleaningProgram {
 public:
  /// The store and the splits must outlive the program.
  CleaningProgram(const RowStore<T>& store, const Vector<T>& signs,
                  const std::vector<Split>& splits, int threads)
      : store_(store),
        splits_(splits),
        threads_(threads),
        deviations_(store.spread().cwiseQuotient(store.scale())),
        share_(Vector<T>::Zero(store.rows())),
        weights_(share_),
        by_row_(share_),
        by_split_(std::ssize(splits)),
        mean_model_(store.columns()),
        model_gradient_(store.columns()) {
    svms_.reserve(splits.size());
    for (const Split& split : splits) {
      svms_.emplace_back(store, split.train);
      for (const Index row : split.train) share_[row] += 1;
      validation_rows_ += static_cast<T>(split.validation.size());
    }
    share_ /= static_cast<T>(split_count());
    for (Index row = 0; row < store.rows(); ++row) {
      if (share_[row] > 0) trained_.push_back(row);
    }
    signs_ = take_rows(signs, trained_);
    misfit_.resize(x_size());
    pull_.resize(x_size());
    label_pull_.resize(x_size());
  }

  WeightPrior<T> prior;

  [[nodiscard]] Index split_count() const { return std::ssize(splits_); }
  [[nodiscard]] Index x_size() const { return std::ssize(trained_); }
  [[nodiscard]] Index y_size() const { return split_count() * store_.columns(); }
  [[nodiscard]] T validation_rows() const { return validation_rows_; }
  /// The standard deviation of each feature as it is stored.
  [[nodiscard]] const Vector<T>& deviations() const { return deviations_; }
  /// The row of each entry of x.
  [[nodiscard]] const std::vector<Index>& trained() const { return trained_; }
  /// For each row, the fraction of the splits that train on it.
  [[nodiscard]] const Vector<T>& share() const { return share_; }
  /// Split t's part of a vector like y.
  [[nodiscard]] auto part(auto&& y, Index t) const {
    return y.segment(t * store_.columns(), store_.columns());
  }

  /// exp(x) by row, and zero for the rows that no split trains on.
  const Vector<T>& weights(ConstRef<T> x) {
    if (!identical<T>(x, log_weights_)) {
      log_weights_ = x;
      for (Index k = 0; k < x_size(); ++k) weights_[row(k)] = std::exp(x[k]);
      for (WeightedSvm<T>& svm : svms_) svm.set_weights(weights_);
    }
    return weights_;
  }

  /// The sum over the splits t of term(t's SVM with the weights exp(x), t).
  template <class Term>
  T sum_over_splits(ConstRef<T> x, const Term& term) {
    weights(x);
    parallel_for(split_count(), threads_,
                 [&](Index t) { by_split_[t] = term(svms_[static_cast<std::size_t>(t)], t); });
    return by_split_.sum();
  }

  T lower_value(ConstRef<T> x, ConstRef<T> y) {
    return sum_over_splits(x, [&](WeightedSvm<T>& svm, Index t) { return svm.value(part(y, t)); });
  }

  void lower_gradient_y(ConstRef<T> x, ConstRef<T> y, Ref<T> dy) {
    sum_over_splits(x, [&](WeightedSvm<T>& svm, Index t) {
      part(dy, t) = svm.gradient(part(y, t));
      return T(0);
    });
  }

  void lower_gradient_x(ConstRef<T> x, ConstRef<T> y, Ref<T> dx) {
    weights(x);
    by_row_.setZero();
    for (Index t = 0; WeightedSvm<T> & svm : svms_) svm.add_weight_gradient(part(y, t++), by_row_);
    for (Index k = 0; k < x_size(); ++k) dx[k] = by_row_[row(k)];
  }

  /// Minimises f + tilt . y from y, to a decrement of `enough`; see WeightedSvm.
  void solve_tilted(ConstRef<T> x, Ref<T> y, ConstRef<T> tilt, T enough) {
    sum_over_splits(x, [&](WeightedSvm<T>& svm, Index t) {
      svm.minimise(part(y, t), part(tilt, t), enough / static_cast<T>(split_count()));
      return T(0);
    });
  }

  T decrement(ConstRef<T> x, ConstRef<T> gradient) {
    return sum_over_splits(
        x, [&](WeightedSvm<T>& svm, Index t) { return svm.decrement(part(gradient, t)); });
  }

  /// Solves the lower level from y, to this relative accuracy in value.
  bool solve_lower(ConstRef<T> x, Ref<T> y, T accuracy) {
    return sum_over_splits(x, [&](WeightedSvm<T>& svm, Index t) {
             return T(svm.minimise(part(y, t), accuracy) ? 0 : 1);
           }) == 0;
  }

  /// The mean over the splits of the mean logistic loss on their validation rows. WeightPrior
  /// explains `gain` and `floor`.
  T validation_loss(ConstRef<T> y, Ref<T> dy, T gain = 1, T floor = 0) const {
    dy.setZero();
    T total = 0;
    for (Index t = 0; const Split& split : splits_) {
      const T each = 1 / static_cast<T>(split_count() * std::ssize(split.validation));
      for (const Index held_out : split.validation) {
        const auto [loss, pull] =
            logistic_loss(gain * store_.dot(held_out, part(y, t).data()), floor, floor);
        total += each * loss;
        store_.add_to(held_out, -each * gain * pull, part(dy, t).data());
      }
      ++t;
    }
    return total;
  }

  /// F and its gradient. The prior looks at the mean of the splits' models.
  T upper(ConstRef<T> x, ConstRef<T> y, Ref<T> dx, Ref<T> dy) {
    if (!identical<T>(x, last_.x) || !identical<T>(y, last_.y)) {
      last_.x = last_.dx = x;
      last_.y = last_.dy = y;
      mean_model_ = Matrix<T>::Map(y.data(), store_.columns(), split_count()).rowwise().mean();
      last_.value =
          validation_loss(y, last_.dy, prior.gain, prior.floor) + prior_value(x, last_.dx);
      for (Index t = 0; t < split_count(); ++t) {
        part(last_.dy, t) += model_gradient_ / static_cast<T>(split_count());
      }
    }
    dx = last_.dx;
    dy = last_.dy;
    return last_.value;
  }

 private:
  [[nodiscard]] Index row(Index k) const { return trained_[static_cast<std::size_t>(k)]; }
  [[nodiscard]] T slope(Index k) const { return prior.slopes[signs_[k] > 0 ? 1 : 0]; }

  /// The prior's loss of the training labels at these margins. Its slopes go to label_pull_.
  T label_loss(const Vector<T>& margins) {
    label_pull_.setZero();
    T total = 0;
    for (Index k = 0; prior.trust > 0 && k < x_size(); ++k) {
      const T stray = prior.strays[signs_[k] > 0 ? 1 : 0];
      const T gap = (1 - stray) * prior.floor;
      const auto [loss, pull] = logistic_loss(prior.gain * margins[k], stray + gap, gap);
      total += prior.trust * loss;
      label_pull_[k] = prior.trust * prior.gain * pull;
    }
    return total;
  }

  /// The prior at x and mean_model_. Its gradient in the latter goes to model_gradient_.
  T prior_value(ConstRef<T> x, Ref<T> dx) {
    const auto rows = static_cast<T>(x_size());
    auto misfit = misfit_.array();
    auto pull = pull_.array();
    for (Index k = 0; k < x_size(); ++k) misfit[k] = store_.dot(row(k), mean_model_.data());
    const T labels = label_loss(misfit_);
    // With m the margin: the loss is log(1 + e^-|m|) - min{m, 0}, and its slope e^-loss - 1.
    pull = (1 + (-misfit.abs()).exp()).log() - misfit.min(T(0));
    for (Index k = 0; k < x_size(); ++k)
      misfit[k] = x[k] + slope(k) * pull[k] + prior.lean * signs_[k] / 2;
    pull = 1 - (-pull).exp();
    misfit -= misfit.mean();
    const auto below = misfit.min(T(0));
    dx.array() = misfit.max(T(0)).exp() - 1 + below;
    const T cost = (dx.array() - misfit + below.square() / 2).sum();
    dx.array() = (dx.array() - dx.mean()) * (prior.spread / rows);

    const auto standardised = mean_model_.head(deviations_.size()).cwiseProduct(deviations_);
    model_gradient_ << prior.ridge * standardised.cwiseProduct(deviations_), T(0);
    for (Index k = 0; k < x_size(); ++k) {
      store_.add_to(row(k), -slope(k) * pull_[k] * dx[k] - label_pull_[k], model_gradient_.data());
    }

    const T drift = x.mean() - prior.level;
    dx.array() += prior.anchor * drift / rows;
    T outside = 0;
    for (Index k = 0; k < x_size(); ++k) {
      const T excess =
          x[k] - std::clamp(x[k], prior.level - prior.reach, prior.level + prior.reach);
      outside += excess * excess;
      dx[k] += prior.wall * excess;
    }
    const T squares = prior.wall * outside + prior.anchor * drift * drift +
                      prior.ridge * standardised.squaredNorm();
    return labels + prior.spread * cost / rows + squares / 2;
  }

  const RowStore<T>& store_;
  const std::vector<Split>& splits_;
  int threads_;
  T validation_rows_ = 0;
  Vector<T> deviations_;
  std::vector<WeightedSvm<T>> svms_;
  std::vector<Index> trained_;
  Vector<T> share_, weights_, by_row_, by_split_, mean_model_, model_gradient_;
  Vector<T> log_weights_, signs_, misfit_, pull_, label_pull_;
  struct {
    Vector<T> x, y, dx, dy;
    T value = 0;
  } last_;  ///< Of `upper`: the step rule and the loop ask for the same point.
};

/// The program's F as a functor.
template <Real T>
struct CleaningUpper {
  CleaningProgram<T>* program;

  T operator()(ConstRef<T> x, ConstRef<T> y) const {
    Vector<T> dx(x.size());
    Vector<T> dy(y.size());
    return program->upper(x, y, dx, dy);
  }
  void gradient(ConstRef<T> x, ConstRef<T> y, Ref<T> dx, Ref<T> dy) const {
    program->upper(x, y, dx, dy);
  }
};

/// The program's f as a functor.
template <Real T>
struct CleaningLower {
  CleaningProgram<T>* program;

  T operator()(ConstRef<T> x, ConstRef<T> y) const { return program->lower_value(x, y); }
  void gradient_x(ConstRef<T> x, ConstRef<T> y, Ref<T> dx) const {
    program->lower_gradient_x(x, y, dx);
  }
  void gradient_y(ConstRef<T> x, ConstRef<T> y, Ref<T> dy) const {
    program->lower_gradient_y(x, y, dy);
  }
  void gradient(ConstRef<T> x, ConstRef<T> y, Ref<T> dx, Ref<T> dy) const {
    gradient_x(x, y, dx);
    gradient_y(x, y, dy);
  }
};

}  // namespace bilevel::detail

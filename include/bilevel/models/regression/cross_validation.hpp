#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "bilevel/core/parallel.hpp"
#include "bilevel/core/types.hpp"
#include "bilevel/data/folds.hpp"
#include "bilevel/models/regression/design.hpp"
#include "bilevel/models/regression/penalised_fit.hpp"

namespace bilevel::detail {

/// The folds of a regression, taken together. A vector `betas` holds each fold's coefficients in
/// turn, and `penalties` holds one per group and then the l1 penalty. Values are means over folds.
template <Real T>
class CrossValidation {
 public:
  static constexpr Blend<T> training{1, 0};
  static constexpr Blend<T> validation{0, 1};

  /// The design must outlive this.
  CrossValidation(const Design<T>& design, const std::vector<Split>& splits, int threads)
      : design_(&design), threads_(threads), values_(std::ssize(splits)) {
    fits_.reserve(splits.size());
    for (const Split& split : splits) {
      fits_.emplace_back(FoldLoss<T>(design, split.train, split.validation));
    }
    if (2 * features() <= design.rows() && features() <= FoldLoss<T>::gram_limit(design)) {
      form_whole_grams(splits);
    }
  }

  [[nodiscard]] const Design<T>& design() const { return *design_; }
  [[nodiscard]] const Groups& groups() const { return design_->groups(); }
  [[nodiscard]] Index features() const { return design_->columns(); }
  [[nodiscard]] Index folds() const { return std::ssize(fits_); }
  /// The size of `betas`.
  [[nodiscard]] Index size() const { return folds() * features(); }
  PenalisedFit<T>& fold(Index t) { return fits_[t]; }

  template <class Betas>
  [[nodiscard]] auto part(Betas& betas, Index t) const {
    return betas.segment(t * features(), features());
  }

  /// A `light` body, such as one product, is worth threads only on large data.
  template <class Body>
  void for_each_fold(const Body& body, bool light = true) {
    const bool small = std::min(design_->entries(), features() * features()) < 100'000;
    parallel_for(folds(), light && small ? 1 : threads_, [&](Index t) { body(t, fits_[t]); });
  }

  /// Fits fall short once it has passed.
  void set_deadline(const Deadline& deadline) { deadline_ = deadline; }
  [[nodiscard]] const Deadline& deadline() const { return deadline_; }

  /// The nonzero coefficients per training row.
  [[nodiscard]] T crowding(ConstRef<T> betas) const {
    Index rows = 0;
    for (const auto& fit : fits_) rows += fit.loss().train_count();
    return static_cast<T>((betas.array() != 0).count()) / static_cast<T>(rows);
  }

  /// Minimises the blended loss plus the penalties, from `betas`. False if a fold fell short.
  bool fit(Blend<T> blend, ConstRef<T> penalties, T tolerance, Ref<T> betas) {
    for_each_fold(
        [&](Index t, PenalisedFit<T>& fit) {
          fit.loss().set_blend(blend);
          values_[t] = fit.solve(penalties, tolerance, part(betas, t), deadline_) ? 1 : 0;
        },
        false);
    return values_.minCoeff() > 0;
  }

  T error(Blend<T> blend, ConstRef<T> betas) {
    for_each_fold([&](Index t, PenalisedFit<T>& fit) {
      values_[t] = fit.loss().value(blend, part(betas, t));
    });
    return values_.mean();
  }

  void error_gradient(Blend<T> blend, ConstRef<T> betas, Ref<T> out) {
    for_each_fold([&](Index t, PenalisedFit<T>& fit) {
      fit.loss().gradient(blend, part(betas, t), part(out, t));
    });
    out /= static_cast<T>(folds());
  }

  /// What each penalty multiplies: the groups' norms, then, if `out` has room, the l1 norm.
  void norms(ConstRef<T> betas, Ref<T> out) const {
    out.setZero();
    for (Index t = 0; t < folds(); ++t) {
      const auto beta = part(betas, t);
      for (Index m = 0; m < groups().count(); ++m) {
        out[m] += beta.segment(groups().start(m), groups().size(m)).norm();
      }
    }
    if (out.size() > groups().count()) out[groups().count()] = betas.template lpNorm<1>();
    out /= static_cast<T>(folds());
  }

  /// Adds a subgradient of weights . norms.
  void add_norms_gradient(ConstRef<T> betas, ConstRef<T> weights, Ref<T> sum) const {
    const T share = 1 / static_cast<T>(folds());
    const T l1 = weights.size() > groups().count() ? weights[groups().count()] : 0;
    sum += (share * l1) * betas.cwiseSign();
    for (Index t = 0; t < folds(); ++t) {
      for (Index m = 0; m < groups().count(); ++m) {
        const Index start = t * features() + groups().start(m);
        const auto beta = betas.segment(start, groups().size(m));
        const T norm = beta.norm();
        if (norm > 0) sum.segment(start, beta.size()) += (share * weights[m] / norm) * beta;
      }
    }
  }

  /// The largest variance of a group's columns on the training rows of any fold.
  [[nodiscard]] T group_curvature(Index group) const {
    T largest = 0;
    for (const auto& fit : fits_) {
      const Vector<T>& variances = fit.loss().variances();
      largest = std::max(largest,
                         variances.segment(groups().start(group), groups().size(group)).maxCoeff());
    }
    return largest;
  }

  /// False if every column is constant on each fold's training rows.
  [[nodiscard]] bool has_variation() const {
    return std::any_of(fits_.begin(), fits_.end(),
                       [](const auto& fit) { return max_abs(fit.loss().variances()) > 0; });
  }

  /// The least penalty that keeps a group at zero in every fold, at the last fit.
  [[nodiscard]] T threshold(Index group) const {
    T largest = 0;
    for (const auto& fit : fits_) largest = std::max(largest, fit.threshold(group));
    return largest;
  }

  /// The sums of a a' over all rows, if they were formed.
  [[nodiscard]] const Matrix<T>& whole_gram() const { return whole_gram_; }

 private:
  /// With many more rows than columns, one pass over the rows serves every fit. In T-fold
  /// cross-validation a fold's training sums are the other folds' validation sums.
  void form_whole_grams(const std::vector<Split>& splits) {
    const std::vector<Index> columns = row_range(0, features());
    const auto sums = [&](Indices rows) {
      Matrix<T> gram(features(), features());
      design_->gram(rows, columns, gram);
      return gram;
    };
    std::vector<Matrix<T>> held_out(splits.size());
    for_each_fold([&](Index t, auto&) { held_out[t] = sums(splits[t].validation); }, false);
    if (partitions_rows(splits)) {
      whole_gram_.setZero(features(), features());
      for (const Matrix<T>& gram : held_out) whole_gram_ += gram;
    }
    for_each_fold(
        [&](Index t, PenalisedFit<T>& fit) {
          // The difference is exact enough unless the held-out rows dominate a column.
          const bool by_difference =
              whole_gram_.size() > 0 &&
              (held_out[t].diagonal().array() <= T(0.9999) * whole_gram_.diagonal().array()).all();
          Matrix<T> train = by_difference ? whole_gram_ - held_out[t] : sums(splits[t].train);
          fit.loss().adopt(std::move(train), std::move(held_out[t]));
        },
        false);
  }

  [[nodiscard]] bool partitions_rows(const std::vector<Split>& splits) const {
    std::vector<Index> held_out(design_->rows());
    for (const Split& split : splits) {
      if (std::ssize(split.train) + std::ssize(split.validation) != design_->rows()) return false;
      for (const Index row : split.validation) ++held_out[row];
    }
    return std::count(held_out.begin(), held_out.end(), 1) == design_->rows();
  }

  const Design<T>* design_;
  int threads_;
  Deadline deadline_;
  std::vector<PenalisedFit<T>> fits_;
  Vector<T> values_;
  Matrix<T> whole_gram_;
};

}  // namespace bilevel::detail

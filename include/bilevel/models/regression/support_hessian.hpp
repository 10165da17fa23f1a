#pragma once

#include <cmath>
#include <vector>

#include "bilevel/core/types.hpp"
#include "bilevel/models/algebra/cholesky.hpp"
#include "bilevel/models/regression/conjugate_gradient.hpp"
#include "bilevel/models/regression/fold_loss.hpp"

namespace bilevel::detail {

/// The Hessian of loss + sum_m lambda_m |beta_m| + l1 |beta|_1 in the nonzero coefficients, where
/// it is smooth: the loss's block plus lambda_m (I - u u') / |beta_m| with u = beta_m / |beta_m|.
template <Real T>
class SupportHessian {
 public:
  /// The nonzero coefficients of one group: a segment of the support.
  struct Block {
    Index group, start, size;
    T norm, bend;  ///< |beta_m|, and lambda_m over it.
  };

  static constexpr T least_damping = 1e4 * machine_epsilon<T>;

  explicit SupportHessian(Index columns)
      : unit_(columns), inverse_diagonal_(columns), iteration_(columns) {
    support_.reserve(columns);
  }

  [[nodiscard]] Indices support() const { return support_; }
  [[nodiscard]] Index size() const { return std::ssize(support_); }
  [[nodiscard]] const std::vector<Block>& blocks() const { return blocks_; }
  /// The u of each block, end to end.
  [[nodiscard]] auto unit() const { return unit_.head(size()); }

  /// Factors by Cholesky if the loss has Gram matrices; otherwise `solve` iterates. The
  /// diagonal is raised by the share `damping`, which keeps steps finite where H is singular.
  void factor(const FoldLoss<T>& loss, ConstRef<T> beta, ConstRef<T> penalties,
              T damping = least_damping) {
    damping_ = damping;
    find_blocks(loss, beta, penalties);
    factored_ = loss.has_gram();
    if (factored_) cholesky_.factor(size(), [&](MatrixRef<T> lower) { fill(loss, lower); });
  }

  /// Replaces v by H^-1 v; if that takes iterations, to the given relative accuracy.
  void solve(FoldLoss<T>& loss, T accuracy, Ref<T> v) {
    if (factored_) return cholesky_.solve(v);
    const auto multiply = [&](ConstRef<T> in, Ref<T> out) {
      loss.multiply(support_, in, out);
      out += damping_ * in.cwiseQuotient(inverse_diagonal_.head(size()));
      for (const Block& block : blocks_) {
        if (block.size == 1) continue;
        const auto u = unit_.segment(block.start, block.size);
        const auto part = in.segment(block.start, block.size);
        out.segment(block.start, block.size) += block.bend * (part - u.dot(part) * u);
      }
    };
    iteration_.solve(multiply, inverse_diagonal_.head(size()), accuracy, 100, v);
  }

 private:
  void find_blocks(const FoldLoss<T>& loss, ConstRef<T> beta, ConstRef<T> penalties) {
    support_.clear();
    blocks_.clear();
    for (const Index j : loss.working_set()) {
      if (beta[j] == 0) continue;
      const Index group = loss.design().group_of(j);
      if (blocks_.empty() || blocks_.back().group != group) {
        blocks_.push_back({group, size(), 0, 0, 0});
      }
      ++blocks_.back().size;
      unit_[size()] = beta[j];
      support_.push_back(j);
    }
    for (Block& block : blocks_) {
      block.norm = unit_.segment(block.start, block.size).norm();
      block.bend = penalties[block.group] / block.norm;
      for (Index k = block.start; k < block.start + block.size; ++k) {
        unit_[k] /= block.norm;
        inverse_diagonal_[k] =
            1 / (loss.curvature(support_[k]) + block.bend * (1 - unit_[k] * unit_[k]));
      }
    }
  }

  void fill(const FoldLoss<T>& loss, MatrixRef<T> lower) const {
    for (const Block& block : blocks_) {
      const Index end = block.start + block.size;
      for (Index l = block.start; l < end; ++l) {
        for (Index k = l + 1; k < size(); ++k)
          lower(k, l) = loss.curvature(support_[k], support_[l]);
        for (Index k = l + 1; k < end; ++k) lower(k, l) -= block.bend * unit_[k] * unit_[l];
        lower(l, l) = (1 + damping_) / inverse_diagonal_[l];
      }
    }
  }

  std::vector<Index> support_;
  std::vector<Block> blocks_;
  Vector<T> unit_, inverse_diagonal_;
  Cholesky<T> cholesky_;
  T damping_ = least_damping;
  bool factored_ = false;
  ConjugateGradient<T> iteration_;
};

}  // namespace bilevel::detail

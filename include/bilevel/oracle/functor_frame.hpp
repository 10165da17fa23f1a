#pragma once

#include <deque>
#include <memory>

#include "bilevel/convex/units.hpp"
#include "bilevel/oracle/scales.hpp"
#include "bilevel/problem/probing/functor_derivatives.hpp"

namespace bilevel::detail {

/// An oracle's upper rows from `first` on, for those that are no functor of the caller's.
template <Real T>
class OwnRowsView final : public FunctorView<T> {
 public:
  /// The oracle must outlive it.
  OwnRowsView(const Oracle<T>& oracle, Index first) : o_(oracle), all_(oracle.upper_row_count) {
    this->role = Role::Inequalities;
    this->sizes = {o_.nx, o_.ny, leader_size(o_) - o_.nx - o_.ny};
    this->rows = o_.upper_row_count - first;
  }

  [[nodiscard]] bool has(Member member) const override { return member == Member::Gradient; }
  void values(ConstRef<T> u, Ref<T> out) const override {
    o_.upper_rows(u, all_);
    blas::copy(out, blas::tail(all_, this->rows));
  }
  T derive(Member /*member*/, ConstRef<T> u, ConstRef<T> weights, Ref<T> out) const override {
    blas::fill(all_, 0);
    blas::copy(blas::tail(all_, this->rows), weights);
    blas::fill(out, 0);
    o_.add_upper_rows_gradient(u, all_, out);
    return not_a_number<T>;
  }

 private:
  const Oracle<T>& o_;
  mutable Vector<T> all_;
};

/// The functors that one oracle brings in, with what is known of them, in that oracle's variables.
template <Real T>
class FunctorFrame {
 public:
  struct Term {
    Term(const FunctorView<T>& view, Index first) : derivatives(view), first_row(first) {}

    FunctorDerivatives<T> derivatives;
    Index first_row;  ///< Among the rows of its level.
  };

  /// The oracle's own, which it keeps.
  static FunctorFrame& of(const Oracle<T>& o) {
    if (!o.learnt.derivatives) o.learnt.derivatives = std::shared_ptr<void>(new FunctorFrame(o));
    return *static_cast<FunctorFrame*>(o.learnt.derivatives.get());
  }

  const Oracle<T>& oracle;
  std::deque<Term> terms;

  /// The site at a point of other variables, in which an entry's length is 1 + |u|. The units may
  /// be empty.
  const ProbeSite<T>& site(ConstRef<T> point, const Units<T>& units, bool second_order) {
    if (site_.point.size() == 0) describe_sets();
    site_.second_order = second_order;
    const auto u = blas::head(point, site_.point.size());
    blas::generate(site_.length, [&](Index j) { return 1 + std::abs(u[j]); });
    if (units.unit.size() == 0) {
      blas::copy(site_.point, u);
    } else {
      units.to_own(u, 0, site_.point);
      units.scale_gradient(site_.length, 0);
    }
    return site_;
  }

  /// Adds the objectives' gradients that have been taken to the oracle's count.
  void count_evaluations() {
    for (Term& term : terms) {
      const Index count = term.derivatives.take_evaluations();
      if (!term.derivatives.view().has_rows()) oracle.evaluations += count;
    }
  }

 private:
  explicit FunctorFrame(const Oracle<T>& o) : oracle(o), views_(o.functors()) {
    Index lower_rows = 0;
    Index upper_rows = o.wrapped() != nullptr ? o.wrapped()->upper_row_count : 0;
    for (const auto& view : views_) {
      if (view->in_constraint) continue;
      Index& next = view->of_follower ? lower_rows : upper_rows;
      terms.emplace_back(*view, next);
      if (view->has_rows()) next += view->rows;
    }
    if (upper_rows == o.upper_row_count) return;
    views_.emplace_back(new OwnRowsView<T>(o, upper_rows));
    terms.emplace_back(*views_.back(), upper_rows);
  }

  /// A product of intervals that has only a projection shows its bounds to that.
  void describe_sets() {
    const Index size = leader_size(oracle);
    SetDescription<T> set(oracle.size());
    for (const Block block : {Block::X, Block::Y, Block::Z}) {
      if (oracle.describe(block, set, oracle.first(block))) continue;
      site_.coupled |= !oracle.separable(block);
      for (Vector<T>* bound : {&set.lower, &set.upper}) {
        if (oracle.separable(block)) oracle.project(block, oracle.part(*bound, block));
      }
    }
    site_.coupled |= !set.rows.empty();
    site_.steep = oracle.steep_bounds;
    site_.lower.swap(set.lower);
    site_.upper.swap(set.upper);
    for (Vector<T>* v : {&site_.point, &site_.length}) v->resize(size);
  }

  FunctorViews<T> views_;
  ProbeSite<T> site_;
};

}  // namespace bilevel::detail

#pragma once

#include <stdexcept>

#include "bilevel/core/precompiled.hpp"
#include "bilevel/oracle/functor_frame.hpp"

namespace bilevel::detail {

/// What kind of linear algebra suits some derivatives.
struct Fill {
  enum Kind : std::uint8_t {
    Sparse,
    Dense,      ///< The matrices can be had, but are too full to gain from their zeros.
    MatrixFree  ///< They cannot be had within the limits.
  };

  Kind kind = Sparse;
  Index entries = 0;
  Index evaluations = 0;  ///< The gradients for one refresh of them all, apart from checks.
};

/// The sparse Jacobians and Hessians of any oracle, in its variables. Nothing is evaluated until it
/// is asked for, and what is found is kept by the oracle that holds the functors.
///
/// Each member owns the matrix that it returns, and overwrites it at its next call. Explicit zeros
/// keep its pattern fixed until `revision()` changes. Hessians hold both triangles.
template <Real T>
class SparseDerivatives {
 public:
  /// Of F, f, the rows of (g, h) and the upper rows. Null stands for zeros.
  struct Weights {
    T upper = 0, lower = 0;
    const T* lower_rows = nullptr;
    const T* upper_rows = nullptr;
  };
  /// The Jacobian of (g, h) with the Hessian of L in y, with that in (x, y), or with all the rest.
  enum class Part : std::uint8_t { LowerYY, Lower, All };

  /// Hessians by differences take twice the gradients, and are far more accurate.
  bool second_order = false;

  /// The oracle must outlive it.
  explicit SparseDerivatives(const Oracle<T>& oracle) : o_(oracle) {}

  /// x and y, and z too if F or the upper rows take it.
  [[nodiscard]] Index columns() const { return leader_size(o_); }
  [[nodiscard]] Index revision() const { return revision_; }

  const SparseRows<T>& lower_jacobian(ConstRef<T> point) { return refresh(LowerRows, point, {}); }
  const SparseRows<T>& upper_jacobian(ConstRef<T> point) { return refresh(UpperRows, point, {}); }
  /// Of L, with the point's multipliers.
  const SparseRows<T>& lower_hessian_yy(ConstRef<T> point) {
    return refresh(LowerInY, point, {.lower = 1, .lower_rows = o_.z(point).data()});
  }
  const SparseRows<T>& lower_hessian(ConstRef<T> point) {
    return refresh(LowerInXY, point, {.lower = 1, .lower_rows = o_.z(point).data()});
  }
  /// Its pattern is that of all the terms, whatever their weights.
  const SparseRows<T>& hessian(ConstRef<T> point, const Weights& weights) {
    return refresh(Everything, point, weights);
  }

  /// Finds the patterns of a part. Unless that gives MatrixFree, its matrices may be asked for.
  Fill fill(ConstRef<T> point, Part part, const ProbeLimits& limits = {});

  /// It takes about twenty gradients of each functor that declares nothing, once.
  Degrees degrees(ConstRef<T> point);

 private:
  enum Target : std::uint8_t { LowerRows, UpperRows, LowerInY, LowerInXY, Everything };
  using Term = typename FunctorFrame<T>::Term;

  struct Frame {
    FunctorFrame<T>* functors;
    Units<T> units;  // from this oracle's variables to theirs; empty if they are the same
  };
  /// One functor's share of a sum.
  struct Share {
    const SparseRows<T>* matrix = nullptr;
    const T* unit = nullptr;
    T factor = 0;
    Index first_row = 0;
    Index entries = -1;  // when the slots were found; a pattern only grows
    std::vector<int> slots{};
  };
  struct Sum {
    SparseRows<T> matrix;
    std::vector<Share> shares;
    bool made = false;
  };

  static bool takes(Target target, const FunctorView<T>& f) {
    if (target <= UpperRows) return f.has_rows() && f.of_follower == (target == LowerRows);
    return target == Everything || f.of_follower;
  }

  void find_frames() {
    Units<T> units;
    for (const Oracle<T>* o = &o_; o != nullptr; o = o->wrapped()) {
      if (FunctorFrame<T>& own = FunctorFrame<T>::of(*o); !own.terms.empty())
        frames_.push_back({&own, units});
      const Units<T>* inner = o->own_units();
      if (inner == nullptr) continue;
      if (units.unit.size() == 0) {
        units = *inner;
        continue;
      }
      if (!units.has_origin()) units.origin.setZero(units.unit.size());
      inner->to_own(units.origin, 0, units.origin);
      inner->scale_gradient(units.unit, 0);
    }
  }

  /// Calls `use(term, site, unit)` for the functors that a target takes. The units may be null.
  template <class Use>
  void for_terms(Target target, ConstRef<T> point, const Use& use) {
    if (frames_.empty()) find_frames();
    for (Frame& frame : frames_) {
      const ProbeSite<T>& site = frame.functors->site(point, frame.units, second_order);
      for (Term& term : frame.functors->terms) {
        if (takes(target, term.derivatives.view()))
          use(term, site, frame.units.unit.size() > 0 ? frame.units.unit.data() : nullptr);
      }
      frame.functors->count_evaluations();
    }
  }

  /// The factor on a functor's Hessian, and the weights on its rows.
  static std::pair<T, blas::ConstSlice<T>> weigh(const Term& term, const Weights& weights) {
    static constexpr T one = 1;
    const FunctorView<T>& f = term.derivatives.view();
    if (!f.has_rows()) {
      const T upper = f.role == Role::Subtracted ? -weights.upper : weights.upper;
      return {f.of_follower ? weights.lower : upper, {&one, 1}};
    }
    const T* rows = f.of_follower ? weights.lower_rows : weights.upper_rows;
    if (rows == nullptr || f.degree == Degree::Linear) return {0, {&one, 1}};
    const blas::ConstSlice<T> own(rows + term.first_row, f.rows);
    return {max_abs(own) == 0 ? 0 : 1, own};
  }

  const SparseRows<T>& refresh(Target target, ConstRef<T> point, const Weights& weights);
  void merge_patterns(Target target, Sum& sum);

  const Oracle<T>& o_;
  std::vector<Frame> frames_;
  std::array<Sum, 5> sums_;
  Index revision_ = 0;
};

template <Real T>
const SparseRows<T>& SparseDerivatives<T>::refresh(Target target, ConstRef<T> point,
                                                   const Weights& weights) {
  Sum& sum = sums_[target];
  const bool of_rows = target <= UpperRows, only_y = target == LowerInY;
  bool changed = !sum.made;
  std::size_t k = 0;
  for_terms(target, point, [&](Term& term, const ProbeSite<T>& site, const T* unit) {
    if (k == sum.shares.size()) sum.shares.emplace_back();
    Share& share = sum.shares[k++];
    FunctorDerivatives<T>& d = term.derivatives;
    const auto weight = weigh(term, weights);
    share.factor = of_rows ? 1 : weight.first;
    if (share.factor != 0) {
      share.matrix = of_rows ? d.jacobian(site) : d.hessian(site, weight.second, only_y);
    } else {
      const auto* pattern = d.hessian_pattern(site, only_y, {});
      share.matrix = pattern != nullptr ? &pattern->matrix : nullptr;
    }
    if (share.matrix == nullptr)
      throw std::length_error(text("bilevel: a derivative of ", d.view().name, " is too dense"));
    share.unit = unit != nullptr && only_y ? unit + o_.nx : unit;
    share.first_row = of_rows ? term.first_row : 0;
    changed |= share.entries != share.matrix->nonZeros();
  });
  if (changed) merge_patterns(target, sum);

  T* values = sum.matrix.valuePtr();
  std::fill_n(values, sum.matrix.nonZeros(), T(0));
  for (const Share& share : sum.shares) {
    if (share.factor == 0 || share.entries == 0) continue;
    // Without slots, its entries lie in one run.
    const int* slots = share.slots.empty() ? nullptr : share.slots.data();
    Index next = slots == nullptr ? sum.matrix.outerIndexPtr()[share.first_row] : 0;
    if (slots == nullptr && share.unit == nullptr) {
      blas::kernel::combine(values + next, values + next, share.factor, share.matrix->valuePtr(),
                            share.entries);
      continue;
    }
    const T* unit = share.unit;
    for_entries(*share.matrix, [&](Index i, Index j, T value) {
      if (unit != nullptr) value *= of_rows ? unit[j] : unit[i] * unit[j];
      values[slots == nullptr ? next : slots[next]] += share.factor * value;
      ++next;
    });
  }
  return sum.matrix;
}

template <Real T>
void SparseDerivatives<T>::merge_patterns(Target target, Sum& sum) {
  const Index lower = primal_size(o_);
  const std::array rows{o_.minimax ? 0 : o_.nz, o_.upper_row_count, o_.ny, lower, columns()};
  const std::array widths{o_.nx + o_.ny, columns(), o_.ny, lower, columns()};
  SparseRows<T> merged = assemble<T>(rows[target], widths[target], [&](const auto& add) {
    for (const Share& share : sum.shares)
      for_entries(*share.matrix, [&](Index i, Index j, T) { add(share.first_row + i, j, T(0)); });
  });
  if (std::exchange(sum.made, true) && merged.nonZeros() > sum.matrix.nonZeros()) ++revision_;
  if (merged.nonZeros() > sum.matrix.nonZeros() || merged.size() != sum.matrix.size() ||
      merged.cols() != sum.matrix.cols())
    sum.matrix.swap(merged);
  for (Share& share : sum.shares) {
    share.entries = share.matrix->nonZeros();
    share.slots.clear();
    if (target <= UpperRows || share.entries == sum.matrix.nonZeros()) continue;
    share.slots.reserve(static_cast<std::size_t>(share.entries));
    for_entries(*share.matrix,
                [&](Index i, Index j, T) { share.slots.push_back(slot_of(sum.matrix, i, j)); });
  }
}

template <Real T>
Fill SparseDerivatives<T>::fill(ConstRef<T> point, Part part, const ProbeLimits& limits) {
  Fill found;
  const bool only_y = part == Part::LowerYY, all = part == Part::All;
  for_terms(all ? Everything : LowerInXY, point, [&](Term& term, const auto& site, const T*) {
    FunctorDerivatives<T>& d = term.derivatives;
    const auto add = [&](const auto* pattern, Index copies, Degree constant_up_to) {
      if (pattern == nullptr) {
        found.kind = Fill::MatrixFree;
        return;
      }
      found.entries += copies * pattern->matrix.nonZeros();
      if (d.degree(site) > constant_up_to) found.evaluations += pattern->cost();
    };
    const bool has_rows = d.view().has_rows();
    if (found.kind == Fill::Sparse)
      add(d.hessian_pattern(site, only_y, limits), 1,
          has_rows ? Degree::Linear : Degree::Quadratic);
    if (found.kind == Fill::Sparse && has_rows)
      add(d.jacobian_pattern(site, limits), 2, Degree::Linear);
  });
  const Index size = (only_y ? 0 : o_.nx) + o_.ny + o_.nz + (all ? o_.upper_row_count : 0);
  if (found.kind == Fill::Sparse && found.entries * thresholds.dense_fill > size * size)
    found.kind = Fill::Dense;
  return found;
}

template <Real T>
Degrees SparseDerivatives<T>::degrees(ConstRef<T> point) {
  Degrees found{Degree::Linear, Degree::Linear, Degree::Linear, Degree::Linear};
  for_terms(Everything, point, [&](Term& term, const ProbeSite<T>& site, const T* /*unit*/) {
    const FunctorView<T>& f = term.derivatives.view();
    Degree& of_part = f.has_rows() ? (f.of_follower ? found.lower_rows : found.upper_rows)
                                   : (f.of_follower ? found.lower : found.upper);
    of_part = std::max(of_part, term.derivatives.degree(site));
  });
  return found;
}

BILEVEL_PRECOMPILED(class SparseDerivatives<double>);

}  // namespace bilevel::detail

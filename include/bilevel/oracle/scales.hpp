#pragma once

#include <array>
#include <span>

#include "bilevel/convex/scales.hpp"
#include "bilevel/oracle/oracle.hpp"

namespace bilevel {

/// The units of a bilevel problem: the sizes of its gradients as x and y vary around a point. Every
/// tolerance is relative to them, so rescaling a functor or a row changes nothing.
template <Real T>
struct ProblemScales {
  T upper = 1;
  Vector<T> slopes{};        ///< Of f, in each entry of y and, for a minimax problem, of z.
  ProgramScales<T> lower{};  ///< The norm of the slopes, and those of the rows of g and h.
  Vector<T> upper_rows{};
};

namespace detail {

/// The norms of the rows of (g, h) and of (H, G), in all that they depend on.
template <Real T>
class ProblemRowNorms {
 public:
  ProblemRowNorms() = default;
  explicit ProblemRowNorms(const Oracle<T>& oracle)
      : lower_(oracle.minimax ? 0 : oracle.nz), upper_(oracle.upper_row_count) {}

  const Vector<T>& lower(const Oracle<T>& o, ConstRef<T> point, Ref<T> probe) {
    return estimate(lower_, o, o.xy(point), probe, [&](ConstRef<T> at, Ref<T> values) {
      o.gradient_z(o.x(at), o.y(at), o.z(point), values);
    });
  }

  const Vector<T>& upper(const Oracle<T>& o, ConstRef<T> point, Ref<T> probe) {
    return estimate(upper_, o, blas::head(point, o.priced ? o.size() : o.nx + o.ny), probe,
                    [&](ConstRef<T> at, Ref<T> values) { o.upper_rows(at, values); });
  }

 private:
  template <class Rows>
  static const Vector<T>& estimate(RowNorms<T>& norms, const Oracle<T>& o, ConstRef<T> point,
                                   Ref<T> probe, const Rows& rows) {
    return norms.estimate(point, blas::head(probe, point.size()), rows, [&](Ref<T> at) {
      o.project(Block::X, o.x(at));
      o.project(Block::Y, o.y(at));
      if (at.size() > o.nx + o.ny) o.project(Block::Z, o.z(at));
    });
  }

  RowNorms<T> lower_, upper_;
};

/// The part of a point that f depends on. Multipliers are not among it.
template <Real T>
Index primal_size(const Oracle<T>& o) {
  return o.minimax ? o.size() : o.nx + o.ny;
}

/// The part that F and the upper rows depend on.
template <Real T>
Index leader_size(const Oracle<T>& o) {
  return o.priced ? o.size() : primal_size(o);
}

template <Real T>
std::span<const Block> primal_blocks(const Oracle<T>& o) {
  static constexpr std::array all{Block::X, Block::Y, Block::Z};
  return {all.data(), o.minimax ? 3U : 2U};
}

/// The largest entry of |b - a| / (1 + |a|).
template <Real T>
T relative_distance(ConstRef<T> a, ConstRef<T> b) {
  T largest = 0;
  for (Index j = 0; j < a.size(); ++j)
    largest = std::max(largest, std::abs(b[j] - a[j]) / (1 + std::abs(a[j])));
  return largest;
}

/// typical_gradient over the primal part of a point, with any multipliers at zero.
template <Real T, class Gradient>
Vector<T> typical_primal_gradient(const Oracle<T>& o, ConstRef<T> point, Index entries,
                                  const Gradient& gradient) {
  Vector<T> centre = blas::copy_of(point);
  if (!o.minimax) blas::fill(o.z(centre), 0);
  return typical_gradient<T>(centre, entries, gradient, [&](Ref<T> at) {
    o.project_point(at);
    if (!o.minimax) blas::fill(o.z(at), 0);
    // The slope at a steep bound is not typical.
    if (o.steep_bounds) blas::generate(at, [&](Index j) { return (at[j] + centre[j]) / 2; });
  });
}

}  // namespace detail

template <Real T>
ProblemScales<T> estimate_scales(const Oracle<T>& o, std::type_identity_t<ConstRef<T>> point) {
  const auto lower = [&](ConstRef<T> at, Ref<T> out) {
    o.minimax ? o.gradient_yz(o.x(at), o.y(at), o.z(at), out)
              : o.gradient_y(o.x(at), o.y(at), o.z(at), out);
  };
  ProblemScales<T> scales;
  scales.slopes =
      detail::typical_primal_gradient<T>(o, point, detail::primal_size(o) - o.nx, lower);
  scales.lower.objective = detail::positive_or_one(blas::norm(scales.slopes));
  detail::ProblemRowNorms<T> norms(o);
  Vector<T> probe(o.size());
  scales.lower.rows = norms.lower(o, point, probe);
  scales.upper_rows = norms.upper(o, point, probe);
  const auto upper = [&](ConstRef<T> at, Ref<T> out) {
    if (!o.priced) return o.upper_gradient(at, out);
    // F is taken at the point's multipliers, and its slopes in them count in their natural units.
    blas::copy(o.xy(probe), o.xy(at));
    blas::copy(o.z(probe), o.z(point));
    o.upper_gradient(probe, out);
    const T level = scales.lower.objective / detail::extent(o.y(point));
    for (Index i = 0; i < o.nz; ++i) o.z(out)[i] *= level / scales.lower.rows[i];
  };
  scales.upper = detail::positive_or_one(
      blas::norm(detail::typical_primal_gradient<T>(o, point, o.size(), upper)));
  return scales;
}

}  // namespace bilevel

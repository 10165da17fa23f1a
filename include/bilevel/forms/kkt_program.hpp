#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "bilevel/convex/smooth_solver.hpp"
#include "bilevel/forms/saddle_derivative.hpp"
#include "bilevel/lower/saddle.hpp"
#include "bilevel/oracle/scales.hpp"
#include "bilevel/oracle/traits.hpp"

namespace bilevel::detail {

/// Where a lower-level variable v lies, which decides the sign of its entry T of the saddle map.
enum class Side : std::uint8_t {
  Open,      ///< Undecided: the complementarity of v and T is dropped.
  Lower,     ///< v at its lower bound, T >= 0.
  Between,   ///< T = 0.
  Upper,     ///< v at its upper bound, T <= 0.
  NotUpper,  ///< Open between Lower and Between: T >= 0.
  NotLower,  ///< Open between Between and Upper: T <= 0.
};

using Sides = std::vector<Side>;

constexpr bool is_open(Side side) {
  return side == Side::Open || side == Side::NotUpper || side == Side::NotLower;
}
inline Index open_count(const Sides& sides) {
  return std::count_if(sides.begin(), sides.end(), is_open);
}

/// The bilevel program with the lower level replaced by its optimality conditions, given a side
/// for each pair (v_j, T_j). With every side decided it is a smooth piece of the feasible set.
///
/// The variables are x, then v = (y, z), then a multiplier for each row of Y's and Z's description.
/// The rows are T, then H and G. Multipliers are divided by their natural units.
template <Real T>
class KktProgram final : public ConvexProgram<T> {
 public:
  /// The oracle must outlive it.
  KktProgram(const Oracle<T>& oracle, const ProblemScales<T>& scales, ConstRef<T> point)
      : o_(oracle), derivative_(oracle), set_(lower_size()) {
    describe_lower_sets(o_, set_);
    const auto primal = blas::slice(point, o_.nx, scales.slopes.size());
    lower_scale_ = scales.lower.objective;
    level_ = lower_scale_ / extent(primal);
    unit_.setOnes(pairs());
    for (Index i = 0; i < scales.lower.rows.size(); ++i)
      unit_[o_.ny + i] = level_ / scales.lower.rows[i];
    floor_.setConstant(pairs(), -infinity<T>);
    ceiling_.setConstant(pairs(), infinity<T>);
    blas::copy(blas::head(floor_, lower_size()), set_.lower);
    blas::copy(blas::head(ceiling_, lower_size()), set_.upper);
    for (Index j = lower_size(); j < pairs(); ++j) {
      const SetRow<T>& row = set_row(j);
      using Kind = typename SetRow<T>::Kind;
      unit_[j] = level_ / positive_or_one(row.kind == Kind::Ball ? row.bound : blas::norm(row.a));
      if (row.kind != Kind::Equality) floor_[j] = 0;
    }
    point_.resize(o_.size());
    for (Vector<T>* v : {&direction_, &map_}) v->resize(lower_size());
    set_sides(Sides(static_cast<std::size_t>(pairs()), Side::Open));
  }

  [[nodiscard]] Index pairs() const { return lower_size() + static_cast<Index>(set_.rows.size()); }
  [[nodiscard]] bool priced() const { return o_.priced; }
  /// Whether a row of the program is one of H.
  [[nodiscard]] bool is_upper_equality(Index row) const {
    return row >= pairs() && row - pairs() < o_.upper_equalities;
  }
  [[nodiscard]] T floor(Index j) const { return floor_[j]; }
  [[nodiscard]] T ceiling(Index j) const { return ceiling_[j]; }
  [[nodiscard]] T lower_scale() const { return lower_scale_; }
  [[nodiscard]] T level() const { return level_; }
  [[nodiscard]] T unit(Index j) const { return unit_[j]; }
  /// False for a variable that is free or fixed, which leaves nothing to decide.
  [[nodiscard]] bool is_pair(Index j) const {
    return floor_[j] < ceiling_[j] && (std::isfinite(floor_[j]) || std::isfinite(ceiling_[j]));
  }
  /// The size that T_j has if the lower level is well scaled.
  [[nodiscard]] T natural_scale(Index j) const { return level_ / unit_[j]; }

  /// For first-order steps to a loose tolerance.
  void set_rough(bool rough) { derivative_.rough = rough; }

  void set_sides(const Sides& sides) {
    lower_ = floor_;
    upper_ = ceiling_;
    sides_ = sides;
    for (Index j = 0; j < pairs(); ++j) {
      if (side(j) == Side::Lower) upper_[j] = floor_[j];
      if (side(j) == Side::Upper) lower_[j] = ceiling_[j];
    }
  }

  /// The variables for a point (x, y, z). The set's multipliers are fitted to the variables that
  /// are off their bounds.
  [[nodiscard]] Vector<T> lift(ConstRef<T> point) const {
    Vector<T> u = Vector<T>::Zero(size());
    blas::copy(o_.xy(u), o_.xy(point));
    blas::generate(o_.z(u), [&](Index i) { return o_.z(point)[i] / unit_[o_.ny + i]; });
    if (set_.rows.empty()) return u;
    const auto v = o_.yz(point);
    saddle_map<T>(o_, o_.x(point), v, map_);
    for (Index j = lower_size(); j < pairs(); ++j) {
      const SetRow<T>& row = set_row(j);
      auto normal = normal_of(row, v);
      blas::generate(normal, [&](Index i) {
        const Index k = row.offset + i;
        return v[k] > floor_[k] && v[k] < ceiling_[k] ? normal[i] : 0;
      });
      const T fitted =
          std::max(-blas::dot(normal, row.part(map_)) / positive_or_one(blas::dot(normal, normal)),
                   floor_[j]);
      blas::add(row.part(map_), fitted, normal);
      u[o_.nx + j] = fitted / unit_[j];
    }
    return u;
  }

  /// The point (x, y, z) of the variables; valid until the next call.
  const Vector<T>& point(ConstRef<T> u) const {
    blas::copy(point_, blas::head(u, o_.size()));
    apply_units(o_.z(point_));
    return point_;
  }

  /// The same within Y and Z, whose rows a solve meets only to its tolerance.
  [[nodiscard]] Vector<T> projected_point(ConstRef<T> u) const {
    Vector<T> projected = point(u);
    project_saddle<T>(o_, o_.yz(projected));
    return projected;
  }

  [[nodiscard]] Index size() const override { return o_.nx + pairs(); }
  [[nodiscard]] Index rows() const override { return pairs() + o_.upper_row_count; }

  T evaluate(ConstRef<T> u, Ref<T> values) const override {
    const auto v = o_.yz(point(u));
    auto map = blas::head(values, lower_size());
    derivative_.map(point_, map);
    for (Index j = lower_size(); j < pairs(); ++j) {
      set_row(j).add_gradient(v, unit_[j] * u[o_.nx + j], map);
      values[j] = -set_row(j).value(v);
    }
    o_.upper_rows(point_, blas::tail(values, o_.upper_row_count));
    return o_.upper_value(point_);
  }

  void gradient(ConstRef<T> u, ConstRef<T> weights, Ref<T> out) const override {
    o_.upper_gradient(point(u), blas::head(out, o_.size()));
    add_rows_gradient(u, weights, out);
  }

  void rows_gradient(ConstRef<T> u, ConstRef<T> weights, Ref<T> out) const override {
    point(u);
    blas::fill(out, 0);
    add_rows_gradient(u, weights, out);
  }

  /// The rows of g, h and G have exact Jacobians; only those of grad_y L need differences.
  void row_gradients(ConstRef<T> u, Ref<T> unit, MatrixRef<T> columns) const override {
    if (o_.minimax || !set_.rows.empty()) {
      return ConvexProgram<T>::row_gradients(u, unit, columns);
    }
    point(u);

    for (Index i = 0; i < rows(); ++i) blas::fill(blas::column(columns, i), 0);
    o_.row_gradients(o_.x(point_), o_.y(point_), columns.middleCols(o_.ny, o_.nz));
    o_.upper_row_gradients(point_, columns.middleCols(pairs(), o_.upper_row_count));
    for (Index i = pairs(); i < rows() && o_.priced; ++i)
      apply_units(o_.z(blas::column(columns, i)));
    for (Index j = 0; j < o_.ny; ++j) {
      derivative_.hessian_column(point_, j, o_.xy(blas::column(columns, j)));
      for (Index i = o_.ny; i < pairs(); ++i)
        columns(o_.nx + i, j) = unit_[i] * columns(o_.nx + j, i);
    }
    for (Index i = o_.ny; i < pairs(); ++i)
      blas::scale(blas::column(columns, i), -1, blas::column(columns, i));
  }

  void multiplier_bounds(Ref<T> least, Ref<T> most) const override {
    for (Index j = 0; j < pairs(); ++j) {
      const bool open = side(j) == Side::Open;
      const bool fixed = floor_[j] == ceiling_[j];
      const bool may_be_positive = fixed || side(j) == Side::Lower || side(j) == Side::NotUpper ||
                                   (open && std::isfinite(floor_[j]));
      const bool may_be_negative = fixed || side(j) == Side::Upper || side(j) == Side::NotLower ||
                                   (open && std::isfinite(ceiling_[j]));
      least[j] = may_be_negative ? 0 : -infinity<T>;
      most[j] = may_be_positive ? 0 : infinity<T>;
    }
    o_.upper_multiplier_bounds(blas::tail(least, o_.upper_row_count),
                               blas::tail(most, o_.upper_row_count));
  }

  void project(Ref<T> u) const override {
    o_.project(Block::X, o_.x(u));
    auto v = blas::tail(u, pairs());
    v = v.cwiseMax(lower_).cwiseMin(upper_);
  }

  bool describe(SetDescription<T>& description) const override {
    blas::copy(blas::slice(description.lower, o_.nx, pairs()), lower_);
    blas::copy(blas::slice(description.upper, o_.nx, pairs()), upper_);
    return o_.describe(Block::X, description, 0);
  }

  [[nodiscard]] bool separable() const override { return o_.separable(Block::X); }
  /// Its Hessian by probing would be a difference of differences. SparseKkt has the matrices.
  [[nodiscard]] Sparsity sparsity(ConstRef<T> /*u*/, Index /*colours*/,
                                  const Deadline& /*deadline*/) const override {
    return o_.minimax ? Sparsity::Unknown : Sparsity::Refused;
  }

 private:
  [[nodiscard]] Index lower_size() const { return o_.ny + o_.nz; }
  [[nodiscard]] Side side(Index j) const { return at(sides_, j); }
  [[nodiscard]] const SetRow<T>& set_row(Index j) const {
    return set_.rows[static_cast<std::size_t>(j - lower_size())];
  }

  /// The row's gradient in its own entries; valid until the next call.
  auto normal_of(const SetRow<T>& row, ConstRef<T> v) const {
    blas::fill(row.part(direction_), 0);
    row.add_gradient(v, 1, direction_);
    return row.part(direction_);
  }

  void apply_units(Ref<T> z) const {
    blas::generate(z, [&](Index i) { return z[i] * unit_[o_.ny + i]; });
  }

  /// Adds to the gradient in (x, y, z) that `sum` holds, and turns it into one in the variables.
  void add_rows_gradient(ConstRef<T> u, ConstRef<T> weights, Ref<T> sum) const {
    const auto v = o_.yz(point_);
    const auto of_map = blas::head(weights, lower_size());
    derivative_.add_product(point_, of_map, blas::head(sum, o_.size()));
    for (Index j = lower_size(); j < pairs(); ++j) {
      const SetRow<T>& row = set_row(j);
      row.add_gradient(v, -weights[j], o_.yz(sum));
      if (row.kind == SetRow<T>::Kind::Ball) {
        blas::add(row.part(o_.yz(sum)), unit_[j] * u[o_.nx + j], row.part(of_map));
      }
      sum[o_.nx + j] = unit_[j] * blas::dot(normal_of(row, v), row.part(of_map));
    }
    const auto of_upper = blas::tail(weights, o_.upper_row_count);
    if (max_abs(of_upper) > 0) o_.add_upper_rows_gradient(point_, of_upper, sum);
    apply_units(o_.z(sum));
  }

  const Oracle<T>& o_;
  mutable SaddleDerivative<T> derivative_;
  SetDescription<T> set_;

  T lower_scale_ = 1;
  T level_ = 1;  // f's typical slope per unit length
  Vector<T> unit_, floor_, ceiling_, lower_, upper_;
  Sides sides_;
  mutable Vector<T> point_, direction_, map_;
};

BILEVEL_PRECOMPILED(class KktProgram<double>);

}  // namespace bilevel::detail

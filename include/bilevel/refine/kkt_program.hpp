#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "bilevel/convex/program.hpp"
#include "bilevel/lower/saddle.hpp"
#include "bilevel/lower/scales.hpp"
#include "bilevel/refine/saddle_derivative.hpp"

namespace bilevel::detail {

/// Where a lower-level variable v lies, which decides the sign of its entry T of the saddle map.
enum class Side : std::uint8_t {
  Open,     ///< Undecided: the complementarity of v and T is dropped.
  Lower,    ///< v at its lower bound, T >= 0.
  Between,  ///< T = 0.
  Upper,    ///< v at its upper bound, T <= 0.
};

using Sides = std::vector<Side>;

/// The bilevel program with the lower level replaced by its optimality conditions, given a side
/// for each pair (v_j, T_j). With every side decided it is a smooth piece of the feasible set.
///
/// The variables are x, then v = (y, z), then a multiplier for each row of Y's and Z's description.
/// The rows are T, then G. Multipliers are divided by their natural units. If Y or Z has only a
/// projection P, the rows are (v - P(v - t T)) / t instead, and there are no pairs.
template <Real T>
class KktProgram final : public ConvexProgram<T> {
 public:
  /// The oracle must outlive it.
  KktProgram(const Oracle<T>& oracle, const ProblemScales<T>& scales, ConstRef<T> point)
      : o_(oracle), derivative_(oracle), set_(lower_size()) {
    described_ = o_.describe(Block::Y, set_, 0) && o_.describe(Block::Z, set_, o_.ny);
    if (!described_) set_ = SetDescription<T>(lower_size());
    const auto primal = point.segment(o_.nx, scales.slopes.size());
    lower_scale_ = scales.lower.objective;
    level_ = lower_scale_ / extent(primal);
    unit_.setOnes(pairs());
    if (!o_.minimax) unit_.segment(o_.ny, o_.nz) = level_ * scales.lower.rows.cwiseInverse();
    floor_.setConstant(pairs(), -infinity<T>);
    ceiling_.setConstant(pairs(), infinity<T>);
    floor_.head(lower_size()) = set_.lower;
    ceiling_.head(lower_size()) = set_.upper;
    for (Index j = lower_size(); j < pairs(); ++j) {
      const SetRow<T>& row = set_row(j);
      using Kind = typename SetRow<T>::Kind;
      unit_[j] = level_ / positive_or_one(row.kind == Kind::Ball ? row.bound : row.a.norm());
      if (row.kind != Kind::Equality) floor_[j] = 0;
    }
    point_.resize(o_.size());
    for (Vector<T>* v : {&direction_, &map_}) v->resize(lower_size());
    set_sides(Sides(static_cast<std::size_t>(pairs()), Side::Open));
  }

  [[nodiscard]] Index pairs() const { return lower_size() + static_cast<Index>(set_.rows.size()); }
  [[nodiscard]] T floor(Index j) const { return floor_[j]; }
  [[nodiscard]] T ceiling(Index j) const { return ceiling_[j]; }
  [[nodiscard]] T lower_scale() const { return lower_scale_; }
  [[nodiscard]] T unit(Index j) const { return unit_[j]; }
  /// False for a variable that is free or fixed, which leaves nothing to decide.
  [[nodiscard]] bool is_pair(Index j) const {
    return floor_[j] < ceiling_[j] && (std::isfinite(floor_[j]) || std::isfinite(ceiling_[j]));
  }
  /// The size that T_j has if the lower level is well scaled.
  [[nodiscard]] T natural_scale(Index j) const { return level_ / unit_[j]; }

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
    u.head(o_.size()) = point;
    o_.z(u) = o_.z(u).cwiseQuotient(unit_.segment(o_.ny, o_.nz));
    if (set_.rows.empty()) return u;
    const auto v = o_.yz(point);
    saddle_map<T>(o_, o_.x(point), v, map_);
    for (Index j = lower_size(); j < pairs(); ++j) {
      direction_.setZero();
      set_row(j).add_gradient(v, 1, direction_);
      direction_ = (v.array() > set_.lower.array() && v.array() < set_.upper.array())
                       .select(direction_, T(0));
      const T fitted =
          std::max(-direction_.dot(map_) / positive_or_one(direction_.squaredNorm()), floor_[j]);
      map_ += fitted * direction_;
      u[o_.nx + j] = fitted / unit_[j];
    }
    return u;
  }

  /// The point (x, y, z) of the variables; valid until the next call.
  const Vector<T>& point(ConstRef<T> u) const {
    point_ = u.head(o_.size());
    o_.z(point_).array() *= unit_.segment(o_.ny, o_.nz).array();
    return point_;
  }

  [[nodiscard]] Index size() const override { return o_.nx + pairs(); }
  [[nodiscard]] Index rows() const override { return pairs() + o_.upper_row_count; }

  T evaluate(ConstRef<T> u, Ref<T> values) const override {
    const auto v = o_.yz(point(u));
    auto map = values.head(lower_size());
    saddle_map<T>(o_, o_.x(point_), v, map);
    for (Index j = lower_size(); j < pairs(); ++j) {
      set_row(j).add_gradient(v, unit_[j] * u[o_.nx + j], map);
      values[j] = -set_row(j).value(v);
    }
    if (!described_) {
      map = v - natural_steps().cwiseProduct(map);
      project_saddle<T>(o_, map);
      map = (v - map).cwiseQuotient(natural_steps());
    }
    o_.upper_rows(point_, values.tail(o_.upper_row_count));
    return o_.upper_value(point_);
  }

  void gradient(ConstRef<T> u, ConstRef<T> weights, Ref<T> out) const override {
    o_.upper_gradient(point(u), out.head(o_.size()));
    add_rows_gradient(u, weights, out);
  }

  void rows_gradient(ConstRef<T> u, ConstRef<T> weights, Ref<T> out) const override {
    point(u);
    out.setZero();
    add_rows_gradient(u, weights, out);
  }

  /// The rows of g, h and G have exact Jacobians; only those of grad_y L need differences.
  void row_gradients(ConstRef<T> u, Ref<T> unit, MatrixRef<T> columns) const override {
    if (o_.minimax || !described_ || !set_.rows.empty()) {
      return ConvexProgram<T>::row_gradients(u, unit, columns);
    }
    point(u);
    const Index primal = o_.nx + o_.ny;
    columns.setZero();
    auto of_rows = columns.block(0, o_.ny, primal, o_.nz);
    o_.row_gradients(o_.x(point_), o_.y(point_), of_rows);
    o_.upper_row_gradients(point_, columns.block(0, pairs(), primal, o_.upper_row_count));
    for (Index j = 0; j < o_.ny; ++j) {
      derivative_.hessian_column(point_, j, columns.col(j).head(primal));
      for (Index i = 0; i < o_.nz; ++i)
        columns(primal + i, j) = unit_[o_.ny + i] * of_rows(o_.nx + j, i);
    }
    of_rows *= -1;
  }

  void multiplier_bounds(Ref<T> least, Ref<T> most) const override {
    for (Index j = 0; j < pairs(); ++j) {
      const bool open = side(j) == Side::Open;
      const bool fixed = floor_[j] == ceiling_[j];
      const bool may_be_positive =
          fixed || side(j) == Side::Lower || (open && std::isfinite(floor_[j]));
      const bool may_be_negative =
          fixed || side(j) == Side::Upper || (open && std::isfinite(ceiling_[j]));
      least[j] = may_be_negative ? 0 : -infinity<T>;
      most[j] = may_be_positive ? 0 : infinity<T>;
    }
    least.tail(o_.upper_row_count).setZero();
    most.tail(o_.upper_row_count).setConstant(infinity<T>);
  }

  void project(Ref<T> u) const override {
    o_.project(Block::X, o_.x(u));
    u.tail(pairs()) = u.tail(pairs()).cwiseMax(lower_).cwiseMin(upper_);
  }

  bool describe(SetDescription<T>& description) const override {
    description.lower.segment(o_.nx, pairs()) = lower_;
    description.upper.segment(o_.nx, pairs()) = upper_;
    return o_.describe(Block::X, description, 0);
  }

  [[nodiscard]] bool separable() const override { return o_.separable(Block::X); }

 private:
  [[nodiscard]] Index lower_size() const { return o_.ny + o_.nz; }
  [[nodiscard]] Side side(Index j) const { return sides_[static_cast<std::size_t>(j)]; }
  [[nodiscard]] const SetRow<T>& set_row(Index j) const {
    return set_.rows[static_cast<std::size_t>(j - lower_size())];
  }
  [[nodiscard]] auto natural_steps() const { return unit_.head(lower_size()).cwiseAbs2() / level_; }

  /// Adds to the gradient in (x, y, z) that `sum` holds, and turns it into one in the variables.
  void add_rows_gradient(ConstRef<T> u, ConstRef<T> weights, Ref<T> sum) const {
    const auto v = o_.yz(point_);
    const auto of_map = weights.head(lower_size());
    if (described_) {
      derivative_.add_product(point_, of_map, sum.head(o_.size()));
    } else {
      differentiate_projection(of_map);
      derivative_.add_product(point_, direction_, sum.head(o_.size()));
      o_.yz(sum) += (of_map - direction_).cwiseQuotient(natural_steps());
    }
    for (Index j = lower_size(); j < pairs(); ++j) {
      const SetRow<T>& row = set_row(j);
      row.add_gradient(v, -weights[j], o_.yz(sum));
      if (row.kind == SetRow<T>::Kind::Ball) {
        sum.segment(o_.nx + row.offset, row.a.size()) +=
            unit_[j] * u[o_.nx + j] * of_map.segment(row.offset, row.a.size());
      }
      direction_.setZero();
      row.add_gradient(v, unit_[j], direction_);
      sum[o_.nx + j] = direction_.dot(of_map);
    }
    const auto of_upper = weights.tail(o_.upper_row_count);
    if (max_abs(of_upper) > 0) o_.add_upper_rows_gradient(point_, of_upper, sum);
    o_.z(sum).array() *= unit_.segment(o_.ny, o_.nz).array();
  }

  /// direction_ = P'(v - t T) w. The Jacobian of a projection is symmetric, so a difference along
  /// w gives its transpose's product too.
  void differentiate_projection(ConstRef<T> w) const {
    const auto v = o_.yz(point_);
    saddle_map<T>(o_, o_.x(point_), v, map_);
    map_ = v - natural_steps().cwiseProduct(map_);
    const auto along = w.cwiseProduct(unit_);
    const T length = std::cbrt(machine_epsilon<T>) * (1 + max_abs(map_.cwiseQuotient(unit_))) /
                     positive_or_one(max_abs(w));
    direction_ = map_ + length * along;
    map_ -= length * along;
    project_saddle<T>(o_, direction_);
    project_saddle<T>(o_, map_);
    direction_ = (direction_ - map_).cwiseQuotient(unit_) / (2 * length);
  }

  const Oracle<T>& o_;
  mutable SaddleDerivative<T> derivative_;
  SetDescription<T> set_;
  bool described_ = false;
  T lower_scale_ = 1;
  T level_ = 1;  // f's typical slope per unit length
  Vector<T> unit_, floor_, ceiling_, lower_, upper_;
  Sides sides_;
  mutable Vector<T> point_, direction_, map_;
};

}  // namespace bilevel::detail

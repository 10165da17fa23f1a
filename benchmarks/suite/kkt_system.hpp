#pragma once

#include <algorithm>
#include <cmath>

#include "benchmarks/suite/instance.hpp"

namespace suite {

/// The functions in a problem's KKT reformulation, of v = (x, y) and the multipliers z of (g, h).
/// With L = f + z . (g, h), the lower level's stationarity is grad_y L = 0. Higher derivatives are
/// central differences of exact gradients, which are themselves exact for a quadratic problem.
class KktSystem {
 public:
  /// Written in place, since the peer keeps pointers to the entries.
  using MatrixOut = Eigen::Ref<Matrix>;

  explicit KktSystem(const Instance& instance)
      : problem_(instance.problem),
        nx_(instance.x0.size()),
        ny_(instance.y0.size()),
        relative_step_(instance.quadratic ? 1 : 1e-4),
        term_(nx_ + ny_) {}

  [[nodiscard]] double upper_value(In v) const { return problem_.upper_value(x(v), y(v)); }
  void upper_gradient(In v, Out out) const {
    problem_.upper_objective().gradient(x(v), y(v), out.head(nx_), out.tail(ny_));
  }

  /// (g, h, G).
  void rows(In v, Out values) const {
    for_each_part([&](const Rows& part, Index first) {
      part(x(v), y(v), values.segment(first, part.size()));
    });
  }
  void rows_jacobian(In v, MatrixOut jacobian) const {
    for_each_part([&](const Rows& part, Index first) {
      part.jacobian(x(v), y(v), jacobian.block(first, 0, part.size(), nx_),
                    jacobian.block(first, nx_, part.size(), ny_));
    });
  }

  Vector lagrangian_gradient(In v, In z) {
    Vector sum(v.size());
    problem_.lower_objective().gradient(x(v), y(v), sum.head(nx_), sum.tail(ny_));
    add_rows_gradient(v, z, sum);
    return sum;
  }

  /// The Jacobian in v of grad_y L.
  void stationarity_jacobian(In v, In z, MatrixOut jacobian) {
    for (Index j = 0; j < v.size(); ++j) {
      jacobian.col(j) = derivative(v, Vector::Unit(v.size(), j), [&](const Vector& at) {
                          return lagrangian_gradient(at, z);
                        }).tail(ny_);
    }
  }

  /// The second derivatives of weight F + row_weights . rows + p . grad_y L: in (v, v), and in
  /// (z, v) as the first rows of `mixed`.
  void hessian(In v, In z, double weight, In row_weights, In p, MatrixOut in_v, MatrixOut mixed) {
    Vector along = Vector::Zero(v.size());
    along.tail(ny_) = p;
    const auto gradient = [&](const Vector& at) {
      Vector sum(v.size());
      upper_gradient(at, sum);
      sum *= weight;
      add_rows_gradient(at, row_weights, sum);
      sum += derivative(at, along, [&](const Vector& u) { return lagrangian_gradient(u, z); });
      return sum;
    };
    for (Index j = 0; j < v.size(); ++j) {
      in_v.col(j) = derivative(v, Vector::Unit(v.size(), j), gradient);
    }
    mixed = derivative(v, along, [&](const Vector& at) {
      rows_jacobian(at, mixed);
      return Matrix(mixed);
    });
  }

 private:
  [[nodiscard]] Eigen::Ref<const Vector> x(In v) const { return v.head(nx_); }
  [[nodiscard]] Eigen::Ref<const Vector> y(In v) const { return v.tail(ny_); }

  template <class Visit>
  void for_each_part(const Visit& visit) const {
    visit(problem_.lower_inequalities(), 0);
    visit(problem_.lower_equalities(), problem_.inequality_count());
    visit(problem_.upper_inequalities(), problem_.lower_row_count());
  }

  /// Adds the gradient of weights . rows, over as many rows as there are weights.
  void add_rows_gradient(In v, In weights, Vector& sum) {
    for_each_part([&](const Rows& part, Index first) {
      if (part.size() == 0 || first >= weights.size()) return;
      part.gradient(x(v), y(v), weights.segment(first, part.size()), term_.head(nx_),
                    term_.tail(ny_));
      sum += term_;
    });
  }

  template <class Function>
  auto derivative(In v, const Vector& direction, const Function& function) const
      -> decltype(function(direction)) {
    const double length = std::max(direction.norm(), 1e-100);
    const double step = relative_step_ * (1 + std::abs(v.dot(direction)) / length) / length;
    const auto ahead = function(v + step * direction);
    return (ahead - function(v - step * direction)) / (2 * step);
  }

  Problem problem_;
  Index nx_, ny_;
  double relative_step_;
  Vector term_;
};

}  // namespace suite

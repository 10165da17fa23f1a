#pragma once

#include <memory>

#include "bilevel/core/result.hpp"
#include "bilevel/core/types.hpp"
#include "bilevel/problem/functor_view.hpp"
#include "bilevel/sets/concepts.hpp"

namespace bilevel {

namespace detail {
template <Real T>
struct Units;

/// What has been learnt of one oracle's functors. It refers to them, so a copy starts empty.
struct Learnt {
  std::shared_ptr<void> derivatives;
  bool has_matrices = false;  ///< Those of the follower have been found, and are worth using.

  Learnt() = default;
  Learnt(const Learnt& /*other*/) noexcept {}
  Learnt(Learnt&& /*other*/) noexcept {}
  Learnt& operator=(Learnt /*other*/) noexcept {
    derivatives.reset();
    has_matrices = false;
    return *this;
  }
  ~Learnt() = default;
};
}  // namespace detail

enum class Block { X, Y, Z };

/// Where x, y and z lie in a point (x, y, z).
struct Layout {
  Index nx = 0, ny = 0, nz = 0;

  [[nodiscard]] Index size() const { return nx + ny + nz; }
  [[nodiscard]] Index first(Block block) const {
    return block == Block::X ? 0 : block == Block::Y ? nx : nx + ny;
  }
  [[nodiscard]] Index count(Block block) const {
    return block == Block::X ? nx : block == Block::Y ? ny : nz;
  }
  [[nodiscard]] auto part(auto&& point, Block block) const {
    return blas::slice(point, first(block), count(block));
  }
  [[nodiscard]] auto x(auto&& point) const { return blas::slice(point, 0, nx); }
  [[nodiscard]] auto y(auto&& point) const { return blas::slice(point, nx, ny); }
  [[nodiscard]] auto z(auto&& point) const { return blas::slice(point, nx + ny, nz); }
  [[nodiscard]] auto xy(auto&& point) const { return blas::slice(point, 0, nx + ny); }
  [[nodiscard]] auto yz(auto&& point) const { return blas::slice(point, nx, ny + nz); }
};

/// Both kinds of problem as the solvers see them. The lower level is the search for a saddle point
/// of L(x, y, z) over Y x Z, where L is f of a minimax problem, or else f + z . (g, h) with the
/// multipliers z.
///
/// The members are virtual so that the solvers' logic is compiled once for all problems. They use
/// scratch space, so each thread needs an oracle of its own.
template <Real T>
class Oracle : public Layout {
 public:
  virtual ~Oracle() = default;

  bool minimax = false;
  Index inequalities = 0;  ///< The leading entries of z that are multipliers of g.
  Index upper_row_count = 0;
  Index upper_equalities = 0;  ///< The leading upper rows, which are those of H.
  bool priced = false;         ///< F or an upper row depends on the multipliers.
  Degrees degrees;             ///< As far as the functors declare them.
  mutable detail::Learnt learnt;
  bool steep_bounds = false;      ///< f's curvature grows without limit towards a bound of Y.
  mutable Index evaluations = 0;  ///< Of the objectives' values and gradients.

  /// The evaluations so far, through any oracle that this one wraps.
  [[nodiscard]] virtual Index work() const { return evaluations; }

  /// The oracle in the caller's own variables, and this one's units if they are others.
  [[nodiscard]] virtual const Oracle& unscaled() const { return *this; }
  [[nodiscard]] virtual const detail::Units<T>* own_units() const { return nullptr; }
  /// The oracle that this one restates, if it does.
  [[nodiscard]] virtual const Oracle* wrapped() const { return nullptr; }
  /// The caller's functors one by one, from the unscaled oracle.
  [[nodiscard]] virtual detail::FunctorViews<T> functors() const { return {}; }

  [[nodiscard]] virtual T upper_value(ConstRef<T> point) const = 0;
  virtual void upper_gradient(ConstRef<T> point, Ref<T> out) const = 0;
  /// The members for rows do nothing unless a problem has some. The gradients of upper rows have a
  /// part in z if the problem is priced and there is room for it.
  virtual void upper_rows(ConstRef<T> /*point*/, Ref<T> /*values*/) const {}
  virtual void add_upper_rows_gradient(ConstRef<T> /*point*/, ConstRef<T> /*weights*/,
                                       Ref<T> /*sum*/) const {}

  /// f alone.
  [[nodiscard]] virtual T lower_value(ConstRef<T> x, ConstRef<T> y, ConstRef<T> z) const = 0;
  /// The gradient of L in (x, y).
  virtual void gradient_xy(ConstRef<T> x, ConstRef<T> y, ConstRef<T> z, Ref<T> out) const = 0;
  /// out = keep * out + the gradient of the gap function in (x, y):
  /// grad L(x, y, lambda) - (grad_x L(x, theta, z), (y - theta) / gamma1).
  virtual void add_gap_gradient_xy(ConstRef<T> point, ConstRef<T> theta, ConstRef<T> lambda,
                                   T gamma1, T keep, Ref<T> out) const {
    term_.resize(nx + ny);
    gradient_xy(x(point), y(point), lambda, term_);
    blas::combine(out, term_, keep, out);
    gradient_xy(x(point), theta, z(point), term_);
    blas::add(x(out), -1, x(term_));
    blas::combine(y(term_), theta, -1, y(point));
    blas::add(y(out), 1 / gamma1, y(term_));
  }
  virtual void gradient_y(ConstRef<T> x, ConstRef<T> y, ConstRef<T> z, Ref<T> out) const = 0;
  /// For a constrained problem, the values of g and h.
  virtual void gradient_z(ConstRef<T> x, ConstRef<T> y, ConstRef<T> z, Ref<T> out) const = 0;
  /// Several parts at once, which a minimax problem's f gives for the price of one.
  virtual void gradient_xyz(ConstRef<T> x, ConstRef<T> y, ConstRef<T> z, Ref<T> out) const {
    gradient_xy(x, y, z, xy(out));
    gradient_z(x, y, z, this->z(out));
  }
  virtual void gradient_yz(ConstRef<T> x, ConstRef<T> y, ConstRef<T> z, Ref<T> out) const {
    gradient_y(x, y, z, blas::head(out, ny));
    gradient_z(x, y, z, blas::tail(out, nz));
  }
  /// Adds the gradient of weights . (g, h) in (x, y).
  virtual void add_rows_gradient(ConstRef<T> /*x*/, ConstRef<T> /*y*/, ConstRef<T> /*weights*/,
                                 Ref<T> /*sum*/) const {}

  /// The gradient in (x, y) of each row of (g, h), or of (H, G), atop a column. For small problems.
  virtual void row_gradients(ConstRef<T> /*x*/, ConstRef<T> /*y*/, MatrixRef<T> /*columns*/) const {
  }
  virtual void upper_row_gradients(ConstRef<T> /*point*/, MatrixRef<T> /*columns*/) const {}

  /// For multipliers, Z is the whole cone of their signs.
  virtual void project(Block block, Ref<T> v) const = 0;
  virtual bool describe(Block block, SetDescription<T>& description, Index offset) const = 0;
  [[nodiscard]] virtual bool separable(Block block) const = 0;
  /// Projects z on Z, and multipliers also on the problem's multiplier set.
  virtual void confine(Ref<T> z) const { project(Block::Z, z); }

  /// The intervals of the upper rows' multipliers, as a ConvexProgram gives them.
  void upper_multiplier_bounds(Ref<T> lower, Ref<T> upper) const {
    blas::generate(lower, [&](Index i) { return i < upper_equalities ? -infinity<T> : 0; });
    blas::fill(upper, infinity<T>);
  }
  /// Positive where an upper row with this value is violated.
  [[nodiscard]] T upper_miss(Index row, T value) const {
    return row < upper_equalities ? std::abs(value) : value;
  }

  [[nodiscard]] T lower_value_at(const Vector<T>& point) const {
    return lower_value(x(point), y(point), z(point));
  }

  void project_point(Ref<T> point) const {
    project(Block::X, x(point));
    project(Block::Y, y(point));
    confine(z(point));
  }

  [[nodiscard]] Vector<T> join(ConstRef<T> x_part, ConstRef<T> y_part, ConstRef<T> z_part) const {
    Vector<T> point(size());
    blas::copy(x(point), x_part);
    blas::copy(y(point), y_part);
    blas::copy(z(point), z_part);
    return point;
  }

  /// A search by values gives no multipliers, and they are then zero.
  [[nodiscard]] Vector<T> point_of(const Result<T>& result) const {
    const Vector<T>& dual = minimax ? result.z : result.multipliers;
    return join(result.x, result.y, dual.size() == nz ? dual : Vector<T>(Vector<T>::Zero(nz)));
  }

 protected:
  mutable Vector<T> term_;  ///< Scratch space.

  Oracle() = default;
  Oracle(const Oracle&) = default;
  Oracle(Oracle&&) noexcept = default;
  Oracle& operator=(const Oracle&) = default;
  Oracle& operator=(Oracle&&) noexcept = default;
};

BILEVEL_PRECOMPILED(class Oracle<double>);

}  // namespace bilevel

#include "benchmarks/suite/quadratic_judge.hpp"

#include <Eigen/Cholesky>
#include <algorithm>
#include <cmath>
#include <set>

#include "benchmarks/suite/least_squares.hpp"

namespace suite {
namespace {

/// The shortest z with normals' z <= limits, if there is one.
std::optional<Vector> least_distance(const Matrix& normals, const Vector& limits) {
  const Index n = normals.rows();
  if (limits.size() == 0 || limits.minCoeff() >= 0) return Vector::Zero(n);
  const double unit = -limits.minCoeff();
  Matrix system(n + 1, normals.cols());
  system << -normals, -limits.transpose() / unit;
  const Vector last = Vector::Unit(n + 1, n);
  const Vector miss = system.lazyProduct(nonnegative_least_squares(system, last)) - last;
  if (miss[n] > -1e-12) return std::nullopt;
  return -unit / miss[n] * miss.head(n);
}

}  // namespace

QuadraticJudge::QuadraticJudge(const Instance& instance, In x, In y)
    : instance_(instance), nx_(x.size()), ny_(y.size()), point_(nx_ + ny_) {
  const Problem& problem = instance.problem;
  point_ << x, y;
  lower_ = polyhedron({problem.lower_inequalities(), problem.lower_equalities()}, nx_, ny_);
  upper_ = polyhedron({problem.upper_inequalities()}, 0, nx_);
  hessian_.resize(nx_ + ny_, ny_);
  const Objective& f = problem.lower_objective();
  for (Index j = 0; j < ny_; ++j)
    hessian_.col(j) = gradient(f, point_ + Vector::Unit(nx_ + ny_, nx_ + j)) - gradient(f, point_);
}

/// The first part's inequalities, the second's equalities, and some variables' bounds.
QuadraticJudge::Polyhedron QuadraticJudge::polyhedron(const std::vector<Rows>& parts, Index first,
                                                      Index count) const {
  Polyhedron rows{Matrix(nx_ + ny_, 0), Vector()};
  const auto add = [&](const Vector& normal, double value) {
    const double length = normal.norm();
    if (length == 0) return;
    const Index i = rows.limits.size();
    rows.normals.conservativeResize(Eigen::NoChange, i + 1);
    rows.limits.conservativeResize(i + 1);
    rows.normals.col(i) = normal / length;
    // The slack keeps rounding from emptying a set that has no interior.
    rows.limits[i] = (normal.dot(point_) - std::min(value, 0.0)) / length + 1e-11;
  };
  Vector normal(nx_ + ny_);
  for (const Rows& part : parts) {
    Vector values(part.size());
    part(point_.head(nx_), point_.tail(ny_), values);
    for (Index i = 0; i < part.size(); ++i) {
      part.gradient(point_.head(nx_), point_.tail(ny_), Vector::Unit(part.size(), i),
                    normal.head(nx_), normal.tail(ny_));
      add(normal, values[i]);
      if (&part != &parts.front()) add(-normal, -values[i]);
    }
  }
  for (Index j = first; j < first + count && instance_.has_boxes(); ++j) {
    add(-Vector::Unit(nx_ + ny_, j), instance_.least[j] - point_[j]);
    add(Vector::Unit(nx_ + ny_, j), point_[j] - instance_.most[j]);
  }
  return rows;
}

QuadraticJudge::Indices QuadraticJudge::active(const Polyhedron& rows) const {
  Indices found;
  for (Index i = 0; i < rows.limits.size(); ++i) {
    if (rows.limits[i] - rows.normals.col(i).dot(point_) < 1e-6) found.push_back(i);
  }
  return found;
}

Vector QuadraticJudge::gradient(const Objective& objective, const Vector& u) const {
  Vector out(u.size());
  objective.gradient(u.head(nx_), u.tail(ny_), out.head(nx_), out.tail(ny_));
  return out;
}

/// u with its y moved to a lower-level solution nearby, by proximal steps until one stays in place.
std::optional<Vector> QuadraticJudge::reply(Vector u) const {
  const Objective& f = instance_.problem.lower_objective();
  const double weight = 1e-3 * (hessian_.norm() / ny_ + gradient(f, u).tail(ny_).norm()) + 1e-9;
  const Eigen::LLT<Matrix> root(hessian_.bottomRows(ny_) + weight * Matrix::Identity(ny_, ny_));
  Matrix normals = lower_.normals.bottomRows(ny_);
  if (normals.size() > 0) root.matrixL().solveInPlace(normals);
  for (int step = 0; step < 200; ++step) {
    // With H + weight I = L L', a step is a least-distance problem in L'(y - its free minimum).
    Vector free = u;
    free.tail(ny_) -= root.solve(Vector(gradient(f, u).tail(ny_)));
    const auto z =
        least_distance(normals, lower_.limits - lower_.normals.transpose().lazyProduct(free));
    if (!z) return std::nullopt;
    free.tail(ny_) += root.matrixU().solve(*z);
    const double move = (free - u).norm();
    u = free;
    if (move < 1e-9) break;
  }
  return u;
}

double QuadraticJudge::lower_value() const {
  const auto u = reply(point_);
  return u ? instance_.problem.lower_objective()(u->head(nx_), u->tail(ny_))
           : bilevel::not_a_number<double>;
}

/// The rows with positive multipliers, if some on these rows alone make y optimal.
std::optional<QuadraticJudge::Indices> QuadraticJudge::support(const Indices& rows) const {
  const Vector slope = gradient(instance_.problem.lower_objective(), point_).tail(ny_);
  const Matrix normals = lower_.normals(Eigen::lastN(ny_), rows);
  const Vector multipliers = nonnegative_least_squares(normals, -slope);
  const double zero = 1e-6 * (slope.norm() + hessian_.norm() / ny_);
  if ((slope + normals.lazyProduct(multipliers)).norm() > zero) return std::nullopt;
  Indices positive;
  for (Index k = 0; k < multipliers.size(); ++k) {
    if (multipliers[k] > zero) positive.push_back(rows[k]);
  }
  return positive;
}

/// Projects -grad F on the piece's cone of directions of (x, y) and of the held rows' multipliers.
/// Only the multipliers of the `firm` rows, which come first among the held, may fall.
Vector QuadraticJudge::steepest_on_piece(const Indices& held, const Indices& firm) const {
  const Index n = nx_ + ny_, k = std::ssize(held), weak = k - std::ssize(firm);
  const Indices lower = active(lower_), upper = active(upper_);
  Matrix stationarity(n + k, ny_);
  stationarity << hessian_ / std::max(hessian_.norm() / ny_, 1e-6),
      lower_.normals(Eigen::lastN(ny_), held).transpose();
  const Index rows = std::ssize(lower) + std::ssize(upper) + k;
  Matrix normals = Matrix::Zero(n + k, rows + weak + 2 * ny_);
  normals.topLeftCorner(n, rows) << lower_.normals(Eigen::all, lower),
      upper_.normals(Eigen::all, upper), -lower_.normals(Eigen::all, held);
  normals.block(n + k - weak, rows, weak, weak).diagonal().setConstant(-1);
  normals.rightCols(2 * ny_) << stationarity, -stationarity;
  Vector wanted = Vector::Zero(n + k);
  wanted.head(n) = -gradient(instance_.problem.upper_objective(), point_);
  return (wanted - normals.lazyProduct(nonnegative_least_squares(normals, wanted))).head(n);
}

/// The slope of F between exact lower-level solutions, at the worse of two steps.
double QuadraticJudge::true_slope(const Vector& direction) const {
  const auto value = [&](double step) {
    const auto u = reply(point_ + step * direction);
    const bool feasible =
        u &&
        (upper_.normals.transpose().lazyProduct(*u) - upper_.limits).cwiseMax(0.0).sum() < 1e-8;
    return feasible ? instance_.problem.upper_value(u->head(nx_), u->tail(ny_))
                    : bilevel::infinity<double>;
  };
  const double here =
      std::min(value(0), instance_.problem.upper_value(point_.head(nx_), point_.tail(ny_)));
  return std::max((value(1e-5) - here) / 1e-5, (value(1e-4) - here) / 1e-4);
}

double QuadraticJudge::descent() const {
  constexpr double kSteep = 1e-3;
  const double scale = 1 + gradient(instance_.problem.upper_objective(), point_).norm();
  const Indices rows = active(lower_);
  const Indices firm = support(rows).value_or(rows);
  std::set<std::pair<Indices, Indices>> pieces{{firm, firm}};
  for (const Index row : rows) {
    const bool is_firm = std::find(firm.begin(), firm.end(), row) != firm.end();
    Indices changed = is_firm ? rows : firm;
    if (is_firm) {
      std::erase(changed, row);
      if (const auto other = support(changed)) pieces.emplace(*other, *other);
    } else if (hessian_.norm() > 0) {
      changed.push_back(row);
      pieces.emplace(changed, firm);
    }
  }
  for (const auto& [held, positive] : pieces) {
    const Vector direction = steepest_on_piece(held, positive);
    if (direction.norm() < kSteep * scale / 100) continue;
    const double slope = true_slope(direction.normalized()) / scale;
    if (slope < -kSteep) return slope;
  }
  return 0;
}

}  // namespace suite

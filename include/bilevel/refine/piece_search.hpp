#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "bilevel/convex/smooth_solver.hpp"
#include "bilevel/lower/certifier.hpp"
#include "bilevel/refine/kkt_program.hpp"

namespace bilevel::detail {

/// True if Newton's method on the problem's optimality conditions is cheap.
template <Real T>
bool is_small(const Oracle<T>& o) {
  return SmoothSolver<T>::is_small(o.size(), o.ny + o.nz + o.upper_row_count);
}

/// False if the lower level has no inequality or bound, so that the feasible set is one piece.
template <Real T>
bool has_pairs(const Oracle<T>& o) {
  if (o.inequalities > 0) return true;
  SetDescription<T> set(o.ny + o.nz);
  if (!o.describe(Block::Y, set, 0) || !o.describe(Block::Z, set, o.ny)) return false;
  return !set.rows.empty() || set.lower.maxCoeff() > -infinity<T> ||
         set.upper.minCoeff() < infinity<T>;
}

/// Searches the smooth pieces of the feasible set for points that certify, and keeps the best.
///
/// Some pairs (v_j, T_j) are left open and the relaxed program is solved. If they come out
/// complementary the point is feasible; if not, they are decided and the search goes on below. With
/// only the weakly active pairs open this is a local descent, and with all of them open it is a
/// branch and bound that can leave a poor local solution.
template <Real T>
class PieceSearch {
 public:
  /// The oracle must outlive it. Units are taken at `point`.
  PieceSearch(const Oracle<T>& oracle, ConstRef<T> point, T tolerance, Deadline deadline)
      : o_(oracle),
        program_(oracle, estimate_scales(oracle, point), point),
        certifier_(oracle, tolerance, deadline),
        small_(SmoothSolver<T>::is_small(program_)),
        values_(program_.rows()) {
    request_.tolerance =
        std::max(small_ ? tolerance / 1000 : tolerance / 20, 16 * machine_epsilon<T>);
    request_.deadline = deadline;
    request_.scales = &scales_;
    request_.max_iterations = small_ ? 60 : 5000;
  }
  PieceSearch(const PieceSearch&) = delete;
  PieceSearch& operator=(const PieceSearch&) = delete;
  ~PieceSearch() = default;

  /// The best certified result so far; it has not converged if there is none.
  [[nodiscard]] const Result<T>& best() const { return best_; }
  /// True once F was seen to fall without bound along feasible points.
  [[nodiscard]] bool unbounded() const { return unbounded_; }

  /// Takes a certified result as the one to beat.
  void set_best(const Result<T>& result) {
    best_ = result;
    best_variables_ = program_.lift(o_.point_of(result));
  }

  /// Descends from a nearly feasible point to a local solution.
  void finish(const Vector<T>& point) {
    improved_ = false;
    search_near(program_.lift(point));
    if (!improved_ && !unbounded_) {
      // The sides were misjudged. Those of a true lower-level solution give a piece that has a
      // point.
      Vector<T> resolved = point;
      if (certifier_.resolve(resolved)) search_near(program_.lift(resolved));
    }
    descend();
  }

  /// Looks for a better local solution than the best, from the relaxation with every pair open.
  void escape(const Vector<T>& point) {
    Sides sides(static_cast<std::size_t>(program_.pairs()), Side::Between);
    bool any_open = false;
    for (Index j = 0; j < program_.pairs(); ++j) {
      if (!is_pair(j)) continue;
      at(sides, j) = Side::Open;
      any_open = true;
    }
    if (!any_open) return;
    improved_ = false;
    search(sides, program_.lift(point), node_budget(200));
    descend();
  }

 private:
  static Side& at(Sides& sides, Index j) { return sides[static_cast<std::size_t>(j)]; }

  [[nodiscard]] bool is_pair(Index j) const {
    const T floor = program_.floor(j);
    const T ceiling = program_.ceiling(j);
    return floor < ceiling && (std::isfinite(floor) || std::isfinite(ceiling));
  }

  /// A node costs about the square of the size, so larger problems get fewer.
  [[nodiscard]] int node_budget(int most) const {
    const auto size = static_cast<double>(program_.size());
    return small_ ? std::clamp(static_cast<int>(most * 400 / (size * size)), most / 5, most) : 6;
  }

  /// Releases the weakly active pairs of the best point for as long as that helps.
  void descend() {
    for (int round = 0; round < (small_ ? 30 : 4) && std::exchange(improved_, false); ++round) {
      Vector<T> start = best_variables_;
      rescale(start);
      Sides sides = identify(start, 100 * request_.tolerance);
      if (std::ranges::count(sides, Side::Open) > 0) search(sides, start, node_budget(40));
    }
  }

  void search_near(const Vector<T>& start) {
    rescale(start);
    Sides sides = identify(start, small_ ? T(1e-3) : T(1e-4));
    search(sides, start, node_budget(40));
  }

  void rescale(const Vector<T>& u) {
    program_.set_sides(Sides(static_cast<std::size_t>(program_.pairs()), Side::Open));
    scales_ = estimate_scales(program_, u);
    for (Index j = 0; j < program_.pairs(); ++j) {
      // A row that is constant but for rounding must not be magnified.
      scales_.rows[j] =
          std::max(scales_.rows[j], std::sqrt(machine_epsilon<T>) * program_.natural_scale(j));
    }
  }

  /// How far pair j is from the side, with values_ at u.
  [[nodiscard]] T distance(const Vector<T>& u, Index j, Side side) const {
    const T v = u[o_.nx + j];
    const T map = values_[j] / scales_.rows[j];
    if (side == Side::Lower) return std::max(v - program_.floor(j), -map);
    if (side == Side::Upper) return std::max(program_.ceiling(j) - v, map);
    return std::abs(map);
  }

  /// The three sides of pair j, nearest first.
  [[nodiscard]] std::array<std::pair<T, Side>, 3> ranked_sides(const Vector<T>& u, Index j) const {
    std::array<std::pair<T, Side>, 3> ranked{{{distance(u, j, Side::Lower), Side::Lower},
                                              {distance(u, j, Side::Between), Side::Between},
                                              {distance(u, j, Side::Upper), Side::Upper}}};
    for (const std::size_t k : {0U, 1U, 0U}) {
      if (ranked[k + 1].first < ranked[k].first) std::swap(ranked[k], ranked[k + 1]);
    }
    return ranked;
  }

  /// The nearest side of each pair, or Open where a second side is within `margin` of as near.
  Sides identify(const Vector<T>& u, T margin) {
    program_.evaluate(u, values_);
    Sides sides(static_cast<std::size_t>(program_.pairs()), Side::Between);
    for (Index j = 0; j < program_.pairs(); ++j) {
      if (!is_pair(j)) continue;
      const auto ranked = ranked_sides(u, j);
      at(sides, j) =
          ranked[1].first <= 2 * ranked[0].first + margin ? Side::Open : ranked[0].second;
    }
    return sides;
  }

  void search(Sides& sides, const Vector<T>& start, int budget) {
    if (scales_.rows.size() != program_.rows()) rescale(start);
    budget_ = budget;
    visit(sides, {.point = start});
  }

  [[nodiscard]] bool beats_best(T value) const {
    if (!best_.converged()) return true;
    const T margin = 100 * request_.tolerance * scales_.objective +
                     100 * machine_epsilon<T> * std::abs(best_.upper_value);
    return value < best_.upper_value - margin;
  }

  void visit(Sides& sides, const ConvexSolution<T>& parent) {
    if (budget_-- <= 0 || request_.deadline.passed()) return;
    const bool relaxed = std::ranges::count(sides, Side::Open) > 0;
    program_.set_sides(sides);
    // A relaxation may well be unbounded, and need not be followed far to show what to decide.
    request_.divergence = relaxed ? T(1e3) : ConvexRequest<T>{}.divergence;
    ConvexSolution<T> node = parent;
    solver_.solve(program_, request_, node);
    const bool ray = node.status == ConvexStatus::Unbounded;
    const bool solved = node.status == ConvexStatus::Solved;
    if (!ray && !solved && node.status != ConvexStatus::Inaccurate) return;
    if (solved && !beats_best(node.value)) return;

    program_.evaluate(node.point, values_);
    Index worst = -1;
    T largest = solved ? 10 * request_.tolerance : -infinity<T>;
    for (Index j = 0; j < program_.pairs(); ++j) {
      const T error = at(sides, j) == Side::Open ? ranked_sides(node.point, j)[0].first : largest;
      if (error > largest) {
        largest = error;
        worst = j;
      }
    }
    if (worst < 0 && ray) {
      unbounded_ = true;
    } else if (worst < 0) {
      offer(node);
    } else if (small_) {
      branch(sides, worst, node, ray ? parent : node);
    } else {
      dive(sides, solved, node, ray ? parent : node);
    }
  }

  void branch(Sides& sides, Index j, const ConvexSolution<T>& node,
              const ConvexSolution<T>& start) {
    for (const auto& [error, side] : ranked_sides(node.point, j)) {
      if (!std::isfinite(error)) continue;
      at(sides, j) = side;
      visit(sides, start);
    }
    at(sides, j) = Side::Open;
  }

  /// A large problem decides all its violated pairs at once, and in the end all that are open.
  void dive(Sides sides, bool solved, const ConvexSolution<T>& node,
            const ConvexSolution<T>& start) {
    for (Index j = 0; j < program_.pairs(); ++j) {
      if (at(sides, j) != Side::Open) continue;
      const auto [error, side] = ranked_sides(node.point, j)[0];
      if (error > 10 * request_.tolerance || budget_ <= 1 || !solved) at(sides, j) = side;
    }
    visit(sides, start);
  }

  void offer(const ConvexSolution<T>& node) {
    if (!beats_best(node.value)) return;
    Vector<T> point = program_.point(node.point);
    o_.project(Block::Y, o_.y(point));
    o_.project(Block::Z, o_.z(point));
    certifier_.certify(std::move(point), node.residual, candidate_);
    if (!candidate_.converged() || !beats_best(candidate_.upper_value)) return;
    std::swap(best_, candidate_);
    best_variables_ = node.point;
    improved_ = true;
  }

  const Oracle<T>& o_;
  KktProgram<T> program_;
  Certifier<T> certifier_;
  bool small_;
  SmoothSolver<T> solver_;
  ProgramScales<T> scales_;
  ConvexRequest<T> request_;
  Vector<T> values_, best_variables_;
  Result<T> best_, candidate_;
  int budget_ = 0;
  bool improved_ = false;
  bool unbounded_ = false;
};

}  // namespace bilevel::detail

#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "bilevel/convex/smooth_solver.hpp"
#include "bilevel/lower/certifier.hpp"
#include "bilevel/refine/gap_penalty.hpp"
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
  SetDescription<T> set(o.ny + o.nz);
  if (!describe_lower_sets(o, set)) return false;
  bool bounded = false;
  for (Index j = 0; j < o.ny + o.nz; ++j)
    bounded |= std::isfinite(set.lower[j]) || std::isfinite(set.upper[j]);
  return bounded || !set.rows.empty();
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
    request_.first_radius = 1;  // a longer step can land on a plateau of F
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

  /// Descends from a nearly feasible point to a local solution, if the problem `has_pieces`.
  void finish(const Vector<T>& point) {
    if (!has_pieces(o_)) return;
    improved_ = false;
    const Vector<T> start = program_.lift(point);
    // A large piece that is misjudged takes long to show that it is empty, so the pairs close
    // first.
    search_near(small_ ? start : close_pairs(start, 2));
    if (!improved_ && !unbounded_ && (small_ || has_pairs(o_)))
      return finish_from_lower_solution(point);
    descend();
  }

  /// The same from the lower level's solution at the point's x, whose sides give a piece that is
  /// not empty.
  void finish_from_lower_solution(Vector<T> point) {
    if (certifier_.resolve(point)) search_near(program_.lift(point));
    descend();
  }

  /// Looks for a better local solution than the best, from the relaxation with every pair open.
  /// True if its branch and bound was complete.
  bool escape(const Vector<T>& point) {
    improved_ = false;
    const Vector<T> start = program_.lift(point);
    if (scales_.rows.size() == 0) rescale(start);
    Sides sides = all_open();
    const auto follow_path = [&] {
      const Vector<T> closed = close_pairs(start, T(0.1));
      if (beats_best(program_.evaluate(closed, values_))) search_near(closed);
    };
    // With many pairs the tree cannot be exhausted, and the path gives it a good point to beat.
    const bool many = !small_ || open_count(sides) > 12;
    if (many) follow_path();
    bool complete = false;
    if (const int budget = node_budget(200); small_ && budget >= 10) {
      search(sides, start, budget);
      complete = budget_ >= 0;
    }
    if (!many && !complete) follow_path();
    descend();
    return complete;
  }

 private:
  static Index open_count(const Sides& sides) {
    return std::count(sides.begin(), sides.end(), Side::Open);
  }
  static Side& at(Sides& sides, Index j) { return sides[static_cast<std::size_t>(j)]; }

  /// A node costs about the cube of the size, so larger problems get fewer.
  [[nodiscard]] int node_budget(int most) const {
    const double share = std::min(std::pow(38 / static_cast<double>(program_.size()), 3), 1.0);
    return std::max(static_cast<int>(most * share), 6);
  }

  /// Releases the weakly active pairs of the best point for as long as that helps.
  void descend() {
    for (int round = 0; round < (small_ ? 30 : 4) && std::exchange(improved_, false); ++round) {
      Vector<T> start = best_variables_;
      rescale(start);
      Sides sides = identify(start, 100 * request_.tolerance);
      const bool drew_back = draw_multipliers_back(start);
      if (drew_back) rescale(start);
      if (open_count(sides) > 0 || drew_back) search(sides, start, node_budget(40));
    }
  }

  /// Where the lower feasible set shrinks to a point the multipliers are huge, and F is flat in
  /// them even if it falls steeply inwards. Moderate ones show that slope. True if any changed.
  bool draw_multipliers_back(Vector<T>& u) const {
    bool changed = false;
    for (Index j = primal_size(o_); j < u.size(); ++j) {
      if (std::abs(u[j]) <= 1000) continue;
      u[j] = std::copysign(T(10), u[j]);
      changed = true;
    }
    return changed;
  }

  [[nodiscard]] Sides all_open() const {
    Sides sides(static_cast<std::size_t>(program_.pairs()), Side::Between);
    for (Index j = 0; j < program_.pairs(); ++j) {
      if (program_.is_pair(j)) at(sides, j) = Side::Open;
    }
    return sides;
  }

  /// Follows the minimisers of F + weight * gap, roughly, as the weight grows from `first` times
  /// F's scale over f's, until the pairs are nearly complementary or the best is out of reach.
  Vector<T> close_pairs(const Vector<T>& start, T first) {
    if (!has_pairs(o_)) return start;
    rescale(start);
    GapPenalty<T> penalised(program_, scales_);
    penalised.weight = first * scales_.objective / program_.lower_scale();
    ConvexRequest<T> rough = request_;
    rough.tolerance = std::max(T(1e-4), request_.tolerance);
    const bool tiny = small_ && program_.size() <= 25;
    // Soft rows would let a pair close on the wrong side for free.
    FirstOrder<T> first_order(25);
    rough.max_iterations = tiny ? 15 : 1000;
    rough.divergence = 1000;
    ConvexSolution<T> path{.point = penalised.lift(start)};
    Vector<T> u = start;
    T last_gap = infinity<T>;
    for (int round = 0; round < 24; ++round) {
      if (tiny) {
        solver_.solve(penalised, rough, path);
      } else {
        first_order.solve(penalised, rough, path);
      }
      if (path.status == ConvexStatus::Unbounded) {
        path = {.point = penalised.lift(u)};
        penalised.weight *= 4;
        continue;
      }
      if (path.status != ConvexStatus::Solved && path.status != ConvexStatus::Inaccurate) break;
      blas::copy(u, blas::head(path.point, u.size()));
      const T value = program_.evaluate(u, values_);
      if (!beats_best(value) || worst_pair(all_open(), u, 10 * rough.tolerance) < 0) break;
      // Pairs choose their sides while the gap falls fast, and a long step there chooses badly.
      const T gap = (path.value - value) / penalised.weight;
      penalised.weight *= gap > T(0.85) * std::exchange(last_gap, gap) ? T(2.5) : T(1.5);
    }
    return u;
  }

  /// The open pair that is furthest from any side, if it is further than `limit`; else -1.
  [[nodiscard]] Index worst_pair(const Sides& sides, const Vector<T>& u, T limit) const {
    Index worst = -1;
    for (Index j = 0; j < program_.pairs(); ++j) {
      if (sides[static_cast<std::size_t>(j)] != Side::Open) continue;
      const T error = ranked_sides(u, j)[0].first;
      if (error > limit) {
        limit = error;
        worst = j;
      }
    }
    return worst;
  }

  void search_near(const Vector<T>& start) {
    rescale(start);
    Sides sides = identify(start, small_ ? T(1e-3) : -infinity<T>);
    search(sides, start, node_budget(40));
  }

  void rescale(const Vector<T>& u) {
    program_.set_sides(all_open());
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
      if (!program_.is_pair(j)) continue;
      const auto ranked = ranked_sides(u, j);
      at(sides, j) =
          ranked[1].first <= 2 * ranked[0].first + margin ? Side::Open : ranked[0].second;
    }
    return sides;
  }

  void search(Sides& sides, const Vector<T>& start, int budget) {
    budget_ = budget;
    diving_ = budget < 2 * open_count(sides) && budget < 10;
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
    const bool relaxed = open_count(sides) > 0;
    program_.set_sides(sides);
    // A relaxation may well be unbounded, and need not be followed far to show what to decide.
    request_.divergence = relaxed ? T(1e3) : ConvexRequest<T>{}.divergence;
    request_.max_iterations = small_ ? (relaxed ? 40 : 150) : (relaxed ? 4000 : 15'000);
    ConvexSolution<T> node = parent;
    solver_.solve(program_, request_, node);
    if (small_ && relaxed)
      budget_ -= static_cast<int>(node.iterations / 12);  // a hard node counts as several
    const bool ray = node.status == ConvexStatus::Unbounded;
    const bool solved = node.status == ConvexStatus::Solved;
    if (!ray && !solved && node.status != ConvexStatus::Inaccurate) return;
    if (solved && !beats_best(node.value)) return;

    program_.evaluate(node.point, values_);
    const Index worst =
        worst_pair(sides, node.point, solved ? 10 * request_.tolerance : -infinity<T>);
    if (worst < 0 && ray) {
      unbounded_ = true;
    } else if (worst < 0) {
      offer(node);
    } else if (small_ && !diving_) {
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
  bool improved_ = false, diving_ = false;
  bool unbounded_ = false;
};

}  // namespace bilevel::detail

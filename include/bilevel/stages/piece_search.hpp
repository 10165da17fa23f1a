#pragma once

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "bilevel/certificate/ray.hpp"
#include "bilevel/convex/smooth_solver.hpp"
#include "bilevel/driver/run.hpp"
#include "bilevel/forms/gap_path.hpp"
#include "bilevel/forms/kkt_program.hpp"
#include "bilevel/forms/pairs.hpp"
#include "bilevel/forms/piece_step.hpp"
#include "bilevel/forms/side_tree.hpp"

namespace bilevel::detail {

/// Searches the smooth pieces of the feasible set for points to offer to a run.
///
/// Some pairs (v_j, T_j) are left open and the relaxed program is solved. If they come out
/// complementary the point is feasible; if not, they are decided and the search goes on below. With
/// only the doubtful pairs open this finishes a point, and with all of them open it is a branch
/// and bound that can leave a poor local solution. From each point that it gains, it goes down the
/// pieces that meet there.
template <Real T>
class PieceSearch {
 public:
  /// The run must outlive it. Units are taken at `point`.
  PieceSearch(Run<T>& run, ConstRef<T> point)
      : run_(run),
        o_(run.oracle()),
        program_(o_, estimate_scales(o_, point), point),
        small_(SmoothSolver<T>::is_small(program_)),
        pairs_(program_) {
    request_.tolerance = piece_tolerance(run.tolerance(), small_);
    request_.deadline = run.deadline();
    request_.scales = &pairs_.scales();
    request_.first_radius = 1;  // a longer step can land on a plateau of F
  }
  PieceSearch(const PieceSearch&) = delete;
  PieceSearch& operator=(const PieceSearch&) = delete;
  ~PieceSearch() = default;

  /// Descends from a nearly feasible point to a local solution.
  void finish(const Vector<T>& point) {
    improved_ = false;
    const Vector<T> start = program_.lift(point);
    // A large piece that is misjudged takes long to show that it is empty, so the pairs close
    // first.
    if (small_) {
      search_near({.point = start}, T(1e-3));
    } else {
      follow_path(start, 2);
    }
    if (!improved_ && !run_.unbounded && (small_ || run_.traits().pairs))
      return finish_from_lower_solution(point);
    descend();
  }

  /// The same from the lower level's solution at the point's x, whose sides give a piece that is
  /// not empty.
  void finish_from_lower_solution(Vector<T> point) {
    if (resolve(point))
      search_near({.point = program_.lift(point)}, small_ ? T(1e-3) : -infinity<T>);
    descend();
  }

  /// Looks for a better local solution than the best, from the relaxation with every pair open.
  /// True if its branch and bound was complete.
  bool escape(const Vector<T>& point) {
    improved_ = false;
    const Vector<T> start = program_.lift(point);
    if (pairs_.scales().rows.size() == 0) pairs_.rescale(start);
    Sides sides = pairs_.all_open();
    // With many pairs the tree cannot be exhausted, and the path gives it a good point to beat.
    if (!small_ || open_count(sides) > thresholds.few_pairs) follow_path(start, T(0.1));
    bool complete = false;
    if (const int budget = node_budget(200); small_ && budget >= 10) {
      complete = search(sides, {.point = start}, budget);
    }
    descend();
    return complete;
  }

 private:
  using Node = ConvexSolution<T>;

  /// A node costs about the cube of the size, so larger problems get fewer.
  [[nodiscard]] int node_budget(int most) const {
    const double share = std::min(std::pow(30 / static_cast<double>(program_.size()), 3), 1.0);
    return std::max(static_cast<int>(most * share), 6);
  }

  /// Goes from piece to piece for as long as F falls on one that meets at the solution.
  void descend() {
    while (std::exchange(improved_, false) && run_.traits().pairs && !run_.unbounded)
      step_down(Vector<T>(run_.solution().point));
  }

  void step_down(const Vector<T>& point) {
    bool saw_gain = false;
    const auto accept = [&](PieceEnd<T> end) {
      saw_gain = true;
      if (!end.is_ray()) return offer(std::move(end.point), end.solve, end.to_beat);
      look_along(point, end.point);
      return run_.unbounded;
    };
    const Tangents found =
        PieceStep<T>(o_, point, run_.tolerance(), request_.deadline, multipliers_).take(accept);
    if (!saw_gain && !run_.interruption()) run_.note_pieces(proof_of(found));
  }

  /// The piece at the end of the path of F + weight * gap, if that may beat the best.
  void follow_path(const Vector<T>& start, T first_weight) {
    Node end{.point = start};
    if (run_.traits().pairs) {
      end =
          close_pairs<T>(program_, pairs_, start, first_weight, request_, value_to_beat(), solver_);
      if (!(pairs_.look_at(end.point) < value_to_beat())) return;
    }
    if (small_) end.multipliers = {};
    // A search that leaves some pairs open may not get back down to this piece.
    search_near(end, -infinity<T>);
  }

  void search_near(const Node& start, T margin) {
    pairs_.rescale(start.point);
    pairs_.look_at(start.point);
    Sides sides = pairs_.identify(margin);
    search(sides, start, node_budget(40));
  }

  /// True if the budget was enough for the whole tree. A large program comes with no pair open.
  bool search(Sides& sides, const Node& start, int budget) {
    if (!small_) {
      Node piece = start;
      relax(sides, piece);
      return false;
    }
    SideTree tree(budget, request_.deadline);
    auto relaxation = [&](const Sides& node, Node& from) { return relax(node, from); };
    return tree.search(sides, start, relaxation) == SideTree::End::Exhausted;
  }

  bool resolve(Vector<T>& point) {
    return run_.certifier(run_.tolerance()).resolve(point) == ConvexStatus::Solved;
  }

  [[nodiscard]] T value_to_beat() const {
    if (!run_.certified()) return infinity<T>;
    return clearly_below(run_.solution().upper_value, request_.tolerance,
                         pairs_.scales().objective);
  }
  [[nodiscard]] bool beats_best(T value) const { return value < value_to_beat(); }

  /// Solves a node, and offers its point if the open pairs come out complementary.
  Fork relax(const Sides& sides, Node& start) {
    if (run_.unbounded) return {.kind = Fork::Kind::Found};
    const bool relaxed = open_count(sides) > 0;
    program_.set_sides(sides);
    // A relaxation may well be unbounded, and need not be followed far to show what to decide.
    request_.divergence = relaxed ? T(1e3) : ConvexRequest<T>{}.divergence;
    request_.max_iterations = !small_ ? 15'000 : relaxed ? 40 : 150;
    // A start with multipliers is close, and soft rows would let it drift.
    request_.first_stiffness = start.multipliers.size() > 0 ? 25 : 1;
    Node node = start;
    solver_.solve(program_, request_, node);
    if (run_.interruption()) return {.kind = Fork::Kind::Abandoned};
    // A hard node counts as several.
    Fork fork{.cost = 1 + (relaxed ? node.iterations / 12 : 0)};
    const bool ray = node.status == ConvexStatus::Unbounded;
    const bool solved = node.status == ConvexStatus::Solved;
    if (!ray && !solved && node.status != ConvexStatus::Inaccurate) return fork;
    if (solved && !beats_best(node.value)) return fork;

    pairs_.look_at(node.point);
    fork.pair = pairs_.worst(sides, solved ? 10 * request_.tolerance : -infinity<T>);
    if (fork.pair >= 0) {
      fork.kind = Fork::Kind::Split;
      const auto ranking = pairs_.ranked(fork.pair, at(sides, fork.pair));
      std::ranges::transform(ranking, fork.sides.begin(), [](const auto& choice) {
        return std::isfinite(choice.first) ? choice.second : Side::Open;
      });
      if (!ray) start = std::move(node);
    } else if (ray) {
      look_along(program_.projected_point(start.point), program_.projected_point(node.point));
    } else if (beats_best(node.value)) {
      offer(program_.projected_point(node.point), node, value_to_beat());
    }
    return fork;
  }

  /// A solve can also run away from rows that are too soft, or have no solution.
  void look_along(const Vector<T>& from, const Vector<T>& end) {
    Certifier<T> certifier = run_.certifier(run_.tolerance());
    run_.unbounded =
        run_.unbounded || follow_ray(o_, certifier, from, end, run_.tolerance()).unbounded;
  }

  bool offer(Vector<T> point, const Node& solve, T to_beat) {
    if (!run_.offer({std::move(point), solve.residual}, to_beat)) return false;
    multipliers_ = solve.multipliers;
    improved_ = true;
    return true;
  }

  Run<T>& run_;
  const Oracle<T>& o_;
  KktProgram<T> program_;
  bool small_;
  Pairs<T> pairs_;
  SmoothSolver<T> solver_;
  ConvexRequest<T> request_;
  Vector<T> multipliers_;  // of the program's rows, at the last point gained
  bool improved_ = false;
};

}  // namespace bilevel::detail

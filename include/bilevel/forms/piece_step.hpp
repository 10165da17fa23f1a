#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>
#include <vector>

#include "bilevel/convex/smooth_solver.hpp"
#include "bilevel/forms/multiplier_jump.hpp"
#include "bilevel/forms/pairs.hpp"
#include "bilevel/forms/tangent_search.hpp"

namespace bilevel::detail {

/// The accuracy of a piece's solve, for a certificate of this tolerance.
template <Real T>
T piece_tolerance(T tolerance, bool dense) {
  return std::max(dense ? tolerance / 1000 : tolerance / 20, 16 * machine_epsilon<T>);
}

/// The F that solves of that accuracy must get below to be truly better than `value`.
template <Real T>
T clearly_below(T value, T accuracy, T upper_scale) {
  return value - 100 * (accuracy * upper_scale + machine_epsilon<T> * std::abs(value));
}

/// How firmly a search that ended without a descent has ruled one out.
constexpr Proof proof_of(Tangents end) {
  return end == Tangents::NoDescent ? Proof::Proved : Proof::Searched;
}

/// Where the solve of a piece ended.
template <Real T>
struct PieceEnd {
  Vector<T> point;  ///< (x, y, z).
  const ConvexSolution<T>& solve;
  T to_beat;  ///< F is below this there, if the point solves the lower level.

  [[nodiscard]] bool is_ray() const { return solve.status == ConvexStatus::Unbounded; }
};

/// One step down from a point (x, y, z) that solves the lower level: to the end of a piece that
/// meets there, and on which F falls.
template <Real T>
class PieceStep {
 public:
  /// Says whether the end of a piece is truly better than the point.
  using Accept = std::function<bool(PieceEnd<T>)>;

  /// The oracle must outlive it. `multipliers` are those of the KktProgram's rows at the point, if
  /// they are known.
  PieceStep(const Oracle<T>& oracle, const Vector<T>& point, T tolerance, const Deadline& deadline,
            Vector<T> multipliers = {})
      : o_(oracle),
        scales_(estimate_scales(oracle, point)),
        program_(oracle, scales_, point),
        u_(program_.lift(point)),
        multipliers_(std::move(multipliers)),
        value_(oracle.upper_value(point)),
        tolerance_(tolerance),
        deadline_(deadline) {}

  Tangents take(const Accept& accept) {
    const bool is_sparse = o_.unscaled().learnt.has_matrices && !o_.minimax && !o_.priced &&
                           !SmoothSolver<T>::is_small(program_);
    if (const Tangents end = is_sparse ? jump(accept) : Tangents::NoneFound;
        end != Tangents::NoneFound)
      return end;
    const auto confirm = [&](const Piece<T>& piece) { return follow(piece, accept); };
    return TangentSearch<T>(o_, program_, scales_, u_, tolerance_, deadline_, confirm).run();
  }

 private:
  static constexpr int most_jumps = 8;

  /// Solves the piece that holds every contact. If the point is its end, the duals tell which
  /// contacts hold F up, and so which of the many multipliers' pieces to try.
  Tangents jump(const Accept& accept) {
    const Vector<T> point = program_.point(u_);
    SparseKkt<T> model(o_, point, scales_);
    const Vector<T> w = model.lift(point);
    MultiplierJump<T> jump(model, w, 10 * tolerance_);
    if (!jump.x_moves_rows()) return Tangents::NoneFound;
    const ActiveSet<T> active(o_, program_, u_, 4 * tolerance_);
    Piece<T> piece{active.sides(), u_};
    for (const Contact& contact : active.contacts()) at(piece.sides, contact.pair) = contact.held();
    if (active.contacts().empty()) return Tangents::NoDescent;
    const Gain gain = follow(piece, accept);
    if (gain == Gain::Confirmed) return Tangents::Descent;
    if (end_.multipliers.size() != program_.rows()) return Tangents::NoneFound;

    const bool is_stationary = gain == Gain::None && end_.status == ConvexStatus::Solved;
    std::vector<Support<T>> supports = supports_of(active, model);
    for (int tries = 0; tries < most_jumps; ++tries) {
      const Jump found = jump.search(supports, deadline_);
      if (found == Jump::NoDescent && is_stationary && tries == 0) return Tangents::NoDescent;
      if (found != Jump::Releases) break;
      Piece<T> other = piece;
      for (Index k = 0; const Contact& contact : active.contacts()) {
        Support<T>& support = at(supports, k++);
        if (!jump.releases(support)) continue;
        at(other.sides, contact.pair) = contact.released();
        support.gain = 0;  // the next jump releases another
      }
      for (Index j = o_.ny; j < program_.pairs(); ++j)
        other.start[o_.nx + j] += jump.change(o_.nx + j) / program_.unit(j);
      if (follow(other, accept) == Gain::Confirmed) return Tangents::Descent;
    }
    return Tangents::NoneFound;
  }

  /// One for each contact, with the duals of the last piece.
  [[nodiscard]] std::vector<Support<T>> supports_of(const ActiveSet<T>& active,
                                                    const SparseKkt<T>& model) const {
    Vector<T> gradient(program_.size());
    program_.gradient(u_, end_.multipliers, gradient);
    std::vector<Support<T>> supports;
    for (const auto& [j, row, side] : active.contacts()) {
      const Index k = o_.nx + j;
      const auto sign = static_cast<T>(side);
      const T force = row >= 0 ? u_[k] * program_.unit(j) / model.unit[k]
                               : sign * active.values()[j] / model.row_unit[k];
      const T gain = (row >= 0 ? end_.multipliers[j] * model.row_unit[k]
                               : -sign * gradient[k] * model.unit[k]) /
                     model.energy;
      supports.push_back({k, sign, std::max(force, T(0)), gain > 100 * tolerance_ ? gain : 0});
    }
    return supports;
  }

  Gain follow(const Piece<T>& piece, const Accept& accept) {
    // Degenerate pieces take first-order steps too long, so Newton's serve for larger ones here.
    const bool dense = !std::isnan(piece.slope) && program_.size() <= thresholds.piece_dense_size;
    const T accuracy = piece_tolerance(tolerance_, dense);
    const T to_beat = clearly_below(value_, accuracy, scales_.upper);
    Pairs<T> pairs(program_);
    pairs.rescale(piece.start);
    Sides sides = piece.sides;
    end_ = {.point = piece.start, .multipliers = dense ? Vector<T>() : multipliers_};
    const auto gains = [&] {
      solve(sides, dense, accuracy, pairs.scales(), end_);
      return end_.value < to_beat && end_.status != ConvexStatus::Infeasible;
    };
    if (!gains()) return Gain::None;
    pairs.look_at(end_.point);
    if (pairs.worst(sides, 10 * accuracy) >= 0) {
      pairs.decide(sides, -infinity<T>);
      if (!gains()) return Gain::Unconfirmed;
    }
    return accept({program_.projected_point(end_.point), end_, to_beat}) ? Gain::Confirmed
                                                                         : Gain::Unconfirmed;
  }

  void solve(const Sides& sides, bool dense, T accuracy, const ProgramScales<T>& scales,
             ConvexSolution<T>& end) {
    program_.set_sides(sides);
    // The start is on the piece, and soft rows would let it drift.
    ConvexRequest<T> request{.tolerance = accuracy,
                             .max_iterations = 150,
                             .deadline = deadline_,
                             .scales = &scales,
                             .first_radius = 1,
                             .first_stiffness = 25};
    if (dense) DenseSqp<T>().solve(program_, request, end);
    if (dense && end.status != ConvexStatus::Failed) return;
    request.max_iterations = open_count(sides) > 0 ? 4000 : 15'000;
    FirstOrder<T>().solve(program_, request, end);
  }

  const Oracle<T>& o_;
  ProblemScales<T> scales_;
  KktProgram<T> program_;
  Vector<T> u_, multipliers_;
  ConvexSolution<T> end_;  // of the last piece
  T value_, tolerance_;
  Deadline deadline_;
};

}  // namespace bilevel::detail

#pragma once

#include "bilevel/convex/exact_solver.hpp"
#include "bilevel/convex/smooth_solver.hpp"
#include "bilevel/lower/excess.hpp"
#include "bilevel/lower/lower_program.hpp"
#include "bilevel/lower/nearest_feasible.hpp"
#include "bilevel/lower/saddle.hpp"
#include "bilevel/lower/witnesses.hpp"
#include "bilevel/oracle/scales.hpp"

namespace bilevel::detail {

/// What is asked of a lower-level solve.
template <Real T>
struct Question {
  const Oracle<T>& oracle;
  const ProblemScales<T>& scales;  ///< At the point.
  T tolerance;                     ///< On the violation and the suboptimality.
  Deadline deadline;
  /// The point meets its rows within the tolerance, and its own suboptimality is wanted.
  bool judges = false;
};

/// The follower's answer at a point's x.
template <Real T>
struct Reply {
  ConvexStatus status = ConvexStatus::Failed;
  Vector<T> point{};
  /// The suboptimality of this point, and of the one that was asked about.
  T error = infinity<T>, excess = infinity<T>;
  bool proven = false;  ///< The error is a back end's own bound.
  bool exact = false;   ///< It rests on such a bound, a Newton step, or rounding alone.

  [[nodiscard]] bool answered() const {
    return status == ConvexStatus::Solved || status == ConvexStatus::Inaccurate;
  }
};

/// Solves the lower level for the certificate and the stages, from a point's y and z.
template <Real T>
class LowerSolver {
 public:
  virtual ~LowerSolver() = default;
  virtual Reply<T> reply(const Question<T>& question, const Vector<T>& point) = 0;
  /// Moves (x, y) to the nearest point that meets g and h; false if none was found.
  virtual bool move_into_domain(const Question<T>& /*question*/, Vector<T>& /*point*/) {
    return false;
  }
  /// After a reply of Infeasible: whether g and h conflict at every x that a descent reaches.
  virtual bool confirms_infeasible(const Question<T>& /*question*/, const Vector<T>& /*point*/) {
    return true;
  }
};

/// The one for smooth functors.
template <Real T>
class SmoothLowerSolver final : public LowerSolver<T> {
 public:
  Reply<T> reply(const Question<T>& question, const Vector<T>& point) override;

  bool move_into_domain(const Question<T>& question, Vector<T>& point) override;

  bool confirms_infeasible(const Question<T>& question, const Vector<T>& point) override;

 private:
  static bool is_dense(const Oracle<T>& o) {
    return thresholds.is_dense(o.ny, o.nz) ||
           (o.steep_bounds && o.ny + o.nz <= thresholds.steep_dense_size);
  }

  static ConvexRequest<T> request(const Question<T>& question) {
    const T accuracy = question.tolerance / (is_dense(question.oracle) ? 100 : 2);
    return {.tolerance = std::max(accuracy, 32 * machine_epsilon<T>),
            .deadline = question.deadline,
            .scales = &question.scales.lower};
  }

  Reply<T> solve_from(const Oracle<T>& o, const LowerLevel<T>& lower, const Vector<T>& point,
                      const ConvexRequest<T>& wanted) {
    solution_.point = blas::copy_of(o.y(point));
    solution_.multipliers = blas::copy_of(o.z(point));
    solver_.solve(lower, is_dense(o), wanted, solution_);
    if (solution_.status == ConvexStatus::Unbounded &&
        !falls_for_good<T>(lower, o.y(point), solution_.point, wanted.scales->rows)) {
      solution_.status = ConvexStatus::Inaccurate;
    }
    Reply<T> reply{.status = solution_.status};
    if (reply.answered()) reply.point = o.join(o.x(point), solution_.point, solution_.multipliers);
    return reply;
  }

  /// Refines the last solve, whose answer is the reply, and gives the reply its error.
  void refine(const Question<T>& question, const LowerLevel<T>& lower, Reply<T>& reply) {
    const Oracle<T>& o = question.oracle;
    const auto found =
        solver_.refine(lower, is_dense(o), request(question), question.tolerance, solution_);
    if (!is_dense(o)) solver_.release();  // its memory is needed for what follows
    Vector<T> refined = o.join(o.x(reply.point), solution_.point, solution_.multipliers);
    reply.error = error_at(found.distance);
    if (reply.error <= question.tolerance) {
      reply.status = ConvexStatus::Solved;
      reply.exact = found.proved;
    } else if (reply.status == ConvexStatus::Solved &&
               error_at(local_distance<T>(o.y(reply.point), o.y(refined))) > question.tolerance) {
      // Steps that never end may follow a ray along which f is level, but for x's last digits.
      reply.error = excess(question, reply.point, refined);
      if (reply.error <= question.tolerance) return;
    }
    if (reply.error > question.tolerance) reply.status = ConvexStatus::Inaccurate;
    if (all_finite(refined)) reply.point.swap(refined);
  }

  Reply<T> minimise(const Question<T>& question, const Vector<T>& point) {
    const Oracle<T>& o = question.oracle;
    LowerLevel<T> lower(o);
    lower.set_x(o.x(point));
    // At the edge of x's domain the feasible set is a single point, which rounding can empty.
    if (question.judges) lower.relax_to(o.y(point));
    ConvexRequest<T> wanted = request(question);
    Reply<T> reply = solve_from(o, lower, point, wanted);
    if (question.judges && reply.status == ConvexStatus::Unbounded) {
      // A slope that is zero but for rounding is no ray of descent.
      wanted.residual = wanted.tolerance * question.scales.lower.objective / 10;
      reply = solve_from(o, lower, point, wanted);
    }
    if (!reply.answered()) return reply;
    refine(question, lower, reply);
    // The scales and the rounding of a far larger point say nothing of the reply's accuracy.
    for (T size = extent(o.y(point)); size > 100 * extent(o.y(reply.point));) {
      size = extent(o.y(reply.point));
      const ProblemScales<T> scales = estimate_scales(o, reply.point);
      const Question<T> there{o, scales, question.tolerance, question.deadline};
      reply = solve_from(o, lower, reply.point, request(there));
      if (!reply.answered()) return reply;
      refine(there, lower, reply);
    }
    if (!question.judges) return reply;
    reply.excess = excess(question, point, reply.point);
    return reply;
  }

  static T excess(const Question<T>& question, const Vector<T>& point, const Vector<T>& best,
                  Block player = Block::Y) {
    return detail::excess(question.oracle, point, best, player, question.scales.lower.rows,
                          question.tolerance);
  }

  Reply<T> find_saddle(const Question<T>& question, const Vector<T>& point) {
    const Oracle<T>& o = question.oracle;
    if (!std::isfinite(o.lower_value_at(point))) return {.status = ConvexStatus::NotFinite};
    Reply<T> reply{.status = ConvexStatus::Solved, .point = point};
    Vector<T> responses = point;
    reply.excess = judge_saddle(question, reply, responses);
    if (reply.error <= question.tolerance / 10) return reply;
    ConvexRequest<T> wanted = request(question);
    wanted.tolerance /= 10;
    reply.status = solve_saddle(o, reply.point, question.scales.lower.objective, wanted);
    if (reply.status == ConvexStatus::Unbounded && !drifts_for_good(o, point, reply.point))
      reply.status = ConvexStatus::Inaccurate;
    if (!reply.answered()) return reply;
    // Extragradient steps hardly move along a flat direction, where best responses go all the way.
    for (int round = 0; judge_saddle(question, reply, responses) > question.tolerance; ++round) {
      Reply<T> next{.status = ConvexStatus::Solved, .point = responses, .excess = reply.excess};
      if (round == 8 || !(judge_saddle(question, next, responses) < reply.error / 2)) break;
      reply = std::move(next);
    }
    reply.status =
        reply.error <= question.tolerance ? ConvexStatus::Solved : ConvexStatus::Inaccurate;
    return reply;
  }

  /// Sets and returns the reply's error: the worse excess of y and z over their best `responses`.
  T judge_saddle(const Question<T>& question, Reply<T>& reply, Vector<T>& responses) {
    const Oracle<T>& o = question.oracle;
    reply.error = 0;
    reply.exact = true;
    for (const Block player : {Block::Y, Block::Z}) {
      const BestResponse<T> response(o, reply.point, player, 0);
      const bool dense = SmoothSolver<T>::is_small(response);
      ConvexRequest<T> wanted = request(question);
      wanted.residual = wanted.tolerance * question.scales.lower.objective;
      wanted.divergence = 1000;  // that far along a ray, a tie can be told from a loss
      solution_ = {.point = blas::copy_of(response.start())};
      solver_.solve(response, dense, wanted, solution_);
      Refinement<T> found;
      if (solution_.status != ConvexStatus::Unbounded)
        found = solver_.refine(response, dense, wanted, question.tolerance, solution_);
      Vector<T> best = reply.point;
      blas::copy(o.part(best, player), solution_.point);
      blas::copy(o.part(responses, player), solution_.point);
      const T moved = error_at(local_distance<T>(response.start(), solution_.point));
      const T unsure = moved <= question.tolerance ? error_at(found.distance) : 0;
      const T error = all_finite(best) ? excess(question, reply.point, best, player) : infinity<T>;
      reply.error = std::max({reply.error, error, unsure});
      reply.exact = reply.exact && found.proved;
    }
    return reply.error;
  }

  ExactSolver<T> solver_;
  ConvexSolution<T> solution_;
};

template <Real T>
Reply<T> SmoothLowerSolver<T>::reply(const Question<T>& question, const Vector<T>& point) {
  return question.oracle.minimax ? find_saddle(question, point) : minimise(question, point);
}

template <Real T>
bool SmoothLowerSolver<T>::move_into_domain(const Question<T>& question, Vector<T>& point) {
  const Oracle<T>& o = question.oracle;
  ConvexRequest<T> wanted = request(question);
  wanted.tolerance /= 10;
  wanted.scales = nullptr;
  solution_ = {.point = blas::copy_of(o.xy(point))};
  solver_.solve(NearestFeasible<T>(o, solution_.point), thresholds.is_dense(o.nx + o.ny, o.nz),
                wanted, solution_);
  if (solution_.status != ConvexStatus::Solved) return false;
  blas::copy(o.xy(point), solution_.point);
  blas::fill(o.z(point), 0);
  return true;
}

template <Real T>
bool SmoothLowerSolver<T>::confirms_infeasible(const Question<T>& question,
                                               const Vector<T>& point) {
  return rows_conflict(question.oracle, point, question.scales.lower.rows, question.tolerance,
                       question.deadline, solver_);
}

BILEVEL_PRECOMPILED(class SmoothLowerSolver<double>);

}  // namespace bilevel::detail

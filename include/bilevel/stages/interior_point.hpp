#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "bilevel/certificate/ray.hpp"
#include "bilevel/driver/plan.hpp"
#include "bilevel/driver/run.hpp"
#include "bilevel/forms/central_path.hpp"

namespace bilevel::detail {

/// Whether a move of one entry of y changes few of f's slopes. It takes two gradients, so a
/// follower with a dense Hessian pays next to nothing for the question.
template <Real T>
bool looks_sparse(const Oracle<T>& o, const Vector<T>& point) {
  Random random(1);
  Vector<T> y(o.ny), before(o.ny), after(o.ny);
  fill_near<T>(random, o.y(point), T(1e-3), y);
  o.gradient_y(o.x(point), y, o.z(point), before);
  for (const Index j : {o.ny / 3, o.ny - 1}) y[j] += (1 + std::abs(y[j])) / 1000;
  o.gradient_y(o.x(point), y, o.z(point), after);
  Index changed = 0;
  for (Index j = 0; j < o.ny; ++j) changed += before[j] != after[j] ? 1 : 0;
  return changed <= std::min(thresholds.cheap_colours, o.ny / thresholds.dense_fill);
}

/// Whether the problem's matrices can be had, for a tenth of the gradients that the run has taken
/// so far or for few. Constant ones are measured only once, so they may take many.
template <Real T>
bool has_matrices(Run<T>& run, const Vector<T>& point) {
  const Oracle<T>& o = run.oracle();
  SetDescription<T> x_set(o.nx);
  if (!o.describe(Block::X, x_set, 0)) return false;
  SparseDerivatives<T> derivatives(o);
  const Degrees degrees = derivatives.degrees(point);
  const bool constant = degrees.upper != Degree::General && degrees.lower != Degree::General;
  const Index affordable = std::max(thresholds.cheap_colours, o.work() / (constant ? 2 : 10));
  const ProbeLimits limits{std::min(affordable, thresholds.most_colours), run.deadline()};
  return derivatives.fill(point, SparseDerivatives<T>::Part::All, limits).kind != Fill::MatrixFree;
}

/// How the stage meets a point.
struct Approach {
  bool is_first = false;     ///< It stands in for the loop, and its steps are the run's iterations.
  bool sniffs = false;       ///< It leaves a follower that does not look sparse to other stages.
  bool stays_close = false;  ///< The point solves a like problem, or beats a solution of this one.
};

/// Follows the penalty's central path from a point, and has its end judged.
template <Real T>
class InteriorPointStage {
 public:
  /// Where a path begins: mu and the penalty, each over its natural size.
  struct Opening {
    T level, weight;
  };
  /// Far inside, where the problem is nearly convex, or within the point's own basin.
  static constexpr Opening wide{T(0.01), T(0.1)}, close{T(1e-4), 10};

  InteriorPointStage(Run<T>& run, Approach approach)
      : run_(run), o_(run.oracle()), approach_(approach) {}

  /// A path from afar begins at the run's start. False if the factor is too large.
  bool go(Vector<T> point) {
    Certifier<T> certifier = run_.certifier(run_.tolerance());
    if (approach_.stays_close) {
      Verdict<T> first = certifier.judge({std::move(point)});
      point = first.point;
      run_.keep(std::move(first));
    } else if (point = run_.judge_start(certifier); !follow(point, wide)) {
      return has_factor_;
    }
    if (!run_.certified() || run_.beaten())
      follow(run_.feasible().feasible() ? Vector<T>(run_.feasible().point) : point, close);
    return has_factor_;
  }

 private:
  using State = typename CentralPath<T>::State;
  static constexpr Index most_steps = 1000;

  /// False if no other path is worth trying.
  bool follow(const Vector<T>& from, const Opening& opening) {
    if (run_.interruption()) return false;
    const ProblemScales<T> scales = estimate_scales(o_, from);
    Candidate<T> end;
    Vector<T> softest;
    Proof on_pieces = Proof::None;
    State state = State::Going;
    {
      CentralPath<T> path(o_, from, scales, run_.tolerance());
      path.compete_with(credit_);
      if (!path.start(from, opening.level, opening.weight)) return true;
      state = walk(path);
      if (state == State::NoFactor) return has_factor_ = false;
      end.point = path.point();
      if (state == State::Arrived) {
        end.residual = path.residual();
        if (path.rules_out_every_piece(run_.deadline())) on_pieces = Proof::Proved;
        if (path.is_exact()) softest = path.softest_move();
      }
    }
    if (state == State::Unbounded) {
      Certifier<T> certifier = run_.certifier(run_.tolerance());
      run_.unbounded = follow_ray(o_, certifier, from, end.point, run_.tolerance()).unbounded;
      return !run_.unbounded;
    }
    if (run_.offer(std::move(end))) run_.note_pieces(on_pieces, std::move(softest));
    return !run_.monitor().limit(run_.stage_iterations);
  }

  State walk(CentralPath<T>& path) {
    for (Index k = 0; k < most_steps; ++k) {
      const State state = path.advance();
      if (state == State::Arrived && path.adopt(estimate_scales(o_, path.point()).upper)) continue;
      if (state != State::Going) return state;
      run_.stage_iterations += approach_.is_first ? 1 : 0;
      if (run_.monitor().is_watched())
        run_.show(path.point(), path.infeasibility(), path.stationarity());
      if (run_.interruption() || run_.monitor().limit(run_.stage_iterations)) break;
    }
    return State::Going;
  }

  Run<T>& run_;
  const Oracle<T>& o_;
  Approach approach_;
  Index credit_ = o_.work() + (run_.traits().has_matrices() ? thresholds.declared_credit : 0);
  bool has_factor_ = true;
};

/// False if the problem has no factor that the run can afford yet.
template <Real T>
bool follow_interior_path(Run<T>& run, const Candidate<T>& from, Approach approach) {
  if (approach.sniffs && !looks_sparse(run.oracle(), from.point)) return false;
  InteriorPointStage<T> stage(run, approach);
  bool& known = run.own_oracle().learnt.has_matrices;
  if (!has_matrices(run, from.point)) return false;
  const bool was_known = std::exchange(known, true);
  if (stage.go(from.point)) return true;
  known = was_known;
  return false;
}

BILEVEL_PRECOMPILED(bool follow_interior_path(Run<double>&, const Candidate<double>&, Approach));

/// Makes the steps of one plan. The path from afar is the same each time, so together they follow
/// it once in each set of units. After a refusal they wait until the run has done far more work.
template <Real T>
class InteriorPointSteps {
 public:
  Stage<T> operator()(Approach approach) const {
    return {"interior point", [approach, past = past_](Run<T>& run, const Candidate<T>& from) {
              if (!approach.stays_close && past->units == run.unit_changes()) return;
              if (run.oracle().work() < 3 * past->refused_at) return;
              if (!follow_interior_path(run, from, approach)) {
                past->refused_at = approach.is_first ? 0 : run.oracle().work();
              } else if (!approach.stays_close) {
                past->units = run.unit_changes();
              }
            }};
  }

 private:
  struct Past {
    int units = -1;
    Index refused_at = 0;
  };
  std::shared_ptr<Past> past_ = std::make_shared<Past>();
};

}  // namespace bilevel::detail

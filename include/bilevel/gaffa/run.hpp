#pragma once

#include <cstdint>
#include <optional>

#include "bilevel/core/monitor.hpp"
#include "bilevel/core/result.hpp"
#include "bilevel/gaffa/loop.hpp"
#include "bilevel/gaffa/penalised_gap.hpp"
#include "bilevel/lower/certifier.hpp"
#include "bilevel/lower/units.hpp"
#include "bilevel/refine/escape.hpp"
#include "bilevel/refine/reduced_descent.hpp"

namespace bilevel {

template <Real T = double>
struct BicGaffaOptions {
  T tolerance = default_tolerance<T>;
  Index max_iterations = 20'000;
  double time_limit = infinity<double>;  ///< In seconds.
  Callbacks<T> callbacks{};
  /// Removes the penalty's O(1/c) error by active-set steps once the loop is close.
  bool finish = true;
  /// After the finish, searches the other pieces of the feasible set for a better local solution.
  bool escape = true;
  std::uint64_t seed = 0;  ///< Of the minibatches.
};

namespace detail {

/// Runs a started loop until its point certifies or a limit ends it.
template <Real T, class Loop>
class GaffaRun {
 public:
  GaffaRun(const Oracle<T>& oracle, Loop& loop, const BicGaffaOptions<T>& options,
           const Monitor<T>& monitor)
      : o_(oracle), loop_(loop), options_(options), monitor_(monitor), small_(is_small(oracle)) {}

  /// The infeasibility at which the penalty stops rising.
  static T goal(T tolerance) { return Certifier<T>::nearness(tolerance) / 10; }

  Result<T> solve(bool warm) {
    start_ = loop_.state().point;
    std::optional<Status> end;
    if (options_.finish && options_.max_iterations > 0 && solve_without_loop(warm))
      end = Status::Converged;
    while (!end) {
      const bool measured = iteration() % Loop::measure_interval == 0;
      end = advance(measured);
      if (!end && measured) end = try_to_conclude();
    }
    Result<T> result = conclude(*end);
    const bool cut_short = end == Status::IterationLimit && finishes_ == 0;
    if (options_.finish && !cut_short && units_.size() == 0) {
      if (options_.escape && !interrupted(*end)) look_further(result);
      const bool may_go_on = !interrupted(*end) && !monitor_.limit(iteration());
      if (may_go_on) find_units(result.status == Status::Diverged ? start_ : o_.point_of(result));
    }
    result.iterations = iteration();
    result.penalty = loop_.state().penalty;
    return result;
  }

  [[nodiscard]] const Vector<T>& start() const { return start_; }
  /// After `solve`: the variables' units, if they are too far from 1 to trust its result.
  [[nodiscard]] const Vector<T>& units() const { return units_; }

  /// Lets `solve` look for those units.
  bool checks_units = true;

  /// One step, with the limits and the callbacks. Returns the status if the run must end.
  std::optional<Status> advance(bool with_measures) {
    if (const auto limit = monitor_.limit(iteration())) return limit;
    if (!loop_.step(o_, with_measures || !options_.callbacks.empty())) return loop_.failure();
    const bool stop = monitor_.stop_requested([&] {
      const GaffaState<T>& s = loop_.state();
      const GaffaMeasures<T>& m = loop_.measures();
      return Progress<T>{s.iteration,
                         monitor_.seconds(),
                         o_.upper_value(s.point),
                         m.infeasibility,
                         m.stationarity,
                         s.penalty,
                         s.x(),
                         s.y()};
    });
    return stop ? std::optional(Status::Stopped) : std::nullopt;
  }

  /// The result of a run that ended with this status, at a point that solves the lower level.
  Result<T> conclude(Status end) {
    const bool failed = end == Status::Diverged || end == Status::NotFinite;
    if (failed && options_.finish && small_ && !unbounded_ && finish()) end = Status::Converged;
    if (end != Status::Converged) {
      // A stop or a limit still gets its lower-level solve, for a bounded time.
      const Deadline grace(
          std::max({1.0, options_.time_limit / 10, monitor_.deadline().remaining()}));
      Certifier<T> certifier(o_, options_.tolerance, grace);
      Vector<T> point = loop_.state().point;
      certifier.certify(point, infinity<T>, result_);
      if (result_.status == Status::LowerInfeasible && certifier.move_into_domain(point)) {
        certifier.certify(point, infinity<T>, result_);
      }
      result_.certificate.stationarity = loop_.measures().stationarity;
      name_the_cause(end);
    }
    result_.iterations = iteration();
    result_.penalty = loop_.state().penalty;
    result_.seconds = monitor_.seconds();
    return std::move(result_);
  }

  /// Active-set steps from the loop's point; true if they reach one that certifies.
  bool finish() {
    ++finishes_;
    // A loop that is slow shows a conditioning that a large piece would share, and Newton's method
    // on a mid-sized one costs more than a descent in x.
    const bool smooth =
        finishes_ == 1 && o_.ny > 40 && (small_ || iteration() > 100) && !has_pairs(o_);
    if ((smooth || (finishes_ == 2 && !small_)) && descend(loop_.state().point, result_))
      return true;
    PieceSearch<T> search(o_, loop_.state().point, options_.tolerance, monitor_.deadline());
    // A large finish follows the end of the escape's path, which may as well be followed once.
    if (finishes_ == 1 && !small_ && options_.escape && o_.size() <= largest_escape &&
        has_pairs(o_)) {
      Vector<T> here = loop_.state().point;
      search.escape(here);
      escaped_ = search.best().converged() &&
                 !(true_value(here) <
                   search.best().upper_value - options_.tolerance * loop_.state().upper_slope);
    }
    if (!escaped_) search.finish(loop_.state().point);
    unbounded_ = search.unbounded();
    const bool second_failure = finishes_ == 2 && loop_.measures().infeasibility <= T(0.1);
    if (search.best().converged()) {
      result_ = search.best();
    } else if (Loop::staged && !unbounded_ && (second_failure || !has_pieces(o_))) {
      finish_by_penalty(o_, loop_.state(), options_.tolerance, monitor_.deadline(), result_);
    }
    return result_.converged();
  }

 private:
  [[nodiscard]] Index iteration() const { return loop_.state().iteration; }

  static bool interrupted(Status end) { return end == Status::Stopped || end == Status::TimeLimit; }

  /// Near steep bounds neither the loop's steps nor the finish's differences hold, and no bound is
  /// a choice for the escape to make. A warm start is likely to be close already.
  bool solve_without_loop(bool warm) {
    if (o_.steep_bounds) {
      descended_from_start_ = true;
      escaped_ = descend(start_, result_) && o_.inequalities == 0;
    }
    return result_.converged() || (warm && small_ && finish());
  }

  void look_further(Result<T>& result) {
    // Newton's steps can strand x on a plateau of F, which a descent from the start does not reach.
    // Where active constraints make y* kinked, the search over the pieces serves better.
    const bool smooth = !result.converged() || (o_.inequalities == 0 && !at_bounds(result.y));
    if (small_ && smooth && !descended_from_start_) descend(start_, result);
    if (!escaped_) escape(o_, start_, options_.tolerance, monitor_.deadline(), result);
  }

  [[nodiscard]] bool at_bounds(const Vector<T>& y) const {
    SetDescription<T> set(o_.ny);
    o_.describe(Block::Y, set, 0);
    bool any = false;
    for (Index j = 0; j < o_.ny; ++j) any |= y[j] <= set.lower[j] || y[j] >= set.upper[j];
    return any;
  }

  std::optional<Status> try_to_conclude() {
    const GaffaMeasures<T>& m = loop_.measures();
    const T tolerance = options_.tolerance;
    const bool stationary = m.stationarity <= tolerance / 2;
    const bool new_stage = std::exchange(stages_, loop_.stages()) != stages_;
    const bool exact = stationary && m.infeasibility <= tolerance;

    // Where F's gradient vanishes the penalty leaves no error, and a large problem needs no finish.
    // Otherwise the finish is tried once the loop is close, or slow, at ever longer intervals.
    if (options_.finish && (small_ || !exact) && finishes_ < most_finishes()) {
      const bool close = m.infeasibility <= T(0.1);
      const Index patience = (small_ ? 40 : close ? 180 : 400) * (Index{1} << (2 * finishes_));
      const bool overdue = iteration() - restarted_at_ >= patience;
      if ((new_stage && close) || overdue || exact) {
        // A large finish in the wrong units is slow, and would have to be repeated.
        if (!small_ && find_units(loop_.state().point)) return Status::Stalled;
        if (!exact && restart_if_astray())
          return result_.converged() ? std::optional(Status::Converged) : std::nullopt;
        if (finish()) return Status::Converged;
        if (unbounded_) return Status::Diverged;
      }
    }
    if (stationary && m.infeasibility <= goal(tolerance) && iteration() >= next_certificate_) {
      // The measures belong to the point before the last move.
      const Vector<T>& point = loop_.state().previous;
      Certifier<T>(o_, tolerance, monitor_.deadline()).certify(point, m.residual, result_);
      if (result_.converged()) return Status::Converged;
      next_certificate_ = iteration() + iteration() / 4 + 8;
      if (++refusals_ > 12) return Status::Stalled;
    }
    if (loop_.stages() > 30) return Status::Stalled;
    const bool hopeless = finishes_ >= most_finishes() && m.infeasibility > T(1e-2);
    if (new_stage && hopeless && loop_.stages() > 4) return Status::Stalled;
    return std::nullopt;
  }

  /// Moves the point to a lower-level solution, and gives F there; NaN if it is not feasible.
  T true_value(Vector<T>& point) const {
    Certifier<T> refit(o_, std::sqrt(default_tolerance<T>), monitor_.deadline());
    const bool feasible = refit.resolve(point) && refit.upper_violation(point) <= T(1e-3);
    return feasible ? o_.upper_value(point) : not_a_number<T>;
  }

  /// Too small a penalty can lead x to where the lower level is flat and G says little. That shows
  /// as a true F above the start's, and a descent in x takes over, or the loop begins again with a
  /// far larger penalty.
  bool restart_if_astray() {
    if (!Loop::staged || restarts_ >= 2) return false;
    Vector<T> here = loop_.state().point;
    Vector<T> start = here;
    blas::copy(o_.x(start), o_.x(start_));
    const T to_beat = true_value(start);
    if (!std::isfinite(to_beat) ||
        !(true_value(here) > to_beat + T(1e-2) * loop_.state().upper_slope)) {
      restarts_ = 2;
      return false;
    }
    if (restarts_ == 0 && o_.inequalities == 0) {
      descended_from_start_ = true;
      if (descend(start, result_)) return true;
    }
    ++restarts_;
    restarted_at_ = iteration();
    loop_.jump(o_, start, 20 * loop_.state().penalty);
    return true;
  }

  bool find_units(const Vector<T>& point) {
    if (checks_units) units_ = UnitFinder<T>(o_, start_, point).find();
    return units_.size() > 0;
  }

  bool descend(const Vector<T>& point, Result<T>& result) {
    descend_in_x(o_, point, options_.tolerance, monitor_.deadline(), result);
    return result.converged();
  }

  [[nodiscard]] int most_finishes() const { return small_ ? 4 : 3; }

  /// A fault that the certificate shows explains a failure better than the loop's symptom does.
  void name_the_cause(Status end) {
    const Status shown = result_.status;

    const bool lower_fault = shown == Status::LowerInfeasible || shown == Status::LowerUnbounded;
    const bool symptom = end == Status::Stalled || (end == Status::IterationLimit && finishes_ > 1);
    if (shown == Status::NotFinite && !interrupted(end) && end != Status::Diverged) return;
    if ((symptom && shown != Status::Stalled) || (end == Status::Diverged && lower_fault)) return;
    result_.end_with(end, lower_fault ? explain(shown) : "");
  }

  const Oracle<T>& o_;
  Loop& loop_;
  const BicGaffaOptions<T>& options_;
  const Monitor<T>& monitor_;
  bool small_;
  Result<T> result_;
  Vector<T> start_, units_;
  Index next_certificate_ = 0, restarted_at_ = 0;
  int stages_ = 0, finishes_ = 0, refusals_ = 0, restarts_ = 0;
  bool unbounded_ = false, descended_from_start_ = false, escaped_ = false;
};

}  // namespace detail
}  // namespace bilevel

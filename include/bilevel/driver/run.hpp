#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "bilevel/certificate/examination.hpp"
#include "bilevel/core/heap.hpp"
#include "bilevel/driver/audience.hpp"
#include "bilevel/oracle/scaled_oracle.hpp"
#include "bilevel/oracle/traits.hpp"

namespace bilevel::detail {

/// What methods and stages share during one run: the problem in the variables' present units, the
/// limits, and the best points that the certificate has seen. Its points are in those units.
template <Real T>
class Run {
 public:
  /// The oracle and the options must outlive it.
  template <class Options>
  Run(const Oracle<T>& oracle, const Traits& traits, Vector<T> start, const Options& options)
      : own_(oracle),
        traits_(traits),
        start_(std::move(start)),
        tolerance_(options.tolerance),
        monitor_(options),
        room_(64 * sizeof(T) * static_cast<std::size_t>(own_.size())) {
    own_.project_point(start_);
  }
  /// A stage's own run on a variant of the problem, in the units and limits of the outer one.
  Run(Run& outer, const Oracle<T>& oracle, Vector<T> start)
      : own_(oracle),
        outer_(&outer),
        traits_(traits_of(oracle, outer.traits_.convex)),
        start_(std::move(start)),
        tolerance_(outer.tolerance_),
        monitor_(outer.monitor_) {
    follower.local = outer.follower.local;
  }
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run() = default;

  [[nodiscard]] const Oracle<T>& oracle() const { return scaled_ ? *scaled_ : own_; }
  [[nodiscard]] const Oracle<T>& own_oracle() const { return own_; }
  [[nodiscard]] const Traits& traits() const { return traits_; }
  [[nodiscard]] T tolerance() const { return tolerance_; }
  [[nodiscard]] const Vector<T>& start() const { return start_; }
  [[nodiscard]] const Monitor<T>& monitor() const { return monitor_; }

  /// For inner solvers. Callbacks get their say whenever a stage's solver looks at it.
  [[nodiscard]] Deadline deadline() {
    return monitor_.deadline().watched_by(&(outer_ ? outer_ : this)->audience_);
  }
  [[nodiscard]] std::optional<Status> interruption() const {
    if ((outer_ ? outer_ : this)->audience_.stopped()) return Status::Stopped;
    return monitor_.deadline().passed() ? std::optional(Status::TimeLimit) : std::nullopt;
  }
  [[nodiscard]] Certifier<T> certifier(T tolerance) {
    return {oracle(), follower.solver(), tolerance, deadline()};
  }

  /// The best certified point, the best feasible one, and the last that was judged. The first two
  /// may be empty, and the last is without its point.
  [[nodiscard]] const Verdict<T>& solution() const { return solution_; }
  [[nodiscard]] const Verdict<T>& feasible() const {
    return feasible_.upper_value < solution_.upper_value || !certified() ? feasible_ : solution_;
  }
  [[nodiscard]] const Verdict<T>& last() const { return last_; }
  [[nodiscard]] bool certified() const { return solution_.certified(); }
  /// Whether a feasible point is known that is clearly better than any solution.
  [[nodiscard]] bool beaten() const {
    return certified() ? is_beaten(solution_) : feasible_.feasible();
  }

  /// Has a point judged. True if it is now the solution, which takes an F below `to_beat` too.
  bool offer(Candidate<T> candidate, T to_beat = infinity<T>) {
    if (interruption()) {
      unjudged_ = std::move(candidate.point);
      return false;
    }
    Verdict<T> verdict = certifier(tolerance_).judge(std::move(candidate));
    if (std::isfinite(verdict.upper_value) && monitor_.is_watched()) {
      const Certificate<T>& c = verdict.certificate;
      show(verdict.point, std::max(c.violation, c.suboptimality), c.stationarity);
    }
    return keep(std::move(verdict), to_beat);
  }

  /// The same for a point that has been judged.
  bool keep(Verdict<T> verdict, T to_beat = infinity<T>) {
    if (verdict.found_by.empty()) verdict.found_by = proposer_;
    Vector<T> point = std::move(verdict.point);
    last_ = verdict;
    verdict.point = std::move(point);
    const T value = verdict.upper_value;
    if (verdict.certified() && value < std::min(to_beat, ceiling_) &&
        !(value >= solution_.upper_value)) {
      solution_ = std::move(verdict);
      if (is_examined()) accept();
      return true;
    }
    if (verdict.feasible() && !(value >= feasible().upper_value)) feasible_ = std::move(verdict);
    return false;
  }

  /// The start with the follower's reply to its x, if there is one. It is judged and kept once.
  const Vector<T>& judge_start(Certifier<T> judge) {
    if (replied_start_.size() > 0) return replied_start_;
    Verdict<T> verdict = judge.judge({start_});
    verdict.found_by = "start";
    replied_start_ = verdict.point;
    start_judged_ = true;
    keep(std::move(verdict));
    return replied_start_;
  }

  /// Saves the certificate a second search over the pieces at the solution, and perhaps one for the
  /// least curvature.
  void note_pieces(Proof proof, Vector<T> softest = {}) {
    solution_.on_pieces = proof;
    solution_.softest = std::move(softest);
  }

  /// Judges the best feasible point again, once the lower-level solves have begun to search.
  void doubt_feasible() {
    const bool was_start = feasible_.found_by == "start";
    judge_again(std::exchange(feasible_, {}));
    if (!start_judged_ || was_start || !follower.searching) return;
    replied_start_.resize(0);
    judge_start(certifier(tolerance_));
  }

  FollowerNotes<T> follower;
  /// F was seen to fall without bound along feasible points.
  bool unbounded = false;
  /// A search over all the pieces has given the solution, or found none better.
  bool searched_globally = false;
  T lower_bound = -infinity<T>;  ///< On F at all feasible points, if a stage has proved one.
  /// A fault in the problem that a stage has found. It ends the run.
  Finding<T> fault;
  /// Evaluations that did not go through the oracle, and iterations of other runs.
  Index other_evaluations = 0, other_iterations = 0;
  /// The steps of a stage that stands in for the loop. They count towards max_iterations.
  Index stage_iterations = 0;
  std::vector<LocalSolution<T>> local_solutions;

  /// The unit of each entry of a point, and the conversions between the caller's points and the
  /// run's.
  [[nodiscard]] Units<T> units() const {
    return scaled_ ? scaled_->units : Units<T>{Vector<T>::Ones(own_.size())};
  }
  [[nodiscard]] Vector<T> from_own(Vector<T> point) const {
    if (scaled_) scaled_->units.to_scaled(point, 0);
    return point;
  }
  [[nodiscard]] Vector<T> to_own(Vector<T> point) const {
    if (scaled_) scaled_->units.to_own(point, 0, point);
    return point;
  }
  [[nodiscard]] bool units_have_origin() const { return scaled_ && scaled_->units.has_origin(); }
  [[nodiscard]] int unit_changes() const { return unit_changes_; }

  /// Goes on in other units. A shorter one makes the certificate stricter, so the solution is then
  /// only a point to go on from. It still stands if nothing clearly better turns up.
  void set_units(Units<T> next) {
    const Vector<T> before = units().unit;
    bool stricter = next.has_origin();
    for (Index j = 0; j < before.size(); ++j) stricter |= next.unit[j] < before[j];
    for (Vector<T>* point : {&start_, &solution_.point, &feasible_.point, &examined_.point}) {
      *point = to_own(std::move(*point));
      next.to_scaled(*point, 0);
    }
    for (Vector<T>& well : follower.wells) next.to_scaled(well = to_own(std::move(well)), 0);
    scaled_ = std::make_unique<ScaledOracle<T>>(own_, std::move(next));
    replied_start_.resize(0);
    ++unit_changes_;
    doubted_ = stricter;
    if (!stricter) return;
    unjudged_ = certified() || !units_have_origin() ? solution_.point : feasible_.point;
    ceiling_ = infinity<T>;
    solution_ = {};
  }

  /// Shows the callbacks a point.
  void show(const Vector<T>& point, T infeasibility, T stationarity) {
    if (!monitor_.is_watched() || outer_) return;
    audience_.point = point;
    if (scaled_) scaled_->units.to_own(audience_.point, 0, audience_.point);
    audience_.show(infeasibility, stationarity);
  }

  /// Shows them another run's progress, as that of the present stage. True if they ask to stop.
  bool relay(const Progress<T>& seen) {
    audience_.relay(seen);
    return audience_.stopped();
  }

 private:
  template <Real>
  friend class Driver;
  template <Real>
  friend class Ledger;

  bool judge_again(const Verdict<T>& old) {
    if (!old.feasible()) return false;
    Verdict<T> verdict = certifier(tolerance_).judge({old.point});
    verdict.found_by = old.found_by;
    keep(std::move(verdict));
    return last_.feasible();
  }

  /// After stricter units: judges the best points again.
  void settle_doubts() {
    if (!std::exchange(doubted_, false)) return;
    doubt_feasible();
    if (!judge_again(examined_)) examined_ = {};
    examined_.upper_scale = examined_.local_scale = last_.upper_scale;
    examined_in_doubt_ = true;
  }

  /// The solution that passed the tests, unless stricter units have shown it up.
  [[nodiscard]] bool has_answer() const {
    return examined_.certified() && !doubted_ && !(examined_in_doubt_ && is_beaten(examined_));
  }
  [[nodiscard]] Verdict<T> answer() const {
    Verdict<T> found = examined_;
    if (found.details.empty() && is_beaten(found) && !follower.searching) {
      found.details = text("A feasible point has F = ", feasible().upper_value,
                           ", but no solution was found near it: F may have no minimum there.");
    }
    return found;
  }
  [[nodiscard]] bool is_beaten(const Verdict<T>& one) const {
    return feasible().upper_value <
           one.upper_value - Certifier<T>::nearness(tolerance_) * one.local_scale;
  }

  [[nodiscard]] bool is_examined() const {
    return solution_.certificate.evidence.first_order != Proof::None;
  }

  void accept() {
    examined_ = solution_;
    examined_in_doubt_ = false;
  }

  /// Puts the solution to the tests. One that refutes it leaves a better point in its place.
  Finding<T> examine(const std::vector<Test<T>>& tests) {
    const bool suspected = follower.suspected;
    Evidence evidence{.lower = solution_.certificate.evidence.lower,
                      .first_order = Proof::Searched};
    Finding<T> finding;
    for (auto test = tests.begin(); test != tests.end() && !finding.refutes(); ++test) {
      Certifier<T> judge = certifier(tolerance_);
      finding = test->run({oracle(), traits_, judge, solution_, tolerance_, deadline(), evidence,
                           follower, ceiling_ < infinity<T>, lower_bound});
      if (interruption()) return {};
      // A gain that rests on a reply which the follower would not choose is none.
      if (follower.searching && finding.better.size() > 0 && !finding.for_follower &&
          !finding.fault && !(judge.judge({finding.better}).upper_value < solution_.upper_value))
        finding = {};
    }
    if (follower.searching && !suspected) doubt_feasible();
    if (!finding.refutes()) {
      solution_.certificate.evidence = evidence;
      accept();
      return finding;
    }
    if (examined_in_doubt_) examined_ = {};
    Verdict<T> refuted = std::exchange(solution_, {});
    Candidate<T> next{finding.better};
    // If F has fallen by no more than a verdict by values allowed, that holds at the better point.
    if (refuted.by_values && !finding.for_follower && next.point.size() > 0 &&
        refuted.upper_value - oracle().upper_value(next.point) <=
            tolerance_ * refuted.upper_scale * extent(oracle().xy(refuted.point)))
      next = {finding.better, refuted.certificate.stationarity, true};
    refuted.status = Status::Stalled;
    refuted.certificate.stationarity = infinity<T>;
    if (finding.for_follower) {
      ceiling_ = infinity<T>;
      if (finding.fault == Status::WrongGradient || !follower.searching) feasible_ = examined_ = {};
      if (has_answer()) solution_ = examined_;
    } else {
      ceiling_ = refuted.upper_value;
      keep(std::move(refuted));
    }
    if (finding.better.size() == 0) return finding;
    Verdict<T> better = certifier(tolerance_).judge(std::move(next));
    if (better.feasible() && better.upper_value < ceiling_ && !finding.for_follower)
      ceiling_ = (ceiling_ + better.upper_value) / 2;
    finding.better = better.point;
    keep(std::move(better));
    return finding;
  }

  const Oracle<T>& own_;
  Run* outer_ = nullptr;
  std::unique_ptr<ScaledOracle<T>> scaled_;
  Traits traits_;
  Vector<T> start_, replied_start_;
  Vector<T> unjudged_;  // a point worth going on from, which came too late or in other units
  T tolerance_;
  Monitor<T> monitor_;
  HeapRoom room_{0};
  Verdict<T> solution_, feasible_, last_;
  Verdict<T> examined_;      // the last solution that passed the tests
  T ceiling_ = infinity<T>;  // on a solution's F, which keeps a refuted one from coming back
  int unit_changes_ = 0;
  bool start_judged_ = false, doubted_ = false, examined_in_doubt_ = false;
  std::string_view proposer_;  // of the points that are offered now
  Audience<T> audience_{own_, monitor_, stage_iterations};
};

BILEVEL_PRECOMPILED(class Run<double>);

}  // namespace bilevel::detail

#pragma once

#include <vector>

#include "bilevel/driver/method.hpp"

namespace bilevel::detail {

/// Keeps a run's record of stages, and tells its callbacks which one is under way.
template <Real T>
class Ledger {
 public:
  explicit Ledger(const Oracle<T>& oracle) : counted_(oracle.evaluations) {}

  [[nodiscard]] std::size_t size() const { return records_.size(); }
  void set_outcome(std::string_view outcome) { records_.back().outcome = outcome; }

  /// Opens the record of a stage, or of a stretch of the method's loop.
  void begin(Run<T>& run, std::string_view name, bool is_stage) {
    close_record(run);
    records_.push_back({.name = std::string(name), .outcome = "paused"});
    run.audience_.stage = run.proposer_ = name;
    run.audience_.in_stage = is_stage;
  }

  /// Runs a stage under its own record, where the callbacks see it.
  template <std::invocable Work>
  void record(Run<T>& run, std::string_view name, Method<T>& method, const Work& work) {
    begin(run, name, true);
    method.use_all_rows();
    show(run, method);
    const T before = run.solution().upper_value;
    const T feasible_before = run.feasible().upper_value;
    const int unit_changes = run.unit_changes();
    if (!run.audience_.stopped()) work();
    const auto fell = [](T now, T then) { return std::isfinite(now) && !(now >= then); };
    const auto status = run.interruption();
    set_outcome(run.fault.fault                                     ? to_string(*run.fault.fault)
                : run.unbounded                                     ? "unbounded"
                : fell(run.solution().upper_value, before)          ? "certified"
                : status                                            ? to_string(*status)
                : run.unit_changes() > unit_changes                 ? "rescaled"
                : fell(run.feasible().upper_value, feasible_before) ? "feasible"
                                                                    : "no gain");
  }

  /// Shows the callbacks the solution, or else the loop's point.
  static void show(Run<T>& run, Method<T>& method) {
    if (!run.monitor().is_watched()) return;
    const auto standing = method.standing();
    run.audience_.loop_iterations = standing.iterations;
    run.audience_.penalty = standing.penalty;
    if (const Verdict<T>& best = run.solution(); best.certified()) {
      run.show(best.point, best.certificate.violation, best.certificate.stationarity);
    } else {
      run.show(method.iterate(run).point, standing.infeasibility, standing.stationarity);
    }
  }

  std::vector<StageRecord<T>> close(const Run<T>& run) {
    close_record(run);
    return std::move(records_);
  }

 private:
  void close_record(const Run<T>& run) {
    if (records_.empty()) return;
    StageRecord<T>& record = records_.back();
    const double now = run.monitor().seconds();
    const Index evaluations = run.own_oracle().evaluations + run.other_evaluations;
    record.seconds = now - std::exchange(clock_, now);
    record.evaluations = evaluations - std::exchange(counted_, evaluations);
    record.upper_value = run.feasible().upper_value;
  }

  std::vector<StageRecord<T>> records_;
  double clock_ = 0;
  Index counted_;
};

}  // namespace bilevel::detail

#pragma once

#include "bilevel/driver/plan.hpp"
#include "bilevel/driver/run.hpp"
#include "bilevel/oracle/units.hpp"

namespace bilevel::detail {

/// Has the run go on around a point that lies at a large offset. True if it does.
template <Real T>
bool find_origin(Run<T>& run, const Candidate<T>& from) {
  if (run.unit_changes() >= 12 ||
      (run.unit_changes() == 0 && std::max(max_abs(from.point), max_abs(run.start())) <= 100))
    return false;
  // A loop that failed may have ended anywhere.
  const Vector<T>& point = run.feasible().feasible() ? run.feasible().point : run.start();
  Units<T> units = run.units();
  if (!recentre(run.own_oracle(), run.to_own(run.certified() ? from.point : point), units))
    return false;
  run.set_units(std::move(units));
  return true;
}

/// Measures the variables' units at a point, and has the run go on in them if they are far from its
/// present ones. Once they suit, it looks for an offset.
template <Real T>
void find_units(Run<T>& run, const Candidate<T>& from) {
  // Entries that run off have no size, and nor have those of y that they press to zero.
  if (run.certified() && run.solution().horizon_gain > 0) return;
  // Only a solution that is exact in any units comes with that move.
  if (run.solution().softest.size() > 0) return;
  // A bound is proved in units of its own.
  if (run.certified() && std::isfinite(run.lower_bound)) return;
  const Index size = primal_size(run.oracle());
  const auto near_one = [](T v) { return std::abs(v) >= T(1) / 30 && std::abs(v) <= 100; };
  const T* entries = from.point.data();
  const bool costly = run.certified() ? !run.traits().dense : size > thresholds.huge_size;
  const bool ordinary = costly && std::all_of(entries, entries + size, near_one);
  // Units from a run that failed can be wild, so a solution in them is always looked at again.
  const bool spent = run.unit_changes() >= (run.certified() ? 4 : 2);
  if (!ordinary && !spent) {
    Units<T> units;
    const auto improves = [&](const Vector<T>& point) {
      units = run.units();
      return improve_units(run.own_oracle(), run.to_own(point), units);
    };
    bool found = improves(from.point);
    // A loop's y may have run off, and only the follower's reply has the size of a solution's.
    if (Vector<T> replied = from.point;
        found && !run.certified() &&
        run.certifier(run.tolerance()).resolve(replied) == ConvexStatus::Solved) {
      found = improves(replied);
    }
    if (found) return run.set_units(std::move(units));
  }
  find_origin(run, from);
}

BILEVEL_PRECOMPILED(bool find_origin(Run<double>&, const Candidate<double>&));

}  // namespace bilevel::detail

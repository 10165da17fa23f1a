#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <string>
#include <vector>

#include "bilevel/certificate/examination.hpp"

namespace bilevel {
namespace detail {
template <Real T>
class Run;
}

/// What a method's loop, or the run as a whole, has come to.
enum class Event : std::uint8_t {
  None,
  Start,      ///< `solve` begins, and the loop has taken no step.
  Warm,       ///< The start is an earlier solution.
  Slow,       ///< The loop has taken many steps.
  Close,      ///< Its point nearly solves the lower level, or it will wait no longer.
  Settled,    ///< Its own stopping test holds. The certificate judges its point after the stages.
  Failed,     ///< It can go no further.
  Certified,  ///< The run has a solution, which stages may yet improve.
  Refuted,    ///< A test has found a better point than the solution, and the run goes on from it.
  Refused,    ///< The method's assumptions fail, and the run ends with no stage.
};

constexpr std::string_view to_string(Event event) {
  constexpr std::array names{"none",    "start",  "warm",      "slow",    "close",
                             "settled", "failed", "certified", "refuted", "refused"};
  return names[static_cast<std::size_t>(event)];
}

/// A way to propose points to a run, from a given one.
template <Real T>
struct Stage {
  std::string_view name;
  std::function<void(detail::Run<T>&, const detail::Candidate<T>&)> run;
};

/// Where a stage begins.
enum class From : std::uint8_t {
  Iterate,  ///< The loop's point, or after Refuted the better one.
  Start,
  Best,      ///< The solution, or else the loop's point.
  Beaten,    ///< A feasible point with a lower F than the solution's; without one, it does not run.
  Rivalled,  ///< As Best, but only for a follower that has shown a sign of not being convex.
};

/// A method, and the stages that answer its events. At an event they run in order until one gives
/// a solution; at Certified they all do.
template <Real T = double>
struct Plan {
  struct Step {
    std::vector<Event> events;
    Stage<T> stage;
    From from;
    bool repeats;
    /// It only looks for a better local solution, and so not after a global search has given one.
    bool escapes;
  };

  std::string_view method{};
  std::vector<Step> steps{};
  std::vector<detail::Test<T>> tests{};  ///< Each solution must pass them all.
  std::string basis{};                   ///< From `plan_for`: what may follow, and sizes.

  void each(std::vector<Event> events, Stage<T> stage, From from = From::Iterate) {
    steps.push_back({std::move(events), std::move(stage), from, true, false});
  }
  void once(std::vector<Event> events, Stage<T> stage, From from = From::Iterate) {
    steps.push_back({std::move(events), std::move(stage), from, false, false});
  }
  void look_further(std::vector<Event> events, Stage<T> stage, From from = From::Iterate) {
    steps.push_back({std::move(events), std::move(stage), from, false, true});
  }

  /// Without `finish` the method runs alone, and without `escape` its first solution stands.
  [[nodiscard]] Plan filtered(bool finish, bool escape) && {
    std::erase_if(steps, [&](const Step& step) { return !finish || (step.escapes && !escape); });
    return std::move(*this);
  }

  /// For a caller who has asked for the method by name: its loop comes first.
  [[nodiscard]] Plan loop_first() && {
    for (Step& step : steps) std::erase(step.events, Event::Start);
    std::erase_if(steps, [](const Step& step) { return step.events.empty(); });
    return std::move(*this);
  }

  [[nodiscard]] bool answers(Event event) const {
    return std::ranges::any_of(
        steps, [&](const Step& step) { return std::ranges::count(step.events, event) > 0; });
  }

  [[nodiscard]] Plan then(const Plan& other) && {
    steps.insert(steps.end(), other.steps.begin(), other.steps.end());
    return std::move(*this);
  }

  /// A line for the method, and one for each step.
  [[nodiscard]] std::string describe() const {
    constexpr std::array origins{"the loop's point", "the start", "the best point",
                                 "a better feasible point, if one is known",
                                 "the best point, if the follower is not convex"};
    std::string lines = detail::text(method, ", until a point is certified\n");
    for (const Step& step : steps) {
      std::string when = step.repeats ? "whenever " : "once, when ";
      for (const Event& event : step.events) {
        when += detail::text(&event == step.events.data() ? "" : " or ", to_string(event));
      }
      lines += detail::text("  ", when, ": ", step.stage.name, ", from ",
                            origins[static_cast<std::size_t>(step.from)],
                            step.escapes ? ", unless a global search has settled it\n" : "\n");
    }
    lines +=
        "  on the start, and on each point: a certificate of the lower level and its own piece";
    if (!tests.empty()) lines += "\n  on each solution: a certificate of";
    for (const auto& test : tests)
      lines += detail::text(&test == tests.data() ? " " : ", ", test.name);
    return lines + "\n" + basis;
  }
};

template <class Stream, Real T>
requires requires(Stream& stream) { stream.rdbuf(); }
Stream& operator<<(Stream& stream, const Plan<T>& plan) {
  stream << plan.describe();
  return stream;
}

}  // namespace bilevel

#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>

#include "bilevel/core/parallel.hpp"

namespace bilevel::detail {

/// What the calling thread's parallel loops have lately cost, beside running them alone.
struct Pace {
  using Clock = std::chrono::steady_clock;
  static constexpr Clock::duration allowance = std::chrono::milliseconds(10);

  Clock::duration lost{};
  Clock::time_point alone_until{};

  static Pace& of_this_thread() {
    thread_local Pace pace;
    return pace;
  }

  /// Learns of a loop that ran from `start` to `end`, and whose bodies took `work` in all.
  void record(Clock::time_point start, Clock::time_point end, Clock::duration work) {
    lost = std::max(lost + (end - start) - work, -allowance);
    if (lost <= allowance) return;
    alone_until = end + 20 * lost;
    lost = allowance / 2;
  }
};

/// parallel_for, for bodies of microseconds. On a busy machine each such loop waits a time slice
/// for a thread that has no core, so while threads lose time, the caller runs the bodies alone.
template <std::invocable<Index> Body>
void paced_for(Index count, int threads, const Body& body) {
  Pace& pace = Pace::of_this_thread();
  if (count < 2 || thread_count(threads) == 1 || Pace::Clock::now() < pace.alone_until) {
    for (Index i = 0; i < count; ++i) body(i);
    return;
  }
  std::atomic<Pace::Clock::rep> work = 0;
  const auto start = Pace::Clock::now();
  parallel_for(count, threads, [&](Index i) {
    const auto begun = Pace::Clock::now();
    body(i);
    work += (Pace::Clock::now() - begun).count();
  });
  pace.record(start, Pace::Clock::now(), Pace::Clock::duration(work.load()));
}

}  // namespace bilevel::detail

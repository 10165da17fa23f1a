#pragma once

#include <cstddef>

namespace testing {

/// Whether heap allocations can be counted here: with glibc, or under a sanitizer.
bool can_count_allocations();

/// Heap allocations so far, by any thread, through malloc (as Eigen does) or new.
std::size_t allocation_count();

/// Heap allocations made while `action` runs.
template <class Action>
std::size_t allocations(Action&& action) {
  const std::size_t before = allocation_count();
  action();
  return allocation_count() - before;
}

}  // namespace testing

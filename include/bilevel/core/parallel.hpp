#pragma once

#include <algorithm>
#include <exception>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "bilevel/core/types.hpp"

namespace bilevel::detail {

/// The threads to use for a `threads` option, where 0 means all that OpenMP offers.
inline int thread_count([[maybe_unused]] int threads) {
#ifdef _OPENMP
  return threads > 0 ? threads : omp_get_max_threads();
#else
  return 1;
#endif
}

/// Runs body(0), ..., body(count - 1). If some throw, the caller gets the exception of the lowest
/// index, as it would from a plain loop.
template <std::invocable<Index> Body>
void parallel_for(Index count, [[maybe_unused]] int threads, const Body& body) {
#ifdef _OPENMP
  const int team = static_cast<int>(std::min<Index>(thread_count(threads), count));
  if (team > 1) {
    std::exception_ptr failure;
    Index failed_at = count;
#pragma omp parallel for num_threads(team) schedule(dynamic)
    for (Index i = 0; i < count; ++i) {
      try {
        body(i);
      } catch (...) {
#pragma omp critical(bilevel_parallel_for)
        if (i < failed_at) {
          failed_at = i;
          failure = std::current_exception();
        }
      }
    }
    if (failure) std::rethrow_exception(failure);
    return;
  }
#endif
  for (Index i = 0; i < count; ++i) body(i);
}

}  // namespace bilevel::detail

#include "support/allocations.hpp"

#include <atomic>
#include <cstdlib>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define BILEVEL_SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define BILEVEL_SANITIZED
#endif
#endif

namespace {
std::atomic<std::size_t> count{0};

[[maybe_unused]] void record() { count.fetch_add(1, std::memory_order_relaxed); }
}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-*): the C library fixes these names.
#if defined(BILEVEL_SANITIZED)
// A sanitizer owns malloc, and calls this hook after each allocation.
extern "C" void __sanitizer_malloc_hook(const volatile void*, std::size_t) { record(); }
#elif defined(__GLIBC__)
// A definition in the program takes precedence over the C library's.
extern "C" {
void* __libc_malloc(std::size_t size);
void* __libc_calloc(std::size_t items, std::size_t size);
void* __libc_realloc(void* memory, std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);

void* malloc(std::size_t size) noexcept {
  record();
  return __libc_malloc(size);
}
void* calloc(std::size_t items, std::size_t size) noexcept {
  record();
  return __libc_calloc(items, size);
}
void* realloc(void* memory, std::size_t size) noexcept {
  record();
  return __libc_realloc(memory, size);
}
void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  record();
  return __libc_memalign(alignment, size);
}
}
#endif
// NOLINTEND(bugprone-reserved-identifier, readability-*)

bool testing::can_count_allocations() {
#if defined(BILEVEL_SANITIZED) || defined(__GLIBC__)
  return true;
#else
  return false;
#endif
}

std::size_t testing::allocation_count() { return count.load(std::memory_order_relaxed); }

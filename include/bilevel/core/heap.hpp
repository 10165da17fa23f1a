#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

namespace bilevel::detail {

/// Each stage frees its vectors, and glibc gives that memory back to the system, only to fault it
/// in again for the next: a quarter of a solve. It keeps twice the largest block that it has seen
/// freed, up to 32 MB, and all that lies below a block in use. So this shows it one block, and for
/// more room holds one above the others. None is touched, so they take no memory.
class HeapRoom {
 public:
  explicit HeapRoom([[maybe_unused]] std::size_t bytes) {
#if defined(__GLIBC__)
    constexpr std::size_t largest = std::size_t{31} << 20U;
    if (bytes < (std::size_t{1} << 17U)) return;
    take(std::min(bytes, largest)).reset();
    if (bytes <= 2 * largest) return;
    std::array<Block, 64> below;
    for (std::size_t k = 0; k < std::min(bytes / largest, below.size()); ++k)
      below[k] = take(largest);
    top_ = take(largest);
#endif
  }

 private:
  // NOLINTBEGIN(cppcoreguidelines-no-malloc,cppcoreguidelines-owning-memory)
  struct Free {
    void operator()(void* block) const { std::free(block); }
  };
  using Block = std::unique_ptr<void, Free>;

  static Block take(std::size_t bytes) {
    void* volatile block = std::malloc(bytes);  // volatile, or the compiler drops the call
    return Block(block);
  }
  // NOLINTEND(cppcoreguidelines-no-malloc,cppcoreguidelines-owning-memory)

  Block top_;
};

}  // namespace bilevel::detail

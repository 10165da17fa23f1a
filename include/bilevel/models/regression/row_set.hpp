#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "bilevel/core/types.hpp"
#include "bilevel/models/algebra/tiles.hpp"

namespace bilevel::detail {

using Indices = std::span<const Index>;

/// The rows from `first` up to `last`, which are multiples of a register's length.
struct Stretch {
  Index first = 0, last = 0;
  [[nodiscard]] Index size() const { return last - first; }
};

/// Some of a design's rows, as weights that average over them.
template <Real T>
struct RowSet {
  /// A tile's columns over this many rows stay in the first-level cache.
  static constexpr Index longest_stretch = 512;

  RowSet(Index height, Indices rows) : count(std::ssize(rows)), weights(Vector<T>::Zero(height)) {
    for (const Index i : rows) weights[i] = 1 / static_cast<T>(count);
    for (Index i = 0; i < height; i += lanes<T>) {
      if (std::none_of(&weights[i], &weights[i] + lanes<T>, [](T w) { return w > 0; })) continue;
      const bool continues = !stretches.empty() && stretches.back().last == i &&
                             stretches.back().size() < longest_stretch;
      if (!continues) stretches.push_back({i, i});
      stretches.back().last += lanes<T>;
    }
  }

  Index count;
  Vector<T> weights;
  std::vector<Stretch> stretches;  ///< They cover the rows, and few others if those lie together.
};

}  // namespace bilevel::detail

#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "bilevel/core/parallel.hpp"
#include "bilevel/core/random.hpp"
#include "bilevel/core/result.hpp"
#include "bilevel/lower/certifier.hpp"
#include "bilevel/lower/oracle.hpp"

namespace bilevel::detail {

/// A random point of a block's set: uniform between finite bounds, and otherwise around v at a
/// distance of up to `reach` times 1 + |v|.
template <Real T>
void scatter(const Oracle<T>& o, Block block, double reach, Random& random, Ref<T> v) {
  SetDescription<T> set(v.size());
  o.describe(block, set, 0);
  const auto draw = [&] {
    Vector<T> drawn(v.size());
    for (Index j = 0; j < v.size(); ++j) {
      const double radius = reach * (1 + std::abs(v[j]));
      const bool bounded = std::isfinite(set.upper[j] - set.lower[j]);
      drawn[j] =
          static_cast<T>(bounded ? random.uniform(set.lower[j], set.upper[j])
                                 : random.uniform(std::max<double>(set.lower[j], v[j] - radius),
                                                  std::min<double>(set.upper[j], v[j] + radius)));
    }
    o.project(block, drawn);
    return drawn;
  };
  Vector<T> drawn = draw();
  // Projections pile up on the boundary; a chord between two of them crosses the inside.
  if (!o.separable(block)) drawn += static_cast<T>(random.uniform()) * (draw() - drawn);
  v = drawn;
}

/// Start number `index` for this seed. It does not depend on how many there are.
template <Real T>
Vector<T> scattered_start(const Oracle<T>& o, Vector<T> point, std::uint64_t seed, Index index) {
  Random random(Random(seed)() + static_cast<std::uint64_t>(index));
  const double reach = std::pow(30.0, random.uniform());
  o.project_point(point);
  scatter<T>(o, Block::X, reach, random, o.x(point));
  scatter<T>(o, Block::Y, reach, random, o.y(point));
  if (o.minimax) scatter<T>(o, Block::Z, reach, random, o.z(point));
  return point;
}

/// Where a cheap look at a start has led.
template <Real T>
struct Screened {
  Vector<T> point{};
  T violation = infinity<T>;
  T upper_value = infinity<T>;

  /// Nearly feasible points come first, by F, and then the others by their violation.
  [[nodiscard]] std::pair<T, T> rank() const {
    return {violation <= T(1e-2) ? T(0) : violation, upper_value};
  }
};

/// The best quarter of the screened starts, without those that all but repeat a better one.
template <Real T>
std::vector<Screened<T>> survivors(const Layout& layout, std::vector<Screened<T>> screened) {
  const std::size_t wanted = std::max<std::size_t>(screened.size() / 4, 3);
  std::ranges::stable_sort(screened, {}, &Screened<T>::rank);
  std::vector<Screened<T>> kept;
  for (Screened<T>& start : screened) {
    const bool repeats = std::ranges::any_of(kept, [&](const Screened<T>& other) {
      return relative_distance<T>(layout.xy(other.point), layout.xy(start.point)) < T(0.05);
    });
    if (!repeats && kept.size() < wanted) kept.push_back(std::move(start));
  }
  return kept;
}

/// Adds a certified result to a list that is sorted by F, unless it is there already.
template <Real T>
void record(const Result<T>& result, std::vector<LocalSolution<T>>& solutions) {
  if (!result.converged()) return;
  const T near = std::sqrt(result.certificate.tolerance);
  const bool known = std::ranges::any_of(solutions, [&](const LocalSolution<T>& other) {
    return relative_distance<T>(other.x, result.x) <= near &&
           relative_distance<T>(other.y, result.y) <= near &&
           relative_distance<T>(other.z, result.z) <= near;
  });
  if (known) return;
  const auto place =
      std::ranges::upper_bound(solutions, result.upper_value, {}, &LocalSolution<T>::upper_value);
  solutions.insert(place, {result.x, result.y, result.z, result.upper_value});
}

}  // namespace bilevel::detail

#pragma once

#include <algorithm>
#include <cmath>

#include "bilevel/convex/scales.hpp"
#include "bilevel/core/random.hpp"

namespace bilevel::detail {

/// The length of the differences that probe curvature at v.
template <Real T>
T probe_length(ConstRef<T> v) {
  return (std::same_as<T, float> ? T(3e-2) : T(1e-2)) * extent(v);
}

/// Writes v plus a random move of the probe length, projected. Returns the distance moved.
template <Real T, class Project>
T random_probe(ConstRef<T> v, const Project& project, Ref<T> probe) {
  T distance = 0;
  // At a corner of the set, one of two opposite moves gets in.
  for (const T sign : {T(1), T(-1)}) {
    Random random(4);
    fill_direction<T>(random, probe);
    blas::combine(probe, v, sign * probe_length<T>(v) / blas::norm(probe), probe);
    project(probe);
    distance = blas::distance(probe, v);
    if (distance > probe_length<T>(v) / 4) break;
  }
  return distance;
}

/// The largest curvature of a function at v, by power steps on differences of its gradient. `base`
/// is the gradient at v; `probe` and `change` are scratch space.
template <Real T, class Gradient, class Project>
T largest_curvature(ConstRef<T> v, ConstRef<T> base, const Gradient& gradient,
                    const Project& project, Ref<T> probe, Ref<T> change) {
  T largest = 0;
  T distance = random_probe<T>(v, project, probe);
  for (int k = 0; k < 8 && distance > 0; ++k) {
    gradient(probe, change);
    blas::add(change, -1, base);
    const T norm = blas::norm(change);
    if (!(norm > 0) || !std::isfinite(norm)) break;
    const bool settled = norm / distance < T(1.05) * largest;
    largest = std::max(largest, norm / distance);
    if (settled) break;
    blas::combine(probe, v, probe_length<T>(v) / norm, change);
    project(probe);
    distance = blas::distance(probe, v);
  }
  return largest;
}

}  // namespace bilevel::detail

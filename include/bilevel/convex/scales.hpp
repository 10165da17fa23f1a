#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "bilevel/convex/program.hpp"
#include "bilevel/convex/solver.hpp"
#include "bilevel/core/random.hpp"

namespace bilevel {
namespace detail {

/// Scales are measured within this fraction of 1 + |u| around u.
inline constexpr double neighbourhood = 0.1;

/// The length that counts as near an entry. Unlike 1 + |v| it does not grow with an offset, until
/// the entry's rounding makes it.
template <Real T>
T local_length(T v) {
  return std::max(std::min(1 + std::abs(v), T(10)),
                  8 * std::sqrt(machine_epsilon<T>) * std::abs(v));
}

/// The largest entry of |b - a|, each over its local length.
template <Real T>
T local_distance(ConstRef<T> a, ConstRef<T> b) {
  T largest = 0;
  for (Index j = 0; j < a.size(); ++j)
    largest = std::max(largest, std::abs(b[j] - a[j]) / local_length(a[j]));
  return largest;
}

/// Entries uniform in [-1, 1], four from each draw.
template <Real T>
void fill_direction(Random& random, Ref<T> direction) {
  constexpr Index block = 64;
  std::array<std::int16_t, block> draws{};
  for (Index first = 0; first < direction.size(); first += block) {
    const Index count = std::min(block, direction.size() - first);
    for (Index i = 0; i < count; i += 4) {
      const std::uint64_t bits = random() ^ 0x8000'8000'8000'8000U;
      std::memcpy(draws.data() + i, &bits, sizeof bits);
    }
    T* out = direction.data() + first;
    for (Index i = 0; i < count; ++i)
      out[i] = (static_cast<T>(draws.data()[i]) + T(0.5)) * T(1 / 32767.5);
  }
}

/// Entries of either sign, and of sizes between 1/2 and 1, so that none is left out.
template <Real T>
void fill_full_direction(Random& random, Ref<T> direction) {
  fill_direction<T>(random, direction);
  blas::generate(direction,
                 [&](Index j) { return (direction[j] + std::copysign(T(1), direction[j])) / 2; });
}

template <Real T>
T positive_or_one(T scale) {
  return scale > 0 && std::isfinite(scale) ? scale : T(1);
}

/// probe = v + radius (1 + |v|) times a random direction, entry by entry.
template <Real T>
void fill_near(Random& random, ConstRef<T> v, T radius, Ref<T> probe) {
  fill_direction<T>(random, probe);
  blas::generate(probe, [&](Index j) { return v[j] + radius * (1 + std::abs(v[j])) * probe[j]; });
}

/// The gradient norms of all rows at once, from secants along a few random directions d:
/// E (c(u + d) - c(u))^2 = |grad c|^2 E d_j^2.
template <Real T>
class RowNorms {
 public:
  explicit RowNorms(Index count = 0) : centre_(count), values_(count), norms_(count) {}

  /// `probe` is scratch space as long as u. A constant row gets its own size.
  template <class Rows, class Project>
  const Vector<T>& estimate(ConstRef<T> u, Ref<T> probe, const Rows& rows, const Project& project) {
    if (norms_.size() == 0) return norms_;
    const T root_size = std::sqrt(static_cast<T>(u.size()));
    // A short d keeps the curvature of a long sum out of its slope.
    const T size = blas::norm(u) / root_size;
    const T spread = T(neighbourhood) * local_length(size) *
                     std::max(1 / root_size, std::cbrt(machine_epsilon<T>) * 10);
    Random random(1);
    rows(u, centre_);
    norms_.setZero();
    T samples = 0;
    for (int k = 0; k < 6; ++k) {
      fill_direction<T>(random, probe);
      blas::combine(probe, u, spread, probe);
      project(probe);
      rows(probe, values_);
      if (!all_finite(values_)) continue;
      blas::add(values_, -1, centre_);
      blas::generate(norms_, [&](Index i) { return norms_[i] + values_[i] * values_[i]; });
      ++samples;
    }
    for (Index i = 0; i < norms_.size(); ++i) {
      const T norm = std::sqrt(3 * norms_[i] / samples) / spread;
      norms_[i] = positive_or_one(norm > 0 ? norm : std::abs(centre_[i]));
    }
    return norms_;
  }

 private:
  Vector<T> centre_, values_, norms_;
};

/// Gives the median to the norms that differ from their neighbours' by no more than the secants'
/// noise. Rows that are alike would otherwise get unlike steps, which costs many iterations.
template <Real T>
void pool_similar(Ref<T> norms) {
  constexpr Index window = 64;
  const Index windows = (norms.size() + window - 1) / window;
  std::array<T, window> sorted{};
  for (Index k = 0; k < windows && norms.size() >= 16; ++k) {
    const Index first = k * norms.size() / windows;
    const Index count = (k + 1) * norms.size() / windows - first;
    std::copy_n(norms.data() + first, count, sorted.begin());
    const auto median = sorted.begin() + count / 2;
    std::nth_element(sorted.begin(), median, sorted.begin() + count);
    for (Index i = first; i < first + count; ++i) {
      if (norms[i] > *median / 8 && norms[i] < T(2.5) * *median) norms[i] = *median;
    }
  }
}

/// The root mean square of each entry of a gradient over u and a few points around it. These come
/// in opposite pairs, so that a set's boundary cannot hide a direction.
template <Real T, class Gradient, class Project>
Vector<T> typical_gradient(ConstRef<T> u, Index entries, const Gradient& gradient,
                           const Project& project) {
  const int probes = u.size() < 100 ? 4 : 2;
  Vector<T> probe = blas::copy_of(u);
  Vector<T> sample(entries);
  Vector<T> sum = Vector<T>::Zero(entries);
  T samples = 0;
  for (int k = -1; k < probes; ++k) {
    if (k >= 0) {
      Random random(static_cast<std::uint64_t>(k / 2));
      fill_near<T>(random, u, static_cast<T>(k % 2 == 0 ? neighbourhood : -neighbourhood), probe);
      project(probe);
    }
    gradient(probe, sample);
    // A probe outside the function's domain comes nearer. At a minimum, u alone would give no
    // scale.
    for (int retry = 0; retry < 8 && k >= 0 && !all_finite(sample); ++retry) {
      blas::generate(probe, [&](Index j) { return u[j] + (probe[j] - u[j]) / 4; });
      gradient(probe, sample);
    }
    if (!all_finite(sample)) continue;
    blas::generate(sum, [&](Index j) { return sum[j] + sample[j] * sample[j]; });
    ++samples;
  }
  blas::generate(sum, [&](Index j) { return std::sqrt(sum[j] / std::max(samples, T(1))); });
  return sum;
}

}  // namespace detail

/// The scales of a program around the point u of its set.
template <Real T>
ProgramScales<T> estimate_scales(const ConvexProgram<T>& program,
                                 std::type_identity_t<ConstRef<T>> u) {
  const Vector<T> no_weights = Vector<T>::Zero(program.rows());
  const auto project = [&](Ref<T> at) { program.project(at); };
  const auto gradient = [&](ConstRef<T> at, Ref<T> out) { program.gradient(at, no_weights, out); };
  const auto rows = [&](ConstRef<T> at, Ref<T> values) { program.evaluate(at, values); };
  const T objective = blas::norm(detail::typical_gradient<T>(u, u.size(), gradient, project));
  Vector<T> probe(u.size());
  return {detail::positive_or_one(objective),
          detail::RowNorms<T>(program.rows()).estimate(u, probe, rows, project)};
}

namespace detail {

/// Projects a solve's start on the set. Gives the request's scales, or else `own`, measured there.
template <Real T>
const ProgramScales<T>& begin_solve(const ConvexProgram<T>& program,
                                    const ConvexRequest<T>& request, ConvexSolution<T>& solution,
                                    ProgramScales<T>& own) {
  program.project(solution.point);
  solution.iterations = 0;
  if (request.scales == nullptr) own = estimate_scales(program, solution.point);
  return request.scales == nullptr ? own : *request.scales;
}

}  // namespace detail

}  // namespace bilevel

#pragma once

#include <algorithm>
#include <cmath>

#include "bilevel/core/random.hpp"
#include "bilevel/problem/functor_view.hpp"

namespace bilevel::detail {

/// Where a functor's derivatives are wanted, and where it may be probed. A functor takes the
/// leading entries.
template <Real T>
struct ProbeSite {
  Vector<T> point{};
  Vector<T> length{};  ///< The typical size of each entry, such as 1 + |u|.
  Vector<T> lower{}, upper{};
  bool steep = false;         ///< The curvature grows without limit towards the bounds.
  bool coupled = false;       ///< The set is more than its bounds, so probes stay close.
  bool second_order = false;  ///< A Hessian's differences are to be extrapolated.

  /// A move of entry j from `from` that keeps off the bounds: the one wanted, its opposite, or else
  /// a share of the larger room. A fixed entry has to leave them, by little.
  [[nodiscard]] T inward(Index j, T from, T wanted, T share) const {
    const T above = upper[j] - from, below = from - lower[j];
    const T size = std::abs(wanted);
    if ((wanted > 0 ? above : below) > size / share) return wanted;
    if ((wanted > 0 ? below : above) > size / share) return -wanted;
    if (!(std::max(above, below) > 0)) return std::min(size, share * length[j] / 1000);
    return above >= below ? share * above : -share * below;
  }

  /// A point whose entries all differ from those of `from`, by about `reach` times their lengths.
  [[nodiscard]] Vector<T> scattered(const Vector<T>& from, T reach, Random& random) const {
    Vector<T> moved(from.size());
    if (coupled) reach = std::min(reach, T(0.1));
    blas::generate(moved, [&](Index j) {
      const auto draw = static_cast<T>(random.uniform(-0.5, 0.5));
      const T share = T(0.25) + std::abs(draw);
      return from[j] + inward(j, from[j], std::copysign(share, draw) * reach * length[j], share);
    });
    return moved;
  }

  /// The steps of a difference, inside the bounds and exact in floating point. Long ones suit a
  /// polynomial. A short entry among long ones gets a longer step, as it shares their rounding.
  void steps(Index first, bool is_long, Ref<T> out) const {
    const Index count = out.size();
    const T mean = blas::kernel::sum(length.data() + first, count) / static_cast<T>(count);
    const T relative =
        is_long ? T(0.25) : std::pow(machine_epsilon<T>, second_order ? T(0.3) : T(0.4));
    for (Index k = 0, j = first; k < count; ++k, ++j) {
      T size = relative * (length[j] < mean ? std::sqrt(length[j]) * std::sqrt(mean) : length[j]);
      if (const T room = std::min(point[j] - lower[j], upper[j] - point[j]); steep && room > 0) {
        if (!is_long) size = std::min(size, std::sqrt(relative) * room / 10);
        size = std::max(size, 16 * machine_epsilon<T> * std::abs(point[j]));
      }
      out[k] = (point[j] + inward(j, point[j], size, T(0.5))) - point[j];
    }
  }
};

/// A functor with a count of its evaluations, and the points at which its structure shows.
template <Real T>
class Probed {
 public:
  /// The view must outlive it.
  explicit Probed(const FunctorView<T>& functor) : view(functor) {}

  const FunctorView<T>& view;
  Random random{11};
  Index evaluations = 0;

  void gradient(ConstRef<T> u, ConstRef<T> weights, Ref<T> out, bool only_y = false) {
    ++evaluations;
    const bool partial = only_y && view.has(Member::GradientY);
    view.derive(partial ? Member::GradientY : Member::Gradient, u, weights, out);
  }

  [[nodiscard]] Vector<T> generic_weights() {
    return random.uniform_vector<T>(view.rows, 0.5, 1.5);
  }

  /// The point within `reach` of `from`, or as much less as it takes, where the gradient is finite.
  [[nodiscard]] Vector<T> finite_point(const ProbeSite<T>& site, ConstRef<T> from, T reach) {
    const Vector<T> start = blas::copy_of(blas::head(from, view.size()));
    const Vector<T> weights = generic_weights();
    Vector<T> slope(view.size());
    for (;; reach /= 30) {
      Vector<T> u = site.scattered(start, reach, random);
      gradient(u, weights, slope);
      if (all_finite(slope) || reach < std::sqrt(machine_epsilon<T>)) return u;
    }
  }

  /// One near the site at which no entry is special, and one far from that. Long moves bring out
  /// terms that are slight at the site, as a road's congestion is at no flow.
  [[nodiscard]] Vector<T> generic_point(const ProbeSite<T>& site) {
    return finite_point(site, site.point, T(0.1));
  }
  [[nodiscard]] Vector<T> distant_point(const ProbeSite<T>& site, const Vector<T>& from) {
    return finite_point(site, from, T(1000));
  }
};

/// Whether two values of an output differ by more than their rounding. NaN does.
template <Real T>
bool differs(T a, T b) {
  return !(std::abs(a - b) <= 4 * machine_epsilon<T> * std::abs(a));
}

/// Says when to probe again after a check has failed. Noise and kinks fail checks for good, so each
/// search in vain multiplies the failures that it takes to start the next.
class Patience {
 public:
  bool runs_out() { return ++failures_ >= allowed_; }
  void note_search(bool found) {
    failures_ = 0;
    allowed_ = found ? 1 : 4 * allowed_;
  }

 private:
  Index failures_ = 0, allowed_ = 1;
};

}  // namespace bilevel::detail

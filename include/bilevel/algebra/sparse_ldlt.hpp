#pragma once

#include <array>
#include <cmath>
#include <vector>

#include "bilevel/algebra/elimination.hpp"
#include "bilevel/algebra/tiles.hpp"

namespace bilevel::detail {

/// L D L' of a symmetric matrix that is quasi-definite, or nearly so, in a fixed order. Unlike
/// Eigen's SimplicialLDLT it takes pivot blocks of two, and moves a pivot that is too small out to
/// a floor. That is a proximal term on just those unknowns that the matrix leaves undecided.
template <Real T>
class SparseLdlt {
 public:
  Elimination pattern;

  /// After the pattern's analysis. Nothing allocates from then on.
  void allocate() {
    const std::size_t size = pattern.place.size();
    values_.resize(pattern.size.entries + lanes<T>);
    for (auto* v : {&pivot_, &beside_, &inverse_, &inverse_beside_, &mass_}) v->assign(size + 1, 0);
    position_.resize(size);
    for (const Panel& panel : pattern.panels)
      offsets_.resize(std::max<std::size_t>(offsets_.size(), panel.height));
    for (auto* v : {&head_, &next_, &reached_}) v->resize(pattern.panels.size());
  }

  /// A floor has the sign that its pivot should have; in a pair the first is positive and the
  /// second negative. Returns how many more eigenvalues are negative than those signs say.
  Index factor(const T* diagonal, const T* links, const T* floors) {
    std::fill(values_.begin(), values_.end(), T(0));
    std::fill(head_.begin(), head_.end(), -1);
    for (std::size_t i = 0; i < pattern.place.size(); ++i) {
      const int k = pattern.place[i];
      pivot_[k] = diagonal[i];
      mass_[k] = std::abs(diagonal[i]);
      inverse_[k] = floors[i];
    }
    for (std::size_t e = 0; e < pattern.slot.size(); ++e) values_[pattern.slot[e]] += links[e];
    surplus_ = 0;
    for (int t = 0; t < std::ssize(pattern.panels); ++t) {
      const Panel& target = pattern.panels[t];
      if (head_[t] >= 0) {
        for (int i = 0; i < target.height; ++i) position_[pattern.rows[target.rows + i]] = i;
      }
      for (int s = head_[t]; s >= 0;) {
        const int after = next_[s];
        queue(s, subtract(pattern.panels[s], reached_[s], target));
        s = after;
      }
      eliminate(target);
      queue(t, target.width);
    }
    return surplus_;
  }

  /// `out` may be `right`.
  void solve(const T* right, T* out) {
    T* const x = mass_.data();
    const std::size_t size = pattern.place.size();
    const int* const place = pattern.place.data();
    for (std::size_t i = 0; i < size; ++i) x[place[i]] = right[i];
    if (pattern.span == 1) {
      substitute<1>(x);
    } else {
      substitute<2>(x);
    }
    for (std::size_t i = 0; i < size; ++i) out[i] = x[place[i]];
  }

 private:
  using Panel = Elimination::Panel;
  static constexpr int tile = 4;

  /// Panel s next updates the one that holds its row `reached`.
  void queue(int s, int reached) {
    const Panel& panel = pattern.panels[s];
    if (reached == panel.height) return;
    reached_[s] = reached;
    next_[s] = std::exchange(head_[pattern.panel_of[pattern.rows[panel.rows + reached]]], s);
  }

  /// Subtracts L D L' of a panel's rows from `from` on. Returns its first row past the target.
  int subtract(const Panel& source, int from, const Panel& target) {
    const int* const rows = &pattern.rows[source.rows + from];
    const T* const l = &values_[source.values + from];
    const T* const d = &pivot_[source.first];
    const T* const e = &beside_[source.first];
    const int* const position = position_.data();
    const int height = source.height - from;
    const Index stride = source.height;
    const auto column = [&](int c) {
      return &values_[target.values + (rows[c] - target.first) * Index{target.height}];
    };
    int count = 1;
    while (count < height && rows[count] < target.first + target.width) ++count;

    if (source.width == 1) {
      for (int c = 0; c < count; ++c) {
        T* const to = column(c);
        const T u = d[0] * l[c];
        for (int i = c; i < height; ++i) to[position[rows[i]]] -= l[i] * u;
      }
    } else if (source.width == 2) {
      for (int c = 0; c < count; ++c) {
        T* const to = column(c);
        const T u = d[0] * l[c] + e[0] * l[stride + c];
        const T w = e[0] * l[c] + d[1] * l[stride + c];
        for (int i = c; i < height; ++i) to[position[rows[i]]] -= l[i] * u + l[stride + i] * w;
      }
    } else {
      for (int i = 0; i < height; ++i) offsets_[i] = position[rows[i]];
      for (int c = 0; c < count; c += tile) {
        std::array<T*, tile> to{};
        for (int j = 0; j < tile && c + j < count; ++j) to[j] = column(c + j);
        subtract_tile(source, l + c, &offsets_[c], height - c, to);
      }
    }
    return from + count;
  }

  /// The same for up to four columns at once. It also writes above the diagonal, which nothing
  /// reads.
  void subtract_tile(const Panel& source, const T* l, const int* offsets, int height,
                     const std::array<T*, tile>& to) const {
    const Index stride = source.height;
    const int partner = pattern.span - 1;
    std::array<std::array<T, tile>, Elimination::widest> u;
    for (int k = 0; k < source.width; ++k) {
      const T d = pivot_[source.first + k];
      const T e = beside_[source.first + k];
      for (int j = 0; j < tile; ++j)
        u[k][j] = d * l[k * stride + j] + e * l[(k ^ partner) * stride + j];
    }
    for (int i = 0; i < height; i += lanes<T>) {
      std::array<Lanes<T>, tile> sums;
#pragma GCC unroll 4
      for (int j = 0; j < tile; ++j) sums[j].setZero();
      for (int k = 0; k < source.width; ++k) {
        const Lanes<T> part = Lanes<T>::Map(l + k * stride + i);
#pragma GCC unroll 4
        for (int j = 0; j < tile; ++j) sums[j] += u[k][j] * part;
      }
      const int count = std::min<int>(lanes<T>, height - i);
      const bool unbroken = count == lanes<T> && offsets[i + count - 1] - offsets[i] == count - 1;
#pragma GCC unroll 4
      for (int j = 0; j < tile; ++j) {
        if (to[j] == nullptr) break;
        if (unbroken) {
          Lanes<T>::Map(to[j] + offsets[i]) -= sums[j];
        } else {
          for (int r = 0; r < count; ++r) to[j][offsets[i + r]] -= sums[j][r];
        }
      }
    }
  }

  /// Factors a panel that has had all its updates.
  void eliminate(const Panel& panel) {
    const int* const rows = &pattern.rows[panel.rows];
    const int height = panel.height;
    const auto column = [&](int c) { return &values_[panel.values + c * Index{height}]; };
    for (int c = 0; c < panel.width; c += pattern.span) {
      const int k = panel.first + c;
      T* const a = column(c);
      pivot_[k] += a[c];
      if (pattern.span == 1) {
        settle_single(k);
        const T inverse = inverse_[k];
        for (int j = c + 1; j < panel.width; ++j)
          add_scaled(column(j) + j, -a[j] * inverse, a + j, height - j);
        for (int i = c + 1; i < height; ++i) {
          mass_[rows[i]] += std::abs(a[i] * a[i] * inverse);
          a[i] *= inverse;
        }
        continue;
      }
      T* const b = column(c + 1);
      pivot_[k + 1] += b[c + 1];
      settle_pair(k, a[c + 1]);
      const T p = inverse_[k], q = inverse_beside_[k], r = inverse_[k + 1];
      for (int j = c + 2; j < panel.width; ++j) {
        add_scaled(column(j) + j, -(p * a[j] + q * b[j]), a + j, height - j);
        add_scaled(column(j) + j, -(q * a[j] + r * b[j]), b + j, height - j);
      }
      for (int i = c + 2; i < height; ++i) {
        const T first = p * a[i] + q * b[i];
        const T second = q * a[i] + r * b[i];
        mass_[rows[i]] += std::abs(first * a[i]) + std::abs(second * b[i]);
        a[i] = first;
        b[i] = second;
      }
    }
  }

  /// A pivot below the rounding of the terms that it came from is as good as zero.
  [[nodiscard]] T least(int k) const {
    return std::max(std::abs(inverse_[k]), 8 * machine_epsilon<T> * mass_[k]);
  }

  void settle_single(int k) {
    const T floor = least(k);
    if (inverse_[k] > 0 && pivot_[k] < -floor - std::sqrt(machine_epsilon<T>) * mass_[k])
      ++surplus_;
    pivot_[k] = std::copysign(std::max(std::abs(pivot_[k]), floor), inverse_[k]);
    inverse_[k] = 1 / pivot_[k];
  }

  /// Keeps the inverse's diagonal within the floors' inverses.
  void settle_pair(int k, T beside) {
    T& a = pivot_[k];
    T& c = pivot_[k + 1];
    const T above = least(k), below = least(k + 1);
    const auto determinant = [&] { return a * c - beside * beside; };
    const T size = std::abs(determinant());
    const bool raise = size < above * (std::abs(c) + below);
    const bool sink = size < below * (std::abs(a) + above);
    if (raise) a += 2 * above;
    if (sink) c -= 2 * below;
    const T product = determinant();
    if (!(product < 0)) surplus_ += a > 0 && product > 0 ? -1 : 1;
    beside_[k] = beside_[k + 1] = beside;
    inverse_[k] = c / product;
    inverse_[k + 1] = a / product;
    inverse_beside_[k] = -beside / product;
  }

  template <int Span>
  void substitute(T* x) const {
    for (const Panel& panel : pattern.panels) {
      const int* const rows = &pattern.rows[panel.rows];
      const Index height = panel.height;
      const T* l = &values_[panel.values];
      for (int c = 0; c < panel.width; c += Span, l += Span * height) {
        const int k = panel.first + c;
        const T first = x[k];
        if constexpr (Span == 1) {
          for (int i = c + 1; i < height; ++i) x[rows[i]] -= l[i] * first;
          x[k] = inverse_[k] * first;
        } else {
          const T second = x[k + 1];
          for (int i = c + 2; i < height; ++i) x[rows[i]] -= l[i] * first + l[height + i] * second;
          x[k] = inverse_[k] * first + inverse_beside_[k] * second;
          x[k + 1] = inverse_beside_[k] * first + inverse_[k + 1] * second;
        }
      }
    }
    for (auto panel = pattern.panels.rbegin(); panel != pattern.panels.rend(); ++panel) {
      const int* const rows = &pattern.rows[panel->rows];
      const Index height = panel->height;
      for (int c = panel->width - Span; c >= 0; c -= Span) {
        const T* const l = &values_[panel->values + c * height];
        std::array<T, Span> sums{};
        for (Index i = height - 1; i >= c + Span; --i) {
          for (int s = 0; s < Span; ++s) sums[s] += l[s * height + i] * x[rows[i]];
        }
        for (int s = 0; s < Span; ++s) x[panel->first + c + s] -= sums[s];
      }
    }
  }

  std::vector<T> values_, pivot_, beside_, inverse_beside_;
  std::vector<T> inverse_;  // until its pivot is settled, the floor
  std::vector<T> mass_;     // the size of each pivot's terms, and in a solve scratch space
  std::vector<int> position_, offsets_, head_, next_, reached_;
  Index surplus_ = 0;
};

BILEVEL_PRECOMPILED(class SparseLdlt<double>);

}  // namespace bilevel::detail

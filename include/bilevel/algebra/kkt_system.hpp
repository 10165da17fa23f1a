#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "bilevel/algebra/sparse_ldlt.hpp"
#include "bilevel/core/blas.hpp"

namespace bilevel::detail {

/// The floor of a pivot, over its natural size.
template <Real T>
inline constexpr T pivot_floor = std::same_as<T, float> ? T(1e-4) : T(1e-9);

/// A sparse symmetric system of optimality conditions. The caller writes all its entries each time.
/// While their order stays the same it is not analysed again, and while their values do it is not
/// factored again.
template <Real T>
class KktSystem {
 public:
  Vector<T> diagonal;
  /// The natural size of each pivot, with the sign that it should have.
  Vector<T> natural;
  /// The share of its floor that each pivot gains in any case. Steps then stay short along a null
  /// space, however the order meets it.
  Vector<T> padding;
  Index factorisations = 0;

  void resize(Index size) {
    if (size == diagonal.size()) return;
    analysed_ = false;
    for (Vector<T>* v : {&diagonal, &natural, &padding, &shifted_, &floors_, &weights_, &residual_})
      v->setZero(size);
  }

  void begin() {
    count_ = 0;
    blas::fill(diagonal, 0);
  }

  /// Goes back to where `written` entries off the diagonal had been added.
  void rewind(std::size_t written) { count_ = written; }
  [[nodiscard]] std::size_t written() const { return count_; }

  /// Adds to the entries (i, j) and (j, i).
  void add(Index i, Index j, T value) {
    if (i == j) {
      diagonal[i] += value;
    } else if (count_ < links_.size() && links_[count_].i == i && links_[count_].j == j) {
      factored_ &= entries_[count_] == value;
      entries_[count_++] = value;
    } else {
      append({static_cast<int>(i), static_cast<int>(j)}, value);
    }
  }

  /// After the entries. There is a node for each unknown, or for each two. False if the factor
  /// would pass the limit.
  bool analyse(const std::vector<Pivot>& nodes, const FactorSize& limit) {
    if (analysed_ && count_ == links_.size() && (fits_ || !factor_size().fits(limit))) return fits_;
    links_.resize(count_);
    entries_.resize(count_);
    fits_ =
        ldlt_.pattern.analyse(links_, nodes, std::ssize(nodes) < diagonal.size() ? 2 : 1, limit);
    if (fits_) ldlt_.allocate();
    analysed_ = true;
    factored_ = false;
    return fits_;
  }

  [[nodiscard]] Index entries() const { return diagonal.size() + static_cast<Index>(count_); }
  [[nodiscard]] const FactorSize& factor_size() const { return ldlt_.pattern.size; }
  [[nodiscard]] bool is_refused() const { return analysed_ && !fits_; }
  [[nodiscard]] bool is_finite() const {
    return all_finite(diagonal) && std::isfinite(blas::kernel::sum(entries_.data(), count_));
  }

  /// Factors the matrix with `shift` added to its diagonal. An infinite shift holds its unknown at
  /// zero. Returns how many more eigenvalues are negative than should be.
  Index factor(const Vector<T>& shift) {
    holds_ = false;
    for (Index i = 0; i < shift.size(); ++i) {
      const bool held = std::isinf(shift[i]);
      const T pivot = held ? std::copysign(T(1), natural[i]) : diagonal[i] + shift[i];
      const T floor = pivot_floor<T> * (held ? pivot : natural[i]);
      factored_ = factored_ && pivot == shifted_[i] && held == (weights_[i] == 0) &&
                  std::abs(floor - floors_[i]) < T(0.9) * std::abs(floor + floors_[i]);
      holds_ |= held;
      shifted_[i] = pivot;
      residual_[i] = floor;
      weights_[i] = held ? 0 : 1 / (std::abs(natural[i]) + std::abs(pivot));
    }
    if (std::exchange(factored_, true)) return surplus_;
    floors_.swap(residual_);
    if (holds_) {
      kept_.resize(entries_.size());
      for (std::size_t e = 0; e < links_.size(); ++e)
        kept_[e] = weights_[links_[e].i] > 0 && weights_[links_[e].j] > 0 ? entries_[e] : 0;
    }
    ++factorisations;
    blas::generate(residual_, [&](Index i) { return shifted_[i] + padding[i] * floors_[i]; });
    return surplus_ =
               ldlt_.factor(residual_.data(), (holds_ ? kept_ : entries_).data(), floors_.data());
  }

  /// Solves with the factor alone, whose floors make the step a proximal one.
  void solve_roughly(const Vector<T>& right, Vector<T>& out) {
    out.resize(right.size());
    ldlt_.solve(right.data(), out.data());
    for (Index i = 0; holds_ && i < out.size(); ++i) out[i] = weights_[i] > 0 ? out[i] : 0;
  }

  /// Goes on by conjugate residuals, which undo each floor that matters in about a step, until the
  /// residual has fallen by `accuracy` or to rounding. `noise` is that of the right side's entries.
  void solve(const Vector<T>& right, Vector<T>& out, T accuracy, const Vector<T>* noise = nullptr) {
    solve_roughly(right, out);
    apply(out, residual_);
    blas::combine(residual_, right, -1, residual_);
    T left = dot(residual_, residual_);
    T goal = accuracy * accuracy * dot(right, right);
    if (noise != nullptr && left > goal) goal += dot(*noise, *noise);
    if (!(left > goal)) return;
    magnitudes(shifted_, out, terms_);
    goal += machine_epsilon<T> * machine_epsilon<T> * dot(terms_, terms_);
    for (std::size_t k = 0; k < steps_.size() && left > goal; ++k) {
      Vector<T>& step = steps_[k];
      Vector<T>& image = images_[k];
      solve_roughly(residual_, step);
      apply(step, image);
      for (std::size_t j = 0; j < k; ++j) {
        const T overlap = dot(image, images_[j]);
        blas::add(image, -overlap, images_[j]);
        blas::add(step, -overlap, steps_[j]);
      }
      const T length = std::sqrt(dot(image, image));
      const T share = dot(image, residual_) / length;
      // A step that gains little lies in the null space, and would only be long.
      if (!(share * share > left / 20)) return;
      blas::scale(image, 1 / length, image);
      blas::scale(step, 1 / length, step);
      blas::add(out, share, step);
      blas::add(residual_, -share, image);
      left = dot(residual_, residual_);
    }
  }

  /// The product with the matrix as it was written, without a shift.
  void multiply(const Vector<T>& v, Vector<T>& out) const { product(diagonal, v, out); }
  /// The sum of the magnitudes of that product's terms, which sets its rounding.
  void magnitudes(const Vector<T>& v, Vector<T>& out) const { magnitudes(diagonal, v, out); }

 private:
  [[gnu::noinline]] void append(Link link, T value) {
    links_.resize(count_);
    entries_.resize(count_++);
    links_.push_back(link);
    entries_.push_back(value);
    analysed_ = false;
  }

  void apply(const Vector<T>& v, Vector<T>& out) const { product(shifted_, v, out); }

  void product(const Vector<T>& d, const Vector<T>& v, Vector<T>& out) const {
    out.resize(v.size());
    blas::multiply(out, d, v);
    const T* const from = v.data();
    T* const to = out.data();
    // Entries come row by row, and a row's sum is quicker in a register.
    for (std::size_t e = 0; e < count_;) {
      const int i = links_[e].i;
      const T own = from[i];
      T sum = 0;
      for (; e < count_ && links_[e].i == i; ++e) {
        const int j = links_[e].j;
        const T value = entries_[e];
        sum += value * from[j];
        to[j] += value * own;
      }
      to[i] += sum;
    }
  }

  void magnitudes(const Vector<T>& d, const Vector<T>& v, Vector<T>& out) const {
    out.resize(v.size());
    blas::generate(out, [&](Index i) { return std::abs(d[i] * v[i]); });
    for (std::size_t e = 0; e < count_; ++e) {
      const auto [i, j] = links_[e];
      const T value = entries_[e];
      out[i] += std::abs(value * v[j]);
      out[j] += std::abs(value * v[i]);
    }
  }

  /// In the metric that gives the matrix a diagonal near 1.
  [[nodiscard]] T dot(const Vector<T>& a, const Vector<T>& b) const {
    return weights_.cwiseProduct(a).dot(b);
  }

  SparseLdlt<T> ldlt_;
  std::vector<Link> links_;
  std::vector<T> entries_, kept_;
  Vector<T> shifted_, floors_, weights_, residual_, terms_;
  std::array<Vector<T>, 6> steps_, images_;
  std::size_t count_ = 0;
  Index surplus_ = 0;
  bool analysed_ = false, fits_ = false, factored_ = false, holds_ = false;
};

BILEVEL_PRECOMPILED(class KktSystem<double>);

}  // namespace bilevel::detail

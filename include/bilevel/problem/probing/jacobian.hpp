#pragma once

#include "bilevel/problem/probing/fixed_pattern.hpp"
#include "bilevel/problem/probing/pattern_search.hpp"
#include "bilevel/problem/probing/site.hpp"

namespace bilevel::detail {

/// The sparse Jacobian of some rows: from their `sparse_jacobian` if that agrees with their
/// gradient, and else from gradients with weight on rows that share no variable. That is exact.
/// Only a variable that is in nearly all of many rows gets a difference of their values.
template <Real T>
class SparseJacobian : public FixedPattern<T> {
 public:
  using FixedPattern<T>::matrix;

  /// The functor must outlive it.
  explicit SparseJacobian(Probed<T>& functor)
      : FixedPattern<T>(functor.view.rows, functor.view.size()), f_(functor) {}

  /// Gradients for each refresh, unless the rows are linear.
  [[nodiscard]] Index cost() const { return colouring_.count() + 2 * std::ssize(dense_columns_); }

  /// Finds the pattern, once. False if that meets a limit.
  bool prepare(const ProbeSite<T>& site, const ProbeLimits& limits) {
    if (ready_ || limits.colours <= refused_) return ready_;
    if (f_.view.degree == Degree::Linear && f_.view.sparse_jacobian(site.point, entries_)) {
      this->load(std::exchange(entries_, {}), false);
      return ready_ = settled_ = true;
    }
    for (Vector<T>* v : {&gradient_, &terms_, &moved_}) v->resize(matrix.cols());
    for (Vector<T>* v : {&weights_, &ahead_, &behind_}) v->resize(matrix.rows());
    dense_ = Table<char>(matrix.cols());
    const Vector<T> base = f_.generic_point(site);
    if (!may_fit(base)) {
      refused_ = std::numeric_limits<Index>::max();
      return false;
    }
    if (f_.view.sparse_jacobian(base, entries_)) {
      this->load(entries_, false);
      declared_ = agrees(base);
    }
    ready_ = declared_ || search(site, base, limits);
    if (!ready_ && !limits.deadline.passed()) refused_ = limits.colours;
    return ready_;
  }

  /// Takes the values at the site. False if rows that were taken to be `linear` prove not to be.
  bool refresh(const ProbeSite<T>& site, bool linear) {
    if (settled_) return true;
    const auto u = blas::head(site.point, matrix.cols());
    if (declared_) {
      f_.view.sparse_jacobian(u, entries_);
      this->load(entries_, false);
      return true;
    }
    const bool kept = linear && std::exchange(measured_, true);
    if (!kept) measure(site, linear);
    if (agrees(u)) return true;
    if (linear) {
      measure(site, false);
      if (agrees(u)) return false;
    }
    if (patience_.runs_out()) {
      const Index before = this->revision;
      search(site, blas::copy_of(u), {});
      patience_.note_search(this->revision > before);
      measure(site, false);
    }
    return !linear;
  }

 private:
  /// Whether a few rows suggest that its entries can be stored.
  bool may_fit(const Vector<T>& base) {
    constexpr Index samples = 8;
    if (matrix.rows() * matrix.cols() <= thresholds.most_sparse_entries) return true;
    Index full = 0;
    for (Index k = 0; k < samples; ++k) {
      blas::fill(weights_, 0);
      weights_[(2 * k + 1) * matrix.rows() / (2 * samples)] = 1;
      f_.gradient(base, weights_, gradient_);
      const Index count = gradient_.size() - std::count(gradient_.begin(), gradient_.end(), T(0));
      full += count * matrix.rows() > thresholds.most_sparse_entries ? 1 : 0;
    }
    return 2 * full < samples;
  }

  bool search(const ProbeSite<T>& site, const Vector<T>& base, const ProbeLimits& limits) {
    const Vector<T> generic = f_.generic_weights();
    PatternSearch found(matrix.rows(), matrix.cols());
    const auto probe = [&](const Table<char>& moved, Table<char>& changed) {
      blas::generate(weights_, [&](Index i) { return moved[i] != 0 ? generic[i] : 0; });
      f_.gradient(base, weights_, gradient_);
      for (Index j = 0; j < gradient_.size(); ++j) changed[j] = gradient_[j] != 0 ? 1 : 0;
    };
    if (!found.run(probe, limits)) return false;

    std::vector<std::pair<Index, Index>> in_dense_columns;
    Vector<T> distant;
    for (Index j = 0; j < matrix.cols(); ++j) {
      if (found.dense[j] == 0) continue;
      if (distant.size() == 0) {
        distant = f_.distant_point(site, base);
        f_.view.values(base, behind_);
      }
      moved_ = base;
      moved_[j] = distant[j];
      f_.view.values(moved_, ahead_);
      for (Index i = 0; i < matrix.rows(); ++i) {
        if (differs(behind_[i], ahead_[i])) in_dense_columns.emplace_back(i, j);
      }
    }
    this->grow([&](const auto& add) {
      for (Index i = 0; i < matrix.rows(); ++i) {
        for (const int j : found.reach().of(i)) add(i, j, T(0));
      }
      for (const auto& entry : in_dense_columns) add(entry.first, entry.second, T(0));
    });
    dense_ = Table<char>(matrix.cols());
    flag_dense_outputs(this->reach(), dense_);
    dense_columns_.clear();
    for (Index j = 0; j < matrix.cols(); ++j) {
      if (dense_[j] != 0) dense_columns_.push_back(j);
    }
    return colouring_.find(this->reach(), dense_, false, matrix.rows());
  }

  void measure(const ProbeSite<T>& site, bool linear) {
    const auto u = blas::head(site.point, matrix.cols());
    blas::fill(weights_, 0);
    for (Index colour = 0; colour < colouring_.count(); ++colour) {
      for (const int i : colouring_.members(colour)) weights_[i] = 1;
      f_.gradient(u, weights_, gradient_);
      for (const int i : colouring_.members(colour)) {
        weights_[i] = 0;
        for_row(matrix, i, [&](Index j, T& value) { value = gradient_[j]; });
      }
    }
    if (!dense_columns_.empty()) blas::copy(moved_, u);
    for (const Index j : dense_columns_) {
      const T reach = (linear ? T(0.25) : std::cbrt(machine_epsilon<T>)) * site.length[j];
      const T step = site.inward(j, u[j], reach, T(0.5));
      const bool central = site.inward(j, u[j], -step, T(0.5)) == -step;
      const T high = moved_[j] = u[j] + step;
      f_.view.values(moved_, ahead_);
      const T low = moved_[j] = central ? u[j] - step : u[j];
      f_.view.values(moved_, behind_);
      moved_[j] = u[j];
      for (Index i = 0; i < matrix.rows(); ++i) {
        if (const int slot = slot_of(matrix, i, j); slot >= 0)
          matrix.valuePtr()[slot] = (ahead_[i] - behind_[i]) / (high - low);
      }
    }
  }

  /// Compares a random combination of the rows with the gradient. What is not finite passes.
  bool agrees(ConstRef<T> u) {
    blas::generate(weights_, [&](Index) { return static_cast<T>(f_.random.uniform(0.5, 1.5)); });
    f_.gradient(u, weights_, gradient_);
    blas::fill(terms_, 0);
    for_entries(matrix, [&](Index i, Index j, T value) {
      gradient_[j] -= weights_[i] * value;
      terms_[j] += std::abs(value);
    });
    const T exact = std::sqrt(machine_epsilon<T>), by_values = std::sqrt(exact);
    for (Index j = 0; j < matrix.cols(); ++j) {
      if (std::abs(gradient_[j]) > (dense_[j] != 0 ? by_values : exact) * terms_[j]) return false;
    }
    return true;
  }

  Probed<T>& f_;
  SparseEntries<T> entries_;
  Colouring colouring_;
  Table<char> dense_;
  std::vector<Index> dense_columns_;
  Vector<T> weights_, ahead_, behind_, gradient_, terms_, moved_;
  Patience patience_;
  Index refused_ = 0;  // the most colours that have proved too few
  bool ready_ = false, declared_ = false, measured_ = false;
  bool settled_ = false;  // it is known to be constant
};

BILEVEL_PRECOMPILED(class SparseJacobian<double>);

}  // namespace bilevel::detail

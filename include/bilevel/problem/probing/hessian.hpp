#pragma once

#include "bilevel/problem/probing/fixed_pattern.hpp"
#include "bilevel/problem/probing/pattern_search.hpp"
#include "bilevel/problem/probing/site.hpp"

namespace bilevel::detail {

/// The sparse Hessian of an objective, or of weights . rows, in all its variables or in y alone. It
/// comes from the functor's `sparse_hessian`, or else from one product for each colour: by its
/// `hessian_product`, or by a difference of gradients. A member that disagrees with the gradient is
/// not used.
template <Real T>
class SparseHessian : public FixedPattern<T> {
 public:
  using FixedPattern<T>::matrix;

  /// The functor must outlive it.
  SparseHessian(Probed<T>& functor, bool only_y)
      : FixedPattern<T>(only_y ? functor.view.sizes[1] : functor.view.size(),
                        only_y ? functor.view.sizes[1] : functor.view.size()),
        f_(functor),
        only_y_(only_y),
        first_(only_y ? functor.view.sizes[0] : 0),
        size_(matrix.rows()) {}

  /// Gradients for each refresh, unless it is constant.
  [[nodiscard]] Index cost() const { return colouring_.count(); }

  /// Finds the pattern, once. False if that meets a limit.
  bool prepare(const ProbeSite<T>& site, Degree degree, const ProbeLimits& limits) {
    if (ready_ || limits.colours <= refused_) return ready_;
    const FunctorView<T>& view = f_.view;
    if (view.degree == Degree::Linear || size_ == 0) return ready_ = settled_ = true;
    const Vector<T> weights = f_.generic_weights();
    if (view.degree == Degree::Quadratic && view.sparse_hessian(site.point, weights, entries_)) {
      this->load(std::exchange(entries_, {}), true, first_);
      return ready_ = settled_ = true;
    }
    for (Vector<T>* v : {&centre_, &moved_, &gradient_}) v->resize(view.size());
    for (Vector<T>* v : {&steps_, &direction_}) v->resize(size_);
    dense_ = Table<char>(size_);
    cursors_ = Table<int>(size_);
    if (degree == Degree::Linear) return ready_ = true;

    ProbeSite<T> generic = site;
    generic.point = f_.generic_point(site);
    declared_ = may_fit(generic, weights) && view.sparse_hessian(generic.point, weights, entries_);
    if (declared_) this->load(entries_, true, first_);
    declared_ = declared_ && (centre(generic, weights), agrees(generic, weights, rough));
    by_products_ = !declared_ && product_agrees(generic, weights);
    ready_ = declared_ || search(site, generic.point, weights, limits);
    if (!ready_ && !limits.deadline.passed()) refused_ = limits.colours;
    return ready_;
  }

  /// Takes the values at the site. False if the functor proves not to be of that degree.
  bool refresh(const ProbeSite<T>& site, ConstRef<T> weights, Degree degree) {
    if (settled_) return true;
    const bool polynomial = degree != Degree::General;
    if (declared_) {
      f_.view.sparse_hessian(site.point, weights, entries_);
      this->load(entries_, true, first_);
      return true;
    }
    centre(site, weights);
    const bool kept = polynomial && !f_.view.has_rows() && std::exchange(measured_, true);
    if (!kept) measure(site, weights, polynomial);
    if (agrees(site, weights, polynomial ? rough * rough : rough)) return true;
    if (polynomial) {
      measure(site, weights, false);
      if (agrees(site, weights, rough)) return false;
    }
    if (patience_.runs_out()) {
      const Index before = this->revision;
      const Vector<T> base = f_.finite_point(site, site.point, rough / 10);
      search(site, base, f_.generic_weights(), {});
      patience_.note_search(this->revision > before);
      centre(site, weights);
      measure(site, weights, false);
    }
    return !polynomial;
  }

 private:
  /// The relative error that a check puts down to the differences.
  static constexpr T rough = std::same_as<T, float> ? T(1e-1) : T(1e-3);

  [[nodiscard]] auto own(auto& v) const { return blas::slice(v, first_, size_); }

  void centre(const ProbeSite<T>& site, ConstRef<T> weights) {
    f_.gradient(blas::head(site.point, centre_.size()), weights, centre_, only_y_);
  }

  /// Leaves the change of the gradient along `direction_` in `gradient_`.
  void respond(const ProbeSite<T>& site, ConstRef<T> weights, bool by_product) {
    const auto u = blas::head(site.point, centre_.size());
    if (by_product) {
      ++f_.evaluations;
      blas::fill(moved_, 0);
      blas::copy(own(moved_), direction_);
      f_.view.hessian_product(u, weights, moved_, gradient_);
      return;
    }
    blas::copy(moved_, u);
    blas::add(own(moved_), 1, direction_);
    f_.gradient(moved_, weights, gradient_, only_y_);
    blas::add(own(gradient_), -1, own(centre_));
  }

  void draw_direction(const ProbeSite<T>& site) {
    site.steps(first_, false, steps_);
    blas::generate(direction_, [&](Index j) {
      const T u = site.point[first_ + j];
      return (u + steps_[j] * static_cast<T>(f_.random.uniform(0.25, 1))) - u;
    });
  }

  /// Compares the product with a random direction against a difference. What is not finite passes.
  bool agrees(const ProbeSite<T>& site, ConstRef<T> weights, T tolerance) {
    draw_direction(site);
    respond(site, weights, false);
    T worst = 0, largest = 0;
    for (Index i = 0; i < size_; ++i) {
      T predicted = 0, terms = 0, rounded = std::abs(own(centre_)[i]);
      for_row(matrix, i, [&](Index j, T value) {
        predicted += value * direction_[j];
        terms += std::abs(value * steps_[j]);
        rounded += std::abs(value) * site.length[first_ + j];
      });
      const auto count = static_cast<T>(8 + this->reach().of(i).size());
      const T excess = std::abs(own(gradient_)[i] - predicted) - tolerance * terms -
                       8 * count * machine_epsilon<T> * rounded;
      worst = std::max(worst, excess * std::abs(steps_[i]));
      largest = std::max(largest, terms * std::abs(steps_[i]));
    }
    // Where a row's curvature vanishes, as that of a power does at 0, its difference is all error.
    return worst <= rough * rough * largest;
  }

  /// Whether a few columns of the whole Hessian suggest that its entries can be stored.
  bool may_fit(const ProbeSite<T>& site, ConstRef<T> weights) {
    constexpr Index samples = 8;
    const Index n = centre_.size();
    if (n * n <= thresholds.most_sparse_entries) return true;
    f_.gradient(site.point, weights, centre_);
    moved_ = site.point;
    std::array<Index, samples> counts{};
    for (Index k = 0; Index & count : counts) {
      const Index j = (2 * k++ + 1) * n / (2 * samples);
      moved_[j] += site.inward(j, moved_[j], site.length[j] / 10, T(0.5));
      f_.gradient(moved_, weights, gradient_);
      moved_[j] = site.point[j];
      for (Index i = 0; i < n; ++i) count += differs(centre_[i], gradient_[i]) ? 1 : 0;
    }
    *std::ranges::max_element(counts) = 0;  // one dense column does no harm
    return std::accumulate(counts.begin(), counts.end(), Index{0}) * n <=
           samples * thresholds.most_sparse_entries;
  }

  bool product_agrees(const ProbeSite<T>& site, ConstRef<T> weights) {
    blas::fill(moved_, 0);
    if (!f_.view.hessian_product(site.point, weights, moved_, gradient_)) return false;
    centre(site, weights);
    draw_direction(site);
    respond(site, weights, true);
    const Vector<T> product = blas::copy_of(own(gradient_));
    respond(site, weights, false);
    return blas::distance(product, own(gradient_)) <=
           rough * blas::norm(product) + 100 * machine_epsilon<T> * blas::norm(own(centre_));
  }

  bool search(const ProbeSite<T>& site, const Vector<T>& base, const Vector<T>& weights,
              const ProbeLimits& limits) {
    const Vector<T> distant = f_.distant_point(site, base);
    f_.gradient(base, weights, centre_, only_y_);
    moved_ = base;
    const auto probe = [&](const Table<char>& moved, Table<char>& changed) {
      for (Index k = 0, j = first_; k < size_; ++k, ++j)
        moved_[j] = moved[k] != 0 ? distant[j] : base[j];
      f_.gradient(moved_, weights, gradient_, only_y_);
      for (Index k = 0, j = first_; k < size_; ++k, ++j)
        changed[k] = differs(centre_[j], gradient_[j]) ? 1 : 0;
    };
    Table<char> moved(size_), changed(size_);
    const auto probe_one = [&](Index j) {
      moved[j] = 1;
      probe(moved, changed);
      moved[j] = 0;
      return std::count(changed.begin(), changed.end(), 1);
    };
    // Single columns show a dense matrix far sooner than the search does.
    int full = 0;
    for (int k = 0; k < 4 && size_ > limits.colours; ++k)
      full += probe_one((2 * k + 1) * size_ / 8) > limits.colours ? 1 : 0;
    PatternSearch found(size_, size_);
    if (full > 1 || !found.run(probe, limits)) return false;

    std::vector<std::pair<Index, Index>> in_dense_columns;
    for (Index j = 0; j < size_; ++j) {
      if (found.dense[j] == 0 || probe_one(j) == 0) continue;
      for (Index i = 0; i < size_; ++i) {
        if (changed[i] != 0) in_dense_columns.emplace_back(i, j);
      }
      if (std::ssize(in_dense_columns) > thresholds.most_sparse_entries / 2) return false;
    }
    this->grow([&](const auto& add) {
      const auto add_both = [&](Index i, Index j) {
        add(i, j, T(0));
        if (i != j) add(j, i, T(0));
      };
      for (Index j = 0; j < size_; ++j) {
        for (const int i : found.reach().of(j)) add_both(i, j);
      }
      for (const auto& entry : in_dense_columns) add_both(entry.first, entry.second);
    });
    dense_ = Table<char>(size_);
    flag_dense_outputs(this->reach(), dense_);
    return colouring_.find(this->reach(), dense_, true, size_);
  }

  void measure(const ProbeSite<T>& site, ConstRef<T> weights, bool long_steps) {
    site.steps(first_, long_steps, steps_);
    take_differences(site, weights, false);
    if (site.second_order && !long_steps && !by_products_) take_differences(site, weights, true);
    symmetrise();
  }

  /// With `halved`, they improve those of the whole steps: 2 D(h / 2) - D(h) has no error in h.
  void take_differences(const ProbeSite<T>& site, ConstRef<T> weights, bool halved) {
    blas::fill(direction_, 0);
    for (Index colour = 0; colour < colouring_.count(); ++colour) {
      for (const int j : colouring_.members(colour)) {
        const T u = site.point[first_ + j];
        direction_[j] = halved ? (u + steps_[j] / 2) - u : steps_[j];
      }
      respond(site, weights, by_products_);
      const T* change = own(gradient_).data();
      for (const int j : colouring_.members(colour)) {
        const T inverse = 1 / std::exchange(direction_[j], T(0));
        for_row(matrix, j, [&](Index i, T& value) {
          value = halved ? 2 * change[i] * inverse - value : change[i] * inverse;
        });
      }
    }
  }

  /// Each pair of entries was measured twice, and the longer step has less noise. A dense output
  /// sums over a colour, so only a dense input, which is alone in its own, measures it.
  void symmetrise() {
    std::copy_n(matrix.outerIndexPtr(), size_, cursors_.begin());
    for_entries(matrix, [&](Index j, Index i, T& value) {
      if (i <= j) return;
      T& mirror = matrix.valuePtr()[cursors_[i]++];
      if (dense_[i] != dense_[j]) {
        value = mirror = dense_[j] != 0 ? value : mirror;
      } else {
        const T ratio = steps_[i] / steps_[j];
        value = mirror = mirror + (value - mirror) / (1 + ratio * ratio);
      }
    });
  }

  Probed<T>& f_;
  bool only_y_;
  Index first_, size_;
  SparseEntries<T> entries_;
  Colouring colouring_;
  Table<char> dense_;
  Table<int> cursors_;
  Vector<T> centre_, moved_, gradient_;  // in all the functor's variables
  Vector<T> steps_, direction_;
  Patience patience_;
  Index refused_ = 0;  // the most colours that have proved too few
  bool ready_ = false, declared_ = false, by_products_ = false, measured_ = false;
  bool settled_ = false;  // it is known to be constant
};

BILEVEL_PRECOMPILED(class SparseHessian<double>);

}  // namespace bilevel::detail

#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "bilevel/algebra/kkt_system.hpp"
#include "bilevel/convex/norm_terms.hpp"
#include "bilevel/core/thresholds.hpp"

namespace bilevel::detail {

/// Newton's system for a smooth program plus NormTerms, by conjugate gradients. The program's
/// Hessian H comes from differences of its gradient. The preconditioner is a sparse factor of the
/// terms' exact curvature plus a model of H, which becomes finer once a coarse one proves slow.
template <Real T>
class NormSystem {
 public:
  /// Takes a point, with the gradient there of the program's value plus its rows times their
  /// forces. All three must stay as they are until the last solve. False if no factor fits.
  bool factor(const NormTerms<T>& terms, const NormState<T>& state, const Vector<T>& gradient) {
    look_at(terms, state, gradient);
    return assemble_and_factor();
  }

  /// The same without the factor. Returns H's typical diagonal entry, which may be 0.
  T look_at(const NormTerms<T>& terms, const NormState<T>& state, const Vector<T>& gradient) {
    terms_ = &terms;
    state_ = &state;
    gradient_ = &gradient;
    const Index n = state.y.size();
    if (diagonal_.size() != n) {
      for (Vector<T>* v :
           {&diagonal_, &probe_, &direction_, &product_, &residual_, &scaled_, &image_})
        v->setZero(n);
      probe_diagonal(4);
    } else if (model_ == Model::Diagonal) {
      probe_diagonal(1);
    } else if (n <= thresholds.norm_dense_size ? products_ > (model_ == Model::Dense ? 3 * n : n)
                                               : model_ == Model::Probed || products_ > 300) {
      renew_model();
    }
    return typical_;
  }

  /// out = about K^-1 right, to this share of its largest entry or to `floor`. Unless `careful`, a
  /// factor that seems exact is taken at its word.
  void solve(const Vector<T>& right, Vector<T>& out, T accuracy, T floor, bool careful) {
    residual_ = right;
    precondition(direction_);
    out = direction_;
    converged_ = true;
    if (model_ == Model::Diagonal && whole_ && !careful) return;
    T energy = blas::dot(residual_, direction_);
    for (Index k = 0; k < 200 + right.size() / 4 && energy > 0; ++k) {
      multiply(direction_, product_);
      const T curvature = blas::dot(direction_, product_);
      // Along a flat direction the step goes as far as the factor's floors let it.
      if (!(curvature > 0)) return;
      const T length = energy / curvature;
      if (k == 0) blas::fill(out, 0);
      blas::add(out, length, direction_);
      blas::add(residual_, -length, product_);
      precondition(scaled_);
      if (max_abs(scaled_) * std::max(length, T(1)) <= accuracy * max_abs(out) + floor) return;
      if (k == 3 && model_ == Model::Diagonal) model_ = Model::Rough;
      const T before = std::exchange(energy, blas::dot(residual_, scaled_));
      blas::combine(direction_, scaled_, energy / before, direction_);
    }
    converged_ = !(energy > 0);
  }

  /// False if the last solve ran out of steps.
  [[nodiscard]] bool converged() const { return converged_; }

 private:
  /// H is diagonal; or its rows' lengths stand in for it; or it is held whole.
  enum class Model : std::uint8_t { Diagonal, Rough, Dense, Probed };
  /// A row with more entries gets an unknown of its own, and a group with more only its diagonal.
  static constexpr int long_row = 12, large_group = 40;
  /// This share of H's diagonal is added, so that the differences' errors cannot make a singular H
  /// indefinite.
  static constexpr T damping = std::same_as<T, float> ? T(1e-3) : T(2e-7);

  void hessian_product(const Vector<T>& v, Vector<T>& out) {
    const T reach = std::min(state_->length + max_abs(state_->y), 100 * state_->length);
    const T h = std::pow(machine_epsilon<T>, T(0.45)) * reach / max_abs(v);
    blas::combine(probe_, state_->y, h, v);
    terms_->program().gradient(probe_, terms_->of_rows(terms_->force), out);
    blas::add(out, -1, *gradient_);
    blas::scale(out, 1 / h, out);
    terms_->add_ball_curvature(v, out);
  }

  void multiply(const Vector<T>& v, Vector<T>& out) {
    ++products_;
    hessian_product(v, out);
    if (model_ == Model::Dense) learn(v, out);
    for (Index j = 0; j < v.size(); ++j) out[j] += damping * diagonal_[j] * v[j];
    change_.resize(terms_->u.size());
    NormTerms<T>::multiply(terms_->jacobian, v, change_);
    terms_->turn(*state_, change_, turned_);
    terms_->weigh(turned_);
    terms_->add_transposed(turned_, out);
  }

  /// The BFGS update lets the dense model follow H.
  void learn(const Vector<T>& v, const Vector<T>& image) {
    blas::generate(image_, [&](Index j) { return blas::dot(blas::column(dense_, j), v); });
    const T modelled = blas::dot(v, image_), measured = blas::dot(v, image);
    if (!(std::min(modelled, measured) >
          std::cbrt(machine_epsilon<T>) * typical_ * blas::dot(v, v)))
      return;
    for (Index j = 0; j < v.size(); ++j) {
      blas::blend(blas::column(dense_, j), 1, image[j] / measured, image, -image_[j] / modelled,
                  image_);
    }
  }

  /// Products with random signs give the lengths of H's rows, and are all alike if H is diagonal.
  void probe_diagonal(int probes) {
    T spread = 0;
    for (int k = 0; k < probes; ++k) {
      fill_direction<T>(random_, direction_);
      blas::generate(direction_, [&](Index j) { return std::copysign(T(1), direction_[j]); });
      hessian_product(direction_, product_);
      if (!all_finite(product_)) blas::fill(product_, 0);
      blas::multiply(product_, product_, direction_);
      if (k > 0) spread = std::max(spread, blas::distance(product_, scaled_));
      scaled_.swap(product_);
      blas::generate(diagonal_, [&](Index j) {
        return (k > 0 ? diagonal_[j] : 0) + scaled_[j] * scaled_[j] / static_cast<T>(probes);
      });
    }
    blas::generate(diagonal_, [&](Index j) { return std::sqrt(diagonal_[j]); });
    typical_ = blas::kernel::sum(diagonal_.data(), diagonal_.size()) / T(diagonal_.size());
    if (probes > 1) model_ = spread <= blas::norm(diagonal_) / 100 ? Model::Diagonal : Model::Rough;
    products_ = 0;
  }

  void renew_model() {
    const Index n = diagonal_.size();
    products_ = 0;
    if (n > thresholds.norm_dense_size) {
      const ConvexProgram<T>& program = terms_->program();
      if (!asked_)
        offered_ = program.sparsity(state_->y, std::min(n / 10, thresholds.most_colours), {}) ==
                   Sparsity::Given;
      asked_ = true;
      sparse_ =
          offered_ ? program.sparse_hessian(state_->y, terms_->of_rows(terms_->force)) : nullptr;
      if (sparse_ == nullptr) return probe_diagonal(8);
      model_ = Model::Probed;
      return;
    }
    model_ = Model::Dense;
    dense_.resize(n, n);
    for (Index j = 0; j < n; ++j) {
      blas::fill(direction_, 0);
      direction_[j] = 1;
      hessian_product(direction_, product_);
      if (!all_finite(product_)) blas::fill(product_, 0);
      blas::copy(blas::column(dense_, j), product_);
      for (Index i = 0; i < j; ++i) dense_(i, j) = dense_(j, i) = (dense_(i, j) + dense_(j, i)) / 2;
      diagonal_[j] = std::abs(dense_(j, j));
    }
  }

  bool assemble_and_factor() {
    const SparseRows<T>& c = terms_->jacobian;
    const Index n = diagonal_.size();
    const int* ends = c.outerIndexPtr();
    Index size = n;
    for (Index i = 0; i < c.rows(); ++i) size += ends[i + 1] - ends[i] > long_row ? 1 : 0;
    kkt_.resize(size);
    kkt_.begin();
    for (Index j = 0; j < n; ++j) {
      if (model_ == Model::Dense) {
        for (Index i = j; i < n; ++i) kkt_.add(i, j, dense_(i, j));
      } else if (model_ == Model::Probed) {
        for_row(*sparse_, j, [&](Index i, T value) { i >= j ? kkt_.add(i, j, value) : void(); });
      } else {
        kkt_.add(j, j, diagonal_[j]);
      }
      kkt_.add(j, j, damping * diagonal_[j]);
    }
    const T natural = std::max(typical_, state_->price / state_->length / T(1e6));
    blas::fill(kkt_.natural, natural);
    whole_ = true;
    Index extra = n;
    for (Index k = 0; k < terms_->count(); ++k) add_term(k, natural, extra);
    pivots_.assign(static_cast<std::size_t>(size), Pivot::Firm);
    shift_.setZero(size);
    if (!kkt_.is_finite() || !kkt_.analyse(pivots_, {2'000'000'000, 1e14})) return false;
    kkt_.factor(shift_);
    return true;
  }

  void add_term(Index k, T natural, Index& extra) {
    const NormTerms<T>& terms = *terms_;
    const int* ends = terms.jacobian.outerIndexPtr();
    const int* column = terms.jacobian.innerIndexPtr();
    const T* value = terms.jacobian.valuePtr();
    const Index from = terms.first(k), to = terms.first(k + 1);
    const T stiffness = terms.weight[k] / terms.t[k], half = T(0.5) / terms.t[k];
    const auto block = [&](Index a, Index b) {
      const T bend = half * (state_->dual[a] * terms.u[b] + state_->dual[b] * terms.u[a]);
      return stiffness * ((a == b ? 1 : 0) - bend);
    };
    bool whole = to == from + 1 || ends[to] - ends[from] <= large_group;
    for (Index a = from; a < to && to > from + 1; ++a) whole &= ends[a + 1] - ends[a] <= long_row;
    whole_ &= whole;
    for (Index a = from; a < to; ++a) {
      const T own = whole ? std::max(block(a, a), T(0)) : stiffness;
      if (ends[a + 1] - ends[a] > long_row) {
        const T least = machine_epsilon<T> * natural / (state_->size[k] * state_->size[k]);
        kkt_.natural[extra] = kkt_.diagonal[extra] = -1 / std::max(own, least);
        for (int e = ends[a]; e < ends[a + 1]; ++e) kkt_.add(extra, column[e], value[e]);
        ++extra;
        continue;
      }
      for (Index b = a; b < (whole ? to : a + 1); ++b) {
        const T entry = a == b ? own : block(a, b);
        for (int e = ends[a]; e < ends[a + 1]; ++e) {
          for (int f = a == b ? e : ends[b]; f < ends[b + 1]; ++f) {
            const T twice = e != f && column[e] == column[f] ? 2 : 1;
            kkt_.add(column[e], column[f], twice * entry * value[e] * value[f]);
          }
        }
      }
    }
  }

  void precondition(Vector<T>& out) {
    if (kkt_.diagonal.size() == residual_.size()) return kkt_.solve_roughly(residual_, out);
    padded_.setZero(kkt_.diagonal.size());
    blas::copy(blas::head(padded_, residual_.size()), residual_);
    kkt_.solve_roughly(padded_, padded_);
    blas::copy(out, blas::head(padded_, residual_.size()));
  }

  const NormTerms<T>* terms_ = nullptr;
  const NormState<T>* state_ = nullptr;
  const Vector<T>* gradient_ = nullptr;
  Model model_ = Model::Rough;
  Vector<T> diagonal_;
  Matrix<T> dense_;
  const SparseRows<T>* sparse_ = nullptr;
  T typical_ = 0;
  Index products_ = 0;  // since the model was made
  KktSystem<T> kkt_;
  std::vector<Pivot> pivots_;
  Vector<T> probe_, direction_, product_, residual_, scaled_, image_;
  Vector<T> change_, turned_, shift_, padded_;
  Random random_{13};
  bool whole_ = true;  // the factor has all of the terms' curvature
  bool converged_ = true, asked_ = false, offered_ = false;
};

BILEVEL_PRECOMPILED(class NormSystem<double>);

}  // namespace bilevel::detail

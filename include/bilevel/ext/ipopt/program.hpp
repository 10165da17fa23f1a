#pragma once

#include <IpTNLP.hpp>
#include <algorithm>
#include <cmath>
#include <exception>
#include <vector>

#include "bilevel/convex/solver.hpp"

namespace bilevel::detail {

/// A ConvexProgram as Ipopt's nonlinear program, divided by its scales. The set's rows follow the
/// program's, and each finite end of a multiplier's interval becomes a slack variable at that
/// price.
class IpoptProgram final : public Ipopt::TNLP {
  using Int = Ipopt::Index;
  using Array = Eigen::Map<Vector<double>>;
  using ConstArray = Eigen::Map<const Vector<double>>;

 public:
  IpoptProgram(const ConvexProgram<double>& program, const SetDescription<double>& set,
               const ProgramScales<double>& scales, const ConvexRequest<double>& request,
               ConvexSolution<double>& solution)
      : program_(program),
        set_(set),
        scales_(scales),
        request_(request),
        solution_(solution),
        size_(program.size()),
        own_rows_(program.rows()),
        rows_(own_rows_ + static_cast<Index>(set.rows.size())),
        least_(own_rows_),
        most_(own_rows_),
        values_(own_rows_),
        weights_(own_rows_),
        columns_(size_, rows_),
        probe_(size_),
        base_(size_) {
    program.multiplier_bounds(least_, most_);
    for (Index i = 0; i < own_rows_; ++i) {
      if (most_[i] > 0 && std::isfinite(most_[i])) slacks_.push_back({i, -1, most_[i] / unit(i)});
      if (least_[i] < 0 && std::isfinite(least_[i]))
        slacks_.push_back({i, 1, -least_[i] / unit(i)});
    }
  }

  /// The exception that a functor threw, which Ipopt would swallow.
  [[nodiscard]] std::exception_ptr thrown() const { return thrown_; }
  [[nodiscard]] bool met_residual() const { return met_residual_; }

  bool get_nlp_info(Int& variables, Int& rows, Int& jacobian_entries, Int& hessian_entries,
                    IndexStyleEnum& style) override {
    variables = static_cast<Int>(size_ + slack_count());
    rows = static_cast<Int>(rows_);
    jacobian_entries = static_cast<Int>(size_ * rows_ + slack_count());
    hessian_entries = static_cast<Int>(size_ * (size_ + 1) / 2);
    style = C_STYLE;
    return true;
  }

  bool get_bounds_info(Int variables, double* lower, double* upper, Int /*rows*/, double* row_lower,
                       double* row_upper) override {
    Array(lower, variables) << set_.lower, Vector<double>::Zero(slack_count());
    Array(upper, variables) << set_.upper,
        Vector<double>::Constant(slack_count(), infinity<double>);
    for (Index i = 0; i < rows_; ++i) {
      const bool own = i < own_rows_;
      const bool floor = own ? least_[i] < 0 : set_row(i).kind == SetRow<double>::Kind::Equality;
      row_lower[i] = floor ? 0 : -infinity<double>;
      row_upper[i] = !own || most_[i] > 0 ? 0 : infinity<double>;
    }
    return true;
  }

  bool get_starting_point(Int variables, bool /*wants_point*/, double* point, bool /*wants_bounds*/,
                          double* /*lower*/, double* /*upper*/, Int /*rows*/, bool /*wants_rows*/,
                          double* /*multipliers*/) override {
    Array(point, variables) << solution_.point, Vector<double>::Zero(slack_count());
    return true;
  }

  bool eval_f(Int /*variables*/, const double* point, bool /*fresh*/, double& value) override {
    return guarded([&] {
      value = program_.evaluate(ConstArray(point, size_), values_) / scales_.objective;
      for (Index k = 0; k < slack_count(); ++k) value += slack(k).price * point[size_ + k];
      return std::isfinite(value);
    });
  }

  bool eval_grad_f(Int /*variables*/, const double* point, bool /*fresh*/, double* out) override {
    return guarded([&] {
      Array gradient(out, size_);
      weights_.setZero();
      program_.gradient(ConstArray(point, size_), weights_, gradient);
      gradient /= scales_.objective;
      for (Index k = 0; k < slack_count(); ++k) out[size_ + k] = slack(k).price;
      return all_finite(gradient);
    });
  }

  bool eval_g(Int /*variables*/, const double* point, bool /*fresh*/, Int /*rows*/,
              double* out) override {
    return guarded([&] {
      const ConstArray u(point, size_);
      program_.evaluate(u, values_);
      Array(out, own_rows_) = values_.cwiseQuotient(scales_.rows);
      for (Index i = own_rows_; i < rows_; ++i) out[i] = set_row(i).value(u);
      for (Index k = 0; k < slack_count(); ++k)
        out[slack(k).row] += slack(k).sign * point[size_ + k];
      return all_finite(Array(out, rows_));
    });
  }

  bool eval_jac_g(Int /*variables*/, const double* point, bool /*fresh*/, Int /*rows*/, Int entries,
                  Int* row, Int* column, double* out) override {
    const Index dense = size_ * rows_;
    if (out == nullptr) {
      for (Index k = 0; k < entries; ++k) {
        row[k] = static_cast<Int>(k < dense ? k / size_ : slack(k - dense).row);
        column[k] = static_cast<Int>(k < dense ? k % size_ : size_ + k - dense);
      }
      return true;
    }
    return guarded([&] {
      const ConstArray u(point, size_);
      columns_.setZero();
      program_.row_gradients(u, weights_, columns_.leftCols(own_rows_));
      for (Index i = 0; i < own_rows_; ++i) columns_.col(i) /= scales_.rows[i];
      for (Index i = own_rows_; i < rows_; ++i) set_row(i).add_gradient(u, 1, columns_.col(i));
      std::copy_n(columns_.data(), dense, out);
      for (Index k = 0; k < slack_count(); ++k) out[dense + k] = slack(k).sign;
      return all_finite(columns_);
    });
  }

  /// The lower triangle of the Lagrangian's Hessian, from differences of its gradient.
  bool eval_h(Int /*variables*/, const double* point, bool /*fresh*/, double factor, Int /*rows*/,
              const double* multipliers, bool /*fresh_multipliers*/, Int entries, Int* row,
              Int* column, double* out) override {
    if (out == nullptr) {
      for (Int j = 0; j < size_; ++j) {
        for (Int i = j; i < size_; ++i) {
          *row++ = i;
          *column++ = j;
        }
      }
      return true;
    }
    return guarded([&] {
      probe_ = ConstArray(point, size_);
      base_ = lagrangian_gradient(factor, multipliers);
      for (Index j = 0, first = 0; j < size_; first += size_ - j, ++j) {
        const double length = 1e-7 * (1 + std::abs(point[j]));
        const double step = point[j] + length <= set_.upper[j] ? length : -length;
        probe_[j] += step;
        Array(out + first, size_ - j) =
            (lagrangian_gradient(factor, multipliers) - base_).tail(size_ - j) / step;
        probe_[j] = point[j];
      }
      return all_finite(Array(out, entries));
    });
  }

  bool intermediate_callback(Ipopt::AlgorithmMode mode, Int iteration, double /*value*/,
                             double violation, double stationarity, double barrier, double /*step*/,
                             double /*shift*/, double /*dual_step*/, double /*primal_step*/,
                             Int /*trials*/, const Ipopt::IpoptData* /*data*/,
                             Ipopt::IpoptCalculatedQuantities* /*quantities*/) override {
    solution_.iterations = iteration;
    // The barrier bounds the error in the value, which is the square of that in the slope.
    const double error = std::max({stationarity, violation, std::sqrt(barrier)});
    solution_.residual = error * scales_.objective;
    met_residual_ = mode == Ipopt::RegularMode && solution_.residual <= request_.residual;
    return !met_residual_ && !thrown_ && !request_.deadline.passed();
  }

  void finalize_solution(Ipopt::SolverReturn /*status*/, Int /*variables*/, const double* point,
                         const double* /*lower*/, const double* /*upper*/, Int /*rows*/,
                         const double* /*values*/, const double* multipliers, double /*value*/,
                         const Ipopt::IpoptData* /*data*/,
                         Ipopt::IpoptCalculatedQuantities* /*quantities*/) override {
    if (point == nullptr || (multipliers == nullptr && rows_ > 0)) return;
    solution_.point = ConstArray(point, size_);
    for (Index i = 0; i < own_rows_; ++i) {
      solution_.multipliers[i] = std::clamp(multipliers[i] * unit(i), least_[i], most_[i]);
    }
  }

 private:
  struct Slack {
    Index row;
    double sign, price;
  };

  [[nodiscard]] Index slack_count() const { return static_cast<Index>(slacks_.size()); }
  [[nodiscard]] const Slack& slack(Index k) const { return slacks_[static_cast<std::size_t>(k)]; }
  [[nodiscard]] const SetRow<double>& set_row(Index i) const {
    return set_.rows[static_cast<std::size_t>(i - own_rows_)];
  }
  /// Of row i's multiplier.
  [[nodiscard]] double unit(Index i) const { return scales_.objective / scales_.rows[i]; }

  const Vector<double>& lagrangian_gradient(double factor, const double* multipliers) {
    gradient_.resize(size_);
    part_.resize(size_);
    weights_.setZero();
    program_.gradient(probe_, weights_, part_);
    weights_ = ConstArray(multipliers, own_rows_).cwiseQuotient(scales_.rows);
    program_.rows_gradient(probe_, weights_, gradient_);
    gradient_ += (factor / scales_.objective) * part_;
    for (Index i = own_rows_; i < rows_; ++i)
      set_row(i).add_gradient(probe_, multipliers[i], gradient_);
    return gradient_;
  }

  template <class Evaluate>
  bool guarded(const Evaluate& evaluate) {
    try {
      return !thrown_ && evaluate();
    } catch (...) {
      thrown_ = std::current_exception();
      return false;
    }
  }

  const ConvexProgram<double>& program_;
  const SetDescription<double>& set_;
  const ProgramScales<double>& scales_;
  const ConvexRequest<double>& request_;
  ConvexSolution<double>& solution_;
  Index size_, own_rows_, rows_;
  Vector<double> least_, most_, values_, weights_;
  Matrix<double> columns_;
  Vector<double> probe_, base_, gradient_, part_;
  std::vector<Slack> slacks_;
  std::exception_ptr thrown_;
  bool met_residual_ = false;
};

}  // namespace bilevel::detail

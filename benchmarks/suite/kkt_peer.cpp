#include "benchmarks/suite/kkt_peer.hpp"

#include <IpIpoptApplication.hpp>
#include <IpTNLP.hpp>
#include <algorithm>
#include <ctime>
#include <stdexcept>
#include <vector>

#include "benchmarks/suite/kkt_system.hpp"
#include "bilevel/core/random.hpp"

namespace suite {
namespace {

/// Variables: v = (x, y), the multipliers z of (g, h), and the slacks s of g.
/// Rows: g + s = 0, h = 0, G <= 0, grad_y L = 0, and z_i s_i <= t for the rows of g.
class ScholtesProgram final : public Ipopt::TNLP {
  using Int = Ipopt::Index;

 public:
  explicit ScholtesProgram(const Instance& instance)
      : system_(instance),
        quadratic_(instance.quadratic),
        ny_(instance.y0.size()),
        nv_(instance.x0.size() + ny_),
        ng_(instance.problem.inequality_count()),
        nz_(instance.problem.lower_row_count()),
        nr_(nz_ + instance.problem.upper_row_count()),
        point_(nv_ + nz_ + ng_),
        duals_(nr_ + ny_ + ng_),
        rows_jacobian_(nr_, nv_),
        stationarity_jacobian_(ny_, nv_),
        hessian_(nv_, nv_),
        mixed_hessian_(nr_, nv_) {
    find_entries();
  }

  void start_at(In x, In y) {
    point_ << x, y, Vector::Ones(nz_), Vector::Zero(ng_);
    Vector rows(nr_);
    system_.rows(v(), rows);
    point_.tail(ng_) = (-rows.head(ng_)).cwiseMax(0.0);
  }
  void relax_to(double t) { t_ = t; }
  [[nodiscard]] Eigen::Ref<const Vector> v() const { return point_.head(nv_); }
  [[nodiscard]] double complementarity() const { return z().head(ng_).dot(point_.tail(ng_)); }

  bool get_nlp_info(Int& n, Int& m, Int& jacobian_size, Int& hessian_size,
                    IndexStyleEnum& style) override {
    n = static_cast<Int>(point_.size());
    m = static_cast<Int>(duals_.size());
    jacobian_size = static_cast<Int>(jacobian_entries_.size());
    hessian_size = static_cast<Int>(hessian_entries_.size());
    style = C_STYLE;
    return true;
  }

  bool get_bounds_info(Int n, double* lower, double* upper, Int m, double* row_lower,
                       double* row_upper) override {
    constexpr double kNone = 1e20;
    Vector::Map(lower, n) << Vector::Constant(nv_, -kNone), Vector::Zero(ng_),
        Vector::Constant(nz_ - ng_, -kNone), Vector::Zero(ng_);
    Vector::Map(upper, n).setConstant(kNone);
    Vector::Map(row_lower, m) << Vector::Zero(nz_), Vector::Constant(nr_ - nz_, -kNone),
        Vector::Zero(ny_), Vector::Constant(ng_, -kNone);
    Vector::Map(row_upper, m) << Vector::Zero(nr_ + ny_), Vector::Constant(ng_, t_);
    return true;
  }

  bool get_starting_point(Int n, bool /*primal*/, double* point, bool warm, double* lower_duals,
                          double* upper_duals, Int m, bool /*dual*/, double* duals) override {
    Vector::Map(point, n) = point_;
    if (warm) {
      Vector::Map(lower_duals, n) = bound_duals_;
      Vector::Map(upper_duals, n).setZero();
      Vector::Map(duals, m) = duals_;
    }
    return true;
  }

  bool eval_f(Int /*n*/, const double* point, bool /*moved*/, double& value) override {
    value = system_.upper_value(Vector::Map(point, nv_));
    return true;
  }

  bool eval_grad_f(Int n, const double* point, bool /*moved*/, double* gradient) override {
    system_.upper_gradient(Vector::Map(point, nv_), Vector::Map(gradient, n).setZero().head(nv_));
    return true;
  }

  bool eval_g(Int n, const double* point, bool /*moved*/, Int m, double* out) override {
    point_ = Vector::Map(point, n);
    auto values = Vector::Map(out, m);
    system_.rows(v(), values.head(nr_));
    values.head(ng_) += point_.tail(ng_);
    values.segment(nr_, ny_) = system_.lagrangian_gradient(v(), z()).tail(ny_);
    values.tail(ng_) = z().head(ng_).cwiseProduct(point_.tail(ng_));
    return true;
  }

  bool eval_jac_g(Int n, const double* point, bool /*moved*/, Int /*m*/, Int /*size*/, Int* rows,
                  Int* columns, double* values) override {
    if (values != nullptr) {
      point_ = Vector::Map(point, n);
      if (!quadratic_) update_jacobians();
    }
    return write(jacobian_entries_, rows, columns, values);
  }

  bool eval_h(Int n, const double* point, bool /*moved*/, double weight, Int m, const double* duals,
              bool /*new_duals*/, Int /*size*/, Int* rows, Int* columns, double* values) override {
    if (values == nullptr) return write(hessian_entries_, rows, columns, values);
    point_ = Vector::Map(point, n);
    duals_ = Vector::Map(duals, m);
    if (!quadratic_) update_hessians(weight);
    const bool finite = write(hessian_entries_, rows, columns, values);
    // Of a quadratic problem, only F and the complementarity rows have second derivatives.
    if (quadratic_) Vector::Map(values, std::ssize(hessian_entries_) - ng_) *= weight;
    return finite;
  }

  void finalize_solution(Ipopt::SolverReturn /*status*/, Int n, const double* point,
                         const double* lower_duals, const double* /*upper_duals*/, Int m,
                         const double* /*rows*/, const double* duals, double /*value*/,
                         const Ipopt::IpoptData* /*data*/,
                         Ipopt::IpoptCalculatedQuantities* /*quantities*/) override {
    point_ = Vector::Map(point, n);
    bound_duals_ = Vector::Map(lower_duals, n);
    duals_ = Vector::Map(duals, m);
  }

 private:
  /// A nonzero of a sparse matrix, and the member in which its value is kept.
  struct Entry {
    Index row, column;
    const double* value;
  };

  static bool write(const std::vector<Entry>& entries, Int* rows, Int* columns, double* values) {
    for (std::size_t k = 0; k < entries.size(); ++k) {
      if (values == nullptr) {
        rows[k] = static_cast<Int>(entries[k].row);
        columns[k] = static_cast<Int>(entries[k].column);
      } else {
        values[k] = *entries[k].value;
      }
    }
    return values == nullptr || Vector::Map(values, std::ssize(entries)).allFinite();
  }

  [[nodiscard]] Eigen::Ref<const Vector> z() const { return point_.segment(nv_, nz_); }

  void update_jacobians() {
    system_.rows_jacobian(v(), rows_jacobian_);
    system_.stationarity_jacobian(v(), z(), stationarity_jacobian_);
  }
  void update_hessians(double weight) {
    system_.hessian(v(), z(), weight, duals_.head(nr_), duals_.segment(nr_, ny_), hessian_,
                    mixed_hessian_);
  }

  /// The sparsity pattern is that of the derivatives at a generic point.
  void find_entries() {
    bilevel::Random random;
    point_ = random.uniform_vector(point_.size(), 0.5, 1.5);
    duals_ = random.uniform_vector(duals_.size(), 0.5, 1.5);
    update_jacobians();
    update_hessians(1);
    const double noise = quadratic_ ? 1e-11 : 1e-6;
    const auto add = [&](std::vector<Entry>& entries, Index row, Index column,
                         const double& value) {
      if (std::abs(value) > noise) entries.push_back({row, column, &value});
    };
    for (Index j = 0; j < nv_; ++j) {
      for (Index i = 0; i < nr_; ++i) add(jacobian_entries_, i, j, rows_jacobian_(i, j));
      for (Index i = 0; i < ny_; ++i) {
        add(jacobian_entries_, nr_ + i, j, stationarity_jacobian_(i, j));
      }
      for (Index i = j; i < nv_; ++i) add(hessian_entries_, i, j, hessian_(i, j));
      for (Index i = 0; i < nz_; ++i) add(hessian_entries_, nv_ + i, j, mixed_hessian_(i, j));
    }
    for (Index j = 0; j < ny_; ++j) {
      for (Index i = 0; i < nz_; ++i) {
        add(jacobian_entries_, nr_ + j, nv_ + i, rows_jacobian_(i, nv_ - ny_ + j));
      }
    }
    static constexpr double kOne = 1;
    for (Index i = 0; i < ng_; ++i) {
      const Index multiplier = nv_ + i, slack = nv_ + nz_ + i, row = nr_ + ny_ + i;
      add(jacobian_entries_, i, slack, kOne);
      add(jacobian_entries_, row, multiplier, point_[slack]);
      add(jacobian_entries_, row, slack, point_[multiplier]);
      add(hessian_entries_, slack, multiplier, duals_[row]);
    }
  }

  KktSystem system_;
  bool quadratic_;
  Index ny_, nv_, ng_, nz_, nr_;
  double t_ = 1;
  Vector point_, duals_, bound_duals_;
  Matrix rows_jacobian_, stationarity_jacobian_, hessian_, mixed_hessian_;
  std::vector<Entry> jacobian_entries_, hessian_entries_;
};

}  // namespace

struct KktPeer::State {
  Ipopt::SmartPtr<Ipopt::IpoptApplication> ipopt;
  Ipopt::SmartPtr<ScholtesProgram> program;
};

KktPeer::KktPeer(const Instance& instance, Barrier barrier)
    : state_(new State{IpoptApplicationFactory(), new ScholtesProgram(instance)}) {
  const auto options = state_->ipopt->Options();
  options->SetIntegerValue("print_level", 0);
  options->SetStringValue("sb", "yes");
  options->SetIntegerValue("max_iter", 500);
  options->SetStringValue("mu_strategy", barrier == Barrier::Adaptive ? "adaptive" : "monotone");
  for (const char* push :
       {"warm_start_bound_push", "warm_start_slack_bound_push", "warm_start_mult_bound_push"}) {
    options->SetNumericValue(push, 1e-9);
  }
  if (state_->ipopt->Initialize("") != Ipopt::Solve_Succeeded) {
    throw std::runtime_error("Ipopt failed to initialise");
  }
}

KktPeer::~KktPeer() = default;

Answer KktPeer::solve(In x0, In y0, double time_limit) {
  const std::clock_t start = std::clock();
  const auto options = state_->ipopt->Options();
  ScholtesProgram& program = *state_->program;
  program.start_at(x0, y0);
  const auto answer = [&](bool converged) {
    return Answer{converged, program.v().head(x0.size()), program.v().tail(y0.size())};
  };
  Answer close;  // From t = 1e-6 on, a stage that converges stands even if the next one fails.
  bool warm = false;
  for (const double t : {1.0, 1e-2, 1e-4, 1e-6, 1e-8}) {
    const double left = time_limit - static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    if (left <= 0) break;
    options->SetNumericValue("max_cpu_time", left);
    options->SetStringValue("warm_start_init_point", warm ? "yes" : "no");
    options->SetNumericValue("mu_init", warm ? t / 10 : 0.1);
    // An early stage only guides the next one, so it need not be solved closely.
    options->SetNumericValue("tol", std::max(1e-8, t / 10));
    program.relax_to(t);
    const auto status = state_->ipopt->OptimizeTNLP(&program);
    warm = status == Ipopt::Solve_Succeeded || status == Ipopt::Solved_To_Acceptable_Level;
    if (warm && program.complementarity() < 1e-7) return answer(true);
    if (warm && t <= 1e-6) close = answer(true);
  }
  return close.converged ? close : answer(false);
}

}  // namespace suite

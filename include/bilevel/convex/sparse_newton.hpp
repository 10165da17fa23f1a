#pragma once

#include <algorithm>
#include <cmath>

#include "bilevel/convex/face_newton.hpp"
#include "bilevel/convex/interior_point.hpp"
#include "bilevel/convex/refinement.hpp"
#include "bilevel/core/precompiled.hpp"

namespace bilevel {

/// The back end for large smooth programs, LPs among them, whose set has a description: a proximal
/// interior-point method on a sparse factor. Active-set steps come first from a warm start, and
/// last to land on the solution's face. It keeps its analysis and its factor from one solve to the
/// next.
///
/// It returns Failed, with the point as it was, for a program that is not convex or has no factor
/// within the limit.
template <Real T = double>
class SparseNewton {
 public:
  /// A factor may take this many bytes.
  explicit SparseNewton(double memory_limit = sizeof(T) * double{thresholds.factor_entries}) {
    detail::require_positive("memory_limit", memory_limit);
    view_.most_entries = static_cast<Index>(std::min(memory_limit / sizeof(T), 1.5e9));
  }

  void solve(const ConvexProgram<T>& program, const ConvexRequest<T>& request,
             ConvexSolution<T>& solution);

  /// Whether the program's derivatives are known, or probing finds them with this many gradients
  /// for each. Its factor may still be too large.
  bool applies(const ConvexProgram<T>& program, Vector<T>& u, Index colours,
               const Deadline& deadline) {
    program.project(u);
    return view_.bind(program, u, {colours, deadline});
  }

  /// From now on it refuses a factor that is dear beside this many gradients.
  void compete_with(Index gradients) { view_.rival_work = static_cast<double>(gradients); }

  /// Goes on from the last solve, of a program that still exists, until Newton's step is within the
  /// error `tolerance`.
  detail::Refinement<T> refine(T tolerance, const Deadline& deadline, ConvexSolution<T>& solution);

  /// After Infeasible, weights w for the rows with w . c > 0 all over the set. After Unbounded, a
  /// direction along which the objective falls within the constraints. Its largest entry is 1.
  [[nodiscard]] const Vector<T>& witness() const { return witness_; }
  /// The entries of the last factor. For one that was refused, a count that it would exceed.
  [[nodiscard]] Index factor_entries() const { return view_.system.factor_size().entries; }
  [[nodiscard]] bool refused_factor() const { return view_.system.is_refused(); }
  [[nodiscard]] Index factorisations() const { return view_.system.factorisations; }

 private:
  using Point = detail::SaddlePoint<T>;

  [[nodiscard]] bool is_solution(const Point& at) const {
    const T length = view_.length_at(at);
    const T goal = std::max({request_.tolerance, early_stop_, 16 * machine_epsilon<T>});
    return at.stationarity <= goal &&
           at.row_error <= std::max(goal, 64 * machine_epsilon<T> * length);
  }
  [[nodiscard]] bool is_over() const { return iterations_ >= most_ || request_.deadline.passed(); }

  /// Active-set steps from a point, for as long as they close in. True if they end at a solution
  /// with a step within `distance`, which is then the best point.
  bool land(const Point& from, T distance, bool keeps_rows = false) {
    face_.start(view_, from, keeps_rows);
    Index changes = view_.size();
    T error = from.error();
    for (int slips = 0; slips < 2 && !is_over();) {
      ++iterations_;
      if (!face_.advance(view_)) return false;
      const Point& now = face_.point;
      const bool solved = is_solution(now);
      if (solved && face_.distance > distance && face_.holds_to_rounding(view_)) face_.distance = 0;
      if (solved && face_.distance <= distance &&
          (face_.changes == 0 || now.error() <= from.error())) {
        best_ = now;
        distance_ = face_.distance;
        return true;
      }
      // A face that leaves the objective a ray gives a step as long as the floors allow.
      if (face_.changes > 0 &&
          (face_.distance > 1000 || now.error() > 100 * std::max(from.error(), request_.tolerance)))
        return false;
      const bool closer = face_.changes > 0 ? 3 * face_.changes <= 2 * changes
                                            : now.error() < error / 2 || changes > 0;
      slips += closer ? 0 : 1;
      if (face_.changes > 0 || now.error() < error) changes = face_.changes;
      error = now.error();
    }
    return false;
  }

  /// Secants within the set miss a row's part in the fixed variables.
  void measure_scales(const ConvexProgram<T>& program, const Vector<T>& u) {
    own_scales_ = estimate_scales(program, u);
    const SparseRows<T>* jacobian = view_.derivatives.jacobian(u);
    if (jacobian == nullptr) return;
    detail::for_entries(*jacobian, [&](Index i, Index /*j*/, T value) {
      own_scales_.rows[i] = std::max(own_scales_.rows[i], std::abs(value));
    });
  }

  void keep_witness(ConstRef<T> direction) {
    witness_.resize(direction.size());
    blas::scale(witness_, 1 / detail::positive_or_one(detail::max_abs(direction)), direction);
  }

  /// The multipliers of a program with no feasible point run off along a witness.
  bool is_infeasible() {
    for (const Vector<T>* weights : {&path_.step, &at_.v}) {
      weights_ = *weights;
      if (!view_.refutes_feasibility(at_, weights_, request_.tolerance)) continue;
      keep_witness(view_.multipliers(weights_));
      return true;
    }
    return false;
  }

  /// Follows the central path from the best point, and from further inside if the steps stay short.
  ConvexStatus follow_path(T level, T distance) {
    const T remote = request_.divergence * (1 + detail::max_abs(view_.primal(best_.v)));
    for (;; level = std::min(std::max(level * 1000, T(1e-4)), T(1e4))) {
      at_ = best_;
      if (!path_.start(view_, at_, level)) return ConvexStatus::Failed;
      T landing = std::sqrt(machine_epsilon<T>);
      T least = infinity<T>;
      for (int short_steps = 0, idle = 0; short_steps < (level < 1 ? 3 : 12);) {
        if (is_over()) return ConvexStatus::Inaccurate;
        ++iterations_;
        const T before = at_.row_error;
        if (!path_.advance(view_, at_)) return ConvexStatus::Failed;
        const T size = detail::max_abs(view_.primal(at_.v));
        if (at_.row_error > before / 2 && at_.row_error > request_.tolerance && is_infeasible())
          return ConvexStatus::Infeasible;
        if (size > remote && at_.row_error < size * std::sqrt(machine_epsilon<T>)) {
          best_ = at_;
          keep_witness(view_.primal(path_.step));
          return ConvexStatus::Unbounded;
        }
        if (at_.error() < best_.error()) best_ = at_;
        const bool solved = is_solution(at_);
        if (solved && (!has_walls_ || early_stop_ > request_.tolerance))
          return ConvexStatus::Solved;
        if (has_walls_ && (solved || path_.level() <= landing)) {
          if (land(at_, distance)) return ConvexStatus::Solved;
          landing = path_.level() / 100;
          if (solved && (std::isinf(distance) || settles(distance))) return ConvexStatus::Solved;
        }
        const bool at_rounding = path_.level() < std::sqrt(machine_epsilon<T>);
        idle = at_rounding && !(path_.level() < least / 2) ? idle + 1 : 0;
        least = std::min(least, path_.level());
        if (idle > 2 || (path_.share == 0 && (at_rounding || !has_walls_)))
          return ConvexStatus::Inaccurate;
        short_steps = path_.share < T(0.1) && has_walls_ ? short_steps + 1 : 0;
      }
      if (level >= T(1e4)) return ConvexStatus::Inaccurate;
    }
  }

  /// On a face too degenerate for active-set steps, the path's own steps tell the distance.
  bool settles(T distance) {
    T longest = 0;
    for (Index j = 0; j < view_.variables(); ++j)
      longest = std::max(longest, std::abs(path_.step[j]) / detail::local_length(at_.v[j]));
    if (longest > distance && path_.level() > 64 * machine_epsilon<T>) return false;
    best_ = at_;
    distance_ = longest < distance ? longest : 0;  // or else the conditions hold to rounding
    return true;
  }

  [[nodiscard]] T warm_level() const {
    const T error = std::min(best_.error() / view_.length_at(best_), T(1));
    return std::max(error * std::sqrt(error), machine_epsilon<T> * 1000);
  }

  void write(ConvexSolution<T>& solution) const {
    blas::copy(solution.point, view_.primal(best_.v));
    solution.multipliers.resize(view_.multipliers(best_.v).size());
    blas::copy(solution.multipliers, view_.multipliers(best_.v));
    solution.value = best_.value;
    solution.residual = best_.stationarity * scale_;
    solution.iterations = iterations_;
  }

  detail::SaddleView<T> view_;
  detail::InteriorPoint<T> path_;
  detail::FaceNewton<T> face_;
  Point best_, at_;
  ProgramScales<T> own_scales_;
  ConvexRequest<T> request_;
  Vector<T> witness_, weights_;
  T scale_ = 1, early_stop_ = 0;
  T distance_ = infinity<T>;  // of the step that gave the best point
  Index iterations_ = 0, most_ = 0;
  bool has_walls_ = false;
};

template <Real T>
void SparseNewton<T>::solve(const ConvexProgram<T>& program, const ConvexRequest<T>& request,
                            ConvexSolution<T>& solution) {
  solution.iterations = iterations_ = 0;
  if (!applies(program, solution.point, thresholds.most_colours, request.deadline)) {
    solution.status = request.deadline.passed() ? ConvexStatus::Inaccurate : ConvexStatus::Failed;
    return;
  }
  if (request.scales == nullptr) measure_scales(program, solution.point);
  const ProgramScales<T>& scales = request.scales == nullptr ? own_scales_ : *request.scales;
  view_.set_scales(scales);
  request_ = request;
  most_ = request.max_iterations > 0 ? request.max_iterations : 300;
  scale_ = scales.objective;
  early_stop_ = request.residual / scale_;
  distance_ = infinity<T>;

  const bool warm =
      solution.multipliers.size() == program.rows() && detail::all_finite(solution.multipliers);
  best_.v.setZero(view_.size());
  blas::copy(view_.primal(best_.v), solution.point);
  if (warm) blas::copy(view_.multipliers(best_.v), solution.multipliers);
  view_.clamp(best_.v);
  if (!view_.evaluate(best_)) {
    solution.status = ConvexStatus::NotFinite;
    return;
  }
  view_.set_length(view_.length_at(best_));
  has_walls_ = false;
  for (Index i = 0; i < view_.size() && !has_walls_; ++i)
    has_walls_ = view_.lower[i] < view_.upper[i] &&
                 (std::isfinite(view_.lower[i]) || std::isfinite(view_.upper[i]));

  const bool close = warm && has_walls_ && best_.error() < T(0.1);
  solution.status = is_solution(best_) || (close && land(best_, infinity<T>))
                        ? ConvexStatus::Solved
                        : follow_path(warm ? warm_level() : 1, infinity<T>);
  if (solution.status == ConvexStatus::Inaccurate && is_solution(best_))
    solution.status = ConvexStatus::Solved;
  if (solution.status != ConvexStatus::Failed) write(solution);
}

template <Real T>
detail::Refinement<T> SparseNewton<T>::refine(T tolerance, const Deadline& deadline,
                                              ConvexSolution<T>& solution) {
  const T distance = detail::distance_within(tolerance);
  request_.deadline = deadline;
  most_ = iterations_ + 100;
  early_stop_ = 0;
  if (distance_ > distance && has_walls_ && iterations_ == 0) {
    face_.start(view_, best_, false);
    if (face_.needs_no_step(view_)) distance_ = 0;
  }
  if (distance_ > distance) {
    distance_ = infinity<T>;
    // Dependent rows that are each met within the tolerance may not all reach zero together.
    const bool landed =
        land(best_, distance) || (is_solution(best_) && land(best_, distance, true));
    if (!landed && has_walls_) follow_path(warm_level(), distance);
  }
  write(solution);
  return {distance_, distance_ <= distance};
}

BILEVEL_PRECOMPILED(class SparseNewton<double>);

}  // namespace bilevel

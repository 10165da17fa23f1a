#pragma once

#include <string>

#include "bilevel/certificate/recession.hpp"
#include "bilevel/core/result.hpp"
#include "bilevel/lower/lower_solver.hpp"

namespace bilevel::detail {

/// A point that a method or a stage puts forward.
template <Real T>
struct Candidate {
  Vector<T> point{};
  /// Of the upper level's optimality conditions: the norm of a gradient, or with `by_values` how
  /// far F can still fall, over its scale.
  T residual = infinity<T>;
  bool by_values = false;
};

/// What the certificate makes of a candidate. Its point solves the lower level if any was found.
template <Real T>
struct Verdict {
  Vector<T> point{};
  Status status = Status::Stalled;  ///< Converged, a fault that the point shows, or Stalled.
  std::string details{};
  T upper_value = not_a_number<T>;
  bool by_values = false;
  T upper_scale = 1;  ///< F's typical slope.
  /// Of a certified point: |F| + |grad F| there if that is less, since a steep term in F must not
  /// hide the gain in a gentle one.
  T local_scale = 1;
  /// If x runs off while F settles: what F may still gain on the way, and else zero.
  T horizon_gain = 0;
  Certificate<T> certificate{};
  std::string_view found_by{};
  /// The outcome of the search over the pieces at this point, if a stage has made it and seen no
  /// gain.
  Proof on_pieces = Proof::None;
  /// The move of x and y along which F curves least, if a stage's factor has shown it.
  Vector<T> softest{};

  [[nodiscard]] bool certified() const { return status == Status::Converged; }
  [[nodiscard]] bool feasible() const {
    return certificate.feasible() && std::isfinite(upper_value);
  }
  /// Its y can no longer be taken for a lower-level solution.
  void disown_reply() {
    certificate.suboptimality = infinity<T>;
    certificate.evidence = {};
    upper_value = not_a_number<T>;
  }
};

/// The outcome that a lower-level solve without an answer stands for.
constexpr Status lower_failure(ConvexStatus status) {
  switch (status) {
    case ConvexStatus::Infeasible:
      return Status::LowerInfeasible;
    case ConvexStatus::Unbounded:
      return Status::LowerUnbounded;
    case ConvexStatus::NotFinite:
      return Status::NotFinite;
    default:
      return Status::BackEndFailed;
  }
}

/// Judges points by a separate solve of the lower level, for every method and kind of problem.
template <Real T>
class Certifier {
 public:
  /// The oracle and the solver must outlive it.
  Certifier(const Oracle<T>& oracle, LowerSolver<T>& lower, T tolerance, Deadline deadline = {})
      : o_(oracle), lower_(lower), tolerance_(tolerance), deadline_(deadline) {}

  /// A lower-level solution this close to a stationary point inherits its stationarity.
  static T nearness(T tolerance) { return std::sqrt(tolerance) / 10; }

  [[nodiscard]] Certifier until(Deadline deadline) const {
    return {o_, lower_, tolerance_, deadline};
  }

  Verdict<T> judge(Candidate<T> candidate);

  /// Replaces the point's y and z by a lower-level solution at its x, or at the nearest x that has
  /// a feasible point. Unless that gives Solved, the point is no solution.
  ConvexStatus resolve(Vector<T>& point) {
    scales_ = estimate_scales(o_, point);
    if (o_.ny == 0) return ConvexStatus::Solved;
    Reply<T> reply = lower_.reply(question(false), point);
    if (reply.status == ConvexStatus::Infeasible && move_into_domain(point)) {
      reply = lower_.reply(question(false), point);
    }
    if (reply.status == ConvexStatus::Solved) point.swap(reply.point);
    return reply.status;
  }

  bool move_into_domain(Vector<T>& point) {
    return lower_.move_into_domain(question(false), point);
  }

  /// Whether g and h conflict for good, from the last point that was judged or resolved.
  bool confirms_infeasible(const Vector<T>& point) {
    return lower_.confirms_infeasible(question(false), point);
  }

  /// The violation of H and G, in the units of the last point that was judged or resolved.
  [[nodiscard]] T upper_violation(const Vector<T>& point) const {
    Vector<T> values(o_.upper_row_count);
    o_.upper_rows(point, values);
    blas::generate(values, [&](Index i) { return o_.upper_miss(i, values[i]); });
    return violation(point, values, scales_.upper_rows, values.size());
  }

 private:
  [[nodiscard]] T feasibility() const {
    return Certificate<T>{.tolerance = tolerance_}.feasibility_tolerance();
  }

  [[nodiscard]] Question<T> question(bool judges) const {
    return {o_, scales_, feasibility(), deadline_, judges || o_.minimax};
  }

  /// The worst among rows that are `inequalities` and then equalities, as a distance. What the
  /// point's rounding explains does not count.
  [[nodiscard]] T violation(const Vector<T>& point, const Vector<T>& values, const Vector<T>& norms,
                            Index inequalities) const {
    if (!all_finite(values)) return infinity<T>;
    T worst = 0;
    for (Index i = 0; i < values.size(); ++i) {
      worst = std::max(worst, (i < inequalities ? values[i] : std::abs(values[i])) / norms[i]);
    }
    return worst > 0 ? std::max(worst - 8 * machine_epsilon<T> * extent(o_.xy(point)), T(0)) : 0;
  }

  [[nodiscard]] T lower_violation(const Vector<T>& point) const {
    if (o_.minimax) return 0;
    Vector<T> values(o_.nz);
    o_.gradient_z(o_.x(point), o_.y(point), o_.z(point), values);
    return violation(point, values, scales_.lower.rows, o_.inequalities);
  }

  /// How far the point's z is from multipliers of its y: the worst slope of L that Y does not hold,
  /// or of a row that has a multiplier and slack, over the size of L's terms.
  [[nodiscard]] T multiplier_error(const Vector<T>& point) const {
    Vector<T> slope = lagrangian_gradient(o_, point);
    if (!all_finite(slope)) return infinity<T>;
    T size = scales_.lower.objective;
    for (Index i = 0; i < o_.nz; ++i)
      size = std::max(size, std::abs(o_.z(point)[i]) * scales_.lower.rows[i]);
    Vector<T> moved(o_.ny);
    blas::combine(moved, o_.y(point), -1 / size, o_.y(slope));
    o_.project(Block::Y, moved);
    const T rounding = 8 * machine_epsilon<T> * extent(o_.xy(point));
    blas::add(moved, -1, o_.y(point));
    T worst = max_abs(moved);
    for (Index i = 0; i < o_.inequalities; ++i) {
      const T norm = scales_.lower.rows[i], pull = o_.z(point)[i] * norm / size;
      worst = std::max({worst, -pull, std::min(pull, -o_.z(slope)[i] / norm)});
    }
    return std::max(worst - rounding, T(0));
  }

  /// The reply is the more accurate, but among many solutions it may be another one than the
  /// candidate. Leaves the one that stands in `point`, and the other in the reply.
  void choose(Vector<T>& point, Reply<T>& reply, bool by_values,
              Certificate<T>& certificate) const {
    const auto lower_part = [&](const Vector<T>& v) {
      return blas::slice(v, o_.nx, primal_size(o_) - o_.nx);
    };
    const T loss = by_values ? (o_.upper_value(reply.point) - o_.upper_value(point)) /
                                   (scales_.upper * extent(o_.xy(point)))
                             : relative_distance<T>(lower_part(point), lower_part(reply.point));
    const bool inherits = loss <= (by_values ? std::sqrt(tolerance_) : nearness(tolerance_));
    certificate.lower_value = o_.lower_value_at(reply.point);
    if (o_.priced) return choose_with_prices(point, reply, loss, certificate);
    certificate.suboptimality = reply.error;
    // In an exact tie the leader has the choice, however close the two are.
    const auto suits_better = [&] {
      const T own = o_.upper_value(point), least = certificate.lower_value;
      const T terms = std::abs(least) + scales_.lower.objective * extent(o_.y(point));
      return o_.upper_value(reply.point) > own + tolerance_ / 100 * std::abs(own) &&
             o_.lower_value_at(point) <= least + 64 * machine_epsilon<T> * terms &&
             lower_violation(point) <= lower_violation(reply.point);
    };
    if (reply.excess <= feasibility() &&
        (!inherits || (!o_.minimax && loss > feasibility() && suits_better()) ||
         std::max(upper_violation(reply.point), lower_violation(reply.point)) > feasibility())) {
      if (!o_.minimax) blas::copy(o_.z(point), o_.z(reply.point));
      certificate.suboptimality = o_.minimax ? reply.excess : std::max(reply.error, reply.excess);
    } else {
      point.swap(reply.point);
      if (!inherits) certificate.stationarity = std::max(certificate.stationarity, loss);
    }
  }

  /// Among many multipliers the leader has the choice, so the candidate's stand if they are such.
  /// Otherwise it is as far from stationary as they are from the reply's.
  void choose_with_prices(Vector<T>& point, Reply<T>& reply, T loss,
                          Certificate<T>& certificate) const {
    certificate.suboptimality = std::max({reply.error, reply.excess, multiplier_error(point)});
    if (certificate.suboptimality <= feasibility()) return;
    const T level = scales_.lower.objective / extent(o_.y(point));
    for (Index i = 0; i < o_.nz; ++i) {
      const T own = o_.z(point)[i], unit = level / scales_.lower.rows[i];
      loss = std::max(loss, std::abs(o_.z(reply.point)[i] - own) / (unit + std::abs(own)));
    }
    point.swap(reply.point);
    certificate.suboptimality = std::max(reply.error, multiplier_error(point));
    if (!(loss <= nearness(tolerance_)))
      certificate.stationarity = std::max(certificate.stationarity, loss);
  }

  [[nodiscard]] std::optional<Status> recedes(const Verdict<T>& verdict,
                                              const Reply<T>& reply) const {
    if (o_.minimax || reply.proven || verdict.certificate.violation > feasibility())
      return std::nullopt;
    return Recession<T>(o_, verdict.point).fault(reply.point);
  }

  const Oracle<T>& o_;
  LowerSolver<T>& lower_;
  T tolerance_;
  Deadline deadline_;
  ProblemScales<T> scales_;
};

template <Real T>
Verdict<T> Certifier<T>::judge(Candidate<T> candidate) {
  Verdict<T> verdict{.point = std::move(candidate.point), .by_values = candidate.by_values};
  Vector<T>& point = verdict.point;
  Certificate<T>& certificate = verdict.certificate;
  scales_ = estimate_scales(o_, point);
  verdict.upper_scale = scales_.upper;
  certificate.tolerance = tolerance_;
  certificate.stationarity = candidate.residual / (candidate.by_values ? 1 : scales_.upper);

  Reply<T> reply{.status = ConvexStatus::Solved, .point = {}, .proven = true};
  if (o_.ny == 0) {
    certificate.suboptimality = 0;
  } else {
    reply = lower_.reply(question(lower_violation(point) <= feasibility()), point);
    if (reply.answered()) choose(point, reply, candidate.by_values, certificate);
  }

  const T value = o_.upper_value(point);
  const T upper = upper_violation(point);
  const T lower = lower_violation(point);
  certificate.violation = std::max(lower, upper);
  const bool solved = std::max(lower, certificate.suboptimality) <= std::sqrt(tolerance_);
  if (solved) verdict.upper_value = value;
  if (reply.status == ConvexStatus::NotFinite || !std::isfinite(value) || std::isinf(upper)) {
    certificate.stationarity = infinity<T>;
    verdict.status = Status::NotFinite;
    verdict.details = text("It is one of the ",
                           reply.status == ConvexStatus::NotFinite ? "lower" : "upper", " level.");
  } else if (!reply.answered()) {
    verdict.status = lower_failure(reply.status);
  } else if (o_.ny > 0 && upper > std::sqrt(tolerance_)) {
    verdict.status = Status::UpperInfeasible;
  } else if (const auto fault = recedes(verdict, reply)) {
    certificate.suboptimality = infinity<T>;
    verdict.upper_value = not_a_number<T>;
    verdict.status = *fault;
  } else if (certificate.passed()) {
    verdict.status = Status::Converged;
    Vector<T> slope(o_.size());
    o_.upper_gradient(point, slope);
    verdict.local_scale =
        std::clamp(std::abs(value) + blas::norm(slope), tolerance_ * scales_.upper, scales_.upper);
    certificate.evidence.lower = reply.exact || reply.proven ? Proof::Proved : Proof::Searched;
  }
  return verdict;
}

BILEVEL_PRECOMPILED(class Certifier<double>);

}  // namespace bilevel::detail

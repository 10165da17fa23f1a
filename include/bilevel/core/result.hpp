#pragma once

#include <string>
#include <vector>

#include "bilevel/core/checks.hpp"
#include "bilevel/core/status.hpp"
#include "bilevel/core/types.hpp"

namespace bilevel {

template <Real T>
inline constexpr T default_tolerance = std::same_as<T, float> ? T(1e-3) : T(1e-6);

enum class Proof : std::uint8_t {
  None,      ///< The test did not run.
  Searched,  ///< A search within a budget found nothing against it.
  Proved,    ///< It holds to the tolerance, if the follower is convex and the functors are smooth.
};

/// How firmly each promise of `converged()` is known.
struct Evidence {
  Proof lower = Proof::None;        ///< y solves the lower level.
  Proof first_order = Proof::None;  ///< F falls along no piece that meets at the point.
  Proof nearby = Proof::None;       ///< Exact lower-level solves at other x gain nothing.
  bool flat = false;                ///< F is constant along some direction from the point.

  /// What was proved, and then what was only searched.
  [[nodiscard]] std::string report() const {
    std::string lines;
    for (const Proof kind : {Proof::Proved, Proof::Searched}) {
      const char* head = kind == Proof::Proved ? "  proved         " : "  searched       ";
      if (lower == kind) lines += detail::text(head, "y solves the lower level\n");
      if (first_order == kind)
        lines += detail::text(head, "no feasible direction lowers F to first order\n");
      if (nearby == kind) lines += detail::text(head, "no x nearby is better\n");
    }
    return flat ? lines + "  F is flat here: other points are as good.\n" : lines;
  }
};

/// The evidence for a result. Rescaling F, f or a constraint row changes none of the three
/// measures.
template <Real T = double>
struct Certificate {
  /// The worst violation among the rows of g, h and G, each over the norm of its gradient.
  T violation = infinity<T>;
  /// f(x, y) - V(x), or the saddle gap, from a separate solve and over the scale of f.
  T suboptimality = infinity<T>;
  /// The residual of the upper level's optimality conditions, over the scale of F's gradient.
  T stationarity = infinity<T>;
  T lower_value = not_a_number<T>;  ///< V(x).
  T tolerance = default_tolerance<T>;
  Evidence evidence{};

  /// Feasibility is held to a tenth of the tolerance.
  [[nodiscard]] T feasibility_tolerance() const { return tolerance / 10; }
  [[nodiscard]] bool feasible() const {
    return violation <= feasibility_tolerance() && suboptimality <= feasibility_tolerance();
  }
  [[nodiscard]] bool passed() const { return feasible() && stationarity <= tolerance; }

  [[nodiscard]] std::string report() const {
    const T limit = feasibility_tolerance();
    return detail::text("  violation      ", violation, " (at most ", limit, ")\n",
                        "  suboptimality  ", suboptimality, " (at most ", limit, ")\n",
                        "  stationarity   ", stationarity, " (at most ", tolerance, ")\n",
                        evidence.report());
  }
};

template <Real T = double>
struct LocalSolution {
  Vector<T> x{}, y{}, z{};
  T upper_value = not_a_number<T>;
};

/// One stretch of a run: the method's own loop up to an event, or a stage.
template <Real T = double>
struct StageRecord {
  std::string name{};
  std::string outcome{};
  double seconds = 0;
  Index evaluations = 0;  ///< Of the functors' values and gradients, or a model's fits.
  /// The best F that the run had verified when this ended, and NaN if there was none.
  T upper_value = not_a_number<T>;
};

template <Real T = double>
struct Result {
  Status status = Status::Stalled;
  std::string message{};
  Vector<T> x{}, y{};
  Vector<T> z{};            ///< The maximising variables of a minimax lower level.
  Vector<T> multipliers{};  ///< Of the lower level: the rows of g, then those of h.
  /// F at a point that solves the lower level, and NaN if there is none at x.
  T upper_value = not_a_number<T>;
  T penalty = 0;  ///< The last penalty, from which a warm start goes on.
  Index iterations = 0;
  double seconds = 0;
  Certificate<T> certificate{};
  /// With several starts: the distinct certified solutions, best first.
  std::vector<LocalSolution<T>> local_solutions{};

  std::string found_by{};                ///< The name of the stage that gave the answer.
  std::vector<StageRecord<T>> stages{};  ///< What ran, in order.
  T lower_bound = -infinity<T>;          ///< On the global F, where that is proved.
  /// False for a model whose search ends by a test of its own. `certificate` then says nothing.
  bool has_certificate = true;

  [[nodiscard]] bool converged() const {
    return status == Status::Converged && (!has_certificate || certificate.passed());
  }

  /// How far F may be above its global minimum: infinity without a bound, or a feasible point.
  [[nodiscard]] T gap() const {
    return certificate.feasible() && std::isfinite(upper_value) ? upper_value - lower_bound
                                                                : infinity<T>;
  }

  /// Sets the status and its message.
  void end_with(Status outcome, std::string_view details = {}) {
    status = outcome;
    message = detail::text(explain(outcome, has_certificate), details.empty() ? "" : " ", details);
  }

  /// One line.
  [[nodiscard]] std::string summary() const {
    return detail::text(to_string(status), ": F = ", upper_value, " after ", iterations,
                        " iterations and ", seconds, " s");
  }

  /// The summary, the message, the certificate and the stages.
  [[nodiscard]] std::string report() const {
    std::string lines = detail::text(summary(), "\n", message, "\n");
    if (has_certificate) lines += certificate.report();
    if (stages.empty()) return lines;
    using detail::padded;
    lines +=
        detail::text("Found by: ", found_by, "\n  ", padded("stage", 20), padded("outcome", 16),
                     padded("seconds", 13), padded("evaluations", 13), "best F\n");
    for (const StageRecord<T>& stage : stages) {
      lines +=
          detail::text("  ", padded(stage.name, 20), padded(stage.outcome, 16),
                       padded(stage.seconds, 13), padded(stage.evaluations, 13),
                       std::isnan(stage.upper_value) ? "-" : detail::text(stage.upper_value), "\n");
    }
    return lines;
  }
};

BILEVEL_PRECOMPILED(struct Result<double>);

}  // namespace bilevel

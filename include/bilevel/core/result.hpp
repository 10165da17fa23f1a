#pragma once

#include <string>
#include <vector>

#include "bilevel/core/checks.hpp"
#include "bilevel/core/status.hpp"
#include "bilevel/core/types.hpp"

namespace bilevel {

template <Real T>
inline constexpr T default_tolerance = std::same_as<T, float> ? T(1e-3) : T(1e-6);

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

  /// Feasibility is held to a tenth of the tolerance.
  [[nodiscard]] T feasibility_tolerance() const { return tolerance / 10; }
  [[nodiscard]] bool feasible() const {
    return violation <= feasibility_tolerance() && suboptimality <= feasibility_tolerance();
  }
  [[nodiscard]] bool passed() const { return feasible() && stationarity <= tolerance; }
};

template <Real T = double>
struct LocalSolution {
  Vector<T> x{}, y{}, z{};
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

  [[nodiscard]] bool converged() const {
    return status == Status::Converged && certificate.passed();
  }

  /// Sets the status and its message.
  void end_with(Status outcome, std::string_view details = {}) {
    status = outcome;
    message = detail::text(explain(outcome), details.empty() ? "" : " ", details);
  }

  /// One line.
  [[nodiscard]] std::string summary() const {
    return detail::text(to_string(status), ": F = ", upper_value, " after ", iterations,
                        " iterations and ", seconds, " s");
  }

  /// The summary, the message and the certificate.
  [[nodiscard]] std::string report() const {
    const T limit = certificate.feasibility_tolerance();
    return detail::text(summary(), "\n", message,  //
                        "\n  violation      ", certificate.violation, " (at most ", limit, ")",
                        "\n  suboptimality  ", certificate.suboptimality, " (at most ", limit, ")",
                        "\n  stationarity   ", certificate.stationarity, " (at most ",
                        certificate.tolerance, ")\n");
  }
};

}  // namespace bilevel

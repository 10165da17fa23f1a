#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <type_traits>
#include <utility>
#include <vector>

#include "bilevel/core/parallel.hpp"
#include "bilevel/dca/ip_dca.hpp"
#include "bilevel/gaffa/bic_gaffa.hpp"
#include "bilevel/gaffa/search.hpp"
#include "bilevel/refine/multistart.hpp"

namespace bilevel {

template <Real T = double>
struct SolveOptions {
  T tolerance = default_tolerance<T>;
  Index max_iterations = 20'000;         ///< For each start.
  double time_limit = infinity<double>;  ///< In seconds, for all starts together.
  Callbacks<T> callbacks{};              ///< They see the run from the given start.
  Index starts = 1;                      ///< The given start and starts - 1 seeded ones.
  std::uint64_t seed = 0;
  /// For the starts. 0 means all cores if the functors are ThreadSafe, and otherwise one. More than
  /// 1 is the caller's word that copies of the problem may run at once.
  int threads = 0;
};

namespace detail {

/// Runs the method that suits a problem. Each thread has one, with its own copy of the problem.
template <class P, class Held>
class Method {
  using T = typename P::Scalar;

 public:
  static constexpr bool uses_dca = [] {
    if constexpr (P::minimax) {
      return false;
    } else {
      return P::nonsmooth || P::has_subtracted_objective;
    }
  }();

  Method(Held problem, ConstRef<T> x0, ConstRef<T> y0, ConstRef<T> z0, const Deadline& deadline)
      : oracle_(std::move(problem)),
        start_(starting_point<ProblemOracle<Held>, T>(oracle_, x0, y0, z0)),
        deadline_(deadline) {}

  [[nodiscard]] const Oracle<T>& oracle() const { return oracle_; }
  [[nodiscard]] Vector<T>& start() { return start_; }

  Result<T> solve(Vector<T> point, T penalty, const SolveOptions<T>& options, bool may_escape) {
    const Oracle<T>& o = oracle_;
    const double time_limit = std::max(deadline_.remaining(), 0.0);
    if constexpr (uses_dca) {
      IpDcaOptions<T> own{
          .tolerance = options.tolerance, .time_limit = time_limit, .callbacks = options.callbacks};
      own.max_iterations = std::min(own.max_iterations, options.max_iterations);
      Result<T> result = IpDca<P>(oracle_.problem(), own).solve(o.x(point), o.y(point));
      if constexpr (!P::nonsmooth) {
        // Smooth functors need no joint convexity, so BiC-GAFFA takes over where it is missing.
        if (result.status != Status::LowerNotJointlyConvex) {
          if (may_escape && result.status != Status::IterationLimit)
            escape(o, point, options.tolerance, deadline_, result);
          return result;
        }
      } else {
        return result;
      }
    }
    if constexpr (!P::nonsmooth) {
      const BicGaffaOptions<T> own{.tolerance = options.tolerance,
                                   .max_iterations = options.max_iterations,
                                   .time_limit = time_limit,
                                   .callbacks = options.callbacks,
                                   .escape = may_escape};
      return run_gaffa(o, std::move(point), penalty, own, Monitor<T>(own));
    }
  }

  /// A cheap look at each of the starts with these numbers.
  void screen(const SolveOptions<T>& options, Index first, Index stride,
              std::vector<Screened<T>>& out) {
    const auto each_start = [&](auto&& look) {
      for (Index i = first; i < std::ssize(out) && !deadline_.passed(); i += stride) {
        out[static_cast<std::size_t>(i)] =
            look(scattered_start<T>(oracle_, start_, options.seed, i), i);
      }
    };
    if constexpr (P::nonsmooth) {
      each_start([&](Vector<T> point, Index /*number*/) {
        const Result<T> result =
            solve(point, 0, {.tolerance = options.tolerance, .max_iterations = 3}, false);
        if (!std::isfinite(result.upper_value)) return Screened<T>{.point = point};
        oracle_.x(point) = result.x;
        oracle_.y(point) = result.y;
        return Screened<T>{point, result.certificate.violation, result.upper_value};
      });
    } else {
      each_start(Screen<T>(oracle_, deadline_));
    }
  }

 private:
  ProblemOracle<Held> oracle_;
  Vector<T> start_;
  const Deadline& deadline_;
};

/// Screens the seeded starts, solves from the best of them, and replaces `best` if one wins.
template <class P, Real T>
void try_more_starts(const P& problem, ConstRef<T> x0, ConstRef<T> y0, ConstRef<T> z0,
                     SolveOptions<T> options, const Deadline& deadline, Result<T>& best) {
  options.callbacks.clear();
  const int threads = options.threads == 0 && !P::thread_safe ? 1 : thread_count(options.threads);
  const auto on_each_thread = [&](const auto& work) {
    parallel_for(threads, threads, [&](Index thread) {
      Method<P, P> method(problem, x0, y0, z0, deadline);
      work(method, thread);
    });
  };
  std::vector<Screened<T>> starts(static_cast<std::size_t>(options.starts - 1));
  on_each_thread(
      [&](auto& method, Index thread) { method.screen(options, thread, threads, starts); });
  const Layout layout{x0.size(), y0.size(), 0};
  const std::size_t wanted =
      std::max<std::size_t>(starts.size() / (layout.size() <= 30 ? 2 : 4), 3);
  starts = survivors(layout, std::move(starts), wanted);

  std::vector<Result<T>> results(starts.size());
  on_each_thread([&](auto& method, Index thread) {
    for (auto i = static_cast<std::size_t>(thread); i < starts.size();
         i += static_cast<std::size_t>(threads)) {
      results[i] = method.solve(std::move(starts[i].point), warm_penalty<T>, options, i < 2);
    }
  });

  std::vector<LocalSolution<T>> solutions;
  record(best, solutions);
  for (Result<T>& result : results) {
    record(result, solutions);
    if (improves_on(result, best)) best = std::move(result);
  }
  best.local_solutions = std::move(solutions);
}

template <class P, Real T>
Result<T> solve(const P& problem, ConstRef<T> x0, ConstRef<T> y0, ConstRef<T> z0, T penalty,
                const SolveOptions<T>& options) {
  check_limits(options);
  require_at_least("starts", static_cast<double>(options.starts), 1);
  require(options.starts <= 1'000'000, "starts must be at most 1000000, but is ", options.starts);
  require_at_least("threads", options.threads, 0);
  static_assert(!P::minibatch,
                "Minibatch functors need a step rule for noise: use BicGaffa with AdamRule.");
  static_assert(!(P::minimax && P::nonsmooth), "A minimax problem needs smooth functors.");
  const Deadline deadline(options.time_limit);
  Method<P, std::reference_wrapper<const P>> method(std::cref(problem), x0, y0, z0, deadline);
  Result<T> result = method.solve(std::move(method.start()), penalty, options, true);
  if (options.starts > 1 && result.status != Status::Stopped) {
    try_more_starts<P, T>(problem, x0, y0, z0, options, deadline, result);
  }
  result.seconds = deadline.elapsed();
  return result;
}

}  // namespace detail

/// Solves a bilevel program from (x0, y0) with nothing to tune: by iP-DCA if a functor is nonsmooth
/// or F2 is given, and otherwise by BiC-GAFFA.
template <ConstrainedProblem P, class T = typename P::Scalar>
Result<T> solve(const P& problem, std::type_identity_t<ConstRef<T>> x0,
                std::type_identity_t<ConstRef<T>> y0,
                const std::type_identity_t<SolveOptions<T>>& options = {}) {
  return detail::solve<P, T>(problem, x0, y0, Vector<T>(), 0, options);
}

template <SaddleProblem P, class T = typename P::Scalar>
Result<T> solve(const P& problem, std::type_identity_t<ConstRef<T>> x0,
                std::type_identity_t<ConstRef<T>> y0, std::type_identity_t<ConstRef<T>> z0,
                const std::type_identity_t<SolveOptions<T>>& options = {}) {
  return detail::solve<P, T>(problem, x0, y0, z0, 0, options);
}

/// Goes on from an earlier result, perhaps of a neighbouring problem.
template <BilevelProblem P, class T = typename P::Scalar>
Result<T> solve(const P& problem, const Result<T>& warm,
                const std::type_identity_t<SolveOptions<T>>& options = {}) {
  return detail::solve<P, T>(problem, warm.x, warm.y, P::minimax ? warm.z : warm.multipliers,
                             std::max(warm.penalty, detail::warm_penalty<T>), options);
}

}  // namespace bilevel

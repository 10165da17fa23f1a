#pragma once

// Times IpDca and Dca on the families, through each interface and scalar type.

#include <cstdio>
#include <ctime>

#include "benchmarks/ip_dca/families.hpp"
#include "benchmarks/suite/kkt_peer.hpp"
#include "benchmarks/sweep_solvers/peer.hpp"
#include "bilevel/dca/ip_dca.hpp"

namespace ip_dca_benchmark {

inline double cpu_milliseconds() {
  return 1e3 * static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
}

namespace families {

inline constexpr double time_limit = 60;

/// Prints the mean over at least 50 ms. The last step holds the finish and the certificate.
template <class Solver, class... Start>
void time_run(const char* name, Index size, bool by_hand, Solver solver, const Start&... start) {
  const double first = cpu_milliseconds();
  double closing = 0;
  int runs = 0;
  for (; runs == 0 || cpu_milliseconds() < first + 50; ++runs) {
    solver.start(start...);
    double before = cpu_milliseconds();
    while (solver.step()) before = cpu_milliseconds();
    closing += cpu_milliseconds() - before;
  }
  const double total = cpu_milliseconds() - first;
  const auto& result = solver.result();
  std::printf("%-16s %5td  %-8s  %-6s  %-10s %12.6f %6td %10.3f %7.0f%%\n", name, size,
              by_hand ? "hand" : "autodiff", sizeof(result.upper_value) == 4 ? "float" : "double",
              to_string(result.status).data(), static_cast<double>(result.upper_value),
              result.iterations, total / runs, 100 * closing / total);
  std::fflush(stdout);
}

/// Forward mode costs many times a value, and is left out at the largest sizes.
template <class T>
void time_solvers(Index size, bool by_hand) {
  const Index large = 10 * size;
  const auto filled = [](Index n, T entry) { return Vector<T>::Constant(n, entry).eval(); };
  if (by_hand || large < 1000) {
    time_run("string control", large, by_hand,
             bilevel::IpDca(string_control<T>(large, by_hand), {.time_limit = time_limit}),
             filled(large, 0), filled(large, 0));
    time_run("log penalty", large, by_hand,
             bilevel::Dca(log_penalty<T>(large, by_hand), {.time_limit = time_limit}),
             filled(large, 1));
  }
  if (by_hand || size < 100) {
    const Index small = std::max<Index>(size, 3);
    time_run("robust fit", small, by_hand,
             bilevel::IpDca(robust_fit<T>(small, by_hand), {.time_limit = time_limit}),
             filled(1, 1), filled(small, 0));
    time_run("norm difference", small, by_hand,
             bilevel::Dca(norm_difference<T>(small, by_hand), {.time_limit = time_limit}),
             filled(small, 1));
  }
}

/// With the optional members that the suite's peer needs.
struct CompleteCeiling : Ceiling<double> {
  static void gradient_y(suite::In /*x*/, suite::In /*y*/, suite::In weights, suite::Out dy) {
    dy = weights;
  }
  static void jacobian(suite::In /*x*/, suite::In /*y*/, suite::MatrixOut by_x,
                       suite::MatrixOut by_y) {
    by_x.setZero();
    by_y.setIdentity();
  }
};

inline void time_ipopt(Index size) {
  const auto problem = string_control<double>(size, true);
  const auto complete = [&](const Objective<double>& functor) {
    return suite::Objective(sweep::Completed<Objective<double>>{functor, suite::Vector(size)});
  };
  const suite::Instance instance{
      .name = {},
      .source = {},
      .problem = suite::make_problem(complete(problem.upper_objective()),
                                     complete(problem.lower_objective()),
                                     suite::Rows(CompleteCeiling{{size}}), {}, {}),
      .x0 = suite::Vector::Zero(size),
      .y0 = suite::Vector::Zero(size),
      .quadratic = true};
  suite::KktPeer peer(instance, suite::KktPeer::Barrier::Adaptive);
  const double start = cpu_milliseconds();
  const suite::Answer answer = peer.solve(instance.x0, instance.y0, time_limit);
  std::printf("%-16s %5td  %-16s  %-10s %12.6f %17.3f\n", "string control", size, "KKT in Ipopt",
              answer.converged ? "converged" : "failed", problem.upper_value(answer.x, answer.y),
              cpu_milliseconds() - start);
}

}  // namespace families

inline void interfaces() {
  std::puts(
      "\nproblem           size  functors  type    status        objective  steps         ms  "
      "last step");
  for (const bilevel::Index size : {1, 10, 100}) {
    for (const bool by_hand : {true, false}) {
      families::time_solvers<double>(size, by_hand);
      families::time_solvers<float>(size, by_hand);
    }
    families::time_ipopt(10 * size);
  }
}

}  // namespace ip_dca_benchmark

#include "bilevel/ext/ipopt.hpp"

#include "bilevel/dca/ip_dca.hpp"
#include "convex/contract.hpp"
#include "dca/problems.hpp"
#include "support/catch.hpp"

namespace ipopt_test {

using bilevel::ConvexStatus, bilevel::IpoptSolver;

TEST_CASE("Ipopt keeps the back ends' contract") { contract::check_back_end<IpoptSolver>(); }

TEST_CASE("iP-DCA on Ipopt finds the solution, without Newton's finish too") {
  const auto result = bilevel::IpDca(dca_problems::clipped<double>(), {.refine = false},
                                     IpoptSolver(), IpoptSolver())
                          .solve(contract::vec({2, 2}), contract::vec({0, 0}));
  REQUIRE(result.converged());
  CHECK((result.x - dca_problems::clipped_x<double>()).norm() < 1e-3);
}

TEST_CASE("An exception from a functor passes through Ipopt") {
  IpoptSolver solver;
  const bilevel::ProgramScales<double> scales;
  const contract::Program program(1, [](bilevel::In, bilevel::Out) -> double {  // NOLINT
    throw std::domain_error("from the functor");
  });
  CHECK_THROWS_AS(contract::solved(solver, program, {.scales = &scales}), std::domain_error);
}

TEST_CASE("Ipopt refuses a program whose dense derivatives would not fit") {
  IpoptSolver solver;
  const contract::Program program(5000, contract::half_square(contract::Vec::Zero(5000)));
  CHECK(contract::solved(solver, program).status == ConvexStatus::Failed);
}

}  // namespace ipopt_test

#include "bilevel/dca/ip_dca.hpp"
#include "dca/problems.hpp"
#include "support/catch.hpp"

namespace dca_back_ends_test {

using namespace dca_problems;  // NOLINT(google-build-using-namespace)
using bilevel::ConvexStatus, bilevel::Inexactness, bilevel::IpDca, bilevel::Status;
using Options = bilevel::IpDcaOptions<double>;
using Program = bilevel::ConvexProgram<double>;
using Request = bilevel::ConvexRequest<double>;
using Solution = bilevel::ConvexSolution<double>;

struct AnyBackEnd {
  std::function<void(const Program&, const Request&, Solution&)> solve;
};

template <class Solver = bilevel::SmoothSolver<double>>
AnyBackEnd any(const std::function<void(Solution&)>& spoil = [](Solution&) {}) {
  return {[spoil, solver = Solver()](const Program& program, const Request& request,
                                     Solution& solution) mutable {
    solver.solve(program, request, solution);
    spoil(solution);
  }};
}

bilevel::Result<double> run(const Options& options, AnyBackEnd lower, AnyBackEnd subproblem) {
  return IpDca(clipped<double>(), options, std::move(lower), std::move(subproblem))
      .solve(vec({2, 2}), vec({0, 0}));
}

/// The closed form of the soft-threshold lower level and of its value function.
struct SoftThreshold {
  static constexpr bool proves_optimality = true;

  template <class Problem>
  void solve(const bilevel::LowerProgram<Problem>& program, const Request& /*request*/,
             bilevel::LowerSolution<double>& solution) {
    solution.subgradient = program.x().cwiseMax(-1).cwiseMin(1);
    solution.point = program.x() - solution.subgradient;
    solution.bound = solution.subgradient.dot(program.x() - solution.subgradient / 2);
    solution.status = ConvexStatus::Solved;
    ++calls;
  }
  Index calls = 0;
};

TEST_CASE("Every back end leads iP-DCA to the same answer") {
  for (const AnyBackEnd& solver :
       {any<bilevel::FirstOrder<double>>(), any<bilevel::DenseSqp<double>>(),
        any<bilevel::Bundle<double>>()}) {
    const auto result = run({.refine = false}, solver, solver);
    REQUIRE(result.converged());
    CHECK((result.x - clipped_x<double>()).norm() < 1e-3);
    CHECK(result.upper_value == Approx(1.5).epsilon(1e-6));
  }
}

TEST_CASE("A back end that fails or lies never gives converged") {
  const auto claims = [](ConvexStatus status) {
    return any([=](Solution& s) { s.status = status; });
  };
  const AnyBackEnd idle{[](const Program& program, const Request&, Solution& s) {
    s.multipliers.setZero(program.rows());
    s.status = ConvexStatus::Solved;
  }};
  const Options options{.refine = GENERATE(true, false)};
  int kind = 0;
  for (const AnyBackEnd& bad : {idle, AnyBackEnd{[](const Program&, const Request&, Solution&) {}},
                                claims(ConvexStatus::Failed), claims(ConvexStatus::Infeasible),
                                any([](Solution& s) { s.point.array() -= 0.1; }),
                                any([](Solution& s) { s.point.resize(7); }), any([](Solution& s) {
                                  s.point[0] = bilevel::not_a_number<double>;
                                })}) {
    INFO("kind " << kind++);
    CHECK(run(options, bad, any()).status == Status::BackEndFailed);
    CHECK(run(options, any(), bad).status == Status::BackEndFailed);
    CHECK_FALSE(run(options, bad, bad).converged());
  }
  CHECK_FALSE(run(options, claims(ConvexStatus::Unbounded), any()).converged());
  CHECK_FALSE(run(options, any(), claims(ConvexStatus::Unbounded)).converged());
}

TEST_CASE("The inexactness conditions reach the back end, and save its iterations") {
  const auto work = [](Inexactness inexactness) {
    Options options = Options::slides(0, 1e-4);
    options.inexactness = inexactness;
    options.proximal_weight = 1;
    options.relative_step = false;
    double asked = 0;
    const AnyBackEnd spy{[&](const Program& program, const Request& request, Solution& solution) {
      asked = request.residual;
      bilevel::FirstOrder<double>().solve(program, request, solution);
    }};
    IpDca solver(clipped<double>(), options, any(), spy);
    solver.start(vec({2, 2}), vec({0, 0}));
    for (double last_step = 1; solver.step(); last_step = solver.step_length()) {
      if (inexactness == Inexactness::StepLength) CHECK(asked <= Approx(last_step / std::sqrt(2)));
      if (inexactness == Inexactness::Summable) CHECK(asked * double(solver.iterations()) <= 1);
    }
    CHECK((solver.x() - clipped_x<double>()).norm() < 0.1);
    return double(solver.inner_iterations()) / double(solver.iterations());
  };
  const double exact = work(Inexactness::Exact);
  CHECK(work(Inexactness::Summable) < exact);
  CHECK(work(Inexactness::StepLength) < exact);
}

TEST_CASE("A structured back end supplies V's linearisation and the certificate's bound") {
  SoftThreshold closed_form;
  const auto problem = nonsmooth(distance(vec({2}), vec({5})), tracking(1.0));
  const auto result = IpDca(problem, {}, std::ref(closed_form)).solve(vec({0}), vec({0}));
  REQUIRE(result.converged());
  CHECK(result.x[0] == Approx(4).epsilon(1e-3));
  CHECK(result.y[0] == result.x[0] - 1);
  CHECK(closed_form.calls > result.iterations);
}

}  // namespace dca_back_ends_test

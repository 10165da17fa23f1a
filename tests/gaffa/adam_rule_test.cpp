#include "bilevel/gaffa/adam_rule.hpp"

#include <vector>

#include "bilevel/gaffa/bic_gaffa.hpp"
#include "bilevel/problem/minimax_problem.hpp"
#include "bilevel/sets/simplex.hpp"
#include "support/catch.hpp"

namespace adam_rule_test {

using namespace bilevel;  // NOLINT(google-build-using-namespace)
using Vec = Vector<double>;

TEST_CASE("Adam follows the published recurrence") {
  Random random(1);
  Adam<double> adam(1, {.beta1 = 0.8, .beta2 = 0.95, .epsilon = 0.01});
  Vec point = Vec::Zero(1);
  double expected = 0, mean = 0, square = 0;
  for (int t = 1; t <= 30; ++t) {
    const double gradient = random.normal();
    mean = 0.8 * mean + 0.2 * gradient;
    square = 0.95 * square + 0.05 * gradient * gradient;
    expected -=
        0.1 * mean / (1 - std::pow(0.8, t)) / (std::sqrt(square / (1 - std::pow(0.95, t))) + 0.01);
    adam.step(point, Vec::Constant(1, gradient), 0.1);
    CHECK(point[0] == Approx(expected).margin(1e-13));
  }
}

TEST_CASE("LinearDecay holds, falls and stays at its floor") {
  const LinearDecay decay{.from = 10, .to = 20, .floor = 0.2};
  CHECK(decay(0) == 1);
  CHECK(decay(10) == 1);
  CHECK(decay(15) == Approx(0.6));
  CHECK(decay(99) == 0.2);
}

// F = |x - (2, 0)|^2 / 2 + |y - (0, 4)|^2 / 2.
struct Upper {
  double operator()(In x, In y) const {
    return ((x - Eigen::Vector2d(2, 0)).squaredNorm() + (y - Eigen::Vector2d(0, 4)).squaredNorm()) /
           2;
  }
  void gradient(In x, In y, Out dx, Out dy) const {
    dx = x - Eigen::Vector2d(2, 0);
    dy = y - Eigen::Vector2d(0, 4);
  }
};

// f = |y - x - e|^2 / 2, where a batch's e has mean 0. It logs the e of each gradient.
struct NoisyLower {
  Eigen::Vector2d error{0, 0};
  Index draws = 0;
  Index poisoned_draw = -1;
  std::vector<double>* log = nullptr;

  void draw_batch(Random& random) {
    for (double& entry : error) entry = 0.2 * random.normal();
    if (++draws == poisoned_draw) error[0] = not_a_number<double>;
  }
  double operator()(In x, In y) const { return (y - x - error).squaredNorm() / 2; }
  void gradient(In x, In y, Out dx, Out dy) const {
    if (log != nullptr) log->push_back(error[0]);
    dy = y - x - error;
    dx = -dy;
  }
};

struct CertifiableLower : NoisyLower {
  void full_batch() { error.setZero(); }
};

// y[0] <= -1. It is active at the solution, x = (2, 2) and y = (-1, 2), with the multiplier 3.
struct Cap {
  Index size() const { return 1; }
  void operator()(In /*x*/, In y, Out values) const { values[0] = y[0] + 1; }
  void gradient(In /*x*/, In /*y*/, In weights, Out dx, Out dy) const {
    dx.setZero();
    dy << weights[0], 0;
  }
};

constexpr Index iterations = 6000;
const Vec zero = Vec::Zero(2);
const Vec best_x{{2, 2}};
const Vec best_y{{-1, 2}};

template <class Lower>
auto make_solver(Lower lower, BicGaffaOptions<double> options = {.max_iterations = iterations},
                 AdamOptions<double> adam = {.decay = LinearDecay{iterations / 3, iterations}}) {
  return BicGaffa(Problem(Upper{}, lower).with_lower_inequalities(Cap{}), std::move(options),
                  AdamRule<>(std::move(adam)), PowerPenalty{.first = 2});
}

TEST_CASE("minibatch steps approach the solution, and the result is not certified") {
  const auto result = make_solver(NoisyLower{}).solve(zero, zero);
  CHECK((result.x - best_x).norm() < 0.2);
  CHECK((result.y - best_y).norm() < 0.2);
  CHECK(result.multipliers[0] == Approx(3).margin(0.2));
  CHECK(result.iterations == iterations);
  CHECK(result.status == Status::NotCertified);
  CHECK_FALSE(result.converged());
  CHECK_THAT(result.message, testing::mentions("not certified"));
  CHECK(std::isnan(result.upper_value));
}

TEST_CASE("full_batch() lets a minibatch run finish and certify") {
  const auto result = make_solver(CertifiableLower{}).solve(zero, zero);
  CHECK(result.converged());
  CHECK((result.x - best_x).norm() < 1e-5);
  CHECK((result.y - best_y).norm() < 1e-5);
  CHECK(result.upper_value == Approx(4.5));

  // Without the finish, y still solves the lower level of all the rows.
  const auto early =
      make_solver(CertifiableLower{}, {.max_iterations = 20, .finish = false}).solve(zero, zero);
  CHECK(early.status == Status::IterationLimit);
  CHECK(early.y[0] == Approx(-1));
  CHECK(early.y[1] == Approx(early.x[1]).margin(1e-6));
}

TEST_CASE("all gradients of an iteration share one batch, however many steps theta takes") {
  const Index theta_steps = GENERATE(1, 4);
  std::vector<double> log;
  auto solver = make_solver(NoisyLower{.log = &log}, {}, {.theta_steps = theta_steps});
  solver.start(zero, zero);
  double last = 0;
  for (int k = 0; k < 5; ++k) {
    log.clear();
    REQUIRE(solver.step());
    CHECK(log == std::vector<double>(std::size_t(theta_steps + 2), log.at(0)));
    CHECK(std::exchange(last, log[0]) != log[0]);
  }
}

TEST_CASE("the seed alone decides a minibatch run") {
  auto solver = make_solver(NoisyLower{}, {.max_iterations = 50, .seed = 7});
  const Vec first = solver.solve(zero, zero).x;
  CHECK(solver.solve(zero, zero).x == first);
  CHECK(make_solver(NoisyLower{}, {.max_iterations = 50, .seed = 8}).solve(zero, zero).x != first);
}

TEST_CASE("each block moves at its own rate, times the decay") {
  std::vector<Index> asked;
  auto solver = make_solver(
      NoisyLower{}, {},
      {.x_rate = 0.1, .y_rate = 0.2, .z_rate = 0.3, .theta_rate = 0.4, .decay = [&](Index k) {
         return asked.push_back(k), 0.5;
       }});
  solver.start(zero, zero, Vec::Ones(1));
  REQUIRE(solver.step());
  CHECK(solver.x().cwiseAbs().isApproxToConstant(0.05, 1e-6));
  CHECK(solver.y().cwiseAbs().isApproxToConstant(0.1, 1e-6));
  CHECK(std::abs(solver.z()[0] - 1) == Approx(0.15));
  CHECK(solver.state().theta.cwiseAbs().isApproxToConstant(0.2, 1e-6));
  CHECK(asked == std::vector<Index>{0, 0});
}

TEST_CASE("a NaN in one batch ends the run with a status and a finite point") {
  const auto result = make_solver(NoisyLower{.poisoned_draw = 40}).solve(zero, zero);
  CHECK(result.status == Status::NotFinite);
  CHECK(result.iterations < 41);
  CHECK((result.x.allFinite() && result.y.allFinite()));
}

TEST_CASE("an Adam step does not allocate") {
  auto solver = make_solver(NoisyLower{});
  solver.start(zero, zero);
  CHECK(testing::allocations([&] { solver.step(); }) == 0);
}

TEST_CASE("AdamRule names a bad option") {
  CHECK_REJECTS(AdamRule<>({.x_rate = 0}), "x_rate");
  CHECK_REJECTS(AdamRule<>({.y_rate = -1}), "y_rate");
  CHECK_REJECTS(AdamRule<>({.z_rate = not_a_number<double>}), "z_rate");
  CHECK_REJECTS(AdamRule<>({.theta_rate = infinity<double>}), "theta_rate");
  CHECK_REJECTS(AdamRule<>({.theta_steps = 0}), "theta_steps");
  CHECK_REJECTS(AdamRule<>({.gamma1 = 0}), "gamma1");
  CHECK_REJECTS(AdamRule<>({.gamma2 = 0}), "gamma2");
  CHECK_REJECTS(AdamRule<>({.moments = {.beta1 = 1}}), "beta1");
  CHECK_REJECTS(AdamRule<>({.moments = {.beta2 = -1}}), "beta2");
  CHECK_REJECTS(AdamRule<>({.moments = {.epsilon = 0}}), "epsilon");
  CHECK_REJECTS(
      make_solver(NoisyLower{}, {}, {.decay = [](Index) { return -1.0; }}).solve(zero, zero),
      "decay");
}

// F = |x - (1, 3)|^2 / 2 and f = |y - x|^2 / 2 - |z - (5, 5.5)|^2 / 2, with z on the simplex.
struct Squares {
  bool lower;
  double operator()(In x, In y, In z) const {
    if (!lower) return (x - Eigen::Vector2d(1, 3)).squaredNorm() / 2;
    return ((y - x).squaredNorm() - (z - Eigen::Vector2d(5, 5.5)).squaredNorm()) / 2;
  }
  void gradient(In x, In y, In z, Out dx, Out dy, Out dz) const {
    dy = double(lower) * (y - x);
    dz = double(lower) * (Eigen::Vector2d(5, 5.5) - z);
    dx = double(!lower) * (x - Eigen::Vector2d(1, 3)) - dy;
  }
};

TEST_CASE("Adam finds a saddle point on a set that couples its entries") {
  BicGaffa solver(MinimaxProblem(Squares{false}, Squares{true}).with_z_set(Simplex()), {},
                  AdamRule<>({.z_rate = 0.05, .theta_rate = 0.1, .decay = LinearDecay{1000, 3000}}),
                  PowerPenalty{});
  solver.start(zero, zero, Vec{{1, 0}});
  for (int k = 0; k < 3000; ++k) solver.step();
  CHECK((solver.x() - Vec{{1, 3}}).norm() < 1e-2);
  CHECK((solver.y() - Vec{{1, 3}}).norm() < 1e-2);
  CHECK((solver.z() - Vec{{0.25, 0.75}}).norm() < 1e-2);
}

}  // namespace adam_rule_test

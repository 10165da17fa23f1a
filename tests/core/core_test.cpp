#include <numeric>

#include "bilevel/core/blas.hpp"
#include "bilevel/core/parallel.hpp"
#include "bilevel/core/random.hpp"
#include "bilevel/core/result.hpp"
#include "support/catch.hpp"

namespace core_test {

using bilevel::Index;

TEST_CASE("Random repeats for a seed and has the right moments") {
  CHECK(bilevel::Random(1).normal_vector(5) == bilevel::Random(1).normal_vector(5));
  CHECK(bilevel::Random(1).normal_vector(5) != bilevel::Random(2).normal_vector(5));
  bilevel::Random random(3);
  const Eigen::ArrayXd normal = random.normal_vector(40'000);
  CHECK(normal.mean() == Approx(0).margin(0.02));
  CHECK(normal.square().mean() == Approx(1).margin(0.03));
  std::vector<int> order(50);
  std::iota(order.begin(), order.end(), 0);
  std::vector<int> shuffled = order;
  random.shuffle(shuffled);
  CHECK(shuffled != order);
  CHECK(std::is_permutation(shuffled.begin(), shuffled.end(), order.begin()));
}

TEST_CASE("parallel_for throws what a plain loop would") {
  const int threads = GENERATE(1, 3);
  const auto body = [](Index i) {
    if (i % 7 == 4) throw std::runtime_error(std::to_string(i));
  };
  CHECK_THROWS_WITH(bilevel::detail::parallel_for(40, threads, body), "4");
}

TEST_CASE("all_finite tells huge entries from infinite ones") {
  Eigen::VectorXd v = Eigen::VectorXd::Constant(9, 1e308);
  CHECK(bilevel::detail::all_finite(v));
  v[8] = GENERATE(bilevel::infinity<double>, bilevel::not_a_number<double>);
  CHECK_FALSE(bilevel::detail::all_finite(v));
  CHECK_FALSE(bilevel::detail::all_finite(v.reverse()));
}

TEST_CASE("a status alone does not make a result converged") {
  bilevel::Result<> result;
  result.end_with(bilevel::Status::Converged);
  CHECK_FALSE(result.converged());
  result.certificate = {.violation = 0, .suboptimality = 0, .stationarity = 0};
  CHECK(result.converged());
  result.certificate.suboptimality = bilevel::not_a_number<double>;
  CHECK_FALSE(result.converged());
}

}  // namespace core_test

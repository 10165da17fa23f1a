#include <Eigen/Core>
#include <vector>

#include "support/catch.hpp"

TEST_CASE("The allocation counter sees Eigen and the standard library") {
  if (!testing::can_count_allocations()) {
    WARN("Allocations cannot be counted on this platform");
    return;
  }
  Eigen::VectorXd vector;
  std::vector<int> list;
  CHECK(testing::allocations([&] { vector.setOnes(1000); }) == 1);
  CHECK(testing::allocations([&] { list.resize(1000); }) == 1);
  CHECK(testing::allocations([&] { vector *= 2.0; }) == 0);
  CHECK(vector.sum() + list.back() == 2000.0);
}

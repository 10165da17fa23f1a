// An operator owns two of the four roads between a suburb and a city, and sets their tolls to earn
// the most. Drivers then spread out until none can save by changing roads, which is the minimum of
// Beckmann's convex potential. The council caps each toll, and the traffic through the old town.
#include <array>
#include <bilevel/problem/autodiff.hpp>
#include <bilevel/sets/box.hpp>
#include <bilevel/sets/simplex.hpp>
#include <bilevel/solve.hpp>
#include <cstdio>

namespace {

struct Road {
  const char* name;
  double free_minutes;
  double capacity;  // thousands of cars an hour

  /// The Bureau of Public Roads' travel time, and its integral over the flow.
  [[nodiscard]] double minutes(double flow) const {
    return free_minutes * (1 + 0.15 * std::pow(flow / capacity, 4));
  }
  template <class T>
  [[nodiscard]] T potential(const T& flow) const {
    using std::pow;
    return free_minutes * (flow + 0.03 * capacity * pow(flow / capacity, 5));
  }
};

constexpr std::array<Road, 4> kRoads{
    {{"motorway", 15, 4}, {"tunnel", 12, 2}, {"ring road", 28, 3}, {"old town", 22, 1.5}}};
constexpr double kDemand = 9;  // thousands of cars an hour
constexpr double kMinutesPerEuro = 3;

}  // namespace

int main() {
  using bilevel::Vector;
  const auto lost_revenue =
      bilevel::autodiff([]<class T>(const Vector<T>& toll, const Vector<T>& flow) -> T {
        return -(toll[0] * flow[0] + toll[1] * flow[1]);
      });
  const auto potential =
      bilevel::autodiff([]<class T>(const Vector<T>& toll, const Vector<T>& flow) -> T {
        T sum = kMinutesPerEuro * (toll[0] * flow[0] + toll[1] * flow[1]);
        for (int road = 0; road < 4; ++road) sum += kRoads[road].potential(flow[road]);
        return sum;
      });
  const auto old_town_limit =
      bilevel::autodiff(1, []<class T>(const Vector<T>&, const Vector<T>& flow, Vector<T>& out) {
        out[0] = flow[3] - 2.0;
      });

  const auto problem = bilevel::Problem(lost_revenue, potential)
                           .with_upper_inequalities(old_town_limit)
                           .with_x_set(bilevel::Box(Eigen::Vector2d(0, 0), Eigen::Vector2d(8, 8)))
                           .with_y_set(bilevel::Simplex(kDemand));
  const auto result =
      bilevel::solve(problem, Eigen::Vector2d(1, 1), Eigen::Vector4d::Constant(kDemand / 4));

  std::printf("%s\nrevenue: %.0f euros an hour\n", result.summary().c_str(),
              -1000 * result.upper_value);
  std::puts("road        toll   cars/h  minutes  minutes with the toll");
  for (int road = 0; road < 4; ++road) {
    const double toll = road < 2 ? result.x[road] : 0;
    const double minutes = kRoads[road].minutes(result.y[road]);
    std::printf("%-10s %5.2f %8.0f %8.1f %8.1f\n", kRoads[road].name, toll, 1000 * result.y[road],
                minutes, minutes + kMinutesPerEuro * toll);
  }
  return result.converged() ? 0 : 1;
}

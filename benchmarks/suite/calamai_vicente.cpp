#include "benchmarks/suite/calamai_vicente.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <numbers>
#include <numeric>
#include <vector>

#include "bilevel/core/checks.hpp"
#include "bilevel/core/random.hpp"

namespace suite {
namespace {

/// Three layers of plane rotations, each between random pairs of coordinates.
class Rotation {
 public:
  Rotation(Index size, bilevel::Random& random) {
    std::vector<Index> order(size);
    std::iota(order.begin(), order.end(), 0);
    for (int layer = 0; layer < 3; ++layer) {
      random.shuffle(order);
      for (Index k = 0; k + 1 < size; k += 2) {
        const double angle = random.uniform(0, 2 * std::numbers::pi);
        planes_.push_back({order[k], order[k + 1], std::cos(angle), std::sin(angle)});
      }
    }
  }

  void apply(Out v) const {
    for (const Plane& plane : planes_) plane.turn(v, plane.sine);
  }
  void undo(Out v) const {
    std::for_each(planes_.rbegin(), planes_.rend(),
                  [&](const Plane& plane) { plane.turn(v, -plane.sine); });
  }

 private:
  struct Plane {
    void turn(Out& v, double signed_sine) const {
      const double first = v[i];
      v[i] = cosine * first - signed_sine * v[j];
      v[j] = signed_sine * first + cosine * v[j];
    }

    Index i, j;
    double cosine, sine;
  };

  std::vector<Plane> planes_;
};

struct Pieces {
  /// The variables of the pieces, in this thread's buffers.
  [[nodiscard]] const Vector& u(In x) const {
    thread_local Vector rotated;
    p.apply(rotated = x);
    return rotated;
  }
  [[nodiscard]] const Vector& v(In y) const {
    thread_local Vector rotated;
    q.apply(rotated = y);
    return rotated;
  }

  Rotation p, q;
  Vector rho;
};

/// |x - target|^2 / 2 + |y|^2 / 2, where P target = 1.
struct PiecesUpper {
  double operator()(In x, In y) const { return ((x - target).squaredNorm() + y.squaredNorm()) / 2; }
  void gradient(In x, In y, Out dx, Out dy) const {
    dx = x - target;
    dy = y;
  }
  static void gradient_y(In /*x*/, In y, Out dy) { dy = y; }
  double value_and_gradient(In x, In y, Out dx, Out dy) const {
    gradient(x, y, dx, dy);
    return (*this)(x, y);
  }

  Vector target;
};

struct PiecesLower {
  double operator()(In x, In y) const {
    return y.squaredNorm() / 2 - pieces->u(x).dot(pieces->v(y));
  }
  void gradient_y(In x, In y, Out dy) const {
    pieces->q.undo(dy = pieces->u(x));
    dy = y - dy;
  }
  void gradient(In x, In y, Out dx, Out dy) const {
    pieces->p.undo(dx = -pieces->v(y));
    gradient_y(x, y, dy);
  }
  double value_and_gradient(In x, In y, Out dx, Out dy) const {
    gradient(x, y, dx, dy);
    return y.squaredNorm() / 2 + x.dot(dx);
  }

  std::shared_ptr<const Pieces> pieces;
};

/// Three blocks of rows: u - v - 1, 1 - u - v and u + v - rho.
struct PiecesRows {
  [[nodiscard]] Index size() const { return 3 * pieces->rho.size(); }

  void operator()(In x, In y, Out values) const {
    const auto u = pieces->u(x).array(), v = pieces->v(y).array();
    const Index n = x.size();
    values.head(n) = u - v - 1;
    values.segment(n, n) = 1 - u - v;
    values.tail(n) = u + v - pieces->rho.array();
  }
  void gradient_y(In /*x*/, In /*y*/, In weights, Out dy) const {
    const Index n = dy.size();
    pieces->q.undo(dy = weights.tail(n) - weights.head(n) - weights.segment(n, n));
  }
  void gradient(In x, In y, In weights, Out dx, Out dy) const {
    const Index n = dx.size();
    pieces->p.undo(dx = weights.tail(n) + weights.head(n) - weights.segment(n, n));
    gradient_y(x, y, weights, dy);
  }
  void jacobian(In x, In /*y*/, MatrixOut in_x, MatrixOut in_y) const {
    const Index n = x.size();
    for (Index j = 0; j < n; ++j) {
      auto du = in_x.col(j).tail(n), dv = in_y.col(j).tail(n);
      pieces->p.apply(du = Vector::Unit(n, j));
      pieces->q.apply(dv = Vector::Unit(n, j));
      in_x.col(j).head(n) = du;
      in_x.col(j).segment(n, n) = -du;
      in_y.col(j).head(n) = in_y.col(j).segment(n, n) = -dv;
    }
  }

  std::shared_ptr<const Pieces> pieces;
};

/// Equal shares of the four kinds of piece: one minimum, the far one global, a tie, the near one
/// global.
Vector draw_rho(Index size, bilevel::Random& random) {
  Vector rho(size);
  for (Index i = 0; i < size; ++i) {
    rho[i] = std::array{1.0, random.uniform(1.1, 1.9), 2.0, random.uniform(2.1, 3)}[i % 4];
  }
  return rho;
}

}  // namespace

Instance calamai_vicente(Index size, std::uint64_t seed) {
  bilevel::detail::require(size >= 1, "size must be at least 1, but is ", size);
  bilevel::Random random(seed);
  const auto pieces = std::make_shared<const Pieces>(
      Pieces{Rotation(size, random), Rotation(size, random), draw_rho(size, random)});
  Vector target = Vector::Ones(size);
  pieces->p.undo(target);
  return {.name = bilevel::detail::text("CalamaiVicente", size, "-", seed),
          .source = "Calamai and Vicente (1994)",
          .problem = make_problem(Objective(PiecesUpper{target}), Objective(PiecesLower{pieces}),
                                  Rows(PiecesRows{pieces}), Rows(), Rows()),
          .x0 = random.normal_vector(size),
          .y0 = random.normal_vector(size),
          .best = (pieces->rho.array() - 1).square().min(1.0).sum() / 4,
          .quadratic = true,
          .lower_value = [pieces](In x) {
            const auto u = pieces->u(x).array();
            const auto v = u.max((u - 1).abs()).min(pieces->rho.array() - u);
            return (v * (v / 2 - u)).sum();
          }};
}

}  // namespace suite

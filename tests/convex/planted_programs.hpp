#pragma once

#include <cmath>
#include <vector>

#include "bilevel/convex/matrix_program.hpp"
#include "bilevel/core/random.hpp"

namespace planted {

using bilevel::Index;
using Vec = bilevel::Vector<double>;
using Entries = std::vector<Eigen::Triplet<double>>;
inline constexpr double inf = bilevel::infinity<double>;

struct Kind {
  double curved = 0;      ///< The share of the variables that Q holds.
  double degenerate = 0;  ///< The share of the active constraints whose multiplier is zero.
  double spread = 0;      ///< The rows and the objective are scaled by up to 10 to this power.
};

/// A sparse program that is built around a solution and its multipliers. It has free, boxed and
/// fixed variables, equalities that repeat one another, and penalised rows.
struct Program {
  Program(Index n, Index m, Kind kind, std::uint64_t seed) : matrices(n, m), point(n) {
    bilevel::Random random(seed);
    auto& p = matrices;
    const auto force = [&] {
      return random.uniform() < kind.degenerate ? 0 : random.uniform(0.1, 3);
    };
    const auto close_to = [&](Index j) { return (j + random.index(12)) % n; };
    Entries q, a;
    for (Index j = 0; j < n; ++j) {
      point[j] = 3 * random.normal();
      const Index type = random.index(10);
      if (type < 8) p.lower[j] = point[j] - (type < 4 ? 0 : random.uniform(0.1, 5));
      if (type % 3 == 0 && type < 8)
        p.upper[j] = point[j] + (type % 6 == 0 ? 0 : random.uniform(0.1, 5));
      p.c[j] = type < 4 ? force() : type == 6 ? -force() : 0;
      if (random.uniform() >= kind.curved) continue;
      const Index k = close_to(j);
      const double s = random.normal(), t = random.normal();
      q.insert(q.end(), {{int(j), int(j), s * s},
                         {int(k), int(k), t * t},
                         {int(j), int(k), s * t},
                         {int(k), int(j), s * t}});
    }
    Vec z(m), slack = Vec::Zero(m);
    for (Index i = 0; i < m; ++i) {
      const double scale = std::pow(10, kind.spread * random.uniform(-1, 1));
      const Index type = i % 10;
      for (int k = 0; k < 4; ++k) {
        const auto twin = type == 1 ? a[a.size() - 4] : Eigen::Triplet<double>();
        a.emplace_back(i, type == 1 ? twin.col() : close_to(i * n / m),
                       type == 1 ? 2 * twin.value() : scale * random.normal());
      }
      if (type < 3) p.least[i] = -inf;
      z[i] = type < 3 ? random.normal() : type < 6 ? force() : type == 9 ? 1 : 0;
      z[i] /= type == 1 ? inf : scale;
      if (type >= 6) slack[i] = (type == 9 ? -1 : 1) * scale * random.uniform(0.1, 3);
      if (type == 9) p.most[i] = z[i];
    }
    p.Q.setFromTriplets(q.begin(), q.end());
    p.A.setFromTriplets(a.begin(), a.end());
    p.b = p.A * point + slack;
    p.c -= p.Q * point + p.A.transpose() * z;
    weight = std::pow(10, kind.spread * random.uniform(-1, 1));
    p.Q *= weight, p.c *= weight, p.most *= weight;
    multipliers = weight * z;
  }

  /// The objective with its penalties, over its scale; infinite outside the constraints.
  [[nodiscard]] double value(const Vec& u) const {
    const auto& p = matrices;
    Vec rows(p.rows());
    double sum = p.evaluate(u, rows);
    for (Index i = 0; i < rows.size(); ++i) {
      const double price = rows[i] > 0 ? p.most[i] : p.least[i];
      if (std::isfinite(price)) sum += price * rows[i];
      if (std::isinf(price) && std::abs(rows[i]) > 1e-7 * p.A.row(i).norm()) return inf;
    }
    return (u - p.lower).minCoeff() < 0 || (p.upper - u).minCoeff() < 0 ? inf : sum / weight;
  }

  bilevel::MatrixProgram<> matrices;
  Vec point, multipliers;
  double weight = 1;
};

}  // namespace planted

#pragma once

#include <functional>
#include <initializer_list>

#include "bilevel/problem/minimax_problem.hpp"
#include "bilevel/problem/problem.hpp"

/// Functors of one type each, so that the tests share few instantiations of a solver.
namespace testing {

using bilevel::In;
using bilevel::Index;
using bilevel::Out;
using Vec = Eigen::VectorXd;

inline Vec vec(std::initializer_list<double> entries) {
  return Eigen::Map<const Vec>(entries.begin(), static_cast<Index>(entries.size()));
}

/// An objective, times `scale`.
struct Scalar {
  template <bilevel::Objective Functor>
  explicit Scalar(const Functor& f, double factor = 1)
      : value(f),
        slope([f](In x, In y, Out& dx, Out& dy) { f.gradient(x, y, dx, dy); }),
        scale(factor) {}

  double operator()(In x, In y) const { return scale * value(x, y); }
  void gradient(In x, In y, Out dx, Out dy) const {
    slope(x, y, dx, dy);
    dx *= scale;
    dy *= scale;
  }

  std::function<double(In, In)> value;
  std::function<void(In, In, Out&, Out&)> slope;
  double scale;
};

/// Constraints, each row times its entry of `scales`. The default has no rows.
struct Rows {
  Rows() = default;
  template <bilevel::Constraints Functor>
  explicit Rows(const Functor& g)
      : values([g](In x, In y, Out& out) { g(x, y, out); }),
        slope([g](In x, In y, In w, Out& dx, Out& dy) { g.gradient(x, y, w, dx, dy); }),
        scales(Vec::Ones(g.size())) {}

  [[nodiscard]] Index size() const { return scales.size(); }
  void operator()(In x, In y, Out out) const {
    values(x, y, out);
    out.array() *= scales.array();
  }
  void gradient(In x, In y, In weights, Out dx, Out dy) const {
    slope(x, y, weights.cwiseProduct(scales), dx, dy);
  }

  std::function<void(In, In, Out&)> values;
  std::function<void(In, In, In, Out&, Out&)> slope;
  Vec scales;
};

/// An objective of a minimax problem.
struct Saddle {
  template <bilevel::SaddleObjective Functor>
  explicit Saddle(const Functor& f)
      : value(f), slope([f](In x, In y, In z, Out& dx, Out& dy, Out& dz) {
          f.gradient(x, y, z, dx, dy, dz);
        }) {}

  double operator()(In x, In y, In z) const { return value(x, y, z); }
  void gradient(In x, In y, In z, Out dx, Out dy, Out dz) const { slope(x, y, z, dx, dy, dz); }

  std::function<double(In, In, In)> value;
  std::function<void(In, In, In, Out&, Out&, Out&)> slope;
};

/// Shows a set through its projection alone, as a user's own set would be.
struct Projected {
  template <bilevel::Projection<double> Set>
  explicit Projected(const Set& set) : projection([set](Out& v) { set.project(v); }) {}
  void project(Out v) const { projection(v); }

  std::function<void(Out&)> projection;
};

inline auto problem(const Scalar& upper, const Scalar& lower, const Rows& g = {},
                    const Rows& h = {}, const Rows& upper_rows = {}) {
  return bilevel::Problem(upper, lower)
      .with_lower_inequalities(g)
      .with_lower_equalities(h)
      .with_upper_inequalities(upper_rows);
}

}  // namespace testing

/// Formulas in x, y and z, whose entries have the type T.
#define TEST_ARGUMENT(name) [[maybe_unused]] const bilevel::Vector<T>& name
#define SCALAR(...)                    \
  ::testing::Scalar(bilevel::autodiff( \
      [=]<class T>(TEST_ARGUMENT(x), TEST_ARGUMENT(y)) -> T { return __VA_ARGS__; }))
#define SADDLE(...)                                                                               \
  ::testing::Saddle(                                                                              \
      bilevel::autodiff([=]<class T>(TEST_ARGUMENT(x), TEST_ARGUMENT(y), TEST_ARGUMENT(z)) -> T { \
        return __VA_ARGS__;                                                                       \
      }))
#define ROWS(count, ...)                                                        \
  ::testing::Rows(                                                              \
      bilevel::autodiff(count, [=]<class T>(TEST_ARGUMENT(x), TEST_ARGUMENT(y), \
                                            bilevel::Vector<T>& out) { out << __VA_ARGS__; }))

#pragma once

#include <array>
#include <cmath>
#include <string_view>

#include "bilevel/core/random.hpp"
#include "bilevel/problem/problem.hpp"
#include "bilevel/sets/box.hpp"

namespace ip_dca_benchmark {

using bilevel::In, bilevel::Index, bilevel::Out;
using Matrix = bilevel::Matrix<double>;
using Vector = bilevel::Vector<double>;

/// The BOLIB problems whose upper level is convex and whose lower level is jointly convex.
inline constexpr std::array<std::string_view, 39> jointly_convex{"AiyoshiShimizu1984Ex2",
                                                                 "Bard1984a",
                                                                 "Bard1984b",
                                                                 "Bard1988Ex2",
                                                                 "Bard1991Ex2",
                                                                 "BardBook1998",
                                                                 "BenAyedBlair1990a",
                                                                 "BenAyedBlair1990b",
                                                                 "BialasKarwan1984b",
                                                                 "CandlerTownsley1982",
                                                                 "ClarkWesterberg1990a",
                                                                 "ClarkWesterberg1990b",
                                                                 "Colson2002BIPA3",
                                                                 "Colson2002BIPA5",
                                                                 "DeSilva1978",
                                                                 "Dempe1992b",
                                                                 "FalkLiu1995",
                                                                 "FloudasEtal2013",
                                                                 "FrankeEtal2018Ex511",
                                                                 "FrankeEtal2018Ex513",
                                                                 "GlackinEtal2009",
                                                                 "GumusFloudas2001Ex1",
                                                                 "HatzEtal2013",
                                                                 "HaurieSavardWhite1990",
                                                                 "HuHuangZhang2009",
                                                                 "LamparielloSagratella2017Ex31",
                                                                 "LamparielloSagratella2017Ex32",
                                                                 "LamparielloSagratella2017Ex35",
                                                                 "LanWenShihLee2007",
                                                                 "MershaDempe2006Ex1",
                                                                 "MershaDempe2006Ex2",
                                                                 "SahinCiric1998Ex2",
                                                                 "ShimizuAiyoshi1981Ex1",
                                                                 "ShimizuEtal1997b",
                                                                 "SinhaMaloDeb2014TP8",
                                                                 "TuyEtal1993",
                                                                 "TuyEtal2007",
                                                                 "VisweswaranEtal1996",
                                                                 "WangJiaoLi2005"};

/// |A y - b|^2 / 2.
struct Residual {
  Matrix a;
  Vector b;

  double operator()(In /*x*/, In y) const { return (a * y - b).squaredNorm() / 2; }
  void gradient(In /*x*/, In y, Out dx, Out dy) const {
    dx.setZero();
    dy = a.transpose() * (a * y - b);
  }
};

/// The lasso with the penalty 1 / x, in its jointly convex form.
struct Lasso {
  static constexpr bool nonsmooth = true;
  Residual loss;

  double operator()(In x, In y) const { return loss(x, y) / x[0] + y.lpNorm<1>(); }
  void gradient(In x, In y, Out dx, Out dy) const {
    loss.gradient(x, y, dx, dy);
    dx[0] = -loss(x, y) / (x[0] * x[0]);
    dy = dy.array() / x[0] + y.array().sign();
  }
};

/// Ridge regression with a penalty 1 / x_i for each feature.
struct Ridge {
  Residual loss;

  double operator()(In x, In y) const { return loss(x, y) + y.dot(y.cwiseQuotient(x)) / 2; }
  void gradient(In x, In y, Out dx, Out dy) const {
    loss.gradient(x, y, dx, dy);
    dx = -y.cwiseQuotient(x).cwiseAbs2() / 2;
    dy += y.cwiseQuotient(x);
  }
};

/// Tunes the penalties on a validation set, with noisy data of which half the features matter.
template <class Lower>
auto tuning_problem(Index features, Index penalties, std::uint64_t seed) {
  bilevel::Random random(seed);
  Vector truth = random.normal_vector(features);
  truth.tail(features / 2).setZero();
  const auto draw = [&] {
    const Index rows = 3 * features;
    const Matrix a = random.normal_vector(rows * features).reshaped(rows, features);
    const Vector b = a * truth + truth.norm() * random.normal_vector(rows);
    return Residual{a / std::sqrt(rows), b / std::sqrt(rows)};
  };
  const Residual validation = draw();
  return bilevel::Problem(validation, Lower{draw()})
      .with_x_set(bilevel::Box(Vector::Constant(penalties, 0.1), Vector::Constant(penalties, 100)));
}

}  // namespace ip_dca_benchmark

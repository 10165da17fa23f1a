#include <array>
#include <numbers>

#include "benchmarks/bolib/definition.hpp"

namespace suite::definitions {

std::vector<Definition> d_to_h() {
  return {
      {.name = "DeSilva1978",
       .source = "De Silva (1978)",
       .F =
           [](auto x, auto y) {
             return square(y[0]) + square(y[1]) + square(x[0] - 1) + square(x[1] - 1) - 2;
           },
       .f = [](auto x, auto y) { return square(x[0] - y[0]) + square(x[1] - y[1]); },
       .g =
           [](auto, auto y) {
             return std::array{0.5 - y[0], 0.5 - y[1], y[0] - 1.5, y[1] - 1.5};
           },
       .x0 = {0, 0},
       .y0 = {1, 1},
       .best = -1},

      {.name = "Dempe1992b",
       .source = "Dempe (1992)",
       .F = [](auto x, auto y) { return square(x[0] - 3.5) + square(y[0] + 4); },
       .f = [](auto, auto y) { return square(y[0] - 3); },
       .g = [](auto x, auto y) { return std::array{-x[0] + square(y[0])}; },
       .x0 = {-1},
       .y0 = {-1},
       .best = 28.25},

      {.name = "DempeDutta2012Ex24",
       .source = "Dempe and Dutta (2012)",
       .F = [](auto x, auto y) { return square(y[0]) + square(x[0] - 1); },
       .f = [](auto x, auto y) { return square(x[0]) * y[0]; },
       .g = [](auto, auto y) { return std::array{square(y[0])}; },
       .x0 = {1},
       .y0 = {1},
       .best = 0},

      {.name = "DempeEtal2012",
       .source = "Dempe et al. (2012)",
       .F = [](auto x, auto) { return x[0]; },
       .G =
           [](auto x, auto) {
             return std::array{-x[0] - 1, x[0] - 1};
           },
       .f = [](auto x, auto y) { return x[0] * y[0]; },
       .g =
           [](auto, auto y) {
             return std::array{-y[0], y[0] - 1};
           },
       .x0 = {1},
       .y0 = {1},
       .best = -1},

      {.name = "DempeFranke2011Ex41",
       .source = "Dempe and Franke (2011)",
       .F = [](auto x, auto y) { return x[0] + square(y[0]) + square(y[1]); },
       .G =
           [](auto x, auto) {
             return std::array{-x[0] - 1, x[0] - 1, -x[1] - 1, x[1] + 1};
           },
       .f = [](auto x, auto y) { return x[0] * y[0] + x[1] * y[1]; },
       .g =
           [](auto, auto y) {
             return std::array{-2 * y[0] + y[1], y[0] - 2, y[1] - 2, -y[1]};
           },
       .x0 = {1, 1},
       .y0 = {1, 1},
       .best = 5},

      {.name = "DempeFranke2014Ex38",
       .source = "Dempe and Franke (2014)",
       .F = [](auto x, auto y) { return 2 * x[0] + x[1] + 2 * y[0] - y[1]; },
       .G =
           [](auto x, auto) {
             return std::array{-x[0] - 1, x[0] - 1, -x[1] - 1, x[1] + 0.75};
           },
       .f = [](auto x, auto y) { return x[0] * y[0] + x[1] * y[1]; },
       .g =
           [](auto, auto y) {
             return std::array{-2 * y[0] + y[1], y[0] - 2, y[1] - 2, -y[1]};
           },
       .x0 = {1, 1},
       .y0 = {1, 1},
       .best = -1},

      {.name = "DempeLohse2011Ex31a",
       .source = "Dempe and Lohse (2011)",
       .F = [](auto x,
               auto y) { return -3 * y[0] - 3 * y[1] + square(x[0] - 0.5) + square(x[1] - 0.5); },
       .f = [](auto x, auto y) { return x[0] * y[0] + x[1] * y[1]; },
       .g =
           [](auto, auto y) {
             return std::array{y[0] + y[1] - 2, -y[0] + y[1], -y[0], -y[1]};
           },
       .x0 = {1, 1},
       .y0 = {1, 1},
       .best = -5.75},

      {.name = "DesignCentringP1",
       .source = "Zhou, Zemkoho and Tin (2020)",
       .F = [](auto x, auto) { return -std::numbers::pi * (square(x[2]) * x[2]); },
       .G =
           [](auto, auto y) {
             return std::array{-y[0] - square(y[1]), 0.25 * y[2] + y[3] - 0.75, -y[5] - 1};
           },
       .f = [](auto, auto y) { return y[0] + square(y[1]) - 0.25 * y[2] - y[3] + y[5]; },
       .g =
           [](auto x, auto y) {
             return std::array{-square(x[2]) + square(x[0] - y[0]) + square(x[1] - y[1]),
                               -square(x[2]) + square(x[0] - y[2]) + square(x[1] - y[3]),
                               -square(x[2]) + square(x[0] - y[4]) + square(x[1] - y[5])};
           },
       .x0 = {1, 1, 1},
       .y0 = {1, 1, 1, 1, 1, 1},
       .best = -1.431927946},

      {.name = "DesignCentringP3",
       .source = "Zhou, Zemkoho and Tin (2020)",
       .F = [](auto x, auto) { return -std::numbers::pi * abs(x[2] * x[5] - x[3] * x[4]); },
       .G =
           [](auto, auto y) {
             return std::array{-y[0] - square(y[1]), 0.25 * y[2] + y[3] - 0.75, -y[5] - 1};
           },
       .f = [](auto, auto y) { return y[0] + square(y[1]) - 0.25 * y[2] - y[3] + y[5]; },
       .g =
           [](auto x, auto y) {
             // Each point of y lies in the ellipse with centre (x0, x1) and axes [x2 x3; x4 x5].
             const auto determinant = x[2] * x[5] - x[3] * x[4];
             const auto outside = [&](int point) {
               const auto u = y[2 * point] - x[0], v = y[2 * point + 1] - x[1];
               return (square(x[5] * u - x[3] * v) + square(x[2] * v - x[4] * u)) /
                          square(determinant) -
                      1;
             };
             return std::array{outside(0), outside(1), outside(2)};
           },
       .x0 = {1, 1, 1, 0, 0, 1},
       .y0 = {1, 1, 1, 1, 1, 1},
       .best = -3.723369071},

      {.name = "FalkLiu1995",
       .source = "Falk and Liu (1995)",
       .F =
           [](auto x, auto y) {
             return square(y[0]) + square(y[1]) + square(x[0] - 1.5) + square(x[1] - 1.5) - 4.5;
           },
       .f = [](auto x, auto y) { return square(x[0] - y[0]) + square(x[1] - y[1]); },
       .g =
           [](auto, auto y) {
             return std::array{0.5 - y[0], 0.5 - y[1], y[0] - 1.5, y[1] - 1.5};
           },
       .x0 = {0, 0},
       .y0 = {1, 1},
       .best = -2.25},

      {.name = "FloudasEtal2013",
       .source = "Floudas et al. (2013)",
       .F = [](auto x, auto y) { return 2 * x[0] + 2 * x[1] - 3 * y[0] - 3 * y[1] - 60; },
       .G =
           [](auto x, auto) {
             return std::array{x[0] - 50, x[1] - 50, -x[0], -x[1]};
           },
       .f = [](auto x, auto y) { return square(-x[0] + y[0] + 20) + square(-x[1] + y[1] + 20); },
       .g =
           [](auto x, auto y) {
             return std::array{-x[0] + 2 * y[0] + 10,
                               -x[1] + 2 * y[1] + 10,
                               x[0] + x[1] + y[0] - 2 * y[1] - 40,
                               -y[0] - 10,
                               -y[1] - 10,
                               y[0] - 20,
                               y[1] - 20};
           },
       .x0 = {10, 10},
       .y0 = {20, 20},
       .best = 0},

      {.name = "FrankeEtal2018Ex511",
       .source = "Franke et al. (2018)",
       .F =
           [](auto, auto y) {
             return 0.5 * square(y[1]) + 0.5 * square(y[0] - 2) + 0.5 * square(y[2] - 2);
           },
       .f = [](auto, auto y) { return y[0] + y[1] + y[2]; },
       .g =
           [](auto, auto y) {
             return std::array{-y[0] - y[1], -y[0] + y[1], -y[0], -y[2]};
           },
       .x0 = {1},
       .y0 = {1, 1, 1},
       .best = 3},

      {.name = "FrankeEtal2018Ex513",
       .source = "Franke et al. (2018)",
       .F = [](auto, auto y) { return -y[1]; },
       .f = [](auto, auto y) { return y[2]; },
       .g =
           [](auto, auto y) {
             return std::array{square(y[0]) - y[2], square(y[0]) + square(y[1]) - 1, -y[2]};
           },
       .x0 = {1},
       .y0 = {1, 1, 1},
       .best = -1},

      {.name = "GlackinEtal2009",
       .source = "Glackin et al. (2009)",
       .F = [](auto x, auto y) { return -2 * x[0] + 4 * x[1] + 3 * y[0]; },
       .G =
           [](auto x, auto) {
             return std::array{x[0] - x[1] + 1, -x[0], -x[1]};
           },
       .f = [](auto, auto y) { return -y[0]; },
       .g =
           [](auto x, auto y) {
             return std::array{x[0] + x[1] + y[0] - 4, 2 * x[0] + 2 * x[1] + y[0] - 6, -y[0]};
           },
       .x0 = {0, 1},
       .y0 = {0},
       .best = 6},

      {.name = "GumusFloudas2001Ex1",
       .source = "Gumus and Floudas (2001)",
       .F = [](auto x, auto y) { return 16 * square(x[0]) + 9 * square(y[0]); },
       .G =
           [](auto x, auto y) {
             return std::array{-x[0], x[0] - 12.5, -4 * x[0] + y[0]};
           },
       .f = [](auto x, auto y) { return square(square(x[0] + y[0] - 20)); },
       .g =
           [](auto x, auto y) {
             return std::array{-y[0], y[0] - 50, 4 * x[0] + y[0] - 50};
           },
       .x0 = {1},
       .y0 = {1},
       .best = 2250},

      {.name = "HatzEtal2013",
       .source = "Hatz et al. (2013)",
       .F = [](auto x, auto y) { return -x[0] + 2 * y[0] + y[1]; },
       .f = [](auto x, auto y) { return square(y[1]) + square(x[0] - y[0]); },
       .g =
           [](auto, auto y) {
             return std::array{-y[0], -y[1]};
           },
       .x0 = {1},
       .y0 = {1, 1},
       .best = 0},

      {.name = "HaurieSavardWhite1990",
       .source = "Haurie, Savard and White (1990)",
       .F = [](auto x, auto y) { return x[0] + 5 * y[0]; },
       .f = [](auto, auto y) { return -y[0]; },
       .g =
           [](auto x, auto y) {
             return std::array{-3 * x[0] + 2 * y[0] - 6, 3 * x[0] + 4 * y[0] - 48,
                               2 * x[0] - 5 * y[0] - 9, -x[0] - y[0] + 8};
           },
       .x0 = {1},
       .y0 = {1},
       .best = 27},

      {.name = "HenrionSurowiec2011",
       .source = "Henrion and Surowiec (2011)",
       .F = [](auto x, auto) { return square(x[0]); },
       .f = [](auto x, auto y) { return -y[0] * (x[0] - 0.5 * y[0]); },
       .x0 = {1},
       .y0 = {1},
       .best = 0},

      {.name = "HuHuangZhang2009",
       .source = "Hu, Huang and Zhang (2009)",
       .F = [](auto x, auto y) { return -4 * x[0] - y[0] - y[1]; },
       .G = [](auto x, auto) { return std::array{-x[0]}; },
       .f = [](auto x, auto y) { return -x[0] - 3 * y[0]; },
       .g =
           [](auto x, auto y) {
             return std::array{x[0] + y[0] + y[1] - 25.0 / 9, x[0] + y[1] - 2,
                               y[0] + y[1] - 8.0 / 9, -y[0], -y[1]};
           },
       .x0 = {1},
       .y0 = {1, 1},
       .best = -8.777777778},
  };
}

}  // namespace suite::definitions

#include <array>
#include <numeric>

#include "benchmarks/bolib/definition.hpp"

namespace suite::definitions {

std::vector<Definition> r_to_z() {
  return {
      {.name = "RobustPortfolioP1",
       .source = "Zhou, Zemkoho and Tin (2020)",
       .F = [](auto x, auto) { return -x[10]; },
       .G =
           [](auto x, auto y) {
             const auto total = std::accumulate(x + 1, x + 10, x[0]);
             return std::array{-std::inner_product(x, x + 10, y, -x[10]),
                               -x[0],
                               -x[1],
                               -x[2],
                               -x[3],
                               -x[4],
                               -x[5],
                               -x[6],
                               -x[7],
                               -x[8],
                               -x[9],
                               total - 1,
                               1 - total};
           },
       .f = [](auto x, auto y) { return std::inner_product(x, x + 10, y, -x[10]); },
       .g =
           [](auto, auto y) {
             // Returns lie in an ellipsoid: return i has mean 1.15 + i / 200 and variance 11 i /
             // 18000.
             auto distance = square(y[0] - 1.155) * (18000.0 / 11);
             for (int i = 2; i <= 10; ++i) {
               distance += square(y[i - 1] - (1.15 + i / 200.0)) * (18000.0 / (11 * i));
             }
             return std::array{distance - 2.25, -y[0], -y[1], -y[2], -y[3], -y[4],
                               -y[5],           -y[6], -y[7], -y[8], -y[9]};
           },
       .x0 = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1},
       .y0 = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1},
       .best = -1.15},

      {.name = "SahinCiric1998Ex2",
       .source = "Sahin and Ciric (1998)",
       .F = [](auto x, auto y) { return square(x[0] - 3) + square(y[0] - 2); },
       .G =
           [](auto x, auto) {
             return std::array{-x[0], x[0] - 8};
           },
       .f = [](auto, auto y) { return square(y[0] - 5); },
       .g =
           [](auto x, auto y) {
             return std::array{-2 * x[0] + y[0] - 1, x[0] - 2 * y[0] + 2, x[0] + 2 * y[0] - 14};
           },
       .x0 = {1},
       .y0 = {1},
       .best = 5},

      {.name = "ShimizuAiyoshi1981Ex1",
       .source = "Shimizu and Aiyoshi (1981)",
       .F = [](auto x, auto y) { return square(x[0]) + square(y[0] - 10); },
       .G =
           [](auto x, auto y) {
             return std::array{x[0] - 15, -x[0] + y[0], -x[0]};
           },
       .f = [](auto x, auto y) { return square(x[0] + 2 * y[0] - 30); },
       .g =
           [](auto x, auto y) {
             return std::array{x[0] + y[0] - 20, y[0] - 20, -y[0]};
           },
       .x0 = {1},
       .y0 = {1},
       .best = 100},

      {.name = "ShimizuEtal1997a",
       .source = "Shimizu et al. (1997)",
       .F = [](auto x, auto y) { return square(x[0] - 5) + square(2 * y[0] + 1); },
       .f = [](auto x, auto y) { return -1.5 * x[0] * y[0] + square(y[0] - 1); },
       .g =
           [](auto x, auto y) {
             return std::array{-3 * x[0] + y[0] + 3, x[0] - 0.5 * y[0] - 4, x[0] + y[0] - 7};
           },
       .x0 = {1},
       .y0 = {1},
       .best = 16.89189189},

      {.name = "ShimizuEtal1997b",
       .source = "Shimizu et al. (1997)",
       .F = [](auto x, auto y) { return 16 * square(x[0]) + 9 * square(y[0]); },
       .G =
           [](auto x, auto y) {
             return std::array{-x[0], -4 * x[0] + y[0]};
           },
       .f = [](auto x, auto y) { return square(square(x[0] + y[0] - 20)); },
       .g =
           [](auto x, auto y) {
             return std::array{-y[0], 4 * x[0] + y[0] - 50};
           },
       .x0 = {1},
       .y0 = {1},
       .best = 2250},

      {.name = "SinhaMaloDeb2014TP6",
       .source = "Sinha, Malo and Deb (2014)",
       .F = [](auto x, auto y) { return -2 * x[0] + 2 * y[0] + square(x[0] - 1); },
       .G = [](auto x, auto) { return std::array{-x[0]}; },
       .f = [](auto x,
               auto y) { return x[0] * y[0] + square(2 * y[0] - 4) + square(2 * y[1] - 1); },
       .g =
           [](auto x, auto y) {
             return std::array{-y[0],
                               -y[1],
                               4 * x[0] + 5 * y[0] + 4 * y[1] - 12,
                               -4 * x[0] - 5 * y[0] + 4 * y[1] + 4,
                               4 * x[0] - 4 * y[0] + 5 * y[1] - 4,
                               -4 * x[0] + 4 * y[0] + 5 * y[1] - 4};
           },
       .x0 = {1},
       .y0 = {1, 1},
       .best = -1.209876543},

      {.name = "SinhaMaloDeb2014TP8",
       .source = "Sinha, Malo and Deb (2014)",
       .F = [](auto x, auto y) { return square(-2 * x[0] - 2 * x[1] + 3 * y[0] + 3 * y[1] + 60); },
       .G =
           [](auto x, auto y) {
             return std::array{-x[0], -x[1], x[0] - 50, x[1] - 50,
                               x[0] + x[1] + y[0] - 2 * y[1] - 40};
           },
       .f = [](auto x, auto y) { return square(-x[0] + y[0] + 20) + square(-x[1] + y[1] + 20); },
       .g =
           [](auto x, auto y) {
             return std::array{-x[0] + 2 * y[0] + 10,
                               -x[1] + 2 * y[1] + 10,
                               y[0] - 20,
                               y[1] - 20,
                               -y[0] - 10,
                               -y[1] - 10};
           },
       .x0 = {1, 1},
       .y0 = {1, 1},
       .best = 0},

      {.name = "TollSettingP2",
       .source = "Zhou, Zemkoho and Tin (2020)",
       .F =
           [](auto x, auto y) {
             return -x[0] * (y[0] + y[1]) - x[1] * (y[2] + y[3]) - x[2] * (y[4] + y[5]);
           },
       .G =
           [](auto x, auto) {
             return std::array{-x[0], -x[1], -x[2]};
           },
       .f =
           [](auto x, auto y) {
             return 2 * x[0] * y[0] + 2 * x[0] * y[1] + 2 * x[1] * y[2] + 2 * x[1] * y[3] +
                    2 * x[2] * y[4] + 2 * x[2] * y[5] + 7 * y[9] + 2 * y[10] + 4 * y[11] +
                    29 * y[12] + 20 * y[13] + 12 * y[14] + 8 * y[15] + 5 * y[16] + 2 * y[17] +
                    5 * y[6] + 7 * y[7] + 14 * y[8];
           },
       .g =
           [](auto, auto y) {
             return std::array{y[6] + y[7] + y[8] - 1,
                               y[9] + y[10] + y[11] - 1,
                               y[12] + y[13] + y[14] - 1,
                               y[15] + y[16] + y[17] - 1,
                               y[0] + y[12] + y[4] - y[6],
                               -y[9] + y[15] + y[1] + y[5],
                               -y[0] + y[13] + y[2] - y[7],
                               -y[10] + y[16] - y[1] + y[3],
                               y[14] - y[2] - y[4] - y[8],
                               -y[11] + y[17] - y[3] - y[5],
                               -y[6] - y[7] - y[8] + 1,
                               -y[9] - y[10] - y[11] + 1,
                               -y[12] - y[13] - y[14] + 1,
                               -y[15] - y[16] - y[17] + 1,
                               -y[0] - y[12] - y[4] + y[6],
                               y[9] - y[15] - y[1] - y[5],
                               y[0] - y[13] - y[2] + y[7],
                               y[10] - y[16] + y[1] - y[3],
                               -y[14] + y[2] + y[4] + y[8],
                               y[11] - y[17] + y[3] + y[5],
                               -y[0],
                               -y[1],
                               -y[2],
                               -y[3],
                               -y[4],
                               -y[5],
                               -y[6],
                               -y[7],
                               -y[8],
                               -y[9],
                               -y[10],
                               -y[11],
                               -y[12],
                               -y[13],
                               -y[14],
                               -y[15],
                               -y[16],
                               -y[17]};
           },
       .x0 = {0, 0, 0},
       .y0 = {0, 0, 0, 10, 1, 0, 1, 0, 0, 0, 10, 0, 0, 0, 1, 0, 0, 10},
       .best = -4.5},

      {.name = "TollSettingP3",
       .source = "Zhou, Zemkoho and Tin (2020)",
       .F =
           [](auto x, auto y) {
             return -x[0] * (y[0] + 10 * y[1]) - x[1] * (y[2] + 10 * y[3]) -
                    x[2] * (y[4] + 10 * y[5]);
           },
       .G =
           [](auto x, auto) {
             return std::array{-x[0], -x[1], -x[2]};
           },
       .f =
           [](auto x, auto y) {
             return 2 * x[0] * y[0] + 20 * x[0] * y[1] + 2 * x[1] * y[2] + 20 * x[1] * y[3] +
                    2 * x[2] * y[4] + 20 * x[2] * y[5] + 7 * y[9] + 2 * y[10] + 4 * y[11] +
                    29 * y[12] + 20 * y[13] + 12 * y[14] + 8 * y[15] + 5 * y[16] + 2 * y[17] +
                    5 * y[6] + 7 * y[7] + 14 * y[8];
           },
       .g =
           [](auto, auto y) {
             return std::array{y[6] + y[7] + y[8] - 1,
                               y[9] + y[10] + y[11] - 1,
                               y[12] + y[13] + y[14] - 1,
                               y[15] + y[16] + y[17] - 1,
                               y[0] + y[12] + y[4] - y[6],
                               -y[9] + y[15] + 10 * y[1] + 10 * y[5],
                               -y[0] + y[13] + y[2] - y[7],
                               -y[10] + y[16] - 10 * y[1] + 10 * y[3],
                               y[14] - y[2] - y[4] - y[8],
                               -y[11] + y[17] - 10 * y[3] - 10 * y[5],
                               -y[6] - y[7] - y[8] + 1,
                               -y[9] - y[10] - y[11] + 1,
                               -y[12] - y[13] - y[14] + 1,
                               -y[15] - y[16] - y[17] + 1,
                               -y[0] - y[12] - y[4] + y[6],
                               y[9] - y[15] - 10 * y[1] - 10 * y[5],
                               y[0] - y[13] - y[2] + y[7],
                               y[10] - y[16] + 10 * y[1] - 10 * y[3],
                               -y[14] + y[2] + y[4] + y[8],
                               y[11] - y[17] + 10 * y[3] + 10 * y[5],
                               -y[0],
                               -y[1],
                               -y[2],
                               -y[3],
                               -y[4],
                               -y[5],
                               -y[6],
                               -y[7],
                               -y[8],
                               -y[9],
                               -y[10],
                               -y[11],
                               -y[12],
                               -y[13],
                               -y[14],
                               -y[15],
                               -y[16],
                               -y[17]};
           },
       .x0 = {0, 0, 0},
       .y0 = {0, 0, 0, 10, 1, 0, 1, 0, 0, 0, 10, 0, 0, 0, 1, 0, 0, 10},
       .best = -4.5},

      {.name = "TollSettingP5",
       .source = "Zhou, Zemkoho and Tin (2020)",
       .F = [](auto x, auto y) { return -x[0] * (y[1] + y[2]); },
       .f =
           [](auto x, auto y) {
             return 8 * y[0] + y[1] * (2 * x[0] + 3) + y[2] * (2 * x[0] + 4) + 6 * y[3];
           },
       .g =
           [](auto, auto y) {
             return std::array{y[0] + y[1] - 1,
                               y[2] + y[3] - 1,
                               -y[0] - y[1] + 1,
                               -y[2] - y[3] + 1,
                               -y[0],
                               -y[1],
                               -y[2],
                               -y[3]};
           },
       .x0 = {1},
       .y0 = {1, 1, 1, 1},
       .best = -2.5},

      {.name = "TuyEtal1993",
       .source = "Tuy et al. (1993)",
       .F = [](auto x, auto y) { return -2 * x[0] + x[1] + 0.5 * y[0]; },
       .G =
           [](auto x, auto) {
             return std::array{x[0] + x[1] - 2, -x[0], -x[1]};
           },
       .f = [](auto, auto y) { return -4 * y[0] + y[1]; },
       .g =
           [](auto x, auto y) {
             return std::array{-2 * x[0] + y[0] - y[1] + 2.5, x[0] - 3 * x[1] + y[1] - 2, -y[0],
                               -y[1]};
           },
       .x0 = {0, 0},
       .y0 = {0, 0},
       .best = -3.25},

      {.name = "TuyEtal2007",
       .source = "Tuy et al. (2007)",
       .F = [](auto x, auto y) { return square(x[0]) + square(y[0]); },
       .G =
           [](auto x, auto y) {
             return std::array{-x[0], -y[0]};
           },
       .f = [](auto, auto y) { return -y[0]; },
       .g =
           [](auto x, auto y) {
             return std::array{3 * x[0] + y[0] - 15, x[0] + y[0] - 7, x[0] + 3 * y[0] - 15};
           },
       .x0 = {5},
       .y0 = {0},
       .best = 22.5},

      {.name = "VisweswaranEtal1996",
       .source = "Visweswaran et al. (1996)",
       .F = [](auto x, auto y) { return x[0] + y[0]; },
       .G = [](auto x, auto) { return std::array{-x[0]}; },
       .f = [](auto x, auto y) { return -5 * x[0] - y[0]; },
       .g =
           [](auto x, auto y) {
             return std::array{-x[0] - 0.5 * y[0] + 2, -0.25 * x[0] + y[0] - 2,
                               x[0] + 0.5 * y[0] - 8, x[0] - 2 * y[0] - 2, -y[0]};
           },
       .x0 = {1},
       .y0 = {1},
       .best = 3.111111111},

      {.name = "WangJiaoLi2005",
       .source = "Wang, Jiao and Li (2005)",
       .F = [](auto x, auto y) { return -100 * x[0] - 1000 * y[0]; },
       .G =
           [](auto x, auto) {
             return std::array{-x[0], x[0] - 1};
           },
       .f = [](auto, auto y) { return -y[0] - y[1]; },
       .g =
           [](auto x, auto y) {
             return std::array{x[0] + y[0] - y[1] - 1, y[0] + y[1] - 1};
           },
       .x0 = {1},
       .y0 = {1, 1},
       .best = -1000},

      {.name = "Yezza1996Ex31",
       .source = "Yezza (1996)",
       .F = [](auto x, auto y) { return 2 * x[0] - y[0] * (4 * x[0] - 3) + 1; },
       .G =
           [](auto x, auto) {
             return std::array{-x[0], x[0] - 1};
           },
       .f = [](auto x, auto y) { return -2 * x[0] + y[0] * (4 * x[0] - 1) - 2; },
       .g =
           [](auto, auto y) {
             return std::array{-y[0], y[0] - 1};
           },
       .x0 = {1},
       .y0 = {1},
       .best = 1.5},

      {.name = "Zlobec2001a",
       .source = "Zlobec (2001)",
       .F = [](auto x, auto y) { return -y[0] / x[0]; },
       .f = [](auto, auto y) { return -y[0] - y[1]; },
       .g =
           [](auto x, auto y) {
             return std::array{x[0] * y[1] + y[0] - 1, -y[0], -y[1]};
           },
       .x0 = {1},
       .y0 = {1, 1},
       .best = -1},
  };
}

}  // namespace suite::definitions

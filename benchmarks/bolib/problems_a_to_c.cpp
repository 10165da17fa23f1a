#include <array>
#include <cmath>

#include "benchmarks/bolib/definition.hpp"

namespace suite::definitions {

std::vector<Definition> a_to_c() {
  return {
      {.name = "AiyoshiShimizu1984Ex2",
       .source = "Aiyoshi and Shimizu (1984)",
       .F = [](auto x, auto y) { return 2 * x[0] + 2 * x[1] - 3 * y[0] - 3 * y[1] - 60; },
       .G =
           [](auto x, auto y) {
             return std::array{x[0] + x[1] + y[0] - 2 * y[1] - 40, x[0] - 50, x[1] - 50, -x[0],
                               -x[1]};
           },
       .f = [](auto x, auto y) { return square(-x[0] + y[0] + 20) + square(-x[1] + y[1] + 20); },
       .g =
           [](auto x, auto y) {
             return std::array{-x[0] + 2 * y[0] + 10,
                               -x[1] + 2 * y[1] + 10,
                               -y[0] - 10,
                               -y[1] - 10,
                               y[0] - 20,
                               y[1] - 20};
           },
       .x0 = {10, 10},
       .y0 = {20, 20},
       .best = 0},

      {.name = "AllendeStill2013",
       .source = "Allende and Still (2013)",
       .F =
           [](auto x, auto y) {
             return square(y[0]) + square(y[1]) + square(x[0] - 1) + square(x[1] - 1);
           },
       .G =
           [](auto x, auto y) {
             return std::array{-x[0], -x[1], x[0] - 2, -y[0], -y[1]};
           },
       .f = [](auto x,
               auto y) { return -2 * x[0] * y[0] - 2 * x[1] * y[1] + square(y[0]) + square(y[1]); },
       .g =
           [](auto, auto y) {
             return std::array{square(y[0] - 1) - 0.25, square(y[1] - 1) - 0.25};
           },
       .x0 = {0, 0},
       .y0 = {0, 0},
       .best = 1},

      {.name = "Bard1984a",
       .source = "Bard (1984)",
       .F = [](auto x, auto y) { return x[0] + y[0]; },
       .G = [](auto x, auto) { return std::array{-x[0]}; },
       .f = [](auto x, auto y) { return -5 * x[0] - y[0]; },
       .g =
           [](auto x, auto y) {
             return std::array{-x[0] - 0.5 * y[0] + 2, -0.25 * x[0] + y[0] - 2,
                               x[0] + 0.5 * y[0] - 8, x[0] - 2 * y[0] - 4, -y[0]};
           },
       .x0 = {1},
       .y0 = {1},
       .best = 3.111111111},

      {.name = "Bard1984b",
       .source = "Bard (1984)",
       .F = [](auto x, auto y) { return -5 * x[0] - y[0]; },
       .G = [](auto x, auto) { return std::array{-x[0]}; },
       .f = [](auto, auto y) { return y[0]; },
       .g =
           [](auto x, auto y) {
             return std::array{-x[0] - 0.5 * y[0] + 2, -0.25 * x[0] + y[0] - 2,
                               x[0] + 0.5 * y[0] - 8, x[0] - 2 * y[0] - 4, -y[0]};
           },
       .x0 = {1},
       .y0 = {1},
       .best = -37.6},

      {.name = "Bard1988Ex2",
       .source = "Bard (1988)",
       .F =
           [](auto, auto y) {
             return (y[0] + y[2]) * (y[0] + y[2] - 200) + (y[1] + y[3]) * (y[1] + y[3] - 160);
           },
       .G =
           [](auto x, auto) {
             return std::array{x[0] + x[1] + x[2] + x[3] - 40,
                               x[0] - 10,
                               x[1] - 5,
                               x[2] - 15,
                               x[3] - 20,
                               -x[0],
                               -x[1],
                               -x[2],
                               -x[3]};
           },
       .f =
           [](auto, auto y) {
             return square(y[0] - 4) + square(y[1] - 13) + square(y[2] - 35) + square(y[3] - 2);
           },
       .g =
           [](auto x, auto y) {
             return std::array{-x[0] + 0.4 * y[0] + 0.7 * y[1],
                               -x[1] + 0.6 * y[0] + 0.3 * y[1],
                               -x[2] + 0.4 * y[2] + 0.7 * y[3],
                               -x[3] + 0.6 * y[2] + 0.3 * y[3],
                               y[0] - 20,
                               y[1] - 20,
                               y[2] - 40,
                               y[3] - 40,
                               -y[0],
                               -y[1],
                               -y[2],
                               -y[3]};
           },
       .x0 = {5, 5, 15, 15},
       .y0 = {0, 0, 0, 0},
       .best = -6600},

      {.name = "Bard1988Ex3",
       .source = "Bard (1988)",
       .F = [](auto x, auto y) { return -square(x[0]) - 3 * x[1] - 4 * y[0] + square(y[1]); },
       .G =
           [](auto x, auto) {
             return std::array{square(x[0]) + 2 * x[1] - 4, -x[0], -x[1]};
           },
       .f = [](auto x, auto y) { return 2 * square(x[0]) + square(y[0]) - 5 * y[1]; },
       .g =
           [](auto x, auto y) {
             return std::array{-square(x[0]) + 2 * x[0] - square(x[1]) + 2 * y[0] - y[1] - 3,
                               -x[1] - 3 * y[0] + 4 * y[1] + 4, -y[0], -y[1]};
           },
       .x0 = {0, 2},
       .y0 = {4, 1},
       .best = -12.67871094},

      {.name = "Bard1991Ex2",
       .source = "Bard (1991)",
       .F = [](auto x, auto y) { return -x[0] + 10 * y[0] - y[1]; },
       .G = [](auto x, auto) { return std::array{-x[0]}; },
       .f = [](auto, auto y) { return -y[0] - y[1]; },
       .g =
           [](auto x, auto y) {
             return std::array{x[0] + y[0] - 1, x[0] + y[1] - 1, y[0] + y[1] - 1, -y[0], -y[1]};
           },
       .x0 = {0},
       .y0 = {0, 0},
       .best = -1},

      {.name = "BardBook1998",
       .source = "Bard (1998)",
       .F = [](auto x, auto y) { return square(-x[0] + y[0] + 20) + square(-x[1] + y[1] + 20); },
       .G =
           [](auto x, auto) {
             return std::array{x[0] - 50, x[1] - 50, -x[0], -x[1]};
           },
       .f = [](auto x, auto y) { return 2 * x[0] + 2 * x[1] - 3 * y[0] - 3 * y[1] - 60; },
       .g =
           [](auto x, auto y) {
             return std::array{x[0] + x[1] + y[0] - 2 * y[1] - 40,
                               -x[0] + 2 * y[0] + 10,
                               -x[1] + 2 * y[1] + 10,
                               y[0] - 20,
                               y[1] - 20,
                               -y[0] - 10,
                               -y[1] - 10};
           },
       .x0 = {1, 1},
       .y0 = {1, 1},
       .best = 0},

      {.name = "BenAyedBlair1990a",
       .source = "Ben-Ayed and Blair (1990)",
       .F = [](auto x, auto y) { return -1.5 * x[0] - 6 * y[0] - y[1]; },
       .G =
           [](auto x, auto) {
             return std::array{-x[0], x[0] - 1};
           },
       .f = [](auto, auto y) { return -y[0] - 5 * y[1]; },
       .g =
           [](auto x, auto y) {
             return std::array{x[0] + 3 * y[0] + y[1] - 5, 2 * x[0] + y[0] + 3 * y[1] - 5, -y[0],
                               -y[1]};
           },
       .x0 = {1},
       .y0 = {1, 1},
       .best = -2.5},

      {.name = "BenAyedBlair1990b",
       .source = "Ben-Ayed and Blair (1990)",
       .F = [](auto x, auto y) { return -x[0] - y[0]; },
       .G = [](auto x, auto) { return std::array{-x[0]}; },
       .f = [](auto, auto y) { return y[0]; },
       .g =
           [](auto x, auto y) {
             return std::array{-4 * x[0] - 3 * y[0] + 19, x[0] + 2 * y[0] - 11,
                               3 * x[0] + y[0] - 13, -y[0]};
           },
       .x0 = {3},
       .y0 = {4},
       .best = -6},

      {.name = "BialasKarwan1984b",
       .source = "Bialas and Karwan (1984)",
       .F = [](auto, auto y) { return -y[0]; },
       .G = [](auto x, auto) { return std::array{-x[0]}; },
       .f = [](auto, auto y) { return y[0]; },
       .g =
           [](auto x, auto y) {
             return std::array{-x[0] - 2 * y[0] + 10, x[0] + 2 * y[0] - 38, -x[0] + 2 * y[0] - 18,
                               x[0] - 2 * y[0] - 6,   2 * x[0] - y[0] - 21, -y[0]};
           },
       .x0 = {10},
       .y0 = {14},
       .best = -11},

      {.name = "CalamaiVicente1994a",
       .source = "Calamai and Vicente (1994)",
       .F = [](auto x, auto y) { return 0.5 * square(y[0]) + 0.5 * square(x[0] - 1); },
       .f = [](auto x, auto y) { return -x[0] * y[0] + 0.5 * y[0]; },
       .g =
           [](auto x, auto y) {
             return std::array{x[0] - y[0] - 1, -x[0] - y[0] + 1, x[0] + y[0] - 1};
           },
       .x0 = {1},
       .y0 = {1},
       .best = 0},

      {.name = "CalamaiVicente1994c",
       .source = "Calamai and Vicente (1994)",
       .F =
           [](auto x, auto y) {
             return 0.5 * x[0] * (197.2 * x[0] + 32.4 * x[1] - 129.6 * x[2] - 43.2 * x[3]) -
                    8.56 * x[0] +
                    0.5 * x[1] * (32.4 * x[0] + 110.8 * x[1] - 43.2 * x[2] - 14.4 * x[3]) -
                    9.52 * x[1] -
                    0.5 * x[2] * (129.6 * x[0] + 43.2 * x[1] - 302.8 * x[2] + 32.4 * x[3]) -
                    9.92 * x[2] -
                    0.5 * x[3] * (43.2 * x[0] + 14.4 * x[1] + 32.4 * x[2] - 389.2 * x[3]) -
                    16.64 * x[3] + 50 * square(y[0]) + 50 * square(y[1]) + 2;
           },
       .f =
           [](auto x, auto y) {
             return 50 * square(y[0]) -
                    y[0] * (132.4 * x[0] + 10.8 * x[1] - 43.2 * x[2] - 14.4 * x[3]) +
                    50 * square(y[1]) -
                    y[1] * (10.8 * x[0] + 103.6 * x[1] - 14.4 * x[2] - 4.8 * x[3]);
           },
       .g =
           [](auto x, auto y) {
             return std::array{
                 13.24 * x[0] + 1.08 * x[1] - 4.32 * x[2] - 1.44 * x[3] - 10 * y[0] - 1,
                 1.08 * x[0] + 10.36 * x[1] - 1.44 * x[2] - 0.48 * x[3] - 10 * y[1] - 1,
                 13.24 * x[0] + 1.08 * x[1] - 4.32 * x[2] - 1.44 * x[3] + 10 * y[0] - 1.5,
                 1.08 * x[0] + 10.36 * x[1] - 1.44 * x[2] - 0.48 * x[3] + 10 * y[1] - 3,
                 -13.24 * x[0] - 1.08 * x[1] + 4.32 * x[2] + 1.44 * x[3] - 10 * y[0] + 1,
                 -1.08 * x[0] - 10.36 * x[1] + 1.44 * x[2] + 0.48 * x[3] - 10 * y[1] + 1};
           },
       .x0 = {1, 1, 1, 1},
       .y0 = {1, 1},
       .best = 0.3125},

      {.name = "CandlerTownsley1982",
       .source = "Candler and Townsley (1982)",
       .F = [](auto x, auto y) { return -8 * x[0] - 4 * x[1] + 4 * y[0] - 40 * y[1] - 4 * y[2]; },
       .G =
           [](auto x, auto) {
             return std::array{-x[0], -x[1]};
           },
       .f = [](auto x, auto y) { return x[0] + 2 * x[1] + y[0] + y[1] + 2 * y[2]; },
       .g =
           [](auto x, auto y) {
             return std::array{-y[0] + y[1] + y[2] - 1,
                               2 * x[0] - y[0] + 2 * y[1] - 0.5 * y[2] - 1,
                               2 * x[1] + 2 * y[0] - y[1] - 0.5 * y[2] - 1,
                               -y[0],
                               -y[1],
                               -y[2]};
           },
       .x0 = {1, 1},
       .y0 = {1, 1, 1},
       .best = -29.2},

      {.name = "ClarkWesterberg1990a",
       .source = "Clark and Westerberg (1990)",
       .F = [](auto x, auto y) { return square(x[0] - 3) + square(y[0] - 2); },
       .G =
           [](auto x, auto) {
             return std::array{x[0] - 8, -x[0]};
           },
       .f = [](auto, auto y) { return square(y[0] - 5); },
       .g =
           [](auto x, auto y) {
             return std::array{-2 * x[0] + y[0] - 1, x[0] - 2 * y[0] + 2, x[0] + 2 * y[0] - 14};
           },
       .x0 = {1},
       .y0 = {1},
       .best = 5},

      {.name = "ClarkWesterberg1990b",
       .source = "Clark and Westerberg (1990)",
       .F = [](auto x, auto y) { return -x[0] - 3 * y[0] + 2 * y[1]; },
       .G =
           [](auto x, auto) {
             return std::array{-x[0], x[0] - 8};
           },
       .f = [](auto, auto y) { return -y[0]; },
       .g =
           [](auto x, auto y) {
             return std::array{-y[0], y[0] - 4, -2 * x[0] + y[0] + 4 * y[1] - 16,
                               8 * x[0] + 3 * y[0] - 2 * y[1] - 48,
                               -2 * x[0] + y[0] - 3 * y[1] + 12};
           },
       .x0 = {1},
       .y0 = {1, 1},
       .best = -13},

      {.name = "Colson2002BIPA2",
       .source = "Colson (2002)",
       .F = [](auto x, auto y) { return square(x[0] - 5) + square(2 * y[0] + 1); },
       .G = [](auto x, auto) { return std::array{-x[0]}; },
       .f = [](auto x,
               auto y) { return square(x[0]) * x[0] - 1.5 * x[0] * y[0] + square(y[0] - 1); },
       .g =
           [](auto x, auto y) {
             return std::array{-3 * x[0] + y[0] + 3, x[0] - 0.5 * y[0] - 4, x[0] + y[0] - 7, -y[0]};
           },
       .x0 = {4},
       .y0 = {0},
       .best = 17},

      {.name = "Colson2002BIPA3",
       .source = "Colson (2002)",
       .F = [](auto x, auto y) { return square(square(x[0] - 5)) + square(square(2 * y[0] + 1)); },
       .G =
           [](auto x, auto y) {
             return std::array{x[0] + y[0] - 4, -x[0]};
           },
       .f =
           [](auto x, auto y) {
             return square(x[0]) + 2 * x[0] * y[0] + 2 * x[0] + square(y[0]) + 6 * y[0] +
                    exp(-x[0] + y[0]);
           },
       .g =
           [](auto x, auto y) {
             return std::array{-x[0] + y[0] - 2, -y[0]};
           },
       .x0 = {4},
       .y0 = {0},
       .best = 2},

      {.name = "Colson2002BIPA5",
       .source = "Colson (2002)",
       .F =
           [](auto x, auto y) {
             return square(square(x[0] - y[1])) + square(y[0] - 1) + square(y[0] - y[1]);
           },
       .G = [](auto x, auto) { return std::array{-x[0]}; },
       .f =
           [](auto x, auto y) {
             return 2 * x[0] + square(y[0]) + 4 * y[0] + 2 * square(y[1]) - 6 * y[1] + exp(y[0]);
           },
       .g =
           [](auto x, auto y) {
             return std::array{6 * x[0] + square(y[0]) + exp(y[1]) - 15,
                               5 * x[0] + square(square(y[0])) - y[1] - 25,
                               y[0] - 4,
                               y[1] - 2,
                               -y[0],
                               -y[1]};
           },
       .x0 = {1},
       .y0 = {1, 1},
       .best = 2.749767635},
  };
}

}  // namespace suite::definitions

#include <array>
#include <cmath>

#include "benchmarks/bolib/definition.hpp"

namespace suite::definitions {

std::vector<Definition> l_to_o() {
  return {
      {.name = "LamparielloSagratella2017Ex31",
       .source = "Lampariello and Sagratella (2017)",
       .F = [](auto x, auto y) { return square(x[0]) + square(y[0]); },
       .G = [](auto x, auto) { return std::array{1 - x[0]}; },
       .f = [](auto, auto y) { return y[0]; },
       .g = [](auto x, auto y) { return std::array{-x[0] - y[0] + 1}; },
       .x0 = {1},
       .y0 = {1},
       .best = 1},

      {.name = "LamparielloSagratella2017Ex32",
       .source = "Lampariello and Sagratella (2017)",
       .F = [](auto x, auto y) { return square(x[0]) + square(y[0]); },
       .f = [](auto x, auto y) { return square(x[0] + y[0] - 1); },
       .x0 = {1},
       .y0 = {1},
       .best = 0.5},

      {.name = "LamparielloSagratella2017Ex35",
       .source = "Lampariello and Sagratella (2017)",
       .F = [](auto x, auto y) { return square(x[0]) + square(y[0]); },
       .G =
           [](auto x, auto) {
             return std::array{-x[0] - 1, x[0] - 1};
           },
       .f = [](auto, auto y) { return -y[0]; },
       .g =
           [](auto x, auto y) {
             return std::array{2 * x[0] + y[0] - 2, -y[0], y[0] - 1};
           },
       .x0 = {1},
       .y0 = {1},
       .best = 0.8},

      {.name = "LanWenShihLee2007",
       .source = "Lan, Wen, Shih and Lee (2007)",
       .F = [](auto x, auto y) { return 2 * x[0] - 11 * y[0]; },
       .G = [](auto x, auto) { return std::array{-x[0]}; },
       .f = [](auto x, auto y) { return x[0] + 3 * y[0]; },
       .g =
           [](auto x, auto y) {
             return std::array{x[0] - 2 * y[0] - 4,
                               2 * x[0] - y[0] - 24,
                               3 * x[0] + 4 * y[0] - 96,
                               x[0] + 7 * y[0] - 126,
                               -4 * x[0] + 5 * y[0] - 65,
                               -x[0] - 4 * y[0] + 8,
                               -y[0]};
           },
       .x0 = {1},
       .y0 = {1},
       .best = -85.09090909},

      {.name = "LuDebSinha2016f",
       .source = "Lu, Deb and Sinha (2016)",
       .F = [](auto x, auto) { return -x[1]; },
       .G =
           [](auto x, auto y) {
             return std::array{2 - y[0],
                               y[0] - 4,
                               -x[0] - 80,
                               -x[1] - 100,
                               x[0] - 200,
                               x[1] - 200,
                               x[1] - y[0] * square(0.05 * x[0] - 2),
                               -x[1] + 12.5 * y[0] * (0.05 * x[0] - 5),
                               x[1] - (0.05 * x[0] - y[0] + 8) * (0.25 * x[0] - 5 * y[0] + 20)};
           },
       .f = [](auto x, auto y) { return square(x[0] - 50) / 784 + 25 * square(y[0] - 2.5); },
       .x0 = {1, 1},
       .y0 = {1},
       .best = -160},

      {.name = "LucchettiEtal1987",
       .source = "Lucchetti et al. (1987)",
       .F = [](auto x, auto y) { return x[0] * y[0] - 0.5 * x[0] + 0.5; },
       .G =
           [](auto x, auto) {
             return std::array{-x[0], x[0] - 1};
           },
       .f = [](auto x, auto y) { return y[0] * (x[0] - 1); },
       .g =
           [](auto, auto y) {
             return std::array{-y[0], y[0] - 1};
           },
       .x0 = {1},
       .y0 = {1},
       .best = 0},

      {.name = "MershaDempe2006Ex1",
       .source = "Mersha and Dempe (2006)",
       .F = [](auto x, auto y) { return x[0] - 8 * y[0]; },
       .G = [](auto x, auto) { return std::array{-x[0]}; },
       .f = [](auto, auto y) { return y[0]; },
       .g =
           [](auto x, auto y) {
             return std::array{5 * x[0] - 2 * y[0] - 33, -x[0] - 2 * y[0] + 9,
                               -7 * x[0] + 3 * y[0] - 5, x[0] + y[0] - 15, -y[0]};
           },
       .x0 = {1},
       .y0 = {1},
       .best = -39},

      {.name = "MershaDempe2006Ex2",
       .source = "Mersha and Dempe (2006)",
       .F = [](auto x, auto y) { return -x[0] - 2 * y[0]; },
       .G =
           [](auto x, auto y) {
             return std::array{-2 * x[0] + 3 * y[0] - 12, x[0] + y[0] - 14};
           },
       .f = [](auto, auto y) { return -y[0]; },
       .g =
           [](auto x, auto y) {
             return std::array{-3 * x[0] + y[0] + 3, 3 * x[0] + y[0] - 30};
           },
       .x0 = {1},
       .y0 = {1},
       .best = -20},

      {.name = "MitsosBarton2006Ex38",
       .source = "Mitsos and Barton (2006)",
       .F = [](auto, auto y) { return square(y[0]); },
       .G =
           [](auto x, auto y) {
             return std::array{-x[0] - 1, x[0] - 1, -y[0] - 0.1, y[0] - 0.1};
           },
       .f = [](auto x, auto y) { return x[0] * y[0] + y[0] * exp(x[0]); },
       .g =
           [](auto, auto y) {
             return std::array{-y[0] - 1, y[0] - 1};
           },
       .x0 = {1},
       .y0 = {1},
       .best = 0},

      {.name = "MorganPatrone2006a",
       .source = "Morgan and Patrone (2006)",
       .F = [](auto x, auto y) { return -x[0] - y[0]; },
       .G =
           [](auto x, auto) {
             return std::array{-x[0] - 0.5, x[0] - 0.5};
           },
       .f = [](auto x, auto y) { return x[0] * y[0]; },
       .g =
           [](auto, auto y) {
             return std::array{-y[0] - 1, y[0] - 1};
           },
       .x0 = {1},
       .y0 = {1},
       .best = -1},

      {.name = "MuuQuy2003Ex2",
       .source = "Muu and Quy (2003)",
       .F =
           [](auto x, auto y) {
             return -7 * x[0] + 4 * x[1] + square(y[0]) - y[0] * y[2] - 4 * y[1] + square(y[2]);
           },
       .G =
           [](auto x, auto) {
             return std::array{-x[0], -x[1], x[0] + x[1] - 1};
           },
       .f =
           [](auto x, auto y) {
             return square(y[0]) + y[0] * y[1] - y[0] * (3 * x[0] - 1) + 0.5 * square(y[1]) +
                    y[1] * (x[1] + 1) + 0.5 * square(y[2]);
           },
       .g =
           [](auto x, auto y) {
             return std::array{x[0] - 2 * x[1] + 2 * y[0] + y[1] - y[2] + 2, -y[0], -y[1], -y[2]};
           },
       .x0 = {0, 1},
       .y0 = {1, 1, 1},
       .best = 0.6388888889},

      {.name = "NieWangYe2017Ex54",
       .source = "Nie, Wang and Ye (2017)",
       .F =
           [](auto x, auto y) {
             return square(x[0]) * y[0] + x[1] * y[1] + x[2] * square(y[2]) + x[3] * square(y[3]);
           },
       .G =
           [](auto x, auto y) {
             return std::array{square(x[0]) + square(x[1]) + square(x[2]) + square(x[3]) - 1,
                               -x[0] + y[0] * y[1], -square(x[2]) + y[2] * y[3]};
           },
       .f =
           [](auto x, auto y) {
             return square(y[0]) - y[1] * (x[0] + x[1]) - (x[2] + x[3]) * (y[2] + y[3]);
           },
       .g =
           [](auto, auto y) {
             return std::array{square(y[0]) + square(y[1]) + square(y[2]) + square(y[3]) - 1,
                               -y[0] + square(y[1]) + square(y[2]) + square(y[3])};
           },
       .x0 = {1, 1, 1, 1},
       .y0 = {1, 1, 1, 1},
       .best = -0.4370160244},

      {.name = "Outrata1990Ex1b",
       .source = "Outrata (1990)",
       .F =
           [](auto x, auto y) {
             return square(x[0]) + square(x[1]) + 0.5 * square(y[0] - 3) + 0.5 * square(y[1] - 4) -
                    12.5;
           },
       .f =
           [](auto x, auto y) {
             return -x[0] * y[0] - x[1] * y[1] + 0.5 * y[0] * (y[0] - 2 * y[1]) -
                    0.5 * y[1] * (2 * y[0] - 5 * y[1]);
           },
       .g =
           [](auto, auto y) {
             return std::array{-0.333 * y[0] + y[1] - 2, y[0] - 0.333 * y[1] - 2, -y[0], -y[1]};
           },
       .x0 = {0, 0},
       .y0 = {3, 3},
       .best = -7.578458164},

      {.name = "Outrata1990Ex1c",
       .source = "Outrata (1990)",
       .F = [](auto, auto y) { return 0.5 * square(y[0] - 3) + 0.5 * square(y[1] - 4) - 12.5; },
       .f =
           [](auto x, auto y) {
             return -x[0] * y[0] - x[1] * y[1] + 0.5 * y[0] * (y[0] + 3 * y[1]) +
                    0.5 * y[1] * (3 * y[0] + 10 * y[1]);
           },
       .g =
           [](auto, auto y) {
             return std::array{-0.333 * y[0] + y[1] - 2, y[0] - 0.333 * y[1] - 2, -y[0], -y[1]};
           },
       .x0 = {0, 0},
       .y0 = {3, 3},
       .best = -11.9984985},

      {.name = "Outrata1990Ex1e",
       .source = "Outrata (1990)",
       .F =
           [](auto x, auto y) {
             return 0.1 * square(x[0]) + 0.1 * square(x[1]) + 0.5 * square(y[0] - 3) +
                    0.5 * square(y[1] - 4) - 12.5;
           },
       .f =
           [](auto x, auto y) {
             return x[0] * (y[0] - 3 * y[1]) - x[1] * (2 * y[0] - 3 * y[1]) +
                    0.5 * y[0] * (y[0] + 3 * y[1]) + 0.5 * y[1] * (3 * y[0] + 10 * y[1]);
           },
       .g =
           [](auto, auto y) {
             return std::array{-0.333 * y[0] + y[1] - 2, y[0] - 0.333 * y[1] - 2, -y[0], -y[1]};
           },
       .x0 = {6, -3},
       .y0 = {3, 3},
       .best = -3.92},

      {.name = "Outrata1990Ex2a",
       .source = "Outrata (1990)",
       .F = [](auto, auto y) { return 0.5 * square(y[0] - 3) + 0.5 * square(y[1] - 4); },
       .G = [](auto x, auto) { return std::array{-x[0]}; },
       .f =
           [](auto x, auto y) {
             return -x[0] * y[1] + 0.5 * square(y[0]) - y[0] * (1.333 * x[0] + 3) +
                    0.5 * square(y[1]);
           },
       .g =
           [](auto, auto y) {
             return std::array{-0.333 * y[0] + y[1] - 2, y[0] - 0.333 * y[1] - 2, -y[0], -y[1]};
           },
       .x0 = {1},
       .y0 = {1, 1},
       .best = 0.5015014981},

      {.name = "Outrata1990Ex2c",
       .source = "Outrata (1990)",
       .F = [](auto, auto y) { return 0.5 * square(y[0] - 3) + 0.5 * square(y[1] - 4); },
       .G = [](auto x, auto) { return std::array{-x[0]}; },
       .f =
           [](auto x, auto y) {
             return -x[0] * y[1] + 0.5 * square(y[0]) * (x[0] + 1) - y[0] * (1.333 * x[0] + 3) +
                    0.5 * square(y[1]) * (0.1 * x[0] + 1);
           },
       .g =
           [](auto, auto y) {
             return std::array{-0.333 * y[0] + y[1] - 2, y[0] - 0.333 * y[1] - 2, -y[0], -y[1]};
           },
       .x0 = {0},
       .y0 = {0, 0},
       .best = 1.860462395},

      {.name = "Outrata1990Ex2d",
       .source = "Outrata (1990)",
       .F = [](auto, auto y) { return 0.5 * square(y[0] - 3) + 0.5 * square(y[1] - 4); },
       .G = [](auto x, auto) { return std::array{-x[0]}; },
       .f =
           [](auto x, auto y) {
             return -x[0] * y[1] + 0.5 * square(y[0]) - y[0] * (1.333 * x[0] + 3) +
                    0.5 * square(y[1]);
           },
       .g =
           [](auto x, auto y) {
             return std::array{-x[0] + y[0] * (0.1 * x[0] - 0.333) + y[1],
                               y[0] - y[1] * (0.1 * x[0] + 0.333) - 2, -y[0], -y[1]};
           },
       .x0 = {0},
       .y0 = {0, 0},
       .best = 0.848505425},

      {.name = "Outrata1993Ex31",
       .source = "Outrata (1993)",
       .F = [](auto, auto y) { return 0.5 * square(y[0] - 3) + 0.5 * square(y[1] - 4); },
       .G = [](auto x, auto) { return std::array{-x[0]}; },
       .f =
           [](auto x, auto y) {
             return -x[0] * y[1] + square(y[0]) * (0.1 * x[0] + 0.5) - y[0] * (1.333 * x[0] + 3) +
                    square(y[1]) * (0.05 * x[0] + 0.5);
           },
       .g =
           [](auto x, auto y) {
             return std::array{0.1 * x[0] + y[0] * (0.1 * x[0] - 0.333) + y[1] - 2,
                               0.1 * x[0] + y[0] - y[1] * (0.1 * x[0] + 0.333) - 2, -y[0], -y[1]};
           },
       .x0 = {0},
       .y0 = {0, 0},
       .best = 1.562873828},

      {.name = "Outrata1993Ex32",
       .source = "Outrata (1993)",
       .F = [](auto, auto y) { return 0.5 * square(y[0] - 3) + 0.5 * square(y[1] - 4); },
       .G = [](auto x, auto) { return std::array{-x[0]}; },
       .f =
           [](auto x, auto y) {
             return -x[0] * y[1] + square(y[0]) * (0.1 * x[0] + 0.5) - y[0] * (1.333 * x[0] + 3) +
                    square(y[1]) * (0.05 * x[0] + 0.5);
           },
       .g =
           [](auto x, auto y) {
             return std::array{0.1 * x[0] - 0.333 * y[0] + y[1] - 1,
                               -0.1 * x[0] + square(y[0]) + square(y[1]) - 9, -y[0], -y[1]};
           },
       .x0 = {0},
       .y0 = {0, 0},
       .best = 3.207700024},

      {.name = "OutrataCervinka2009",
       .source = "Outrata and Cervinka (2009)",
       .F = [](auto x, auto y) { return -2 * x[0] - 0.5 * x[1] - y[1]; },
       .G = [](auto x, auto) { return std::array{x[0]}; },
       .f =
           [](auto x, auto y) {
             return x[0] * y[0] + x[1] * y[1] + 0.5 * square(y[0]) + y[0] + 0.5 * square(y[1]) -
                    y[1];
           },
       .g =
           [](auto, auto y) {
             return std::array{y[1], -y[0] + y[1], y[0] + y[1]};
           },
       .x0 = {1, 1},
       .y0 = {1, 1},
       .best = 0},
  };
}

}  // namespace suite::definitions

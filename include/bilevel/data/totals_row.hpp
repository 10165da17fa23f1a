#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>

#include "bilevel/data/text_file.hpp"

namespace bilevel::detail {

/// A spreadsheet's last row often sums the others, and would outweigh them all. `cells` holds the
/// rows of `response` in turn, with NaN for a gap. `is_numeric(c)` counts the response as column 0.
void refuse_totals(std::span<const double> response, std::span<const double> cells,
                   const auto& is_numeric, const Place& last_row) {
  const std::size_t above = response.size() - 1;
  const std::size_t stride = cells.size() / response.size();
  bool stands_out = false;
  for (std::size_t c = 0; c <= stride; ++c) {
    const auto at = [&](std::size_t row) {
      return c == 0 ? response[row] : cells[row * stride + c - 1];
    };
    if (!is_numeric(c) || std::isnan(at(above))) continue;
    double sum = 0, size = 0, largest = 0;
    for (std::size_t row = 0; row < above; ++row) {
      if (std::isnan(at(row))) continue;
      sum += at(row);
      size += std::abs(at(row));
      largest = std::max(largest, std::abs(at(row)));
    }
    if (!(std::abs(at(above) - sum) <= 1e-3 * size)) return;  // The cells may be rounded.
    stands_out = stands_out || (std::abs(sum) > largest && size > 2 * largest);
  }
  if (!stands_out) return;
  last_row.fail("the row holds the sums of those above it; remove it, or move it up if it is data");
}

}  // namespace bilevel::detail

#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "bilevel/data/spelling.hpp"
#include "bilevel/data/table_shape.hpp"
#include "bilevel/data/text_file.hpp"

namespace bilevel::detail {

inline bool is_title(const TableRows& row) {
  return std::ranges::count(row.cells(), "") + 1 == std::ssize(row.cells()) && row.values() == 0;
}

/// Whether the cells are 0, 1, 2, ...: the names that pandas gives to columns that have none.
inline bool counts_from_zero(const std::vector<std::string_view>& cells) {
  const std::size_t first = cells.front().empty() ? 1 : 0;
  for (std::size_t k = first; k < cells.size(); ++k) {
    if (cells[k] != std::to_string(k - first)) return false;
  }
  return cells.size() > 3;
}

/// Whether a row without numbers is one of the data, since its words come again in their columns.
/// Words that stand above numbers outweigh that, if the row is the `first` that could be data.
inline bool recurs_below(const TableRows& candidate, bool first) {
  const auto& words = candidate.cells();
  std::vector<bool> recurs(words.size());
  bool names_numbers = false;
  TableRows below = candidate;
  below.expect_rows(candidate.written());
  for (Index row = 0; row < sampled_rows && below.next(); ++row) {
    for (std::size_t k = 0; k < words.size(); ++k) {
      if (words[k].empty()) continue;
      if (below.cell(k) == words[k]) recurs[k] = true;
      names_numbers = names_numbers || is_number(below.cell(k));
    }
    if (first && names_numbers) return false;
  }
  const Index recurring = std::count(recurs.begin(), recurs.end(), true);
  return first ? 2 * recurring > std::ssize(words) - std::ranges::count(words, "") : recurring > 0;
}

/// Whether the rows below begin with labels that the header has no name for, as R writes them.
/// A header that has only lost a name must not pass, so they are distinct, and where a comma or
/// the like separates them they are also quoted, words or 1, 2, 3, ...
inline bool has_row_labels(const TableRows& header, std::size_t width) {
  TableRows below = header;
  below.expect_rows(width);
  std::set<std::string_view> labels;
  Index rows = 0;
  while (rows < sampled_rows && below.next()) {
    ++rows;
    const std::string_view label = below.cell(0);
    if (below.written() != width) return false;
    // A title above the true header can be a cell short too.
    if (rows == 1 && below.values() == 0 && !recurs_below(below, true)) return false;
    if (label.empty() || !labels.insert(label).second) return false;
    const bool counts = is_blank(header.delimiter()) ? std::ranges::all_of(label, is_digit)
                                                     : label == std::to_string(rows);
    if (below.begins_with_bare_number() && !counts) return false;
  }
  return rows > 0;
}

inline bool holds_all(const std::vector<std::string_view>& cells,
                      const std::vector<std::string>& names) {
  if (names.empty()) return false;
  std::set<std::string> held;
  for (const std::string_view cell : cells) held.insert(plain_name(cell));
  return std::ranges::all_of(names,
                             [&](const auto& name) { return held.contains(plain_name(name)); });
}

/// Moves `rows` past the titles and the header, and returns the header's names, if any. A row that
/// has all the `known` names is the header, whatever it looks like.
inline std::vector<std::string> take_header(TableRows& rows, const TableShape& shape,
                                            std::optional<bool> expected,
                                            const std::vector<std::string>& known) {
  const std::size_t width = shape.width;
  // Whatever stands above a header is a title; but the search ends at a full row of numbers.
  Index passed = 0;
  bool first = true;
  for (TableRows ahead = rows; expected.value_or(true) && passed < sampled_rows && ahead.next();
       ++passed) {
    const auto& cells = ahead.cells();
    const bool named = expected || ahead.values() == 0 || holds_all(cells, known);
    // The last columns, such as one for remarks, may be empty in most rows.
    const bool fits = cells.size() >= width && cells.size() <= shape.written;
    if (fits && width > 2 && is_title(ahead)) continue;
    const bool one_short = named && first && cells.size() == ahead.written() &&
                           cells.size() + 1 == shape.written &&
                           has_row_labels(ahead, shape.written);
    if (one_short || (fits && named)) {
      if (!one_short && !expected && !holds_all(cells, known) && recurs_below(ahead, first)) break;
      std::vector<std::string> names(cells.begin(), cells.end());
      if (one_short) names.insert(names.begin(), "");
      rows = ahead;
      return names;
    }
    if (!fits) continue;
    if (counts_from_zero(cells)) {
      ahead.place().fail("0, 1, 2, ... may be column names or data; set the header option");
    }
    if (2 * ahead.values() > std::ssize(cells)) break;
    first = false;
  }
  for (TableRows ahead = rows; width > 1 && ahead.next() && is_title(ahead);) {
    if (ahead.written() >= width && recurs_below(ahead, false)) break;
    rows = ahead;
  }
  return {};
}

}  // namespace bilevel::detail

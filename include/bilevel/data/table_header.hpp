#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "bilevel/data/table_rows.hpp"
#include "bilevel/data/text_file.hpp"

namespace bilevel::detail {

inline bool is_title(const std::vector<std::string_view>& cells) {
  return std::ranges::count(cells, "") + 1 == std::ssize(cells) && count_values(cells) == 0;
}

/// Whether the cells are 0, 1, 2, ...: the names that pandas gives to columns that have none.
inline bool counts_from_zero(const std::vector<std::string_view>& cells) {
  const std::size_t first = cells.front().empty() ? 1 : 0;
  for (std::size_t k = first; k < cells.size(); ++k) {
    if (cells[k] != std::to_string(k - first)) return false;
  }
  return cells.size() > 3;
}

/// Moves `rows` past the titles and the header, and returns the header's names, if any.
inline std::vector<std::string> take_header(TableRows& rows, const TableShape& shape,
                                            std::optional<bool> expected) {
  const std::size_t width = shape.width;
  // Whatever stands above a header is a title; but the search ends at a full row of numbers.
  for (TableRows ahead = rows; expected.value_or(true) && ahead.next();) {
    const auto& cells = ahead.cells();
    // The last columns, such as one for remarks, may be empty in most rows.
    const bool fits =
        cells.size() == width || (cells.size() > width && cells.size() <= shape.written);
    if (!fits || (width > 2 && is_title(cells))) continue;
    if (expected || count_values(cells) == 0) {
      std::vector<std::string> names(cells.begin(), cells.end());
      rows = ahead;
      return names;
    }
    if (counts_from_zero(cells)) {
      ahead.place().fail("0, 1, 2, ... may be column names or data; set the header option");
    }
    if (2 * count_values(cells) > std::ssize(cells)) break;
  }
  for (TableRows ahead = rows; ahead.next() && is_title(ahead.cells());) rows.next();
  return {};
}

/// Where the named columns stand. A name that is used twice means its columns in turn.
inline std::vector<std::size_t> find_columns(const std::vector<std::string>& names,
                                             const std::vector<std::string>& wanted,
                                             const Place& header) {
  std::multimap<std::string_view, std::size_t> unused;
  for (std::size_t k = 0; k < names.size(); ++k) unused.emplace(names[k], k);
  std::vector<std::size_t> columns;
  for (const std::string& name : wanted) {
    const auto found = unused.lower_bound(name);
    if (found == unused.end() || found->first != name) {
      header.fail("the header has no column ", excerpt(name));
    }
    columns.push_back(found->second);
    unused.erase(found);
  }
  return columns;
}

/// The column that has this name, or else this number from 1.
inline std::size_t find_column(const std::vector<std::string>& names, std::size_t width,
                               const std::string& column, const Place& header) {
  const auto named = std::ranges::count(names, column);
  if (named > 1) header.fail("the header has ", named, " columns ", excerpt(column));
  if (named == 1) return static_cast<std::size_t>(std::ranges::find(names, column) - names.begin());
  const auto number = to_number<std::size_t>(column);
  if (!number || *number < 1 || *number > width) {
    header.fail(excerpt(column), " is neither a name in a header nor a column from 1 to ", width);
  }
  return *number - 1;
}

}  // namespace bilevel::detail

#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "bilevel/data/text_file.hpp"

namespace bilevel::detail {

/// Splits delimited text (RFC 4180) into rows of cells, and passes over blank rows and comments.
class TableRows {
 public:
  TableRows(const TextCursor& cursor, char delimiter)
      : cursor_(cursor), place_(cursor.place()), delimiter_(delimiter) {}

  /// Moves to the next row; false at the end.
  bool next() {
    while (!cursor_.at_end()) {
      place_ = cursor_.place();
      cells_.clear();
      numbers_.clear();
      skip_padding();
      if (!at_comment()) {
        do {
          add_cell();
        } while (cursor_.skip({&delimiter_, 1}));
      }
      cursor_.next_line();
      written_ = cells_.size();
      while (!cells_.empty() && cells_.back().empty()) cells_.pop_back();
      if (!cells_.empty()) return true;
    }
    return false;
  }

  /// Up to the last that is not empty; without quotes or padding.
  [[nodiscard]] const std::vector<std::string_view>& cells() const { return cells_; }
  /// The value of a cell that is a bare number, and NaN for any other.
  [[nodiscard]] double number(std::size_t k) const { return numbers_[k]; }
  /// The count of cells, with the empty ones at the end.
  [[nodiscard]] std::size_t written() const { return written_; }
  [[nodiscard]] const Place& place() const { return place_; }
  [[nodiscard]] char delimiter() const { return delimiter_; }

 private:
  void skip_padding() {
    cursor_.take_until([&](char c) { return !is_blank(c) || c == delimiter_; });
  }

  /// A spreadsheet's error value also begins with #, but its row must not vanish.
  [[nodiscard]] bool at_comment() const {
    const std::string_view rest = cursor_.rest();
    static constexpr std::array errors{"#N/A",   "#DIV/0",  "#VALUE!", "#REF!", "#NUM!", "#NAME?",
                                       "#NULL!", "#SPILL!", "#CALC!",  "#NV",   "#WERT!"};
    if (!rest.starts_with('#')) return false;
    const std::size_t after_hashes = std::min(rest.find_first_not_of('#'), rest.size());
    return !rest.substr(after_hashes).starts_with(delimiter_) &&
           std::ranges::none_of(errors, [&](const char* error) { return rest.starts_with(error); });
  }

  void add_cell() {
    const char* const start = cursor_.rest().data();
    const double number = cursor_.take_number([&](char c) { return c == delimiter_; });
    numbers_.push_back(number);
    if (std::isnan(number)) return cells_.push_back(take_cell());
    cells_.emplace_back(start, cursor_.rest().data());
  }

  /// A cell whose quotes don't enclose all of it is kept as written, and so is not a number.
  std::string_view take_cell() {
    const auto is_delimiter = [&](char c) { return c == delimiter_; };
    skip_padding();
    if (cursor_.rest().starts_with('"')) {
      const TextCursor start = cursor_;
      const auto quoted = take_quoted();
      if (quoted && trimmed(cursor_.take_until(is_delimiter)).empty()) return trimmed(*quoted);
      cursor_ = start;
    }
    return trimmed(cursor_.take_until(is_delimiter));
  }

  std::optional<std::string_view> take_quoted() {
    cursor_.skip("\"");
    const std::string_view inside = cursor_.rest();
    while (!cursor_.at_end()) {
      cursor_.take_until([](char c) { return c == '"'; });
      if (cursor_.skip("\"\"")) continue;
      if (cursor_.skip("\"")) return inside.substr(0, inside.size() - cursor_.rest().size() - 1);
      cursor_.next_line();
    }
    return std::nullopt;
  }

  TextCursor cursor_;
  Place place_;
  char delimiter_;
  std::vector<std::string_view> cells_;
  std::vector<double> numbers_;
  std::size_t written_ = 0;
};

/// `cell` with a decimal point in place of a decimal comma.
inline std::string with_decimal_point(std::string_view cell) {
  std::string copy(cell);
  std::ranges::replace(copy, ',', '.');
  return copy;
}

/// How many cells are numbers, or the usual marks of a missing one.
inline Index count_values(const std::vector<std::string_view>& cells) {
  static constexpr std::array<std::string_view, 7> missing{"NA",   "N/A",  "#N/A", "null",
                                                           "NULL", "None", "?"};
  return std::ranges::count_if(cells, [](std::string_view cell) {
    return to_number(cell) || to_number(with_decimal_point(cell)) ||
           std::ranges::count(missing, cell) > 0;
  });
}

/// The delimiter of a table, and the cells in a row of its data.
struct TableShape {
  char delimiter = ',';
  std::size_t width = 0;
  std::size_t written = 0;  ///< With the empty cells that end such a row.
};

/// Takes the delimiter that finds the most numbers near the top, and the commonest width there.
inline TableShape find_shape(const TextCursor& cursor) {
  constexpr Index sampled_rows = 100;
  constexpr Index enough_values = 10'000;
  TableShape best;
  Index most_values = 0;
  Index rows_to_read = sampled_rows;
  // On a tie the comma loses: in 1,5;2,5 it is a decimal mark.
  for (const char delimiter : {'\t', ';', '|', ','}) {
    TableRows rows(cursor, delimiter);
    std::map<std::size_t, Index> rows_of_width;
    TableShape shape{delimiter};
    Index values = 0;
    for (Index row = 1; row <= rows_to_read && rows.next(); ++row) {
      if (rows.cells().size() < 2) continue;
      values += count_values(rows.cells());
      const Index seen = ++rows_of_width[rows.cells().size()];
      if (seen > rows_of_width[shape.width])
        shape = {delimiter, rows.cells().size(), rows.written()};
      if (values > enough_values && seen > 2) rows_to_read = row;
    }
    if (values > most_values) {
      most_values = values;
      best = shape;
    }
  }
  return best;
}

}  // namespace bilevel::detail

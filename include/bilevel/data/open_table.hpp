#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "bilevel/data/column_finder.hpp"
#include "bilevel/data/table_cells.hpp"
#include "bilevel/data/table_header.hpp"

namespace bilevel::detail {

/// A table whose layout is known, and a position in its rows of data. It starts before the first.
template <Real T>
class OpenTable {
 public:
  /// `known` are names that its header should have.
  OpenTable(std::string_view contents, std::string_view name, std::optional<bool> header,
            std::optional<char> decimal_mark, const std::vector<std::string>& known = {})
      : OpenTable(TextCursor(contents, name), header, decimal_mark, known) {}

  /// One for each column; none without a header.
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
  [[nodiscard]] std::string name(std::size_t k) const { return names_.empty() ? "" : names_[k]; }
  [[nodiscard]] std::size_t width() const { return width_; }
  [[nodiscard]] Place file() const { return {rows_.place().file}; }
  [[nodiscard]] Place header() const { return {rows_.place().file, header_line_}; }
  [[nodiscard]] const Place& place() const { return rows_.place(); }
  /// No fewer than there are, unless lines end in CR alone.
  [[nodiscard]] std::size_t most_rows() const { return most_rows_; }

  /// "column 3 (age)"
  [[nodiscard]] std::string describe(std::size_t k) const {
    return text("column ", k + 1, name(k).empty() ? "" : " (" + printable(names_[k]) + ")");
  }

  /// The response's column, then those of the features.
  [[nodiscard]] std::vector<std::size_t> choose_columns(
      const std::string& target, const std::vector<std::string>& ignore) const {
    if (width_ < 2)
      file().fail("has no rows with commas, tabs, semicolons or blanks between cells");
    std::vector<bool> left(width_, true);
    // pandas and R write the rows' labels in a first column that has no name.
    if (!names_.empty() && names_.front().empty()) left.front() = false;
    for (const std::size_t k : find_all(ignore)) left[k] = false;
    std::vector<std::size_t> columns;
    if (!target.empty()) {
      columns.push_back(find(target));
      left[columns.front()] = false;
    }
    for (std::size_t k = 0; k < width_; ++k) {
      if (left[k]) columns.push_back(k);
    }
    return columns;
  }

  /// By name, or number from 1. An entry that is no column's name may list several, as in A,B.
  [[nodiscard]] std::vector<std::size_t> find_all(const std::vector<std::string>& entries) const {
    std::vector<std::size_t> columns;
    for (const std::string& entry : entries) {
      std::string_view rest = entry;
      if (std::ranges::count(names_, plain_name(entry), plain_name) == 0) {
        for (std::size_t comma = 0; (comma = rest.find(',')) != std::string_view::npos;) {
          columns.push_back(find(rest.substr(0, comma)));
          rest.remove_prefix(comma + 1);
        }
      }
      columns.push_back(find(rest));
    }
    return columns;
  }

  /// Moves to the next row; false at the end.
  bool next() {
    if (!rows_.next()) {
      reader_.finish();
      return false;
    }
    if (rows_read_++ == 0) rows_.expect_rows(width_);
    const std::size_t filled = rows_.cells().size();
    if (filled > width_ || rows_.written() < width_) {
      const std::size_t count = filled > width_ ? filled : rows_.written();
      place().fail("the row has ", count, count == 1 ? " cell" : " cells", ", but the table has ",
                   width_, " columns");
    }
    return true;
  }

  [[nodiscard]] std::string_view cell(std::size_t k) const { return rows_.cell(k); }

  /// The number in a cell that needs no more checks, as most don't; otherwise NaN.
  [[nodiscard]] T plain_number(std::size_t k) const {
    const double value = rows_.number(k);
    return fits_in<T>(value) && reader_.accepts(cell(k)) ? static_cast<T>(value) : not_a_number<T>;
  }

  /// Appends the row's cells in these columns if all are such numbers, and otherwise nothing.
  bool append_plain(std::span<const std::size_t> columns, std::vector<T>& values) const {
    if (!reader_.takes_points() &&
        !std::ranges::all_of(columns, [&](std::size_t k) { return reader_.accepts(cell(k)); })) {
      return false;
    }
    const std::size_t first = values.size();
    values.resize(first + columns.size());
    bool plain = true;
    for (T* out = values.data() + first; const std::size_t k : columns) {
      plain = plain && fits_in<T>(rows_.number(k));
      *out++ = plain ? static_cast<T>(rows_.number(k)) : 0;
    }
    if (!plain) values.resize(first);
    return plain;
  }

  /// Throws unless the cell is a finite number. `remedy` is for a word in the first row.
  T number(std::size_t k, std::string_view remedy = {}) {
    return reader_.read(cell(k), place(), [&](const std::string& cause) {
      const bool text_on_top = rows_read_ == 1 && cause.ends_with("a number");
      place().fail("the cell in ", describe(k), " ", cause,
                   text_on_top ? first_row_remedy(remedy) : "");
    });
  }

  /// For a word in the first row where a number should be, if that row may be no data.
  [[nodiscard]] std::string_view first_row_remedy(std::string_view otherwise) const {
    if (names_.empty()) return "; if this row names the columns, set the header option";
    const bool has_number = std::ranges::any_of(rows_.cells(), is_number);
    return has_number ? otherwise : "; if this row gives units, remove it";
  }

 private:
  OpenTable(const TextCursor& cursor, std::optional<bool> header, std::optional<char> decimal_mark,
            const std::vector<std::string>& known)
      : shape_(shape_with(cursor, known)),
        rows_(cursor, shape_.delimiter, shape_.widest),
        reader_(decimal_mark, shape_.delimiter),
        names_(take_header(rows_, shape_, header, known)),
        width_(names_.empty() ? shape_.widest : names_.size()),
        header_line_(names_.empty() ? 0 : rows_.place().line) {
    if (!names_.empty()) rows_.expect_rows(width_);
    if (!TableRows(rows_).next()) file().fail("has no rows of data");
    // Blank lines are no rows, but a row has a byte for each column.
    const std::string_view all = cursor.rest();
    for (std::size_t at = 0; (at = all.find('\n', at)) != std::string_view::npos; ++at)
      ++most_rows_;
    most_rows_ = std::min(most_rows_, all.size() / width_ + 1);
  }

  [[nodiscard]] std::size_t find(std::string_view column) const {
    return find_column(names_, width_, trimmed(column), header());
  }

  /// Under a lone name, commas and blanks are part of the cells.
  static TableShape shape_with(const TextCursor& cursor, const std::vector<std::string>& known) {
    TableRows lines(cursor, no_delimiter);
    const bool lone = known.size() == 1 && lines.next() && holds_all(lines.cells(), known);
    return lone ? TableShape{} : find_shape(cursor);
  }

  TableShape shape_;
  TableRows rows_;
  CellReader<T> reader_;
  std::vector<std::string> names_;
  std::size_t width_, most_rows_ = 1;
  Index header_line_, rows_read_ = 0;
};

}  // namespace bilevel::detail

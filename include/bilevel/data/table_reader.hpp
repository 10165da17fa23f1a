#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "bilevel/data/dataset.hpp"
#include "bilevel/data/table_rows.hpp"
#include "bilevel/data/text_file.hpp"

namespace bilevel {

struct TableOptions {
  /// The response's column: its name, or its number from 1. Empty means the first.
  std::string target{};
  /// Whether the table has a header. Needed only if names in it are numbers.
  std::optional<bool> header{};
  /// '.' or ','. Needed only if the numbers leave it in doubt, as 1,234 does.
  std::optional<char> decimal_mark{};
  /// Columns that are not features, such as ids or remarks: by name, or number from 1.
  std::vector<std::string> ignore{};
  /// If the table has a header, read these columns, the response first, wherever they stand: give
  /// the training file's when reading a test file.
  std::vector<std::string> columns{};
};

namespace detail {

/// Reads cells as numbers, and makes sure that the file has one decimal mark beyond doubt.
template <Real T>
class CellReader {
 public:
  CellReader(std::optional<char> mark, char delimiter)
      : mark_(mark), settled_(mark.has_value()), usual_mark_(delimiter == ';' ? ',' : '.') {
    require(!mark || *mark == '.' || *mark == ',', "decimal_mark must be '.' or ','");
  }

  /// Whether a cell that reads as this bare number has nothing more to be checked.
  [[nodiscard]] bool accepts(std::string_view cell, double number) const {
    return fits_in<T>(number) && ((settled_ && mark_ == '.') || std::ranges::count(cell, '.') == 0);
  }

  template <class Fail>
  T read(std::string_view cell, const Place& place, const Fail& fail) {
    const auto mark = std::ranges::find_if(cell, [](char c) { return c == '.' || c == ','; });
    if (mark == cell.end()) return to_finite<T>(cell, fail);
    std::string respelled;
    if (*mark == ',') {
      respelled = with_decimal_point(cell);
      if (!to_number(respelled)) respelled.clear();
    }
    const T value = to_finite<T>(respelled.empty() ? cell : respelled, fail);
    if (!mark_) {
      mark_ = *mark;
      settled_ = *mark == usual_mark_;
      first_cell_ = cell;
      first_place_ = place;
    }
    if (*mark != *mark_) {
      fail(text("is ", excerpt(cell), ", but the decimal mark is '", *mark_ == '.' ? "." : ",", "'",
                first_cell_.empty() ? "" : text(" on line ", first_place_.line),
                "; write numbers with one mark and no thousands separators"));
    }
    settled_ = settled_ || !looks_grouped(cell);
    return value;
  }

  void finish() const {
    if (!mark_ || settled_) return;
    first_place_.fail(excerpt(first_cell_), " may have a decimal mark or a thousands separator; ",
                      "set the decimal-mark option, or remove the separators");
  }

 private:
  static bool looks_grouped(std::string_view number) {
    if (number.starts_with('-') || number.starts_with('+')) number.remove_prefix(1);
    const std::size_t mark = number.find_first_of(".,");
    return mark >= 1 && mark <= 3 && number[0] != '0' && number.size() == mark + 4 &&
           std::ranges::all_of(number.substr(mark + 1), is_digit);
  }

  std::optional<char> mark_;
  bool settled_;
  char usual_mark_;
  std::string_view first_cell_;
  Place first_place_;
};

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

/// The response's column, then those of the features.
inline std::vector<std::size_t> choose_columns(const std::vector<std::string>& names,
                                               std::size_t width, const TableOptions& options,
                                               const Place& header) {
  if (!names.empty() && !options.columns.empty()) {
    return find_columns(names, options.columns, header);
  }
  std::vector<bool> left(width, true);
  // pandas and R write the rows' labels in a first column that has no name.
  if (!names.empty() && names.front().empty()) left.front() = false;
  for (const auto& column : options.ignore) left[find_column(names, width, column, header)] = false;
  std::vector<std::size_t> columns;
  if (!options.target.empty()) {
    columns.push_back(find_column(names, width, options.target, header));
    left[columns.front()] = false;
  }
  for (std::size_t k = 0; k < width; ++k) {
    if (left[k]) columns.push_back(k);
  }
  return columns;
}

}  // namespace detail

/// Reads a numeric table from memory. Its delimiter may be a comma, tab, semicolon or bar. Errors
/// are ReadErrors that call it `name`.
template <Real T = double>
DenseDataset<T> parse_table(std::string_view contents, const TableOptions& options = {},
                            std::string_view name = "table") {
  const detail::Place file{name};
  const detail::TextCursor cursor(contents, name);
  const detail::TableShape shape = detail::find_shape(cursor);
  detail::TableRows rows(cursor, shape.delimiter);
  if (shape.width == 0) {
    file.fail("has no rows of numbers with commas, tabs or semicolons between them");
  }
  const auto names = detail::take_header(rows, shape, options.header);
  const std::size_t width = std::max(shape.width, names.size());
  const auto columns =
      detail::choose_columns(names, width, options, names.empty() ? file : rows.place());
  if (columns.size() < 2) file.fail("needs a column for the response and one for a feature");

  detail::CellReader<T> reader(options.decimal_mark, shape.delimiter);
  std::vector<T> values;
  // Blank lines are no rows, but a row has a byte for each column.
  std::size_t lines = 1;
  for (std::size_t at = 0; (at = contents.find('\n', at)) != std::string_view::npos; ++at) ++lines;
  values.reserve(std::min(lines, contents.size() / width) * columns.size());
  while (rows.next()) {
    const auto& cells = rows.cells();
    if (cells.size() > width || rows.written() < width) {
      const std::size_t count = cells.size() > width ? cells.size() : rows.written();
      rows.place().fail("the row has ", count, count == 1 ? " cell" : " cells",
                        ", but the table has ", width, " columns");
    }
    for (const std::size_t k : columns) {
      if (k < cells.size() && reader.accepts(cells[k], rows.number(k))) {
        values.push_back(static_cast<T>(rows.number(k)));
        continue;
      }
      const auto fail = [&](const std::string& cause) {
        const bool text_on_top = values.size() < columns.size() && cause.ends_with("a number");
        const char* remedy = names.empty()
                                 ? "; if this row names the columns, set the header option"
                                 : "; if the column is not data, set the ignore option";
        rows.place().fail("the cell in column ", k + 1,
                          names.empty() ? "" : " (" + detail::printable(names[k]) + ")", " ", cause,
                          text_on_top ? remedy : "");
      };
      values.push_back(reader.read(k < cells.size() ? cells[k] : "", rows.place(), fail));
    }
  }
  reader.finish();
  if (values.empty()) file.fail("has no rows of data");

  const Index kept = std::ssize(columns);
  const auto table = Matrix<T>::Map(values.data(), kept, std::ssize(values) / kept).transpose();
  DenseDataset<T> data{Matrix<T>(table.rows(), kept - 1), table.col(0)};
  constexpr Index band = 64;  // Rows that are transposed within the cache.
  for (Index i = 0; i < table.rows(); i += band) {
    const Index count = std::min(band, table.rows() - i);
    data.features.middleRows(i, count) = table.block(i, 1, count, kept - 1);
  }
  if (!names.empty()) {
    data.response_name = names[columns.front()];
    for (std::size_t k = 1; k < columns.size(); ++k) {
      data.feature_names.push_back(names[columns[k]]);
    }
  }
  return data;
}

template <Real T = double>
DenseDataset<T> read_table(const std::string& path, const TableOptions& options = {}) {
  return parse_table<T>(detail::read_bytes(path), options, path);
}

}  // namespace bilevel

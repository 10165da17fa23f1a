#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "bilevel/data/dataset.hpp"
#include "bilevel/data/table_cells.hpp"
#include "bilevel/data/table_header.hpp"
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

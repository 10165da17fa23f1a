#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "bilevel/data/table_learner.hpp"
#include "bilevel/data/totals_row.hpp"

namespace bilevel {

struct MatchOptions {
  std::optional<bool> header{};        ///< As in TableOptions.
  std::optional<char> decimal_mark{};  ///< As in TableOptions.
  /// If false, as for prediction, no response is needed or returned, and every row is kept.
  bool response = true;
};

namespace detail {

/// Reads a table by an encoding that was learnt from another.
class TableMatcher {
 public:
  TableMatcher(std::string_view contents, const TableEncoding& encoding,
               const MatchOptions& options, std::string_view name)
      : encoding_(encoding),
        options_(options),
        wanted_(wanted_columns()),
        file_(contents, name, expected_header(), options.decimal_mark, wanted_names()) {}

  MixedTable run() {
    const std::vector<std::size_t> positions = find_positions();
    const auto label_column = options_.response ? positions.back() : find_unwanted_response();
    const std::size_t stride = encoding_.columns.size();
    MixedTable table{.encoding = encoding_};
    table.counts.resize(stride);
    table.cells.reserve(file_.most_rows() * stride);
    std::vector<double> response;
    Place last_row;
    for (Index row = 0; file_.next(); ++row) {
      if (options_.response && is_missing(file_.cell(positions.back()))) {
        table.rows_left_out.push_back(row);
        continue;
      }
      last_row = file_.place();
      if (options_.response) {
        response.push_back(read_response(positions.back()));
        note_label(table.labels, response.back(), file_.cell(positions.back()), last_row.line);
      } else {
        response.push_back(label_column ? glance_at_response(*label_column, positions)
                                        : not_a_number<double>);
      }
      for (std::size_t c = 0; c < stride; ++c) {
        table.cells.push_back(read_cell(positions[c], encoding_.columns[c], table.counts[c]));
      }
    }
    if (table.cells.empty()) {
      file_.file().fail("has no value in ", file_.describe(positions.back()), ", the response");
    }
    const auto is_numeric = [&](std::size_t c) {
      return !(c == 0 ? encoding_.response : encoding_.columns[c - 1]).categorical();
    };
    refuse_totals(response, table.cells, is_numeric, last_row);
    for (std::size_t k = 0; k < table.cells.size(); ++k) {
      if (std::isnan(table.cells[k])) table.cells[k] = encoding_.columns[k % stride].fill;
    }
    if (options_.response) table.response = Vector<double>::Map(response.data(), table.rows());
    return table;
  }

 private:
  /// The features' columns, then the response's if it is asked for.
  [[nodiscard]] std::vector<const ColumnEncoding*> wanted_columns() const {
    require(!encoding_.columns.empty(), "the encoding has no columns");
    std::vector<const ColumnEncoding*> wanted;
    for (const ColumnEncoding& column : encoding_.columns) wanted.push_back(&column);
    if (options_.response) wanted.push_back(&encoding_.response);
    for (const ColumnEncoding* column : wanted) {
      require(column->position < encoding_.width && std::ranges::is_sorted(column->levels),
              "the encoding of ", column->title(), " has a position or levels out of order");
    }
    return wanted;
  }

  [[nodiscard]] std::vector<std::string> wanted_names() const {
    std::vector<std::string> names;
    for (const ColumnEncoding* column : wanted_) {
      if (encoding_.has_header) names.push_back(column->name);
    }
    return names;
  }

  /// A few rows of words cannot show whether the first is a header, and it must not vanish.
  [[nodiscard]] std::optional<bool> expected_header() const {
    const bool has_words = std::ranges::any_of(wanted_, &ColumnEncoding::categorical);
    return options_.header || encoding_.has_header || !has_words ? options_.header : false;
  }

  [[nodiscard]] std::vector<std::size_t> find_positions() const {
    const auto& names = file_.names();
    std::vector<std::size_t> positions;
    for (const ColumnEncoding* column : wanted_) positions.push_back(column->position);
    if (!encoding_.has_header || names.empty()) return by_order(std::move(positions));
    // The training table's own layout also settles names that are used twice.
    const auto in_place = [&](const ColumnEncoding* column) {
      return names[column->position] == column->name;
    };
    if (names.size() == encoding_.width && std::ranges::all_of(wanted_, in_place)) return positions;
    positions = find_columns(names, wanted_names(), file_.header(),
                             options_.response ? std::string_view() : encoding_.response.name);
    std::multiset<std::string_view> spare(names.begin(), names.end());
    for (const std::size_t k : positions) spare.erase(spare.find(names[k]));
    for (const ColumnEncoding* column : wanted_) {
      if (!spare.contains(column->name)) continue;
      file_.header().fail("the header has more columns ", excerpt(column->name),
                          " than are needed");
    }
    return positions;
  }

  /// Rows to predict may have the response all the same.
  [[nodiscard]] std::optional<std::size_t> find_unwanted_response() const {
    if (encoding_.has_header && !file_.names().empty()) {
      return ColumnFinder(file_.names(), file_.header()).take(encoding_.response.name);
    }
    if (file_.width() != encoding_.width) return std::nullopt;
    return encoding_.response.position;
  }

  /// The table has all of the training table's columns, all but the response, or only those that
  /// are read.
  [[nodiscard]] std::vector<std::size_t> by_order(std::vector<std::size_t> positions) const {
    if (encoding_.has_header && !options_.response && !options_.header) {
      file_.file().fail("has no header with the training table's names, such as ",
                        excerpt(wanted_.front()->name),
                        "; to take the columns in order, set the no-header option");
    }
    const std::size_t labels = !file_.names().empty() && file_.names().front().empty() ? 1 : 0;
    const std::size_t width = file_.width() - labels;
    std::vector<std::size_t> sorted = positions;
    std::ranges::sort(sorted);
    for (std::size_t& position : positions) {
      if (width == sorted.size()) {
        position =
            static_cast<std::size_t>(std::ranges::lower_bound(sorted, position) - sorted.begin());
      } else if (width + 1 == encoding_.width && !options_.response) {
        position -= position > encoding_.response.position ? 1 : 0;
      } else if (width != encoding_.width) {
        file_.file().fail("has ", width, width == 1 ? " column" : " columns",
                          ", but the training file has ", encoding_.width);
      }
      position += labels;
    }
    return positions;
  }

  /// The level that the cell spells, or else respells; -1 if there is none.
  double level_of(std::string_view cell, const ColumnEncoding& column) {
    const auto found = std::lower_bound(column.levels.begin(), column.levels.end(), cell);
    if (found != column.levels.end() && *found == cell) {
      return static_cast<double>(found - column.levels.begin());
    }
    const auto [entry, fresh] = plain_levels_.try_emplace(column.position);
    std::map<std::string, double>& plain = entry->second;
    if (fresh) {
      for (double k = 0; const std::string& level : column.levels) plain[plain_level(level)] = k++;
      if (plain.size() < column.levels.size()) plain.clear();  // Here spelling tells levels apart.
    }
    const auto respelled = plain.find(plain_level(cell));
    return respelled != plain.end() ? respelled->second : -1;
  }

  double read_response(std::size_t k) {
    if (!encoding_.response.categorical()) return file_.number(k);
    const double level = level_of(file_.cell(k), encoding_.response);
    if (level >= 0) return level;
    file_.place().fail("the label ", excerpt(file_.cell(k)), " is not among the training file's");
  }

  /// A response that is not wanted may be anything, and is NaN unless a number. But in a row
  /// without features it alone tells data from units or a caption, so there it is read as for a
  /// fit.
  double glance_at_response(std::size_t k, const std::vector<std::size_t>& features) {
    const auto is_gap = [&](std::size_t column) { return is_missing(file_.cell(column)); };
    if (is_gap(k)) return not_a_number<double>;
    if (std::ranges::all_of(features, is_gap)) return read_response(k);
    return to_number(with_decimal_point(file_.cell(k))).value_or(not_a_number<double>);
  }

  /// A number, a level's index, or NaN if the cell is to be filled.
  double read_cell(std::size_t k, const ColumnEncoding& column, ColumnCounts& counts) {
    const double plain = file_.plain_number(k);
    if (!column.categorical() && !std::isnan(plain)) return plain;
    const std::string_view cell = file_.cell(k);
    if (is_missing(cell) && !std::isnan(column.fill)) {
      ++counts.filled;
      return not_a_number<double>;
    }
    if (!column.categorical()) return file_.number(k);
    const double level = level_of(cell, column);
    if (level < 0 && counts.unseen++ == 0) counts.first_unseen = cell;
    return level;
  }

  const TableEncoding& encoding_;
  const MatchOptions& options_;
  std::vector<const ColumnEncoding*> wanted_;
  OpenTable<double> file_;
  std::map<std::size_t, std::map<std::string, double>> plain_levels_;  ///< By position, on demand.
};

}  // namespace detail
}  // namespace bilevel

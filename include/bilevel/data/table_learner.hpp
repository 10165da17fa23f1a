#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "bilevel/data/column_words.hpp"
#include "bilevel/data/open_table.hpp"
#include "bilevel/data/row_numbers.hpp"
#include "bilevel/data/table_encoding.hpp"
#include "bilevel/data/totals_row.hpp"

namespace bilevel {

struct MixedTableOptions {
  /// The response's column: its name, or its number from 1. Empty means the first.
  std::string target{};
  std::optional<bool> header{};        ///< As in TableOptions.
  std::optional<char> decimal_mark{};  ///< As in TableOptions.
  /// Columns that are not features, such as ids or remarks: by name, or number from 1.
  std::vector<std::string> ignore{};
  /// Columns that hold categories whatever they look like, such as numeric codes.
  std::vector<std::string> categorical{};
  Index max_levels = 10'000;  ///< Of one column.
};

namespace detail {

inline void note_label(std::vector<WrittenLabel>& labels, double value, std::string_view cell,
                       Index line) {
  if (labels.size() == MixedTable::listed_labels) return;
  if (std::ranges::count(labels, value, &WrittenLabel::value) > 0) return;
  labels.push_back({value, std::string(cell), line});
}

/// Reads a training table, and learns its encoding. It takes one pass, or two if a column has a
/// word below a number.
class TableLearner {
 public:
  TableLearner(std::string_view contents, const MixedTableOptions& options, std::string_view name)
      : options_(options), top_(contents, name, options.header, options.decimal_mark) {
    require_at_least("max_levels", static_cast<double>(options.max_levels), 2);
    std::vector<bool> declared(top_.width());
    for (const std::size_t k : top_.find_all(options.categorical)) declared[k] = true;
    for (const std::size_t k : top_.choose_columns(options.target, options.ignore)) {
      columns_.push_back({.position = k, .declared = declared[k]});
      if (declared[k]) columns_.back().words.emplace();
    }
    if (columns_.size() < 2)
      top_.file().fail("needs a column for the response and one for a feature");
  }

  MixedTable run() {
    if (!read_rows()) read_rows();
    const Column& response = columns_.front();
    if (response_.empty())
      top_.file().fail("has no value in ", describe(response), ", the response");
    if (options_.target.empty() && !response.words) {
      refuse_row_numbers(response_, top_.name(response.position), describe(response), top_.file());
    }
    refuse_totals(response_, table_.cells, [&](std::size_t c) { return !columns_[c].words; },
                  {top_.file().file, last_line_});
    encode_response();
    encode_columns();
    return std::move(table_);
  }

 private:
  static constexpr std::string_view category_remedy =
      "; if the column holds categories, set the categorical option";

  struct Column {
    std::size_t position = 0;
    bool declared = false;  ///< As categorical.
    std::optional<ColumnWords> words{};
    Index missing = 0;
  };

  [[nodiscard]] std::string describe(const Column& column) const {
    return top_.describe(column.position);
  }
  [[nodiscard]] std::size_t stride() const { return columns_.size() - 1; }

  /// False if a column has turned out to hold words, after cells that were read as numbers.
  bool read_rows() {
    table_ = {};
    response_.clear();
    for (Column& column : columns_) {
      column.missing = 0;
      if (column.words) column.words.emplace();
    }
    consistent_ = true;
    table_.cells.reserve(top_.most_rows() * stride());
    std::vector<std::size_t> positions;
    for (std::size_t c = 1; c < columns_.size(); ++c) {
      positions.push_back(columns_[c].position);
      has_words_ = has_words_ || columns_[c].words;
    }
    OpenTable<double> file = top_;
    for (Index row = 0; file.next(); ++row) {
      const std::string_view label = file.cell(columns_.front().position);
      if (is_missing(label)) {
        table_.rows_left_out.push_back(row);
        continue;
      }
      if (response_.empty()) {
        first_line_ = file.place().line;
        first_row_remedy_ = file.first_row_remedy(category_remedy);
      }
      last_line_ = file.place().line;
      const double value = read_cell(file, columns_.front());
      if (has_words_ || !file.append_plain(positions, table_.cells)) {
        for (std::size_t c = 1; c < columns_.size(); ++c)
          table_.cells.push_back(read_cell(file, columns_[c]));
      }
      note_label(table_.labels, value, label, last_line_);
      response_.push_back(value);
    }
    return consistent_;
  }

  /// A number, a word's index, or NaN if the cell is missing.
  double read_cell(OpenTable<double>& file, Column& column) {
    const double plain = file.plain_number(column.position);
    if (!column.words && !std::isnan(plain)) return plain;
    const std::string_view cell = file.cell(column.position);
    if (is_missing(cell)) {
      ++column.missing;
      return not_a_number<double>;
    }
    if (!column.words) {
      if (is_number(cell)) return file.number(column.position);
      column.words.emplace();
      has_words_ = has_words_ || &column != &columns_.front();
      consistent_ = consistent_ && column.missing == std::ssize(response_);
    }
    return static_cast<double>(column.words->add(cell, file.place().line));
  }

  /// Throws unless the column's words make a category.
  void check_words(const Column& column, std::string_view way_out) const {
    const ColumnWords& words = *column.words;
    if (!column.declared) {
      words.refuse_damaged_numbers(
          describe(column), top_.file().file,
          words.first_word_line() == first_line_ ? first_row_remedy_ : category_remedy);
      if (words.nearly_all_distinct()) {
        top_.file().fail(describe(column), " is text, and nearly all distinct: ", words.distinct(),
                         " values in ", words.cells(), " cells; ", way_out);
      }
      words.refuse_respellings(describe(column), top_.file().file);
    }
    if (words.distinct() > options_.max_levels) {
      top_.file().fail(describe(column), " has ", words.distinct(), " levels, but the limit is ",
                       options_.max_levels, "; ", way_out);
    }
  }

  void encode_response() {
    const Column& column = columns_.front();
    ColumnEncoding& encoded = table_.encoding.response;
    encoded = {top_.name(column.position), column.position};
    if (column.words) {
      check_words(column,
                  "name another response with the target option, and leave this out with the "
                  "ignore option");
      const std::vector<double> level_of = column.words->write_levels(encoded);
      encoded.fill = 0;
      for (double& value : response_) value = level_of[static_cast<std::size_t>(value)];
      for (auto& label : table_.labels)
        label.value = level_of[static_cast<std::size_t>(label.value)];
    }
    table_.response = Vector<double>::Map(response_.data(), std::ssize(response_));
  }

  /// Each column's mean over the cells that it has. It is exact for a constant column.
  [[nodiscard]] std::vector<double> means() const {
    std::vector<double> origins(stride()), shares(stride()), sums(stride());
    for (std::size_t c = 0; c < stride(); ++c) {
      const Index present = std::ssize(response_) - columns_[c + 1].missing;
      if (present == 0) continue;
      shares[c] = 1 / static_cast<double>(present);
      std::size_t first = c;
      while (std::isnan(table_.cells[first])) first += stride();
      origins[c] = table_.cells[first];
    }
    // In halves, no difference overflows.
    for (std::size_t row = 0; row < response_.size(); ++row) {
      const double* const cells = table_.cells.data() + row * stride();
      for (std::size_t c = 0; c < stride(); ++c) {
        const double term = (cells[c] / 2 - origins[c] / 2) * shares[c];
        sums[c] += std::isnan(term) ? 0 : term;
      }
    }
    for (std::size_t c = 0; c < stride(); ++c) origins[c] = origins[c] + sums[c] + sums[c];
    return origins;
  }

  void encode_columns() {
    TableEncoding& encoding = table_.encoding;
    encoding.width = top_.width();
    encoding.has_header = !top_.names().empty();
    const std::vector<double> mean = means();
    std::vector<bool> used(top_.width());
    used[encoding.response.position] = true;
    for (std::size_t c = 0; c < stride(); ++c) {
      const Column& column = columns_[c + 1];
      if (column.missing == std::ssize(response_)) continue;
      used[column.position] = true;
      ColumnEncoding encoded{top_.name(column.position), column.position, {}, mean[c]};
      std::vector<double> level_of;
      if (column.words) {
        check_words(column, "leave it out with the ignore option");
        level_of = column.words->write_levels(encoded);
      }
      if (column.words || column.missing > 0) {
        for (std::size_t k = c; k < table_.cells.size(); k += stride()) {
          double& cell = table_.cells[k];
          cell = std::isnan(cell) ? encoded.fill
                 : column.words   ? level_of[static_cast<std::size_t>(cell)]
                                  : cell;
        }
      }
      encoding.columns.push_back(std::move(encoded));
      table_.counts.push_back({.filled = column.missing});
    }
    if (encoding.columns.empty()) top_.file().fail("has no value in any column but the response");
    // Only the empty columns are still NaN.
    if (encoding.columns.size() < stride()) {
      std::erase_if(table_.cells, [](double cell) { return std::isnan(cell); });
    }
    for (std::size_t k = 0; k < used.size(); ++k) {
      if (!used[k]) table_.columns_left_out.push_back(ColumnEncoding{top_.name(k), k}.title());
    }
  }

  const MixedTableOptions& options_;
  OpenTable<double> top_;
  std::vector<Column> columns_;  ///< The response first.
  MixedTable table_;
  std::vector<double> response_;
  Index first_line_ = 0, last_line_ = 0;
  std::string_view first_row_remedy_;
  bool consistent_ = true;
  bool has_words_ = false;  ///< In a column of features.
};

}  // namespace detail
}  // namespace bilevel

#include "examples/tune/data_file.hpp"

#include <algorithm>
#include <concepts>
#include <string_view>
#include <utility>

#include "bilevel/data/folds.hpp"
#include "bilevel/data/libsvm_reader.hpp"
#include "bilevel/data/mixed_table.hpp"
#include "bilevel/data/spelling.hpp"

namespace tune {
namespace {

namespace detail = bilevel::detail;

std::string_view take_word(detail::TextCursor& cursor) {
  cursor.take_until([](char c) { return !detail::is_blank(c); });
  return cursor.take_until([](char c) { return detail::is_blank(c) || c == '#'; });
}

bool is_entry(std::string_view word) {
  const std::size_t colon = word.find(':');
  return colon != std::string_view::npos &&
         (word.starts_with("qid:") || detail::to_number(word.substr(0, colon)));
}

/// By its name; or else unless a line near the top begins as those of LIBSVM text do, or none has
/// two cells.
bool is_table(const std::string& path, std::string_view contents) {
  const std::string lower = detail::plain_spelling(path);
  if (lower.ends_with(".csv") || lower.ends_with(".tsv")) return true;
  detail::TextCursor cursor(contents, path);
  bool has_cells = false;
  for (Index lines = 0; lines < detail::sampled_rows && !cursor.at_end(); cursor.next_line()) {
    const std::string_view first = take_word(cursor);
    const std::string_view second = take_word(cursor);
    const bool delimited = first.find_first_of(",;|") != std::string_view::npos;
    if (!delimited && (is_entry(first) || is_entry(second))) return false;
    has_cells = has_cells || delimited || !second.empty();
    lines += first.empty() ? 0 : 1;
  }
  return has_cells;
}

DataFile from_table(const std::string& path, bilevel::MixedTable table) {
  DataFile file{.path = path, .labels = table.labels, .data_rows = table.data_rows()};
  file.table = std::move(table);
  return file;
}

DataFile from_libsvm(const std::string& path, std::string_view contents,
                     const bilevel::LibsvmOptions& options) {
  DataFile file{.path = path, .libsvm = bilevel::parse_libsvm(contents, options, path)};
  file.data_rows = bilevel::row_range(0, file.libsvm.rows());
  if (options.optional_labels) return file;
  // The text is read again only as far as the last label whose spelling is wanted.
  detail::TextCursor cursor(contents, path);
  Index passed = 0;
  for (Index row = 0; row < file.libsvm.rows(); ++row) {
    const double value = file.libsvm.response[row];
    if (file.labels.size() == bilevel::MixedTable::listed_labels) break;
    if (std::ranges::count(file.labels, value, &bilevel::WrittenLabel::value) > 0) continue;
    for (; passed <= row; cursor.next_line()) {
      const std::string_view word = take_word(cursor);
      if (word.empty() || passed++ < row) continue;
      file.labels.push_back({value, std::string(word), cursor.place().line});
    }
  }
  return file;
}

/// The table that LIBSVM text stands for: the response, then the features.
bilevel::TableEncoding plain_encoding(Index features) {
  bilevel::TableEncoding encoding{.width = static_cast<std::size_t>(features) + 1};
  for (std::size_t k = 1; k < encoding.width; ++k)
    encoding.columns.push_back({.position = k, .fill = bilevel::not_a_number<double>});
  return encoding;
}

}  // namespace

template <class Data>
Data DataFile::take(Index width) {
  Data data;
  if constexpr (std::same_as<Data, DenseData>) {
    data = table->dense();
  } else {
    data = table ? table->sparse() : std::move(libsvm);
    // A feature that the training file lacks is zero there, and so is its coefficient.
    data.features.prune([width](Index, Index column, double) { return column < width; });
    data.features.conservativeResize(data.rows(), width);
    data.features.makeCompressed();
  }
  if (table) table->cells = std::vector<double>();
  return data;
}

template DenseData DataFile::take(Index);
template SparseData DataFile::take(Index);

DataFile read_training_file(const std::string& path, const Settings& settings) {
  const std::string contents = detail::read_bytes(path);
  if (is_table(path, contents)) {
    return from_table(path, bilevel::parse_mixed_table(contents,
                                                       {.target = settings.target,
                                                        .header = settings.header,
                                                        .decimal_mark = settings.decimal_mark,
                                                        .ignore = settings.ignore,
                                                        .categorical = settings.categorical},
                                                       path));
  }
  if (!settings.target.empty() || !settings.ignore.empty() || !settings.categorical.empty()) {
    detail::Place{path}.fail("--target, --ignore and --categorical need a table, not LIBSVM text");
  }
  return from_libsvm(path, contents, {.zero_based = settings.zero_based});
}

DataFile read_further_file(const std::string& path, const Settings& settings, const Layout& layout,
                           bool response) {
  const std::string contents = detail::read_bytes(path);
  // The table of a model of one column can have a single cell in each line.
  const bool lone_column = !response && layout.encoding && layout.encoding->columns.size() == 1 &&
                           contents.find(':') == std::string::npos;
  if (lone_column || is_table(path, contents)) {
    return from_table(
        path, bilevel::parse_table_like(
                  contents, layout.encoding ? *layout.encoding : plain_encoding(layout.features),
                  {settings.header, settings.decimal_mark, response}, path));
  }
  if (layout.encoding &&
      (std::ranges::any_of(layout.encoding->columns, &bilevel::ColumnEncoding::categorical) ||
       (response && layout.encoding->response.categorical()))) {
    detail::Place{path}.fail(
        "is not a table, and LIBSVM text cannot give the training table's words");
  }
  return from_libsvm(path, contents,
                     {.min_features = layout.features,
                      .zero_based = layout.zero_based || settings.zero_based,
                      .optional_labels = !response});
}

std::vector<std::string> describe_repairs(const DataFile& file) {
  if (!file.table) return {};
  constexpr Index longest_list = 5;
  std::vector<std::string> lines;
  const auto add = [&](Index bilevel::ColumnCounts::*count, const char* what) {
    Index cells = 0;
    Index columns = 0;
    std::string list;
    for (std::size_t c = 0; c < file.table->counts.size(); ++c) {
      const bilevel::ColumnCounts& counts = file.table->counts[c];
      if (counts.*count == 0) continue;
      cells += counts.*count;
      if (++columns > longest_list) continue;
      list += detail::text(columns > 1 ? ", " : "", counts.*count, " in ",
                           detail::printable(file.table->encoding.columns[c].title()));
      if (count == &bilevel::ColumnCounts::unseen) {
        list += detail::text(" (first ", detail::excerpt(counts.first_unseen), ")");
      }
    }
    if (columns > longest_list)
      list += detail::text(", the rest in ", columns - longest_list, " more");
    if (cells > 0)
      lines.push_back(detail::text(cells, cells == 1 ? " cell " : " cells ", what, list));
  };
  add(&bilevel::ColumnCounts::filled, "missing, and filled from the training rows: ");
  add(&bilevel::ColumnCounts::unseen, "with an unseen level, which counts for nothing: ");
  if (const Index rows = file.rows_left_out(); rows > 0) {
    lines.push_back(detail::text(rows, rows == 1 ? " row" : " rows", " with no response left out"));
  }
  return lines;
}

}  // namespace tune

#pragma once

#include <cstddef>
#include <iterator>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "bilevel/data/spelling.hpp"
#include "bilevel/data/text_file.hpp"

namespace bilevel::detail {

/// Hands out a header's columns by name, each once. The names must outlive it.
class ColumnFinder {
 public:
  ColumnFinder(const std::vector<std::string>& names, const Place& header)
      : names_(names), header_(header) {
    for (std::size_t k = 0; k < names.size(); ++k) left_.emplace(names[k], k);
  }

  /// How many columns of exactly this name are left.
  [[nodiscard]] std::size_t count(std::string_view name) const { return left_.count(name); }

  /// The first of those.
  std::optional<std::size_t> take(std::string_view name) {
    const auto found = left_.lower_bound(name);
    if (found == left_.end() || found->first != name) return std::nullopt;
    return left_.extract(found).mapped();
  }

  /// The one column whose name is this in another spelling. Call take() for all names first.
  std::optional<std::size_t> take_respelled(std::string_view name) {
    for (const auto& [written, k] : left_) respelled_.emplace(plain_name(written), k);
    left_.clear();
    const auto [first, last] = respelled_.equal_range(plain_name(name));
    if (first == last) return std::nullopt;
    if (const auto second = std::next(first); second != last) {
      header_.fail(excerpt(name), " may mean the column ", excerpt(names_[first->second]), " or ",
                   excerpt(names_[second->second]));
    }
    return respelled_.extract(first).mapped();
  }

 private:
  const std::vector<std::string>& names_;
  Place header_;
  std::multimap<std::string_view, std::size_t> left_;
  std::multimap<std::string, std::size_t> respelled_;
};

/// Where the wanted columns stand. A name that is wanted twice means its columns in turn. A column
/// that has exactly the name `other` is no respelling of a wanted one.
inline std::vector<std::size_t> find_columns(const std::vector<std::string>& names,
                                             const std::vector<std::string>& wanted,
                                             const Place& header, std::string_view other = {}) {
  ColumnFinder finder(names, header);
  std::vector<std::optional<std::size_t>> exact;
  exact.reserve(wanted.size());
  for (const std::string& name : wanted) exact.push_back(finder.take(name));
  finder.take(other);
  std::vector<std::size_t> columns;
  for (std::size_t c = 0; c < wanted.size(); ++c) {
    const auto found = exact[c] ? exact[c] : finder.take_respelled(wanted[c]);
    if (!found) header.fail("the header has no column ", excerpt(wanted[c]));
    columns.push_back(*found);
  }
  return columns;
}

/// The column that has this name, or else this number from 1, or else the name in another spelling.
inline std::size_t find_column(const std::vector<std::string>& names, std::size_t width,
                               std::string_view column, const Place& header) {
  ColumnFinder finder(names, header);
  const std::size_t named = finder.count(column);
  if (named > 1) header.fail("the header has ", named, " columns ", excerpt(column));
  if (const auto found = finder.take(column)) return *found;
  const auto number = to_number<std::size_t>(column);
  if (number && *number >= 1 && *number <= width) return *number - 1;
  if (const auto found = finder.take_respelled(column)) return *found;
  header.fail(excerpt(column), " is neither a name in a header nor a column from 1 to ", width,
              names.empty() ? "; if the first row names the columns, set the header option" : "");
}

}  // namespace bilevel::detail

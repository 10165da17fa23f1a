#pragma once

#include <cmath>
#include <set>
#include <string>
#include <vector>

#include "bilevel/data/text_file.hpp"

namespace tune {

using bilevel::Index;

/// A whole number for each feature, with commas, semicolons, blanks or line ends between them.
inline std::vector<Index> read_group_labels(const std::string& path, Index features) {
  namespace detail = bilevel::detail;
  const std::string contents = detail::read_bytes(path);
  const auto separates = [](char c) { return detail::is_blank(c) || c == ',' || c == ';'; };
  std::vector<Index> labels;
  Index lines = 0;
  for (detail::TextCursor cursor(contents, path); !cursor.at_end(); cursor.next_line()) {
    const std::size_t before = labels.size();
    while (true) {
      cursor.take_until([&](char c) { return !separates(c); });
      const auto token = cursor.take_until([&](char c) { return separates(c) || c == '#'; });
      if (token.empty()) break;
      const auto label = detail::to_number(token);  // NumPy saves 3 as 3.000e+00.
      if (!label || !(std::abs(*label) < 1e15) || *label != std::floor(*label)) {
        cursor.place().fail("the group ", detail::excerpt(token), " is not a whole number");
      }
      labels.push_back(static_cast<Index>(*label));
    }
    lines += labels.size() > before ? 1 : 0;
  }
  const detail::Place file{path};
  if (std::ssize(labels) != features) {
    file.fail("has ", labels.size(), " group numbers, but the data has ", features,
              " features, and each needs one");
  }
  if (lines > 1 && lines < features &&
      std::set(labels.begin(), labels.end()).size() == labels.size()) {
    file.fail("seems to list the features of each group; give the group of each feature instead");
  }
  return labels;
}

}  // namespace tune

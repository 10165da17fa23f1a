#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "bilevel/data/number_text.hpp"

namespace bilevel::detail {

/// A word without what differs between two people's typing of it: case, accents, a final full stop,
/// and the typographic forms of blanks, dashes, apostrophes and letters.
inline std::string plain_spelling(std::string_view word) {
  constexpr std::string_view unaccented = "aaaaaa?ceeeeiiii?nooooo??uuuuy??";  // From U+00C0.
  std::string plain;
  for (std::size_t k = 0; k < word.size(); ++k) {
    const auto byte = [&](std::size_t ahead) -> unsigned {
      return k + ahead < word.size() ? static_cast<unsigned char>(word[k + ahead]) : 0;
    };
    const auto next_is = [&](std::string_view form) { return word.substr(k).starts_with(form); };
    unsigned c = byte(0);
    if (c == 0xCC && byte(1) >= 0x80) {  // A combining accent.
      ++k;
      continue;
    }
    if (c == 0xC3 && byte(1) >= 0x80 && unaccented[byte(1) % 32] != '?') {
      c = static_cast<unsigned char>(unaccented[byte(1) % 32]);
      k += 1;
    } else if (next_is("\xC2\xA0")) {
      c = ' ';
      k += 1;
    } else if (next_is("\xE2\x80\x93") || next_is("\xE2\x80\x99")) {
      c = byte(2) == 0x93 ? U'-' : U'\'';
      k += 2;
    } else if (next_is("\xEF\xBC") || next_is("\xEF\xBD")) {  // Full-width ASCII.
      c = byte(2) - (byte(1) == 0xBC ? 0x60 : 0x20);
      k += 2;
    }
    if (c == ' ' && (plain.empty() || plain.ends_with(' '))) continue;
    plain += static_cast<char>(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
  }
  if (plain.ends_with('.') || plain.ends_with(' ')) plain.pop_back();
  return plain;
}

/// The same for a column's name, whose blanks R turns into points and databases into underscores.
inline std::string plain_name(std::string_view name) {
  std::string spaced(name);
  std::ranges::replace_if(
      spaced, [](char c) { return c == '_' || c == '.'; }, ' ');
  return plain_spelling(spaced);
}

/// The same for a level, which may be a code that pandas writes as 7.0 and a spreadsheet as 7.
inline std::string plain_level(std::string_view level) {
  constexpr std::size_t exact_digits = 15;
  const auto code = level.size() <= exact_digits ? to_number(level) : std::nullopt;
  return code ? shortest(*code) : plain_spelling(level);
}

}  // namespace bilevel::detail

#pragma once

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "bilevel/data/spelling.hpp"
#include "bilevel/data/table_cells.hpp"
#include "bilevel/data/table_encoding.hpp"

namespace bilevel::detail {

/// #DIV/0!, #NAME? or ####, in any language.
inline bool is_spreadsheet_error(std::string_view cell) {
  return cell.size() > 2 && cell.starts_with('#') &&
         (cell.ends_with('!') || cell.ends_with('?') || cell.ends_with("##"));
}

/// What stands before and after the digits of $1,200, (3.5), 40% or 12 kg. None for other words,
/// such as A11 and 10-19.
inline std::optional<std::pair<std::string_view, std::string_view>> frame_of_number(
    std::string_view word) {
  constexpr std::string_view digits = "0123456789";
  const std::size_t first = word.find_first_of(digits);
  if (first == std::string_view::npos) return std::nullopt;
  const std::size_t end = word.find_last_of(digits) + 1;
  const auto only = [](std::string_view piece, std::string_view allowed) {
    return std::ranges::all_of(piece, [&](char c) {
      return is_digit(c) || static_cast<unsigned char>(c) > 0x7f ||
             allowed.find(c) != std::string_view::npos;
    });
  };
  if (!only(word.substr(0, first), "$(+- ") || !only(word.substr(first, end - first), ".,' ")) {
    return std::nullopt;
  }
  return std::pair(word.substr(0, first), word.substr(end));
}

/// The distinct cells of a column that has a word in it, and whether they make a category.
class ColumnWords {
 public:
  /// The cell's index in order of appearance. The view must stay valid.
  std::size_t add(std::string_view cell, Index line) {
    const auto [entry, fresh] = index_.try_emplace(cell, words_.size());
    if (fresh) words_.push_back({cell, line, is_number(cell)});
    ++words_[entry->second].count;
    return entry->second;
  }

  /// Throws if the column is one of numbers that has a fault. `column` describes it.
  void refuse_damaged_numbers(const std::string& column, std::string_view file,
                              std::string_view remedy) const {
    const auto fail = [&](const Word& word, std::string_view cause, std::string_view advice) {
      Place{file, word.line}.fail("the cell in ", column, " is ", excerpt(word.text), cause,
                                  advice);
    };
    Index numbers = 0, distinct_numbers = 0, framed = 0;
    bool codes = true, counted = true;
    std::set<std::pair<std::string_view, std::string_view>> frames;
    for (const Word& word : words_) {
      if (is_spreadsheet_error(word.text)) fail(word, ", which is a spreadsheet's error", "");
      if (word.is_number) {
        numbers += word.count;
        ++distinct_numbers;
        codes = codes && std::ranges::all_of(word.text, is_digit);
      } else if (const auto frame = frame_of_number(word.text)) {
        ++framed;
        frames.insert(*frame);
        const std::string_view body = word.text.substr(0, word.text.size() - frame->second.size());
        counted = counted && std::ranges::all_of(body, is_digit);
      }
    }
    const Index distinct_words = std::ssize(words_) - distinct_numbers;
    const Index words = cells() - numbers;
    const Word& first = *std::ranges::find(words_, false, &Word::is_number);
    // A few counts of a unit, such as 36 months and 60 months, do make a category.
    const bool all_distinct = std::ssize(words_) == cells() && cells() > 2;
    if (2 * framed > distinct_words && frames.size() <= 3 &&
        (framed + distinct_numbers > (counted ? few_levels : 2) || all_distinct)) {
      fail(first,
           ", which is not a bare number; write numbers without units, brackets or "
           "thousands separators",
           remedy);
    }
    // So do a few codes beside words that are no rarity, such as 0, 1, 2 and 3+.
    const bool common = words > numbers || (codes && words >= 5 && 20 * words >= cells());
    if (numbers > 0 && !(common && distinct_numbers <= std::max(few_levels, distinct_words))) {
      fail(first, to_number(first.text) ? ", but must be finite" : ", but other cells are numbers",
           remedy);
    }
  }

  /// Throws if a level that is seen once or twice is a commoner one, typed differently.
  void refuse_respellings(const std::string& column, std::string_view file) const {
    std::unordered_map<std::string, const Word*> commonest;
    for (const Word& word : words_) {
      const Word*& known = commonest[plain_spelling(word.text)];
      const Word* rarer =
          known != nullptr && known->count >= word.count ? &word : std::exchange(known, &word);
      if (rarer == nullptr || rarer->count > 2 || known->count <= 2) continue;
      // Many codes of one letter may need both cases.
      if (word.text.size() == 1 && distinct() > few_levels) continue;
      Place{file, rarer->line}.fail("the cell in ", column, " is ", excerpt(rarer->text),
                                    ", but line ", known->line, " spells it ", excerpt(known->text),
                                    "; if case, accents or typography tell them apart, set the "
                                    "categorical option");
    }
  }

  [[nodiscard]] Index distinct() const { return std::ssize(words_); }
  [[nodiscard]] Index cells() const {
    Index count = 0;
    for (const Word& word : words_) count += word.count;
    return count;
  }
  /// As names and remarks are. A level that is seen once predicts nothing.
  [[nodiscard]] bool nearly_all_distinct() const {
    return distinct() >= 5 && 5 * distinct() > 4 * cells();
  }
  [[nodiscard]] Index first_word_line() const {
    return std::ranges::find(words_, false, &Word::is_number)->line;
  }

  /// Writes the levels and the fill, and returns the level of each index that `add` gave.
  std::vector<double> write_levels(ColumnEncoding& column) const {
    std::vector<std::size_t> order(words_.size());
    std::iota(order.begin(), order.end(), std::size_t{0});
    std::ranges::sort(order, {}, [&](std::size_t k) { return words_[k].text; });
    std::vector<double> level_of(words_.size());
    Index most = 0;
    for (const std::size_t k : order) {
      level_of[k] = static_cast<double>(column.levels.size());
      column.levels.emplace_back(words_[k].text);
      if (words_[k].count > most) column.fill = level_of[k];
      most = std::max(most, words_[k].count);
    }
    return level_of;
  }

 private:
  static constexpr Index few_levels = 10;

  struct Word {
    std::string_view text;
    Index line = 0;  ///< Where it first stands.
    bool is_number = false;
    Index count = 0;
  };

  std::vector<Word> words_;
  std::unordered_map<std::string_view, std::size_t> index_;
};

}  // namespace bilevel::detail

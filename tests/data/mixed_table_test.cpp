#include "bilevel/data/mixed_table.hpp"

#include <string>
#include <vector>

#include "bilevel/core/random.hpp"
#include "bilevel/data/standardize.hpp"
#include "support/catch.hpp"

namespace mixed_table_test {
using namespace bilevel;
using namespace std::string_literals;
using testing::mentions;
using Names = std::vector<std::string>;
using M = Matrix<double>;

const std::string cars =
    "sold,colour,age,note\nyes,red,1,\nno,blue,NA,\n,green,100,\nyes,?,5,\nno,red,6,\n";

/// A header, and a row for each k below `count`.
template <class Row>
std::string table_of(const std::string& header, int count, const Row& row) {
  std::string contents = header + "\n";
  for (int k = 0; k < count; ++k) contents += detail::text(k % 2, ",", row(k), "\n");
  return contents;
}

TEST_CASE("Words are encoded, gaps are filled, and all of it is counted") {
  const MixedTable table = parse_mixed_table(cars);
  const auto data = table.dense();
  CHECK(data.features == M{{0, 1, 1}, {1, 0, 4}, {0, 1, 5}, {0, 1, 6}});
  CHECK(table.sparse().features.toDense() == data.features);
  CHECK(data.response == Vector<double>{{1, 0, 1, 0}});
  CHECK(data.feature_names == Names{"colour=blue", "colour=red", "age"});
  CHECK(table.encoding.response.levels == Names{"no", "yes"});
  CHECK(table.rows_left_out == std::vector<Index>{2});
  CHECK(table.data_rows() == std::vector<Index>{0, 1, 3, 4});
  CHECK(table.columns_left_out == Names{"note"});
  CHECK(table.counts[0].filled == 1);
  CHECK(table.counts[1].filled == 1);
}

TEST_CASE("Further rows are matched by name, and filled from the training rows") {
  const TableEncoding encoding = parse_mixed_table(cars).encoding;
  const auto table =
      parse_table_like("age;id;colour\nNaN;a;pink\n50,5;b;\n", encoding, {.response = false});
  CHECK(table.dense().features == M{{0, 0, 4}, {0, 1, 50.5}});
  CHECK(table.sparse().features.toDense() == table.dense().features);
  CHECK(table.counts[0].unseen == 1);
  CHECK(table.counts[0].first_unseen == "pink");

  const auto like = [&](const char* contents, const MatchOptions& options = {}) {
    return parse_table_like(contents, encoding, options).dense();
  };
  CHECK(like("colour,age,sold\nred,2,yes\nred,3,NA\n").response == Vector<double>{{1}});
  CHECK_THROWS_WITH(like("sold,colour\nyes,red\n"), mentions("no column 'age'"));
  CHECK_THROWS_WITH(like("sold,age,colour,age\nyes,1,red,2\n"), mentions("more columns 'age'"));
  CHECK_THROWS_WITH(like("sold,colour,age\nyet,red,1\n"), mentions("line 2: the label 'yet'"));
  CHECK_THROWS_WITH(like("sold,colour,age\nno,red,old\n"),
                    mentions("line 2: the cell in column 3"));
  CHECK_THROWS_WITH(like("red,2\n", {.response = false}), mentions("no header"));
  CHECK(like("red,2\n", {.header = false, .response = false}).features == M{{0, 1, 2}});
}

TEST_CASE("A name or level may be spelled otherwise, unless that is ambiguous") {
  const std::string shop = "Unit Price,Sold,Ünit,ID\n1,true,7,a\n2,false,8,b\n4,true,7,c\n";
  const auto table =
      parse_mixed_table(shop, {.target = "sold", .ignore = {"id"}, .categorical = {"UNIT"}});
  CHECK(table.dense().feature_names == Names{"Unit Price", "Ünit=7", "Ünit=8"});
  const auto other = parse_table_like("SOLD,ünit,unit.price\nTRUE,8.0,3\n", table.encoding);
  CHECK(other.dense().features == M{{3, 0, 1}});
  CHECK(other.response == Vector<double>{{1}});
  CHECK_THROWS_WITH(
      parse_table_like("Sold,Ünit,unit_price,UNIT PRICE\ntrue,7,1,2\n", table.encoding),
      mentions("'Unit Price' may mean the column 'UNIT PRICE' or 'unit_price'"));

  // Here case tells columns and levels apart.
  const std::string cased = "Ab,AB,gene\n1,2,aa\n0,3,Aa\n";
  CHECK_THROWS_WITH(parse_mixed_table(cased, {.target = "ab"}), mentions("'AB' or 'Ab'"));
  const auto encoding = parse_mixed_table(cased, {.target = "Ab"}).encoding;
  CHECK(parse_table_like("gene,ab\nAA,5\n", encoding, {.response = false}).cells ==
        std::vector{5.0, -1.0});
  CHECK_THROWS_WITH(parse_table_like("Ab,gene\n1,aa\n", encoding, {.response = false}),
                    mentions("no column 'AB'"));
}

TEST_CASE("A single column, and names that are numbers, can be matched") {
  const auto one = parse_mixed_table("y,x\n1,2\n0,3\n").encoding;
  CHECK(parse_table_like("X\n1,5\n2,5\n", one, {.response = false}).cells == std::vector{1.5, 2.5});
  const auto years = parse_mixed_table("y,2019,2020\n1,2,3\n0,3,5\n", {.header = true}).encoding;
  CHECK(parse_table_like("2020,2019\n7,8\n", years, {.response = false}).cells ==
        std::vector{8.0, 7.0});
}

TEST_CASE("A table of words reads the same however it was saved") {
  const std::vector<std::string> words{"male, single", "5\" disk", "a;b",
                                       "Room 12",      "#ff0000",  "é|x"};
  const auto seed = GENERATE(range(0U, 12U));
  const std::string delimiter = GENERATE(","s, ";"s, "\t"s, "|"s, " "s, ", "s);
  Random random(seed);
  const auto chance = [&](double p) { return random.uniform() < p; };
  const bool all_words = seed % 3 == 0, header = seed % 4 != 1, quote_all = chance(0.5);
  const bool row_names = header && chance(0.4), comma = !delimiter.starts_with(',') && chance(0.5);
  const std::string line_end = chance(0.5) ? "\r\n" : "\n";
  const auto spell = [&](const std::string& cell, bool always) {
    if (!always && cell.find_first_of(delimiter + '"') == std::string::npos) return cell;
    std::string quoted = "\"";
    for (const char c : cell) quoted.append(c == '"' ? 2 : 1, c);
    return quoted + '"';
  };
  std::string clean = "w,x,y\n";
  std::string saved = header ? "w" + delimiter + "x" + delimiter + "y" + line_end : "";
  for (int row = 0; row < 60; ++row) {
    const auto word = [&] { return words[static_cast<std::size_t>(6 * random.uniform())]; };
    Names cells{row == 0 ? words[0] : word(), all_words ? word() : detail::text(row % 7, ".25"),
                row % 3 == 0 ? "yes" : "no"};
    if (row > 0 && chance(0.1)) cells[1] = "NA";
    clean += spell(cells[0], true) + "," + spell(cells[1], true) + "," + cells[2] + "\n";
    if (comma) std::ranges::replace(cells[1], '.', ',');
    if (row_names) saved += detail::text("\"", row + 1, "\"", delimiter);
    for (const std::string& cell : cells) {
      saved += spell(cell, quote_all) + (&cell == &cells.back() ? line_end : delimiter);
    }
  }
  CAPTURE(seed, saved);
  const auto expected = parse_mixed_table(clean, {.target = "y"});
  const auto table = parse_mixed_table(saved, {.target = header ? "y" : "3"});
  CHECK(table.cells == expected.cells);
  CHECK(table.encoding.columns[0].levels == expected.encoding.columns[0].levels);
  CHECK(table.response == expected.response);
  CHECK(parse_table_like(saved, table.encoding).cells == expected.cells);
}

TEST_CASE("Without a header, no row of words is taken for one") {
  CHECK(parse_mixed_table("a,red,1\nb,blue,2\na,red,\nb,red,3\n").rows() == 4);
  CHECK(parse_mixed_table("a,red,\nb,blue,2\na,red,1\nb,red,3\n").rows() == 4);
  CHECK(parse_mixed_table("a,,\nb,blue,2\na,red,1\nb,red,3\n").rows() == 4);
  CHECK_THROWS_WITH(parse_mixed_table("a,red,1\nb,blue,2\na,red,x\nb,red,3\n"), mentions("line 3"));
}

TEST_CASE("Codes, ranges and a few quantities are categories") {
  const auto levels = [](const auto& row, const MixedTableOptions& options = {}) {
    return parse_mixed_table(table_of("y,x", 60, row), options).encoding.columns[0].levels.size();
  };
  CHECK(levels([](int k) { return k % 4 == 3 ? "3+" : detail::text(k % 4); }) == 4);
  CHECK(levels([](int k) { return detail::text(k % 12, "-", k % 12 + 1); }) == 12);
  CHECK(levels([](int k) { return detail::text("A", k % 12); }) == 12);
  CHECK(levels([](int k) { return detail::text(36 + k % 2 * 24, " months"); }) == 2);
  CHECK(levels([](int k) { return k % 3 == 0 ? "Aa" : "AA"; }) == 2);
  CHECK(levels([](int k) { return k % 15; }, {.categorical = {"x"}}) == 15);
}

TEST_CASE("A column that is neither numbers nor categories is refused by name") {
  const auto check = [](const auto& row, const std::string& message, Index limit = 100) {
    CHECK_THROWS_WITH(parse_mixed_table(table_of("y,x", 60, row), {.max_levels = limit}),
                      mentions(message));
  };
  const auto stray = [](const std::string& word, int at) {
    return [=](int k) { return k == at ? word : detail::text(k % 3); };
  };
  check(stray("oops", 40),
        "line 42: the cell in column 2 (x) is 'oops', but other cells are numbers");
  check(stray("oops", 0), "line 2: the cell in column 2 (x) is 'oops'");
  check(stray("inf", 9), "'inf', but must be finite");
  check([](int k) { return k % 3 > 0 ? "n.d." : detail::text(k, ".5"); }, "line 3: the cell");
  check([](int k) { return k == 5 ? "#VALEUR!" : "red"; },
        "line 7: the cell in column 2 (x) is '#VALEUR!'");
  check([](int k) { return detail::text(k % 20, " kg"); }, "without units");
  check([](int k) { return detail::text("\"$", k % 20 + 1, ",000\""); }, "without units");
  check([](int k) { return detail::text("name", k % 55); },
        "column 2 (x) is text, and nearly all distinct: 55 values in 60 cells; leave it out with "
        "the ignore");
  check([](int k) { return detail::text("town", k % 9); },
        "column 2 (x) has 9 levels, but the limit is 8; leave it out with the ignore", 8);
  check([](int k) { return detail::text("$1.", k % 5); }, "without units");
  for (const char* typed :
       {"CAFÉ NOIR", "café noir.", "café\u00A0noir", "cafe\u0301 noir", "ｃafé noir"}) {
    check([=](int k) { return k == 7 ? typed : "café noir"; }, "but line 2 spells it 'café noir'");
  }
  check([](int) { return "NA"; }, "no value in any column but the response");
  CHECK_THROWS_WITH(parse_mixed_table("y,x\nNA,1\n"), mentions("no value in column 1 (y)"));
  CHECK_THROWS_WITH(parse_mixed_table("id,y\n4,a\n9,b\n2,a\n"),
                    mentions("looks like a row number"));
}

TEST_CASE("A row of totals is refused") {
  const std::string rows = "shop,y,x\na,1.5,7\nb,2,1\na,3,4\n";
  CHECK_THROWS_WITH(parse_mixed_table(rows + "Summe,6.5,12\n", {.target = "y"}),
                    mentions("line 5: the row holds the sums"));
  CHECK(parse_mixed_table(rows + "b,6.5,11\n", {.target = "y"}).rows() == 4);
}

TEST_CASE("Totals and units are refused in further rows too, with or without the response") {
  const auto shops = parse_mixed_table("shop,y,x\na,1,7\nb,2,1\n", {.target = "y"}).encoding;
  const auto words = parse_mixed_table("y,shop\n1,a\n2,b\n").encoding;
  for (const bool response : {true, false}) {
    const auto like = [&](const std::string& contents, const TableEncoding& encoding) {
      return parse_table_like(contents, encoding, {.response = response});
    };
    const std::string rows = "shop,y,x\na,1.5,7\nb,2,\na,3,4\nb,1,5\n";
    CHECK_THROWS_WITH(like(rows + "Total,7.5,16\n", shops), mentions("line 6: the row holds the"));
    CHECK_THROWS_WITH(like(rows + "Total,7.5,16\n", words), mentions("line 6: the row holds the"));
    CHECK(like(rows + "b,2,16\n", shops).rows() == 5);
    CHECK(like(rows + ",2,\n", shops).rows() == 5);
    for (const auto& encoding : {shops, words}) {
      CHECK_THROWS_WITH(like("shop,y,x\n,EUR,kg\na,1,2\n", encoding), mentions("gives units"));
    }
  }
  CHECK_THROWS_WITH(parse_table_like("shop,x\na,7\nb,4\na,5\n,16\n", shops, {.response = false}),
                    mentions("line 5: the row holds the sums"));
  CHECK_THROWS_WITH(parse_mixed_table("y,x\nEUR,kg\n1,2\n3,5\n"), mentions("gives units"));
  CHECK_THROWS_WITH(parse_table_like("", shops, {.response = false}), mentions("no rows of data"));
  CHECK(parse_table_like("shop,y,x\na,unknown,7\n", shops, {.response = false}).rows() == 1);
}

TEST_CASE("Commas list several columns, unless they are part of a name") {
  const auto left_out = [](const Names& ignore) {
    return parse_mixed_table("y;a;b;c;a,b\n1;2;3;4;5\n0;3;5;7;9\n", {.ignore = ignore})
        .columns_left_out;
  };
  CHECK(left_out({"a,c"}) == Names{"a", "c"});
  CHECK(left_out({"2, B"}) == Names{"a", "b"});
  CHECK(left_out({"a,b"}) == Names{"a,b"});
  CHECK_THROWS_WITH(left_out({"a,d"}), mentions("'d' is neither a name"));
}

TEST_CASE("Scales are standard deviations, whatever the size or the storage") {
  M features{{0, 0.1, 0, 1e300}, {0, 0.1, 0, -1e300}, {4, 0.1, 0, 1e300}, {4, 0.1, 0, -1e300}};
  SparseRows<double> sparse = features.sparseView(0, 0);
  const Vector<double> scales = feature_scales(features);
  CHECK(scales == Vector<double>{{2, 1, 1, 1e300}});
  CHECK(feature_scales(sparse) == scales);
  divide_columns(features, scales);
  divide_columns(sparse, scales);
  CHECK(features.row(3) == M{{2, 0.1, 0, -1}});
  CHECK(sparse.toDense() == features);
  // A filled cell gives a constant column no spread.
  CHECK(parse_mixed_table("y,x\n0,.1\n1,.1\n0,.1\n1,\n").cells.back() == 0.1);
}

}  // namespace mixed_table_test

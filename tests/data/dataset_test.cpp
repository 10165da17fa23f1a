#include "bilevel/data/dataset.hpp"

#include <vector>

#include "bilevel/data/labels.hpp"
#include "bilevel/data/used_columns.hpp"
#include "support/catch.hpp"

namespace dataset_test {
using namespace bilevel;

const Matrix<double> table{{1, 0}, {0, 0}, {3, 4}};

TEST_CASE("take_rows copies rows in the order given, from any layout") {
  const std::vector<Index> rows{2, 1, 2};
  const Matrix<double> expected{{3, 4}, {0, 0}, {3, 4}};
  const Eigen::SparseMatrix<double> by_column = table.sparseView();
  const SparseRows<double> by_row = table.sparseView();
  CHECK(take_rows(table, rows) == expected);
  CHECK(take_rows(2 * table, rows) == 2 * expected);
  CHECK(take_rows(by_column, rows).toDense() == expected);
  const auto part = take_rows(SparseDataset<>{by_row, Vector<double>{{5, 6, 7}}}, rows);
  CHECK(part.features.toDense() == expected);
  CHECK(part.response == Vector<double>{{7, 6, 7}});
  CHECK_REJECTS(take_rows(by_row, std::vector<Index>{3}), "names row 3");
}

TEST_CASE("stack_rows joins dense rows, sparse rows and vectors") {
  const Matrix<double> expected{{1, 0}, {0, 0}, {3, 4}, {3, 4}};
  const SparseRows<double> top = table.sparseView();
  const Eigen::SparseMatrix<double> bottom = table.bottomRows(1).sparseView();
  CHECK(stack_rows(table, table.bottomRows(1)) == expected);
  CHECK(stack_rows(top, bottom).toDense() == expected);
  CHECK(stack_rows(table.col(0), table.col(0).tail(1)) == expected.col(0));
  CHECK_REJECTS(stack_rows(table, table.leftCols(1)), "2 columns on rows of 1");
}

TEST_CASE("Empty columns are taken out and put back") {
  SparseRows<double> features = Matrix<double>{{0, 1, 0, 2, 0}, {0, 0, 0, 3, 0}}.sparseView();
  const detail::UsedColumns used(features);
  CHECK(features.toDense() == Matrix<double>{{1, 2}, {0, 3}});
  CHECK(used.expand(Vector<double>{{5, 6}}, 9.0) == Vector<double>{{9, 5, 9, 6, 9}});
  SparseRows<double> nothing(2, 3);
  CHECK(detail::UsedColumns(nothing).kept().size() == 1);
  CHECK(nothing.cols() == 1);
}

TEST_CASE("check_data names what is wrong and where") {
  Vector<double> response{{1, 2, 3}};
  Matrix<double> features = table;
  CHECK_NOTHROW(check_data(features, response));
  CHECK_REJECTS(check_data(features, response.head(2), "labels"),
                "labels has 2 entries, but features has 3 rows");
  CHECK_REJECTS(check_data(features.topRows(0), response.head(0)), "no rows");
  CHECK_REJECTS(check_data(features.leftCols(0), response), "no columns");
  features(2, 1) = infinity<double>;
  CHECK_REJECTS(check_data(features, response), "features(2, 1) must be finite");
  CHECK_REJECTS(check_data(SparseRows<double>(features.sparseView()), response), "features(2, 1)");
  response[1] = not_a_number<double>;
  CHECK_REJECTS(check_data(table, response), "response[1] must be finite");
}

TEST_CASE("Any two label values are classes, the smaller negative") {
  const Vector<double> labels{{4, 2, 4}};
  const auto classes = find_classes(labels);
  CHECK(classes.encode(labels) == Vector<double>{{1, -1, 1}});
  CHECK(classes.decode(0.1) == 4);
  CHECK(classes.decode(-0.1) == 2);
  CHECK_REJECTS(classes.encode(Vector<double>{{2, 3}}), "labels[1] is 3");
  CHECK_REJECTS(find_classes(Vector<double>{{7, 7}}), "only one: 7");
  CHECK_REJECTS(find_classes(Vector<double>{{1, 1, 2, 1, 3}}), "at least three: 1, 2 and 3");
}

}  // namespace dataset_test

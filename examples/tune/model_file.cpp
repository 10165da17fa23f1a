#include "examples/tune/model_file.hpp"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <nlohmann/json.hpp>
#include <random>
#include <set>
#include <stdexcept>
#include <string_view>
#include <system_error>
#include <utility>

#ifndef _WIN32
#include <unistd.h>
#endif

#include "bilevel/data/text_file.hpp"

namespace tune {
namespace {

namespace detail = bilevel::detail;
namespace fs = std::filesystem;
using Written = nlohmann::ordered_json;

constexpr const char* format_name = "bilevel tune model";
constexpr std::uint64_t format_version = 1;

/// A new file beside the destination, which takes its place only once it is complete.
class Replacement {
 public:
  explicit Replacement(const std::string& path) : path_(path) {
    std::error_code error;
    destination_ = fs::weakly_canonical(path, error);  // A link stays a link.
    check(error);
    status_ = fs::status(destination_, error);
    if (exists(status_) && !is_regular_file(status_)) fail("it is not a regular file");
    draft_ = destination_.parent_path() / detail::text(".tune-", std::random_device()());
    file_ = std::fopen(draft_.string().c_str(), "wbx");
    check(file_ != nullptr);
  }
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement() {
    if (file_ != nullptr) static_cast<void>(std::fclose(file_));
    std::error_code gone;
    fs::remove(draft_, gone);
  }

  void commit(std::string_view contents) {
    std::error_code error;
    if (exists(status_)) fs::permissions(draft_, status_.permissions(), error);
    check(error);
    check(std::fwrite(contents.data(), 1, contents.size(), file_) == contents.size());
    check(std::fflush(file_) == 0);
#ifndef _WIN32
    check(fsync(fileno(file_)) == 0);
#endif
    check(std::fclose(std::exchange(file_, nullptr)) == 0);
    fs::rename(draft_, destination_, error);
    check(error);
  }

 private:
  [[noreturn]] void fail(const std::string& cause) const {
    throw std::runtime_error(detail::text(path_, ": cannot be written: ", cause));
  }
  void check(const std::error_code& error) const {
    if (error) fail(error.message());
  }
  void check(bool done) const {
    if (!done) fail(std::generic_category().message(errno));
  }

  std::string path_;
  fs::path destination_, draft_;
  fs::file_status status_;
  std::FILE* file_ = nullptr;
};

/// A JSON string is UTF-8. Text in another encoding is kept as a list of its bytes.
Written from_text(const std::string& text) {
  try {
    static_cast<void>(Written(text).dump());
    return text;
  } catch (const Written::type_error&) {
    return std::vector<unsigned char>(text.begin(), text.end());
  }
}

Written from_texts(const std::vector<std::string>& texts) {
  Written list = Written::array();
  for (const std::string& text : texts) list.push_back(from_text(text));
  return list;
}

Written from_column(const bilevel::ColumnEncoding& column) {
  return {{"name", from_text(column.name)},
          {"position", column.position},
          {"levels", from_texts(column.levels)},
          {"fill", column.fill}};
}

/// Takes a model out of JSON, and trusts none of it.
class ModelParser {
 public:
  explicit ModelParser(const std::string& path) : file_{path} {}

  [[nodiscard]] SavedModel parse(const std::string& contents) const {
    const auto root = Parsed::parse(contents, nullptr, false);
    expect(!root.is_discarded() || !contents.starts_with('{'), "it is not complete JSON");
    if (!root.contains("format") || root["format"] != format_name) {
      file_.fail("is not a model file that tune has saved");
    }
    const std::uint64_t version = whole(root, "format_version");
    if (version > format_version) {
      file_.fail("has format version ", version, ", but this tune reads up to version ",
                 format_version, "; it needs a newer release");
    }
    expect(version > 0, "format_version is 0");

    SavedModel model{.kind = to_text(member(root, "model"), "model"),
                     .classes = texts(root, "classes"),
                     .intercept = to_real(member(root, "intercept"), "intercept")};
    const bool classifies = model.kind == "svm" || model.kind == "clean";
    expect(classifies || model.kind == "lasso" || model.kind == "sgl", "its model is unknown");
    expect(model.classes.size() == (classifies ? 2 : 0), "its classes do not suit its model");
    const Parsed& coefficients = list(root, "coefficients");
    model.coefficients.resize(std::ssize(coefficients));
    for (Index j = 0; const Parsed& entry : coefficients) {
      model.coefficients[j++] = to_real(entry, "a coefficient");
    }
    const std::uint64_t features = whole(root, "features");
    expect(features > 0 && features == coefficients.size(),
           "it needs a coefficient for each feature");
    model.layout = {.features = model.coefficients.size(), .zero_based = flag(root, "zero_based")};
    if (const Parsed& table = member(root, "table"); !table.is_null()) {
      model.layout.encoding = to_encoding(table);
      expect(model.layout.encoding->features() == model.layout.features,
             "its columns do not match its coefficients");
      const auto& levels = model.layout.encoding->response.levels;
      expect(levels.empty() || levels == model.classes,
             "its classes are not its response's levels");
    }
    return model;
  }

 private:
  using Parsed = nlohmann::json;

  template <class... Parts>
  void expect(bool condition, const Parts&... cause) const {
    if (!condition) file_.fail("is a damaged model file: ", cause...);
  }

  const Parsed& member(const Parsed& object, const char* key) const {
    expect(object.contains(key), key, " is missing");
    return object[key];
  }
  const Parsed& list(const Parsed& object, const char* key) const {
    expect(member(object, key).is_array(), key, " is not a list");
    return object[key];
  }
  std::uint64_t whole(const Parsed& object, const char* key) const {
    expect(member(object, key).is_number_unsigned(), key, " is not a whole number");
    return object[key].get<std::uint64_t>();
  }
  bool flag(const Parsed& object, const char* key) const {
    expect(member(object, key).is_boolean(), key, " is not true or false");
    return object[key].get<bool>();
  }
  double to_real(const Parsed& value, const char* name) const {
    expect(value.is_number(), name, " is not a number");
    return value.get<double>();
  }
  std::string to_text(const Parsed& value, const char* name) const {
    if (value.is_string()) return value.get<std::string>();
    expect(value.is_array(), name, " is not text");
    std::string text;
    for (const Parsed& byte : value) {
      expect(byte.is_number_unsigned() && byte.get<std::uint64_t>() <= 0xff, name, " is not text");
      text += static_cast<char>(byte.get<int>());
    }
    return text;
  }
  std::vector<std::string> texts(const Parsed& object, const char* key) const {
    std::vector<std::string> all;
    for (const Parsed& entry : list(object, key)) all.push_back(to_text(entry, key));
    return all;
  }

  [[nodiscard]] bilevel::TableEncoding to_encoding(const Parsed& table) const {
    bilevel::TableEncoding encoding{.width = whole(table, "width"),
                                    .has_header = flag(table, "has_header")};
    std::set<std::size_t> positions;
    const auto to_column = [&](const Parsed& object) {
      bilevel::ColumnEncoding column{to_text(member(object, "name"), "name"),
                                     whole(object, "position"), texts(object, "levels"),
                                     to_real(member(object, "fill"), "fill")};
      expect(column.position < encoding.width && positions.insert(column.position).second,
             "a position is repeated or beyond the width");
      expect(std::ranges::adjacent_find(column.levels, std::greater_equal()) == column.levels.end(),
             "levels are out of order");
      expect(!column.categorical() || (column.fill >= 0 && column.fill == std::floor(column.fill) &&
                                       column.fill < static_cast<double>(column.levels.size())),
             "a fill is not the index of a level");
      return column;
    };
    encoding.response = to_column(member(table, "response"));
    for (const Parsed& column : list(table, "columns"))
      encoding.columns.push_back(to_column(column));
    return encoding;
  }

  detail::Place file_;
};

}  // namespace

void check_destination(const Settings& settings) {
  for (const std::string* input : {&settings.train_file, &settings.validation_file,
                                   &settings.test_file, &settings.groups_file}) {
    std::error_code absent;
    if (!fs::equivalent(*input, settings.model_file, absent)) continue;
    throw std::runtime_error(settings.model_file + ": is an input, which --save would overwrite");
  }
  const Replacement trial(settings.model_file);
}

void save_model(const SavedModel& model, const std::string& path) {
  Written table;
  if (const auto& encoding = model.layout.encoding) {
    table = {{"has_header", encoding->has_header},
             {"width", encoding->width},
             {"response", from_column(encoding->response)},
             {"columns", Written::array()}};
    for (const auto& column : encoding->columns) table["columns"].push_back(from_column(column));
  }
  const Written root = {
      {"format", format_name},
      {"format_version", format_version},
      {"model", model.kind},
      {"classes", from_texts(model.classes)},
      {"features", model.layout.features},
      {"zero_based", model.layout.zero_based},
      {"table", table},
      {"intercept", model.intercept},
      {"coefficients", std::vector<double>(model.coefficients.begin(), model.coefficients.end())}};
  Replacement(path).commit(root.dump(1) + '\n');
}

SavedModel load_model(const std::string& path) {
  return ModelParser(path).parse(detail::read_bytes(path));
}

}  // namespace tune

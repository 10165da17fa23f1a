#pragma once

#include <array>
#include <concepts>
#include <tuple>
#include <type_traits>
#include <vector>

#include "bilevel/core/types.hpp"
#include "bilevel/problem/dual.hpp"

namespace suite::definitions {

using Dual = bilevel::Dual<double>;

template <class T>
T square(const T& value) {
  return value * value;
}

/// A generic lambda of (x, y) that returns a number or an array of rows, behind function pointers.
class Formula {
 public:
  Formula() = default;

  template <class Lambda>
  Formula(Lambda /*stateless*/)  // NOLINT(google-explicit-constructor)
      : rows_(count<std::invoke_result_t<Lambda, const double*, const double*>>()),
        functions_(&write<Lambda, double>, &write<Lambda, Dual>) {}

  [[nodiscard]] bilevel::Index rows() const { return rows_; }

  template <class T>
  void evaluate(const T* x, const T* y, T* out) const {
    std::get<Function<T>>(functions_)(x, y, out);
  }

 private:
  template <class T>
  using Function = void (*)(const T*, const T*, T*);

  template <class Values>
  static constexpr bilevel::Index count() {
    if constexpr (std::same_as<Values, double>) {
      return 1;
    } else {
      return std::tuple_size_v<Values>;
    }
  }

  template <class Lambda, class T>
  static void write(const T* x, const T* y, T* out) {
    if constexpr (std::same_as<decltype(Lambda{}(x, y)), T>) {
      *out = Lambda{}(x, y);
    } else {
      const auto values = Lambda{}(x, y);
      for (const T& value : values) *out++ = value;
    }
  }

  bilevel::Index rows_ = 0;
  std::tuple<Function<double>, Function<Dual>> functions_;
};

/// min F subject to G <= 0, where y minimises f subject to g <= 0. `best` is the least F known at a
/// point that has been checked; for some problems it is below the value that BOLIB lists.
struct Definition {
  const char* name = nullptr;
  const char* source = nullptr;
  Formula F{}, G{}, f{}, g{};  // NOLINT(readability-identifier-naming): the literature's names.
  std::vector<double> x0{}, y0{};
  double best = 0;
};

// By the first letter of the name.
std::vector<Definition> a_to_c();
std::vector<Definition> d_to_h();
std::vector<Definition> l_to_o();
std::vector<Definition> r_to_z();

}  // namespace suite::definitions

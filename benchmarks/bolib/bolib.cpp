#include "benchmarks/bolib/bolib.hpp"

#include <algorithm>

#include "benchmarks/bolib/definition.hpp"
#include "bilevel/core/checks.hpp"
#include "bilevel/problem/autodiff.hpp"

namespace suite {
namespace {

using definitions::Definition;
using definitions::Formula;

Objective objective_of(const Formula& formula) {
  return Objective(bilevel::autodiff(
      [formula]<class T>(const bilevel::Vector<T>& x, const bilevel::Vector<T>& y) -> T {
        T value;
        formula.evaluate(x.data(), y.data(), &value);
        return value;
      }));
}

Rows rows_of(const Formula& formula) {
  return Rows(bilevel::autodiff(formula.rows(), [formula](const auto& x, const auto& y, auto& out) {
    formula.evaluate(x.data(), y.data(), out.data());
  }));
}

Vector vector_of(const std::vector<double>& entries) {
  return Vector::Map(entries.data(), std::ssize(entries));
}

Instance instance_of(const Definition& definition) {
  return {.name = definition.name,
          .source = definition.source,
          .problem = make_problem(objective_of(definition.F), objective_of(definition.f),
                                  rows_of(definition.g), Rows(), rows_of(definition.G)),
          .x0 = vector_of(definition.x0),
          .y0 = vector_of(definition.y0),
          .best = definition.best};
}

}  // namespace

const std::vector<Instance>& bolib() {
  static const std::vector<Instance> instances = [] {
    std::vector<Instance> all;
    for (const auto part :
         {definitions::a_to_c, definitions::d_to_h, definitions::l_to_o, definitions::r_to_z}) {
      for (const Definition& definition : part()) all.push_back(instance_of(definition));
    }
    return all;
  }();
  return instances;
}

const Instance& bolib(std::string_view name) {
  const auto found = std::find_if(bolib().begin(), bolib().end(),
                                  [&](const Instance& instance) { return instance.name == name; });
  bilevel::detail::require(found != bolib().end(), "no BOLIB problem is named ", name);
  return *found;
}

}  // namespace suite

#pragma once

#include <algorithm>
#include <concepts>
#include <initializer_list>
#include <numeric>
#include <vector>

#include "bilevel/core/checks.hpp"
#include "bilevel/core/types.hpp"

namespace bilevel {

/// A partition of the features into groups, which are numbered by ascending label.
class Groups {
 public:
  /// One label per feature. Labels are any integers, in any order.
  template <std::integral Label>
  Groups(const std::vector<Label>& labels)  // NOLINT(google-explicit-constructor)
      : order_(labels.size()) {
    std::iota(order_.begin(), order_.end(), Index{0});
    std::stable_sort(order_.begin(), order_.end(),
                     [&](Index a, Index b) { return labels[a] < labels[b]; });
    for (Index k = 1; k <= features(); ++k) {
      if (k == features() || labels[order_[k]] != labels[order_[k - 1]]) starts_.push_back(k);
    }
  }
  Groups(std::initializer_list<Index> labels) : Groups(std::vector<Index>(labels)) {}

  /// Runs of `size` features; the last may be shorter.
  static Groups consecutive(Index features, Index size) {
    detail::require_at_least("the number of features", static_cast<double>(features), 0);
    detail::require_at_least("the group size", static_cast<double>(size), 1);
    std::vector<Index> labels(features);
    for (Index j = 0; j < features; ++j) labels[j] = j / size;
    return labels;
  }

  /// From each group's list of features, which count from 0.
  static Groups from_members(Index features, const std::vector<std::vector<Index>>& members) {
    detail::require_at_least("the number of features", static_cast<double>(features), 0);
    std::vector<Index> labels(features, -1);
    for (Index m = 0; m < std::ssize(members); ++m) {
      detail::require(!members[m].empty(), "group ", m, " is empty");
      for (const Index j : members[m]) {
        detail::require(j >= 0 && j < features, "group ", m, " names feature ", j,
                        ", but the features are 0 to ", features - 1);
        detail::require(labels[j] < 0, "feature ", j, " is in group ", labels[j],
                        " and again in group ", m, ", but groups must not overlap");
        labels[j] = m;
      }
    }
    for (Index j = 0; j < features; ++j) {
      detail::require(labels[j] >= 0, "feature ", j, " is in no group");
    }
    return labels;
  }

  [[nodiscard]] Index count() const { return std::ssize(starts_) - 1; }
  [[nodiscard]] Index features() const { return std::ssize(order_); }
  [[nodiscard]] Index size(Index group) const { return starts_[group + 1] - starts_[group]; }

  /// The features of one group, ascending.
  [[nodiscard]] std::vector<Index> members(Index group) const {
    detail::require(group >= 0 && group < count(), "there is no group ", group, " among ", count());
    return {order_.begin() + starts_[group], order_.begin() + starts_[group + 1]};
  }

  /// All features, group by group; group m begins at position `start(m)`.
  [[nodiscard]] const std::vector<Index>& order() const { return order_; }
  [[nodiscard]] Index start(Index group) const { return starts_[group]; }

 private:
  std::vector<Index> order_;
  std::vector<Index> starts_{0};
};

}  // namespace bilevel

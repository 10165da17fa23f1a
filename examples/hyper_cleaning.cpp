// Finds the wrong labels in a training set, given a small validation set whose labels are right.

#include "bilevel/models/hyper_cleaning.hpp"

#include <algorithm>
#include <exception>
#include <iostream>

#include "examples/noisy_labels.hpp"

int main() try {
  const auto data = bilevel::generate_sparse_classification({.rows = 3000, .noise = 0.1}, 0.8);
  const auto task = example::draw_noisy_labels(data, 600, 150, 0.35, 0);
  const auto& [train, validation, test, flipped] = task;

  const auto clean = [&task](const bilevel::CleaningOptions<>& options) {
    return bilevel::clean_labels(task.train.features, task.train.response, task.validation.features,
                                 task.validation.response, options);
  };
  const auto plain = clean({.max_iterations = 0});  // The search starts from equal weights.
  const auto model = clean({});

  const double before = plain.test_error(test.features, test.response);
  const double after = model.test_error(test.features, test.response);
  const auto found = std::ranges::count_if(model.suspects, [&task](bilevel::Index row) {
    return std::ranges::binary_search(task.flipped, row);
  });
  std::cout << model.status << " after " << model.iterations << " steps\n"
            << "test error: " << before << " with equal weights, " << after << " after cleaning\n"
            << flipped.size() << " of " << train.rows() << " labels were flipped; " << found
            << " of the " << model.suspects.size() << " suspects are among them\n";
  return model.converged() && after < before ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

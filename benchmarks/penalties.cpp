// Regularisers through `solve` and DCA. Prints CSV.
//
//     bench_penalties [image|patches|groups|dca|kinks]...
//
// `groups` reads the sparse group lasso's sets from BILEVEL_DATA, or else generates some.

#include <bilevel/data/generators.hpp>
#include <bilevel/data/readers.hpp>
#include <bilevel/models/sparse_group_lasso.hpp>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <string>

#include "examples/group_penalties.hpp"
#include "examples/losses.hpp"
#include "examples/test_image.hpp"

namespace {

using bilevel::Index;
using bilevel::detail::text;
using Eigen::MatrixXd;
using Eigen::VectorXd;

template <class Run>
void report(const std::string& task, const char* way, const Run& run) {
  const std::clock_t start = std::clock();
  const auto result = run();
  std::printf("%s,%s,%.4g,%s,%.7g\n", task.c_str(), way,
              static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC,
              std::string(to_string(result.status)).c_str(), result.upper_value);
  std::fflush(stdout);
}

void denoise(Index side, bool by_patches) {
  const VectorXd clean = test_image(side);
  const VectorXd noisy = clean + 0.1 * bilevel::Random(1).normal_vector(clean.size());
  const auto fit =
      bilevel::Problem(Distance{clean}, Distance{noisy}).with_x_set(bilevel::Nonnegative());
  const auto tune = [&](const std::vector<Index>& weight, double seconds) {
    return bilevel::solve(fit.with_lower_regulariser(bilevel::total_variation(side, side, weight)),
                          VectorXd::Constant(weight.back() + 1, 0.02), noisy,
                          {.time_limit = seconds});
  };
  const std::string task = text("image ", side);
  report(task, "one weight",
         [&] { return tune(std::vector<Index>(patches_of(side).size(), 0), 60); });
  if (!by_patches) return;
  report(task, "patches for 2 s", [&] { return tune(patches_of(side), 2); });
  report(task, "patches for 9 s", [&] { return tune(patches_of(side), 9); });
}

void groups(Index n, int seed) {
  const char* folder = std::getenv("BILEVEL_DATA");
  MatrixXd features;
  VectorXd response;
  const auto take = [&](const auto& data) {
    features = data.features;
    response = data.response;
  };
  if (folder != nullptr) {
    take(bilevel::read_table(text(folder, "/sgl/n", n, "_seed", seed, ".csv")));
  } else {
    take(bilevel::generate_group_regression(
        {.rows = 2 * n, .features = 150, .seed = static_cast<std::uint64_t>(seed)}));
  }
  const std::string task = text("groups ", n, " seed ", seed);
  report(task, "solve", [&] {
    return tune_group_penalties({features.topRows(n), response.head(n)},
                                {features.middleRows(n, n), response.segment(n, n)},
                                bilevel::detail::runs_of(150, 5));
  });
  report(task, "select_sparse_group_lasso", [&] {
    const auto model = bilevel::select_sparse_group_lasso(
        features, response, bilevel::Groups::consecutive(150, 5),
        {.splits = {bilevel::holdout_split(n, n)}, .intercept = false});
    return bilevel::Result<>{.status = model.status, .upper_value = model.validation_error};
  });
}

struct Squares {
  MatrixXd a;
  VectorXd b;
  double operator()(bilevel::In z) const { return (a * z - b).squaredNorm() / 2; }
  void gradient(bilevel::In z, bilevel::Out dz) const { dz = a.transpose() * (a * z - b); }
};

/// Least squares plus the l1 norm less the 2-norm, with the kink known or hidden.
void dca(Index n) {
  bilevel::Random random(1);
  const Index rows = n / 2;
  const MatrixXd a =
      random.normal_vector(rows * n).reshaped(rows, n) / std::sqrt(static_cast<double>(rows));
  const VectorXd b =
      a.leftCols(n / 10) * random.normal_vector(n / 10) + 0.05 * random.normal_vector(rows);
  const bilevel::ConstantWeight weight{0.1};
  const auto length =
      bilevel::group_norms(std::vector<Index>(static_cast<std::size_t>(n), 0), weight);
  const auto known =
      bilevel::DcProgram(Squares{a, b}, length).with_regulariser(bilevel::l1_norm(n, weight));
  const std::string task = text("dca ", n);
  report(task, "regulariser", [&] { return bilevel::Dca(known).solve(VectorXd::Zero(n)); });
  report(task, "bundle", [&] {
    return bilevel::Dca(known, {.time_limit = 5}, bilevel::Bundle<>()).solve(VectorXd::Zero(n));
  });
}

/// A lasso whose entries take turns among the weights, with the norm known or written into f.
void kinks(Index weights, Index n) {
  bilevel::Random random(1);
  VectorXd truth = random.normal_vector(n);
  truth.tail(n / 2).setZero();
  const auto sample = [&] {
    const MatrixXd a = random.normal_vector(3 * n * n).reshaped(3 * n, n);
    return MeanSquares{a, a * truth + 2 * random.normal_vector(3 * n)};
  };
  std::vector<Index> weight;
  for (Index i = 0; i < n; ++i) weight.push_back(i % weights);
  const auto known = bilevel::Problem{sample(), sample()}
                         .with_lower_regulariser(bilevel::l1_norm(n, weight))
                         .with_x_set(bilevel::Nonnegative());
  struct Unmarked {
    std::remove_cvref_t<decltype(known.lower_objective())> f;
    double operator()(bilevel::In x, bilevel::In y) const { return f(x, y); }
    void gradient(bilevel::In x, bilevel::In y, bilevel::Out dx, bilevel::Out dy) const {
      f.gradient(x, y, dx, dy);
    }
  };
  const VectorXd x0 = VectorXd::Constant(weights, 0.1), y0 = VectorXd::Zero(n);
  const std::string task = text("kinks ", weights, " + ", n);
  report(task, "regulariser", [&] { return bilevel::solve(known, x0, y0); });
  report(task, "written into f", [&] {
    return bilevel::solve(known.with_lower_objective(Unmarked{known.lower_objective()}), x0, y0);
  });
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const auto wanted = [&](const char* word) {
    return words.empty() || std::ranges::count(words, word) > 0;
  };
  std::puts("task,way,seconds,status,value");
  if (wanted("image")) {
    for (const Index side : {32, 64, 256}) denoise(side, false);
  }
  if (wanted("patches")) denoise(128, true);
  for (int seed = 0; seed < 10 && wanted("groups"); ++seed) groups(seed < 5 ? 100 : 300, seed % 5);
  if (wanted("dca")) {
    for (const Index n : {100, 400}) dca(n);
  }
  if (wanted("kinks")) {
    for (const auto& [weights, n] : {std::pair{1, 5}, {3, 10}, {3, 60}, {10, 20}})
      kinks(weights, n);
  }
}

// Trains a GAN on a ring of eight Gaussians, as a bilevel program or by alternating steps.
#include <CLI/CLI.hpp>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <fstream>
#include <iostream>
#include <limits>
#include <string>
#include <vector>

#include "training.hpp"

namespace {

void print_row(const gan::Model& model, const gan::Report& report) {
  std::fprintf(stderr, "%9lld %8.2f %10.4f %14.4f %6d %11.1f%%",
               static_cast<long long>(report.steps), report.seconds, report.generator_loss,
               report.discriminator_loss, report.coverage.modes, 100 * report.coverage.share);
  if (model.term) std::fprintf(stderr, " %11.4f", report.term);
  std::fputc('\n', stderr);
}

void print_header(const gan::Model& model) {
  std::cerr << "     step  seconds  generator  discriminator  modes  near a mode";
  if (model.term) std::cerr << (model.bilevel ? " constrained" : "   penalised");
  std::cerr << '\n';
}

void write_samples(const std::string& path, const gan::Matrix<double>& samples) {
  std::ofstream file(path);
  file.precision(std::numeric_limits<float>::max_digits10);
  file << "x,y\n";
  for (const auto& point : samples.colwise()) file << point[0] << ',' << point[1] << '\n';
  file.close();
  if (!file) throw std::runtime_error("cannot write the samples to " + path);
}

int run(int argc, char** argv) {
  std::vector<std::string> names;
  names.reserve(gan::models.size());
  for (const gan::Model& model : gan::models) names.emplace_back(model.name);

  std::string name = names.front();
  std::string samples_path;
  std::uint64_t seed = 0;
  int steps = 0;
  int inner_steps = 0;
  float rate_scale = 1;
  bool quiet = false;
  const CLI::Range counts(1, std::numeric_limits<int>::max());
  CLI::App app("Trains a GAN on a ring of eight Gaussians, and scores 1000 of its samples.");
  app.add_option("--model", name, "A bilevel model (bi-) or a baseline")
      ->check(CLI::IsMember(names))
      ->capture_default_str();
  app.add_option("--seed", seed, "Of the networks, the batches and the score")
      ->capture_default_str();
  app.add_option("--samples", samples_path, "Write the samples to this CSV file");
  app.add_option("--steps", steps, "Training steps, in place of the model's own count")
      ->check(counts);
  app.add_option("--inner-steps", inner_steps, "Steps of theta, or of a baseline's discriminator")
      ->check(counts);
  app.add_option("--rate-scale", rate_scale, "A factor on every learning rate");
  app.add_flag("--quiet", quiet, "Show no progress");
  CLI11_PARSE(app, argc, argv);
  if (!(rate_scale > 0 && std::isfinite(rate_scale))) {
    throw std::invalid_argument("--rate-scale must be positive and finite");
  }

  gan::Model model = gan::find_model(name);
  if (steps > 0) model.steps = steps;
  if (inner_steps > 0) model.inner_steps = inner_steps;
  for (float* rate : {&model.x_rate, &model.y_rate, &model.z_rate, &model.theta_rate}) {
    *rate *= rate_scale;
  }

  if (!quiet) print_header(model);
  const gan::Outcome outcome = gan::train(model, seed, [&](const gan::Report& report) {
    if (!quiet) print_row(model, report);
  });
  std::cout << "model: " << name << "\nstatus: " << outcome.status
            << "\nsteps: " << outcome.last.steps << '\n';
  if (outcome.status == gan::Status::Diverged) {
    throw std::runtime_error("training diverged, so there are no samples; lower --rate-scale");
  }
  std::printf("distance: %.4f\nmodes: %d\nnear_a_mode: %.3f\n", outcome.distance,
              outcome.last.coverage.modes, outcome.last.coverage.share);
  if (!samples_path.empty()) write_samples(samples_path, outcome.samples);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "gan: " << error.what() << '\n';
    return 1;
  }
}

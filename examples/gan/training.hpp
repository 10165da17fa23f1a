// A whole training run, from a seed to scored samples.
#pragma once

#include <algorithm>
#include <cstdint>
#include <ctime>
#include <functional>

#include "trainers.hpp"

namespace gan {

using bilevel::Status;

inline constexpr Index sample_count = 1000;

// The state of a run after some steps. The losses are those of one batch.
struct Report {
  Index steps = 0;
  double seconds = 0;  // of CPU time
  float generator_loss = 0;
  float discriminator_loss = 0;
  float term = 0;  // the constrained or penalised term, if the model has one
  Coverage coverage{};
};

struct Outcome {
  // No certificate applies, since the discriminator's problem is not convex.
  Status status = Status::NotCertified;
  Report last{};
  Matrix<double> samples{};  // empty if the run diverged
  double distance = bilevel::infinity<double>;
};

// Trains the model, and reports after each tenth of its steps.
inline Outcome train(const Model& model, std::uint64_t seed,
                     const std::function<void(const Report&)>& report = {}) {
  const std::clock_t start = std::clock();
  const Sizes sizes;
  bilevel::Random random(seed);
  const auto trainer = make_trainer(model, sizes, random);
  Pass<float> sampler(sizes.generator(), sample_count);
  draw_normal(random, sampler.input());

  Outcome outcome;
  Report& last = outcome.last;
  while (last.steps < model.steps) {
    const Index until = last.steps + std::min(model.steps - last.steps, (model.steps - 1) / 10 + 1);
    bool finite = true;
    for (; finite && last.steps < until; ++last.steps) finite = trainer->step();
    sampler.forward(trainer->generator());
    last.seconds = double(std::clock() - start) / CLOCKS_PER_SEC;
    // Adam's steps are bounded, so a generator that runs away may never overflow.
    if (!finite || !(sampler.output().array().abs() <= float(100 * ring_radius)).all()) {
      return {.status = Status::Diverged, .last = last};
    }
    outcome.samples = sampler.output().cast<double>();
    last.generator_loss = trainer->value(model.upper());
    last.discriminator_loss = trainer->value(model.lower());
    if (model.term) last.term = trainer->value(*model.term);
    last.coverage = coverage(outcome.samples);
    if (report) report(last);
  }
  outcome.distance = distance_to_ring(outcome.samples, random);
  return outcome;
}

}  // namespace gan

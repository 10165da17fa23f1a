#include "examples/gan/training.hpp"

#include "support/catch.hpp"

namespace gan_training_test {

TEST_CASE("no model's training step allocates") {
  for (const gan::Model& model : gan::models) {
    bilevel::Random random(1);
    const auto trainer = gan::make_trainer(model, {}, random);
    const bilevel::Vector<float> before = trainer->generator();
    CAPTURE(model.name);
    CHECK(testing::allocations([&] {
            for (int k = 0; k < 3; ++k) trainer->step();
          }) == 0);
    CHECK(trainer->generator() != before);
  }
}

TEST_CASE("Bi-WGAN's constraint holds the critic's slope near 1") {
  gan::Model model = gan::find_model("bi-wgan");
  model.steps = 1500;
  model.first_penalty = 2;
  model.y_rate = 1e-3F;
  const auto final_slope = [&](float limit) {
    model.limit = limit;
    bilevel::Random random(2);
    const auto trainer = gan::make_trainer(model, {.width = 32, .batch = 32}, random);
    for (gan::Index k = 0; k < model.steps; ++k) trainer->step();
    return trainer->value(gan::Term::LargestSlope);
  };
  CHECK(final_slope(1) == Approx(1).margin(0.3));
  CHECK(final_slope(5) > 3);
}

}  // namespace gan_training_test

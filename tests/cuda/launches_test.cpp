// How many kernels a layer starts. A call of cuBLASLt, CUTLASS or cuDNN counts as one.

#include "emulator/emulator.hpp"
#include "models/golden_case.hpp"
#include "support/catch.hpp"

namespace tessera::test {
namespace {

/// Of the forward and backward pass of a microbatch that follows others.
std::int64_t launches_of_a_layer(const char* preset, const char* recipe, bool packed) {
  const emulator::With idle({.computes = false});
  TokenBatch batch = random_batch(1, 512);
  if (packed) batch.segments.assign(batch.inputs.size(), 1);
  const auto launches_with = [&](const char* layers) {
    ModelConfig config = find_preset(preset).value();
    config.set("num_hidden_layers", layers);
    config.set("vocab_size", "256");
    std::int64_t launches = 0;
    launch({}, {.device = DeviceKind::cuda}, [&](Rank& rank) {
      const auto model =
          create_model(rank, config, {.compute = DType::bfloat16, .decoder = {.recipe = Recipe::named(recipe)}});
      initialize(*model, 1);
      for (int pass = 0; pass < 3; ++pass) {
        emulator::counters().launches = 0;
        accumulate_gradients(*model, batch);
      }
      launches = emulator::counters().launches;
      CHECK(rank.device().fallbacks().empty());
    });
    return launches;
  };
  return launches_with("2") - launches_with("1");
}

TEST_CASE("A layer of Qwen3-0.6B starts few kernels") {
  CHECK(launches_of_a_layer("qwen3-0.6b", "none", false) == 49);
  CHECK(launches_of_a_layer("qwen3-0.6b", "none", true) == 54);
  CHECK(launches_of_a_layer("qwen3-0.6b", "fp8_block", false) == 66);
}

}  // namespace
}  // namespace tessera::test

// No slow route is silent.

#include "avoiding.hpp"
#include "emulator/emulator.hpp"
#include "models/golden_case.hpp"
#include "support/catch.hpp"

namespace tessera::test {
namespace {

std::vector<Fallback> fallbacks_of_a_pass(const std::string& name, const std::string& recipe, bool packed) {
  ModelConfig config = ModelConfig::read("data/models/" + name);
  // Every preset's heads are multiples of 8.
  for (const char* key : {"head_dim", "v_head_dim", "linear_key_head_dim", "linear_value_head_dim"}) {
    if (config.contains(config.text_key(key))) config.set(config.text_key(key), "8");
  }
  if (config.contains(config.text_key("linear_num_key_heads"))) {
    for (const char* key : {"linear_num_key_heads", "linear_num_value_heads"}) config.set(config.text_key(key), "1");
  }
  // Over 128 tokens, so that the scales of a weight's gradient change along its sum.
  TokenBatch batch = TokenData::synthetic({.vocabulary = 64, .length = 64}).batch(0, packed ? 1 : 3);
  for (std::int64_t i = 0; packed && i < batch.length; ++i) batch.segments.push_back(static_cast<std::int32_t>(i / 7));
  std::vector<Fallback> found;
  launch({}, {.device = DeviceKind::cuda}, [&](Rank& rank) {
    const auto model =
        create_model(rank, config, {.compute = DType::bfloat16, .decoder = {.recipe = Recipe::named(recipe)}});
    initialize(*model, 1);
    accumulate_gradients(*model, batch);
    found = rank.device().fallbacks();
  });
  return found;
}

std::string as_lines(const std::vector<Fallback>& fallbacks) {
  std::string text;
  for (const auto& [cause, count] : fallbacks) text += std::to_string(count) + ": " + cause + "\n";
  return text;
}

TEST_CASE("On Hopper, packed text takes no slow route, in any family and under any fp8 recipe") {
  const std::string name = GENERATE("qwen3", "llama", "qwen3_moe", "qwen3_custom_moe", "deepseek_v3", "qwen3_5_moe");
  const std::string recipe = GENERATE("none", "fp8_block", "fp8_full", "fp8_delayed", "fp8_weight_only");
  CAPTURE(name, recipe);
  const std::string causes = as_lines(fallbacks_of_a_pass(name, recipe, true));
  INFO(causes);
  CHECK(causes.empty());
}

TEST_CASE("Each slow route is counted with its cause, once for each kernel") {
  const auto said = [](const emulator::Settings& settings, const char* name, const char* recipe) {
    const emulator::With machine(settings);
    return as_lines(fallbacks_of_a_pass(name, recipe, false));
  };
  // Both models have two layers. Once projections are merged, a dense one has four kernels of products and a
  // sparse one two grouped ones, and each has two more for its gradients.
  CHECK(said({.cudnn = false}, "qwen3", "none") ==
        "4: causal attention runs without cuDNN, since cuDNN is not installed\n");
  CHECK(said({.fp8_algorithms = false}, "qwen3", "fp8_block") ==
        "16: products of e4m3 by e4m3 run in bfloat16, since cuBLASLt has no fp8 algorithm for them\n"
        "8: products of e4m3 by e4m3 run in float32, since cuBLASLt has no fp8 algorithm for them\n");
  CHECK(said({.capability = 80}, "qwen3_moe", "none") ==
        "12: grouped products run one group at a time, since CUTLASS's kernels are for Hopper\n");
  CHECK_THAT(said({.capability = 80}, "qwen3", "fp8_full"), says("this GPU has no fp8 units"));
  CHECK_THAT(said({}, "qwen3", "int8"), says("no int8 kernel"));

  const Avoiding avoiding("cutlass,cudnn,flash,chunks,fp8");
  CHECK(said({.cudnn = false}, "qwen3_moe", "fp8_block").empty());
}

TEST_CASE("Heads that the fused routes cannot take are a fallback") {
  const auto [capability, width, cause] =
      GENERATE(table<int, int, std::string>({{90, 12, "not a multiple of 8"}, {89, 256, "too little shared memory"}}));
  const emulator::With machine({.capability = capability});
  const auto device = make_cuda_device();
  const Array x = device->full(DType::bfloat16, {1, 16, 1, width}, 1), out = device->empty(x.dtype(), x.shape());
  const Array sums = device->empty(DType::float32, {1, 1, 16});
  device->run(detail::kernels::Attention{x.view(), x.view(), x.view(), out.view(), sums.view(), {}, 0, 1, 3});
  CHECK(device->download<float>(out) == device->download<float>(x));
  CHECK_THAT(as_lines(device->fallbacks()), says(cause));
}

}  // namespace
}  // namespace tessera::test

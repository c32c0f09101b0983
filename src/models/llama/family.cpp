#include "models/preset_sizes.hpp"
#include "models/shipped.hpp"
#include "tessera/models/dense.hpp"
#include "tessera/models/dense_reader.hpp"

namespace tessera::families::llama {
namespace {

ModelDescription describe(const ModelConfig& config) {
  require_full_attention(config);
  // The first conversions wrote LLaMAForCausalLM.
  const DenseConfig base = read_dense_config(config, {.architectures = {"LlamaForCausalLM", "LLaMAForCausalLM"},
                                                      .vocab_size = 32000,
                                                      .hidden_size = 4096,
                                                      .intermediate_size = 11008,
                                                      .layers = 32,
                                                      .heads = 32,
                                                      .max_positions = 2048,
                                                      .may_have_mlp_bias = true,
                                                      .heads_divide_hidden_size = true});
  require_no_window(config, base);
  check_model_size(config, base);
  return describe_dense(FamilyConfig(base), base);
}

}  // namespace

std::vector<Preset> presets() {
  const detail::PresetSizes sizes{.vocabulary = 32000,
                                  .hidden = 4096,
                                  .intermediate = 11008,
                                  .layers = 32,
                                  .heads = 32,
                                  .kv_heads = 32,
                                  .head_dim = 128,
                                  .positions = 4096,
                                  .rope_base = 10'000,
                                  .norm_epsilon = "1e-05"};
  return {{"llama2-7b", detail::preset_json("LlamaForCausalLM", "llama", sizes), "meta-llama/Llama-2-7b-hf"}};
}

ModelFamily family() {
  return {.name = "llama",
          .model_types = {"llama"},
          .describe = describe,
          .build = model_builder<DenseModel, DenseConfig>(),
          .keys = DenseConfig::keys(),
          .presets = presets()};
}

}  // namespace tessera::families::llama

#include "models/shipped.hpp"
#include "tessera/models/dense.hpp"
#include "tessera/models/dense_reader.hpp"

namespace tessera::families::mistral {
namespace {

// Ministral is Mistral with `layer_types`, and transformers reads any Mistral that has them as one.
ModelDescription describe(const ModelConfig& config) {
  DenseConfig base = read_dense_config(config, {.architectures = {"MistralForCausalLM", "MinistralForCausalLM"},
                                                .vocab_size = 32000,
                                                .hidden_size = 4096,
                                                .intermediate_size = 14336,
                                                .layers = 32,
                                                .heads = 32,
                                                .kv_heads = 8,
                                                .max_positions = 131072});
  if (base.attention_bias) config.refuse("attention_bias", "this family's attention has no biases");
  base.windows = read_windows(config, base.layers, read_sliding_window(config), [](std::int64_t) { return true; });
  if (base.windows.empty()) require_no_window(config, base);
  check_model_size(config, base);
  return describe_dense(FamilyConfig(base), base);
}

}  // namespace

ModelFamily family() {
  return {.name = "mistral",
          .model_types = {"mistral", "ministral"},
          .describe = describe,
          .build = model_builder<DenseModel, DenseConfig>(),
          .keys = dense_keys_and({"head_dim"}),
          .presets = presets(),
          .unsupported = {
              {"mixtral", "mixtral", "Mixtral's mixture of experts is not implemented, only Mistral's dense models"},
              {"mistral3", "mistral3", "Mistral's multimodal releases are not implemented, only its text models"},
              {"ministral3", "ministral3", "Ministral 3 is not implemented: it scales its queries by their position"}}};
}

}  // namespace tessera::families::mistral

#include "models/shipped.hpp"
#include "tessera/models/dense.hpp"
#include "tessera/models/dense_reader.hpp"

namespace tessera::families::qwen3 {
namespace {

ModelDescription describe(const ModelConfig& config) {
  require_full_attention(config);
  const DenseConfig base = read_dense_config(config, {.architectures = {"Qwen3ForCausalLM"},
                                                      .vocab_size = 151936,
                                                      .hidden_size = 4096,
                                                      .intermediate_size = 22016,
                                                      .layers = 32,
                                                      .heads = 32,
                                                      .kv_heads = 32,
                                                      .head_dim = 128,
                                                      .max_positions = 32768,
                                                      .qk_norm = true});
  // The window spares the first max_window_layers layers, and layer_types overrides it.
  if (switches_on_window(config) && !config.contains("layer_types") &&
      config.get<std::int64_t>("max_window_layers", 28) < base.layers) {
    config.refuse("use_sliding_window", "only full attention is implemented");
  }
  check_model_size(config, base);
  return describe_dense(FamilyConfig(base), base);
}

}  // namespace

ModelFamily family() {
  return {
      .name = "qwen3",
      .model_types = {"qwen3"},
      .describe = describe,
      .build = model_builder<DenseModel, DenseConfig>(),
      .keys = DenseConfig::keys(),
      .presets = presets(),
      .unsupported = {
          {"qwen3_vl", "qwen3-vl", "Qwen3-VL is not implemented: it needs a vision encoder and multimodal positions"},
          {"qwen3_omni", "qwen3-omni", "Qwen3-Omni is not implemented: it needs audio and vision encoders"}}};
}

}  // namespace tessera::families::qwen3

#include "models/shipped.hpp"
#include "tessera/models/dense.hpp"
#include "tessera/models/dense_reader.hpp"

namespace tessera::families::qwen2 {
namespace {

ModelDescription describe(const ModelConfig& config) {
  DenseConfig base = read_dense_config(config, {.architectures = {"Qwen2ForCausalLM"},
                                                .vocab_size = 151936,
                                                .hidden_size = 4096,
                                                .intermediate_size = 22016,
                                                .layers = 32,
                                                .heads = 32,
                                                .kv_heads = 32,
                                                .max_positions = 32768});
  // As in transformers, the biases are the same whatever attention_bias says.
  base.attention_bias = false;
  base.qkv_bias = true;
  // The releases name a window and leave it switched off. It spares the first max_window_layers layers.
  const auto spared = config.get<std::int64_t>("max_window_layers", 28);
  base.windows =
      read_windows(config, base.layers, switches_on_window(config) ? read_sliding_window(config) : std::nullopt,
                   [spared](std::int64_t layer) { return layer >= spared; });
  check_model_size(config, base);
  return describe_dense(FamilyConfig(base), base);
}

void before_setting(ModelConfig& config, std::string_view path) {
  drop_layer_types_for(config, path, {"use_sliding_window", "max_window_layers"});
}

}  // namespace

ModelFamily family() {
  std::vector<std::string> keys = DenseConfig::keys();
  std::erase(keys, "attention_bias");
  constexpr const char* vision =
      "Qwen2-VL and Qwen2.5-VL are not implemented: they need a vision encoder and multimodal positions";
  return {.name = "qwen2",
          .model_types = {"qwen2"},
          .describe = describe,
          .build = model_builder<DenseModel, DenseConfig>(),
          .keys = std::move(keys),
          .before_setting = before_setting,
          .presets = presets(),
          .unsupported = {
              {"qwen2_vl", "qwen2-vl", vision},
              {"qwen2_5_vl", "qwen2.5-vl", vision},
              {"qwen2_moe", "qwen2-57b", "Qwen2's mixture of experts is not implemented, only its dense models"}}};
}

}  // namespace tessera::families::qwen2

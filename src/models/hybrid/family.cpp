#include <algorithm>

#include "models/hybrid/types.hpp"
#include "models/shipped.hpp"
#include "tessera/models/experts_reader.hpp"
#include "tessera/models/hybrid.hpp"

namespace tessera::families::hybrid {
namespace {

ModelDescription describe(const ModelConfig& config) {
  const auto own = HybridConfig::from(config);
  ModelDescription description =
      describe_sparse(FamilyConfig(own), own.base, own.experts.router, config.text_settings());
  description.media = own.media;
  return description;
}

bool layer_types_follow_interval(const ModelConfig& text) {
  const auto types = text.get<std::vector<std::string>>("layer_types", {});
  const auto interval = std::max<std::int64_t>(text.get<std::int64_t>("full_attention_interval", 4), 1);
  std::int64_t layer = 0;
  return !types.empty() && std::ranges::all_of(types, [&](const std::string& type) {
    return type == (++layer % interval == 0 ? "full_attention" : "linear_attention");
  });
}

/// `layer_types` would override a new interval. If it only spells out the interval, it also yields to more layers.
void drop_stale_layer_types(ModelConfig& config, std::string_view path) {
  if (!config.contains(config.text_key("layer_types"))) return;
  if (path == config.text_key("full_attention_interval") ||
      (path == config.text_key("num_hidden_layers") && layer_types_follow_interval(config.text_settings()))) {
    config.set(config.text_key("layer_types"), "null");
  }
}

WeightTable table(const ModelConfig& config) {
  const JoinedTensor convolution{
      .name = "conv1d.weight", .parts = {"conv_q.weight", "conv_k.weight", "conv_v.weight"}, .depthwise = true};
  if (config.model_type() == "qwen3_next") {
    const std::string by_key_head = "in_proj_k.weight";
    return {.joined = {{"in_proj_qkvz.weight",
                        {"in_proj_q.weight", "in_proj_k.weight", "in_proj_v.weight", "in_proj_z.weight"},
                        by_key_head},
                       {"in_proj_ba.weight", {"in_proj_b.weight", "in_proj_a.weight"}, by_key_head},
                       convolution},
            .unquantized = {"shared_expert_gate.weight", "in_proj_ba.weight"}};
  }
  WeightTable qwen3_5{
      .joined = {{"in_proj_qkv.weight", {"in_proj_q.weight", "in_proj_k.weight", "in_proj_v.weight"}}, convolution},
      .unquantized = {"shared_expert_gate.weight", "in_proj_a.weight", "in_proj_b.weight"},
      .stacks_experts = true};
  if (config.contains(ModelConfig::text_section)) qwen3_5.prefixes = {{"model.", {"model.language_model.", "model."}}};
  return qwen3_5;
}

}  // namespace

ModelFamily family() {
  return {.name = "hybrid",
          .model_types = model_types(),
          .describe = describe,
          .build = model_builder<HybridModel, HybridConfig>(),
          .keys = HybridConfig::keys(),
          .wrapper_keys = {"model_type", "architectures", "auto_map", "quantization_config", "vision_start_token_id",
                           "image_token_id", "video_token_id"},
          .before_setting = drop_stale_layer_types,
          .weight_table = table,
          .presets = presets()};
}

}  // namespace tessera::families::hybrid

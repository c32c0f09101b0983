#include <fmt/format.h>

#include <cmath>

#include "models/shipped.hpp"
#include "tessera/models/dense_reader.hpp"
#include "tessera/models/gemma3.hpp"

namespace tessera::families::gemma3 {
namespace {

ModelDescription describe(const ModelConfig& config) {
  const auto own = Gemma3Config::from(config);
  ModelDescription description = describe_dense(FamilyConfig(own), own.base);
  description.media = own.media;
  return description;
}

/// Leaves the full layers' rotary settings to `rope_theta` and `rope_scaling`.
void empty_full_section(ModelConfig& config) {
  const std::string section = config.text_key("rope_parameters.full_attention");
  if (const auto base = config.find<double>(section + ".rope_theta")) {
    const bool is_whole = std::floor(*base) == *base;  // transformers expects a float.
    config.set(config.text_key("rope_theta"), is_whole ? fmt::format("{:.1f}", *base) : fmt::format("{}", *base));
  }
  config.set(section, "{}");  // transformers fails if `rope_parameters` lacks it beside a `rope_scaling`.
}

/// Removes the newer spellings that would override a setting, or disagree with it.
void before_setting(ModelConfig& config, std::string_view path) {
  drop_layer_types_for(config, path, {"sliding_window_pattern"});
  const std::string sections = config.text_key("rope_parameters");
  if (path == config.text_key("rope_scaling") && config.contains(sections)) empty_full_section(config);
  if (path.starts_with(sections + ".sliding_attention") && !config.contains(sections + ".full_attention"))
    empty_full_section(config);
  if (path == config.text_key("rope_theta")) config.erase(config.text_key("rope_parameters.full_attention.rope_theta"));
  if (path == config.text_key("rope_local_base_freq"))
    config.erase(config.text_key("rope_parameters.sliding_attention.rope_theta"));
}

/// The releases have the first spellings. The second are those of transformers' own modules.
WeightTable table(const ModelConfig& config) {
  if (!config.contains(ModelConfig::text_section)) return {};
  return {.prefixes = {{"model.", {"language_model.model.", "model.language_model.", "model."}},
                       {"lm_head.", {"language_model.lm_head.", "lm_head."}}},
          .adapts_as_multimodal = true};
}

}  // namespace

ModelFamily family() {
  return {.name = "gemma3",
          .model_types = {"gemma3_text", "gemma3"},
          .describe = describe,
          .build = model_builder<Gemma3, Gemma3Config>(),
          .keys = Gemma3Config::keys(),
          .wrapper_keys = {"model_type", "architectures", "auto_map", "quantization_config", "boi_token_index",
                           "image_token_index"},
          .before_setting = before_setting,
          .weight_table = table,
          .presets = presets(),
          .unsupported = {{"gemma2", "gemma2", "Gemma 2 is not implemented: it caps its logits, and has no QK-norm"},
                          {"gemma3n", "gemma3n", "Gemma 3n is not implemented: it needs embeddings for each layer"}}};
}

}  // namespace tessera::families::gemma3

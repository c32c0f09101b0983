#include "tessera/models/gemma3/config.hpp"

#include "formats/config_values.hpp"
#include "tessera/models/dense_reader.hpp"

namespace tessera::families::gemma3 {
namespace {

DenseDialect dialect() {
  return {.architectures = {"Gemma3ForCausalLM", "Gemma3ForConditionalGeneration"},
          .vocab_size = 262208,
          .hidden_size = 2304,
          .intermediate_size = 9216,
          .layers = 26,
          .heads = 8,
          .kv_heads = 4,
          .head_dim = 256,
          .max_positions = 131072,
          .qk_norm = true,
          .heads_divide_hidden_size = true,
          .rope = {.section_key = "rope_parameters.full_attention", .default_base = 1e6},
          .ties_head = true,
          .padding_id = 0,
          .activation_key = "hidden_activation",
          .activations = {"gelu_pytorch_tanh", "gelu_new"}};
}

RopeSpelling local_rope_spelling() {
  return {.base_key = "rope_local_base_freq", .scaling_key = "", .section_key = "rope_parameters.sliding_attention"};
}

void refuse_other_maths(const ModelConfig& text) {
  for (const char* key : {"attn_logit_softcapping", "final_logit_softcapping"}) {
    if (text.contains(key)) text.refuse(key, "Gemma 3 has no soft caps, so it must be null");
  }
  if (text.get<bool>("use_bidirectional_attention", false))
    text.refuse("use_bidirectional_attention", "only causal attention is implemented");
  for (const std::string& name : text.keys("rope_parameters")) {
    if (name != "full_attention" && name != "sliding_attention" && text.contains("rope_parameters." + name))
      text.refuse("rope_parameters." + name, "these settings belong under full_attention or sliding_attention");
  }
}

Gemma3Config read_text_model(const ModelConfig& text) {
  refuse_other_maths(text);
  Gemma3Config result{.base = read_dense_config(text, dialect())};
  DenseConfig& base = result.base;
  base.zero_centred_norms = true;
  const auto window = read_sliding_window(text);
  const std::int64_t period = detail::read_size(text, "sliding_window_pattern", 6, detail::max_count);
  // A layer's type also selects its rotary positions, so a missing window cannot turn it into a full one.
  if (!window && period > 1 && !text.contains("layer_types"))
    text.refuse("sliding_window", "the sliding_attention layers need one");
  base.windows = read_windows(text, base.layers, window, [period](std::int64_t i) { return (i + 1) % period != 0; });
  result.local_rope = read_rope(text, base.max_positions, {}, local_rope_spelling());
  result.score_divisor = static_cast<float>(text.get_in_range<double>("query_pre_attn_scalar", 256, 1e-6, 1e9));
  check_model_size(text, base);
  return result;
}

}  // namespace
}  // namespace tessera::families::gemma3

namespace tessera {

Gemma3Config Gemma3Config::from(const ModelConfig& config) {
  namespace own = families::gemma3;
  require_model_type(config, {"gemma3_text", "gemma3"});
  const bool is_multimodal = config.model_type() == "gemma3";
  if (is_multimodal != config.contains(ModelConfig::text_section))
    config.refuse("model_type", "a config with a text_config is gemma3, and one without is gemma3_text");
  const ModelConfig text = config.text_settings();
  if (text.contains("model_type")) require_model_type(text, {"gemma3_text"});

  Gemma3Config result = own::read_text_model(text);
  if (!is_multimodal) return result;
  check_architecture(config, own::dialect());
  result.base.tied_head = config.get<bool>("tie_word_embeddings", result.base.tied_head);
  const auto id = [&](const std::string& name, std::int64_t fallback) {
    return config.get<std::int64_t>(detail::spelling_in_use<std::int64_t>(config, name + "_index", name + "_id"),
                                    fallback);
  };
  result.media = {.start = id("boi_token", 255999), .image = id("image_token", 262144)};
  return result;
}

std::vector<std::string> Gemma3Config::keys() {
  std::vector<std::string> keys = dense_keys_and(
      {"head_dim", "hidden_activation", "query_pre_attn_scalar", "sliding_window_pattern", "rope_local_base_freq",
       "attn_logit_softcapping", "final_logit_softcapping", "use_bidirectional_attention"});
  const std::string flat = "rope_parameters.";
  std::erase_if(keys, [&](const std::string& key) { return key == "hidden_act" || key.starts_with(flat); });
  for (const char* type : {"full_attention", "sliding_attention"}) {
    keys.push_back(flat + type);
    for (const std::string& key : rope_keys()) {
      if (key.starts_with(flat)) keys.push_back(fmt::format("{}{}.{}", flat, type, key.substr(flat.size())));
    }
  }
  return keys;
}

}  // namespace tessera

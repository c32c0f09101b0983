#include "tessera/models/any_config.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "formats/json.hpp"
#include "models/family.hpp"

namespace tessera {

using namespace detail::families;

namespace {

std::string in_text_section(std::string_view key) { return fmt::format("{}.{}", ModelConfig::text_section, key); }

bool is_hybrid(std::string_view type) {
  return qwen3_next.has_type(type) || qwen3_5.has_type(type) || qwen3_5_moe.has_type(type);
}

bool layer_types_follow_interval(const ModelConfig& text) {
  const auto types = text.get<std::vector<std::string>>("layer_types", {});
  const auto interval = std::max<std::int64_t>(text.get<std::int64_t>("full_attention_interval", 4), 1);
  std::int64_t layer = 0;
  return !types.empty() && std::ranges::all_of(types, [&](const std::string& type) {
    return type == (++layer % interval == 0 ? "full_attention" : "linear_attention");
  });
}

void trim_list(ModelConfig& config, const std::string& key, std::int64_t length) {
  detail::Json kept = detail::Json::array();
  for (const std::string& item : config.get<std::vector<std::string>>(key)) {
    if (std::ssize(kept.items) < length) kept.items.push_back(detail::Json::string(item));
  }
  config.set(key, kept.dump());
}

}  // namespace

AnyConfig read_any_config(const ModelConfig& config) {
  const detail::Family* family = detail::family_of(config, {&qwen3, &llama, &qwen3_moe, &qwen3_custom_moe, &deepseek_v2,
                                                            &deepseek_v3, &qwen3_next, &qwen3_5, &qwen3_5_moe});
  if (family->attention == detail::Family::Attention::hybrid) return HybridConfig::from(config);
  if (family == &qwen3_moe) return Qwen3MoeConfig::from(config);
  if (family == &qwen3_custom_moe) return Qwen3CustomMoeConfig::from(config);
  if (family == &deepseek_v2 || family == &deepseek_v3) return DeepSeekConfig::from(config);
  return DenseConfig::from(config);
}

const DenseConfig& base_of(const AnyConfig& config) {
  const auto base = [](const auto& family) {
    if constexpr (requires { family.base; }) {
      return &family.base;
    } else {
      return &family;
    }
  };
  return *std::visit(base, config);
}

std::vector<std::string> config_keys(const ModelConfig& config) {
  // An unknown type is not refused here, because the key that is about to be set may be model_type.
  const auto type = config.get<std::string>("model_type", "");
  if (type == qwen3_moe.model_type) return Qwen3MoeConfig::keys();
  if (type == qwen3_custom_moe.model_type) return Qwen3CustomMoeConfig::keys();
  if (type == deepseek_v2.model_type || type == deepseek_v3.model_type) return DeepSeekConfig::keys();
  if (!is_hybrid(type)) return DenseConfig::keys();
  std::vector<std::string> keys = HybridConfig::keys();
  if (!config.contains(ModelConfig::text_section)) return keys;
  std::ranges::transform(keys, keys.begin(), in_text_section);
  keys.insert(keys.end(), {"model_type", "architectures", "auto_map", "quantization_config", "vision_start_token_id",
                           "image_token_id", "video_token_id"});
  return keys;
}

void apply_setting(ModelConfig& config, std::string_view key, std::string_view value) {
  const std::vector<std::string> known = config_keys(config);
  const auto is_known = [&](std::string_view name) { return std::ranges::find(known, name) != known.end(); };
  const bool nested = config.contains(ModelConfig::text_section);
  const auto in_text = [&](std::string_view name) { return nested ? in_text_section(name) : std::string(name); };

  std::string path(key);
  if (!is_known(key) && (is_known(in_text(key)) || config.contains(in_text(key)))) {
    path = in_text(key);
    if (config.contains(key)) config.set(key, value);  // Some keys stand in both places.
  }
  std::vector<std::string> candidates = known;
  if (nested) std::ranges::copy(HybridConfig::keys(), std::back_inserter(candidates));  // To suggest the short forms.
  config.check_key(path, candidates);
  if (config.contains(in_text("layer_types"))) {
    const bool resizes = path == in_text("num_hidden_layers");
    if (is_hybrid(config.get<std::string>("model_type", "")) &&
        (path == in_text("full_attention_interval") ||
         (resizes && layer_types_follow_interval(config.text_settings())))) {
      config.set(in_text("layer_types"), "null");
    } else if (resizes) {
      config.set(path, value);
      trim_list(config, in_text("layer_types"), config.get<std::int64_t>(path));
    }
  }
  for (const std::string name : {"rope_theta", "partial_rotary_factor"}) {
    const std::string inner = in_text("rope_parameters." + name);
    if (path == in_text(name) && config.contains(inner)) config.set(inner, value);
  }
  config.set(path, value);
}

}  // namespace tessera

#include "formats/yarn_config.hpp"

#include <nlohmann/json.hpp>

#include "nn/yarn_gain.hpp"

namespace tessera::detail {

std::optional<double> amplitude_from_attn_factor(const ModelConfig& config, const std::string& section) {
  if (!config.contains(section + ".attn_factor")) return std::nullopt;
  const auto positive = [&](const char* name) { return config.get_in_range<double>(section + name, {}, 1e-6, 1e9); };
  const auto or_zero = [&](const char* name) { return config.get_in_range<double>(section + name, 0, 0, 1e9); };
  return positive(".attn_factor") *
         usual_yarn_amplitude(positive(".factor"), or_zero(".mscale"), or_zero(".mscale_all_dim"));
}

void spell_out_yarn_amplitude(ModelConfig& config) {
  for (const char* name :
       {"rope_scaling", "rope_parameters", "rope_parameters.full_attention", "rope_parameters.sliding_attention"}) {
    const std::string section = config.text_key(name);
    if (!config.contains(section + ".attn_factor") || config.contains(section + ".attention_factor")) continue;
    if (config.get<std::string>(section + ".rope_type", config.get<std::string>(section + ".type", "")) != "yarn")
      continue;
    config.set(section + ".attention_factor",
               nlohmann::json(amplitude_from_attn_factor(config, section).value()).dump());
  }
}

}  // namespace tessera::detail

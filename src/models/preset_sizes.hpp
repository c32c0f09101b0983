#pragma once
// The part of a preset's `config.json` that the shipped families spell alike.

#include <fmt/format.h>

#include <string>
#include <string_view>

namespace tessera::detail {

struct PresetSizes {
  int vocabulary, hidden;
  int intermediate;  ///< 0 leaves the key out.
  int layers, heads;
  int kv_heads;  ///< 0 makes it null, so that it follows a change to the query heads, and leaves out `head_dim`.
  int head_dim, positions, rope_base;
  bool tied = false;
  std::string_view norm_epsilon = "1e-06";
  bool names_bias = true;  ///< False for a family that has no `attention_bias`.
};

/// `more` is the family's own members, if it has any, as JSON without the braces.
inline std::string preset_json(std::string_view architecture, std::string_view type, const PresetSizes& sizes,
                               std::string_view more = {}) {
  std::string json =
      fmt::format(R"({{"architectures": ["{}"], "model_type": "{}", "vocab_size": {}, "hidden_size": {}, )",
                  architecture, type, sizes.vocabulary, sizes.hidden);
  if (sizes.intermediate > 0) json += fmt::format(R"("intermediate_size": {}, )", sizes.intermediate);
  json += fmt::format(R"("num_hidden_layers": {}, "num_attention_heads": {}, "num_key_value_heads": )", sizes.layers,
                      sizes.heads);
  json += sizes.kv_heads > 0 ? fmt::format(R"({}, "head_dim": {})", sizes.kv_heads, sizes.head_dim) : "null";
  return json + fmt::format(R"(, "hidden_act": "silu", "rms_norm_eps": {}, "max_position_embeddings": {},
                               "rope_theta": {}, "tie_word_embeddings": {}{}{}{}}})",
                            sizes.norm_epsilon, sizes.positions, sizes.rope_base, sizes.tied,
                            sizes.names_bias ? R"(, "attention_bias": false)" : "", more.empty() ? "" : ", ", more);
}

}  // namespace tessera::detail

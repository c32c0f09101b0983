#include <fmt/format.h>

#include "models/shipped.hpp"

namespace tessera::families::gemma3 {
namespace {

struct Sizes {
  int vocabulary, hidden, intermediate, layers, heads, kv_heads, head_dim, score_divisor, window, positions;
  bool scales_rope;
};

/// A preset is the text model alone, also where the release has a vision encoder.
Preset sized(const char* name, const Sizes& sizes, const char* hub_id) {
  return {name,
          fmt::format(R"({{"architectures": ["Gemma3ForCausalLM"], "model_type": "gemma3_text", "vocab_size": {},
                           "hidden_size": {}, "intermediate_size": {}, "num_hidden_layers": {},
                           "num_attention_heads": {}, "num_key_value_heads": {}, "head_dim": {},
                           "query_pre_attn_scalar": {}, "sliding_window": {}, "sliding_window_pattern": 6,
                           "max_position_embeddings": {}, "rope_theta": 1000000.0, "rope_local_base_freq": 10000.0,
                           "rope_scaling": {}, "hidden_activation": "gelu_pytorch_tanh", "rms_norm_eps": 1e-06,
                           "tie_word_embeddings": true, "pad_token_id": 0}})",
                      sizes.vocabulary, sizes.hidden, sizes.intermediate, sizes.layers, sizes.heads, sizes.kv_heads,
                      sizes.head_dim, sizes.score_divisor, sizes.window, sizes.positions,
                      sizes.scales_rope ? R"({"rope_type": "linear", "factor": 8.0})" : "null"),
          hub_id};
}

}  // namespace

std::vector<Preset> presets() {
  // The columns are the members of Sizes.
  // clang-format off
  return {
      sized("gemma3-270m", {262144,  640,  2048, 18,  4,  1, 256, 256,  512,  32768, false}, "google/gemma-3-270m-it"),
      sized("gemma3-1b",   {262144, 1152,  6912, 26,  4,  1, 256, 256,  512,  32768, false}, "google/gemma-3-1b-it"),
      sized("gemma3-4b",   {262208, 2560, 10240, 34,  8,  4, 256, 256, 1024, 131072, true},  "google/gemma-3-4b-it"),
      sized("gemma3-12b",  {262208, 3840, 15360, 48, 16,  8, 256, 256, 1024, 131072, true},  "google/gemma-3-12b-it"),
      sized("gemma3-27b",  {262208, 5376, 21504, 62, 32, 16, 128, 168, 1024, 131072, true},  "google/gemma-3-27b-it"),
  };
  // clang-format on
}

}  // namespace tessera::families::gemma3

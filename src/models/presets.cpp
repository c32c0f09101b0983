#include "tessera/models/presets.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "models/family.hpp"
#include "runtime/letter_case.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera {
namespace {

using detail::Family;
using namespace detail::families;

struct DensePreset {
  std::string_view name;
  const Family* family;
  int vocabulary, hidden, intermediate, layers, heads, kv_heads, head_dim, positions, rope_base;
  bool tied;
};

struct QwenMoePreset {
  std::string_view name;
  int vocabulary, hidden, intermediate, layers, heads, kv_heads, head_dim, positions, rope_base;
  int experts, top_k, expert_width;
  double balance_weight;
  int latent;  // 0 outside qwen3_custom_moe.
};

struct DeepSeekPreset {
  std::string_view name;
  const Family* family;
  int vocabulary, hidden, intermediate, layers, dense_layers, heads, q_rank, kv_rank, head_dim;
  int experts, shared, top_k, expert_width, groups, kept_groups;
  double scaling;
  int prediction_depth;
};

struct HybridPreset {
  std::string_view name;
  const Family* family;
  int vocabulary, hidden, intermediate, layers, heads, kv_heads, head_dim;
  int experts, top_k, expert_width, key_heads, value_heads, delta_dim;
  bool fp8;
};

// clang-format off
constexpr DensePreset dense_presets[] = {
    // name                    family  vocab.  hidden inter. layers heads KV dim positions rope base tied
    {"llama2-7b",              &llama,  32000, 4096, 11008, 32, 32, 32, 128,   4096,    10'000, false},
    {"qwen3-tiny",             &qwen3,    256,  128,   384,  4,  4,  2,  32,  40960, 1'000'000, true},
    {"qwen3-0.6b",             &qwen3, 151936, 1024,  3072, 28, 16,  8, 128,  40960, 1'000'000, true},
    {"qwen3-1.7b",             &qwen3, 151936, 2048,  6144, 28, 16,  8, 128,  40960, 1'000'000, true},
    {"qwen3-1.7b-base",        &qwen3, 151936, 2048,  6144, 28, 16,  8, 128,  40960, 1'000'000, true},
    {"qwen3-4b",               &qwen3, 151936, 2560,  9728, 36, 32,  8, 128,  40960, 1'000'000, true},
    {"qwen3-4b-base",          &qwen3, 151936, 2560,  9728, 36, 32,  8, 128,  40960, 1'000'000, true},
    {"qwen3-4b-thinking-2507", &qwen3, 151936, 2560,  9728, 36, 32,  8, 128, 262144, 5'000'000, true},
    {"qwen3-8b",               &qwen3, 151936, 4096, 12288, 36, 32,  8, 128,  40960, 1'000'000, false},
    {"qwen3-8b-base",          &qwen3, 151936, 4096, 12288, 36, 32,  8, 128,  40960, 1'000'000, false},
    {"qwen3-14b",              &qwen3, 151936, 5120, 17408, 40, 40,  8, 128,  40960, 1'000'000, false},
    {"qwen3-14b-base",         &qwen3, 151936, 5120, 17408, 40, 40,  8, 128,  40960, 1'000'000, false},
    {"qwen3-32b",              &qwen3, 151936, 5120, 25600, 64, 64,  8, 128,  40960, 1'000'000, false},
};

constexpr QwenMoePreset qwen_moe_presets[] = {
    // name                  vocab. hidden inter. layers heads KV dim positions rope base experts k width balance latent
    {"qwen3-moe-tiny",          256,  128,   384,  4,  4, 2,  32,  40960,  1'000'000,   8, 2,   64, 0.001,   0},
    {"qwen3-30b-a3b",        151936, 2048,  6144, 48, 32, 4, 128, 262144, 10'000'000, 128, 8,  768, 0.001,   0},
    {"qwen3-30b-a3b-base",   151936, 2048,  6144, 48, 32, 4, 128,  32768,  1'000'000, 128, 8,  768, 0.001,   0},
    {"qwen3-235b-a22b",      151936, 4096, 12288, 94, 64, 4, 128, 262144,  5'000'000, 128, 8, 1536, 0.001,   0},
    {"qwen3-480b-a35b",      151936, 6144,  8192, 62, 96, 8, 128, 262144, 10'000'000, 160, 8, 2560, 0,       0},
    {"qwen3-custom-30b-a3b", 151936, 2048,  6144, 48, 16, 2, 256,  32768, 10'000'000, 128, 8, 2048, 0.001, 768},
};

// The columns are those of DeepSeekPreset.
constexpr DeepSeekPreset deepseek_presets[] = {
    {"deepseek2-16b",             &deepseek_v2, 102400, 2048, 10944, 27, 1,  16,    0, 512, 128,
                                   64, 2, 6, 1408, 1, 1,   1, 0},
    {"deepseek2-236b",            &deepseek_v2, 102400, 5120, 12288, 60, 1, 128, 1536, 512, 128,
                                  160, 2, 6, 1536, 8, 3,  16, 0},
    {"deepseek3-nano",            &deepseek_v3,    256,  128,   384,  4, 1,   4,   64,  32,  32,
                                    8, 1, 2,   64, 4, 2, 2.5, 1},
    {"deepseek3-tiny",            &deepseek_v3, 129280,   64,    64, 61, 3,   4,   32,  16, 128,
                                   16, 1, 8,   64, 1, 1, 2.5, 0},
    {"deepseek3-test",            &deepseek_v3, 129280,  512, 18432, 61, 3, 128, 1536, 512, 128,
                                  256, 1, 8,  512, 1, 1, 2.5, 0},
    {"deepseek3-671b",            &deepseek_v3, 129280, 7168, 18432, 61, 3, 128, 1536, 512, 128,
                                  256, 1, 8, 2048, 8, 4, 2.5, 1},
    {"deepseek3-671b-2dfsdp",     &deepseek_v3, 129280, 7168, 18432, 61, 3, 128, 1536, 512, 128,
                                  256, 1, 8, 2048, 8, 4, 2.5, 1},
    {"deepseek3-671b-batchsplit", &deepseek_v3, 129280, 7168, 18432, 61, 3, 128, 1536, 512, 128,
                                  256, 1, 8, 2048, 8, 4, 2.5, 1},
};

constexpr HybridPreset hybrid_presets[] = {
    // name                   family        vocab. hidden inter. layers heads KV dim experts k width  delta net    fp8
    {"qwen3-next-80b-a3b",    &qwen3_next,  151936, 2048, 5120, 48, 16, 2, 256, 512, 10,  512, 16, 32, 128, false},
    {"qwen3.5-tiny",          &qwen3_5_moe,    256,  128,    0,  4,  4, 2,  32,   8,  2,   64,  2,  4,  32, false},
    {"qwen3.5-35b-a3b",       &qwen3_5_moe, 248320, 2048,    0, 40, 16, 2, 256, 256,  8,  512, 16, 32, 128, false},
    {"qwen3.5-35b-a3b-fp8",   &qwen3_5_moe, 248320, 2048,    0, 40, 16, 2, 256, 256,  8,  512, 16, 32, 128, true},
    {"qwen3.5-397b-a17b",     &qwen3_5_moe, 248320, 4096,    0, 60, 32, 2, 256, 512, 10, 1024, 16, 64, 128, false},
    {"qwen3.5-397b-a17b-fp8", &qwen3_5_moe, 248320, 4096,    0, 60, 32, 2, 256, 512, 10, 1024, 16, 64, 128, true},
};

constexpr std::pair<std::string_view, std::string_view> preset_aliases[] = {
    {"qwen3.5-35b-fp8", "qwen3.5-35b-a3b-fp8"}, {"qwen/qwen3.5-35b-a3b-fp8", "qwen3.5-35b-a3b-fp8"}};

constexpr std::pair<std::string_view, std::string_view> preset_hub_ids[] = {
    {"llama2-7b",                 "meta-llama/Llama-2-7b-hf"},
    {"qwen3-0.6b",                "Qwen/Qwen3-0.6B"},
    {"qwen3-1.7b",                "Qwen/Qwen3-1.7B"},
    {"qwen3-1.7b-base",           "Qwen/Qwen3-1.7B-Base"},
    {"qwen3-4b",                  "Qwen/Qwen3-4B"},
    {"qwen3-4b-base",             "Qwen/Qwen3-4B-Base"},
    {"qwen3-4b-thinking-2507",    "Qwen/Qwen3-4B-Thinking-2507"},
    {"qwen3-8b",                  "Qwen/Qwen3-8B"},
    {"qwen3-8b-base",             "Qwen/Qwen3-8B-Base"},
    {"qwen3-14b",                 "Qwen/Qwen3-14B"},
    {"qwen3-14b-base",            "Qwen/Qwen3-14B-Base"},
    {"qwen3-32b",                 "Qwen/Qwen3-32B"},
    {"qwen3-30b-a3b",             "Qwen/Qwen3-30B-A3B-Thinking-2507"},
    {"qwen3-30b-a3b-base",        "Qwen/Qwen3-30B-A3B-Base"},
    {"qwen3-235b-a22b",           "Qwen/Qwen3-235B-A22B-Thinking-2507"},
    {"qwen3-480b-a35b",           "Qwen/Qwen3-Coder-480B-A35B-Instruct"},
    {"deepseek2-16b",             "deepseek-ai/DeepSeek-V2-Lite"},
    {"deepseek2-236b",            "deepseek-ai/DeepSeek-V2"},
    {"deepseek3-671b",            "deepseek-ai/DeepSeek-V3"},
    {"deepseek3-671b-2dfsdp",     "deepseek-ai/DeepSeek-V3"},
    {"deepseek3-671b-batchsplit", "deepseek-ai/DeepSeek-V3"},
    {"qwen3-next-80b-a3b",        "Qwen/Qwen3-Next-80B-A3B-Instruct"},
    {"qwen3.5-35b-a3b",           "Qwen/Qwen3.5-35B-A3B"},
    {"qwen3.5-35b-a3b-fp8",       "Qwen/Qwen3.5-35B-A3B-FP8"},
    {"qwen3.5-397b-a17b",         "Qwen/Qwen3.5-397B-A17B"},
    {"qwen3.5-397b-a17b-fp8",     "Qwen/Qwen3.5-397B-A17B-FP8"},
};
// clang-format on

template <class T>
void set(ModelConfig& config, std::string_view key, const T& value) {
  config.set(key, fmt::format("{}", value));
}

// transformers refuses an integer where it expects a float.
void set(ModelConfig& config, std::string_view key, double value) { config.set(key, fmt::format("{:.3f}", value)); }

template <class Preset>
ModelConfig common_config(const Preset& preset, const Family& family, int positions, int rope_base, bool tied) {
  ModelConfig config = ModelConfig::parse("{}", fmt::format("preset {}", preset.name));
  set(config, "architectures", fmt::format("[\"{}\"]", family.architecture));
  set(config, "model_type", family.model_type);
  set(config, "vocab_size", preset.vocabulary);
  set(config, "hidden_size", preset.hidden);
  if (preset.intermediate > 0) set(config, "intermediate_size", preset.intermediate);
  set(config, "num_hidden_layers", preset.layers);
  set(config, "num_attention_heads", preset.heads);
  if constexpr (requires { preset.kv_heads; }) {
    set(config, "num_key_value_heads", preset.kv_heads);
    set(config, "head_dim", preset.head_dim);
  } else {
    set(config, "num_key_value_heads", "null");  // So that it follows a change to the query heads.
  }
  set(config, "hidden_act", "silu");
  set(config, "rms_norm_eps", &family == &llama ? "1e-05" : "1e-06");
  set(config, "max_position_embeddings", positions);
  set(config, "rope_theta", rope_base);
  set(config, "tie_word_embeddings", tied);
  set(config, "attention_bias", false);
  return config;
}

ModelConfig config_of(const DensePreset& preset) {
  return common_config(preset, *preset.family, preset.positions, preset.rope_base, preset.tied);
}

ModelConfig config_of(const QwenMoePreset& preset) {
  const Family& family = preset.latent > 0 ? qwen3_custom_moe : qwen3_moe;
  ModelConfig config = common_config(preset, family, preset.positions, preset.rope_base, false);
  set(config, "moe_intermediate_size", preset.expert_width);
  set(config, "num_experts", preset.experts);
  set(config, "num_experts_per_tok", preset.top_k);
  set(config, "norm_topk_prob", true);
  set(config, "router_aux_loss_coef", preset.balance_weight);
  if (preset.latent > 0) {
    set(config, "attention_output_dim", preset.latent);
    set(config, "moe_expert_input_dim", preset.latent);
  }
  return config;
}

ModelConfig config_of(const DeepSeekPreset& preset) {
  const bool v3 = preset.family == &deepseek_v3;
  ModelConfig config = common_config(preset, *preset.family, 163840, 10'000, false);
  set(config, "first_k_dense_replace", preset.dense_layers);
  set(config, "moe_intermediate_size", preset.expert_width);
  set(config, "n_routed_experts", preset.experts);
  set(config, "n_shared_experts", preset.shared);
  set(config, "num_experts_per_tok", preset.top_k);
  set(config, "scoring_func", v3 ? "sigmoid" : "softmax");
  const std::string_view v2_method = preset.groups > 1 ? "group_limited_greedy" : "greedy";
  set(config, "topk_method", v3 ? "noaux_tc" : v2_method);
  set(config, "n_group", preset.groups);
  set(config, "topk_group", preset.kept_groups);
  set(config, "norm_topk_prob", v3);
  set(config, "routed_scaling_factor", preset.scaling);
  set(config, "q_lora_rank", preset.q_rank > 0 ? std::to_string(preset.q_rank) : "null");
  set(config, "kv_lora_rank", preset.kv_rank);
  set(config, "qk_nope_head_dim", preset.head_dim);
  set(config, "qk_rope_head_dim", preset.head_dim / 2);
  set(config, "v_head_dim", preset.head_dim);
  set(config, "rope_scaling", R"({"type": "yarn", "factor": 40, "original_max_position_embeddings": 4096,
                                  "beta_fast": 32, "beta_slow": 1})");
  for (const char* key : {"rope_scaling.mscale", "rope_scaling.mscale_all_dim"}) set(config, key, v3 ? 1.0 : 0.707);
  if (v3) {
    set(config, "rope_interleave", true);
    set(config, "num_nextn_predict_layers", preset.prediction_depth);
  }
  return config;
}

ModelConfig config_of(const HybridPreset& preset) {
  ModelConfig config = common_config(preset, *preset.family, 262144, 10'000'000, false);
  set(config, "moe_intermediate_size", preset.expert_width);
  set(config, "shared_expert_intermediate_size", preset.expert_width);
  set(config, "num_experts", preset.experts);
  set(config, "num_experts_per_tok", preset.top_k);
  set(config, "norm_topk_prob", true);
  set(config, "router_aux_loss_coef", 0.001);
  set(config, "full_attention_interval", 4);
  set(config, "partial_rotary_factor", 0.25);
  set(config, "linear_conv_kernel_dim", 4);
  set(config, "linear_num_key_heads", preset.key_heads);
  set(config, "linear_num_value_heads", preset.value_heads);
  set(config, "linear_key_head_dim", preset.delta_dim);
  set(config, "linear_value_head_dim", preset.delta_dim);
  if (preset.family == &qwen3_5_moe) {
    set(config, "model_type", "qwen3_5_moe_text");
    set(config, "attn_output_gate", true);
    // transformers divides the rotated pairs among the three axes of its positions.
    set(config, "rope_parameters", R"({"rope_type": "default", "mrope_interleaved": true})");
    set(config, "rope_parameters.mrope_section", preset.head_dim == 256 ? "[11, 11, 10]" : "[2, 1, 1]");
  }
  if (preset.fp8) {
    set(config, "quantization_config",
        R"({"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]})");
  }
  return config;
}

template <class Visit>
void for_each_preset(const Visit& visit) {
  std::ranges::for_each(dense_presets, visit);
  std::ranges::for_each(qwen_moe_presets, visit);
  std::ranges::for_each(deepseek_presets, visit);
  std::ranges::for_each(hybrid_presets, visit);
}

std::string canonical_preset(std::string_view name) {
  std::string wanted = detail::lower_case(name);
  for (const auto& [alias, preset] : preset_aliases) {
    if (wanted == alias) wanted = preset;
  }
  return wanted;
}

}  // namespace

std::optional<std::string> preset_hub_id(std::string_view name) {
  for (const auto& [preset, id] : preset_hub_ids) {
    if (preset == canonical_preset(name)) return std::string(id);
  }
  return std::nullopt;
}

std::optional<ModelConfig> find_preset(std::string_view name) {
  const std::string wanted = canonical_preset(name);
  for (const detail::AbsentFamily& family : detail::absent_families) {
    if (wanted.starts_with(family.preset_prefix)) throw InputError(fmt::format("preset {}: {}", name, family.reason));
  }
  std::optional<ModelConfig> config;
  for_each_preset([&](const auto& preset) {
    if (preset.name == wanted) config = config_of(preset);
  });
  return config;
}

std::vector<std::string> preset_names() {
  std::vector<std::string> names;
  for_each_preset([&](const auto& preset) { names.emplace_back(preset.name); });
  return names;
}

}  // namespace tessera

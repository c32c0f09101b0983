#include "tessera/io/presets.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/letter_case.hpp"

namespace tessera {
namespace {

struct Family {
  std::string_view model_type, architecture, norm_epsilon;
};

constexpr Family qwen3{"qwen3", "Qwen3ForCausalLM", "1e-06"};
constexpr Family llama{"llama", "LlamaForCausalLM", "1e-05"};

struct Preset {
  std::string_view name;
  Family family;
  int vocabulary, hidden, intermediate, layers, heads, kv_heads, head_dim, positions, rope_base;
  bool tied;
};

// clang-format off
constexpr Preset presets[] = {
    // name                    family vocab.  hidden inter. layers heads KV dim positions rope base tied
    {"llama2-7b",              llama,  32000, 4096, 11008, 32, 32, 32, 128,   4096,    10'000, false},
    {"qwen3-tiny",             qwen3,    256,  128,   384,  4,  4,  2,  32,  40960, 1'000'000, true},
    {"qwen3-0.6b",             qwen3, 151936, 1024,  3072, 28, 16,  8, 128,  40960, 1'000'000, true},
    {"qwen3-1.7b",             qwen3, 151936, 2048,  6144, 28, 16,  8, 128,  40960, 1'000'000, true},
    {"qwen3-1.7b-base",        qwen3, 151936, 2048,  6144, 28, 16,  8, 128,  40960, 1'000'000, true},
    {"qwen3-4b",               qwen3, 151936, 2560,  9728, 36, 32,  8, 128,  40960, 1'000'000, true},
    {"qwen3-4b-base",          qwen3, 151936, 2560,  9728, 36, 32,  8, 128,  40960, 1'000'000, true},
    {"qwen3-4b-thinking-2507", qwen3, 151936, 2560,  9728, 36, 32,  8, 128, 262144, 5'000'000, true},
    {"qwen3-8b",               qwen3, 151936, 4096, 12288, 36, 32,  8, 128,  40960, 1'000'000, false},
    {"qwen3-8b-base",          qwen3, 151936, 4096, 12288, 36, 32,  8, 128,  40960, 1'000'000, false},
    {"qwen3-14b",              qwen3, 151936, 5120, 17408, 40, 40,  8, 128,  40960, 1'000'000, false},
    {"qwen3-14b-base",         qwen3, 151936, 5120, 17408, 40, 40,  8, 128,  40960, 1'000'000, false},
    {"qwen3-32b",              qwen3, 151936, 5120, 25600, 64, 64,  8, 128,  40960, 1'000'000, false},
};
// clang-format on

ModelConfig config_of(const Preset& preset) {
  ModelConfig config = ModelConfig::parse("{}", fmt::format("preset {}", preset.name));
  const auto set = [&](std::string_view key, const auto& value) { config.set(key, fmt::format("{}", value)); };
  set("architectures", fmt::format("[\"{}\"]", preset.family.architecture));
  set("model_type", preset.family.model_type);
  set("vocab_size", preset.vocabulary);
  set("hidden_size", preset.hidden);
  set("intermediate_size", preset.intermediate);
  set("num_hidden_layers", preset.layers);
  set("num_attention_heads", preset.heads);
  set("num_key_value_heads", preset.kv_heads);
  set("head_dim", preset.head_dim);
  set("hidden_act", "silu");
  set("rms_norm_eps", preset.family.norm_epsilon);
  set("max_position_embeddings", preset.positions);
  set("rope_theta", preset.rope_base);
  set("tie_word_embeddings", preset.tied);
  set("attention_bias", false);
  return config;
}

}  // namespace

std::optional<ModelConfig> find_preset(std::string_view name) {
  const Preset* preset = std::ranges::find(presets, detail::lower_case(name), &Preset::name);
  return preset == std::end(presets) ? std::nullopt : std::optional(config_of(*preset));
}

std::vector<std::string> preset_names() {
  std::vector<std::string> names(std::size(presets));
  std::ranges::transform(presets, names.begin(), &Preset::name);
  return names;
}

}  // namespace tessera

#pragma once
// The model families, and the part of a config that they all read alike.

#include <initializer_list>

#include "tessera/models/dense_config.hpp"
#include "tessera/nn/experts_config.hpp"

namespace tessera::detail {

/// A `model_type`, with what transformers assumes where its config is silent.
struct Family {
  enum class Attention : std::uint8_t { llama, qwen3, qwen3_moe, latent, hybrid };

  std::string_view model_type, architecture;
  Attention attention;
  std::int64_t vocab_size, hidden_size, intermediate_size, layers, heads, max_positions;
  std::optional<std::int64_t> kv_heads{};      ///< Otherwise as many as there are query heads.
  std::optional<std::int64_t> head_dim{};      ///< Otherwise the heads divide the hidden size among them.
  std::string_view multimodal_architecture{};  ///< If there is one, the language model's own type ends in `_text`.

  bool has_type(std::string_view type) const {
    if (!multimodal_architecture.empty() && type.ends_with("_text")) type.remove_suffix(5);
    return type == model_type;
  }
};

namespace families {

// clang-format off
inline constexpr Family qwen3{"qwen3", "Qwen3ForCausalLM", Family::Attention::qwen3,
                              151936, 4096, 22016, 32, 32, 32768, 32, 128};
inline constexpr Family llama{"llama", "LlamaForCausalLM", Family::Attention::llama,
                              32000, 4096, 11008, 32, 32, 2048};
inline constexpr Family qwen3_moe{"qwen3_moe", "Qwen3MoeForCausalLM", Family::Attention::qwen3_moe,
                                  151936, 2048, 6144, 24, 32, 32768, 4};
inline constexpr Family qwen3_custom_moe{"qwen3_custom_moe", "Qwen3CustomMoeForCausalLM", Family::Attention::qwen3_moe,
                                         151936, 2048, 6144, 24, 32, 32768, 4};
inline constexpr Family deepseek_v2{"deepseek_v2", "DeepseekV2ForCausalLM", Family::Attention::latent,
                                    102400, 4096, 11008, 32, 32, 2048};
inline constexpr Family deepseek_v3{"deepseek_v3", "DeepseekV3ForCausalLM", Family::Attention::latent,
                                    129280, 7168, 18432, 61, 128, 4096};
inline constexpr Family qwen3_next{"qwen3_next", "Qwen3NextForCausalLM", Family::Attention::hybrid,
                                   151936, 2048, 5632, 48, 16, 32768, 2, 256};
inline constexpr Family qwen3_5{"qwen3_5", "Qwen3_5ForCausalLM", Family::Attention::hybrid,
                                248320, 4096, 12288, 32, 16, 32768, 4, 256, "Qwen3_5ForConditionalGeneration"};
inline constexpr Family qwen3_5_moe{"qwen3_5_moe", "Qwen3_5MoeForCausalLM", Family::Attention::hybrid,
                                    248320, 2048, 5632, 40, 16, 32768, 2, 256, "Qwen3_5MoeForConditionalGeneration"};
// clang-format on

}  // namespace families

/// A family whose names are so close to an implemented one's that a refusal has to say what sets it apart.
struct AbsentFamily {
  std::string_view type_prefix, preset_prefix, reason;
};

inline constexpr AbsentFamily absent_families[] = {
    {"qwen3_vl", "qwen3-vl", "Qwen3-VL is not implemented: it needs a vision encoder and multimodal positions"},
    {"qwen3_omni", "qwen3-omni", "Qwen3-Omni is not implemented: it needs audio and vision encoders"},
    {"deepseek_v32", "deepseek3.2", "DeepSeek-V3.2 is not implemented: it needs the indexer of its sparse attention"}};

/// The one of `candidates` that `model_type` names. Any other is refused.
const Family* family_of(const ModelConfig& config, std::initializer_list<const Family*> candidates);

/// Refuses a config that asks for another class than the family's language model, or for code of its own.
void check_architecture(const ModelConfig& config, const Family& family);

/// Reads what every family has. Under latent attention, `head_dim` is the rotated width, as in transformers.
DenseConfig read_base(const ModelConfig& config, const Family& family);

/// What a family has besides a dense model's matrices.
struct FurtherSizes {
  std::optional<ExpertsConfig> experts{};
  std::int64_t layers = 0;
  std::int64_t widest_input = 0, widest_output = 0;  ///< Of its own projections.
};

/// Refuses sizes that are each in range, but whose products would overflow the counts of a model's bytes, or fill the
/// memory with its tensors' names.
void check_model_size(const ModelConfig& config, const DenseConfig& base, const FurtherSizes& further = {});

/// The keys that `read_base` knows in every family, and then `more`.
std::vector<std::string> base_keys_and(std::initializer_list<const char*> more);

}  // namespace tessera::detail

#include "models/family.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "formats/config_values.hpp"
#include "formats/fp8_config.hpp"
#include "tessera/models/rope_reader.hpp"
#include "tessera/runtime/suggest.hpp"

namespace tessera::detail {
namespace {

using Keys = std::vector<std::string>;
using Attention = Family::Attention;

void check_full_attention(const ModelConfig& config, const Family& family, const DenseConfig& base) {
  constexpr std::string_view only_full = "only full attention is implemented";
  const auto types = config.find<Keys>("layer_types");
  const bool hybrid = family.attention == Attention::hybrid;
  if (types && !hybrid && std::ranges::count(*types, "full_attention") != std::ssize(*types))
    config.refuse("layer_types", only_full);
  if (types && std::ssize(*types) != base.layers) {
    config.refuse("layer_types",
                  fmt::format("it must have an item for each of the {} layers, or be null", base.layers));
  }
  if (family.attention == Attention::qwen3 || family.attention == Attention::qwen3_moe) {
    if (!config.get<bool>("use_sliding_window", false) || is_null(config, "sliding_window")) return;
    // Qwen3 spares its first layers, and Qwen3-MoE none.
    if (family.attention == Attention::qwen3_moe ||
        (!types && config.get<std::int64_t>("max_window_layers", 28) < base.layers)) {
      config.refuse("use_sliding_window", only_full);
    }
  } else if (!types && !hybrid) {
    // transformers' cache applies these to any model, once a sequence is that long.
    for (const char* key : {"sliding_window", "attention_chunk_size"}) {
      if (config.get<std::int64_t>(key, base.max_positions) < base.max_positions) config.refuse(key, only_full);
    }
  }
}

void check_attention(const ModelConfig& config, const Family& family, const DenseConfig& base) {
  if (config.get<double>("attention_dropout", 0) != 0) {
    config.refuse("attention_dropout", "dropout is not implemented; set it to 0");
  }
  if (!config.get<bool>("is_causal", true)) config.refuse("is_causal", "only causal attention is implemented");
  if (family.attention != Attention::latent && config.get<bool>("rope_interleaved", false)) {
    config.refuse("rope_interleaved", "this model rotates halves");
  }
  check_full_attention(config, family, base);
}

void read_heads(const ModelConfig& config, const Family& family, DenseConfig& base) {
  const bool latent = family.attention == Attention::latent;
  base.heads = read_size(config, "num_attention_heads", family.heads, max_count);
  // A family's own default holds if the key is absent, but not if it is null.
  const std::int64_t kv_heads =
      is_null(config, "num_key_value_heads") ? base.heads : family.kv_heads.value_or(base.heads);
  base.kv_heads = read_size(config, "num_key_value_heads", kv_heads, max_count);
  if (latent && base.kv_heads != base.heads) {
    config.refuse(
        "num_key_value_heads",
        fmt::format("under latent attention it must be null or num_attention_heads, which is {}", base.heads));
  }
  if (base.heads % base.kv_heads != 0) {
    config.refuse("num_attention_heads",
                  fmt::format("it must be a multiple of num_key_value_heads, which is {}", base.kv_heads));
  }
  if ((&family == &families::llama || &family == &families::deepseek_v2) && base.hidden_size % base.heads != 0) {
    config.refuse("hidden_size", fmt::format("it must be a multiple of num_attention_heads, which is {}", base.heads));
  }
  const char* rotated = latent ? "qk_rope_head_dim" : "head_dim";
  base.head_dim =
      read_size(config, rotated, latent ? 64 : family.head_dim.value_or(base.hidden_size / base.heads), max_count);
  if (base.head_dim % 2 != 0 && family.attention != Attention::hybrid) {
    config.refuse(rotated, fmt::format("rotary positions need an even width, and a head has {}", base.head_dim));
  }
}

std::optional<std::int64_t> read_padding_id(const ModelConfig& config, std::int64_t vocab_size) {
  const auto id = config.find<std::int64_t>("pad_token_id");
  if (!id) return std::nullopt;
  if (*id < -vocab_size || *id >= vocab_size) config.refuse("pad_token_id", "it is outside the vocabulary");
  return *id < 0 ? *id + vocab_size : *id;  // PyTorch counts a negative id from the end.
}

}  // namespace

const Family* family_of(const ModelConfig& config, std::initializer_list<const Family*> candidates) {
  const std::string type = config.model_type();
  Keys known;
  for (const Family* family : candidates) {
    if (family->has_type(type)) return family;
    known.emplace_back(family->model_type);
  }
  for (const AbsentFamily& family : absent_families) {
    if (type.starts_with(family.type_prefix)) config.refuse("model_type", family.reason);
  }
  config.refuse("model_type", fmt::format("it must be {}{}{}", known.size() > 1 ? "one of " : "",
                                          fmt::join(known, ", "), did_you_mean(type, known)));
}

void check_architecture(const ModelConfig& config, const Family& family) {
  const bool is_llama = &family == &families::llama;
  for (const std::string& name : config.get<Keys>("architectures", {})) {
    // The first Llama conversions wrote LLaMAForCausalLM.
    if (name != family.architecture && name != family.multimodal_architecture &&
        (!is_llama || name != "LLaMAForCausalLM")) {
      config.refuse("architectures", fmt::format("only {} is implemented for this model_type", family.architecture));
    }
  }
  if (const auto code = config.find<std::string>("auto_map.AutoModelForCausalLM")) {
    // DeepSeek's releases are older than their classes in transformers, and so bring their own.
    if (family.attention != Attention::latent || !code->ends_with(fmt::format(".{}", family.architecture))) {
      config.refuse("auto_map.AutoModelForCausalLM",
                    "a model's own code is not run; remove the key if it is not needed");
    }
  }
  read_fp8_config(config);  // Refuses every other quantization.
  if (!config.keys("per_layer_config").empty()) config.refuse("per_layer_config", "all layers must be alike");
  const auto activation = config.get<std::string>("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") config.refuse("hidden_act", "only silu is implemented");
  if (!is_llama && config.get<bool>("mlp_bias", false)) {
    config.refuse("mlp_bias", "such biases are implemented for llama only");
  }
}

DenseConfig read_base(const ModelConfig& config, const Family& family) {
  check_architecture(config, family);

  DenseConfig base;
  base.vocab_size = read_size(config, "vocab_size", family.vocab_size, max_vocabulary);
  base.hidden_size = read_size(config, "hidden_size", family.hidden_size, max_width);
  base.intermediate_size = read_size(config, "intermediate_size", family.intermediate_size, max_width);
  base.layers = read_size(config, "num_hidden_layers", family.layers, max_count);
  base.max_positions = read_size(config, "max_position_embeddings", family.max_positions, max_context);
  read_heads(config, family, base);
  base.norm_epsilon = static_cast<float>(read_in_range<double>(config, "rms_norm_eps", 1e-6, 1e-30, 1));
  base.initializer_range = static_cast<float>(read_in_range<double>(config, "initializer_range", 0.02, 0, 1));
  base.qk_norm = family.attention != Attention::llama && family.attention != Attention::latent;
  base.padding_id = read_padding_id(config, base.vocab_size);
  base.tied_head = config.get<bool>("tie_word_embeddings", false);
  base.attention_bias = config.get<bool>("attention_bias", false);
  base.mlp_bias = config.get<bool>("mlp_bias", false);
  // For text, the three axes of multimodal positions are equal, so it does not matter which pairs follow which.
  const Keys hybrid_keys = {"partial_rotary_factor", "mrope_section", "mrope_interleaved"};
  base.rope = read_rope(config, base.max_positions, family.attention == Attention::hybrid ? hybrid_keys : Keys{});
  check_attention(config, family, base);
  return base;
}

void check_model_size(const ModelConfig& config, const DenseConfig& base, const FurtherSizes& further) {
  const std::int64_t layers = base.layers + further.layers, input = std::max(base.hidden_size, further.widest_input);
  std::int64_t output = std::max({input, base.intermediate_size, base.heads * base.head_dim, further.widest_output});
  if (const std::optional<ExpertsConfig>& experts = further.experts) {
    if (layers * experts->router.experts > max_experts_in_all) {
      config.refuse("num_hidden_layers", fmt::format("{} layers of {} experts pass the limit of {} experts in all",
                                                     layers, experts->router.experts, max_experts_in_all));
    }
    output = std::max({output, experts->router.experts * experts->expert_width, experts->shared_width});
  }
  if (input * output > max_weights_of_a_kind / layers) {
    config.refuse("num_hidden_layers",
                  fmt::format("{} layers with matrices of up to {} by {} pass the limit of {} weights of one kind",
                              layers, output, input, max_weights_of_a_kind));
  }
}

Keys base_keys_and(std::initializer_list<const char*> more) {
  Keys keys = rope_keys();
  // clang-format off
  keys.insert(keys.end(), {
      "model_type", "architectures", "vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers",
      "num_attention_heads", "num_key_value_heads", "max_position_embeddings", "rms_norm_eps", "initializer_range",
      "tie_word_embeddings", "attention_bias", "mlp_bias", "hidden_act", "attention_dropout", "layer_types",
      "sliding_window", "attention_chunk_size", "is_causal", "per_layer_config", "quantization_config", "auto_map",
      "bos_token_id", "eos_token_id", "pad_token_id", "use_cache", "dtype", "torch_dtype"});
  // clang-format on
  keys.insert(keys.end(), more.begin(), more.end());
  return keys;
}

}  // namespace tessera::detail

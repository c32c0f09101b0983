#include "tessera/io/dense_config.hpp"

#include <algorithm>

#include "io/config_values.hpp"
#include "tessera/io/rope_reader.hpp"
#include "tessera/runtime/suggest.hpp"

namespace tessera {
namespace {

using Names = std::vector<std::string>;
using detail::read_size;

// Far beyond any real model, and small enough that no count of parameters or bytes overflows.
constexpr std::int64_t max_vocabulary = 1 << 24;
constexpr std::int64_t max_width = 1 << 20;
constexpr std::int64_t max_count = 1 << 12;

struct Family {
  std::string_view model_type, architecture;
  std::int64_t vocab_size, intermediate_size, max_positions;  // transformers' defaults.
};

constexpr Family qwen3{"qwen3", "Qwen3ForCausalLM", 151936, 22016, 32768};
constexpr Family llama{"llama", "LlamaForCausalLM", 32000, 11008, 2048};

const Family& family_of(const ModelConfig& config) {
  const std::string type = config.model_type();
  if (type == qwen3.model_type) return qwen3;
  if (type == llama.model_type) return llama;
  config.refuse("model_type", "only qwen3 and llama are implemented" + detail::did_you_mean(type, {"qwen3", "llama"}));
}

bool is_null(const ModelConfig& config, std::string_view key) {
  const Names keys = config.keys();
  return !config.contains(key) && std::ranges::find(keys, key) != keys.end();
}

void check_architecture(const ModelConfig& config, const Family& family) {
  for (const std::string& name : config.get<Names>("architectures", {})) {
    // The first Llama conversions wrote LLaMAForCausalLM.
    if (name != family.architecture && (&family != &llama || name != "LLaMAForCausalLM")) {
      config.refuse("architectures", fmt::format("only {} is implemented for this model_type", family.architecture));
    }
  }
  if (config.contains("auto_map.AutoModelForCausalLM")) {
    config.refuse("auto_map.AutoModelForCausalLM", "a model's own code is not run; remove the key if it is not needed");
  }
  if (config.contains("quantization_config")) {
    config.refuse("quantization_config", "only float32, float16 and bfloat16 checkpoints are read");
  }
  if (!config.keys("per_layer_config").empty()) config.refuse("per_layer_config", "all layers must be alike");
  const auto activation = config.get<std::string>("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") config.refuse("hidden_act", "only silu is implemented");
  if (&family == &qwen3 && config.get<bool>("mlp_bias", false)) config.refuse("mlp_bias", "Qwen3 has no such biases");
}

void check_attention(const ModelConfig& config, const Family& family, const DenseConfig& dense) {
  if (config.get<double>("attention_dropout", 0) != 0) {
    config.refuse("attention_dropout", "dropout is not implemented; set it to 0");
  }
  if (!config.get<bool>("is_causal", true)) config.refuse("is_causal", "only causal attention is implemented");
  if (config.get<bool>("rope_interleaved", false)) config.refuse("rope_interleaved", "this model rotates halves");

  constexpr std::string_view only_full = "only full attention is implemented";
  if (const auto types = config.find<Names>("layer_types")) {
    if (std::ranges::count(*types, "full_attention") != std::ssize(*types)) config.refuse("layer_types", only_full);
    if (std::ssize(*types) != dense.layers) {
      config.refuse("layer_types",
                    fmt::format("it must have an item for each of the {} layers, or be null", dense.layers));
    }
  } else if (&family == &qwen3) {
    if (config.get<bool>("use_sliding_window", false) && !is_null(config, "sliding_window") &&
        config.get<std::int64_t>("max_window_layers", 28) < dense.layers) {
      config.refuse("use_sliding_window", only_full);
    }
  } else {
    // transformers' cache applies these to any model, once a sequence is that long.
    for (const char* key : {"sliding_window", "attention_chunk_size"}) {
      if (config.get<std::int64_t>(key, dense.max_positions) < dense.max_positions) config.refuse(key, only_full);
    }
  }
}

void read_heads(const ModelConfig& config, const Family& family, DenseConfig& dense) {
  dense.heads = read_size(config, "num_attention_heads", 32, max_count);
  // Qwen3 has 32 if the key is absent, but as many as there are query heads if it is null.
  const bool as_heads = &family == &llama || is_null(config, "num_key_value_heads");
  dense.kv_heads = read_size(config, "num_key_value_heads", as_heads ? dense.heads : 32, max_count);
  if (dense.heads % dense.kv_heads != 0) {
    config.refuse("num_attention_heads",
                  fmt::format("it must be a multiple of num_key_value_heads, which is {}", dense.kv_heads));
  }
  if (&family == &llama && dense.hidden_size % dense.heads != 0) {
    config.refuse("hidden_size", fmt::format("it must be a multiple of num_attention_heads, which is {}", dense.heads));
  }
  dense.head_dim = read_size(config, "head_dim", &family == &llama ? dense.hidden_size / dense.heads : 128, max_count);
  if (dense.head_dim % 2 != 0) {
    config.refuse("head_dim", fmt::format("rotary positions need an even width, and a head has {}", dense.head_dim));
  }
}

}  // namespace

DenseConfig DenseConfig::from(const ModelConfig& config) {
  const Family& family = family_of(config);
  check_architecture(config, family);

  DenseConfig dense;
  dense.vocab_size = read_size(config, "vocab_size", family.vocab_size, max_vocabulary);
  dense.hidden_size = read_size(config, "hidden_size", 4096, max_width);
  dense.intermediate_size = read_size(config, "intermediate_size", family.intermediate_size, max_width);
  dense.layers = read_size(config, "num_hidden_layers", 32, max_count);
  dense.max_positions = read_size(config, "max_position_embeddings", family.max_positions, detail::max_context);
  read_heads(config, family, dense);
  dense.norm_epsilon = static_cast<float>(detail::read_in_range<double>(config, "rms_norm_eps", 1e-6, 1e-30, 1));
  dense.initializer_range = static_cast<float>(detail::read_in_range<double>(config, "initializer_range", 0.02, 0, 1));
  dense.qk_norm = &family == &qwen3;
  if (const auto padding = config.find<std::int64_t>("pad_token_id")) {
    if (*padding < -dense.vocab_size || *padding >= dense.vocab_size)
      config.refuse("pad_token_id", "it is outside the vocabulary");
    dense.padding_id =
        *padding < 0 ? *padding + dense.vocab_size : *padding;  // PyTorch counts a negative id from the end.
  }
  dense.tied_head = config.get<bool>("tie_word_embeddings", false);
  dense.attention_bias = config.get<bool>("attention_bias", false);
  dense.mlp_bias = config.get<bool>("mlp_bias", false);
  dense.rope = read_rope(config, dense.max_positions);
  check_attention(config, family, dense);
  return dense;
}

Names DenseConfig::keys() {
  Names keys = rope_keys();
  // clang-format off
  keys.insert(keys.end(), {
      "model_type", "architectures", "vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers",
      "num_attention_heads", "num_key_value_heads", "head_dim", "max_position_embeddings", "rms_norm_eps",
      "initializer_range", "tie_word_embeddings", "attention_bias", "mlp_bias", "hidden_act", "attention_dropout",
      "layer_types", "use_sliding_window", "sliding_window", "max_window_layers", "attention_chunk_size", "is_causal",
      "rope_interleaved", "per_layer_config", "quantization_config", "auto_map", "bos_token_id", "eos_token_id",
      "pad_token_id", "use_cache", "dtype", "torch_dtype"});
  // clang-format on
  return keys;
}

}  // namespace tessera

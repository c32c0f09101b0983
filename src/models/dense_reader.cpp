#include "tessera/models/dense_reader.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "formats/config_spelling.hpp"
#include "formats/config_values.hpp"
#include "formats/fp8_config.hpp"
#include "tessera/models/rope_reader.hpp"

namespace tessera {
namespace {

using Keys = std::vector<std::string>;
using detail::is_null;
using detail::max_count;
using detail::max_width;
using detail::read_size;

constexpr std::string_view only_full_attention = "only full attention is implemented";

void check_attention(const ModelConfig& config, const DenseDialect& dialect, const DenseConfig& base) {
  if (config.get<double>("attention_dropout", 0) != 0) {
    config.refuse("attention_dropout", "dropout is not implemented; set it to 0");
  }
  if (!config.get<bool>("is_causal", true)) config.refuse("is_causal", "only causal attention is implemented");
  if (dialect.rotates_halves && config.get<bool>("rope_interleaved", false)) {
    config.refuse("rope_interleaved", "this model rotates halves");
  }
  if (const auto types = config.find<Keys>("layer_types"); types && std::ssize(*types) != base.layers) {
    config.refuse("layer_types",
                  fmt::format("it must have an item for each of the {} layers, or be null", base.layers));
  }
}

void read_heads(const ModelConfig& config, const DenseDialect& dialect, DenseConfig& base) {
  base.heads = read_size(config, "num_attention_heads", dialect.heads, max_count);
  // A family's own default holds if the key is absent, but not if it is null.
  const std::int64_t kv_heads =
      is_null(config, "num_key_value_heads") ? base.heads : dialect.kv_heads.value_or(base.heads);
  base.kv_heads = read_size(config, "num_key_value_heads", kv_heads, max_count);
  if (base.heads % base.kv_heads != 0) {
    config.refuse("num_attention_heads",
                  fmt::format("it must be a multiple of num_key_value_heads, which is {}", base.kv_heads));
  }
  if (dialect.heads_divide_hidden_size && base.hidden_size % base.heads != 0) {
    config.refuse("hidden_size", fmt::format("it must be a multiple of num_attention_heads, which is {}", base.heads));
  }
  const std::string& key = dialect.head_dim_key;
  base.head_dim = read_size(config, key, dialect.head_dim.value_or(base.hidden_size / base.heads), max_count);
  if (dialect.rotates_whole_heads && base.head_dim % 2 != 0) {
    config.refuse(key, fmt::format("rotary positions need an even width, and a head has {}", base.head_dim));
  }
}

std::optional<std::int64_t> read_padding_id(const ModelConfig& config, const DenseDialect& dialect,
                                            std::int64_t vocab_size) {
  const auto id = config.find<std::int64_t>("pad_token_id");
  if (!id) return is_null(config, "pad_token_id") ? std::nullopt : dialect.padding_id;
  if (*id < -vocab_size || *id >= vocab_size) config.refuse("pad_token_id", "it is outside the vocabulary");
  return *id < 0 ? *id + vocab_size : *id;  // PyTorch counts a negative id from the end.
}

}  // namespace

void require_model_type(const ModelConfig& config, const Keys& types) {
  const std::string type = config.model_type();
  if (std::ranges::find(types, type) != types.end()) return;
  config.refuse("model_type", fmt::format("it must be {}{}{}", types.size() > 1 ? "one of " : "",
                                          fmt::join(types, ", "), detail::suggest_for_typo(type, types)));
}

void check_architecture(const ModelConfig& config, const DenseDialect& dialect) {
  if (dialect.architectures.empty()) throw InputError("a DenseDialect needs at least one of `architectures`");
  const std::string& usual = dialect.architectures.front();
  for (const std::string& name : config.get<Keys>("architectures", {})) {
    if (std::ranges::find(dialect.architectures, name) == dialect.architectures.end())
      config.refuse("architectures", fmt::format("only {} is implemented for this model_type", usual));
  }
  if (const auto code = config.find<std::string>("auto_map.AutoModelForCausalLM")) {
    if (!dialect.may_bring_code || !code->ends_with("." + usual)) {
      config.refuse("auto_map.AutoModelForCausalLM",
                    "a model's own code is not run; remove the key if it is not needed");
    }
  }
  detail::read_fp8_config(config);  // Refuses every other quantization.
  if (!config.keys("per_layer_config").empty()) config.refuse("per_layer_config", "all layers must be alike");
  const auto activation = config.find<std::string>(dialect.activation_key);
  if (activation && std::ranges::count(dialect.activations, *activation) == 0)
    config.refuse(dialect.activation_key, fmt::format("only {} is implemented", dialect.activations.at(0)));
  if (!dialect.may_have_mlp_bias && config.get<bool>("mlp_bias", false)) {
    config.refuse("mlp_bias", "this family's feed-forward blocks have no biases");
  }
}

DenseConfig read_dense_config(const ModelConfig& config, const DenseDialect& dialect) {
  check_architecture(config, dialect);

  DenseConfig base;
  base.vocab_size = read_size(config, "vocab_size", dialect.vocab_size, detail::max_vocabulary);
  base.hidden_size = read_size(config, "hidden_size", dialect.hidden_size, max_width);
  base.intermediate_size = read_size(config, "intermediate_size", dialect.intermediate_size, max_width);
  base.layers = read_size(config, "num_hidden_layers", dialect.layers, max_count);
  base.max_positions = read_size(config, "max_position_embeddings", dialect.max_positions, detail::max_context);
  read_heads(config, dialect, base);
  base.norm_epsilon = static_cast<float>(config.get_in_range<double>("rms_norm_eps", 1e-6, 1e-30, 1));
  base.initializer_range = static_cast<float>(config.get_in_range<double>("initializer_range", 0.02, 0, 1));
  base.qk_norm = dialect.qk_norm;
  base.padding_id = read_padding_id(config, dialect, base.vocab_size);
  base.tied_head = config.get<bool>("tie_word_embeddings", dialect.ties_head);
  base.attention_bias = config.get<bool>("attention_bias", false);
  base.mlp_bias = config.get<bool>("mlp_bias", false);
  base.rope = read_rope(config, base.max_positions, dialect.rope_keys, dialect.rope);
  check_attention(config, dialect, base);
  return base;
}

void require_full_attention(const ModelConfig& config) {
  for (const std::string& type : config.get<Keys>("layer_types", {})) {
    if (type != "full_attention") config.refuse("layer_types", only_full_attention);
  }
}

void require_no_window(const ModelConfig& config, const DenseConfig& base) {
  if (config.contains("layer_types")) return;
  for (const char* key : {"sliding_window", "attention_chunk_size"}) {
    if (config.get<std::int64_t>(key, base.max_positions) < base.max_positions) config.refuse(key, only_full_attention);
  }
}

bool switches_on_window(const ModelConfig& config) {
  return config.get<bool>("use_sliding_window", false) && !is_null(config, "sliding_window");
}

std::optional<std::int64_t> read_sliding_window(const ModelConfig& config) {
  if (is_null(config, "sliding_window")) return std::nullopt;
  return read_size(config, "sliding_window", 4096, detail::max_context);
}

std::vector<std::optional<std::int64_t>> read_windows(const ModelConfig& config, std::int64_t layers,
                                                      std::optional<std::int64_t> window,
                                                      const std::function<bool(std::int64_t layer)>& slides) {
  const auto types = config.find<Keys>("layer_types");
  for (const std::string& type : types.value_or(Keys())) {
    if (type != "full_attention" && type != "sliding_attention") {
      config.refuse("layer_types",
                    fmt::format("only full_attention and sliding_attention are implemented, not {}", type));
    }
    if (type == "sliding_attention" && !window)
      config.refuse("layer_types", "sliding_attention needs a sliding_window that is in use");
  }
  std::vector<std::optional<std::int64_t>> windows(layers);
  for (std::int64_t layer = 0; layer < layers; ++layer) {
    if (types ? types->at(layer) == "sliding_attention" : slides(layer)) windows[layer] = window;
  }
  if (std::ranges::none_of(windows, [](const auto& own) { return own.has_value(); })) windows.clear();
  return windows;
}

void drop_layer_types_for(ModelConfig& config, std::string_view path, const Keys& keys) {
  if (std::ranges::any_of(keys, [&](const std::string& key) { return path == config.text_key(key); }))
    config.erase(config.text_key("layer_types"));
}

void check_model_size(const ModelConfig& config, const DenseConfig& base, const FurtherSizes& further) {
  const std::int64_t layers = base.layers + further.layers, input = std::max(base.hidden_size, further.widest_input);
  std::int64_t output = std::max({input, base.intermediate_size, base.heads * base.head_dim, further.widest_output});
  if (const std::optional<ExpertsConfig>& experts = further.experts) {
    if (layers * experts->router.experts > detail::max_experts_in_all) {
      config.refuse("num_hidden_layers", fmt::format("{} layers of {} experts pass the limit of {} experts in all",
                                                     layers, experts->router.experts, detail::max_experts_in_all));
    }
    output = std::max({output, experts->router.experts * experts->expert_width, experts->shared_width});
  }
  if (input * output > detail::max_weights_of_a_kind / layers) {
    config.refuse("num_hidden_layers",
                  fmt::format("{} layers with matrices of up to {} by {} pass the limit of {} weights of one kind",
                              layers, output, input, detail::max_weights_of_a_kind));
  }
}

Keys dense_keys_and(const Keys& more) {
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

ModelDescription describe_dense(FamilyConfig config, const DenseConfig& base) {
  return {.config = std::move(config),
          .vocab_size = base.vocab_size,
          .layers = base.layers,
          .max_positions = base.max_positions,
          .windows = base.windows};
}

}  // namespace tessera

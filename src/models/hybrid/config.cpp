#include "tessera/models/hybrid/config.hpp"

#include <algorithm>

#include "formats/config_values.hpp"
#include "models/hybrid/types.hpp"
#include "tessera/models/dense_reader.hpp"
#include "tessera/models/experts_reader.hpp"
#include "tessera/models/rope_reader.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::families::hybrid {
namespace {

using Mixer = HybridConfig::Mixer;
using Type = HybridConfig::Type;

std::string without_text_suffix(std::string type) {
  constexpr std::string_view suffix = "_text";
  if (type.ends_with(suffix)) type.resize(type.size() - suffix.size());
  return type;
}

Type read_type(const ModelConfig& config) {
  require_model_type(config, model_types());
  const std::string type = without_text_suffix(config.model_type());
  const ModelConfig text = config.text_settings();
  if (without_text_suffix(text.get<std::string>("model_type", type)) != type) require_model_type(text, {type});
  return type == "qwen3_next" ? Type::qwen3_next : type == "qwen3_5" ? Type::qwen3_5 : Type::qwen3_5_moe;
}

DenseDialect dialect_of(Type type) {
  // For text, the three axes of multimodal positions are equal, so it does not matter which pairs follow which.
  DenseDialect dialect{.architectures = {"Qwen3_5MoeForCausalLM", "Qwen3_5MoeForConditionalGeneration"},
                       .vocab_size = 248320,
                       .hidden_size = 2048,
                       .intermediate_size = 5632,
                       .layers = 40,
                       .heads = 16,
                       .kv_heads = 2,
                       .head_dim = 256,
                       .max_positions = 32768,
                       .qk_norm = true,
                       .rotates_whole_heads = false,
                       .rope_keys = {"partial_rotary_factor", "mrope_section", "mrope_interleaved"}};
  if (type == Type::qwen3_next) {
    dialect.architectures = {"Qwen3NextForCausalLM"};
    dialect.vocab_size = 151936;
    dialect.layers = 48;
  } else if (type == Type::qwen3_5) {
    dialect.architectures = {"Qwen3_5ForCausalLM", "Qwen3_5ForConditionalGeneration"};
    dialect.hidden_size = 4096;
    dialect.intermediate_size = 12288;
    dialect.layers = 32;
    dialect.kv_heads = 4;
  }
  return dialect;
}

std::vector<Mixer> read_mixers(const ModelConfig& config, std::int64_t layers) {
  std::vector<Mixer> mixers;
  const auto types = config.find<std::vector<std::string>>("layer_types");
  if (!types) {
    const std::int64_t interval = detail::read_size(config, "full_attention_interval", 4, detail::max_count);
    for (std::int64_t layer = 1; layer <= layers; ++layer)
      mixers.push_back(layer % interval == 0 ? Mixer::attention : Mixer::delta_net);
    return mixers;
  }
  for (const std::string& type : *types) {
    if (type != "full_attention" && type != "linear_attention")
      config.refuse("layer_types",
                    fmt::format("only full_attention and linear_attention are implemented, not {}", type));
    mixers.push_back(type == "full_attention" ? Mixer::attention : Mixer::delta_net);
  }
  return mixers;
}

DeltaNetConfig read_delta_net(const ModelConfig& config) {
  const auto size = [&](std::string_view key, std::int64_t fallback) {
    return detail::read_size(config, key, fallback, detail::max_count);
  };
  const DeltaNetConfig sizes{.key_heads = size("linear_num_key_heads", 16),
                             .value_heads = size("linear_num_value_heads", 32),
                             .key_dim = size("linear_key_head_dim", 128),
                             .value_dim = size("linear_value_head_dim", 128),
                             .taps = size("linear_conv_kernel_dim", 4)};
  if (sizes.value_heads % sizes.key_heads != 0) {
    config.refuse("linear_num_value_heads",
                  fmt::format("it must be a multiple of linear_num_key_heads, which is {}", sizes.key_heads));
  }
  return sizes;
}

void read_feed_forward(const ModelConfig& config, HybridConfig& result) {
  const bool next = result.type == Type::qwen3_next;
  const bool has_experts = next ? read_expert_count(config, 512, 0) > 0 : result.type == Type::qwen3_5_moe;
  if (has_experts) {
    const RouterConfig router{.experts = next ? 512 : 256, .top_k = next ? 10 : 8};
    result.experts = read_routed_experts(config, {.router = router, .expert_width = 512});
    result.experts.shared_width = detail::read_size(config, "shared_expert_intermediate_size", 512, detail::max_width);
    result.experts.shared_gate = true;
  }
  if (result.type == Type::qwen3_5_moe) {
    // transformers' Qwen3.5 looks at neither norm_topk_prob nor the keys that make layers dense.
    result.experts.router.normalize = true;
  } else {
    result.dense_layers = read_dense_layers(config, result.base.layers, has_experts);
  }
}

/// Reads the keys beside `text_config`.
void read_multimodal_wrapper(const ModelConfig& config, HybridConfig& result) {
  check_architecture(config, dialect_of(result.type));
  result.base.tied_head |= config.get<bool>("tie_word_embeddings", false);
  result.media = {config.get<std::int64_t>("vision_start_token_id", 248053),
                  config.get<std::int64_t>("image_token_id", 248056),
                  config.get<std::int64_t>("video_token_id", 248057)};
}

}  // namespace
}  // namespace tessera::families::hybrid

namespace tessera {

HybridConfig::Mixer HybridConfig::mixer_of(std::int64_t layer) const {
  if (layer >= 0 && layer < std::ssize(mixers)) return mixers[layer];
  throw InputError(fmt::format("a hybrid config with {} mixers has none for layer {}", mixers.size(), layer));
}

HybridConfig HybridConfig::from(const ModelConfig& config) {
  namespace own = families::hybrid;
  HybridConfig result;
  result.type = own::read_type(config);
  result.nested = config.contains(ModelConfig::text_section);

  const ModelConfig text = config.text_settings();
  result.base = read_dense_config(text, own::dialect_of(result.type));
  if (!text.get<bool>("attn_output_gate", true)) text.refuse("attn_output_gate", "this model's attention is gated");
  result.base.zero_centred_norms = true;
  result.rotary_dim = read_rotary_dim(text, result.base.head_dim, 0.25);
  result.mixers = own::read_mixers(text, result.base.layers);
  result.delta_net = own::read_delta_net(text);
  own::read_feed_forward(text, result);
  const DeltaNetConfig& net = result.delta_net;
  const std::int64_t channels = 2 * net.key_heads * net.key_dim + net.value_heads * net.value_dim;
  check_model_size(text, result.base, {.experts = result.experts, .widest_input = net.taps, .widest_output = channels});
  if (result.nested) own::read_multimodal_wrapper(config, result);
  return result;
}

std::vector<std::string> HybridConfig::keys() {
  // clang-format off
  return dense_keys_and({
      "head_dim", "attn_output_gate", "full_attention_interval", "linear_num_key_heads", "linear_num_value_heads",
      "linear_key_head_dim", "linear_value_head_dim", "linear_conv_kernel_dim", "num_experts", "num_local_experts",
      "num_experts_per_tok", "norm_topk_prob", "moe_intermediate_size", "shared_expert_intermediate_size",
      "mlp_only_layers", "decoder_sparse_step", "output_router_logits", "router_aux_loss_coef", "use_sliding_window",
      "mtp_num_hidden_layers", "rope_parameters.mrope_section", "rope_parameters.mrope_interleaved"});
  // clang-format on
}

}  // namespace tessera

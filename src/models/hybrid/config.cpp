#include "tessera/models/hybrid/config.hpp"

#include <algorithm>

#include "formats/config_values.hpp"
#include "models/family.hpp"
#include "models/qwen_experts.hpp"
#include "tessera/models/rope_reader.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera {
namespace {

using Mixer = HybridConfig::Mixer;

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
  const bool next = result.type == HybridConfig::Type::qwen3_next;
  const bool has_experts =
      next ? detail::read_qwen_expert_count(config, 512, 0) > 0 : result.type == HybridConfig::Type::qwen3_5_moe;
  if (has_experts) {
    const RouterConfig router{.experts = next ? 512 : 256, .top_k = next ? 10 : 8};
    result.experts = detail::read_qwen_experts(config, {.router = router, .expert_width = 512});
    result.experts.shared_width = detail::read_size(config, "shared_expert_intermediate_size", 512, detail::max_width);
    result.experts.shared_gate = true;
  }
  if (result.type == HybridConfig::Type::qwen3_5_moe) {
    // transformers' Qwen3.5 looks at neither norm_topk_prob nor the keys that make layers dense.
    result.experts.router.normalize = true;
  } else {
    result.dense_layers = detail::read_qwen_dense_layers(config, result.base.layers, has_experts);
  }
}

// What stands beside `text_config`.
void read_multimodal_wrapper(const ModelConfig& config, const detail::Family& family, HybridConfig& result) {
  detail::check_architecture(config, family);
  result.base.tied_head |= config.get<bool>("tie_word_embeddings", false);
  result.media = {config.get<std::int64_t>("vision_start_token_id", 248053),
                  config.get<std::int64_t>("image_token_id", 248056),
                  config.get<std::int64_t>("video_token_id", 248057)};
}

}  // namespace

Mixer HybridConfig::mixer_of(std::int64_t layer) const {
  if (layer >= 0 && layer < std::ssize(mixers)) return mixers[layer];
  throw InputError(fmt::format("a hybrid config with {} mixers has none for layer {}", mixers.size(), layer));
}

HybridConfig HybridConfig::from(const ModelConfig& config) {
  using detail::families::qwen3_5, detail::families::qwen3_5_moe, detail::families::qwen3_next;
  const detail::Family* family = detail::family_of(config, {&qwen3_next, &qwen3_5, &qwen3_5_moe});
  HybridConfig result;
  result.type = family == &qwen3_next ? Type::qwen3_next : family == &qwen3_5 ? Type::qwen3_5 : Type::qwen3_5_moe;
  result.nested = config.contains(ModelConfig::text_section);

  const ModelConfig text = config.text_settings();
  if (result.nested && text.contains("model_type")) detail::family_of(text, {family});
  result.base = detail::read_base(text, *family);
  if (!text.get<bool>("attn_output_gate", true)) text.refuse("attn_output_gate", "this model's attention is gated");
  result.base.zero_centred_norms = true;
  result.rotary_dim = read_rotary_dim(text, result.base.head_dim, 0.25);
  result.mixers = read_mixers(text, result.base.layers);
  result.delta_net = read_delta_net(text);
  read_feed_forward(text, result);
  const DeltaNetConfig& net = result.delta_net;
  const std::int64_t channels = 2 * net.key_heads * net.key_dim + net.value_heads * net.value_dim;
  detail::check_model_size(text, result.base,
                           {.experts = result.experts, .widest_input = net.taps, .widest_output = channels});
  if (result.nested) read_multimodal_wrapper(config, *family, result);
  return result;
}

std::vector<std::string> HybridConfig::keys() {
  // clang-format off
  return detail::base_keys_and({
      "head_dim", "attn_output_gate", "full_attention_interval", "linear_num_key_heads", "linear_num_value_heads",
      "linear_key_head_dim", "linear_value_head_dim", "linear_conv_kernel_dim", "num_experts", "num_local_experts",
      "num_experts_per_tok", "norm_topk_prob", "moe_intermediate_size", "shared_expert_intermediate_size",
      "mlp_only_layers", "decoder_sparse_step", "output_router_logits", "router_aux_loss_coef", "use_sliding_window",
      "mtp_num_hidden_layers", "rope_parameters.mrope_section", "rope_parameters.mrope_interleaved"});
  // clang-format on
}

}  // namespace tessera

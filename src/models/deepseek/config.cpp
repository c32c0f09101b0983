#include <algorithm>

#include "formats/config_values.hpp"
#include "nn/yarn_gain.hpp"
#include "tessera/models/deepseek/config.hpp"
#include "tessera/models/dense_reader.hpp"

namespace tessera::families::deepseek {
namespace {

using detail::is_null;
using detail::max_count;
using detail::max_width;
using detail::read_size;
using Count = std::int64_t;

// transformers tests these for truth, so a null is false although an absent key is true.
bool read_switch(const ModelConfig& config, std::string_view key) {
  return config.get<bool>(key, !is_null(config, key));
}

// transformers does not read these, but DeepSeek's own code does, so another value means another model.
void require_text(const ModelConfig& config, std::string_view key, const std::string& only) {
  if (config.get<std::string>(key, only) == only) return;
  config.refuse(key, fmt::format("only {} is implemented for {}", only, config.model_type()));
}

Count read_routed_count(const ModelConfig& config, Count fallback) {
  std::string key = "n_routed_experts";
  for (const char* alias : {"num_experts", "num_local_experts"})
    key = detail::spelling_in_use<Count>(config, key, alias);
  return read_size(config, key, fallback, max_count);
}

void read_groups(const ModelConfig& config, std::optional<Count> groups, std::optional<Count> kept,
                 RouterConfig& router) {
  router.groups = config.get_in_range<Count>("n_group", groups, 1, max_count);
  if (router.experts % router.groups != 0) {
    config.refuse("n_group", fmt::format("{} groups do not divide the {} experts", router.groups, router.experts));
  }
  router.kept_groups = config.get_in_range<Count>("topk_group", kept, 1, router.groups);
  const Count candidates = router.experts / router.groups * router.kept_groups;
  if (router.top_k > candidates) {
    config.refuse("num_experts_per_tok", fmt::format("topk_group keeps {} of {} groups, which hold only {} experts",
                                                     router.kept_groups, router.groups, candidates));
  }
}

RouterConfig read_v2_router(const ModelConfig& config) {
  require_text(config, "scoring_func", "softmax");
  RouterConfig router{.normalize = false};  // transformers' V2 does not look at norm_topk_prob.
  router.experts = read_routed_count(config, 64);
  router.top_k = config.get_in_range<Count>("num_experts_per_tok", std::nullopt, 1, router.experts);
  const auto method = config.get<std::string>("topk_method", "greedy");
  if (method == "group_limited_greedy") {
    read_groups(config, std::nullopt, std::nullopt, router);
  } else if (method != "greedy") {
    config.refuse("topk_method", "only greedy and group_limited_greedy are implemented for deepseek_v2");
  }
  return router;
}

RouterConfig read_v3_router(const ModelConfig& config) {
  require_text(config, "scoring_func", "sigmoid");
  require_text(config, "topk_method", "noaux_tc");
  RouterConfig router{.scoring = RouterConfig::Scoring::biased_sigmoid};
  router.normalize = read_switch(config, "norm_topk_prob");
  router.experts = read_routed_count(config, 256);
  router.top_k = read_size(config, "num_experts_per_tok", 8, router.experts);
  read_groups(config, 8, 4, router);
  if (router.groups == router.experts) {
    config.refuse("n_group", fmt::format("a group is scored by its two best experts, and there are only {} in all",
                                         router.experts));
  }
  return router;
}

DenseConfig read_base(const ModelConfig& config, bool v3) {
  // As in transformers, head_dim is the rotated part of a head. The releases are older than their classes there, and so
  // bring their own code.
  const DenseDialect dialect{.architectures = {v3 ? "DeepseekV3ForCausalLM" : "DeepseekV2ForCausalLM"},
                             .vocab_size = v3 ? 129280 : 102400,
                             .hidden_size = v3 ? 7168 : 4096,
                             .intermediate_size = v3 ? 18432 : 11008,
                             .layers = v3 ? 61 : 32,
                             .heads = v3 ? 128 : 32,
                             .head_dim = 64,
                             .max_positions = v3 ? 4096 : 2048,
                             .head_dim_key = "qk_rope_head_dim",
                             .heads_divide_hidden_size = !v3,
                             .rotates_halves = false,
                             .may_bring_code = true};
  const Count heads = read_size(config, "num_attention_heads", dialect.heads, max_count);
  if (read_size(config, "num_key_value_heads", heads, max_count) != heads) {
    config.refuse("num_key_value_heads",
                  fmt::format("under latent attention it must be null or num_attention_heads, which is {}", heads));
  }
  require_full_attention(config);
  const DenseConfig base = read_dense_config(config, dialect);
  require_no_window(config, base);
  return base;
}

ExpertsConfig read_experts(const ModelConfig& config, bool v3) {
  if (config.get<Count>("moe_layer_freq", 1) != 1) {
    config.refuse("moe_layer_freq", "every layer after the dense ones must have experts");
  }
  ExpertsConfig experts{.router = v3 ? read_v3_router(config) : read_v2_router(config)};
  experts.router.scaling =
      static_cast<float>(config.get_in_range<double>("routed_scaling_factor", v3 ? 2.5 : 1, 1e-6, 1e6));
  experts.expert_width = read_size(config, "moe_intermediate_size", v3 ? 2048 : 1407, max_width);
  if (!is_null(config, "n_shared_experts")) {
    const Count most = max_width / experts.expert_width;
    experts.shared_width = experts.expert_width * config.get_in_range<Count>("n_shared_experts", v3 ? 1 : 2, 0, most);
  }
  return experts;
}

void read_latent_attention(const ModelConfig& config, bool v3, DeepSeekConfig& result) {
  if (config.contains("index_topk")) config.refuse("index_topk", "DeepSeek-V3.2's sparse attention is not implemented");
  if (!is_null(config, "q_lora_rank")) result.q_lora_rank = read_size(config, "q_lora_rank", 1536, max_width);
  result.kv_lora_rank = read_size(config, "kv_lora_rank", 512, max_width);
  result.nope_dim = read_size(config, "qk_nope_head_dim", 128, max_count);
  result.rope_dim = result.base.head_dim;
  result.value_dim = read_size(config, "v_head_dim", 128, max_count);
  result.rope_interleaved = read_switch(config, "rope_interleave");
  if (!v3 && !result.rope_interleaved) config.refuse("rope_interleave", "deepseek_v2 always rotates adjacent pairs");
  const double gain = detail::yarn_gain(result.base.rope.factor, result.base.rope.mscale_all_dim);
  result.score_gain = static_cast<float>(gain * gain);
}

}  // namespace
}  // namespace tessera::families::deepseek

namespace tessera {

DeepSeekConfig DeepSeekConfig::from(const ModelConfig& config) {
  namespace own = families::deepseek;
  using own::Count, detail::max_count;
  require_model_type(config, {"deepseek_v2", "deepseek_v3", "kimi_k2"});
  const bool v3 = config.model_type() != "deepseek_v2";  // Kimi-K2 is a DeepSeek-V3 of other sizes.

  DeepSeekConfig result;
  result.base = own::read_base(config, v3);
  result.experts = own::read_experts(config, v3);
  own::read_latent_attention(config, v3, result);
  const Count leading = config.get_in_range<Count>("first_k_dense_replace", v3 ? 3 : 0, 0, max_count);
  result.dense_layers = std::min(leading, result.base.layers);
  const std::string depth = detail::spelling_in_use<Count>(config, "num_nextn_predict_layers", "num_mtp_layers");
  result.prediction_depth = config.get_in_range<Count>(depth, v3 ? 1 : 0, 0, max_count);
  check_model_size(
      config, result.base,
      {.experts = result.experts,
       .layers = result.prediction_depth,
       .widest_input = std::max(result.q_lora_rank.value_or(0), result.kv_lora_rank),
       .widest_output = result.base.heads * (result.nope_dim + std::max(result.rope_dim, result.value_dim))});
  return result;
}

std::vector<std::string> DeepSeekConfig::keys() {
  // clang-format off
  return dense_keys_and({
      "first_k_dense_replace", "moe_layer_freq", "moe_intermediate_size", "n_routed_experts", "num_experts",
      "num_local_experts", "n_shared_experts", "num_experts_per_tok", "scoring_func", "topk_method", "n_group",
      "topk_group", "norm_topk_prob", "routed_scaling_factor", "q_lora_rank", "kv_lora_rank", "qk_nope_head_dim",
      "qk_rope_head_dim", "v_head_dim", "rope_interleave", "num_nextn_predict_layers", "num_mtp_layers", "index_topk",
      "output_router_logits", "aux_loss_alpha", "seq_aux", "ep_size"});
  // clang-format on
}

}  // namespace tessera

#include "models/qwen_experts.hpp"

#include <algorithm>

#include "formats/config_values.hpp"

namespace tessera::detail {

std::int64_t read_qwen_expert_count(const ModelConfig& config, std::int64_t fallback, std::int64_t least) {
  const std::string key = spelling_in_use<std::int64_t>(config, "num_experts", "num_local_experts");
  return read_in_range<std::int64_t>(config, key, fallback, least, max_count);
}

ExpertsConfig read_qwen_experts(const ModelConfig& config, const ExpertsConfig& defaults) {
  ExpertsConfig experts;
  experts.router.experts = read_qwen_expert_count(config, defaults.router.experts, 1);
  experts.router.top_k = read_size(config, "num_experts_per_tok", defaults.router.top_k, experts.router.experts);
  experts.router.normalize = config.get<bool>("norm_topk_prob", defaults.router.normalize);
  experts.expert_width = read_size(config, "moe_intermediate_size", defaults.expert_width, max_width);
  return experts;
}

std::vector<std::int64_t> read_qwen_dense_layers(const ModelConfig& config, std::int64_t layers, bool has_experts) {
  auto listed = config.get<std::vector<std::int64_t>>("mlp_only_layers", {});
  if (std::ranges::any_of(listed, [](std::int64_t layer) { return layer < 0; })) {
    config.refuse("mlp_only_layers", "layers are counted from 0");
  }
  const std::int64_t step = read_size(config, "decoder_sparse_step", 1, max_count);
  std::ranges::sort(listed);
  std::vector<std::int64_t> dense;
  for (std::int64_t layer = 0; layer < layers; ++layer) {
    if (!has_experts || (layer + 1) % step != 0 || std::ranges::binary_search(listed, layer)) dense.push_back(layer);
  }
  return dense;
}

}  // namespace tessera::detail

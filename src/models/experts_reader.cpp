#include "tessera/models/experts_reader.hpp"

#include <algorithm>

#include "formats/config_values.hpp"
#include "tessera/models/dense_reader.hpp"

namespace tessera {

std::int64_t read_expert_count(const ModelConfig& config, std::int64_t fallback, std::int64_t least) {
  const std::string key = detail::spelling_in_use<std::int64_t>(config, "num_experts", "num_local_experts");
  return config.get_in_range<std::int64_t>(key, fallback, least, detail::max_count);
}

ExpertsConfig read_routed_experts(const ModelConfig& config, const ExpertsConfig& defaults) {
  ExpertsConfig experts;
  experts.router.experts = read_expert_count(config, defaults.router.experts, 1);
  experts.router.top_k =
      detail::read_size(config, "num_experts_per_tok", defaults.router.top_k, experts.router.experts);
  experts.router.normalize = config.get<bool>("norm_topk_prob", defaults.router.normalize);
  experts.expert_width = detail::read_size(config, "moe_intermediate_size", defaults.expert_width, detail::max_width);
  return experts;
}

std::vector<std::int64_t> read_dense_layers(const ModelConfig& config, std::int64_t layers, bool has_experts) {
  auto listed = config.get<std::vector<std::int64_t>>("mlp_only_layers", {});
  if (std::ranges::any_of(listed, [](std::int64_t layer) { return layer < 0; })) {
    config.refuse("mlp_only_layers", "layers are counted from 0");
  }
  const std::int64_t step = detail::read_size(config, "decoder_sparse_step", 1, detail::max_count);
  std::ranges::sort(listed);
  std::vector<std::int64_t> dense;
  for (std::int64_t layer = 0; layer < layers; ++layer) {
    if (!has_experts || (layer + 1) % step != 0 || std::ranges::binary_search(listed, layer)) dense.push_back(layer);
  }
  return dense;
}

ModelDescription describe_sparse(FamilyConfig config, const DenseConfig& base, const RouterConfig& router,
                                 const ModelConfig& settings, double default_aux_loss) {
  ModelDescription description = describe_dense(std::move(config), base);
  const bool biased = router.scoring == RouterConfig::Scoring::biased_sigmoid;
  description.balancing_from_scratch = Balancing::from_scratch(biased);
  if (!biased) {
    const double aux_loss = settings.get<double>("router_aux_loss_coef", default_aux_loss);
    description.balancing_from_trained.weight = static_cast<float>(std::max(aux_loss, 0.0));
  }
  return description;
}

}  // namespace tessera

#include <fmt/format.h>

#include "models/shipped.hpp"
#include "tessera/models/deepseek.hpp"
#include "tessera/models/experts_reader.hpp"

namespace tessera::families::deepseek {
namespace {

ModelDescription describe(const ModelConfig& config) {
  const auto own = DeepSeekConfig::from(config);
  const RouterConfig& router = own.experts.router;
  // At perfect balance DeepSeek's aux loss is 1, and tessera's is the number of a token's choices.
  const double aux_loss = config.get<double>("aux_loss_alpha", 0) / static_cast<double>(router.top_k);
  ModelDescription description = describe_sparse(FamilyConfig(own), own.base, router, config, aux_loss);
  // Files number the prediction modules as further layers.
  for (std::int64_t depth = 0; depth < own.prediction_depth; ++depth)
    description.prediction_modules.push_back(fmt::format("model.layers.{}.", own.base.layers + depth));
  description.prediction_marker = fmt::format("model.layers.{}.enorm.weight", own.base.layers);
  return description;
}

WeightTable table(const ModelConfig& config) {
  return {
      .repeated = {{"embed_tokens.weight", "model.embed_tokens.weight"}, {"shared_head.head.weight", "lm_head.weight"}},
      .unquantized = {"eh_proj.weight"},
      .exported_type = config.model_type() == "kimi_k2" ? "deepseek_v3" : ""};
}

}  // namespace

ModelFamily family() {
  return {.name = "deepseek",
          .model_types = {"deepseek_v2", "deepseek_v3", "kimi_k2"},
          .describe = describe,
          .build = model_builder<DeepSeek, DeepSeekConfig>(),
          .keys = DeepSeekConfig::keys(),
          .weight_table = table,
          .presets = presets(),
          .unsupported = {
              {"deepseek_v32", "deepseek3.2",
               "DeepSeek-V3.2 is not implemented: it needs the indexer of its sparse attention"},
              {"kimi_k25", "kimi-k2.5", "Kimi-K2.5 is not implemented: it has a vision encoder and INT4 weights"}}};
}

}  // namespace tessera::families::deepseek

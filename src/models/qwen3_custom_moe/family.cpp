#include "models/shipped.hpp"
#include "tessera/models/experts_reader.hpp"
#include "tessera/models/qwen3_custom_moe.hpp"

namespace tessera::families::qwen3_custom_moe {
namespace {

ModelDescription describe(const ModelConfig& config) {
  const auto own = Qwen3CustomMoeConfig::from(config);
  return describe_sparse(FamilyConfig(own), own.base, own.experts.router, config);
}

}  // namespace

ModelFamily family() {
  return {.name = "qwen3_custom_moe",
          .model_types = {"qwen3_custom_moe"},
          .describe = describe,
          .build = model_builder<Qwen3CustomMoe, Qwen3CustomMoeConfig>(),
          .keys = Qwen3CustomMoeConfig::keys(),
          .presets = presets()};
}

}  // namespace tessera::families::qwen3_custom_moe

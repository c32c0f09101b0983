#include "models/shipped.hpp"
#include "tessera/models/experts_reader.hpp"
#include "tessera/models/qwen3_moe.hpp"

namespace tessera::families::qwen3_moe {
namespace {

ModelDescription describe(const ModelConfig& config) {
  const auto own = Qwen3MoeConfig::from(config);
  return describe_sparse(FamilyConfig(own), own.base, own.experts.router, config);
}

}  // namespace

ModelFamily family() {
  return {.name = "qwen3_moe",
          .model_types = {"qwen3_moe"},
          .describe = describe,
          .build = model_builder<Qwen3Moe, Qwen3MoeConfig>(),
          .keys = Qwen3MoeConfig::keys(),
          .presets = presets()};
}

}  // namespace tessera::families::qwen3_moe

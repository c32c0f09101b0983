#include "tessera/io/any_config.hpp"

#include "io/family.hpp"

namespace tessera {

using namespace detail::families;

AnyConfig read_any_config(const ModelConfig& config) {
  const detail::Family* family =
      detail::family_of(config, {&qwen3, &llama, &qwen3_moe, &qwen3_custom_moe, &deepseek_v2, &deepseek_v3});
  if (family == &qwen3_moe) return Qwen3MoeConfig::from(config);
  if (family == &qwen3_custom_moe) return Qwen3CustomMoeConfig::from(config);
  if (family == &deepseek_v2 || family == &deepseek_v3) return DeepSeekConfig::from(config);
  return DenseConfig::from(config);
}

const DenseConfig& base_of(const AnyConfig& config) {
  const auto base = [](const auto& family) {
    if constexpr (requires { family.base; }) {
      return &family.base;
    } else {
      return &family;
    }
  };
  return *std::visit(base, config);
}

std::vector<std::string> config_keys(const ModelConfig& config) {
  // An unknown type is not refused here, because the key that is about to be set may be model_type.
  const auto type = config.get<std::string>("model_type", "");
  if (type == qwen3_moe.model_type) return Qwen3MoeConfig::keys();
  if (type == qwen3_custom_moe.model_type) return Qwen3CustomMoeConfig::keys();
  if (type == deepseek_v2.model_type || type == deepseek_v3.model_type) return DeepSeekConfig::keys();
  return DenseConfig::keys();
}

}  // namespace tessera

#include <algorithm>
#include <optional>
#include <variant>

#include "tessera/models/create_model.hpp"

namespace tessera {
namespace {

std::optional<RouterConfig> router_of(const AnyConfig& config) {
  return std::visit(
      [](const auto& family) -> std::optional<RouterConfig> {
        if constexpr (requires { family.experts; }) {
          return family.experts.router;
        } else {
          return std::nullopt;
        }
      },
      config);
}

}  // namespace

Balancing Balancing::from_scratch(bool biased) {
  return biased ? Balancing{.bias_rate = 1e-3F} : Balancing{.weight = 1e-2F};
}

Balancing default_balancing(const ModelConfig& config, Start start) {
  const std::optional<RouterConfig> router = router_of(read_any_config(config));
  if (!router) return {};
  const bool biased = router->scoring == RouterConfig::Scoring::biased_sigmoid;
  if (start == Start::from_scratch) return Balancing::from_scratch(biased);
  if (biased) return {};
  const ModelConfig text = config.text_settings();
  // DeepSeek's loss is 1 at perfect balance, where Qwen's and tessera's are the choices of a token.
  const double of_deepseek = text.get<double>("aux_loss_alpha", 0) / static_cast<double>(router->top_k);
  return {.weight = static_cast<float>(std::max(text.get<double>("router_aux_loss_coef", of_deepseek), 0.0))};
}

}  // namespace tessera

#include "tessera/models/create_model.hpp"

namespace tessera {

Balancing Balancing::from_scratch(bool biased) {
  return biased ? Balancing{.bias_rate = 1e-3F} : Balancing{.weight = 1e-2F};
}

Balancing default_balancing(const ModelConfig& config, Start start, const ModelRegistry& registry) {
  const ModelDescription description = registry.describe(config);
  return start == Start::from_scratch ? description.balancing_from_scratch : description.balancing_from_trained;
}

}  // namespace tessera

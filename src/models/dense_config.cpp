#include "tessera/models/dense_config.hpp"

#include "tessera/models/dense_reader.hpp"
#include "tessera/models/registry.hpp"

namespace tessera {

DenseConfig DenseConfig::from(const ModelConfig& config) {
  const ModelDescription description = ModelRegistry().describe(config);
  if (const auto* dense = description.config.find<DenseConfig>()) return *dense;
  config.refuse("model_type", "its family has a config of its own, not a DenseConfig");
}

std::vector<std::string> DenseConfig::keys() {
  return dense_keys_and({"head_dim", "use_sliding_window", "max_window_layers", "rope_interleaved"});
}

}  // namespace tessera

#include "tessera/models/dense_config.hpp"

#include "models/family.hpp"

namespace tessera {

DenseConfig DenseConfig::from(const ModelConfig& config) {
  const DenseConfig base =
      detail::read_base(config, *detail::family_of(config, {&detail::families::qwen3, &detail::families::llama}));
  detail::check_model_size(config, base);
  return base;
}

std::vector<std::string> DenseConfig::keys() {
  return detail::base_keys_and({"head_dim", "use_sliding_window", "max_window_layers", "rope_interleaved"});
}

}  // namespace tessera

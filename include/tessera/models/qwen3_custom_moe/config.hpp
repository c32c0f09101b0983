#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tessera/models/dense_config.hpp"
#include "tessera/nn/experts_config.hpp"

namespace tessera {

/// `qwen3_custom_moe`: attention feeds the experts in a narrower latent space, and only they reach the stream.
struct Qwen3CustomMoeConfig {
  DenseConfig base{};             ///< Its `intermediate_size` is not used.
  ExpertsConfig experts{};        ///< The experts, which every layer has.
  std::int64_t latent_size = 64;  ///< The width of attention's output and of the experts' input.

  /// Reads a `qwen3_custom_moe` config. Throws `InputError` for settings that this struct cannot describe.
  static Qwen3CustomMoeConfig from(const ModelConfig& config);
  /// Every key that the family knows, for `ModelConfig::check_key`.
  static std::vector<std::string> keys();

  friend bool operator==(const Qwen3CustomMoeConfig&, const Qwen3CustomMoeConfig&) = default;
};

}  // namespace tessera

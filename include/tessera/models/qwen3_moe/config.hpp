#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tessera/models/dense_config.hpp"
#include "tessera/nn/experts_config.hpp"

namespace tessera {

/// `qwen3_moe`: Qwen3 with experts in place of some or all of its feed-forward blocks.
struct Qwen3MoeConfig {
  DenseConfig base{};                        ///< Its `intermediate_size` is that of the dense layers.
  ExpertsConfig experts{};                   ///< The experts of the sparse layers.
  std::vector<std::int64_t> dense_layers{};  ///< The layers that keep a dense block, counted from 0.

  /// Reads a `qwen3_moe` config. Throws `InputError` for settings that this struct cannot describe.
  static Qwen3MoeConfig from(const ModelConfig& config);
  /// Every key that the family knows, for `ModelConfig::check_key`.
  static std::vector<std::string> keys();

  friend bool operator==(const Qwen3MoeConfig&, const Qwen3MoeConfig&) = default;
};

}  // namespace tessera

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tessera/models/dense_config.hpp"
#include "tessera/nn/experts_config.hpp"

namespace tessera {

/// `deepseek_v2` and `deepseek_v3`.
struct DeepSeekConfig {
  DenseConfig base{};                         ///< Its `kv_heads`, `head_dim` and `qk_norm` are not used.
  ExpertsConfig experts{};                    ///< The experts of the layers after the dense ones.
  std::int64_t dense_layers = 1;              ///< How many leading layers have a dense block.
  std::optional<std::int64_t> q_lora_rank{};  ///< Without it, queries are projected directly.
  std::int64_t kv_lora_rank = 32;             ///< The width of the latent that keys and values are projected from.
  std::int64_t nope_dim = 32;                 ///< The part of a query or key head that is not rotated.
  std::int64_t rope_dim = 16;                 ///< The part of such a head that is rotated.
  std::int64_t value_dim = 32;                ///< The width of a value head.
  bool rope_interleaved = true;               ///< As `RopeOptions::interleaved`.
  float score_gain = 1;               ///< Multiplies the usual `1 / sqrt(nope_dim + rope_dim)`: YaRN's mscale, squared.
  std::int64_t prediction_depth = 0;  ///< Multi-token prediction modules, which only training may use.

  /// Reads either family's config. Throws `InputError` for settings that this struct cannot describe.
  static DeepSeekConfig from(const ModelConfig& config);
  /// Every key that the families know, for `ModelConfig::check_key`.
  static std::vector<std::string> keys();

  friend bool operator==(const DeepSeekConfig&, const DeepSeekConfig&) = default;
};

}  // namespace tessera

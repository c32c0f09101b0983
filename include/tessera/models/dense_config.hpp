#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tessera/io/model_config.hpp"
#include "tessera/nn/rope_config.hpp"

namespace tessera {

/// A dense decoder such as Qwen3 or Llama, and the base of the other families' configs. The defaults describe a very
/// small Qwen3.
struct DenseConfig {
  std::int64_t vocab_size = 256;             ///< Token ids lie below it.
  std::int64_t hidden_size = 128;            ///< The residual stream's width.
  std::int64_t intermediate_size = 384;      ///< The feed-forward width.
  std::int64_t layers = 4;                   ///< Each has attention and a feed-forward block.
  std::int64_t heads = 4;                    ///< Query heads: a multiple of `kv_heads`.
  std::int64_t kv_heads = 2;                 ///< Key and value heads.
  std::int64_t head_dim = 32;                ///< Even, as all of it is rotated.
  std::int64_t max_positions = 40960;        ///< The context that the model is meant for.
  float norm_epsilon = 1e-6F;                ///< The epsilon of every RMS norm.
  float initializer_range = 0.02F;           ///< The init std of random weights.
  bool qk_norm = true;                       ///< Normalises each query and key head, as Qwen3 does and Llama does not.
  bool tied_head = true;                     ///< The output head is the embedding.
  bool attention_bias = false;               ///< On the query, key, value and output projections.
  bool mlp_bias = false;                     ///< On the gate, up and down projections.
  RopeConfig rope{.base = 1e6};              ///< Rotary positions.
  std::optional<std::int64_t> padding_id{};  ///< Looking it up gives its embedding no gradient.
  bool zero_centred_norms = false;           ///< Norms multiply by 1 plus their weights, as in the hybrid families.
  bool qkv_bias = false;                     ///< On the query, key and value projections alone, as in Qwen2.
  /// The layers' sliding windows, where a layer without one attends to all. A shorter list repeats, and an empty one
  /// means no windows. The models with experts do not read it.
  std::vector<std::optional<std::int64_t>> windows{};

  /// The sliding window of a layer, if it has one.
  std::optional<std::int64_t> window_of(std::int64_t layer) const {
    return windows.empty() ? std::nullopt : windows[layer % std::ssize(windows)];
  }

  /// Reads a shipped dense family's config, with transformers' defaults for absent keys. Throws `InputError` for any
  /// value that asks for maths which this struct cannot describe.
  static DenseConfig from(const ModelConfig& config);
  /// Every key that these families know, for `ModelConfig::check_key`.
  static std::vector<std::string> keys();

  friend bool operator==(const DenseConfig&, const DenseConfig&) = default;
};

}  // namespace tessera

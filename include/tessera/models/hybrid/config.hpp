#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tessera/models/dense_config.hpp"
#include "tessera/nn/delta_net_config.hpp"
#include "tessera/nn/experts_config.hpp"
#include "tessera/text/media_marks.hpp"

namespace tessera {

/// Qwen3-Next and Qwen3.5, in which some layers have a gated delta net and the others gated attention.
struct HybridConfig {
  /// The three types share one model, and differ in their files.
  enum class Type : std::uint8_t {
    qwen3_next,   ///< With experts. Its files interleave the delta net's projections by key head.
    qwen3_5,      ///< Without experts.
    qwen3_5_moe,  ///< Qwen3.5 with experts.
  };
  /// What mixes a layer's positions.
  enum class Mixer : std::uint8_t {
    delta_net,  ///< A `GatedDeltaNet`.
    attention,  ///< A gated `SelfAttention`.
  };

  Type type = Type::qwen3_5_moe;  ///< Which family's files it has.
  bool nested = false;  ///< The language model of a multimodal release, whose settings are under `text_config`.
  DenseConfig base{.zero_centred_norms = true};                    ///< What all families have.
  DeltaNetConfig delta_net{};                                      ///< The sizes of the delta net layers.
  ExpertsConfig experts{.shared_width = 64, .shared_gate = true};  ///< The experts of the sparse layers.
  /// The mixer of each layer.
  std::vector<Mixer> mixers{Mixer::delta_net, Mixer::delta_net, Mixer::delta_net, Mixer::attention};
  std::vector<std::int64_t> dense_layers{};  ///< The layers without experts, counted from 0: in `qwen3_5`, all.
  std::int64_t rotary_dim = 8;               ///< How many leading elements of an attention head are rotated.
  std::optional<MediaMarks> media{};         ///< Set in a multimodal release.

  /// Throws `InputError` if `mixers` has none for this layer.
  Mixer mixer_of(std::int64_t layer) const;

  /// Reads `qwen3_next`, `qwen3_5`, `qwen3_5_moe` or a flat `*_text` config, with transformers' defaults for absent
  /// keys. Throws `InputError` for any value that asks for maths which this struct cannot describe.
  static HybridConfig from(const ModelConfig& config);
  /// Every key that the language model's settings may have, for `ModelConfig::check_key`.
  static std::vector<std::string> keys();

  friend bool operator==(const HybridConfig&, const HybridConfig&) = default;
};

}  // namespace tessera

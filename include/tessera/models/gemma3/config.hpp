#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tessera/models/dense_config.hpp"
#include "tessera/text/media_marks.hpp"

namespace tessera {

/// Gemma 3's text model. The defaults describe a very small one.
struct Gemma3Config {
  /// The sizes and the windows. Its `rope` is that of the layers without a window.
  DenseConfig base{.zero_centred_norms = true, .windows = {64, std::nullopt}};
  RopeConfig local_rope{};            ///< The rotary positions of the layers with a window.
  float score_divisor = 32;           ///< `query_pre_attn_scalar`: scores are divided by its square root.
  std::optional<MediaMarks> media{};  ///< The image tokens of a multimodal release.

  /// Reads a `gemma3_text` config, or the text model of a `gemma3` one, with transformers' defaults for absent keys.
  /// Throws `InputError` for any value that asks for other maths.
  static Gemma3Config from(const ModelConfig& config);
  /// Every key that the text model knows, for `ModelConfig::check_key`.
  static std::vector<std::string> keys();

  friend bool operator==(const Gemma3Config&, const Gemma3Config&) = default;
};

}  // namespace tessera

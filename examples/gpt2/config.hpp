#pragma once

#include <cstdint>
#include <tessera/io/model_config.hpp>

namespace gpt2 {

struct Config {
  std::int64_t vocab_size = 0;
  std::int64_t positions = 0;  ///< Each has a learned embedding, so no row may be longer.
  std::int64_t width = 0;
  std::int64_t mlp_width = 0;
  std::int64_t layers = 0;
  std::int64_t heads = 0;
  float norm_epsilon = 0;
  float init_std = 0;
  float embedding_dropout = 0;
  float residual_dropout = 0;

  /// Has transformers' defaults for absent keys, and refuses any value that asks for other maths. `attn_pdrop` is the
  /// exception: every published config has it, but the fused attention drops no probabilities, so it is ignored.
  static Config from(const tessera::ModelConfig& json);

  friend bool operator==(const Config&, const Config&) = default;
};

}  // namespace gpt2

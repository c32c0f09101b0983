#pragma once

#include <string>
#include <vector>

namespace tessera::families::hybrid {

/// A type that ends in `_text` is the language model of a multimodal release, on its own.
inline std::vector<std::string> model_types() {
  return {"qwen3_next", "qwen3_5", "qwen3_5_moe", "qwen3_5_text", "qwen3_5_moe_text"};
}

}  // namespace tessera::families::hybrid

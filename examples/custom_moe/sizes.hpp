#pragma once
// The model's sizes, which travel with its weights as config.json.

#include <cstdint>
#include <tessera/io/model_config.hpp>

namespace custom_moe {

using namespace tessera;

inline ModelConfig small_config() {
  return ModelConfig::parse(R"({"model_type": "cosine_moe", "width": 64, "blocks": 2, "heads": 4,
                                "experts": 8, "top_k": 2, "hidden": 32, "latent": 16})",
                            "the small config");
}

struct Sizes {
  explicit Sizes(const ModelConfig& config)
      : width(config.get<std::int64_t>("width")),
        blocks(config.get<std::int64_t>("blocks")),
        heads(config.get<std::int64_t>("heads")),
        experts(config.get<std::int64_t>("experts")),
        top_k(config.get<std::int64_t>("top_k")),
        hidden(config.get<std::int64_t>("hidden")),
        latent(config.get<std::int64_t>("latent")) {
    if (heads < 1) config.refuse("heads", "it must be at least 1");
  }

  static constexpr std::int64_t vocabulary = 256;  ///< Tokens are bytes.
  std::int64_t width, blocks, heads, experts, top_k;
  std::int64_t hidden;  ///< The width inside an expert.
  std::int64_t latent;  ///< The width in which the router compares.
};

}  // namespace custom_moe

#pragma once
// What Qwen3-MoE shares with its variants.

#include <string>

#include "tessera/models/qwen3_moe/config.hpp"

namespace tessera::families::qwen3_moe {

inline constexpr ExpertsConfig default_experts{.router = {.experts = 128, .top_k = 8, .normalize = false},
                                               .expert_width = 768};

/// Reads the dense part of a config that may name the class `architecture`.
DenseConfig read_base(const ModelConfig& config, const std::string& architecture);

}  // namespace tessera::families::qwen3_moe

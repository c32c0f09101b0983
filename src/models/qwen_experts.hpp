#pragma once
// The settings of routed experts, as every Qwen family spells them.

#include "tessera/io/model_config.hpp"
#include "tessera/nn/experts_config.hpp"

namespace tessera::detail {

/// The number of routed experts, under either of its keys.
std::int64_t read_qwen_expert_count(const ModelConfig& config, std::int64_t fallback, std::int64_t least);

/// The router and the routed experts' width. `defaults` stands in for absent keys.
ExpertsConfig read_qwen_experts(const ModelConfig& config, const ExpertsConfig& defaults);

/// The layers that keep a dense block. A listed layer beyond the last is passed over, so that a model can be cut short.
std::vector<std::int64_t> read_qwen_dense_layers(const ModelConfig& config, std::int64_t layers, bool has_experts);

}  // namespace tessera::detail

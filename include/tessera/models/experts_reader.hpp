#pragma once
// For the authors of families: reads the usual keys of routed experts.

#include <cstdint>
#include <vector>

#include "tessera/models/dense_config.hpp"
#include "tessera/models/family.hpp"
#include "tessera/nn/experts_config.hpp"

namespace tessera {

/// `num_experts` or `num_local_experts`, which must be at least `least`.
std::int64_t read_expert_count(const ModelConfig& config, std::int64_t fallback, std::int64_t least);

/// The router and the routed experts' width. `defaults` stands in for absent keys.
ExpertsConfig read_routed_experts(const ModelConfig& config, const ExpertsConfig& defaults);

/// The layers that `mlp_only_layers` and `decoder_sparse_step` keep dense. A listed layer beyond the last is ignored,
/// so that a model can be cut short.
std::vector<std::int64_t> read_dense_layers(const ModelConfig& config, std::int64_t layers, bool has_experts);

/// `describe_dense` with the default balancing for `router`. A trained router without a bias gets the aux loss of
/// `router_aux_loss_coef` in `settings`, or else of `default_aux_loss`.
ModelDescription describe_sparse(FamilyConfig config, const DenseConfig& base, const RouterConfig& router,
                                 const ModelConfig& settings, double default_aux_loss = 0);

}  // namespace tessera

#pragma once
// Chooses among meshes.

#include "tessera/plan/plan.hpp"

namespace tessera::detail {

using PlanOfMesh = std::function<Plan(const Mesh&)>;

/// Plans the meshes in parallel, and leaves out those that are refused with a `LayoutError`.
std::vector<Plan> plan_each(const std::vector<Mesh>& meshes, const PlanOfMesh& plan_of, int threads,
                            const std::function<void(std::int64_t)>& on_planned = {});

/// A plan that fits beats one that does not. Of two that fit the faster wins, and of two that do not the smaller.
bool is_better(const Plan& a, const Plan& b, const Hardware& hardware);

/// Sorts the plans, and replaces extrapolated ones with `in_full` of them until the best few are all full.
std::vector<Plan> ranked_and_confirmed(std::vector<Plan> plans, const std::function<Plan(const Plan&)>& in_full,
                                       const Hardware& hardware, const SearchOptions& options);

}  // namespace tessera::detail

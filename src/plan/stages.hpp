#pragma once

#include "tessera/plan/plan.hpp"

namespace tessera::detail {

/// Says which stage stands in for another in a rough plan. It is asked after stage 0 has been planned.
using StandIn = std::function<int(int stage)>;

/// `plan_training`. With `stand_in`, only the stages that it names are run, for one step, and the plan is
/// `extrapolated`.
Plan plan_stages(const Mesh& mesh, const Training& training, const Hardware& hardware, const StandIn& stand_in = {});

}  // namespace tessera::detail

#pragma once

#include "tessera/plan/plan.hpp"

namespace tessera::detail {

/// The plan that lies `repeats` times as far from `shorter` as `longer` does. It has no `tensors`.
///
/// A peak is the largest of many sums that each grow evenly with the layers, so its extrapolation errs on the low side.
Plan extrapolate(const Plan& shorter, const Plan& longer, std::int64_t repeats);

}  // namespace tessera::detail

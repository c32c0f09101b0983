#pragma once
// The kernels that stand for several others, for a device that has only those.

#include "tessera/runtime/device.hpp"

namespace tessera::detail {

bool is_fused(const kernels::Kernel& kernel);

/// Runs the plain kernels that a fused one stands for.
void run_parts(const kernels::Kernel& kernel, Device& device);

}  // namespace tessera::detail

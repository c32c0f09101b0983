#pragma once
// Runs fused kernels as their plain parts, for a device that has no fused ones.

#include "tessera/runtime/device.hpp"

namespace tessera::detail {

bool is_fused(const kernels::Kernel& kernel);

/// Runs the plain kernels that a fused one stands for.
void run_parts(const kernels::Kernel& kernel, Device& device);

}  // namespace tessera::detail

#pragma once
// Runs fused kernels as their plain parts, for a device that lacks them.

#include "tessera/runtime/device.hpp"

namespace tessera::detail {

/// A GPU's `Encode` takes blocks whose sides are 1 or this.
inline constexpr std::int64_t gpu_encode_tile = 128;

/// Whether a GPU quantizes matrices of `shape` with such blocks in one pass, if there are no factors.
bool gpu_encodes(const Dims& shape, ScaleBlock block);

/// Whether this is a fused kernel that the device lacks.
bool runs_in_parts(const kernels::Kernel& kernel, const Device& device);

/// Runs the plain kernels that a fused one stands for.
void run_parts(const kernels::Kernel& kernel, Device& device);

}  // namespace tessera::detail

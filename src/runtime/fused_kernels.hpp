#pragma once
// Runs fused kernels as their plain parts, for a device that lacks them.

#include <type_traits>

#include "tessera/runtime/device.hpp"

namespace tessera::detail {

/// A GPU's `Encode` takes blocks whose sides are 1, this, or the whole matrix's.
inline constexpr std::int64_t gpu_encode_tile = 128;

/// Whether a GPU's `Encode` takes matrices of `shape` with such blocks.
bool gpu_encodes(const Dims& shape, ScaleBlock block);

/// Whether elements of several such tiles share one of these scales.
bool spans_gpu_tiles(const kernels::Matrix& codes);

/// A CPU always runs these as their parts.
template <class Kernel>
inline constexpr bool only_for_gpus =
    std::is_same_v<Kernel, kernels::Proportions> || std::is_same_v<Kernel, kernels::ProportionsGradient> ||
    std::is_same_v<Kernel, kernels::Merged<kernels::SumSquares>> ||
    std::is_same_v<Kernel, kernels::Merged<kernels::AdamW>>;

/// Whether this is a fused kernel that the device lacks.
bool runs_in_parts(const kernels::Kernel& kernel, const Device& device);

/// Runs the plain kernels that a fused one stands for.
void run_parts(const kernels::Kernel& kernel, Device& device);

}  // namespace tessera::detail

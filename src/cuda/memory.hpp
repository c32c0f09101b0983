#pragma once
// Which GPU a device or an address belongs to. It needs none of NVIDIA's headers.

#include <optional>

#include "tessera/runtime/device.hpp"

namespace tessera::detail::cuda {

/// Nothing if `device` is no GPU.
std::optional<int> ordinal_of(Device& device);

/// Nothing for the host's memory. Managed memory counts as that of the GPU `asking`.
std::optional<int> gpu_holding(const void* address, int asking);

}  // namespace tessera::detail::cuda

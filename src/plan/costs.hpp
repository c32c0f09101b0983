#pragma once
// How long the hardware takes for one kernel, and for one transfer.

#include "tessera/plan/hardware.hpp"
#include "tessera/runtime/transport.hpp"

namespace tessera::detail {

/// The longest of its arithmetic, its memory traffic and its launch.
double estimated_seconds(const kernels::Kernel& kernel, double flops, const Hardware& hardware);

/// For a rank that sends `bytes` in it. The links within its node and the network work at the same time.
double estimated_seconds(const Exchange& exchange, std::int64_t bytes, const Hardware& hardware);

}  // namespace tessera::detail

#pragma once
// How long the hardware takes for one kernel, and for one transfer.

#include "tessera/plan/hardware.hpp"
#include "tessera/runtime/transport.hpp"

namespace tessera::detail {

/// The operations that the busiest rank has where this one has `flops`. With the length split, the last queries see the
/// most keys, and every rank waits for them.
double busiest_flops(const kernels::Kernel& kernel, double flops);

/// The longest of its arithmetic, its memory traffic and its launch.
double estimated_seconds(const kernels::Kernel& kernel, double flops, const Hardware& hardware);

/// For a rank that sends `bytes` in it. The links within its node and the network work at the same time.
double estimated_seconds(const Exchange& exchange, std::int64_t bytes, const Hardware& hardware);

}  // namespace tessera::detail

#pragma once
// How long the hardware takes for one kernel.

#include "tessera/runtime/hardware.hpp"

namespace tessera::detail {

/// Two cores with AVX2 for each rank.
Hardware cpu_hardware();

/// The bytes that a kernel reads and writes, without its small operands.
double operand_bytes(const kernels::Kernel& kernel);

/// The FLOPs of the busiest rank, where this one has `flops`. Under context parallelism the last queries see the most
/// keys, and every rank waits for them.
double busiest_flops(const kernels::Kernel& kernel, double flops);

/// A kernel's time by the roofline model: the longest of its arithmetic, its memory traffic and its launch.
double estimated_seconds(const kernels::Kernel& kernel, double flops, const Hardware& hardware);

}  // namespace tessera::detail

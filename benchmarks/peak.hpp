#pragma once

#include <optional>

namespace tessera::bench {

/// Whether a CPU device multiplies bfloat16 on units for it.
bool has_bfloat16_units();

/// The operations per second of multiply-adds on what is in the first-level cache, on so many threads: the best of a
/// few tries. It is of the units that a device would use for `narrow` operands, or for float32. That of AMX is unknown.
std::optional<double> measure_peak_flops(int threads, bool narrow);

}  // namespace tessera::bench

#pragma once

namespace tessera::bench {

/// The float32 operations per second of multiply-adds that touch no memory, on so many threads: the best of a few
/// tries.
double measure_peak_flops(int threads);

}  // namespace tessera::bench

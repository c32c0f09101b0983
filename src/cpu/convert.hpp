#pragma once
// Vectorised conversion of contiguous runs between float32 and every other type, on the calling thread.

#include <cstdint>

#include "tessera/runtime/dtype.hpp"

namespace tessera::detail::cpu {

/// Reads `count` elements of type `dtype` as floats.
void widen(const void* from, DType dtype, float* to, std::int64_t count);

/// Writes `count` floats as elements of type `dtype`, rounding as `kernels::Copy` does.
void narrow(const float* from, void* to, DType dtype, std::int64_t count);

}  // namespace tessera::detail::cpu

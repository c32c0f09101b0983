#pragma once
// Counts of the elements that saturate or underflow when they are quantized. Sums of integers repeat in any order.

#include "cuda/context.hpp"
#include "cuda/kernels/elements.cuh"
#include "runtime/code_math.hpp"

namespace tessera::detail::cuda {

/// Saturated elements in the upper half, and underflowed ones in the lower. `shifted` has any zero points added.
__device__ __forceinline__ Tally range_errors(const Pack& quotients, const Pack& shifted, int count, DType codes) {
  const float bound = saturation_bound(codes), tiny = underflow_bound(codes);
  unsigned saturated = 0, underflowed = 0;
#pragma unroll
  for (int i = 0; i < pack_size; ++i) {
    saturated += i < count && fabsf(shifted[i]) > bound ? 1 : 0;
    underflowed += i < count && quotients[i] != 0 && fabsf(quotients[i]) <= tiny ? 1 : 0;
  }
  return Tally{saturated} << 32 | underflowed;
}

__device__ __forceinline__ Tally saturated_in(Tally errors) { return errors >> 32; }
__device__ __forceinline__ Tally underflowed_in(Tally errors) { return errors & 0xFFFFFFFFU; }

/// Adds to `kernels::Quantize::counts`.
__device__ __forceinline__ void add_counts(float* counts, Tally saturated, Tally underflowed, std::int64_t elements) {
  counts[0] += static_cast<float>(saturated);
  counts[1] += static_cast<float>(underflowed);
  counts[2] += static_cast<float>(elements);
}

}  // namespace tessera::detail::cuda

#pragma once
// The angles by which RoPE turns a token's pairs.

#include <numbers>

#include "cuda/kernels/loops.cuh"

namespace tessera::detail::cuda {

struct Angles {
  Floats frequencies;
  const std::int32_t* positions;
  std::int64_t first_position, length;
  float amplitude, sine_amplitude;

  explicit Angles(const kernels::Rope& kernel)
      : frequencies(kernel.frequencies),
        positions(kernel.positions ? kernel.positions->data<std::int32_t>() : nullptr),
        first_position(kernel.first_position),
        length(kernel.x.shape[1]),
        amplitude(kernel.amplitude),
        sine_amplitude(kernel.inverse ? -kernel.amplitude : kernel.amplitude) {}

  /// The cosines and sines of `count` pairs from `first`.
  __device__ __forceinline__ void find(std::int64_t token, std::int64_t first, int count, Pack& cosines,
                                       Pack& sines) const {
    const std::int64_t position = positions != nullptr ? positions[token] : first_position + token % length;
    const Pack rates = frequencies.load(first, count);
#pragma unroll
    for (int i = 0; i < pack_size; ++i) {
      // `sincosf` reduces large angles in local memory. Half turns in double precision need none.
      double sine = 0, cosine = 0;
      if (i < count) sincospi(static_cast<float>(position) * rates[i] * std::numbers::inv_pi, &sine, &cosine);
      cosines[i] = static_cast<float>(cosine) * amplitude;
      sines[i] = static_cast<float>(sine) * sine_amplitude;
    }
  }
};

}  // namespace tessera::detail::cuda

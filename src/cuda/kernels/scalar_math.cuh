#pragma once
// Functions of single numbers, with the limits that the CPU's have.

#include <cuda_runtime.h>

#include <limits>

#include "runtime/gelu_constants.hpp"
#include "tessera/runtime/kernels.hpp"

namespace tessera::detail::cuda {

inline constexpr float infinity = std::numeric_limits<float>::infinity();

__device__ __forceinline__ bool is_finite(float x) { return fabsf(x) < infinity; }

__device__ __forceinline__ bool is_nan(float x) { return x != x; }  // NOLINT(misc-redundant-expression)

struct Plus {
  template <class T>
  __device__ __forceinline__ T operator()(T a, T b) const {
    return a + b;
  }
};

/// A NaN wins.
struct Larger {
  template <class T>
  __device__ __forceinline__ T operator()(T a, T b) const {
    return a > b || a != a ? a : b;  // NOLINT(misc-redundant-expression)
  }
};

/// A NaN wins.
struct Smaller {
  template <class T>
  __device__ __forceinline__ T operator()(T a, T b) const {
    return a < b || a != a ? a : b;  // NOLINT(misc-redundant-expression)
  }
};

/// `sigmoid(x)` and `1 - sigmoid(x)`, neither by subtraction.
struct Sigmoid {
  float value, complement;

  __device__ __forceinline__ explicit Sigmoid(float x) {
    const float ratio = expf(-fabsf(x)), larger = 1 / (1 + ratio), smaller = ratio * larger;
    value = x < 0 ? smaller : larger;
    complement = x < 0 ? larger : smaller;
  }
  __device__ __forceinline__ float slope() const { return value * complement; }
};

/// `x * weight`, but zero where the weight has vanished, even if x is infinite.
__device__ __forceinline__ float weighted(float x, float weight) { return weight == 0 ? 0 : x * weight; }

__device__ __forceinline__ float silu(float x) { return weighted(x, Sigmoid(x).value); }

__device__ __forceinline__ float silu_slope(float x) {
  const Sigmoid gate(x);
  return gate.value + weighted(x, gate.slope());
}

__device__ __forceinline__ float normal_cdf(float x) { return 0.5F * erfcf(x * (-std::numbers::sqrt2_v<float> / 2)); }

__device__ __forceinline__ float gelu_slope(float x) {
  return normal_cdf(x) + weighted(x, normal_peak * expf(-0.5F * x * x));
}

__device__ __forceinline__ Sigmoid gelu_tanh_gate(float x) { return Sigmoid(x * fmaf(x * x, gelu_cubic, gelu_linear)); }

__device__ __forceinline__ float gelu_tanh_slope(float x) {
  const Sigmoid gate = gelu_tanh_gate(x);
  return gate.value + weighted(x * fmaf(x * x, 3 * gelu_cubic, gelu_linear), gate.slope());
}

}  // namespace tessera::detail::cuda

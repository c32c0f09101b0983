#pragma once
// Takes the place of NVIDIA's header, so that a host compiler accepts the kernels' source as it is. Only what they use
// is here, so anything else fails to compile.

#include <cuda_runtime_api.h>

#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <numbers>
#include <type_traits>
#include <utility>

// NOLINTBEGIN(bugprone-reserved-identifier)
#undef __shared__
#define __shared__ __thread
#undef __grid_constant__
#define __grid_constant__
#undef __launch_bounds__
#define __launch_bounds__(...)

extern __thread uint3 threadIdx, blockIdx, gridDim;

namespace emulator {

cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel, std::function<void()> thread);
std::uint64_t shuffle_xor(unsigned mask, std::uint64_t bits, int distance);

inline float cos_half_turns(float x) { return static_cast<float>(std::cos(x * std::numbers::pi)); }

inline void sincos_half_turns(double x, double* sine, double* cosine) {
  *sine = std::sin(std::remainder(x, 2) * std::numbers::pi);
  *cosine = std::cos(std::remainder(x, 2) * std::numbers::pi);
}

}  // namespace emulator

// Some C libraries have these names, and some do not.
#define cospif emulator::cos_half_turns
#define sincospi emulator::sincos_half_turns

void __syncthreads();
inline void __threadfence() {}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = emulator::shuffle_xor(mask, bits, distance);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
// NOLINTEND(bugprone-reserved-identifier)

// One thread of a GPU runs at a time. Only integers are offered, since atomic sums of floats would not repeat.
template <class T>
  requires std::is_integral_v<T>
T atomicAdd(T* target, std::type_identity_t<T> term) {
  return (*target += term) - term;
}

inline void atomicMax(unsigned* target, unsigned value) { *target = value > *target ? value : *target; }

inline unsigned long long atomicExch(unsigned long long* target, unsigned long long value) {
  return std::exchange(*target, value);
}

inline int atomicCAS(int* target, int expected, int desired) {
  const int before = *target;
  if (before == expected) *target = desired;
  return before;
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...), "a kernel's arguments are copied as bytes");
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "a kernel's arguments have at most 4 KiB");
  return emulator::launch(*config, reinterpret_cast<const void*>(kernel), [=] { kernel(arguments...); });
}

#pragma once
// The instructions that CUDA C++ does not offer. All of them exist from Ampere on. The emulator has its own form of
// this file.

#include <cuda_runtime.h>

#include <cstdint>

namespace tessera::detail::cuda::ptx {

__device__ __forceinline__ std::uint32_t shared_address(const void* data) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(data));
}

/// Starts copying 16 aligned bytes to shared memory, or zeros unless `present`.
__device__ __forceinline__ void start_copy(void* to, const void* from, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
               "l"(__cvta_generic_to_global(from)), "r"(present ? 16 : 0));
}

/// Waits for the copies that this thread has started.
__device__ __forceinline__ void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

/// A warp reads four 8 x 8 matrices of 16-bit elements from shared memory. Lane `8 m + r` names row `r` of matrix `m`,
/// as `row + offset`. Lane `4 r + c` gets columns `2 c` and `2 c + 1` of row `r` of each matrix, or of its transpose.
template <bool Transposed>
__device__ __forceinline__ uint4 load_matrices(const uint4* row, int offset) {
  const std::uint32_t address = shared_address(row) + 16 * offset;
  uint4 x;
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
                 : "r"(address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
                 : "r"(address));
  }
  return x;
}

/// A warp adds `a b^T` to 16 x 8 sums, for 16 x 16 and 8 x 16 bfloat16. Each is made of 8 x 8 matrices that are spread
/// over the lanes as `load_matrices` leaves them: the upper before the lower, and then the left before the right.
__device__ __forceinline__ void multiply_add(float (&sums)[4], const uint4& a, std::uint32_t b_left,
                                             std::uint32_t b_right) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_left), "r"(b_right));
}

/// Two numbers rounded to bfloat16, the first in the low half.
__device__ __forceinline__ std::uint32_t bfloat16_pair(float first, float second) {
  std::uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

}  // namespace tessera::detail::cuda::ptx

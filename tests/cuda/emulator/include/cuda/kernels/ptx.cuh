#pragma once
// Takes the place of src/cuda/kernels/ptx.cuh, which says what these do.

#include <cuda_runtime.h>

#include <cstdint>

namespace emulator {

uint4 load_matrices(const void* row, bool transposed);

}  // namespace emulator

namespace tessera::detail::cuda::ptx {

void start_copy(void* to, const void* from, bool present);
void finish_copies();

template <bool Transposed>
uint4 load_matrices(const uint4* row, int offset) {
  return emulator::load_matrices(row + offset, Transposed);
}

void multiply_add(float (&sums)[4], const uint4& a, std::uint32_t b_left, std::uint32_t b_right);
std::uint32_t bfloat16_pair(float first, float second);

}  // namespace tessera::detail::cuda::ptx

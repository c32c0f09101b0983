// Asynchronous copies and the tensor cores' instructions, as the PTX manual describes them.

#include "cuda/kernels/ptx.cuh"

#include <array>
#include <bit>

#include "machine.hpp"

namespace emulator {
namespace {

/// What a lane gives to an instruction of its whole warp, and gets from it.
struct LaneOperands {
  const void* row;
  std::array<std::uint32_t, 4> a;
  std::array<std::uint32_t, 2> b;
  float* sums;
};

struct PendingCopy {
  void* to;
  const void* from;
};

thread_local std::array<LaneOperands*, 1024> lane_operands;
thread_local std::array<std::vector<PendingCopy>, 1024> pending_copies;

/// Each lane posts its operands. The last to come runs `instruction` on those of all 32.
template <class Instruction>
void as_a_warp(LaneOperands& own, const Instruction& instruction) {
  lane_operands[threadIdx.x] = &own;
  meet_warp([&] { instruction(&lane_operands[std::size_t{threadIdx.x} / 32 * 32]); });
}

void require_chunk(const void* address, bool shared) {
  require_in_kernel(reinterpret_cast<std::uintptr_t>(address) % 16 == 0, "an access of 16 bytes is not aligned");
  require_in_kernel(is_shared_memory(address, 16) == shared, "an instruction's address is in the wrong kind of memory");
}

}  // namespace

uint4 load_matrices(const void* row, bool transposed) {
  require_chunk(row, true);
  LaneOperands own{.row = row};
  as_a_warp(own, [transposed](LaneOperands* const* warp) {
    for (int matrix = 0; matrix < 4; ++matrix) {
      const auto element = [&](int i, int j) -> std::uint32_t {
        return static_cast<const std::uint16_t*>(warp[8 * matrix + (transposed ? j : i)]->row)[transposed ? i : j];
      };
      for (int lane = 0; lane < 32; ++lane)
        warp[lane]->a[matrix] = element(lane / 4, lane % 4 * 2) | element(lane / 4, lane % 4 * 2 + 1) << 16;
    }
  });
  return {own.a[0], own.a[1], own.a[2], own.a[3]};
}

}  // namespace emulator

namespace tessera::detail::cuda::ptx {

// Until its thread waits for a copy, the target holds NaN.
void start_copy(void* to, const void* from, bool present) {
  emulator::require_chunk(to, true);
  emulator::require_chunk(from, false);
  std::memset(to, 0xFF, 16);
  emulator::pending_copies[threadIdx.x].push_back({to, present ? from : nullptr});
}

void finish_copies() {
  constexpr std::array<std::byte, 16> zeros{};
  std::vector<emulator::PendingCopy>& copies = emulator::pending_copies[threadIdx.x];
  for (const auto& [to, from] : copies) std::memcpy(to, from != nullptr ? from : zeros.data(), 16);
  copies.clear();
}

void multiply_add(float (&sums)[4], const uint4& a, std::uint32_t b_left, std::uint32_t b_right) {
  emulator::LaneOperands own{.a = {a.x, a.y, a.z, a.w}, .b = {b_left, b_right}, .sums = sums};
  emulator::as_a_warp(own, [](emulator::LaneOperands* const* warp) {
    float left[16][16], right[8][16];
    const auto unpack = [](std::uint32_t pair, float* to) {
      to[0] = std::bit_cast<float>(pair << 16);
      to[1] = std::bit_cast<float>(pair & 0xFFFF0000);
    };
    for (int lane = 0; lane < 32; ++lane) {
      const int row = lane / 4, column = lane % 4 * 2;
      for (int i = 0; i < 4; ++i) unpack(warp[lane]->a[i], &left[row + i % 2 * 8][column + i / 2 * 8]);
      for (int i = 0; i < 2; ++i) unpack(warp[lane]->b[i], &right[row][column + i * 8]);
    }
    for (int lane = 0; lane < 32; ++lane) {
      for (int i = 0; i < 4; ++i) {
        const float *row = left[lane / 4 + i / 2 * 8], *column = right[lane % 4 * 2 + i % 2];
        double sum = warp[lane]->sums[i];
        for (int k = 0; k < 16; ++k) sum += double{row[k]} * column[k];
        warp[lane]->sums[i] = static_cast<float>(sum);
      }
    }
    ++emulator::counters().warp_products;
  });
}

std::uint32_t bfloat16_pair(float first, float second) {
  std::array<std::uint16_t, 2> halves{};
  emulator::write_element(halves.data(), CUDA_R_16BF, 0, first);
  emulator::write_element(halves.data(), CUDA_R_16BF, 1, second);
  return std::bit_cast<std::uint32_t>(halves);
}

}  // namespace tessera::detail::cuda::ptx

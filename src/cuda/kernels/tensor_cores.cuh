#pragma once
// bfloat16 products of a warp on the tensor cores, from tiles in shared memory to float32 sums in registers.

#include "cuda/kernels/loops.cuh"
#include "cuda/kernels/ptx.cuh"

namespace tessera::detail::cuda {

inline constexpr int warp_rows = 16;

__device__ __forceinline__ int own_lane() { return static_cast<int>(threadIdx.x % warp_size); }
__device__ __forceinline__ int own_warp() { return static_cast<int>(threadIdx.x / warp_size); }

/// `Rows` x `Width` bfloat16 in shared memory. The 16-byte chunks of a row are swizzled, so that the same chunk of
/// eight rows lies in different banks.
template <int Rows, int Width>
struct SharedTile {
  static_assert(Rows % warp_rows == 0 && Width % 64 == 0);
  static constexpr int chunks_in_row = Width / pack_size, chunks = Rows * chunks_in_row;

  uint4* data;

  __device__ __forceinline__ uint4* chunk(int row, int index) const {
    return data + (row * chunks_in_row + (index ^ (row & 7)));
  }

  /// Square (`i`, `j`) of 16 x 16 elements. This lane names `row` of its left or right `side`. The swizzle repeats
  /// every four squares, and saying so keeps the compiler from holding a register for each address.
  template <bool Transposed>
  __device__ __forceinline__ uint4 square(int i, int j, int row, int side) const {
    return ptx::load_matrices<Transposed>(chunk(row, j % 4 * 2 + side), 16 * i * chunks_in_row + j / 4 * 8);
  }

  /// The block starts to copy rows `from` up to `to` of a matrix that has `width` columns. The rest becomes zero.
  /// `matrix + origin` would be the tile's first element.
  __device__ __forceinline__ void start_load(const std::uint16_t* matrix, std::int64_t origin, std::int64_t leading,
                                             int width, int from, int to) const {
#pragma unroll 1
    for (int i = static_cast<int>(threadIdx.x); i < chunks; i += block_size) {
      const int row = i / chunks_in_row, column = i % chunks_in_row * pack_size;
      const bool present = row >= from && row < to && column < width;
      ptx::start_copy(chunk(row, i % chunks_in_row), present ? matrix + (origin + row * leading + column) : matrix,
                      present);
    }
  }
};

/// A warp's 16 x `Columns` float32. Each lane holds parts of two rows, and `which` is 0 for the upper.
template <int Columns>
struct WarpSums {
  float items[Columns / 8][4] = {};

  __device__ __forceinline__ static int row(int which) { return own_lane() / 4 + 8 * which; }

  /// `body(item, which, column)` for each of this lane's items.
  template <class Body>
  __device__ __forceinline__ void for_each(const Body& body) {
    for_each_with(*this, [&](float& item, float&, int which, int column) { body(item, which, column); });
  }

  /// `body(item, other's item, which, column)`.
  template <class Body>
  __device__ __forceinline__ void for_each_with(WarpSums& other, const Body& body) {
#pragma unroll
    for (int n = 0; n < Columns / 8; ++n) {
#pragma unroll
      for (int i = 0; i < 4; ++i) body(items[n][i], other.items[n][i], i / 2, 8 * n + own_lane() % 4 * 2 + i % 2);
    }
  }

  /// Adds `a b^T`, for this warp's 16 rows of `a`.
  template <int Rows, int Depth>
  __device__ __forceinline__ void add_product(const SharedTile<Rows, Depth>& a, const SharedTile<Columns, Depth>& b) {
    const int lane = own_lane();
#pragma unroll
    for (int k = 0; k < Depth / 16; ++k) {
      const uint4 left = a.template square<false>(0, k, own_warp() * warp_rows + lane % 16, lane / 16);
#pragma unroll
      for (int n = 0; n < Columns / 16; ++n) {
        const uint4 right = b.template square<false>(n, k, lane / 16 * 8 + lane % 8, lane / 8 % 2);
        ptx::multiply_add(items[2 * n], left, right.x, right.y);
        ptx::multiply_add(items[2 * n + 1], left, right.z, right.w);
      }
    }
  }

  /// Adds `a b`, with `a` rounded to bfloat16.
  template <int Depth>
  __device__ __forceinline__ void add_product(const WarpSums<Depth>& a, const SharedTile<Depth, Columns>& b) {
    const int lane = own_lane();
#pragma unroll
    for (int k = 0; k < Depth / 16; ++k) {
      const uint4 left{a.pair(2 * k, 0), a.pair(2 * k, 1), a.pair(2 * k + 1, 0), a.pair(2 * k + 1, 1)};
#pragma unroll
      for (int n = 0; n < Columns / 16; ++n) {
        const uint4 right = b.template square<true>(k, n, lane % 16, lane / 16);
        ptx::multiply_add(items[2 * n], left, right.x, right.y);
        ptx::multiply_add(items[2 * n + 1], left, right.z, right.w);
      }
    }
  }

  /// This lane's two items in columns `8 n` to `8 n + 7`, in bfloat16.
  __device__ __forceinline__ std::uint32_t pair(int n, int which) const {
    return ptx::bfloat16_pair(items[n][2 * which], items[n][2 * which + 1]);
  }

  /// Writes this lane's part of one of its rows in bfloat16. `width` is a multiple of 8.
  __device__ __forceinline__ void store_row(int which, std::uint16_t* to, int width) const {
#pragma unroll
    for (int n = 0; n < Columns / 8; ++n) {
      if (8 * n < width) reinterpret_cast<std::uint32_t*>(to)[4 * n + own_lane() % 4] = pair(n, which);
    }
  }
};

/// Combines `value` over the four lanes that share a row of `WarpSums`.
template <class Combine>
__device__ __forceinline__ float over_row(float value, const Combine& combine) {
  value = combine(value, __shfl_xor_sync(0xFFFFFFFF, value, 1));
  return combine(value, __shfl_xor_sync(0xFFFFFFFF, value, 2));
}

}  // namespace tessera::detail::cuda

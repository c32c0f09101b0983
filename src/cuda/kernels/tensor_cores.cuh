#pragma once
// bfloat16 products of a warp on the tensor cores, from tiles in shared memory to float32 sums in registers.

#include "cuda/kernels/loops.cuh"
#include "cuda/kernels/ptx.cuh"

namespace tessera::detail::cuda {

inline constexpr int warp_rows = 16;

__device__ __forceinline__ int own_lane() { return static_cast<int>(threadIdx.x % warp_size); }
__device__ __forceinline__ int own_warp() { return static_cast<int>(threadIdx.x / warp_size); }

/// The positions from `from` up to `to`.
struct alignas(8) Interval {
  int from = 0, to = 0;

  __device__ __forceinline__ bool has(int position) const { return position >= from && position < to; }
  __device__ __forceinline__ bool empty() const { return from >= to; }
  __device__ __forceinline__ Interval within(const Interval& other) const {
    return {std::max(from, other.from), std::min(to, other.to)};
  }
};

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

  __device__ __forceinline__ std::uint16_t& element(int row, int column) const {
    return reinterpret_cast<std::uint16_t*>(chunk(row, column / pack_size))[column % pack_size];
  }
  __device__ __forceinline__ float at(int row, int column) const {
    return __uint_as_float(std::uint32_t{element(row, column)} << 16);
  }
  __device__ __forceinline__ Pack pack(int row, int index) const { return widened(*chunk(row, index)); }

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

/// An operand of `a b^T` whose lines are a tile's rows, or with `Transposed` its columns, from square `first` on.
template <class Tile, bool Transposed>
struct TileOperand {
  Tile tile;
  int first;

  /// The first 16 lines, in square `k` of the depth.
  __device__ __forceinline__ uint4 as_left(int k) const { return load(0, k, !Transposed); }
  __device__ __forceinline__ uint4 as_right(int n, int k) const { return load(n, k, Transposed); }

 private:
  /// `downward` takes the square's four matrices down before across.
  __device__ __forceinline__ uint4 load(int line, int k, bool downward) const {
    const int lane = own_lane(), row = downward ? lane % 16 : lane / 16 * 8 + lane % 8;
    const int side = downward ? lane / 16 : lane / 8 % 2;
    if constexpr (Transposed) return tile.template square<true>(k, first + line, row, side);
    return tile.template square<false>(line, k, warp_rows * first + row, side);
  }
};

template <class Tile>
__device__ __forceinline__ TileOperand<Tile, false> rows_of(const Tile& tile, int first = 0) {
  return {tile, first};
}
template <class Tile>
__device__ __forceinline__ TileOperand<Tile, true> columns_of(const Tile& tile, int first = 0) {
  return {tile, first};
}

/// Each lane holds parts of two rows of a `WarpSums`, and `which` is 0 for the upper.
__device__ __forceinline__ int sums_row(int which) { return own_lane() / 4 + 8 * which; }

/// A warp's 16 x `Columns` float32.
template <int Columns>
struct WarpSums {
  float items[Columns / 8][4] = {};

  /// The first 16 lines of a `TileOperand`.
  template <class Operand>
  __device__ __forceinline__ static WarpSums of(const Operand& operand) {
    WarpSums sums;
#pragma unroll
    for (int k = 0; k < Columns / 16; ++k) {
      const Pack values = widened(operand.as_left(k));
#pragma unroll
      for (int i = 0; i < pack_size; ++i) sums.items[2 * k + i / 4][i % 4] = values[i];
    }
    return sums;
  }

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

  /// Adds `a b^T`. `b` is a `TileOperand`, and `a` is one too, or other sums, which are rounded to bfloat16.
  template <int Depth, class Left, class Right>
  __device__ __forceinline__ void add_product(const Left& a, const Right& b) {
#pragma unroll
    for (int k = 0; k < Depth / 16; ++k) {
      const uint4 left = a.as_left(k);
#pragma unroll
      for (int n = 0; n < Columns / 16; ++n) {
        const uint4 right = b.as_right(n, k);
        ptx::multiply_add(items[2 * n], left, right.x, right.y);
        ptx::multiply_add(items[2 * n + 1], left, right.z, right.w);
      }
    }
  }

  __device__ __forceinline__ uint4 as_left(int k) const {
    return {pair(2 * k, 0), pair(2 * k, 1), pair(2 * k + 1, 0), pair(2 * k + 1, 1)};
  }

  /// Writes each column's sum.
  __device__ __forceinline__ void sum_columns(float* sums) const {
#pragma unroll
    for (int i = 0; i < Columns / 4; ++i) {
      float sum = items[i / 2][i % 2] + items[i / 2][i % 2 + 2];
      for (int distance = 4; distance < warp_size; distance *= 2) sum += __shfl_xor_sync(0xFFFFFFFF, sum, distance);
      if (own_lane() < 4) sums[i / 2 * 8 + own_lane() * 2 + i % 2] = sum;
    }
  }

  /// Writes them to a tile in bfloat16.
  template <class Tile>
  __device__ __forceinline__ void store(const Tile& tile, int top, int left) const {
#pragma unroll
    for (int i = 0; i < Columns / 4; ++i) {
      uint4* chunk = tile.chunk(top + sums_row(i % 2), left / pack_size + i / 2);
      reinterpret_cast<std::uint32_t*>(chunk)[own_lane() % 4] = pair(i / 2, i % 2);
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

/// bfloat16 [batch, positions, heads, width].
struct Heads {
  std::uint16_t* data;
  int positions, heads, width;

  Heads(const View& x)
      : data(x.data<std::uint16_t>()),
        positions(static_cast<int>(x.shape[1])),
        heads(static_cast<int>(x.shape[2])),
        width(static_cast<int>(x.shape[3])) {}

  __device__ __forceinline__ std::int64_t offset(std::int64_t row, int position, int head) const {
    return ((row * positions + position) * heads + head) * width;
  }

  /// Starts to fill `tile` from position `first` on, with zeros outside `wanted`.
  template <class Tile>
  __device__ __forceinline__ void start_load(const Tile& tile, std::int64_t row, int first, int head,
                                             const Interval& wanted) const {
    tile.start_load(data, offset(row, first, head), std::int64_t{heads} * width, width, wanted.from - first,
                    wanted.to - first);
  }

  /// Writes a warp's sums to the positions from `first` on.
  template <int Width>
  __device__ __forceinline__ void store(const WarpSums<Width>& sums, std::int64_t row, int first, int head) const {
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const int position = first + sums_row(which);
      if (position < positions) sums.store_row(which, data + offset(row, position, head), width);
    }
  }
};

}  // namespace tessera::detail::cuda

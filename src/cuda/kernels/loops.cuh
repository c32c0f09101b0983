#pragma once
// The shapes of parallel work. Each starts a kernel on the context's stream that calls a `__device__` lambda.

#include <algorithm>
#include <cstdint>

#include "cuda/kernels.hpp"
#include "cuda/kernels/elements.cuh"
#include "cuda/kernels/scalar_math.cuh"

namespace tessera::detail::cuda {

inline constexpr int warp_size = 32;
inline constexpr int block_size = 256;
/// For each multiprocessor. Left to itself, the assembler spills registers to fit in more.
inline constexpr int fewest_resident_blocks = 2;

extern __shared__ uint4 block_memory[];

/// The block's shared memory, of the size that the launch asked for.
template <class T>
__device__ __forceinline__ T* shared_memory() {
  return reinterpret_cast<T*>(block_memory);
}

/// Blocks loop over their work, so a few waves of them are enough.
template <class... Parameters, class... Arguments>
void start(const Context& context, std::int64_t blocks, std::size_t shared_bytes, void (*kernel)(Parameters...),
           const Arguments&... arguments) {
  if (blocks == 0) return;
  if (shared_bytes > std::size_t{48} << 10) {  // A kernel must ask for more than that.
    check_start(cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel), cudaFuncAttributeMaxDynamicSharedMemorySize,
                                     static_cast<int>(shared_bytes)));
  }
  cudaLaunchConfig_t config{};
  config.gridDim =
      dim3(static_cast<unsigned>(std::min<std::int64_t>(blocks, std::int64_t{64} * context.multiprocessors)));
  config.blockDim = dim3(block_size);
  config.dynamicSmemBytes = shared_bytes;
  config.stream = context.stream;
  check_start(cudaLaunchKernelEx(&config, kernel, arguments...));
}

__device__ __forceinline__ std::int64_t own_thread() { return std::int64_t{blockIdx.x} * block_size + threadIdx.x; }
__device__ __forceinline__ std::int64_t all_threads() { return std::int64_t{gridDim.x} * block_size; }

/// The last `i` below `count` with `start(i) <= index`, where `start` never falls and `start(0)` is 0.
template <class Start>
__device__ __forceinline__ std::int64_t last_at_most(std::int64_t count, std::int64_t index, const Start& start) {
  std::int64_t low = 0, high = count;
  while (high - low > 1) {
    const std::int64_t middle = (low + high) / 2;
    const bool reached = start(middle) <= index;
    low = reached ? middle : low;
    high = reached ? high : middle;
  }
  return low;
}

template <class Body>
__global__ void __launch_bounds__(block_size, fewest_resident_blocks) index_kernel(std::int64_t count, Body body) {
  for (std::int64_t i = own_thread(); i < count; i += all_threads()) body(i);
}

/// A thread for each `body(i)`.
template <class Body>
void for_each_index(const Context& context, std::int64_t count, const Body& body) {
  start(context, ceil_div(count, block_size), 0, index_kernel<Body>, count, body);
}

template <class Body>
__global__ void __launch_bounds__(block_size, fewest_resident_blocks) pack_kernel(std::int64_t size, Body body) {
  for (std::int64_t i = own_thread() * pack_size; i < size; i += all_threads() * pack_size)
    body(i, pack_count(i, size));
}

/// A thread for each pack of a flat array: `body(first, count)`.
template <class Body>
void for_each_pack(const Context& context, std::int64_t size, const Body& body) {
  start(context, ceil_div(ceil_div(size, pack_size), block_size), 0, pack_kernel<Body>, size, body);
}

template <class Body>
__global__ void __launch_bounds__(block_size, fewest_resident_blocks)
    row_pack_kernel(std::int64_t rows, std::int64_t width, Body body) {
  const std::int64_t packs = ceil_div(width, pack_size);
  for (std::int64_t i = own_thread(); i < rows * packs; i += all_threads()) {
    const std::int64_t row = i / packs, column = (i - row * packs) * pack_size;
    body(row, column, pack_count(column, width));
  }
}

/// A thread for each pack of each row: `body(row, column, count)`.
template <class Body>
void for_each_row_pack(const Context& context, std::int64_t rows, std::int64_t width, const Body& body) {
  start(context, ceil_div(rows * ceil_div(width, pack_size), block_size), 0, row_pack_kernel<Body>, rows, width, body);
}

/// Threads that share one item: part of a warp, a warp, or a block.
struct Team {
  int member = 0, size = 1;

  /// Every member must call it, and gets the same result. `combine` must be commutative.
  template <class T, class Combine>
  __device__ __forceinline__ T reduce(T value, const Combine& combine) const {
    const int lanes = size < warp_size ? size : warp_size;
    const unsigned mask = 0xFFFFFFFFU >> (warp_size - lanes) << (threadIdx.x % warp_size & ~(lanes - 1));
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
      value = combine(value, __shfl_xor_sync(mask, value, distance));
    }
    if (size <= warp_size) return value;
    T* of_warps = shared_memory<T>();
    if (member % warp_size == 0) of_warps[member / warp_size] = value;
    __syncthreads();
    value = of_warps[0];
    for (int warp = 1; warp < block_size / warp_size; ++warp) value = combine(value, of_warps[warp]);
    __syncthreads();  // The next reduction writes there again.
    return value;
  }

  /// This member's packs of `width` elements: `body(column, count)`.
  template <class Body>
  __device__ __forceinline__ void for_each_pack(std::int64_t width, const Body& body) const {
    const int step = size * pack_size;
    for (std::int64_t i = std::int64_t{member} * pack_size; i < width; i += step) body(i, pack_count(i, width));
  }

  /// The sum of the packs `term(column, count)`. Their sums are added in double, so the error does not grow.
  template <class Term>
  __device__ __forceinline__ double sum(std::int64_t width, const Term& term) const {
    double total = 0;
    for_each_pack(width, [&](std::int64_t column, int count) {
      const Pack terms = term(column, count);
      total += fold(tabulate([&](int i) { return i < count ? terms[i] : 0.0F; }), Plus());
    });
    return reduce(total, Plus());
  }

  /// Their maximum, which is at least `floor`. A NaN wins.
  template <class Term>
  __device__ __forceinline__ float max(std::int64_t width, float floor, const Term& term) const {
    float largest = floor;
    for_each_pack(width, [&](std::int64_t column, int count) {
      const Pack terms = term(column, count);
      largest = Larger()(largest, fold(tabulate([&](int i) { return i < count ? terms[i] : floor; }), Larger()));
    });
    return reduce(largest, Larger());
  }
};

template <class Body>
__global__ void __launch_bounds__(block_size, fewest_resident_blocks)
    team_kernel(std::int64_t items, int size, Body body) {
  const Team team{static_cast<int>(threadIdx.x) & (size - 1), size};
  for (std::int64_t item = own_thread() / size; item < items; item += all_threads() / size) body(item, team);
}

/// A team for each `body(item, team)`, of a size that suits `width` elements.
template <class Body>
void for_each_team(const Context& context, std::int64_t items, std::int64_t width, const Body& body) {
  int size = 1;
  while (size < warp_size && std::int64_t{size} * pack_size < width) size *= 2;
  if (width >= std::int64_t{block_size} * pack_size) size = block_size;
  start(context, ceil_div(items * size, block_size), block_size / warp_size * sizeof(double), team_kernel<Body>, items,
        size, body);
}

inline constexpr int tile_side = 64;
/// The odd length spreads a column over the banks.
using TileRow = std::uint32_t[tile_side + 1];

template <class Read, class Write>
__global__ void __launch_bounds__(block_size, fewest_resident_blocks)
    transpose_kernel(std::int64_t matrices, std::int64_t rows, std::int64_t columns, Read read, Write write) {
  constexpr int packs_across = tile_side / pack_size, lines_at_once = block_size / packs_across;
  auto* tile = shared_memory<TileRow>();
  const int offset = static_cast<int>(threadIdx.x) % packs_across * pack_size;
  const int first_line = static_cast<int>(threadIdx.x) / packs_across;
  const std::int64_t down = ceil_div(rows, tile_side), across = ceil_div(columns, tile_side);
  for (std::int64_t index = blockIdx.x; index < matrices * down * across; index += gridDim.x) {
    const std::int64_t matrix = index / (down * across);
    const std::int64_t top = index / across % down * tile_side, left = index % across * tile_side;
    for (int line = first_line; line < tile_side && top + line < rows && left + offset < columns;
         line += lines_at_once) {
      const Bits bits = read(matrix, top + line, left + offset, pack_count(left + offset, columns));
#pragma unroll
      for (int i = 0; i < pack_size; ++i) tile[line][offset + i] = bits[i];
    }
    __syncthreads();
    for (int line = first_line; line < tile_side && left + line < columns && top + offset < rows;
         line += lines_at_once) {
      const int count = pack_count(top + offset, rows);
      write(matrix, left + line, top + offset, count,
            tabulate([&](int i) { return i < count ? tile[offset + i][line] : 0U; }));
    }
    __syncthreads();
  }
}

/// Reads packs along rows, `read(matrix, row, column, count)`, and writes packs along columns,
/// `write(matrix, column, row, count, bits)`, so that both sides are coalesced.
template <class Read, class Write>
void transpose(const Context& context, std::int64_t matrices, std::int64_t rows, std::int64_t columns, const Read& read,
               const Write& write) {
  start(context, matrices * ceil_div(rows, tile_side) * ceil_div(columns, tile_side), tile_side * sizeof(TileRow),
        transpose_kernel<Read, Write>, matrices, rows, columns, read, write);
}

}  // namespace tessera::detail::cuda

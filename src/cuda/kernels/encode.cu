// Scales and codes from one read of a tensor. A block takes 128 x 128 elements, and each thread 8 x 8 of those.

#include "cuda/kernels/loops.cuh"
#include "cuda/kernels/ptx.cuh"
#include "cuda/kernels/tallies.cuh"
#include "runtime/fused_kernels.hpp"

namespace tessera::detail::cuda {
namespace {

constexpr int encoded_side = static_cast<int>(gpu_encode_tile), threads_across = encoded_side / pack_size;
static_assert(threads_across * threads_across == block_size);

struct EncodeMemory {
  Tally of_warps[block_size / warp_size];  ///< `Team::reduce` uses the start of shared memory.
  std::uint32_t partial_amax[threads_across][encoded_side], column_amax[encoded_side];
  uint2 turned_codes[encoded_side][threads_across];
  uint4 patches[pack_size][block_size];
};

/// A thread's patch of bfloat16. It stays in shared memory, since registers would spill.
struct NarrowPatch {
  __device__ __forceinline__ static uint4& row(int i) { return shared_memory<EncodeMemory>()->patches[i][threadIdx.x]; }
  __device__ __forceinline__ Pack operator[](int i) const { return widened(row(i)); }
};

/// Where a thread's 8 x 8 elements are.
struct PatchPlace {
  int matrix, tile_row, tile_column;  ///< Which tile the block has.
  int down, across;                   ///< The thread's place in that, in patches.

  __device__ __forceinline__ std::int64_t top() const { return std::int64_t{tile_row} * encoded_side; }
  __device__ __forceinline__ std::int64_t left() const { return std::int64_t{tile_column} * encoded_side; }
  __device__ __forceinline__ std::int64_t row(int i = 0) const { return top() + (down * pack_size + i); }
  __device__ __forceinline__ std::int64_t column(int i = 0) const { return left() + (across * pack_size + i); }
};

/// As integers, magnitudes keep their order, and a NaN is the largest.
__device__ __forceinline__ std::uint32_t magnitude_bits(float value) { return __float_as_uint(value) & 0x7FFFFFFF; }

template <class Item>
__device__ __forceinline__ std::uint32_t largest_of_eight(const Item& item) {
  std::uint32_t largest = 0;
#pragma unroll
  for (int i = 0; i < pack_size; ++i) largest = std::max(largest, item(i));
  return largest;
}

/// Over the threads that share a row of the tile, which are half a warp.
__device__ __forceinline__ std::uint32_t largest_across(std::uint32_t value) {
  for (int distance = 1; distance < threads_across; distance *= 2)
    value = std::max(value, __shfl_xor_sync(0xFFFFFFFF, value, distance));
  return value;
}

struct EncodeTarget {
  std::uint8_t* codes = nullptr;
  std::int64_t matrix_stride = 0, leading = 0;
  ScaleGrid scales;
  float* counts = nullptr;
  DType dtype = DType::e4m3;
  bool transposed = false, per_row = false, per_column = false, power_of_two = false;

  EncodeTarget() = default;
  explicit EncodeTarget(const kernels::Encode::Target& target) {
    require_code_type("encode", target.codes.values.dtype);
    const Scaled out = Scaled::of(target.codes);
    codes = out.values.data<std::uint8_t>();
    transposed = !out.row_major();
    matrix_stride = out.values.strides[0];
    leading = out.values.strides[transposed ? 2 : 1];
    scales = out.scales;
    counts = target.counts ? target.counts->data<float>() : nullptr;
    dtype = out.dtype();
    per_row = target.codes.block.rows == 1;
    per_column = target.codes.block.columns == 1;
    power_of_two = target.power_of_two;
  }

  /// The amax for each of the patch's rows if the scales are per row, and otherwise for each of its columns.
  template <class Patch>
  __device__ __forceinline__ Bits amax(const Patch& x, const PatchPlace& place) const {
    if (per_row) {
      return tabulate(
          [&](int i) { return largest_across(largest_of_eight([&](int j) { return magnitude_bits(x[i][j]); })); });
    }
    EncodeMemory& memory = *shared_memory<EncodeMemory>();
#pragma unroll
    for (int j = 0; j < pack_size; ++j) {
      memory.partial_amax[place.down][j * threads_across + place.across] =
          largest_of_eight([&](int i) { return magnitude_bits(x[i][j]); });
    }
    __syncthreads();
    if (threadIdx.x < encoded_side) {
      std::uint32_t largest = 0;
      for (const auto& partial : memory.partial_amax) largest = std::max(largest, partial[threadIdx.x]);
      memory.column_amax[threadIdx.x] = largest;
    }
    __syncthreads();
    const Bits own = tabulate([&](int j) { return memory.column_amax[j * threads_across + place.across]; });
    if (per_column) return own;
    const std::uint32_t whole = largest_across(largest_of_eight([&](int j) { return own[j]; }));
    return tabulate([=](int) { return whole; });
  }

  __device__ __forceinline__ void store_scales(const Pack& own, const PatchPlace& place, std::int64_t rows,
                                               std::int64_t columns) const {
    if ((!per_row && place.down != 0) || (!per_column && place.across != 0)) return;
    float* first = const_cast<float*>(scales.of_row(place.matrix, place.row())) +
                   scales.columns.index(place.column()) * scales.columns.stride;
    const std::int64_t count = per_row ? rows - place.row() : per_column ? columns - place.column() : 1;
    const std::int64_t step = per_row ? scales.rows.stride : scales.columns.stride;
#pragma unroll
    for (int i = 0; i < pack_size; ++i) {
      if (i < count) first[i * step] = own[i];
    }
  }

  __device__ __forceinline__ void store_line(std::int64_t matrix, std::int64_t line, std::int64_t first,
                                             std::int64_t length, const Bits& bits) const {
    if (first < length)
      store_words(codes + (matrix * matrix_stride + line * leading + first), pack_count(first, length), 1, bits);
  }

  /// Returns this thread's share of the range errors.
  template <class Patch>
  __device__ __forceinline__ Tally encode(const Patch& x, const PatchPlace& place, std::int64_t rows,
                                          std::int64_t columns) const {
    const Pack own = each(amax(x, place),
                          [this](std::uint32_t bits) { return scale_for(__uint_as_float(bits), dtype, power_of_two); });
    store_scales(own, place, rows, columns);
    Tally errors = 0;
    Bits upper{}, lower{};  // Each column's codes.
#pragma unroll
    for (int i = 0; i < pack_size; ++i) {
      const Pack quotients = tabulate([&](int j) { return x[i][j] / (per_row ? own[i] : own[j]); });
      errors += range_errors(quotients, quotients, pack_size, dtype);
      const Bits bits = saturated_fp8(quotients, dtype);
      if (!transposed && place.row(i) < rows) store_line(place.matrix, place.row(i), place.column(), columns, bits);
      Bits& packed = i < 4 ? upper : lower;
      packed = tabulate([&](int j) { return packed[j] | bits[j] << i % 4 * 8; });
    }
    if (!transposed) return errors;

    // Through shared memory, so that neighbouring threads write neighbouring bytes. The swizzle spreads the banks.
    auto& turned = shared_memory<EncodeMemory>()->turned_codes;
#pragma unroll
    for (int j = 0; j < pack_size; ++j)
      turned[place.across * pack_size + j][place.down ^ place.across] = {upper[j], lower[j]};
    __syncthreads();
    for (int line = place.down; line < encoded_side && place.left() + line < columns; line += threads_across) {
      const uint2 all = turned[line][place.across ^ line / pack_size];
      store_line(place.matrix, place.left() + line, place.top() + std::int64_t{place.across} * pack_size, rows,
                 tabulate([=](int i) { return (i < 4 ? all.x : all.y) >> i % 4 * 8 & 0xFF; }));
    }
    __syncthreads();
    return errors;
  }
};

struct EncodeProblem {
  Reals x, up;
  std::int64_t matrices, rows, columns;
  int tiles_down, tiles_across, tiles, targets;
  EncodeTarget first, second;
  Tally* tallies;

  __device__ __forceinline__ std::int64_t offset(const PatchPlace& place, int i) const {
    return (place.matrix * rows + place.row(i)) * columns + place.column();
  }
  __device__ __forceinline__ bool has(const PatchPlace& place, int i) const {
    return place.row(i) < rows && place.column() < columns;
  }

  /// Zeros beyond the matrix's edges.
  __device__ __forceinline__ Eight<Pack> load(const PatchPlace& place) const {
    return tabulate([&](int i) {
      if (!has(place, i)) return Pack{};
      const int count = pack_count(place.column(), columns);
      const Pack values = x.load(offset(place, i), count);
      if (up.wide.data == nullptr) return values;
      const Pack gated = gate(values, up.load(offset(place, i), count));
      return x.narrow ? decode_real(encode_real(gated, DType::bfloat16), DType::bfloat16) : gated;
    });
  }

  /// The same for bfloat16 in whole, aligned packs. All its loads are under way at once.
  __device__ __forceinline__ NarrowPatch load_narrow(const PatchPlace& place) const {
#pragma unroll
    for (int i = 0; i < pack_size; ++i)
      ptx::start_copy(&NarrowPatch::row(i), x.halves() + (has(place, i) ? offset(place, i) : 0), has(place, i));
    const bool gated = up.wide.data != nullptr;
    const Eight<uint4> factors = tabulate([&](int i) {
      return gated && has(place, i) ? *reinterpret_cast<const uint4*>(up.halves() + offset(place, i)) : uint4{};
    });
    ptx::finish_copies();
#pragma unroll
    for (int i = 0; gated && i < pack_size; ++i) {
      const Pack values = gate(NarrowPatch()[i], widened(factors[i]));
      const auto pair = [&](int j) { return ptx::bfloat16_pair(values[j], values[j + 1]); };
      NarrowPatch::row(i) = {pair(0), pair(2), pair(4), pair(6)};
    }
    return {};
  }

  __device__ __forceinline__ static Pack gate(const Pack& values, const Pack& factors) {
    return tabulate([&](int j) { return silu(values[j]) * factors[j]; });
  }
};

/// The last block to finish adds the tallies to the counts, and leaves them zero for the next kernel.
__device__ __forceinline__ void count_range_errors(const EncodeProblem& p, Tally of_first, Tally of_second) {
  const Team block{static_cast<int>(threadIdx.x), block_size};
  of_first = block.reduce(of_first, Plus());
  of_second = block.reduce(of_second, Plus());
  if (block.member != 0) return;
  const auto add = [&](int index, Tally count) {
    if (count != 0) atomicAdd(p.tallies + index, count);
  };
  add(0, saturated_in(of_first));
  add(1, underflowed_in(of_first));
  add(2, saturated_in(of_second));
  add(3, underflowed_in(of_second));
  __threadfence();
  if (atomicAdd(p.tallies + 4, Tally{1}) + 1 != gridDim.x) return;
  __threadfence();
  const auto deliver = [&](int index, float* counts) {
    const Tally saturated = atomicExch(p.tallies + index, Tally{0});
    const Tally underflowed = atomicExch(p.tallies + index + 1, Tally{0});
    if (counts != nullptr) add_counts(counts, saturated, underflowed, p.matrices * p.rows * p.columns);
  };
  deliver(0, p.first.counts);
  deliver(2, p.second.counts);
  p.tallies[4] = 0;
}

template <bool Narrow>
__global__ void __launch_bounds__(block_size, Narrow ? fewest_resident_blocks : 1) encode_kernel(EncodeProblem p) {
  Tally of_first = 0, of_second = 0;
  for (int tile = static_cast<int>(blockIdx.x); tile < p.tiles; tile += static_cast<int>(gridDim.x)) {
    const PatchPlace place{tile / p.tiles_across / p.tiles_down, tile / p.tiles_across % p.tiles_down,
                           tile % p.tiles_across, static_cast<int>(threadIdx.x / threads_across),
                           static_cast<int>(threadIdx.x % threads_across)};
    const auto x = [&] {
      if constexpr (Narrow) {
        return p.load_narrow(place);
      } else {
        return p.load(place);
      }
    }();
    of_first += p.first.encode(x, place, p.rows, p.columns);
    if (p.targets > 1) of_second += p.second.encode(x, place, p.rows, p.columns);
  }
  if (p.first.counts != nullptr || p.second.counts != nullptr) count_range_errors(p, of_first, of_second);
}

}  // namespace

void run(const kernels::Encode& kernel, const Context& context) {
  require_wide("encode", kernel.x);
  const Dims& shape = kernel.x.shape;
  const auto down = static_cast<int>(ceil_div(shape[1], encoded_side)),
             across = static_cast<int>(ceil_div(shape[2], encoded_side));
  const EncodeProblem problem{.x = kernel.x,
                              .up = kernel.up ? Reals(*kernel.up) : Reals(),
                              .matrices = shape[0],
                              .rows = shape[1],
                              .columns = shape[2],
                              .tiles_down = down,
                              .tiles_across = across,
                              .tiles = static_cast<int>(shape[0]) * down * across,
                              .targets = static_cast<int>(kernel.targets.size()),
                              .first = EncodeTarget(kernel.targets[0]),
                              .second = kernel.targets.size() > 1 ? EncodeTarget(kernel.targets[1]) : EncodeTarget(),
                              .tallies = context.tallies};
  const auto is_aligned = [](const Reals& x) { return reinterpret_cast<std::uintptr_t>(x.wide.data) % 16 == 0; };
  const bool narrow = problem.x.narrow && (!kernel.up || problem.up.narrow) && shape[2] % pack_size == 0 &&
                      is_aligned(problem.x) && is_aligned(problem.up);
  start(context, problem.tiles, sizeof(EncodeMemory), narrow ? encode_kernel<true> : encode_kernel<false>, problem);
}

}  // namespace tessera::detail::cuda

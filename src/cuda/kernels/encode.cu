// Scales and codes from one read of a tensor, or two if a scale covers more than a tile. A block takes a tile of 128 x
// 128 elements, and each thread 8 x 8 of those.

#include "cuda/filled_buffer.hpp"
#include "cuda/kernels/faults.cuh"
#include "cuda/kernels/ptx.cuh"
#include "cuda/kernels/tallies.cuh"
#include "runtime/fused_kernels.hpp"

namespace tessera::detail::cuda {
namespace {

constexpr int encoded_side = static_cast<int>(gpu_encode_tile), threads_across = encoded_side / pack_size;
static_assert(threads_across * threads_across == block_size);

/// SwiGLU's gradient is two tensors, and each has up to two targets.
constexpr int most_targets = 4;

struct EncodeMemory {
  Tally of_warps[block_size / warp_size];  ///< `Team::reduce` uses the start of shared memory.
  Tally errors[most_targets][block_size];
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

/// A patch times a factor for each of its rows, or else for each of its columns.
template <class Patch>
struct MultipliedPatch {
  Patch x;
  Pack factors;
  bool by_row;

  __device__ __forceinline__ Pack operator[](int i) const {
    const Pack row = x[i];
    return tabulate([&](int j) { return row[j] * (by_row ? factors[i] : factors[j]); });
  }
};

/// Where the scales of a patch are: `count` of them, which may be more than the patch has.
struct ScalePlaces {
  std::int64_t first, step, count;
};

struct EncodeTarget {
  std::uint8_t* codes = nullptr;
  std::int64_t matrix_stride = 0, leading = 0;
  ScaleGrid scales, factors;
  /// If a scale covers several tiles, a first launch leaves the bits of its amax here, laid out as the scales are.
  std::uint32_t* wide_amax = nullptr;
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
    factors = Scaled::of({target.codes.values, target.factors, target.factor_block}).scales;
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

  template <class Patch>
  __device__ __forceinline__ MultipliedPatch<Patch> multiplied(const Patch& x, const PatchPlace& place,
                                                               std::int64_t rows, std::int64_t columns) const {
    if (factors.rows.varies())
      return {x, tabulate([&](int i) { return place.row(i) < rows ? factors.at(place.matrix, place.row(i), 0) : 1; }),
              true};
    if (place.column() >= columns) return {x, splat(1), false};
    return {x, scales_at(factors, place.matrix, 0, place.column(), pack_count(place.column(), columns)), false};
  }

  __device__ __forceinline__ ScalePlaces scale_places(const PatchPlace& place, std::int64_t rows,
                                                      std::int64_t columns) const {
    return {scales.of_row(place.matrix, place.row()) - scales.data +
                scales.columns.index(place.column()) * scales.columns.stride,
            per_row      ? scales.rows.stride
            : per_column ? scales.columns.stride
                         : 0,
            per_row      ? rows - place.row()
            : per_column ? columns - place.column()
                         : 1};
  }

  /// Of the tile's threads that have the same scales, this is the first.
  __device__ __forceinline__ bool leads(const PatchPlace& place) const {
    return (per_row || place.down == 0) && (per_column || place.across == 0);
  }

  template <class Patch>
  __device__ __forceinline__ void measure(const Patch& x, const PatchPlace& place, std::int64_t rows,
                                          std::int64_t columns) const {
    const Bits own = amax(x, place);
    const ScalePlaces at = scale_places(place, rows, columns);
#pragma unroll
    for (int i = 0; i < pack_size; ++i) {
      if (leads(place) && i < at.count) atomicMax(wide_amax + (at.first + i * at.step), own[i]);
    }
  }

  /// Returns the patch's scales, and stores them unless another tile does.
  template <class Patch>
  __device__ __forceinline__ Pack make_scales(const Patch& x, const PatchPlace& place, std::int64_t rows,
                                              std::int64_t columns) const {
    const ScalePlaces at = scale_places(place, rows, columns);
    const Bits largest = wide_amax == nullptr ? amax(x, place) : tabulate([&](int i) {
      return i < at.count || (!per_row && !per_column) ? wide_amax[at.first + i * at.step] : 0;
    });
    const Pack own =
        each(largest, [this](std::uint32_t bits) { return scale_for(__uint_as_float(bits), dtype, power_of_two); });
    const bool stores = leads(place) && (scales.rows.varies() || place.tile_row == 0) &&
                        (scales.columns.varies() || place.tile_column == 0) &&
                        (scales.matrix_stride != 0 || place.matrix == 0);
#pragma unroll
    for (int i = 0; i < pack_size; ++i) {
      if (stores && i < at.count) const_cast<float*>(scales.data)[at.first + i * at.step] = own[i];
    }
    return own;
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
    const Pack own = make_scales(x, place, rows, columns);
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

/// One tensor to quantize, made from `x`: `silu(x) * up`, or with `grad` too `grad * up * silu'(x)`.
struct EncodeSource {
  Reals up, grad;
  int first_target = 0, end_target = 0;

  __device__ __forceinline__ bool is_gated() const { return up.wide.data != nullptr; }
  __device__ __forceinline__ bool has_grad() const { return grad.wide.data != nullptr; }
  __device__ __forceinline__ Pack gated(const Pack& x, const Pack& ups, const Pack& grads) const {
    if (has_grad()) return tabulate([&](int j) { return grads[j] * ups[j] * silu_slope(x[j]); });
    return tabulate([&](int j) { return silu(x[j]) * ups[j]; });
  }
};

struct EncodeProblem {
  Reals x;
  CheckedIndices index;
  std::int64_t divisor;
  const float *weights, *column_weights;
  std::int64_t matrices, rows, columns;
  int tiles_down, tiles_across, tiles;
  Tally* tallies;
  int source_count = 0;
  EncodeSource sources[2] = {};
  EncodeTarget targets[most_targets] = {};
  std::uint32_t* wide_amax = nullptr;  ///< Of all targets.
  std::int64_t wide_amax_count = 0;
  bool measures = false;  ///< This launch only fills that.

  /// The entry of `weights` for row `i` of a patch, or `nowhere` if that is zeros.
  __device__ __forceinline__ std::int64_t slot(const PatchPlace& place, int i) const {
    return place.row(i) < rows && place.column() < columns ? index[place.matrix * rows + place.row(i)] : nowhere;
  }
  __device__ __forceinline__ std::int64_t offset(const PatchPlace& place, std::int64_t own) const {
    return (divisor == 1 ? own : static_cast<std::uint32_t>(own) / static_cast<std::uint32_t>(divisor)) * columns +
           place.column();
  }

  __device__ __forceinline__ Pack weighted(const Pack& values, const PatchPlace& place, std::int64_t own) const {
    const float weight = weights[own];
    const Pack rest =
        column_weights == nullptr
            ? splat(1)
            : decode_real(load_words(reinterpret_cast<const std::uint32_t*>(column_weights) + place.column(),
                                     pack_count(place.column(), columns), 1),
                          DType::float32);
    return tabulate([&](int j) { return values[j] * weight * rest[j]; });
  }

  /// Zeros beyond the matrix's edges.
  __device__ __forceinline__ Eight<Pack> load(const EncodeSource& source, const PatchPlace& place) const {
    return tabulate([&](int i) {
      const std::int64_t own = slot(place, i);
      if (own == nowhere) return Pack{};
      const int count = pack_count(place.column(), columns);
      const std::int64_t at = offset(place, own);
      const Pack values = x.load(at, count);
      if (weights != nullptr) return x.rounded(weighted(values, place, own));
      if (!source.is_gated()) return values;
      return x.rounded(
          source.gated(values, source.up.load(at, count), source.has_grad() ? source.grad.load(at, count) : Pack{}));
    });
  }

  /// The same for bfloat16 in whole, aligned packs. Many of its loads are under way at once.
  __device__ __forceinline__ NarrowPatch load_narrow(const EncodeSource& source, const PatchPlace& place) const {
    const auto replace = [](int i, const Pack& values) {
      const auto pair = [&](int j) { return ptx::bfloat16_pair(values[j], values[j + 1]); };
      NarrowPatch::row(i) = {pair(0), pair(2), pair(4), pair(6)};
    };
#pragma unroll
    for (int i = 0; i < pack_size; ++i) {
      const std::int64_t own = slot(place, i);
      ptx::start_copy(&NarrowPatch::row(i), x.halves() + (own != nowhere ? offset(place, own) : 0), own != nowhere);
    }
    if (!source.is_gated()) ptx::finish_copies();
    for (int i = 0; weights != nullptr && i < pack_size; ++i) {
      if (const std::int64_t own = slot(place, i); own != nowhere) replace(i, weighted(NarrowPatch()[i], place, own));
    }
    constexpr int at_once = pack_size / 2;  // More would spill.
#pragma unroll 1
    for (int first = 0; source.is_gated() && first < pack_size; first += at_once) {
      uint4 ups[at_once] = {}, grads[at_once] = {};
#pragma unroll
      for (int i = 0; i < at_once; ++i) {
        if (place.row(first + i) >= rows || place.column() >= columns) continue;
        const std::int64_t at = (place.matrix * rows + place.row(first + i)) * columns + place.column();
        ups[i] = *reinterpret_cast<const uint4*>(source.up.halves() + at);
        if (source.has_grad()) grads[i] = *reinterpret_cast<const uint4*>(source.grad.halves() + at);
      }
      ptx::finish_copies();
#pragma unroll
      for (int i = 0; i < at_once; ++i)
        replace(first + i, source.gated(NarrowPatch()[first + i], widened(ups[i]), widened(grads[i])));
    }
    return {};
  }
};

/// The last block to finish adds the tallies to the counts. It leaves those, and `wide_amax`, zero for the next kernel.
__device__ __forceinline__ void finish_encoding(const EncodeProblem& p) {
  const Team block{static_cast<int>(threadIdx.x), block_size};
  const int targets = p.sources[p.source_count - 1].end_target;
  for (int target = 0; target < targets; ++target) {
    const Tally errors = block.reduce(shared_memory<EncodeMemory>()->errors[target][block.member], Plus());
    if (block.member != 0 || errors == 0) continue;
    atomicAdd(p.tallies + target, saturated_in(errors));
    atomicAdd(p.tallies + most_targets + target, underflowed_in(errors));
  }
  __threadfence();
  Tally* finished_blocks = p.tallies + most_targets + most_targets;
  const bool is_last = block.member == 0 && atomicAdd(finished_blocks, Tally{1}) + 1 == gridDim.x;
  if (block.reduce(is_last ? 1 : 0, Plus()) == 0) return;
  __threadfence();
  for (std::int64_t i = block.member; i < p.wide_amax_count; i += block_size) p.wide_amax[i] = 0;
  if (block.member != 0) return;
  for (int target = 0; target < targets; ++target) {
    const Tally saturated = atomicExch(p.tallies + target, Tally{0});
    const Tally underflowed = atomicExch(p.tallies + most_targets + target, Tally{0});
    if (float* counts = p.targets[target].counts)
      add_counts(counts, saturated, underflowed, p.matrices * p.rows * p.columns);
  }
  *finished_blocks = 0;
}

template <bool Narrow>
__global__ void __launch_bounds__(block_size, Narrow ? fewest_resident_blocks : 1)
    encode_kernel(const __grid_constant__ EncodeProblem p) {
  auto& errors = shared_memory<EncodeMemory>()->errors;
  for (auto& of_target : errors) of_target[threadIdx.x] = 0;
  for (int tile = static_cast<int>(blockIdx.x); tile < p.tiles; tile += static_cast<int>(gridDim.x)) {
    const PatchPlace place{tile / p.tiles_across / p.tiles_down, tile / p.tiles_across % p.tiles_down,
                           tile % p.tiles_across, static_cast<int>(threadIdx.x / threads_across),
                           static_cast<int>(threadIdx.x % threads_across)};
    // The second source finds the first's operands in the caches.
    for (int i = 0; i < p.source_count; ++i) {
      const EncodeSource& source = p.sources[i];
      const auto loaded = [&] {
        if constexpr (Narrow) {
          return p.load_narrow(source, place);
        } else {
          return p.load(source, place);
        }
      }();
      for (int index = source.first_target; index < source.end_target; ++index) {
        const EncodeTarget& target = p.targets[index];
        const auto x = target.multiplied(loaded, place, p.rows, p.columns);
        if (!p.measures) {
          errors[index][threadIdx.x] += target.encode(x, place, p.rows, p.columns);
        } else if (target.wide_amax != nullptr) {
          target.measure(x, place, p.rows, p.columns);
        }
      }
    }
  }
  if (!p.measures) finish_encoding(p);
}

void add_sources(const kernels::Encode& kernel, EncodeProblem& problem, const Context& context) {
  const auto reals = [](const std::optional<View>& view) { return view ? Reals(*view) : Reals(); };
  FixedList<const kernels::Encode::Target*, most_targets> targets;
  for (const auto* list : {&kernel.targets, &kernel.up_targets}) {
    for (const kernels::Encode::Target& target : *list) targets.push_back(&target);
  }
  const int split = static_cast<int>(kernel.targets.size()), end = static_cast<int>(targets.size());
  problem.sources[0] = {reals(kernel.up), reals(kernel.grad), 0, split};
  problem.sources[1] = {reals(kernel.grad), {}, split, end};
  problem.source_count = end > split ? 2 : 1;

  const auto wide_count = [](const kernels::Encode::Target* target) {
    return spans_gpu_tiles(target->codes) ? target->codes.scales.value().size() : 0;
  };
  for (const auto* target : targets) problem.wide_amax_count += wide_count(target);
  problem.wide_amax = reinterpret_cast<std::uint32_t*>(context.zeros->at_least(problem.wide_amax_count, context));
  std::uint32_t* next = problem.wide_amax;
  for (int i = 0; i < end; ++i) {
    problem.targets[i] = EncodeTarget(*targets[i]);
    if (wide_count(targets[i]) > 0) problem.targets[i].wide_amax = next;
    next += wide_count(targets[i]);
  }
}

}  // namespace

void run(const kernels::Encode& kernel, const Context& context) {
  require_wide("encode", kernel.x);
  const Dims& shape = kernel.shape();
  const auto down = static_cast<int>(ceil_div(shape[1], encoded_side)),
             across = static_cast<int>(ceil_div(shape[2], encoded_side));
  const kernels::Encode::Rows rows = kernel.rows.value_or(kernels::Encode::Rows());
  const IndexRange slots{IndexUse::gathered_row, nowhere, kernel.x.shape[1] * rows.divisor};
  EncodeProblem problem{.x = kernel.x,
                        .index = CheckedIndices(rows.index, slots, true, context),
                        .divisor = rows.divisor,
                        .weights = rows.weights ? rows.weights->data<float>() : nullptr,
                        .column_weights = rows.column_weights ? rows.column_weights->data<float>() : nullptr,
                        .matrices = shape[0],
                        .rows = shape[1],
                        .columns = shape[2],
                        .tiles_down = down,
                        .tiles_across = across,
                        .tiles = static_cast<int>(shape[0]) * down * across,
                        .tallies = context.tallies};
  add_sources(kernel, problem, context);
  const auto is_narrow = [](const std::optional<View>& x) {
    return !x || (x->dtype == DType::bfloat16 && reinterpret_cast<std::uintptr_t>(x->data()) % 16 == 0);
  };
  const bool narrow =
      shape[2] % pack_size == 0 && is_narrow(kernel.x) && is_narrow(kernel.up) && is_narrow(kernel.grad);
  for (const bool measures : {true, false}) {
    problem.measures = measures;
    if (measures && problem.wide_amax_count == 0) continue;
    start(context, problem.tiles, sizeof(EncodeMemory), narrow ? encode_kernel<true> : encode_kernel<false>, problem);
  }
}

}  // namespace tessera::detail::cuda

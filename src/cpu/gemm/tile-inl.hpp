// The GEMM microkernel: a packed strip of a times a packed panel of b, summed in registers. Compiled once for each
// Highway target.

#if defined(TESSERA_PRODUCT_TILE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TESSERA_PRODUCT_TILE_INL
#undef TESSERA_PRODUCT_TILE_INL
#else
#define TESSERA_PRODUCT_TILE_INL
#endif

#include <utility>

#include "cpu/gemm/codec-inl.hpp"
#include "cpu/gemm/lookahead.hpp"
#include "cpu/gemm/paths.hpp"

HWY_BEFORE_NAMESPACE();
namespace tessera::detail::cpu::gemm::HWY_NAMESPACE {

/// A tile is this many rows by one pair, which leaves registers for a row of the panel and an element of a.
inline constexpr std::int64_t tile_rows = vector_registers == 32 ? 12 : 6;
/// A strip is a run of slabs, each of `tile_rows` rows by this much of k.
inline constexpr std::int64_t slab_depth = floats_per_line;
inline constexpr std::int64_t slab_floats = tile_rows * slab_depth;

/// A slab is stored the same way round as a, so that packing it transposes nothing.
template <bool RowMajor>
struct Slab {
  static constexpr std::int64_t row_step = RowMajor ? slab_depth : 1;
  static constexpr std::int64_t depth_step = RowMajor ? 1 : tile_rows;
};

/// `sum += a * b`. With AVX-512 a multiply-add can fetch `a` itself, which saves an instruction and costs a load. On a
/// core that another thread shares, doing so for a quarter of the rows is fastest.
HWY_INLINE void add_scaled(const float& a, const Pair& b, Pair& sum, [[maybe_unused]] bool fetching) {
#if HWY_TARGET == HWY_AVX3
  if (fetching) {
    asm volatile("vfmadd231ps %2%{1to16%}, %1, %0" : "+v"(sum.low.raw) : "v"(b.low.raw), "m"(a));
    asm volatile("vfmadd231ps %2%{1to16%}, %1, %0" : "+v"(sum.high.raw) : "v"(b.high.raw), "m"(a));
    return;
  }
#endif
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  // Left to itself, g++ reorders these, and then spills sums.
  const Floats factor = hn::Set(f32, a);
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.low.raw) : "v"(b.low.raw), "v"(factor.raw));
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.high.raw) : "v"(b.high.raw), "v"(factor.raw));
#else
  add_product(splat_pair(a), b, sum);
#endif
}

template <bool RowMajor, std::size_t Rows>
HWY_INLINE void add_outer_product(const float* a, const float* panel, std::array<Pair, Rows>& tile) {
  const Pair b = load_pair(panel);
  HWY_UNROLL(12)
  for (std::size_t i = 0; i < Rows; ++i) add_scaled(a[i * Slab<RowMajor>::row_step], b, tile[i], i % 4 == 0);
}

template <bool RowMajor, std::size_t Rows>
HWY_INLINE void add_slab(const float* slab, const float* panel, std::array<Pair, Rows>& tile) {
  constexpr std::int64_t unrolled = lanes == 8 ? 8 : 4, step = Slab<RowMajor>::depth_step;
  // Offsets from the middle fit in a byte, and such instructions are fetched faster.
  constexpr std::int64_t middle = slab_floats / 2;
  const float* a = slab + middle;
  const float* coming = slab + 2 * slab_floats;
  HWY_UNROLL(1)
  for (const float* end = panel + slab_depth * pair_lanes; panel < end;
       a += unrolled * step, panel += unrolled * pair_lanes, coming += unrolled * tile_rows) {
    asm("" : "+r"(a), "+r"(panel));
    HWY_UNROLL(8)
    for (std::int64_t k = 0; k < unrolled; ++k) {
      if (lanes == 16 && k < 3) __builtin_prefetch(coming + k * floats_per_line);
      add_outer_product<RowMajor>(a - middle + k * step, panel + k * pair_lanes, tile);
    }
  }
}

/// Prefetches are spread over the slabs: a burst of them would hold up the loads of the loop itself.
template <bool RowMajor, std::int64_t Rows>
HWY_NOINLINE void multiply_tile(const float* strip, const float* panel, std::int64_t depth, const Sums& sums,
                                Lookahead& lookahead) {
  std::array<Pair, Rows> tile{};
  HWY_UNROLL(12)
  for (std::int64_t i = 0; i < Rows; ++i) tile[i] = splat_pair(0);
  float* out = sums.data;
  const std::int64_t stride = sums.stride;
  const float* unasked = out;
  const float* const end = out + Rows * stride;
  const bool shallow = depth < Rows * slab_depth;
  const auto ask_for_row = [&]() HWY_ATTR {
    for (std::int64_t j = 0; j < pair_lanes; j += floats_per_line) __builtin_prefetch(unasked + j, 0, 2);
    __builtin_prefetch(unasked + pair_lanes - 1, 0, 2);
    unasked += stride;
  };
  Lookahead ahead = lookahead;
  for (; depth >= slab_depth; depth -= slab_depth, strip += slab_floats, panel += slab_depth * pair_lanes) {
    if (unasked < end) {
      ask_for_row();
      if (shallow) ask_for_row();
    }
    ahead.step();
    add_slab<RowMajor>(strip, panel, tile);
  }
  lookahead = ahead;
  HWY_UNROLL(1)
  for (std::int64_t k = 0; k < depth; ++k) {
    add_outer_product<RowMajor>(strip + k * Slab<RowMajor>::depth_step, panel + k * pair_lanes, tile);
  }
  const bool accumulate = sums.accumulate;
  HWY_UNROLL(12)
  for (std::int64_t i = 0; i < Rows; ++i, out += stride) {
    if (accumulate) tile[i] = plus(tile[i], load_pair(out));
    store_pair(tile[i], out);
  }
}

using TileKernel = void (*)(const float* strip, const float* panel, std::int64_t depth, const Sums&, Lookahead&);

template <bool RowMajor, std::int64_t... Index>
constexpr std::array<TileKernel, tile_rows> tile_kernels(std::integer_sequence<std::int64_t, Index...> /*unused*/) {
  return {&multiply_tile<RowMajor, Index + 1>...};
}

inline TileKernel tile_kernel(bool row_major, std::int64_t rows) {
  constexpr auto heights = std::make_integer_sequence<std::int64_t, tile_rows>();
  static constexpr std::array kernels{tile_kernels<false>(heights), tile_kernels<true>(heights)};
  return kernels[row_major ? 1 : 0][rows - 1];
}

}  // namespace tessera::detail::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

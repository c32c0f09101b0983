#pragma once
// GEMM kernels on bfloat16 dot-product instructions, on the calling thread.
//
// The instructions take pairs: two bfloat16 values that are neighbours along k, in one 32-bit lane. Every fp8 code is
// exactly a bfloat16 value, so codes are widened without their scales, which then multiply partial sums.

#include <array>
#include <cstdint>
#include <span>

#include "cpu/gemm/lookahead.hpp"
#include "cpu/gemm/operand.hpp"

namespace tessera::detail::cpu {

/// Two bfloat16 values. It is stored in a thread's scratch floats.
using Bfloat16Pair = float;

inline constexpr std::int64_t pairs_per_vector = 16;
/// The sums that stay in registers: a strip of a by a panel of b.
inline constexpr std::int64_t strip_rows = 6, panel_columns = 4 * pairs_per_vector;

/// The room that so much of k takes in a packed line, in whole vectors.
constexpr std::int64_t padded_pairs(std::int64_t depth) { return round_up(ceil_div(depth, 2), pairs_per_vector); }

/// Packed lines: rows of a, or columns of b.
struct PackedPairs {
  Bfloat16Pair* data;
  std::int64_t stride;
};

/// A run of k over which no scale changes.
struct PairRun {
  std::int64_t first, count;  ///< In pairs.
  const float* row_scales = &gemm::Scales::one;
  std::int64_t row_scale_stride = 0;
  const float* column_scales = nullptr;  ///< If there are any, one for each of `panel_columns` columns.
};

/// `out = before + the sum over the runs of their scaled a b`, for one panel.
struct PairProduct {
  std::int64_t rows, columns;  ///< At most `panel_columns` columns.
  PackedPairs a;               ///< From `pack_rows`.
  PackedPairs b;               ///< From `pack_panel`.
  std::span<const PairRun> runs;
  const float* before;  ///< Null for zeros. It may be `out`.
  std::int64_t before_stride;
  std::byte* out;
  std::int64_t out_row_bytes;
  DType out_type = DType::float32;  ///< Or bfloat16.
  bool stream = false;              ///< The stores bypass the caches. They must be whole cache lines of float32.
};

/// What to prefetch during a GEMM.
using Lookaheads = std::array<gemm::Lookahead, 2>;
/// How often a GEMM calls `step` on its lookaheads.
constexpr std::int64_t lookahead_steps(std::int64_t rows, std::int64_t pairs) {
  return ceil_div(rows, strip_rows) * (pairs / pairs_per_vector);
}

struct PairKernels {
  /// Both pack a region of `x`, which is [lines, k], stored either way round, and float32, bfloat16, e4m3 or e5m2.
  /// They leave out its scales, and round float32. An odd k gets a zero. Lines and pairs may be padded to whole
  /// vectors.
  ///
  /// Writes `to[line, pair]`.
  void (*pack_rows)(const gemm::Operand& x, gemm::Region part, PackedPairs to);
  /// Writes `to[pair, line]`.
  void (*pack_panel)(const gemm::Operand& x, gemm::Region part, PackedPairs to);

  /// With null `lookaheads`, the operands are assumed to be in the caches.
  void (*multiply)(const PairProduct& product, Lookaheads* lookaheads);
  /// Like `multiply` for one run whose sums were made elsewhere. `product.a` holds them as floats.
  void (*add_scaled_sums)(const PairProduct& product);
};

/// Null unless the processor has AVX-512 BF16 and VBMI.
const PairKernels* avx512_pair_kernels();

}  // namespace tessera::detail::cpu

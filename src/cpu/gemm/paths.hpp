#pragma once
// The ways in which `multiply_block` computes sums of products in float32 or in integers.

#include <cstdint>

#include "cpu/gemm/operand.hpp"
#include "cpu/gemm/pack.hpp"
#include "cpu/parallel.hpp"

namespace tessera::detail::cpu::gemm {

/// Where the float32 results for a region go.
struct Sums {
  float* data;  ///< The region's first element.
  std::int64_t stride;
  bool accumulate;  ///< Whether to add to what is there.

  Sums from_column(std::int64_t column) const { return {data + column, stride, accumulate}; }
};

/// A region of `a b`, summed over a range of k.
struct Work {
  Operand a, b;
  Region region;
  Range depth;
  Sums sums;
};

class Crew;

/// The thread that does some work.
struct Worker {
  float* workspace;
  const Bfloat16Units& units;
  Crew* crew = nullptr;  ///< If set, parts of the work may be handed to it, and may end after the call returns.
};

/// Work is split among threads at multiples of this many columns: whole panels, and whole cache lines of any type.
inline constexpr std::int64_t column_step = 64;
/// Rows are packed in strips whose height divides this.
inline constexpr std::int64_t strip_row_step = 12;
/// How much of k is packed at a time.
inline constexpr std::int64_t packed_depth = max_pack_width;
/// The padding keeps the rows of a tile out of each other's cache sets.
inline constexpr std::int64_t packed_row_stride = packed_depth + floats_per_line;

/// The most rows that `multiply_packed` takes: as many as stay in this processor's second-level cache when packed.
std::int64_t max_packed_rows();

/// Packs both operands and multiplies them in register tiles, over a range of k that is not empty. The workspace
/// has `packed_floats`.
void multiply_packed(const Work& work, const Worker& worker);

constexpr std::int64_t packed_floats(std::int64_t rows) { return round_up(rows, strip_row_step) * packed_row_stride; }

/// How much of k `multiply_rows_in_lanes` packs at a time.
inline constexpr std::int64_t depth_in_lanes = 2048;

/// Transposes a instead of b, where that is faster. Returns how much of k it has summed over, which may be none and
/// leaves out a ragged end. The workspace has `depth_in_lanes` cache lines.
std::int64_t multiply_rows_in_lanes(const Work& work, float* workspace);

/// The part of a region of `b` that `add_few_rows` should take. It leaves out a ragged edge along b's unit stride,
/// and is empty if packing is faster for so many rows or such scales.
Region few_rows_part(std::int64_t rows, const Operand& b, Region wanted);

/// Widens `b` in registers, and always adds to the sums.
void add_few_rows(const Operand& a, const Operand& b, Region region, Range depth, Sums sums);

/// Multiplies int8 by int8 with the processor's dot-product instructions. Returns false, with the sums unspecified, if
/// it has none, if the sums are to be added to, or if a scale varies along k.
bool multiply_integers(const Operand& a, const Operand& b, Region region, Range depth, Sums sums);

inline constexpr std::int64_t stream_column_step = 64;

/// Whether k is short, and the sums overwrite whole cache lines in multiples of `stream_column_step` columns.
bool suits_streaming(Region region, Range depth, const Sums& sums);

/// Writes the sums row by row, past the caches if that pays. They must suit streaming, and `packed_a` has
/// `packed_floats`.
void stream_shallow(const Operand& a, const Operand& b, Region region, Range depth, Sums sums, float* packed_a);

}  // namespace tessera::detail::cpu::gemm

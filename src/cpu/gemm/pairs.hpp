#pragma once
// GEMMs of bfloat16 and fp8 operands on the processor's bfloat16 units (AVX-512 BF16 or AMX).

#include <array>
#include <cstdint>

#include "cpu/bfloat16/pair_kernels.hpp"
#include "cpu/gemm/block.hpp"

namespace tessera::detail::cpu::gemm {

/// The most of k that is packed at a time, in pairs.
inline constexpr std::int64_t chunk_pairs = 256;
/// The padding keeps the rows of a strip out of each other's cache sets.
inline constexpr std::int64_t chunk_stride = chunk_pairs + pairs_per_vector;

/// The part of a block's k that is packed at a time, cut into runs over which no scale changes.
class PairChunk {
 public:
  static constexpr std::int64_t most_runs = chunk_pairs / pairs_per_vector;

  struct Run {
    Range depth;
    std::int64_t first_pair;  ///< Its offset in a packed line, at the start of a vector.
  };

  /// The first chunk of these terms.
  explicit PairChunk(std::span<const Product> terms) : PairChunk(terms, terms.front().depth) {}

  bool is_last() const { return terms_.size() == 1 && rest_.count == 0; }
  PairChunk following() const;
  /// How much of k this and the following chunks have.
  std::int64_t depth_to_end() const;

  const Product& product() const { return terms_.front(); }
  Range depth() const { return {runs_[0].depth.first, rest_.first - runs_[0].depth.first}; }
  std::span<const Run> runs() const { return {runs_.data(), count_}; }

 private:
  PairChunk(std::span<const Product> terms, Range depth);

  std::span<const Product> terms_;
  Range rest_;  // The first term's k that remains after this chunk.
  std::array<Run, most_runs> runs_;
  std::size_t count_ = 0;
};

/// The scales of one run, as the kernels take them for some rows and one panel after another.
class RunScales {
 public:
  /// `room` has two floats for each row.
  void read_rows(const Product& product, const PairChunk::Run& run, Range rows, float* room);
  /// The result is valid until the next call.
  PairRun for_panel(Range columns);

 private:
  const Scales* of_b_;
  PairChunk::Run run_;
  float* rows_;
  std::int64_t row_count_;  // 1 if the rows share a scale.
  const float* combined_;   // The second half of the room holds the rows' scales times this scale of b.
  alignas(cache_line) std::array<float, panel_columns> columns_;
};

/// A panel's `PairProduct` without its operands. It adds to `sums`, or if `last` writes the first term's output.
PairProduct panel_product(const Product& first_term, Region region, Sums sums, bool last);

/// Whether the units take this block: both operands are narrow, and there is enough to do between changes of scale.
bool suits_pairs(const Block& block, const Bfloat16Units& units);

/// The floats of workspace that `multiply_pairs` and `multiply_in_library` need for `rows` rows.
std::int64_t pair_workspace_floats(std::int64_t rows, const Bfloat16Units& units);

/// Writes the block's output with `units.kernels`. `sums` holds the float32 sums between chunks, and may be the output.
void multiply_pairs(const Block& block, Sums sums, const Block* next, const Worker& worker);

/// Like `multiply_pairs`, with `units.library` (oneDNN).
void multiply_in_library(const Block& block, Sums sums, const Worker& worker);
/// Multiplies a plain bfloat16 block in the library, without packing. Returns false, with nothing done, if it cannot.
bool multiply_in_place(const Block& block, GemmLibrary& library);

/// Makes a part of `x` a row-major bfloat16 matrix at `to`. Zeros pad both its extents to a multiple of 32.
Operand library_operand(const PairKernels& kernels, const Operand& x, Region part, PackedPairs to);

/// The floats of workspace that `multiply_in_library` needs for `rows` rows.
std::int64_t library_workspace_floats(std::int64_t rows);

}  // namespace tessera::detail::cpu::gemm

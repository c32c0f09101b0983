// The GEMM on AMX, through a library that takes only bfloat16. Both operands are widened a block at a time, the
// library sums each run of k, and the scales are applied to its result.

#include <algorithm>

#include "cpu/bfloat16/gemm_library.hpp"
#include "cpu/gemm/pairs.hpp"

namespace tessera::detail::cpu::gemm {
namespace {

constexpr std::int64_t band_columns = 4 * panel_columns;
constexpr std::int64_t band_stride = band_columns + floats_per_line;
/// Extents are padded to a multiple of this, so that the library sees few shapes.
constexpr std::int64_t extent_step = 2 * pairs_per_vector;

Operand matrix_at(float* data, DType dtype, std::int64_t rows, std::int64_t columns, std::int64_t stride) {
  return {reinterpret_cast<std::byte*>(data), dtype, rows, columns, stride * size_of(DType::float32), size_of(dtype)};
}

/// Whether the library can read and write the block where it is.
bool needs_no_widening(const Block& block) {
  const auto without_overlap = [](const Operand& x) {
    const Operand stored = x.row_major() ? x : x.transposed();
    return stored.rows > 1 && stored.columns > 1 && stored.row_bytes >= stored.columns * stored.column_bytes;
  };
  const auto plain = [&](const Operand& x) { return x.dtype == DType::bfloat16 && !x.scaled() && without_overlap(x); };
  const Product& product = block.first();
  return block.terms.size() == 1 && !product.grouped && plain(product.a) && plain(product.b) &&
         without_overlap(product.out);
}

void add_run(const Block& block, const Product& term, Range depth, Sums sums, bool last, const Worker& worker) {
  const PairKernels& kernels = *worker.units.kernels;
  const auto [rows, columns] = block.region;
  const std::int64_t padded_rows = round_up(rows.count, extent_step);
  float* for_b = worker.workspace;
  float* for_a = for_b + band_columns * chunk_stride;
  float* run_sums = for_a + padded_rows * chunk_stride;
  const Operand a = library_operand(kernels, term.a, {rows, depth}, {for_a, chunk_stride});
  RunScales scales;
  scales.read_rows(term, {depth, 0}, rows, run_sums + padded_rows * band_stride);
  for (std::int64_t start = 0; start < columns.count; start += band_columns) {
    const Range band = columns.piece(start, band_columns);
    const Operand b = library_operand(kernels, term.b.transposed(), {band, depth}, {for_b, chunk_stride}).transposed();
    worker.units.library->multiply(a, b, matrix_at(run_sums, DType::float32, a.rows, b.columns, band_stride), false);
    for (std::int64_t j = 0; j < band.count; j += panel_columns) {
      const Range own = band.piece(j, panel_columns);
      const PairRun run = scales.for_panel(own);
      PairProduct product = panel_product(block.first(), {rows, own}, sums.from_column(start + j), last);
      product.a = {run_sums + j, band_stride};
      product.runs = {&run, 1};
      kernels.add_scaled_sums(product);
    }
  }
}

}  // namespace

Operand library_operand(const PairKernels& kernels, const Operand& x, Region part, PackedPairs to) {
  const std::int64_t lines = round_up(part.rows.count, extent_step), pairs = padded_pairs(part.columns.count);
  kernels.pack_rows(x, part, to);
  for (std::int64_t i = 0; i < lines; ++i) {
    Bfloat16Pair* line = to.data + i * to.stride;
    std::fill(line + (i < part.rows.count ? ceil_div(part.columns.count, 2) : 0), line + pairs, 0.0F);
  }
  return matrix_at(to.data, DType::bfloat16, lines, 2 * pairs, to.stride);
}

std::int64_t library_workspace_floats(std::int64_t rows) {
  return band_columns * chunk_stride + round_up(rows, extent_step) * (chunk_stride + band_stride + 2);
}

bool multiply_in_place(const Block& block, GemmLibrary& library) {
  if (!needs_no_widening(block)) return false;
  const Product& product = block.first();
  const auto [rows, columns] = block.region;
  const Operand a = product.a.part({rows, product.depth}), b = product.b.part({product.depth, columns});
  const Operand out = product.out.part(block.region);
  if (!library.is_fast(a, b, out, product.accumulate)) return false;
  library.multiply(a, b, out, product.accumulate);
  return true;
}

void multiply_in_library(const Block& block, Sums sums, const Worker& worker) {
  for (PairChunk chunk(block.terms);; chunk = chunk.following()) {
    for (const PairChunk::Run& run : chunk.runs()) {
      add_run(block, chunk.product(), run.depth, sums, chunk.is_last() && &run == &chunk.runs().back(), worker);
      sums.accumulate = true;
    }
    if (chunk.is_last()) return;
  }
}

}  // namespace tessera::detail::cpu::gemm

// The GEMM on AVX-512 BF16. A chunk of a's rows is packed into the second-level cache. Then b is packed one panel at
// a time, and every row meets the panel before the next is made.

#include "cpu/gemm/pairs.hpp"

#include <hwy/cache_control.h>

#include <algorithm>
#include <optional>

#include "cpu/gemm/crew.hpp"
#include "cpu/streaming.hpp"

namespace tessera::detail::cpu::gemm {
namespace {

std::int64_t packed_rows_floats(std::int64_t rows) { return round_up(rows, pairs_per_vector) * chunk_stride; }
constexpr std::int64_t panel_floats = chunk_pairs * panel_columns;

/// What is left to do of a block.
struct PairWork {
  PairChunk chunk;
  Region region;
  Sums sums;
  const Product& first_term;
};

void finish_pairs(PairWork work, const Block* next, const Worker& worker);

/// Gives an idle thread the last columns, from this chunk on. An element's terms keep their order, so the result is the
/// same on any thread.
void share(PairWork& work, std::int64_t done, Crew& crew) {
  constexpr std::int64_t least_work = 1 << 23;
  const std::int64_t columns = work.region.columns.count, depth = work.chunk.depth_to_end();
  const std::int64_t kept = columns_to_keep(columns, done, ceil_div(depth, 2 * chunk_pairs));
  if ((columns - kept) * work.region.rows.count * depth < least_work) return;
  PairWork given = work;
  given.region.columns = work.region.columns.from(kept);
  given.sums.data += kept;
  if (crew.hand_over([given](const Worker& helper) { finish_pairs(given, nullptr, helper); }))
    work.region.columns.count = kept;
}

bool can_stream(const PairWork& work) {
  const Operand& out = work.first_term.out;
  return work.first_term.stream && !work.sums.accumulate && out.dtype == DType::float32 &&
         out.row_bytes % cache_line == 0 && reinterpret_cast<std::uintptr_t>(work.sums.data) % cache_line == 0 &&
         bypassing_pays();
}

/// Adds one chunk, while it prefetches the `coming` chunk of the region `ahead`.
void add_chunk(PairWork& work, const std::optional<PairChunk>& coming, const Region& ahead, const Worker& worker) {
  const PairKernels& kernels = *worker.units.kernels;
  const PairChunk& chunk = work.chunk;
  const Operand &a = chunk.product().a, &b = chunk.product().b;
  const Range &rows = work.region.rows, &columns = work.region.columns;
  const PackedPairs panel{worker.workspace, panel_columns}, strips{panel.data + panel_floats, chunk_stride};
  float* room = strips.data + packed_rows_floats(rows.count);

  std::array<RunScales, PairChunk::most_runs> scales;
  std::array<PairRun, PairChunk::most_runs> runs;
  const std::size_t run_count = chunk.runs().size();
  for (std::size_t r = 0; r < run_count; ++r, room += 2 * rows.count) {
    const PairChunk::Run& run = chunk.runs()[r];
    kernels.pack_rows(a, {rows, run.depth}, {strips.data + run.first_pair, strips.stride});
    scales[r].read_rows(chunk.product(), run, rows, room);
  }

  const std::int64_t steps = lookahead_steps(rows.count, padded_pairs(chunk.depth().count));
  Lookaheads lookaheads;
  if (coming) {
    lookaheads[1] = {
        coming->product().a, {ahead.rows, coming->depth()}, steps * ceil_div(columns.count, panel_columns)};
  }
  const bool stream = chunk.is_last() && can_stream(work);
  for (std::int64_t j = 0; j < columns.count; j += panel_columns) {
    if (worker.crew != nullptr && worker.crew->has_idle()) share(work, j, *worker.crew);
    const Range own = columns.piece(j, panel_columns);
    for (std::size_t r = 0; r < run_count; ++r) {
      const PairChunk::Run& run = chunk.runs()[r];
      kernels.pack_panel(b.transposed(), {own, run.depth}, {panel.data + run.first_pair * panel.stride, panel.stride});
      runs[r] = scales[r].for_panel(own);
    }
    if (j + panel_columns < columns.count) {
      lookaheads[0] = {b, {chunk.depth(), columns.piece(j + panel_columns, panel_columns)}, steps};
    } else if (coming) {
      lookaheads[0] = {coming->product().b, {coming->depth(), ahead.columns.piece(0, panel_columns)}, steps};
    }
    PairProduct product = panel_product(work.first_term, {rows, own}, work.sums.from_column(j), chunk.is_last());
    product.a = strips;
    product.b = panel;
    product.runs = {runs.data(), run_count};
    product.stream = stream;
    kernels.multiply(product, &lookaheads);
  }
  if (stream) hwy::FlushStream();
}

void finish_pairs(PairWork work, const Block* next, const Worker& worker) {
  while (!work.chunk.is_last()) {
    const PairChunk coming = work.chunk.following();
    add_chunk(work, coming, work.region, worker);
    work.chunk = coming;
    work.sums.accumulate = true;
  }
  if (next == nullptr || !suits_pairs(*next, worker.units)) return add_chunk(work, std::nullopt, {}, worker);
  add_chunk(work, PairChunk(next->terms), next->region, worker);
}

}  // namespace

bool suits_pairs(const Block& block, const Bfloat16Units& units) {
  // With fewer rows, reading b is the cost, and widening it in registers is faster than packing it.
  const std::int64_t least_rows = units.library ? 17 : 5;
  // Each run ends in scaling its sums. Over shorter runs that costs more than the units save.
  const std::int64_t least_run = units.library ? 32 : 16;
  const auto suits = [least_run](const Operand& x, std::int64_t run) {
    return (x.dtype == DType::bfloat16 || x.dtype == DType::e4m3 || x.dtype == DType::e5m2) && run >= least_run;
  };
  return units.kernels != nullptr && block.region.rows.count >= least_rows &&
         std::ranges::all_of(block.terms, [&](const Product& term) {
           return term.depth.count > 0 && suits(term.a, term.a.scales.block.columns) &&
                  suits(term.b, term.b.scales.block.rows);
         });
}

std::int64_t pair_workspace_floats(std::int64_t rows, const Bfloat16Units& units) {
  if (units.kernels == nullptr) return 0;
  if (units.library) return library_workspace_floats(rows);
  return round_up(panel_floats + packed_rows_floats(rows) + 2 * rows * PairChunk::most_runs, floats_per_line);
}

PairProduct panel_product(const Product& first_term, Region region, Sums sums, bool last) {
  PairProduct product{.rows = region.rows.count,
                      .columns = region.columns.count,
                      .before = sums.accumulate ? sums.data : nullptr,
                      .before_stride = sums.stride,
                      .out = reinterpret_cast<std::byte*>(sums.data),
                      .out_row_bytes = sums.stride * size_of(DType::float32)};
  if (!last) return product;
  product.out = first_term.out.at(region.rows.first, region.columns.first);
  product.out_row_bytes = first_term.out.row_bytes;
  product.out_type = first_term.out.dtype;
  return product;
}

void multiply_pairs(const Block& block, Sums sums, const Block* next, const Worker& worker) {
  finish_pairs({PairChunk(block.terms), block.region, sums, block.first()}, next, worker);
}

}  // namespace tessera::detail::cpu::gemm

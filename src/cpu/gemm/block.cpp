#include "cpu/gemm/block.hpp"

#include <algorithm>
#include <vector>

#include "cpu/convert.hpp"
#include "cpu/gemm/crew.hpp"
#include "cpu/gemm/pairs.hpp"

namespace tessera::detail::cpu::gemm {
namespace {

/// A block of output is at most this wide, so that it stays in cache while all of k is added to it.
constexpr std::int64_t block_columns = 2048;
/// A narrow output's block is summed in the workspace, which bounds it.
constexpr std::int64_t narrow_block_columns = 1024;
/// A block of few rows needs little cache, so it may be wider, and then reads b in longer runs.
constexpr std::int64_t low_block_rows = 32;
constexpr std::int64_t low_block_columns = 4096;

std::int64_t columns_per_block(DType out, std::int64_t rows) {
  if (rows <= low_block_rows) return low_block_columns;
  return out == DType::float32 ? block_columns : narrow_block_columns;
}

/// The extra line keeps the rows of a tile out of each other's cache sets.
std::int64_t sums_stride(std::int64_t columns) { return round_up(columns, floats_per_line) + floats_per_line; }

/// The workspace for packing, on any path. It is the same for every block, so that a worker that helps with another's
/// block leaves its own block's sums alone: they follow in the workspace, and a third worker may still add to them.
std::int64_t packing_floats(const Bfloat16Units& units) {
  const std::int64_t rows = max_packed_rows();
  return std::max({packed_floats(rows), floats_per_line * depth_in_lanes, pair_workspace_floats(rows, units)});
}

/// Computes the sums in float32 arithmetic, or in integers for int8 operands.
void add_up(const Work& work, const Worker& worker) {
  const auto& [a, b, block, all_k, sums] = work;
  if (a.dtype == DType::int8 && b.dtype == DType::int8 && multiply_integers(a, b, block, all_k, sums)) return;
  if (const std::int64_t done = multiply_rows_in_lanes(work, worker.workspace); done > 0) {
    if (done < all_k.count) multiply_packed({a, b, block, all_k.from(done), {sums.data, sums.stride, true}}, worker);
    return;
  }
  const auto [depth, columns] = few_rows_part(block.rows.count, b, {all_k, block.columns});
  if (all_k.count > 0 && (depth.count == 0 || columns.count == 0)) return multiply_packed(work, worker);

  for (std::int64_t i = 0; !sums.accumulate && i < block.rows.count; ++i) {
    std::fill_n(sums.data + i * sums.stride, block.columns.count, 0);
  }
  if (all_k.count == 0) return;
  add_few_rows(a, b, {block.rows, columns}, depth, sums);
  if (depth.count < all_k.count) {
    multiply_packed({a, b, block, all_k.from(depth.count), {sums.data, sums.stride, true}}, worker);
  } else if (columns.count < block.columns.count) {
    const Region edge{block.rows, block.columns.from(columns.count)};
    multiply_packed({a, b, edge, all_k, {sums.data + columns.count, sums.stride, true}}, worker);
  }
}

}  // namespace

std::int64_t workspace_floats(const Block& block, const Bfloat16Units& units) {
  const auto [rows, columns] = block.region;
  return packing_floats(units) +
         (block.first().out.dtype == DType::float32 ? 0 : rows.count * sums_stride(columns.count));
}

Split blocks_of(DType out, Region region) {
  // Blocks of equal size, since each pays for packing its part of both operands.
  const std::int64_t height = even_step(region.rows.count, max_packed_rows());
  return {region, height, round_up(even_step(region.columns.count, columns_per_block(out, height)), column_step)};
}

void multiply_block(const Block& block, const Block* next, const Worker& worker) {
  const Product& first = block.first();
  const Operand& out = first.out;
  const auto [rows, columns] = block.region;
  const auto out_row = [&](std::int64_t i) { return out.at(block.region.rows.first + i, block.region.columns.first); };
  const bool wide = out.dtype == DType::float32;
  Sums sums{reinterpret_cast<float*>(out_row(0)), out.row_bytes / size_of(DType::float32), first.accumulate};
  if (wide && first.stream && block.terms.size() == 1 && suits_streaming(block.region, first.depth, sums)) {
    return stream_shallow(first.a, first.b, block.region, first.depth, sums, worker.workspace);
  }
  const bool in_pairs = suits_pairs(block, worker.units);
  if (in_pairs && worker.units.library && multiply_in_place(block, *worker.units.library)) return;
  if (!wide) {  // A narrow output is summed in float32, and rounded once.
    sums = {worker.workspace + packing_floats(worker.units), sums_stride(columns.count), first.accumulate};
    for (std::int64_t i = 0; sums.accumulate && i < rows.count; ++i) {
      widen(out_row(i), out.dtype, sums.data + i * sums.stride, columns.count);
    }
  }
  if (in_pairs) {
    return worker.units.library ? multiply_in_library(block, sums, worker) : multiply_pairs(block, sums, next, worker);
  }
  for (const Product& term : block.terms) {
    // What is handed over may end later, so nothing may follow it.
    const bool is_last_step = wide && &term == &block.terms.back();
    add_up({term.a, term.b, block.region, term.depth, sums},
           {worker.workspace, worker.units, is_last_step ? worker.crew : nullptr});
    sums.accumulate = true;
  }
  for (std::int64_t i = 0; !wide && i < rows.count; ++i) {
    narrow(sums.data + i * sums.stride, out_row(i), out.dtype, columns.count);
  }
}

void multiply_blocks(std::span<const Block> blocks, int threads, const Context& context) {
  std::vector<Block> parts;
  std::int64_t floats = 0;
  for (const auto& [terms, region] : blocks) {
    if (region.rows.count == 0 || region.columns.count == 0) continue;
    const Split split = blocks_of(terms.front().out.dtype, region);
    for (std::int64_t i = 0; i < split.size(); ++i) {
      parts.push_back({terms, split[i]});
      floats = std::max(floats, workspace_floats(parts.back(), context.units));
    }
  }
  const auto one_part = [&parts](std::int64_t task, std::int64_t next, const Worker& worker) {
    multiply_block(parts[task], next < std::ssize(parts) ? &parts[next] : nullptr, worker);
  };
  Crew::run(context, threads, std::ssize(parts), floats, one_part);
}

}  // namespace tessera::detail::cpu::gemm

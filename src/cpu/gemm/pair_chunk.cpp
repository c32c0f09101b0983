#include <algorithm>

#include "cpu/gemm/pairs.hpp"

namespace tessera::detail::cpu::gemm {

PairChunk::PairChunk(std::span<const Product> terms, Range depth) : terms_(terms), rest_(depth) {
  constexpr std::int64_t usual_run = 128;
  // Chunks of about equal depth, since each pays for reading and writing the sums.
  std::int64_t wanted = std::min(round_up(even_step(depth.count, 2 * chunk_pairs), usual_run), depth.count);
  for (std::int64_t pairs = 0; wanted > 0 && pairs < chunk_pairs;) {
    const std::int64_t count =
        std::min({wanted, 2 * (chunk_pairs - pairs), rest_of_block(rest_.first, product().a.scales.block.columns),
                  rest_of_block(rest_.first, product().b.scales.block.rows)});
    runs_[count_++] = {rest_.piece(0, count), pairs};
    pairs += padded_pairs(count);
    wanted -= count;
    rest_ = rest_.from(count);
  }
}

PairChunk PairChunk::following() const {
  return rest_.count > 0 ? PairChunk(terms_, rest_) : PairChunk(terms_.subspan(1));
}

std::int64_t PairChunk::depth_to_end() const {
  return depth().count + rest_.count + Block{terms_.subspan(1), {}}.depth();
}

void RunScales::read_rows(const Product& product, const PairChunk::Run& run, Range rows, float* room) {
  const Scales& of_a = product.a.scales;
  of_b_ = &product.b.scales;
  run_ = run;
  rows_ = room;
  row_count_ = rest_of_block(rows.first, of_a.block.rows) >= rows.count ? 1 : rows.count;
  combined_ = nullptr;
  const float* first = of_a.at(0, run.depth.first);
  for (std::int64_t i = 0; i < row_count_; ++i)
    rows_[i] = first[block_index(rows.first + i, of_a.block.rows) * of_a.row_stride];
}

PairRun RunScales::for_panel(Range columns) {
  PairRun run{run_.first_pair, ceil_div(run_.depth.count, 2), rows_, row_count_ == 1 ? 0 : 1};
  if (rest_of_block(columns.first, of_b_->block.columns) < columns.count) {
    const float* first = of_b_->at(run_.depth.first, 0);
    for (std::int64_t j = 0; j < columns.count; ++j)
      columns_[j] = first[block_index(columns.first + j, of_b_->block.columns) * of_b_->column_stride];
    std::fill(columns_.begin() + columns.count, columns_.end(), 0.0F);
    run.column_scales = columns_.data();
    return run;
  }
  // A scale that all columns share joins the rows', which halves the work of applying them.
  float* combined = rows_ + row_count_;
  if (const float* scale = of_b_->at(run_.depth.first, columns.first); scale != combined_) {
    std::transform(rows_, combined, combined, [factor = *scale](float own) { return own * factor; });
    combined_ = scale;
  }
  run.row_scales = combined;
  return run;
}

}  // namespace tessera::detail::cpu::gemm

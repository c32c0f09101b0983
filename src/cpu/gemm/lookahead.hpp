#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/gemm/pack.hpp"

namespace tessera::detail::cpu::gemm {

/// Prefetches a region of an operand a little at a time, so that memory works while tiles are multiplied.
class Lookahead {
 public:
  Lookahead() = default;
  /// The whole region is prefetched after `steps` calls of `step`.
  Lookahead(const Operand& operand, Region region, std::int64_t steps) {
    if (region.rows.count <= 0 || region.columns.count <= 0 || steps <= 0) return;
    const bool by_rows = operand.row_major();
    run_ = operand.at(region.rows.first, region.columns.first);
    stride_ = by_rows ? operand.row_bytes : operand.column_bytes;
    runs_ = by_rows ? region.rows.count : region.columns.count;
    run_bytes_ = (by_rows ? region.columns.count : region.rows.count) * size_of(operand.dtype);
    pairs_per_step_ = ceil_div(runs_ * ceil_div(run_bytes_, 2 * cache_line), steps);
  }

  [[gnu::always_inline]] void step() {
    for (std::int64_t pair = 0; pair < pairs_per_step_; ++pair) {
      __builtin_prefetch(run_ + offset_, 0, 2);
      __builtin_prefetch(run_ + offset_ + cache_line, 0, 2);
      offset_ += 2 * cache_line;
      if (offset_ < run_bytes_) continue;
      offset_ = 0;
      run_ += stride_;
      if (--runs_ == 0) pairs_per_step_ = 0;
    }
  }

 private:
  const std::byte* run_ = nullptr;
  std::int64_t offset_ = 0, stride_ = 0;
  std::int64_t runs_ = 0, run_bytes_ = 0;
  std::int64_t pairs_per_step_ = 0;  // Pairs of cache lines.
};

}  // namespace tessera::detail::cpu::gemm

#pragma once
// How the output of a GEMM is split among threads.

#include <algorithm>
#include <cstdint>

#include "cpu/gemm/paths.hpp"

namespace tessera::detail::cpu::gemm {

/// Fewer multiply-adds than this do not pay for waking a thread.
inline constexpr double least_work_per_thread = 1 << 17;
/// Packing a row of a or a column of b takes about as long as multiplying this many rows or columns.
inline constexpr std::int64_t packing_cost = 8;

/// How many of `available` threads are worth using for `work` multiply-adds.
constexpr int useful_threads(double work, int available) {
  return static_cast<int>(std::clamp<double>(work / least_work_per_thread, 1, available));
}

/// The cost of a region for each step along k, in multiply-adds, with packing included.
constexpr std::int64_t region_cost(std::int64_t rows, std::int64_t columns) {
  return (rows + packing_cost) * (columns + packing_cost);
}

/// A grid of equal regions that covers a non-empty region.
class Split {
 public:
  constexpr Split(Region whole, std::int64_t height, std::int64_t width)
      : whole_(whole), height_(height), width_(width) {}

  /// Splits `whole` into at most `parts` regions, so that the largest takes the least time.
  constexpr Split(Region whole, std::int64_t parts)
      : whole_(whole), height_(whole.rows.count), width_(whole.columns.count) {
    for (std::int64_t down = 1; down <= parts; ++down) {
      const std::int64_t height = ceil_div(whole.rows.count, down);
      const std::int64_t width = round_up(ceil_div(whole.columns.count, parts / down), column_step);
      if (region_cost(height, width) >= region_cost(height_, width_)) continue;
      height_ = height;
      width_ = width;
    }
  }

  constexpr std::int64_t height() const { return height_; }
  constexpr std::int64_t width() const { return width_; }
  constexpr std::int64_t size() const { return ceil_div(whole_.rows.count, height_) * across(); }

  constexpr Region operator[](std::int64_t index) const {
    return {whole_.rows.piece(index / across() * height_, height_),
            whole_.columns.piece(index % across() * width_, width_)};
  }

 private:
  constexpr std::int64_t across() const { return ceil_div(whole_.columns.count, width_); }

  Region whole_;
  std::int64_t height_, width_;
};

}  // namespace tessera::detail::cpu::gemm

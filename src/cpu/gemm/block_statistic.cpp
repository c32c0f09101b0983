#include <cmath>
#include <vector>

#include "cpu/float_runs.hpp"
#include "cpu/gemm/quantize.hpp"
#include "cpu/kernels.hpp"
#include "runtime/code_math.hpp"

namespace tessera::detail::cpu {
namespace gemm {
namespace {

using kernels::Statistic;

double with_value(Statistic statistic, double so_far, double value) {
  if (statistic == Statistic::count) return so_far + 1;
  if (statistic == Statistic::sum_squares) return so_far + value * value;
  if (!std::isfinite(value)) return so_far + std::abs(value);
  return std::max(so_far, statistic == Statistic::above_zero ? value : -value);
}

/// The statistics of one row of blocks. No recipe needs them by default, so this is plain code.
void summarize(const Operand& x, Range rows, const kernels::BlockStatistic& kernel, double* totals) {
  Chunk buffer;
  for (std::int64_t i = rows.first; i < rows.end(); ++i) {
    for_each_chunk(0, x.columns, [&](std::int64_t first, std::int64_t count) {
      widen(x.at(i, first), x.dtype, buffer.data(), count);
      for (std::int64_t j = first; j < first + count; ++j) {
        const std::int64_t block = block_index(j, kernel.block.columns);
        totals[block] = with_value(kernel.statistic, totals[block], buffer[j - first] * *x.scales.at(i, j));
      }
    });
  }
}

}  // namespace
}  // namespace gemm

void run(const kernels::BlockStatistic& kernel, const Context& context) {
  const gemm::Stack x = gemm::Stack::wide("block_statistic", kernel.x);
  if (x.size() > 0 && kernel.statistic == kernels::Statistic::abs_max) {
    return gemm::find_maxima(x, kernel.block, kernel.out, context);
  }
  const Dims grid = kernel.block.grid(x.rows(), x.columns());
  const std::int64_t height = std::clamp<std::int64_t>(x.rows(), 1, kernel.block.rows);
  std::vector<double> totals(kernel.out.size());
  x.for_each_band(context, height, [&](std::int64_t index, gemm::Range rows) {
    gemm::summarize(x[index], rows, kernel, &totals[(index * grid[0] + rows.first / height) * grid[1]]);
  });
  const bool capped = kernel.statistic == kernels::Statistic::sum_squares;
  std::ranges::transform(totals, kernel.out.data<float>(), [capped](double total) {
    return static_cast<float>(capped && std::isfinite(total) ? std::min(total, double{most_squares}) : total);
  });
}

}  // namespace tessera::detail::cpu

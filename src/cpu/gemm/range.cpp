// What follows from a calibrated range: its scales, and which values lie inside it.

#include <cmath>
#include <cstring>

#include "cpu/float_runs.hpp"
#include "cpu/gemm/quantize.hpp"
#include "cpu/kernels.hpp"
#include "runtime/code_math.hpp"

namespace tessera::detail::cpu {

void run(const kernels::ScalesFromRange& kernel, const Context& /*context*/) {
  require_code_type("scales_from_range", kernel.codes);
  const float* high = kernel.high.data<float>();
  float* scales = kernel.scales.data<float>();
  const std::int64_t count = kernel.high.size();
  for (std::int64_t i = 0; i < count; ++i) {
    const float low = kernel.low ? kernel.low->data<float>()[i] : 0;
    const float scale = scale_for(kernel.low ? half_range(low, high[i]) : high[i], kernel.codes, kernel.power_of_two);
    scales[i] = scale;
    if (kernel.zero_points) kernel.zero_points->data<float>()[i] = std::min(std::nearbyint(low / scale - 128), 127.0F);
  }
}

void run(const kernels::MarkRange& kernel, const Context& context) {
  const gemm::Stack lows = gemm::Stack::wide("mark_range", {kernel.x, kernel.low, kernel.block});
  const gemm::Stack highs({kernel.x, kernel.high, kernel.block});
  const std::int64_t row_bytes = kernel.marks.shape.back();
  lows.for_each_band(context, lows.band_height(context), [&](std::int64_t index, gemm::Range rows) {
    const gemm::Operand& x = lows[index];
    Chunk buffer;
    for (std::int64_t i = rows.first; i < rows.end(); ++i) {
      auto* marks = kernel.marks.data<std::uint8_t>() + (index * x.rows + i) * row_bytes;
      std::memset(marks, 0xFF, row_bytes);
      for_each_chunk(0, x.columns, [&](std::int64_t first, std::int64_t count) {
        widen(x.at(i, first), x.dtype, buffer.data(), count);
        gemm::for_each_block({first, count}, x.scales.block.columns, [&](gemm::Range part) {
          const float least = -*x.scales.at(i, part.first), most = *highs[index].scales.at(i, part.first);
          for (std::int64_t j = part.first; j < part.end(); ++j) {
            const bool inside = least <= buffer[j - first] && buffer[j - first] <= most;
            if (!inside) marks[j / 8] ^= 1U << (j % 8);
          }
        });
      });
    }
  });
}

void run(const kernels::KeepMarked& kernel, const Context& context) {
  if (kernel.values.size() == 0) return;
  const std::int64_t columns = kernel.values.shape.back();
  const std::int64_t size = size_of(kernel.values.dtype);
  for_each_item(context, kernel.values.size() / columns, columns, [&](std::int64_t row, int /*thread*/) {
    const auto* marks = kernel.marks.data<std::uint8_t>() + row * kernel.marks.shape.back();
    std::byte* values = kernel.values.data() + row * columns * size;
    for (std::int64_t j = 0; j < columns; j += j % 8 == 0 && marks[j / 8] == 0xFF ? 8 : 1) {
      if ((marks[j / 8] >> (j % 8) & 1) == 0) std::memset(values + j * size, 0, size);
    }
  });
}

}  // namespace tessera::detail::cpu

#include "cpu/float_runs.hpp"
#include "cpu/gemm/stack.hpp"
#include "cpu/kernels.hpp"

namespace tessera::detail::cpu {

void run(const kernels::Dequantize& kernel, const Context& context) {
  using gemm::Range;
  const gemm::Stack codes(kernel.codes);
  const gemm::Stack zero_points({kernel.codes.values, kernel.zero_points, kernel.codes.block});
  codes.for_each_band(context, codes.band_height(context), [&](std::int64_t index, Range rows) {
    const gemm::Operand& matrix = codes[index];
    Chunk buffer;
    for (std::int64_t i = rows.first; i < rows.end(); ++i) {
      for_each_chunk(0, matrix.columns, [&](std::int64_t first, std::int64_t count) {
        widen(matrix.at(i, first), matrix.dtype, buffer.data(), count);
        gemm::for_each_block({first, count}, matrix.scales.block.columns, [&](Range part) {
          const float scale = *matrix.scales.at(i, part.first);
          const float zero = kernel.zero_points ? *zero_points[index].scales.at(i, part.first) : 0;
          float* values = &buffer[part.first - first];
          for (std::int64_t j = 0; j < part.count; ++j) values[j] = (values[j] - zero) * scale;
        });
        write_floats(kernel.out, (index * matrix.rows + i) * matrix.columns + first, count, buffer.data());
      });
    }
  });
}

}  // namespace tessera::detail::cpu

// What products need besides the vendor's kernels.

#include "cuda/gemm/operands.hpp"
#include "cuda/kernels/loops.cuh"

namespace tessera::detail::cuda {

Array lay_out_scales(const Scaled& x, const WantedScales& rows, const WantedScales& columns, const Context& context) {
  const std::int64_t each = rows.count * columns.count, last_row = x.rows() - 1, last_column = x.columns() - 1;
  Array laid_out = context.device.empty(DType::float32, {x.matrices(), each});
  const Floats out = laid_out.view();
  const ScaleGrid scales = x.scales;
  for_each_index(context, laid_out.size(), [=] __device__(std::int64_t item) {
    const std::int64_t matrix = item / each, i = item % rows.count, j = item % each / rows.count;
    out[matrix * each + i * rows.stride + j * columns.stride] =
        scales.at(matrix, std::min(i * rows.span, last_row), std::min(j * columns.span, last_column));
  });
  return laid_out;
}

void finish_product(const View& sums, const Product& product, const Context& context) {
  const Matrices from = sums, to = product.out;
  const ScaleGrid of_rows = product.a.scales, of_columns = product.b.transposed().scales;
  const Dims& shape = product.out.shape;
  const std::int64_t rows = shape[1];
  const bool accumulate = product.accumulate;
  for_each_row_pack(
      context, shape[0] * rows, shape[2], [=] __device__(std::int64_t line, std::int64_t column, int count) {
        const std::int64_t matrix = line / rows, row = line - matrix * rows;
        const Pack terms = decode_real(from.load(matrix, row, column, count), DType::float32);
        const Pack factors = scales_at(of_columns, matrix, 0, column, count);
        const float factor = of_rows.at(matrix, row, 0);
        const Pack before = accumulate ? decode_real(to.load(matrix, row, column, count), to.elements.dtype) : Pack{};
        const Pack result = tabulate([&](int i) { return fmaf(terms[i] * factor, factors[i], before[i]); });
        to.store(matrix, row, column, count, encode_real(result, to.elements.dtype));
      });
}

void multiply_few_rows(const Product& product, const Context& context) {
  const Staged widened = with_aligned_rows(product.a, DType::float32, context);
  const Floats a = widened.values;
  const Matrices b = product.b.values;
  const ScaleGrid scales = product.b.scales;
  const Reals out = product.out;
  const std::int64_t rows = product.a.rows(), n = product.b.rows(), k = product.b.columns();
  const std::int64_t a_leading = widened.values.strides[1], out_leading = product.out.strides[1];
  const bool accumulate = product.accumulate;
  // A warp for each line, so that every one is busy with loads.
  for_each_team(context, n, std::min<std::int64_t>(k, warp_size * pack_size),
                [=] __device__(std::int64_t line, const Team& team) {
                  float sums[few_rows] = {};
                  team.for_each_pack(k, [&](std::int64_t column, int count) {
                    const Pack codes = decode(b.load(0, line, column, count), b.elements.dtype);
                    const Pack factors = scales_at(scales, 0, line, column, count);
#pragma unroll
                    for (int row = 0; row < few_rows; ++row) {
                      if (row >= rows) break;
                      const Pack x = a.load(row * a_leading + column, count);
                      sums[row] +=
                          fold(tabulate([&](int i) { return i < count ? x[i] * (codes[i] * factors[i]) : 0; }), Plus());
                    }
                  });
#pragma unroll
                  for (int row = 0; row < few_rows; ++row) {
                    if (row >= rows) break;
                    const float sum = team.reduce(sums[row], Plus());
                    const std::int64_t at = row * out_leading + line;
                    if (team.member == 0) out.set(at, accumulate ? out.at(at) + sum : sum);
                  }
                });
}

}  // namespace tessera::detail::cuda

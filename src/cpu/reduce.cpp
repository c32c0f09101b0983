// Sums and maxima. Long ones are trees whose shape depends on the extents alone, which keeps them accurate and
// repeatable.

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "cpu/float_runs.hpp"
#include "cpu/kernels.hpp"
#include "cpu/row_math.hpp"

namespace tessera::detail::cpu {
namespace {

/// Rows that are added one after another in float32.
constexpr std::int64_t rows_per_part = 64;

/// Reduces `length` consecutive elements, at most a task's worth, to one.
float reduce_run(const kernels::Reduce& kernel, const RowMath& math, std::int64_t start, std::int64_t length) {
  Chunk buffer;
  std::array<float, task_elements / chunk_elements> results;
  const auto reduce = [&](const float* values, std::int64_t count) {
    return kernel.op == Reduction::sum ? static_cast<float>(math.sum(values, count)) : math.max(values, count);
  };
  std::int64_t chunks = 0;
  for_each_chunk(start, length, [&](std::int64_t first, std::int64_t count) {
    results[chunks++] = reduce(read_floats(kernel.x, first, count, buffer.data()), count);
  });
  return chunks == 1 ? results[0] : reduce(results.data(), chunks);
}

/// Reduces `width` columns of `rows` rows into `result`.
void reduce_columns(const kernels::Reduce& kernel, const RowMath& math, std::int64_t start, std::int64_t rows,
                    std::int64_t width, float* result) {
  const auto op = kernel.op == Reduction::sum ? kernels::BinaryOp::add : kernels::BinaryOp::maximum;
  Chunk buffer;
  std::copy_n(read_floats(kernel.x, start, width, buffer.data()), width, result);
  for (std::int64_t row = 1; row < rows; ++row) {
    math.zip(op, result, read_floats(kernel.x, start + row * kernel.x.shape[2], width, buffer.data()), result, width);
  }
}

/// Reduces each `part_length` positions of the middle dimension, into `out` of shape [outer, parts, inner].
void reduce_parts(const kernels::Reduce& kernel, std::int64_t part_length, const View& out, const Context& context) {
  const RowMath& math = row_math();
  const std::int64_t count = kernel.x.shape[1], inner = kernel.x.shape[2];
  const std::int64_t parts = ceil_div(count, part_length), strips = ceil_div(inner, chunk_elements);
  const std::int64_t item_elements = std::min(count, part_length) * std::min(inner, chunk_elements);
  for_each_item(context, kernel.x.shape[0] * parts * strips, item_elements, [&](std::int64_t item, int) {
    const std::int64_t out_row = item / strips, column = item % strips * chunk_elements;
    const std::int64_t row = out_row % parts * part_length;
    const std::int64_t start = (out_row / parts * count + row) * inner + column;
    const std::int64_t rows = std::min(part_length, count - row), width = std::min(chunk_elements, inner - column);
    Chunk buffer;
    float* result = place_for_floats(out, out_row * inner + column, buffer.data());
    if (inner == 1) {
      *result = reduce_run(kernel, math, start, rows);
    } else {
      reduce_columns(kernel, math, start, rows, width, result);
    }
    write_floats(out, out_row * inner + column, width, result);
  });
}

}  // namespace

void run(const kernels::Reduce& kernel, const Context& context) {
  const std::int64_t outer = kernel.x.shape[0], count = kernel.x.shape[1], inner = kernel.x.shape[2];
  const std::int64_t part_length = inner == 1 ? task_elements : rows_per_part;
  if (count == 0) {
    run(kernels::Fill{kernel.out, kernel.op == Reduction::sum ? 0 : -std::numeric_limits<float>::infinity()}, context);
  } else if (count <= part_length) {
    reduce_parts(kernel, part_length, kernel.out, context);
  } else {
    const Dims shape{outer, ceil_div(count, part_length), inner};
    const auto memory = context.scratch<float>(element_count(shape));
    const View parts = View::of(memory.get(), DType::float32, shape);
    reduce_parts(kernel, part_length, parts, context);
    run(kernels::Reduce{kernel.op, parts, kernel.out}, context);
  }
}

void run(const kernels::SumSquares& kernel, const Context& context) {
  const RowMath& math = row_math();
  const std::int64_t parts = ceil_div(kernel.x.size(), task_elements);
  const auto sums = context.scratch<double>(parts);
  for_each_range(context, kernel.x.size(), task_elements, [&](std::int64_t start, std::int64_t length, int) {
    Chunk buffer;
    double sum = 0;
    for_each_chunk(start, length, [&](std::int64_t first, std::int64_t count) {
      const float* x = read_floats(kernel.x, first, count, buffer.data());
      sum += math.dot(x, x, count);
    });
    sums.get()[start / task_elements] = sum;
  });
  float& total = *kernel.total.data<float>();
  total = static_cast<float>(std::accumulate(sums.get(), sums.get() + parts, double{total}));
}

}  // namespace tessera::detail::cpu

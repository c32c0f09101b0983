// Statistics of blocks, the scales that follow from them, and which values lie inside a range.

#include "cuda/kernels/reduce.cuh"
#include "runtime/code_math.hpp"

namespace tessera::detail::cuda {
namespace {

using kernels::Statistic;

/// What each element adds to its block's statistic.
struct StatisticTerms {
  Reals x;
  ScaleGrid multipliers;
  std::int64_t rows, columns;
  Statistic statistic;

  __device__ __forceinline__ Pack operator()(std::int64_t matrix, std::int64_t row, std::int64_t column,
                                             int count) const {
    const Pack stored = x.load((matrix * rows + row) * columns + column, count);
    const Pack factors = scales_at(multipliers, matrix, row, column, count);
    const Pack values = tabulate([&](int i) { return stored[i] * factors[i]; });
    if (statistic == Statistic::abs_max) return each(values, [](float value) { return fabsf(value); });
    return each(values, [this](float value) {
      if (statistic == Statistic::count) return 1.0F;
      if (!is_finite(value)) return fabsf(value);
      if (statistic == Statistic::sum_squares) return fminf(value * value, most_squares);
      return fmaxf(statistic == Statistic::above_zero ? value : -value, 0);
    });
  }
};

__device__ __forceinline__ float capped(float total) { return is_finite(total) ? fminf(total, most_squares) : total; }

/// The statistic of each `width` elements of each row.
void summarize_rows(StatisticTerms terms, std::int64_t matrices, std::int64_t width, Floats out,
                    const Context& context) {
  const std::int64_t across = ceil_div(terms.columns, width);
  for_each_team(context, matrices * terms.rows * across, width, [=] __device__(std::int64_t item, const Team& team) {
    const std::int64_t line = item / across, first = (item - line * across) * width;
    const std::int64_t matrix = line / terms.rows, row = line - matrix * terms.rows;
    const std::int64_t length = std::min(width, terms.columns - first);
    const auto term = [&](std::int64_t column, int count) { return terms(matrix, row, first + column, count); };
    const float result = terms.statistic >= Statistic::sum_squares ? capped(static_cast<float>(team.sum(length, term)))
                                                                   : team.max(length, 0, term);
    if (team.member == 0) out[item] = result;
  });
}

}  // namespace

void run(const kernels::BlockStatistic& kernel, const Context& context) {
  if (kernel.x.values.size() == 0) return run(kernels::Fill{kernel.out, 0}, context);
  require_wide("block_statistic", kernel.x.values);
  const Scaled x = Scaled::of(kernel.x);
  const StatisticTerms terms{x.values, x.scales, x.rows(), x.columns(), kernel.statistic};
  const Reduction op = kernel.statistic >= Statistic::sum_squares ? Reduction::sum : Reduction::max;
  const std::int64_t rows = x.rows(), height = std::min(kernel.block.rows, rows);
  const std::int64_t width = std::min(kernel.block.columns, x.columns()), across = ceil_div(x.columns(), width);
  const Floats out = kernel.out;
  if (height == 1) return summarize_rows(terms, x.matrices(), width, out, context);

  if (width == 1) {
    reduce_down(context, {x.matrices(), rows, across, height}, op, terms, kernel.out);
  } else {
    const Array room = context.device.empty(DType::float32, {x.matrices(), rows, across});
    const Floats of_rows = room.view();
    summarize_rows(terms, x.matrices(), width, of_rows, context);
    const auto term = [=] __device__(std::int64_t matrix, std::int64_t row, std::int64_t column, int count) {
      return of_rows.load((matrix * rows + row) * across + column, count);
    };
    reduce_down(context, {x.matrices(), rows, across, height}, op, term, kernel.out);
  }
  if (kernel.statistic != Statistic::sum_squares) return;
  for_each_index(context, kernel.out.size(), [=] __device__(std::int64_t i) { out[i] = capped(out[i]); });
}

void run(const kernels::ScalesFromRange& kernel, const Context& context) {
  require_code_type("scales_from_range", kernel.codes);
  const Floats high = kernel.high, scales = kernel.scales;
  const float* low = kernel.low ? kernel.low->data<float>() : nullptr;
  float* zero_points = kernel.zero_points ? kernel.zero_points->data<float>() : nullptr;
  const DType codes = kernel.codes;
  const bool power_of_two = kernel.power_of_two;
  for_each_index(context, kernel.high.size(), [=] __device__(std::int64_t i) {
    const float below = low != nullptr ? low[i] : 0;
    const float scale = scale_for(low != nullptr ? half_range(below, high[i]) : high[i], codes, power_of_two);
    scales[i] = scale;
    if (zero_points != nullptr) zero_points[i] = std::min(rintf(below / scale - 128), 127.0F);
  });
}

void run(const kernels::MarkRange& kernel, const Context& context) {
  if (kernel.x.size() == 0) return;
  require_wide("mark_range", kernel.x);
  const Scaled lows = Scaled::of({kernel.x, kernel.low, kernel.block});
  const ScaleGrid low = lows.scales, high = Scaled::of({kernel.x, kernel.high, kernel.block}).scales;
  const std::int64_t rows = lows.rows(), columns = lows.columns(), row_bytes = kernel.marks.shape.back();
  const Reals x = kernel.x;
  auto* marks = kernel.marks.data<std::uint8_t>();
  for_each_row_pack(context, lows.matrices() * rows, columns,
                    [=] __device__(std::int64_t line, std::int64_t column, int count) {
                      const Pack values = x.load(line * columns + column, count);
                      const Pack least = scales_at(low, line / rows, line % rows, column, count);
                      const Pack most = scales_at(high, line / rows, line % rows, column, count);
                      unsigned bits = 0;
#pragma unroll
                      for (int i = 0; i < pack_size; ++i)
                        bits |= i >= count || (-least[i] <= values[i] && values[i] <= most[i]) ? 1U << i : 0;
                      marks[line * row_bytes + column / pack_size] = static_cast<std::uint8_t>(bits);
                    });
}

void run(const kernels::KeepMarked& kernel, const Context& context) {
  if (kernel.values.size() == 0) return;
  const std::int64_t columns = kernel.values.shape.back(), row_bytes = kernel.marks.shape.back();
  const std::uint8_t* marks = kernel.marks.data<std::uint8_t>();
  const Elements values = kernel.values;
  for_each_row_pack(context, kernel.values.size() / columns, columns,
                    [=] __device__(std::int64_t row, std::int64_t column, int count) {
                      const unsigned kept = marks[row * row_bytes + column / pack_size];
                      if (kept == 0xFF) return;
                      const Bits bits = values.load(row * columns + column, count);
                      values.store(row * columns + column, count,
                                   tabulate([&](int i) { return (kept >> i & 1) != 0 ? bits[i] : 0; }));
                    });
}

}  // namespace tessera::detail::cuda

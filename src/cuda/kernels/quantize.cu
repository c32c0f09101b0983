// From values to codes, transposed if a product wants that, and back.

#include "cuda/gemm/operands.hpp"
#include "cuda/kernels/loops.cuh"
#include "cuda/kernels/tallies.cuh"
#include "runtime/hash.hpp"

namespace tessera::detail::cuda {
namespace {

/// The CPU's noise, bit for bit.
__device__ __forceinline__ float noise_at(std::uint64_t row_key, std::int32_t column_id) {
  std::uint32_t bits = static_cast<std::uint32_t>(column_id) + static_cast<std::uint32_t>(row_key);
  bits = (bits ^ bits >> 16) * 0x85EBCA6BU ^ static_cast<std::uint32_t>(row_key >> 32);
  bits = (bits ^ bits >> 13) * 0xC2B2AE35U;
  bits = (bits ^ bits >> 16) * 0x9E3779B1U;
  return static_cast<float>(static_cast<std::int32_t>(bits) >> 8) * 0x1p-24F;
}

struct Rounding {
  Reals x;
  std::int64_t rows, columns;
  ScaleGrid multipliers, scales, zero_points;
  DType codes;
  float least_integer;
  std::uint64_t seed = 0;
  const std::int32_t *row_ids = nullptr, *column_ids = nullptr;
  Tally* tallies = nullptr;

  __device__ __forceinline__ Bits operator()(std::int64_t matrix, std::int64_t row, std::int64_t column,
                                             int count) const {
    const Pack stored = x.load((matrix * rows + row) * columns + column, count);
    const Pack factors = scales_at(multipliers, matrix, row, column, count);
    const Pack divisors = scales_at(scales, matrix, row, column, count);
    const Pack quotients = tabulate([&](int i) { return stored[i] * factors[i] / divisors[i]; });
    if (codes != DType::int8) {
      count_errors(quotients, quotients, count);
      return saturated_fp8(quotients, codes);
    }
    const Pack zeros = scales_at(zero_points, matrix, row, column, count, 0);
    const Pack shifted = tabulate([&](int i) { return quotients[i] + zeros[i]; });
    count_errors(quotients, shifted, count);
    const std::uint64_t key = row_ids != nullptr ? hash_step(seed, row_ids[matrix * rows + row]) : 0;
    return tabulate([&](int i) {
      const float value =
          row_ids != nullptr && i < count ? shifted[i] + noise_at(key, column_ids[column + i]) : shifted[i];
      return static_cast<std::uint32_t>(truncated(rintf(value < least_integer ? least_integer : value), 127)) & 0xFF;
    });
  }

  __device__ __forceinline__ void count_errors(const Pack& quotients, const Pack& shifted, int count) const {
    if (tallies == nullptr) return;
    const Tally errors = range_errors(quotients, shifted, count, codes);
    if (errors != 0) atomicAdd(tallies + own_thread() % Context::tally_count, errors);
  }
};

void add_tallies(std::int64_t elements, float* counts, const Context& context) {
  Tally* tallies = context.tallies;
  for_each_team(context, 1, Context::tally_count, [=] __device__(std::int64_t, const Team& team) {
    Tally saturated = 0, underflowed = 0;
    for (int i = team.member; i < Context::tally_count; i += team.size) {
      saturated += saturated_in(tallies[i]);
      underflowed += underflowed_in(tallies[i]);
      tallies[i] = 0;
    }
    saturated = team.reduce(saturated, Plus());
    underflowed = team.reduce(underflowed, Plus());
    if (team.member == 0) add_counts(counts, saturated, underflowed, elements);
  });
}

}  // namespace

void run(const kernels::Quantize& kernel, const Context& context) {
  require_code_type("quantize", kernel.codes.values.dtype);
  require_wide("quantize", kernel.x.values);
  if (kernel.x.values.size() == 0) return;
  const Scaled x = Scaled::of(kernel.x), codes = Scaled::of(kernel.codes);
  const ScaleGrid zero_points = Scaled::of({kernel.codes.values, kernel.zero_points, kernel.codes.block}).scales;
  Rounding round{x.values,     x.rows(),    x.columns(),   x.scales,
                 codes.scales, zero_points, codes.dtype(), kernel.symmetric ? -127.0F : -128.0F};
  if (kernel.noise) {
    round.seed = kernel.noise->seed;
    round.row_ids = kernel.noise->row_ids.data<std::int32_t>();
    round.column_ids = kernel.noise->column_ids.data<std::int32_t>();
  }
  if (kernel.counts) round.tallies = context.tallies;

  if (codes.row_major()) {
    const Matrices out = codes.values;
    for_each_row_pack(context, x.matrices() * x.rows(), x.columns(),
                      [=] __device__(std::int64_t line, std::int64_t column, int count) {
                        const std::int64_t matrix = line / round.rows, row = line - matrix * round.rows;
                        out.store(matrix, row, column, count, round(matrix, row, column, count));
                      });
  } else {
    const Matrices out = codes.values.transposed();
    transpose(context, x.matrices(), x.rows(), x.columns(), round,
              [=] __device__(std::int64_t matrix, std::int64_t column, std::int64_t row, int count, const Bits& bits) {
                out.store(matrix, column, row, count, bits);
              });
  }
  if (kernel.counts) add_tallies(x.values.size(), kernel.counts->data<float>(), context);
}

void dequantize(const Scaled& codes, const ScaleGrid& zero_points, const View& out, const Context& context) {
  const Matrices from = codes.values, to = out;
  const ScaleGrid scales = codes.scales;
  const std::int64_t rows = codes.rows();
  for_each_row_pack(context, codes.matrices() * rows, codes.columns(),
                    [=] __device__(std::int64_t line, std::int64_t column, int count) {
                      const std::int64_t matrix = line / rows, row = line - matrix * rows;
                      const Pack values = decode(from.load(matrix, row, column, count), from.elements.dtype);
                      const Pack factors = scales_at(scales, matrix, row, column, count);
                      const Pack zeros = scales_at(zero_points, matrix, row, column, count, 0);
                      const Pack result = tabulate([&](int i) { return (values[i] - zeros[i]) * factors[i]; });
                      to.store(matrix, row, column, count, encode(result, to.elements.dtype));
                    });
}

void run(const kernels::Dequantize& kernel, const Context& context) {
  const Scaled codes = Scaled::of(kernel.codes);
  dequantize(codes, Scaled::of({kernel.codes.values, kernel.zero_points, kernel.codes.block}).scales,
             kernel.out.reshaped(codes.values.shape), context);
}

}  // namespace tessera::detail::cuda

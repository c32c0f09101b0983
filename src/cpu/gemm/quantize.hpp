#pragma once

#include "cpu/gemm/stack.hpp"

namespace tessera::detail::cpu::gemm {

/// One thread's part of a `kernels::Quantize`.
struct Band {
  Operand x;
  Range rows;
  Operand codes;
  Scales zero_points;
  std::uint64_t seed = 0;
  const std::int32_t* row_ids = nullptr;  ///< Null without noise.
  const std::int32_t* column_ids = nullptr;
  bool symmetric = false;
  std::int64_t coming = 2048;  ///< The prefetch distance in x, in bytes.
};

struct RangeErrorCounts {
  std::int64_t saturated = 0, underflowed = 0;

  void operator+=(RangeErrorCounts more) {
    saturated += more.saturated;
    underflowed += more.underflowed;
  }
};

/// Writes the band's codes.
RangeErrorCounts quantize_band(const Band& band);

/// Adds `errors` and `elements` to a kernel's `counts`.
void add_counts(RangeErrorCounts errors, std::int64_t elements, const View& counts);

/// Updates a grid of block amaxes with some rows of x. The amaxes are the bits of floats, which sort as integers in the
/// same order, with NaN above infinity.
void raise_maxima(const Operand& x, Range rows, ScaleBlock block, std::int32_t* maxima, std::int64_t stride);

/// Replaces block amaxes by their scales, as `kernels::ScalesFromRange` would.
void make_scales(float* maxima, std::int64_t count, DType codes, bool power_of_two);

/// `Statistic::abs_max` of a stack that has elements.
void find_maxima(const Stack& x, ScaleBlock block, const View& out, const Context& context);

}  // namespace tessera::detail::cpu::gemm

#pragma once

#include "cpu/gemm/stack.hpp"

namespace tessera::detail::cpu::product {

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
  std::int64_t coming = 2048;  ///< How many bytes after each element of x is one to ask memory for.
};

struct LossCounts {
  std::int64_t saturated = 0, underflowed = 0;

  void operator+=(LossCounts more) {
    saturated += more.saturated;
    underflowed += more.underflowed;
  }
};

/// Writes the band's codes.
LossCounts quantize_band(const Band& band);

/// To the `counts` of a kernel.
void add_counts(LossCounts losses, std::int64_t elements, const View& counts);

/// Raises a grid of maxima to the magnitudes in some rows of x. They are the bits of floats, which as integers are
/// ordered alike, with NaN above infinity.
void raise_maxima(const Operand& x, Range rows, ScaleBlock block, std::int32_t* maxima, std::int64_t stride);

/// Replaces those maxima by their scales, as `kernels::ScalesFromRange` would.
void make_scales(float* maxima, std::int64_t count, DType codes, bool power_of_two);

/// `Statistic::abs_max` of a stack that has elements.
void find_maxima(const Stack& x, ScaleBlock block, const View& out, const Context& context);

}  // namespace tessera::detail::cpu::product

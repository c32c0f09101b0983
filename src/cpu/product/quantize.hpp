#pragma once

#include "cpu/product/stack.hpp"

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
};

struct LossCounts {
  std::int64_t saturated = 0, underflowed = 0;
};

/// `Statistic::abs_max` of a stack that has elements.
void find_maxima(const Stack& x, ScaleBlock block, const View& out, const Context& context);

}  // namespace tessera::detail::cpu::product

#pragma once
// Kernels that walk along the middle one of three dimensions.

#include <cstdint>
#include <limits>

#include "tessera/runtime/view.hpp"

namespace tessera::detail::kernels {

/// Each element of `out` is the sum of `x` up to and including its position. The running sum is a double.
struct CumulativeSum {
  View x, out;           ///< [outer, count, inner]. Of one type, which may be int32: its sums wrap around.
  bool reverse = false;  ///< Sums from the last position down instead.
};

/// `out` is `first` plus the lowest position at which `x` equals `wanted`, or `not_found`. A NaN matches a NaN.
struct FindFirst {
  static constexpr std::int32_t not_found = std::numeric_limits<std::int32_t>::max();

  View x;       ///< [outer, count, inner]
  View wanted;  ///< [outer, inner]
  View out;     ///< int32 [outer, inner]
  std::int32_t first = 0;
};

}  // namespace tessera::detail::kernels

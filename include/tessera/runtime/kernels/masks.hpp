#pragma once
// Kernels that make masks and apply them.

#include <cstdint>

#include "tessera/runtime/view.hpp"

namespace tessera::detail::kernels {

/// A NaN is unequal to everything, and neither less nor greater. `both` and `either` ask which operands are not 0.
enum class Comparison : std::uint8_t { equal, not_equal, less, less_equal, greater, greater_equal, both, either };

/// `out` is 1 where `op(a, b)` holds and 0 elsewhere, for views of one shape.
struct Compare {
  Comparison op;
  View a, b;  ///< With any strides. Both are int32, or neither.
  View out;   ///< int32
};

/// `out` is `a` where `mask` is not 0 and `b` elsewhere, for views of one shape. The inputs have any strides.
struct Select {
  View mask;       ///< int32
  View a, b, out;  ///< Of one type: float32, bfloat16 or int32.
};

/// `out = x / (1 - rate)` for the elements that stay, and `x * 0` for the others. Which stay depends on the seed and on
/// each element's position in a larger array, and is the same on every device.
struct Dropout {
  View x, out;
  Dims origin;  ///< Where `x` starts in the larger array.
  Dims whole;   ///< The larger array's extents.
  std::uint64_t seed = 0;
  float rate = 0;  ///< From 0 to 1.
};

}  // namespace tessera::detail::kernels

#pragma once
// Kernels that fill, copy, map and reduce.

#include <cstdint>

#include "tessera/runtime/view.hpp"

namespace tessera {

/// How values are combined, along a dimension or across ranks.
enum class Reduction : std::uint8_t {
  sum,  ///< It is 0 over no values.
  max,  ///< A NaN wins, and it is minus infinity over no values.
};

}  // namespace tessera

namespace tessera::detail::kernels {

/// Sets every element, of any type.
struct Fill {
  View out;
  float value = 0;
};

/// Copies between views of one shape with any strides, converting between any two types. Narrowing rounds to nearest
/// even and does not saturate; a float becomes an integer by truncation.
struct Copy {
  View from, to;
};

/// Normal values that depend on the seed and on each element's position in a larger array, and on nothing else.
struct RandomNormal {
  View out;
  Dims origin;  ///< Where `out` starts in the larger array.
  Dims whole;   ///< The larger array's extents.
  std::uint64_t seed = 0;
  float deviation = 1;
};

enum class UnaryOp : std::uint8_t {
  exp,
  log,
  sqrt,
  rsqrt,
  tanh,
  sigmoid,
  silu,
  softplus,
  erf,
  gelu,
  gelu_tanh,
  relu,
  abs
};

/// `out = op(x)`.
struct Unary {
  UnaryOp op;
  View x, out;
};

/// `dx = grad * op'(x)`. For `relu` it is 0 where `x <= 0`, whatever `grad` is. The slope of `abs` is 0 at 0 and at
/// NaN.
struct UnaryGradient {
  UnaryOp op;
  View x, grad, dx;
};

/// `out = x * factor + shift`; `out` may be `x`.
struct Affine {
  View x, out;
  float factor = 1;
  float shift = 0;
};

/// `equal` gives 1 or 0. A NaN wins `maximum` and `minimum`. `power` has the special cases of `std::pow`.
enum class BinaryOp : std::uint8_t { add, subtract, multiply, divide, maximum, equal, minimum, power };

/// `out = op(a, b)` for views of one shape. `a` and `b` have any strides, and `out` may be `a`. All three may be
/// int32, which wraps around, except with `divide`, `equal` and `power`.
struct Binary {
  BinaryOp op;
  View a, b, out;
};

/// Reduces the middle dimension. Over no elements a sum is 0 and a maximum is minus infinity.
struct Reduce {
  Reduction op;
  View x;    ///< [outer, count, inner]
  View out;  ///< [outer, inner]
};

/// Adds the sum of the squares of `x` to `total`, one float32.
struct SumSquares {
  View x, total;
};

}  // namespace tessera::detail::kernels

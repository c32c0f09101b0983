#pragma once
// Where the elements of a part lie in a larger array, which is what counter-based random values depend on.

#include <algorithm>
#include <cstdint>

#include "tessera/runtime/dims.hpp"

namespace tessera::detail::cpu {

/// The row-major position in `whole` of element `index` of `part`.
inline std::uint64_t position_in_whole(const Box& part, const Dims& whole, std::int64_t index) {
  std::uint64_t position = 0;
  std::uint64_t stride = 1;
  for (std::size_t dim = whole.size(); dim-- > 0;) {
    position += (part.origin[dim] + index % part.extents[dim]) * stride;
    index /= part.extents[dim];
    stride *= whole[dim];
  }
  return position;
}

/// How many elements of `part` at a time are neighbours in `whole` too.
inline std::int64_t run_length(const Box& part, const Dims& whole) {
  std::int64_t length = 1;
  for (std::size_t dim = whole.size(); dim-- > 0;) {
    length *= part.extents[dim];
    if (part.extents[dim] != whole[dim]) break;
  }
  return length;
}

/// Calls `body(i, position)` for the `count` elements of `part` from `first`, where `i` counts from 0.
template <class Body>
void for_each_position(const Box& part, const Dims& whole, std::int64_t first, std::int64_t count, const Body& body) {
  const std::int64_t length = run_length(part, whole);
  for (std::int64_t i = 0; i < count;) {
    std::uint64_t position = position_in_whole(part, whole, first + i);
    for (const std::int64_t end = std::min(count, i + length - (first + i) % length); i < end; ++i) body(i, position++);
  }
}

}  // namespace tessera::detail::cpu

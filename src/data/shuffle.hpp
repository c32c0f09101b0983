#pragma once
// Counter-based shuffling. Saved runs depend on these exact values.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <utility>

#include "runtime/hash.hpp"

namespace tessera::detail {

/// Where `index` goes in the permutation of `[0, count)` that `key` selects.
constexpr std::int64_t shuffled(std::int64_t index, std::int64_t count, std::uint64_t key) {
  // A Feistel network permutes a power of four; repeating it until the result is in range permutes the range.
  // Halves of under four bits would favour some orders.
  const int half = std::max(4, static_cast<int>(std::bit_width(static_cast<std::uint64_t>(count - 1)) + 1) / 2);
  const std::uint64_t mask = (std::uint64_t{1} << half) - 1;
  auto value = static_cast<std::uint64_t>(index);
  do {
    std::uint64_t left = value >> half;
    std::uint64_t right = value & mask;
    for (std::uint64_t round = 0; round < 8; ++round) {
      left ^= hash_step(hash_step(key, round), right) & mask;
      std::swap(left, right);
    }
    value = left << half | right;
  } while (value >= static_cast<std::uint64_t>(count));
  return static_cast<std::int64_t>(value);
}

/// The row at `place` in an endless stream of passes over a source's `size` rows. With a seed, each has its own order.
constexpr std::int64_t row_in_epochs(std::int64_t place, std::int64_t size, std::size_t source,
                                     std::optional<std::uint64_t> seed) {
  return seed ? shuffled(place % size, size, hash_step(hash_step(source, *seed), place / size)) : place % size;
}

}  // namespace tessera::detail

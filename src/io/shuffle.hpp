#pragma once
// Counter-based hashing and shuffling. Saved runs depend on these exact values.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

namespace tessera::detail {

/// Folds `value` into `state`, with SplitMix64's mixing function.
constexpr std::uint64_t hash_step(std::uint64_t state, std::uint64_t value) {
  std::uint64_t bits = state + (value + 1) * 0x9E3779B97F4A7C15U;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
  return bits ^ (bits >> 31);
}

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

}  // namespace tessera::detail

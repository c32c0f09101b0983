#pragma once
// Counter-based hashing. Initial weights, data order and saved runs depend on these exact values.

#include <cstdint>
#include <string_view>

namespace tessera::detail {

/// Folds `value` into `state`, with SplitMix64's mixing function.
constexpr std::uint64_t hash_step(std::uint64_t state, std::uint64_t value) {
  std::uint64_t bits = state + (value + 1) * 0x9E3779B97F4A7C15U;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
  return bits ^ (bits >> 31);
}

/// Draw number `index` of a seed, uniform in [0, 1).
constexpr double uniform_draw(std::uint64_t seed, std::uint64_t index) {
  return static_cast<double>(hash_step(seed, index) >> 11) * 0x1p-53;
}

/// The low 32 bits as a number in (0, 1].
constexpr float positive_fraction(std::uint64_t bits) {
  return (static_cast<float>(static_cast<std::uint32_t>(bits)) + 0.5F) * 0x1p-32F;
}

/// Folds each byte of `text` into `state`.
constexpr std::uint64_t hash_text(std::uint64_t state, std::string_view text) {
  for (const char c : text) state = hash_step(state, static_cast<unsigned char>(c));
  return state;
}

}  // namespace tessera::detail

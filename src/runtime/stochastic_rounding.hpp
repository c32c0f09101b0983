#pragma once
// Stochastic rounding to bfloat16, which all devices share.

#include <cstdint>

#include "runtime/hash.hpp"

namespace tessera::detail {

/// Random bits for the element at this position. Each 16 of them round one value.
constexpr std::uint64_t rounding_bits(std::uint64_t seed, std::uint64_t position) {
  return hash_step(hash_step(seed, 0), position);
}

/// The bits of a float32 that bfloat16 holds exactly. The low 16 bits of `noise` decide which neighbour it is.
constexpr std::uint32_t rounded_stochastically(std::uint32_t bits, std::uint64_t noise) {
  constexpr std::uint32_t dropped = 0xFFFF, largest = 0x7F7F0000, sign = 0x80000000;
  // Noise must not carry the largest numbers to infinity, or a NaN into its sign.
  return (bits & ~sign) >= largest ? bits : (bits + (static_cast<std::uint32_t>(noise) & dropped)) & ~dropped;
}

}  // namespace tessera::detail

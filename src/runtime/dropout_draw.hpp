#pragma once
// Dropout's decision for one element, which all devices share.

#include <cstdint>

#include "runtime/hash.hpp"
#include "tessera/runtime/kernels/masks.hpp"

namespace tessera::detail {

struct DropoutDraw {
  std::uint64_t stream;
  std::uint64_t threshold;  ///< 32 random bits below it drop the element.
  float scale;

  static DropoutDraw of(const kernels::Dropout& kernel) {
    const double rate = kernel.rate;
    return {hash_step(kernel.seed, 0), static_cast<std::uint64_t>(rate * 0x1p32),
            rate < 1 ? static_cast<float>(1 / (1 - rate)) : 0};
  }

  /// What the element at this position of the larger array is multiplied by.
  constexpr float factor(std::uint64_t position) const {
    return scale * static_cast<float>(hash_step(stream, position) >> 32 >= threshold);
  }
};

}  // namespace tessera::detail

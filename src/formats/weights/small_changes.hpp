#pragma once
// Rounds weights that were FP8 before training, so that changes of less than half a code survive.

#include <cstdint>
#include <span>

#include "tessera/runtime/kernels/quantize.hpp"

namespace tessera::detail {

/// Rows of float32 weights on the host, with the scales that their codes get.
struct ScaledRows {
  std::span<const float> weights, scales;
  std::int64_t width;
  ScaleBlock block;
};

/// `codes` are the e4m3 codes nearest to the weights. If the weights cluster around those, which rounding would simply
/// restore, each code is replaced by a stochastically rounded one. Otherwise they stay, since their error is lower.
void keep_small_changes(const ScaledRows& rows, std::uint64_t seed, std::span<std::byte> codes);

}  // namespace tessera::detail

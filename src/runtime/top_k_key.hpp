#pragma once

#include <bit>
#include <cstdint>

namespace tessera::detail {

/// A top-k sort key: the score above the inverted index, so one integer comparison settles ties and NaNs. Never 0.
using TopKKey = std::uint64_t;

constexpr TopKKey top_k_key(float score, std::int64_t index) {
  const auto bits = std::bit_cast<std::uint32_t>(score + 0.0F);  // The addition turns -0 into +0.
  const std::uint32_t ordered = bits ^ (bits >> 31 == 0 ? 0x80000000U : 0xFFFFFFFFU);
  const bool is_nan = (bits & 0x7FFFFFFFU) > 0x7F800000U;
  return TopKKey{is_nan ? 0 : ordered} << 32 | ~static_cast<std::uint32_t>(index);
}

constexpr std::int32_t index_of(TopKKey key) { return static_cast<std::int32_t>(~key); }

}  // namespace tessera::detail

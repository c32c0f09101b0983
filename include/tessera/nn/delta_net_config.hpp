#pragma once

#include <cstdint>

namespace tessera {

/// The sizes of a gated delta net.
struct DeltaNetConfig {
  std::int64_t key_heads = 2;    ///< The number of query heads, and of key heads.
  std::int64_t value_heads = 4;  ///< A multiple of `key_heads`. Each keeps a state of `key_dim` by `value_dim`.
  std::int64_t key_dim = 32;     ///< The width of a query or key head.
  std::int64_t value_dim = 32;   ///< The width of a value head.
  std::int64_t taps = 4;         ///< The width of the convolution.

  friend bool operator==(const DeltaNetConfig&, const DeltaNetConfig&) = default;
};

}  // namespace tessera

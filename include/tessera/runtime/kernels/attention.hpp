#pragma once
// Attention and RoPE kernels.

#include <cstdint>
#include <optional>

#include "tessera/runtime/view.hpp"

namespace tessera::detail::kernels {

/// Rotates pair i at position p by the float32 angle `p * frequencies[i]`, and multiplies it by `amplitude`.
/// Elements past the last pair are copied.
struct Rope {
  View x, out;       ///< [batch, length, heads, width]
  View frequencies;  ///< float32 [pairs]
  std::int64_t first_position = 0;
  float amplitude = 1;
  bool interleaved = false;  ///< Pair i is (2i, 2i + 1), not (i, i + pairs).
  bool inverse = false;      ///< Rotates the other way, which gives the gradient.
};

/// Causal attention, in memory linear in the length. Query i sees key j if `j <= first_query + i` and their segments
/// are equal. Head h reads KV head `h / (heads / kv_heads)`. A query that sees no key gives zeros, and minus
/// infinity for `log_sum_exp`; with segments, so does one whose own key is not among the keys. If `q`, `k` and `v`
/// are all bfloat16, a device may round the probabilities and the gradients that it multiplies to that too.
struct Attention {
  View q;                        ///< [batch, length, heads, width]
  View k;                        ///< [batch, kv_length, kv_heads, width]
  View v;                        ///< [batch, kv_length, kv_heads, v_width]
  View out;                      ///< [batch, length, heads, v_width]
  View log_sum_exp;              ///< float32 [batch, heads, length], an output.
  std::optional<View> segments;  ///< int32 [batch, kv_length]. Query i has that of key `first_query + i`.
  std::int64_t first_query = 0;
  float scale = 1;
};

struct AttentionGradient {
  Attention forward;  ///< As it was run: its outputs are read.
  View grad;
  View dq, dk, dv;
};

}  // namespace tessera::detail::kernels

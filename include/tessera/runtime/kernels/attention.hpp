#pragma once
// Attention and RoPE kernels.

#include <algorithm>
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
  bool interleaved = false;         ///< Pair i is (2i, 2i + 1), not (i, i + pairs).
  bool inverse = false;             ///< Rotates the other way, which gives the gradient.
  std::optional<View> positions{};  ///< int32 [batch, length]. Without them, each row counts from `first_position`.
};

/// Flash attention: its memory is linear in the length. Query i stands at key `first_query + i`, its own, and sees the
/// keys from `keys_before` before that one to `keys_after` after it whose segment equals its own. The defaults are
/// causal. Head h reads KV head `h / (heads / kv_heads)` (GQA).
///
/// A query that sees no key gives zeros, and minus infinity for `log_sum_exp`. So does one that has no segment while
/// the keys have. If `q`, `k` and `v` are all bfloat16, a device may round the probabilities and the gradients that it
/// multiplies to that too.
struct Attention {
  /// More keys than any array has, and few enough that sums with it do not overflow.
  static constexpr std::int64_t unlimited = std::int64_t{1} << 60;

  View q;                        ///< [batch, length, heads, width]
  View k;                        ///< [batch, kv_length, kv_heads, width]
  View v;                        ///< [batch, kv_length, kv_heads, v_width]
  View out;                      ///< [batch, length, heads, v_width]
  View log_sum_exp;              ///< float32 [batch, heads, length], an output.
  std::optional<View> segments;  ///< int32 [batch, kv_length]
  std::int64_t first_query = 0;
  float scale = 1;
  std::int64_t keys_before = unlimited, keys_after = 0;  ///< From 0 to `unlimited`.
  std::int64_t filled_keys = unlimited;  ///< Later keys are the unwritten end of a KV cache, which no query sees.
  float soft_cap = 0;                    ///< If it is not 0, a scaled score s becomes `soft_cap * tanh(s / soft_cap)`.
  std::optional<View> query_segments{};  ///< int32 [batch, length]. Without them, a query has its own key's segment.

  std::int64_t key_count() const { return std::min(k.shape[1], filled_keys); }
  /// Segments aside, query i sees the keys from `first_key(i)` up to `end_key(i)`. Neither falls as i rises.
  std::int64_t first_key(std::int64_t i) const {
    return std::clamp<std::int64_t>(first_query + i - keys_before, 0, key_count());
  }
  std::int64_t end_key(std::int64_t i) const {
    return std::clamp<std::int64_t>(first_query + i + keys_after + 1, 0, key_count());
  }

  /// The pairs of a query and a key that it sees, segments aside, in one head of one row.
  double visible_pairs() const {
    const std::int64_t length = q.shape[1], keys = key_count();
    // The sum of `clamp(t, 0, keys)` over all t below `end`.
    const auto sum_below = [keys](std::int64_t end) {
      const auto rising = static_cast<double>(std::clamp<std::int64_t>(end, 0, keys));
      return rising * (rising - 1) / 2 + rising * static_cast<double>(std::max<std::int64_t>(end - keys, 0));
    };
    const auto sum_over_queries = [&](std::int64_t offset) {
      const std::int64_t start = std::clamp(first_query + offset, -length, keys);
      return sum_below(start + length) - sum_below(start);
    };
    return sum_over_queries(keys_after + 1) - sum_over_queries(-keys_before);
  }
};

struct AttentionGradient {
  Attention forward;  ///< As it was run: its outputs are read.
  View grad;
  View dq, dk, dv;
};

}  // namespace tessera::detail::kernels

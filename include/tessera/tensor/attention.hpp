#pragma once
// RoPE and flash attention. Operands have four dimensions, in this order: batch, length, heads, width.

#include <cstdint>
#include <optional>

#include "tessera/layout/network_rules.hpp"
#include "tessera/tensor/sharded_tensor.hpp"

namespace tessera {

class DecodingCache;

/// Which elements `rope` pairs, and where its positions start.
struct RopeOptions {
  float amplitude = 1;              ///< Multiplies the rotated pairs.
  bool interleaved = false;         ///< Pair i is elements (2i, 2i + 1), not (i, i + pairs).
  std::int64_t first_position = 0;  ///< The position of each row's first token.
  /// [batch, length]: a position for each token, in place of counting from `first_position`.
  std::optional<ShardedTensor<std::int32_t, Auto>> positions{};
};

/// Which keys a query sees, and how it scores them. The options combine freely.
struct AttentionOptions {
  /// Multiplies the scores; by default `1 / sqrt(width)`.
  std::optional<float> scale{};
  /// [batch, the keys' length], for packed documents and padding. A query sees only the keys that have its id.
  std::optional<ShardedTensor<std::int32_t, Auto>> segments{};
  /// The KV cache. Keys, values and segments are then those of the new tokens alone, and join the cache's. One tensor
  /// that is passed as both keys and values is kept once.
  DecodingCache* cache = nullptr;
  /// If false, a query sees later keys too, and the keys may have any length.
  bool causal = true;
  /// A sliding window: a query sees only the keys that are less than this far from its own.
  std::optional<std::int64_t> window{};
  /// Replaces each scaled score s by `soft_cap * tanh(s / soft_cap)`.
  std::optional<float> soft_cap{};
  /// [batch, the queries' length], for cross-attention with `segments`. By default a query has its own key's id.
  std::optional<ShardedTensor<std::int32_t, Auto>> query_segments{};
  /// [batch, the queries' length], for a layer to pass to `rope`. They do not affect which keys a query sees.
  std::optional<ShardedTensor<std::int32_t, Auto>> positions{};
};

namespace detail {

Value rope(const Value& x, const Value& frequencies, const RopeOptions& options);
Value rms_norm_and_rope(const Value& x, const Value& scale, float epsilon, const Value& frequencies,
                        const RopeOptions& options);
Value attention(const Value& q, const Value& k, const Value& v, const AttentionOptions& options);

}  // namespace detail

/// Rotates pair i of each head at position p by the angle `p * frequencies[i]`. Elements past the last pair stay.
template <Real T, class Spec>
auto rope(const ShardedTensor<T, Spec>& x, const ShardedTensor<float, P<"pairs">>& frequencies,
          const RopeOptions& options = {}) {
  using Out = detail::Result<"rope", rules::rope, Spec>;
  return ShardedTensor<T, Out>(detail::trusted, detail::rope(x.untyped(), frequencies.untyped(), options));
}

/// Flash attention, causal by default: the scores are never stored. The queries stand at the last positions of the
/// keys' length, and consecutive query heads share a key and value head (GQA).
template <Real T, class Q, class K, class V>
auto attention(const ShardedTensor<T, Q>& q, const ShardedTensor<T, K>& k, const ShardedTensor<T, V>& v,
               const AttentionOptions& options = {}) {
  using Out = detail::Result<"attention", rules::attention, Q, K, V>;
  return ShardedTensor<T, Out>(detail::trusted, detail::attention(q.untyped(), k.untyped(), v.untyped(), options));
}

}  // namespace tessera

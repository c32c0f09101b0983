#pragma once
// Rotary positions and attention. Operands have four dimensions, in this order: batch, length, heads, width.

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
  std::int64_t first_position = 0;  ///< That of the first element along the length.
};

/// What `attention` needs besides its operands.
struct AttentionOptions {
  /// Multiplies the scores; by default `1 / sqrt(width)`.
  std::optional<float> scale{};
  /// For packed documents: batch by the keys' length. A position attends only to those with the same id.
  std::optional<ShardedTensor<std::int32_t, Auto>> segments{};
  /// For decoding: the keys and values are those of the new positions alone, and join the cache's. One tensor that is
  /// passed as both is kept once.
  DecodingCache* cache = nullptr;
};

namespace detail {

Value rope(const Value& x, const Value& frequencies, const RopeOptions& options);
Value attention(const Value& q, const Value& k, const Value& v, const AttentionOptions& options);

}  // namespace detail

/// Rotates pair i of each head at position p by the angle `p * frequencies[i]`. Elements past the last pair stay.
template <Real T, class Spec>
auto rope(const ShardedTensor<T, Spec>& x, const ShardedTensor<float, P<"pairs">>& frequencies,
          const RopeOptions& options = {}) {
  using Out = detail::Result<"rope", rules::rope, Spec>;
  return ShardedTensor<T, Out>(detail::trusted, detail::rope(x.untyped(), frequencies.untyped(), options));
}

/// Causal attention, in tiles: the scores are never stored. The queries are the last positions of the keys' length,
/// and consecutive query heads share a key and value head.
template <Real T, class Q, class K, class V>
auto attention(const ShardedTensor<T, Q>& q, const ShardedTensor<T, K>& k, const ShardedTensor<T, V>& v,
               const AttentionOptions& options = {}) {
  using Out = detail::Result<"attention", rules::attention, Q, K, V>;
  return ShardedTensor<T, Out>(detail::trusted, detail::attention(q.untyped(), k.untyped(), v.untyped(), options));
}

}  // namespace tessera

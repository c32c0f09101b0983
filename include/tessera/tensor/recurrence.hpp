#pragma once
// The two recurrences of Gated DeltaNet (linear attention): a causal conv1d and the gated delta rule.

#include <cstdint>
#include <optional>

#include "tessera/layout/recurrence_rules.hpp"
#include "tessera/tensor/sharded_tensor.hpp"

namespace tessera {

class DecodingCache;

/// Where a recurrence starts from. By default that is zeros, at the start of each row.
struct RecurrenceOptions {
  /// Segment ids of packed documents, [batch, length]. The recurrence restarts wherever the id changes.
  std::optional<ShardedTensor<std::int32_t, Auto>> segments{};
  /// For decoding: the rows continue those that the cache has seen.
  DecodingCache* cache = nullptr;
};

namespace detail {

Value causal_convolution(const Value& x, const Value& weights, const RecurrenceOptions& options);
Value delta_rule(const Value& q, const Value& k, const Value& v, const Value& log_decay, const Value& beta,
                 const RecurrenceOptions& options);

}  // namespace detail

/// A depthwise causal conv1d followed by silu. Each channel's last tap weights the current position.
template <Real T, class Spec, Operand Weights>
auto causal_convolution(const ShardedTensor<T, Spec>& x, const Weights& weights,
                        const RecurrenceOptions& options = {}) {
  using Out = detail::Result<"causal_convolution", rules::causal_convolution, Spec, typename Weights::spec>;
  return ShardedTensor<T, Out>(detail::trusted,
                               detail::causal_convolution(x.untyped(), weights.untyped(DType::float32), options));
}

/// The gated delta rule. Keys are scaled to length 1, and queries to `1 / sqrt(width)`. Each value head then keeps a
/// float32 state S, and at each position does `S *= exp(log_decay)`, `S += beta k (v - S^T k)^T`, and gives `S^T q`.
template <Real T, class Q, class K, class V, class Decay, class Beta>
auto delta_rule(const ShardedTensor<T, Q>& q, const ShardedTensor<T, K>& k, const ShardedTensor<T, V>& v,
                const ShardedTensor<float, Decay>& log_decay, const ShardedTensor<float, Beta>& beta,
                const RecurrenceOptions& options = {}) {
  using Out = detail::Result<"delta_rule", rules::delta_rule, Q, K, V, Decay, Beta>;
  return ShardedTensor<T, Out>(detail::trusted, detail::delta_rule(q.untyped(), k.untyped(), v.untyped(),
                                                                   log_decay.untyped(), beta.untyped(), options));
}

}  // namespace tessera

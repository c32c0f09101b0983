#pragma once
// What goes into and comes out of a transformer's blocks.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "tessera/layout/logical_rules.hpp"
#include "tessera/tensor/attention.hpp"
#include "tessera/tensor/decoding_cache.hpp"
#include "tessera/tensor/dropout.hpp"
#include "tessera/tensor/gradient.hpp"
#include "tessera/tensor/reshard.hpp"

namespace tessera {
namespace detail {

/// The spec that a rule derives from others, in the mode of `Rules`.
template <class Rules, auto Rule, class... Specs>
using Derived = InMode<Rules, SpecOf<Applied<"placement", Rule, Specs...>>>;

constexpr Verdict partial_rule(const Layout& x, const Layout& summed) {
  return accept(x.with_unreduced(summed.splitting()));
}

constexpr Verdict total_rule(const Layout& summed) { return partial_rule({}, summed); }

/// `x` on every rank along the experts' axes.
constexpr Verdict gathered_rule(const Layout& x, const Layout& experts) {
  return {x.without_axes(experts.splitting()).with_reduced(x.reduced() | experts.splitting())};
}

}  // namespace detail

/// The context of one forward pass: what its layers share, and what they report besides their output.
struct Pass {
  AttentionOptions attention{};  ///< The batch's segments and positions, and the KV cache when decoding.
  bool training = false;         ///< Routers count their choices.
  bool wants_balance = false;    ///< Each router adds its aux loss, summed over the sequences, to `balance_losses`.
  /// One scalar for each router so far.
  std::vector<ShardedTensor<float, Auto>> balance_losses{};
  /// Activation checkpointing: layers keep their inputs, and the backward pass runs them again.
  bool recompute = false;
  /// The keys for `dropout`. It is empty outside training, and if the batch has no `dropout_seed`.
  std::optional<RandomStream> random{};
  /// A schedule sets it, to run other work while an exchange of this pass is under way.
  std::function<void()> yield{};

  /// The position of the rows' first token: 0, or when decoding the number that the KV cache has seen. If the
  /// rows' lengths differ, it is that of the longest, and `attention.positions` has each token's own.
  std::int64_t first_position() const { return attention.cache != nullptr ? attention.cache->length() : 0; }

  /// The result of an exchange. Under the batch split, the other half of the batch computes in the meantime.
  template <Element T, class Spec>
  ShardedTensor<T, Spec> wait(Pending<T, Spec>&& exchange) const {
    const Pending<T, Spec> taken = std::move(exchange);  // Its buffers are freed on return.
    if (yield) yield();
    return taken.wait();
  }
};

/// `layer(x, pass)`. Under `Pass::recompute` it keeps only `x`, so `layer` must live until the backward pass.
template <class Layer, Real T, class Spec>
ShardedTensor<T, Spec> remat_layer(const Layer& layer, const ShardedTensor<T, Spec>& x, Pass& pass) {
  if (!pass.recompute) return layer(x, pass);
  const auto inner = std::make_shared<Pass>(Pass{.attention = pass.attention,
                                                 .training = pass.training,
                                                 .wants_balance = pass.wants_balance,
                                                 .random = pass.random});
  auto y = remat([&layer, inner](const ShardedTensor<T, Spec>& in) { return layer(in, *inner); }, x);
  if (!inner->balance_losses.empty()) {
    throw InputError(
        "remat_layer: the layer's aux loss would get no gradient. Call the layer directly, give its attention to "
        "remat_if, and set ExpertsOptions::recompute.");
  }
  inner->training = false;  // The second run must not count again.
  return y;
}

/// The layout of the residual stream (the hidden states between layers), where every block leaves its result.
template <class Rules>
using StreamSpec = OnStream<Rules, "batch length embed">;

/// The layout of a block's input. Resharding the stream to it is the block's one all-gather over `tensor`.
template <class Rules>
using BlockInputSpec = Shared<Rules, "batch length embed">;

/// The layout of a feed-forward block's output before its one reduce-scatter over `tensor`.
template <class Rules>
using PartialSpec =
    detail::Derived<Rules, detail::partial_rule, InUse<Rules, "batch length embed">, InUse<Rules, "mlp">>;

}  // namespace tessera

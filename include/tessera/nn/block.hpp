#pragma once
// What goes into and comes out of a transformer's blocks.

#include <optional>
#include <vector>

#include "tessera/layout/logical_rules.hpp"
#include "tessera/quant/recipe.hpp"
#include "tessera/tensor/attention.hpp"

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

/// What the layers of one forward pass share, and what they report besides their output.
struct Pass {
  AttentionOptions attention{};    ///< The documents' segments, and the cache when decoding.
  std::optional<Recipe> recipe{};  ///< Is handed to every product, in place of its weight's own.
  bool training = false;           ///< Routers count their choices.
  bool wants_balance = false;      ///< Each router adds its balance loss, summed over the sequences, to the list below.
  /// One scalar for each router so far.
  std::vector<ShardedTensor<float, Auto>> balance_losses{};
};

/// The layout of the residual stream, where every block leaves its result.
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

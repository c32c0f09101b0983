#pragma once
// Choosing along the last dimension, as routers do.

#include <cstdint>
#include <optional>
#include <utility>

#include "tessera/layout/expert_rules.hpp"
#include "tessera/tensor/sharded_tensor.hpp"

namespace tessera {

/// A bias and a group limit for `top_k`. By default it takes the best of all scores.
struct TopKOptions {
  /// Added to the scores before choosing; it has just their last dimension.
  std::optional<ShardedTensor<float, Auto>> bias{};
  std::int64_t groups = 1;            ///< The scores form this many groups of consecutive positions.
  std::int64_t kept_groups = 1;       ///< Only the best so many groups are chosen from.
  std::int64_t scored_per_group = 1;  ///< A group's score is the sum of its 1 or 2 best.
};

/// What `top_k` chose.
template <class Spec>
struct Chosen {
  ShardedTensor<std::int32_t, Spec> choices;  ///< Best first; a tie goes to the lower position.
  ShardedTensor<std::int32_t, Auto> counts;   ///< How often each position was chosen, as a pending sum over the ranks.
};

namespace detail {

std::pair<Value, Value> top_k(const Value& scores, const Name& choice, std::int64_t k, const TopKOptions& options);
Value take_along(const Value& x, const Value& index);
Value put_along(const Value& x, const Value& index, const Name& dim, const Extent& extent);

}  // namespace detail

/// The positions of the `k` best scores along the last dimension, which becomes `Choice`. No gradient flows through it.
template <Text Choice, class Spec>
auto top_k(const ShardedTensor<float, Spec>& scores, std::int64_t k, const TopKOptions& options = {}) {
  using New = detail::OneName<Choice>;
  using Out = detail::Result<"top_k", rules::top_k, Spec, New>;
  const auto [choices, counts] = detail::top_k(scores.untyped(), detail::argument<New>, k, options);
  return Chosen<Out>{ShardedTensor<std::int32_t, Out>(detail::trusted, choices),
                     ShardedTensor<std::int32_t, Auto>(detail::trusted, counts)};
}

/// The elements of the last dimension of `x` that `index` names.
template <Real T, class Spec, class Index>
auto take_along(const ShardedTensor<T, Spec>& x, const ShardedTensor<std::int32_t, Index>& index) {
  using Out = detail::Result<"take_along", rules::take_along, Spec, Index>;
  return ShardedTensor<T, Out>(detail::trusted, detail::take_along(x.untyped(), index.untyped()));
}

/// Zeros with a last dimension `Dim`, plus the elements of `x` at the places that `index` names.
template <Text Dim, Real T, class Spec, class Index>
auto put_along(const ShardedTensor<T, Spec>& x, const ShardedTensor<std::int32_t, Index>& index, std::int64_t extent) {
  using New = detail::OneName<Dim>;
  using Out = detail::Result<"put_along", rules::put_along, Spec, Index, New>;
  return ShardedTensor<T, Out>(detail::trusted,
                               detail::put_along(x.untyped(), index.untyped(), detail::argument<New>, extent));
}

}  // namespace tessera

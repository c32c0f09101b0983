#pragma once
// Grouped GEMMs for MoE experts, which a recipe may quantize to fp8 or int8.

#include "tessera/parameter/parameter.hpp"
#include "tessera/tensor/grouped.hpp"

namespace tessera {
namespace detail {

Value gmm(const Value& x, const Value& w, const Value& sizes, const Recipe& recipe);
Value gmm(const Value& x, const AnyParameter& weight, const Layout& in_use, const Value& sizes,
          const std::optional<Recipe>& recipe);
std::vector<Value> merged_gmm(const Value& x, std::span<const WeightUse> weights, const Value& sizes,
                              const std::optional<Recipe>& recipe);
Value tgmm(const Value& a, const Value& b, const Value& sizes, const Recipe& recipe);

}  // namespace detail

/// `gmm` with a weight, under `recipe` or else under the parameter's own.
template <Real T, class X, class W, class Sizes>
auto gmm(const ShardedTensor<T, X>& x, const Weight<W>& weight, const ShardedTensor<std::int32_t, Sizes>& sizes,
         const std::optional<Recipe>& recipe = {}) {
  return detail::GmmResult<T, X, W, Sizes>(
      detail::trusted, detail::gmm(x.untyped(), weight.parameter(), weight.layout(), sizes.untyped(), recipe));
}

/// A tuple of the grouped GEMMs of `x` with each weight, fused into one kernel as in `einsum_each`.
template <Real T, class X, class... W, class Sizes>
auto gmm_each(const ShardedTensor<T, X>& x, const std::tuple<Weight<W>...>& weights,
              const ShardedTensor<std::int32_t, Sizes>& sizes, const std::optional<Recipe>& recipe = {}) {
  return detail::typed_results<detail::GmmResult<T, X, W, Sizes>...>(
      detail::merged_gmm(x.untyped(), detail::untyped_weights(weights), sizes.untyped(), recipe));
}

/// `gmm` with matrices that are a plain tensor, under `recipe`.
template <Real T, class X, class W, class Sizes>
auto gmm(const ShardedTensor<T, X>& x, const ShardedTensor<T, W>& w, const ShardedTensor<std::int32_t, Sizes>& sizes,
         const Recipe& recipe) {
  return detail::GmmResult<T, X, W, Sizes>(detail::trusted,
                                           detail::gmm(x.untyped(), w.untyped(), sizes.untyped(), recipe));
}

/// `tgmm` under `recipe`, with `a` as the activations and `b` as the weights.
template <Real T, class A, class B, class Sizes>
auto tgmm(const ShardedTensor<T, A>& a, const ShardedTensor<T, B>& b, const ShardedTensor<std::int32_t, Sizes>& sizes,
          const Recipe& recipe) {
  return detail::TgmmResult<T, A, B, Sizes>(detail::trusted,
                                            detail::tgmm(a.untyped(), b.untyped(), sizes.untyped(), recipe));
}

}  // namespace tessera

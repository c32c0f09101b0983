#pragma once
// GEMMs that a recipe may quantize to fp8 or int8. Scales are reduced across shards, so codes are the same on any mesh.

#include "tessera/parameter/parameter.hpp"
#include "tessera/tensor/einsum.hpp"

namespace tessera {
namespace detail {

Value einsum(const Value& a, const Value& b, const Layout& out, const Recipe& recipe);
Value einsum(const Value& x, const AnyParameter& weight, const Layout& in_use, const Layout& out,
             const std::optional<Recipe>& recipe);
std::vector<Value> merged_einsum(const Value& x, std::span<const WeightUse> weights, std::span<const Layout> outs,
                                 const std::optional<Recipe>& recipe);

}  // namespace detail

/// `einsum` with a weight, under `recipe` or else under the parameter's own.
template <Text Out, Real T, class A, class B>
auto einsum(const ShardedTensor<T, A>& x, const Weight<B>& weight, const std::optional<Recipe>& recipe = {}) {
  const Layout out = detail::infer_einsum(x.layout(), weight.layout(), detail::argument<detail::NameList<Out>>);
  return ShardedTensor<T, detail::Inferred<Out, A, B>>(
      detail::trusted, detail::einsum(x.untyped(), weight.parameter(), weight.layout(), out, recipe));
}

/// `einsum` with a weight, given the result's layout.
template <NamesLayout Target, Real T, class A, class B>
auto einsum(const ShardedTensor<T, A>& x, const Weight<B>& weight, const std::optional<Recipe>& recipe = {}) {
  return ShardedTensor<T, detail::Requested<Target, A, B>>(
      detail::trusted, detail::einsum(x.untyped(), weight.parameter(), weight.layout(), Target::layout, recipe));
}

/// A tuple of the products of `x` with each weight, each in its layout of `Targets`, as in a fused QKV projection. They
/// run as one kernel in each pass, which also sums the terms of the gradient of `x`.
template <NamesLayout... Targets, Real T, class A, class... B>
auto einsum_each(const ShardedTensor<T, A>& x, const std::tuple<Weight<B>...>& weights,
                 const std::optional<Recipe>& recipe = {}) {
  return detail::typed_results<ShardedTensor<T, detail::Requested<Targets, A, B>>...>(detail::merged_einsum(
      x.untyped(), detail::untyped_weights(weights), std::array<Layout, sizeof...(B)>{Targets::layout...}, recipe));
}

/// `einsum` of an activation and a weight that is a plain tensor, under `recipe`.
template <Text Out, Real T, class A, class B>
auto einsum(const ShardedTensor<T, A>& x, const ShardedTensor<T, B>& weight, const Recipe& recipe) {
  const Layout out = detail::infer_einsum(x.layout(), weight.layout(), detail::argument<detail::NameList<Out>>);
  return ShardedTensor<T, detail::Inferred<Out, A, B>>(detail::trusted,
                                                       detail::einsum(x.untyped(), weight.untyped(), out, recipe));
}

/// `einsum` with a plain tensor under `recipe`, given the result's layout.
template <NamesLayout Target, Real T, class A, class B>
auto einsum(const ShardedTensor<T, A>& x, const ShardedTensor<T, B>& weight, const Recipe& recipe) {
  return ShardedTensor<T, detail::Requested<Target, A, B>>(
      detail::trusted, detail::einsum(x.untyped(), weight.untyped(), Target::layout, recipe));
}

}  // namespace tessera

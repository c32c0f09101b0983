#pragma once
// The product of two tensors. Dimensions that both have are contracted, unless the result has them too.

#include "tessera/layout/einsum_rules.hpp"
#include "tessera/tensor/operand.hpp"

namespace tessera {
namespace detail {

/// The layout that einsum gives a result with these names. Where the rule refuses, it is auto mode's choice.
Layout infer_einsum(const Layout& a, const Layout& b, const Names& out);
/// The result has the element type of `a`.
Value einsum(const Value& a, const Value& b, const Layout& out);

template <Text Out, class A, class B>
using Inferred = Result<"einsum", rules::einsum, A, B, NameList<Out>>;

template <class Target, class A, class B>
using Requested = Named<Target, Result<"einsum", rules::einsum_to, A, B, Target>>;

template <class A, class B>
concept WeightFirst = TensorOrWeight<A> && !TypedTensor<A> && TypedTensor<B>;

template <class A, class B>
concept MisusedInEinsum = is_bare_parameter<A> || is_bare_parameter<B> || WeightFirst<A, B>;

/// Stands for the product, so that the assertion here or in `term` is the only error.
template <class A, class B>
ShardedTensor<ElementOf<A, B>, Refused> refused_einsum(const A& a, const B& b) {
  static_assert(!WeightFirst<A, B>, "einsum takes the weight second: swap the operands, since dimensions meet by name");
  using T = ElementOf<A, B>;
  return {trusted, einsum(term<T>(a), term<T>(b), {})};
}

}  // namespace detail

/// Whether `einsum<Out>` accepts tensors with these specs.
template <class A, class B, Text Out>
concept Contractible = detail::Allowed<rules::einsum, A, B, detail::NameList<Out>>;

/// Given the result's dimension names, as in `einsum<"batch mlp">(x, w)`, infers its layout. It never communicates.
template <Text Out, Real T, class A, class B>
auto einsum(const ShardedTensor<T, A>& a, const ShardedTensor<T, B>& b) {
  const Layout out = detail::infer_einsum(a.layout(), b.layout(), detail::argument<detail::NameList<Out>>);
  return ShardedTensor<T, detail::Inferred<Out, A, B>>(detail::trusted, detail::einsum(a.untyped(), b.untyped(), out));
}

/// Given the result's layout, as in `einsum<P<"batch@data embed">>(h, w)`, communicates as needed to reach it.
template <NamesLayout Target, Real T, class A, class B>
auto einsum(const ShardedTensor<T, A>& a, const ShardedTensor<T, B>& b) {
  return ShardedTensor<T, detail::Requested<Target, A, B>>(detail::trusted,
                                                           detail::einsum(a.untyped(), b.untyped(), Target::layout));
}

///@{
/// A parameter without `.as<...>()`, or a weight that comes first, is refused in one short error with the remedy.
template <Text Out, class A, class B, class... Options>
  requires detail::MisusedInEinsum<A, B>
auto einsum(const A& a, const B& b, const Options&... /*options*/) {
  return detail::refused_einsum(a, b);
}
template <NamesLayout Target, class A, class B, class... Options>
  requires detail::MisusedInEinsum<A, B>
auto einsum(const A& a, const B& b, const Options&... /*options*/) {
  return detail::refused_einsum(a, b);
}
///@}

}  // namespace tessera

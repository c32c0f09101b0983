#pragma once
// Repeating a tensor along new dimensions. Operations never do so to both operands unasked, since a misspelled
// dimension would then give an outer product instead of an error.

#include "tessera/layout/shape_rules.hpp"
#include "tessera/tensor/sharded_tensor.hpp"

namespace tessera {
namespace detail {

Value expand(const Value& x, const Name& dim, const Extent& extent);
Value expand_like(const Value& x, const Value& other);

}  // namespace detail

/// `x` repeated along a new last dimension, which is whole: `expand<"heads">(x, 8)`.
template <Text Dim, Element T, class Spec>
auto expand(const ShardedTensor<T, Spec>& x, const Extent& extent) {
  using New = detail::OneName<Dim>;
  using Out = detail::Result<"expand", rules::expand, Spec, New>;
  return ShardedTensor<T, Out>(detail::trusted, detail::expand(x.untyped(), detail::argument<New>, extent));
}

/// `x` repeated along the dimensions that only `other` has, which come last and are split as in `other`. So
/// `expand_like(rows, columns) >= columns` compares every row with every column.
template <Element T, class Spec, Element U, class Other>
auto expand_like(const ShardedTensor<T, Spec>& x, const ShardedTensor<U, Other>& other) {
  using Out = detail::Result<"expand_like", rules::expand_like, Spec, Other>;
  return ShardedTensor<T, Out>(detail::trusted, detail::expand_like(x.untyped(), other.untyped()));
}

}  // namespace tessera

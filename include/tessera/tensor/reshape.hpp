#pragma once
// Reordering, renaming, regrouping, joining and cutting dimensions. Only `split_heads` may communicate.

#include <cstdint>

#include "tessera/layout/shape_rules.hpp"
#include "tessera/tensor/sharded_tensor.hpp"

namespace tessera {
namespace detail {

Value transpose(const Value& x, const Names& order);
Value rename(const Value& x, const Name& from, const Name& to);
/// With `automatic`, a first part whose shards would be unequal is gathered, not refused.
Value split(const Value& x, const Name& whole, const Names& parts, const Shape& extents, bool automatic = false);
Value split_heads(const Value& x, const Name& whole, const Names& parts, std::int64_t heads);
Value merge(const Value& x, const Names& parts, const Name& whole, bool automatic = false);
Value concatenate(const Value& a, const Value& b, const Name& dim);
Value slice(const Value& x, const Name& dim, std::int64_t first, std::int64_t count);

}  // namespace detail

/// The dimensions in another order, as in `transpose<"length batch">(x)`.
template <Text Order, Element T, class Spec>
auto transpose(const ShardedTensor<T, Spec>& x) {
  using List = detail::NameList<Order>;
  using Out = detail::Result<"transpose", rules::transpose, Spec, List>;
  return ShardedTensor<T, Out>(detail::trusted, detail::transpose(x.untyped(), detail::argument<List>));
}

/// Another name for one dimension. It costs nothing.
template <Text From, Text To, Element T, class Spec>
auto rename(const ShardedTensor<T, Spec>& x) {
  using Old = detail::OneName<From>;
  using New = detail::OneName<To>;
  using Out = detail::Result<"rename", rules::rename, Spec, Old, New>;
  return ShardedTensor<T, Out>(detail::trusted,
                               detail::rename(x.untyped(), detail::argument<Old>, detail::argument<New>));
}

/// One dimension as several, as in `split<"embed", "heads head_dim">(x, {8, 64})`. The first part takes its axes, and
/// their sizes must divide that part's extent.
template <Text Whole, Text Parts, Element T, class Spec>
auto split(const ShardedTensor<T, Spec>& x, const Shape& extents) {
  using Old = detail::OneName<Whole>;
  using New = detail::NameList<Parts>;
  using Out = detail::Result<"split", rules::split, Spec, Old, New>;
  return ShardedTensor<T, Out>(detail::trusted, detail::split(x.untyped(), detail::argument<Old>, detail::argument<New>,
                                                              extents, std::same_as<Out, Auto>));
}

/// Splits a dimension into `heads` heads and their width. If the shards do not divide the heads, each head is repeated
/// as few times as makes them do so, and the copies' gradients are summed.
template <Text Whole, Text Parts, Real T, class Spec>
auto split_heads(const ShardedTensor<T, Spec>& x, std::int64_t heads) {
  using Old = detail::OneName<Whole>;
  using New = detail::NameList<Parts>;
  using Out = detail::Result<"split_heads", rules::split_heads, Spec, Old, New>;
  return ShardedTensor<T, Out>(detail::trusted,
                               detail::split_heads(x.untyped(), detail::argument<Old>, detail::argument<New>, heads));
}

/// Neighbouring dimensions as one, as in `merge<"heads head_dim", "embed">(x)`. Only the first may be split.
template <Text Parts, Text Whole, Element T, class Spec>
auto merge(const ShardedTensor<T, Spec>& x) {
  using Old = detail::NameList<Parts>;
  using New = detail::OneName<Whole>;
  using Out = detail::Result<"merge", rules::merge, Spec, Old, New>;
  return ShardedTensor<T, Out>(detail::trusted, detail::merge(x.untyped(), detail::argument<Old>, detail::argument<New>,
                                                              std::same_as<Out, Auto>));
}

/// `a` and then `b` along `Dim`, which is not split. They have the same layout.
template <Text Dim, Element T, class A, class B>
auto concatenate(const ShardedTensor<T, A>& a, const ShardedTensor<T, B>& b) {
  using Along = detail::OneName<Dim>;
  using Out = detail::Result<"concatenate", rules::concatenate, A, B, Along>;
  return ShardedTensor<T, Out>(detail::trusted, detail::concatenate(a.untyped(), b.untyped(), detail::argument<Along>));
}

/// `count` positions of `Dim`, which is not split, from `first`.
template <Text Dim, Element T, class Spec>
auto slice(const ShardedTensor<T, Spec>& x, std::int64_t first, std::int64_t count) {
  using Along = detail::OneName<Dim>;
  using Out = detail::Result<"slice", rules::slice, Spec, Along>;
  return ShardedTensor<T, Out>(detail::trusted, detail::slice(x.untyped(), detail::argument<Along>, first, count));
}

}  // namespace tessera

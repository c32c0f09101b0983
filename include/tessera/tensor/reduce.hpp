#pragma once
// Reductions. Over a split dimension they all-reduce, unless the caller names another layout for the result.

#include "tessera/layout/shape_rules.hpp"
#include "tessera/tensor/sharded_tensor.hpp"

namespace tessera {
namespace detail {

Value sum(const Value& x, const Names& over);
Value sum_to(const Value& x, const Layout& to);
Value mean(const Value& x, const Names& over);
Value max(const Value& x, const Names& over);
Value softmax(const Value& x, const Names& over);

}  // namespace detail

/// The sum over the dimensions `Over`, as in `sum<"batch length">(x)`.
template <Text Over, Real T, class Spec>
auto sum(const ShardedTensor<T, Spec>& x) {
  using List = detail::NameList<Over>;
  using Out = detail::Result<"sum", rules::sum, Spec, List>;
  return ShardedTensor<T, Out>(detail::trusted, detail::sum(x.untyped(), detail::argument<List>));
}

/// The sum over the dimensions that `Target` lacks, in that layout: `sum<P<"embed | unreduced(data)">>(x)` sends
/// nothing.
template <NamesLayout Target, Real T, class Spec>
auto sum(const ShardedTensor<T, Spec>& x) {
  using Out = detail::Named<Target, detail::Result<"sum", rules::sum_to, Spec, Target>>;
  return ShardedTensor<T, Out>(detail::trusted, detail::sum_to(x.untyped(), Target::layout));
}

/// The mean over the dimensions `Over`.
template <Text Over, Real T, class Spec>
auto mean(const ShardedTensor<T, Spec>& x) {
  using List = detail::NameList<Over>;
  using Out = detail::Result<"mean", rules::sum, Spec, List>;
  return ShardedTensor<T, Out>(detail::trusted, detail::mean(x.untyped(), detail::argument<List>));
}

/// The exponentials, divided by their sum over the dimensions `Over`.
template <Text Over, Real T, class Spec>
auto softmax(const ShardedTensor<T, Spec>& x) {
  using List = detail::NameList<Over>;
  using Out = detail::Result<"softmax", rules::softmax, Spec, List>;
  return ShardedTensor<T, Out>(detail::trusted, detail::softmax(x.untyped(), detail::argument<List>));
}

/// The maximum over the dimensions `Over`. Equal maxima share the gradient.
template <Text Over, Real T, class Spec>
auto max(const ShardedTensor<T, Spec>& x) {
  using List = detail::NameList<Over>;
  using Out = detail::Result<"max", rules::max, Spec, List>;
  return ShardedTensor<T, Out>(detail::trusted, detail::max(x.untyped(), detail::argument<List>));
}

}  // namespace tessera

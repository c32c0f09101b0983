#pragma once
// Reductions. Over a split dimension they all-reduce, unless the caller names another layout for the result.

#include <cstdint>

#include "tessera/layout/shape_rules.hpp"
#include "tessera/tensor/sharded_tensor.hpp"

namespace tessera {
namespace detail {

Value sum(const Value& x, const Names& over);
Value sum_to(const Value& x, const Layout& to);
Value mean(const Value& x, const Names& over);
Value max(const Value& x, const Names& over);
Value softmax(const Value& x, const Names& over);
Value proportions(const Value& x, const Names& over, float total);
Value log_softmax(const Value& x, const Names& over);
Value logsumexp(const Value& x, const Names& over);
Value argmax(const Value& x, const Name& dim);
Value cumsum(const Value& x, const Name& dim);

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

/// `x / (sum(x) + 1e-20) * total` over the dimensions `Over`, as routers normalise their weights.
template <Text Over, Real T, class Spec>
auto proportions(const ShardedTensor<T, Spec>& x, float total = 1) {
  using List = detail::NameList<Over>;
  using Out = detail::Result<"proportions", rules::softmax, Spec, List>;
  return ShardedTensor<T, Out>(detail::trusted, detail::proportions(x.untyped(), detail::argument<List>, total));
}

/// The logarithm of `softmax`, which stays finite where that underflows.
template <Text Over, Real T, class Spec>
auto log_softmax(const ShardedTensor<T, Spec>& x) {
  using List = detail::NameList<Over>;
  using Out = detail::Result<"log_softmax", rules::softmax, Spec, List>;
  return ShardedTensor<T, Out>(detail::trusted, detail::log_softmax(x.untyped(), detail::argument<List>));
}

/// `log(sum(exp(x)))` over the dimensions `Over`, without overflow.
template <Text Over, Real T, class Spec>
auto logsumexp(const ShardedTensor<T, Spec>& x) {
  using List = detail::NameList<Over>;
  using Out = detail::Result<"logsumexp", rules::max, Spec, List>;
  return ShardedTensor<T, Out>(detail::trusted, detail::logsumexp(x.untyped(), detail::argument<List>));
}

/// The maximum over the dimensions `Over`. Equal maxima share the gradient.
template <Text Over, Real T, class Spec>
auto max(const ShardedTensor<T, Spec>& x) {
  using List = detail::NameList<Over>;
  using Out = detail::Result<"max", rules::max, Spec, List>;
  return ShardedTensor<T, Out>(detail::trusted, detail::max(x.untyped(), detail::argument<List>));
}

/// The position of the maximum along `Dim`, counted over all ranks. A NaN is the maximum, and the lowest position wins
/// a tie.
template <Text Dim, Real T, class Spec>
auto argmax(const ShardedTensor<T, Spec>& x) {
  using List = detail::OneName<Dim>;
  using Out = detail::Result<"argmax", rules::argmax, Spec, List>;
  return ShardedTensor<std::int32_t, Out>(detail::trusted, detail::argmax(x.untyped(), detail::argument<List>));
}

/// The running sum along `Dim`, which must be whole. Each position includes its own element.
template <Text Dim, Element T, class Spec>
auto cumsum(const ShardedTensor<T, Spec>& x) {
  using List = detail::OneName<Dim>;
  using Out = detail::Result<"cumsum", rules::cumsum, Spec, List>;
  return ShardedTensor<T, Out>(detail::trusted, detail::cumsum(x.untyped(), detail::argument<List>));
}

}  // namespace tessera

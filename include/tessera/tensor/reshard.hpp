#pragma once
// Resharding: changing a tensor's layout on the mesh, by collectives. Its value stays the same.

#include <functional>
#include <utility>

#include "tessera/layout/shape_rules.hpp"
#include "tessera/tensor/sharded_tensor.hpp"

namespace tessera {
namespace detail {

Value reshard(const Value& x, const Layout& to);
/// Starts the transfer, and returns a function that waits for its result.
std::function<Value()> start_reshard(const Value& x, const Layout& to);
Value checked(const Value& x, const Layout& expected);
Value rotate_shards(const Value& x, const Name& dim, int steps);

template <class Target, class Spec>
using Resharded = Named<Target, Result<"reshard", rules::reshard, Spec, Target>>;

}  // namespace detail

/// `x` in the layout `Target`, by the cheapest of a slice, an all-gather, a reduce-scatter, an all-reduce and an
/// all-to-all, or a few of them. Its gradient is a reshard the other way.
template <NamesLayout Target, Element T, class Spec>
auto reshard(const ShardedTensor<T, Spec>& x) {
  return ShardedTensor<T, detail::Resharded<Target, Spec>>(detail::trusted,
                                                           detail::reshard(x.untyped(), Target::layout));
}

/// `reshard` to a layout that is known only at run time.
template <Element T, class Spec>
ShardedTensor<T, Auto> reshard(const ShardedTensor<T, Spec>& x, const Layout& to) {
  return ShardedTensor<T, Auto>(detail::trusted, detail::reshard(x.untyped(), to));
}

/// Casts `x` to the static layout `Target`. It moves no data, and throws `LayoutError` if `x` has another layout.
template <NamesLayout Target, Element T, class Spec>
TensorIn<T, Target> checked(const ShardedTensor<T, Spec>& x) {
  return TensorIn<T, Target>(detail::trusted, detail::checked(x.untyped(), Target::layout));
}

/// A reshard, dispatch or combine that is under way.
template <Element T, class Spec>
class [[nodiscard]] Pending {
 public:
  /// Internal: wraps the function that waits for the result.
  Pending(detail::Trusted /*key*/, std::function<detail::Value()> finish) : finish_(std::move(finish)) {}

  /// Waits for the result. Work between the start and this call, forward or backward, overlaps the wait for other ranks
  /// and whatever the transport does in the background.
  ShardedTensor<T, Spec> wait() const { return ShardedTensor<T, Spec>(detail::trusted, finish_()); }

 private:
  std::function<detail::Value()> finish_;
};

/// Starts a `reshard` without waiting for it.
template <NamesLayout Target, Element T, class Spec>
auto start_reshard(const ShardedTensor<T, Spec>& x) {
  return Pending<T, detail::Resharded<Target, Spec>>(detail::trusted,
                                                     detail::start_reshard(x.untyped(), Target::layout));
}

/// Sends each shard of `Dim` to the rank `steps` further round the ring of ranks that split it.
template <Text Dim, Element T, class Spec>
auto rotate_shards(const ShardedTensor<T, Spec>& x, int steps = 1) {
  using Along = detail::OneName<Dim>;
  using Out = detail::Result<"rotate_shards", rules::rotate_shards, Spec, Along>;
  return ShardedTensor<T, Out>(detail::trusted, detail::rotate_shards(x.untyped(), detail::argument<Along>, steps));
}

}  // namespace tessera

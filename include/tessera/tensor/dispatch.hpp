#pragma once
// MoE dispatch and combine: the all-to-alls of expert parallelism. Dropless: a rank holds just the rows it receives.

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "tessera/layout/expert_rules.hpp"
#include "tessera/tensor/reshard.hpp"

namespace tessera {

/// How rows travel to their experts.
struct DispatchOptions {
  /// Sends rows as e4m3 with one scale each. They are rounded on any mesh, even of one rank; their gradients are not.
  bool fp8 = false;
};

namespace detail {

class Route;

std::shared_ptr<Route> plan_dispatch(const Value& choices, const Layout& experts, std::int64_t count);
Value group_sizes(Route& route);
/// `start_dispatch` and `start_combine` start a transfer, and return a function that waits for its result.
std::function<Value()> start_dispatch(const Value& x, const std::shared_ptr<Route>& route,
                                      const DispatchOptions& options);
std::function<Value()> start_combine(const Value& rows, const Value& weights, const std::shared_ptr<Route>& route);
/// `start_combine(experts(rows), ...)` for the `rows` that were dispatched from `x`. It keeps `x` and no rows: the
/// backward pass dispatches them again, and runs `experts` again.
std::function<Value()> start_recomputed_combine(const std::function<Value(const Value&)>& experts, const Value& x,
                                                const Value& rows, const Value& weights,
                                                const std::shared_ptr<Route>& route, const DispatchOptions& options);

}  // namespace detail

/// Which tokens go to which expert, and how many rows each rank sends and receives. It is cheap to copy.
template <class Choices, class Experts>
class Routing {
 public:
  /// The number of rows that this rank gets for each of its experts, as `gmm` and `tgmm` take them.
  ShardedTensor<std::int32_t, Experts> sizes() const {
    return ShardedTensor<std::int32_t, Experts>(detail::trusted, detail::group_sizes(*route_));
  }

  ///@{
  /// Internal: conversion from and to the untyped route.
  Routing(detail::Trusted /*key*/, std::shared_ptr<detail::Route> route) : route_(std::move(route)) {}
  const std::shared_ptr<detail::Route>& untyped() const { return route_; }
  ///@}

 private:
  std::shared_ptr<detail::Route> route_;
};

/// Sorts `choices`, whose last dimension lists each token's experts, for `experts` experts sharded as `Experts`. If the
/// experts' axes split the tokens, it starts to exchange the counts, and the result's first use waits for them.
template <NamesLayout Experts, class Choices>
auto plan_dispatch(const ShardedTensor<std::int32_t, Choices>& choices, std::int64_t experts) {
  using Placed = detail::Result<"plan_dispatch", rules::plan_dispatch, Choices, Experts>;
  return Routing<Choices, Placed>(detail::trusted, detail::plan_dispatch(choices.untyped(), Experts::layout, experts));
}

/// Starts a `dispatch` without waiting for it.
template <Real T, class Spec, class Choices, class Experts>
auto start_dispatch(const ShardedTensor<T, Spec>& x, const Routing<Choices, Experts>& routing,
                    const DispatchOptions& options = {}) {
  using Out = detail::Result<"dispatch", rules::dispatch, Spec, Choices, Experts>;
  return Pending<T, Out>(detail::trusted, detail::start_dispatch(x.untyped(), routing.untyped(), options));
}

/// A row for each token and each of its experts, on the expert's rank and in the order of the experts. The dimension
/// `rows` is ragged. It costs one all-to-all, or nothing if every rank along the experts' axes has all the tokens. If
/// the experts lie on several hosts it costs two, and a token crosses the network once for each host that needs it.
template <Real T, class Spec, class Choices, class Experts>
auto dispatch(const ShardedTensor<T, Spec>& x, const Routing<Choices, Experts>& routing,
              const DispatchOptions& options = {}) {
  return start_dispatch(x, routing, options).wait();
}

/// Starts a `combine` without waiting for it.
template <Real T, class Rows, class Weights, class Choices, class Experts>
auto start_combine(const ShardedTensor<T, Rows>& rows, const ShardedTensor<float, Weights>& weights,
                   const Routing<Choices, Experts>& routing) {
  using Out = detail::Result<"combine", rules::combine, Rows, Weights, Choices, Experts>;
  return Pending<T, Out>(detail::trusted, detail::start_combine(rows.untyped(), weights.untyped(), routing.untyped()));
}

/// Returns the rows to their tokens, and sums each token's rows with `weights`, which has the shape of the choices.
template <Real T, class Rows, class Weights, class Choices, class Experts>
auto combine(const ShardedTensor<T, Rows>& rows, const ShardedTensor<float, Weights>& weights,
             const Routing<Choices, Experts>& routing) {
  return start_combine(rows, weights, routing).wait();
}

}  // namespace tessera

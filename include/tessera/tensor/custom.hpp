#pragma once
// The door for users' own differentiable operations on local shards.
//
// An operation is a copyable struct that declares its layouts and shapes, and computes on each rank's elements:
//
//   struct Square {
//     using Inputs = Layouts<P<"batch@data embed">>;
//     using Output = P<"batch@data embed">;
//     Shape shape(const Shape& x) const;
//     void forward(Shard<const float> x, Shard<float> y) const;
//     void backward(Shard<const float> x, Shard<const float> dy, Shard<float> dx) const;
//   };
//
// `forward` takes the inputs and then the output. `backward` takes the inputs, the output's gradient and then one
// gradient per input; those start as zeros, and get this rank's terms alone. tessera adds up the ranks' terms.

#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "tessera/layout/shape_rules.hpp"
#include "tessera/tensor/sharded_tensor.hpp"

namespace tessera {

/// A rank's part of a tensor, in the device's memory. It may be empty.
template <class T>
struct Shard {
  std::span<T> elements;  ///< Row-major.
  Box box;                ///< Where they lie in the whole.
};

/// The layouts in which an operation wants its inputs.
template <NamesLayout... Specs>
struct Layouts {};

namespace detail {

/// An operation with its types erased. The views are in the order of its own functions' parameters.
struct CustomOperation {
  using Body = std::function<void(std::span<const View>, std::span<const Box>)>;

  std::vector<Layout> inputs;
  Layout output;
  Shape shape;
  Body forward, backward;
};

Value apply_custom(const CustomOperation& operation, const std::vector<Value>& inputs);

/// Local work can neither move an input nor make ranks that hold different inputs agree on the output.
constexpr Verdict custom_rule(const Layout& given, const Layout& wanted, const Layout& output) {
  if (given.names() != wanted.names()) return rules::reshard(given, wanted);
  if (given.with_reduced({}) != wanted.with_reduced({})) {
    return refuse(Fault::mismatched_sharding, "an input does not lie as the operation declares. Reshard it.");
  }
  const Axes lost = (wanted.splitting() | wanted.unreduced()) - output.splitting() - output.unreduced();
  if (lost.empty()) return {output};
  return refuse(
      Fault::hidden_communication,
      "an input differs along '{axis}', so a local result cannot be replicated over it. Declare the output as "
      "split over '{axis}', or as unreduced({axis}).",
      lost[0]);
}

/// Calls `function` with the first `Readable` views as shards to read, and the rest as shards to write.
template <class T, std::size_t Readable, std::size_t... I>
void call_with_shards(const auto& function, std::span<const View> views, std::span<const Box> boxes,
                      std::index_sequence<I...>) {
  function(Shard<std::conditional_t<(I < Readable), const T, T>>{
      {views[I].template data<T>(), static_cast<std::size_t>(views[I].size())}, boxes[I]}...);
}

template <class Operation, class... Wanted, class T, class... Specs>
auto apply_with(const Operation& operation, Layouts<Wanted...> /*declared*/, const ShardedTensor<T, Specs>&... inputs) {
  using Output = typename Operation::Output;
  constexpr std::size_t count = sizeof...(Specs);
  const CustomOperation erased{{Wanted::layout...},
                               Output::layout,
                               operation.shape(inputs.shape()...),
                               [operation](std::span<const View> views, std::span<const Box> boxes) {
                                 call_with_shards<T, count>([&](auto... shards) { operation.forward(shards...); },
                                                            views, boxes, std::make_index_sequence<count + 1>());
                               },
                               [operation](std::span<const View> views, std::span<const Box> boxes) {
                                 call_with_shards<T, count + 1>([&](auto... shards) { operation.backward(shards...); },
                                                                views, boxes,
                                                                std::make_index_sequence<2 * count + 1>());
                               }};
  constexpr bool automatic = (std::same_as<Result<"apply_operation", custom_rule, Specs, Wanted, Output>, Auto> || ...);
  return ShardedTensor<T, std::conditional_t<automatic, Auto, typename Output::Carried>>(
      apply_custom(erased, {inputs.untyped()...}));
}

}  // namespace detail

/// Runs a user's operation. The inputs must lie as it declares, apart from `reduced` marks; `Auto` ones are resharded.
/// On the shape-only device, its `forward` and `backward` are not called.
template <class Operation, Real T, class... Specs>
auto apply_operation(const Operation& operation, const ShardedTensor<T, Specs>&... inputs) {
  return detail::apply_with(operation, typename Operation::Inputs{}, inputs...);
}

}  // namespace tessera

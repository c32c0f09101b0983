#pragma once
// The door for users' own differentiable operations on local shards. For a gradient that is written with tensor
// operations, see custom_vjp.hpp.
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
// gradient per input that is not of ids; those start as zeros, and get this rank's terms alone. tessera adds up the
// ranks' terms. Each input has its own element type, and the output has that of the first.
//
// An operation that works element by element declares no layouts and no shape: see `apply_elementwise`. One that is
// never differentiated needs no `backward`.
//
// For GPUs it may have `forward_cuda` and `backward_cuda`, which take a `CudaStream` and then the same shards in the
// GPU's memory, and start kernels on that stream. Without them the shards travel to the host and back.

#include <cstdint>
#include <functional>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tessera/layout/elementwise_rules.hpp"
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

/// An operation's functions with their types erased. The views are in the order of their parameters.
struct CustomPasses {
  /// One pass. Either form may be missing.
  struct Body {
    std::function<void(std::span<const View>, std::span<const Box>)> on_host;
    std::function<void(CudaStream, std::span<const View>, std::span<const Box>)> on_gpu;
  };

  Body forward, backward;
};

/// The same with what the operation declares.
struct CustomOperation {
  std::vector<Layout> inputs;
  Layout output;
  Shape shape;
  CustomPasses passes;
};

Value apply_custom(const CustomOperation& operation, const std::vector<Value>& inputs);
Value apply_to_elements(const CustomPasses& passes, const std::vector<Value>& inputs);

/// A later input of an element-wise operation lies as the first does.
constexpr Verdict alike_rule(const Layout& first, const Layout& later) {
  if (later.names() != first.names()) return rules::reshard(later, first);
  if (later.with_reduced({}) == first.with_reduced({})) return {first};
  return refuse(Fault::mismatched_sharding, "the inputs do not lie alike. Reshard one of them.");
}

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

/// Hands out an operation's arguments in order, as shards.
struct ShardCursor {
  std::span<const View> views;
  std::span<const Box> boxes;
  std::size_t next = 0;

  template <class T>
  Shard<T> take() {
    const std::size_t i = next++;
    return {{views[i].data<T>(), static_cast<std::size_t>(views[i].size())}, boxes[i]};
  }
  /// Ids have no gradient.
  template <class T>
  auto take_gradient() {
    if constexpr (Real<T>) {
      return std::tuple{take<T>()};
    } else {
      return std::tuple{};
    }
  }
};

/// Whether `call` takes `Before` and then the members of the tuple `Shards`.
template <class Call, class Shards, class... Before>
inline constexpr bool takes_shards = false;
template <class Call, class... Shards, class... Before>
inline constexpr bool takes_shards<Call, std::tuple<Shards...>, Before...> =
    std::is_invocable_v<Call, Before..., Shards...>;

/// The forms of one pass that the operation has. `take` makes its shards.
template <bool Required, bool NamesHost, bool NamesGpu, class Take, class OnHost, class OnGpu>
CustomPasses::Body custom_body(Take take, OnHost on_host, OnGpu on_gpu) {
  using Shards = decltype(take(ShardCursor{}));
  constexpr bool has_host = takes_shards<OnHost, Shards>, has_gpu = takes_shards<OnGpu, Shards, CudaStream>;
  static_assert(!Required || has_host || has_gpu || NamesHost || NamesGpu,
                "an operation needs a const forward that takes its shards, or a forward_cuda");
  static_assert(has_host >= NamesHost && has_gpu >= NamesGpu,
                "one form of an operation's forward or backward is not const, or does not take its shards");
  CustomPasses::Body body;
  if constexpr (has_host) {
    body.on_host = [=](std::span<const View> views, std::span<const Box> boxes) {
      std::apply(on_host, take(ShardCursor{views, boxes}));
    };
  }
  if constexpr (has_gpu) {
    body.on_gpu = [=](CudaStream stream, std::span<const View> views, std::span<const Box> boxes) {
      std::apply(on_gpu, std::tuple_cat(std::tuple{stream}, take(ShardCursor{views, boxes})));
    };
  }
  return body;
}

/// `First` is the element type of the output, and `T` are those of the inputs.
template <class First, class... T, class Operation>
CustomPasses passes_of(const Operation& operation) {
  // The lambdas take the operation as a generic parameter, so that a form that it lacks is no error.
  const auto bound = [&operation](auto call) {
    return [operation, call](auto... all) -> decltype(call(operation, all...)) { return call(operation, all...); };
  };
  // Braces evaluate in order, which the cursor needs.
  const CustomPasses::Body forward =
      custom_body<true, requires { &Operation::forward; }, requires { &Operation::forward_cuda; }>(
          [](ShardCursor cursor) { return std::tuple{cursor.take<const T>()..., cursor.take<First>()}; },
          bound([](const auto& own, auto... all) -> decltype(void(own.forward(all...))) { own.forward(all...); }),
          bound([](const auto& own, auto... all) -> decltype(void(own.forward_cuda(all...))) {
            own.forward_cuda(all...);
          }));
  const CustomPasses::Body backward =
      custom_body<false, requires { &Operation::backward; }, requires { &Operation::backward_cuda; }>(
          [](ShardCursor cursor) {
            const std::tuple given{cursor.take<const T>()..., cursor.take<const First>()};
            const std::tuple<decltype(cursor.take_gradient<T>())...> gradients{cursor.take_gradient<T>()...};
            return std::apply([&](const auto&... each) { return std::tuple_cat(given, each...); }, gradients);
          },
          bound([](const auto& own, auto... all) -> decltype(void(own.backward(all...))) { own.backward(all...); }),
          bound([](const auto& own, auto... all) -> decltype(void(own.backward_cuda(all...))) {
            own.backward_cuda(all...);
          }));
  return {forward, backward};
}

template <class Operation, class... Wanted, class First, class... T, class... Specs>
auto apply_with(const Operation& operation, Layouts<Wanted...> /*declared*/, std::type_identity<First> /*result*/,
                const ShardedTensor<T, Specs>&... inputs) {
  using Output = typename Operation::Output;
  const CustomOperation erased{
      {Wanted::layout...}, Output::layout, operation.shape(inputs.shape()...), passes_of<First, T...>(operation)};
  constexpr bool automatic = (std::same_as<Result<"apply_operation", custom_rule, Specs, Wanted, Output>, Auto> || ...);
  return ShardedTensor<First, std::conditional_t<automatic, Auto, typename Output::Carried>>(
      detail::trusted, apply_custom(erased, {inputs.untyped()...}));
}

/// `First`, unless one of the `Results` of comparing an operand with it is a refusal or `Auto`.
template <class First, class... Results>
using Agreed = std::conditional_t<(std::same_as<Results, Refused> || ...), Refused,
                                  std::conditional_t<(std::same_as<Results, Auto> || ...), Auto, First>>;

}  // namespace detail

/// Runs a user's operation. The inputs must lie as it declares, apart from `reduced` marks; `Auto` ones are resharded.
/// On the shape-only device, its `forward` and `backward` are not called.
template <class Operation, Real First, class Spec, class... T, class... Specs>
auto apply_operation(const Operation& operation, const ShardedTensor<First, Spec>& first,
                     const ShardedTensor<T, Specs>&... others) {
  return detail::apply_with(operation, typename Operation::Inputs{}, std::type_identity<First>{}, first, others...);
}

/// Runs a user's operation on inputs of one shape and one layout, which may be any, and gives the output those too. The
/// operation needs no `Inputs`, `Output` or `shape`. `Auto` inputs are finished, and resharded to lie as the first.
template <class Operation, Real First, class Spec, class... T, class... Specs>
auto apply_elementwise(const Operation& operation, const ShardedTensor<First, Spec>& first,
                       const ShardedTensor<T, Specs>&... others) {
  using Out = detail::Result<"apply_elementwise", rules::nonlinear, Spec>;
  using Outcome = detail::Agreed<Out, detail::Result<"apply_elementwise", detail::alike_rule, Out, Specs>...>;
  return ShardedTensor<First, Outcome>(detail::trusted,
                                       detail::apply_to_elements(detail::passes_of<First, First, T...>(operation),
                                                                 {first.untyped(), others.untyped()...}));
}

}  // namespace tessera

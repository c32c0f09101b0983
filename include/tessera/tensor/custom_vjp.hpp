#pragma once
// A function of tensor operations with a gradient of your own: JAX's `custom_vjp`, or PyTorch's `autograd.Function`.
//
//   const auto square = custom_vjp([](const auto& x) { return saving(x * x, x); },
//                                  [](const auto& x, const auto& dy) { return 2.0F * x * dy; });
//
// For an operation that computes on a rank's raw elements, see custom.hpp.

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tessera/tensor/sharded_tensor.hpp"

namespace tessera {

/// A `forward`'s outputs, and what it saves for `backward`. `saving` makes one.
template <class Outputs, class... Saved>
struct Saving {
  Outputs outputs;             ///< A tensor, or a `std::tuple` of them.
  std::tuple<Saved...> saved;  ///< Tensors, or any other values that can be copied.
};

/// For a `custom_vjp`'s forward to return: `outputs` are the result, and `backward` gets `saved` as its first
/// arguments.
template <class Outputs, class... Saved>
Saving<Outputs, Saved...> saving(Outputs outputs, Saved... saved) {
  return {std::move(outputs), {std::move(saved)...}};
}

namespace detail {

/// From the gradient of each real output to that of each real input, if it has one.
using VjpRule = std::function<std::vector<std::optional<Value>>(std::span<const Value>)>;

/// `outputs`, which were computed from `inputs` detached, with `rule` on the tape.
std::vector<Value> record_vjp(const std::vector<Value>& inputs, std::vector<Value> outputs, VjpRule rule);

/// A `reduced` mark changes no value, so a gradient may have it or lack it.
constexpr Verdict vjp_rule(const Layout& given, const Layout& wanted) {
  if (given.names() != wanted.names()) {
    return refuse(Fault::mismatched_dimensions,
                  "backward returns the first where an input's gradient is the second. Return the gradients in the "
                  "order of the inputs, each with its input's dimensions.");
  }
  if (given.with_reduced({}) == wanted.with_reduced({})) return {wanted};
  return refuse(given.unmarked() == wanted.unmarked() ? Fault::mismatched_unreduced : Fault::mismatched_sharding,
                "backward returns the first where an input's gradient is the second. Reshard it to the GradientSpec of "
                "that input's spec.");
}

template <class X>
inline constexpr bool is_tensor = false;
template <class T, class Spec>
inline constexpr bool is_tensor<ShardedTensor<T, Spec>> = true;

template <class X>
concept RealTensor = is_tensor<X> && Real<typename X::element_type>;

template <class Tuple>
inline constexpr bool are_vjp_outputs = false;
template <class... X>
inline constexpr bool are_vjp_outputs<std::tuple<X...>> = (is_tensor<X> && ...) && (RealTensor<X> || ...);

template <class X>
std::tuple<X> as_tuple(const X& x) {
  return std::tuple<X>(x);
}
template <class... X>
std::tuple<X...> as_tuple(const std::tuple<X...>& x) {
  return x;
}

template <class Outputs>
Saving<Outputs> as_saving(const Outputs& outputs) {
  return {outputs, {}};
}
template <class Outputs, class... Saved>
Saving<Outputs, Saved...> as_saving(const Saving<Outputs, Saved...>& result) {
  return result;
}

template <class X>
using GradientOf = ShardedTensor<typename X::element_type, GradientSpec<typename X::spec>>;

/// A tuple of the gradients' types. Tensors of ids have none.
template <class... X>
using GradientsOf = decltype(std::tuple_cat(
    std::declval<std::conditional_t<RealTensor<X>, std::tuple<GradientOf<X>>, std::tuple<>>>()...));

/// The element type in which a `Weight` is gathered: that of the first real tensor, or else `float`.
template <class... Inputs>
using VjpReal = typename std::tuple_element_t<
    0,
    decltype(std::tuple_cat(std::declval<std::conditional_t<RealTensor<Inputs>, std::tuple<Inputs>, std::tuple<>>>()...,
                            std::declval<std::tuple<ShardedTensor<float, Auto>>>()))>::element_type;

template <class T, class Input>
auto vjp_input(const Input& input) {
  if constexpr (is_tensor<Input>) {
    return input;
  } else {
    return materialize<T>(input);
  }
}

template <class Wanted, class Given>
std::optional<Value> checked_gradient([[maybe_unused]] const Given& gradient) {
  if constexpr (RealTensor<Given>) {
    using Outcome = Result<"custom_vjp", vjp_rule, typename Given::spec, typename Wanted::spec>;
    return ShardedTensor<typename Given::element_type, Outcome>(trusted, gradient.untyped()).untyped();
  } else {
    static_assert(std::same_as<Given, std::nullopt_t>,
                  "custom_vjp: each gradient that backward returns is a tensor of real numbers, or std::nullopt");
    return std::nullopt;
  }
}

/// `Wanted` are the types of the inputs' gradients, and `Incoming` those of the outputs'.
template <class Backward, class... Saved, class... Wanted, class... Incoming>
VjpRule vjp_rule_of(const Backward& backward, const std::tuple<Saved...>& saved,
                    std::type_identity<std::tuple<Wanted...>> /*inputs*/,
                    std::type_identity<std::tuple<Incoming...>> /*outputs*/) {
  constexpr bool callable = std::is_invocable_v<const Backward&, const Saved&..., const Incoming&...>;
  static_assert(callable,
                "custom_vjp: backward takes what forward saved, and then one gradient for each real output, in that "
                "output's GradientSpec");
  if constexpr (callable) {
    using Returned = std::invoke_result_t<const Backward&, const Saved&..., const Incoming&...>;
    constexpr bool complete = requires(const Returned& returned) {
      requires std::tuple_size_v<decltype(as_tuple(returned))> == sizeof...(Wanted);
    };
    static_assert(
        complete,
        "custom_vjp: backward returns one gradient for each real input, in a std::tuple if there are several. "
        "Return std::nullopt for an input that gets none, and nothing for ids");
    if constexpr (complete) {
      return [backward, saved](std::span<const Value> incoming) {
        const auto call = [&]<std::size_t... I>(std::index_sequence<I...>) {
          return std::apply([&](const Saved&... kept) { return backward(kept..., Incoming(trusted, incoming[I])...); },
                            saved);
        };
        return std::apply(
            [](const auto&... given) { return std::vector<std::optional<Value>>{checked_gradient<Wanted>(given)...}; },
            as_tuple(call(std::index_sequence_for<Incoming...>{})));
      };
    }
  }
  return {};
}

template <class Backward, class Saved, class... Out, class... In>
std::tuple<Out...> record_outputs(const Backward& backward, const Saved& saved, const std::tuple<Out...>& outputs,
                                  const In&... inputs) {
  return [&]<std::size_t... I>(std::index_sequence<I...>) {
    const std::vector<Value> recorded =
        record_vjp({inputs.untyped()...}, {std::get<I>(outputs).untyped()...},
                   vjp_rule_of(backward, saved, std::type_identity<GradientsOf<In...>>{},
                               std::type_identity<GradientsOf<Out...>>{}));
    return std::tuple<Out...>(Out(trusted, recorded[I])...);
  }(std::index_sequence_for<Out...>{});
}

/// What a call that has failed a static assertion gives, so that it causes no second error.
ShardedTensor<float, Refused> refused_vjp();

template <class Forward, class Backward, class... In>
auto apply_vjp(const Forward& forward, const Backward& backward, const In&... inputs) {
  constexpr bool callable = std::is_invocable_v<const Forward&, const In&...>;
  static_assert(callable, "custom_vjp: forward takes one tensor for each input of the call, in that input's spec");
  if constexpr (callable) {
    const auto result = as_saving(forward(In(trusted, inputs.untyped().detached())...));
    constexpr bool sound = are_vjp_outputs<decltype(as_tuple(result.outputs))>;
    static_assert(sound,
                  "custom_vjp: forward returns a tensor, a std::tuple of tensors, or saving(either, saved...). One "
                  "output at least is of real numbers");
    if constexpr (!sound) {
      return refused_vjp();
    } else if constexpr (is_tensor<decltype(result.outputs)>) {
      return std::get<0>(record_outputs(backward, result.saved, as_tuple(result.outputs), inputs...));
    } else {
      return record_outputs(backward, result.saved, result.outputs, inputs...);
    }
  } else {
    return refused_vjp();
  }
}

}  // namespace detail

/// A function that computes `forward(inputs...)`, and whose gradient `backward(saved..., output_gradients...)` gives.
///
/// An input is a tensor or a `parameter.as<...>()`. `forward` returns a tensor, a `std::tuple` of them, or
/// `saving(either, saved...)`. `backward` returns a gradient or `std::nullopt` for each real input, in a `std::tuple`
/// if there are several. An output that the loss does not use has a gradient of zeros. Both functions are copied.
template <class Forward, class Backward>
auto custom_vjp(Forward forward, Backward backward) {
  return [forward = std::move(forward), backward = std::move(backward)]<class... Inputs>(const Inputs&... inputs) {
    constexpr bool sound = sizeof...(Inputs) > 0 && ((detail::is_tensor<Inputs> || Operand<Inputs>) && ...);
    static_assert(sound,
                  "custom_vjp: the inputs are tensors, or parameters as parameter.as<...>(). Capture other values in "
                  "forward and backward");
    if constexpr (sound) {
      // Braces gather the weights in order, which must be the same on every rank.
      const std::tuple<decltype(detail::vjp_input<detail::VjpReal<Inputs...>>(inputs))...> tensors{
          detail::vjp_input<detail::VjpReal<Inputs...>>(inputs)...};
      return std::apply([&](const auto&... each) { return detail::apply_vjp(forward, backward, each...); }, tensors);
    } else {
      return detail::refused_vjp();
    }
  };
}

}  // namespace tessera

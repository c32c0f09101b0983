#pragma once
// Reverse-mode gradients. Operations on a tracked tensor or a trainable parameter are recorded, and `backward` runs
// the records in reverse. A gradient's layout is its value's, with the two marks exchanged.

#include <functional>
#include <memory>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "tessera/tensor/sharded_tensor.hpp"

namespace tessera {
namespace detail {

using GradientMap = std::unordered_map<std::shared_ptr<Node>, Value>;

Value track(const Value& x);
/// Without a seed, `result` is a scalar and its gradient is 1.
GradientMap backward(const Value& result, const Value* seed);
Value gradient_of(const GradientMap& gradients, const Value& x);
Value remat(std::function<Value(std::span<const Value>)> function, const std::vector<Value>& inputs);

}  // namespace detail

/// `x`, as a tensor whose gradient `backward` will keep.
template <Real T, class Spec>
ShardedTensor<T, Spec> track(const ShardedTensor<T, Spec>& x) {
  return ShardedTensor<T, Spec>(detail::trusted, detail::track(x.untyped()));
}

/// `x`, as a constant: no gradient flows through it.
template <Element T, class Spec>
ShardedTensor<T, Spec> detach(const ShardedTensor<T, Spec>& x) {
  return ShardedTensor<T, Spec>(detail::trusted, x.untyped().detached());
}

/// While this exists, its rank records nothing, and so keeps no activations.
class NoGradients {
 public:
  /// Guards may nest: each restores what it found.
  explicit NoGradients(Rank& rank) : tape_(rank.tape()), was_recording_(std::exchange(tape_.recording, false)) {}
  NoGradients(const NoGradients&) = delete;
  NoGradients& operator=(const NoGradients&) = delete;
  ~NoGradients() { tape_.recording = was_recording_; }

 private:
  detail::Tape& tape_;
  bool was_recording_;
};

/// The gradients of the tracked tensors. Those of parameters are added to the parameters themselves.
class Gradients {
 public:
  /// Internal: use `backward`.
  explicit Gradients(detail::GradientMap gradients) : gradients_(std::move(gradients)) {}

  /// `x` is what `track` returned. If the result did not depend on it, the gradient is zero.
  template <Real T, class Spec>
  ShardedTensor<T, GradientSpec<Spec>> operator[](const ShardedTensor<T, Spec>& x) const {
    return ShardedTensor<T, GradientSpec<Spec>>(detail::trusted, detail::gradient_of(gradients_, x.untyped()));
  }

 private:
  detail::GradientMap gradients_;
};

/// Differentiates a scalar, which may be a pending sum. It frees the records that it runs, so each runs once.
template <Real T, class Spec>
Gradients backward(const ShardedTensor<T, Spec>& loss) {
  if constexpr (NamesLayout<Spec>) {
    static_assert(Spec::layout.rank() == 0, "backward needs a scalar: sum the tensor, or pass its gradient too");
  }
  return Gradients(detail::backward(loss.untyped(), nullptr));
}

/// Carries `gradient`, which belongs to `result`, back to what that was computed from.
template <Real T, class Spec>
Gradients backward(const ShardedTensor<T, Spec>& result,
                   const std::type_identity_t<ShardedTensor<T, GradientSpec<Spec>>>& gradient) {
  return Gradients(detail::backward(result.untyped(), &gradient.untyped()));
}

/// `function(inputs...)`, keeping only the inputs: the backward pass runs it again. It must repeat its result, live
/// until then, and get every tensor that needs a gradient as an input or from a parameter.
template <class Function, class... Tensors>
  requires(sizeof...(Tensors) > 0)
auto remat(Function function, const Tensors&... inputs) {
  const auto untyped = [function = std::move(function)](std::span<const detail::Value> values) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) -> detail::Value {
      return function(Tensors(detail::trusted, values[I])...).untyped();
    }(std::index_sequence_for<Tensors...>{});
  };
  return std::invoke_result_t<const Function&, const Tensors&...>(detail::trusted,
                                                                  detail::remat(untyped, {inputs.untyped()...}));
}

/// `remat(function, inputs...)` if `recompute`, and otherwise just the call.
template <class Function, class... Tensors>
auto remat_if(bool recompute, const Function& function, const Tensors&... inputs) {
  return recompute ? remat(function, inputs...) : function(inputs...);
}

}  // namespace tessera

#pragma once
// What an element-wise operation takes: tensors, weights and numbers.

#include <concepts>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include "tessera/tensor/sharded_tensor.hpp"

namespace tessera {

class AnyParameter;
template <NamesLayout Spec>
class Parameter;

namespace detail {

Value cast(const Value& x, DType dtype);

/// An untyped operand that may be a plain number.
struct Term {
  Term(Value value) : tensor(std::move(value)) {}
  Term(double value) : number(value) {}

  std::optional<Value> tensor;
  double number = 0;
};

template <class X>
concept TensorOrWeight = requires(const X& x) {
  typename X::spec;
  x.untyped(DType::float32);
};

template <class X>
concept TypedTensor = TensorOrWeight<X> && requires { typename X::element_type; };

template <class X>
concept Number = std::is_arithmetic_v<X>;

/// A parameter without `.as<...>()`. Operations accept it only to refuse it in one short error.
template <class X>
inline constexpr bool is_bare_parameter = std::same_as<X, AnyParameter>;
template <class Spec>
inline constexpr bool is_bare_parameter<Parameter<Spec>> = true;

/// `Operand`, and what is accepted only to be refused: a bare parameter and, in `AnyOperand`, a tensor of integers.
template <class X>
concept RealOperand = Operand<X> || is_bare_parameter<X>;
template <class X>
concept AnyOperand = TensorOrWeight<X> || is_bare_parameter<X>;

template <class Otherwise, class... X>
struct FirstElement : std::type_identity<Otherwise> {};
template <class Otherwise, class X, class... Rest>
struct FirstElement<Otherwise, X, Rest...> : FirstElement<Otherwise, Rest...> {};
template <class Otherwise, TypedTensor X, class... Rest>
struct FirstElement<Otherwise, X, Rest...> : std::type_identity<typename X::element_type> {};

/// The element type of an operation: that of its tensors, which weights and numbers adopt.
template <class... X>
using ElementOf = typename FirstElement<std::conditional_t<(std::integral<X> && ...), std::int32_t, float>, X...>::type;

/// The same for an operation on reals, so that `term` refuses a tensor of integers.
template <class... X>
using RealOf = std::conditional_t<Real<ElementOf<X...>>, ElementOf<X...>, float>;

template <class X, class T>
concept TermOfType = std::same_as<typename X::element_type, T> || std::integral<X> || (Real<T> && !TypedTensor<X>);

/// Operands or numbers. `term` checks their element types, since a failed overload would name no remedy.
template <class... X>
concept TermsOrNumbers = ((AnyOperand<X> || Number<X>) && ...);

/// The same, with a tensor or a weight among them.
template <class... X>
concept Terms = (TensorOrWeight<X> || ...) && TermsOrNumbers<X...>;

/// A number is typed as an unmarked scalar.
template <class X>
struct SpecOfTerm : std::conditional<is_bare_parameter<X>, Refused, Static<"">> {};
template <TensorOrWeight X>
struct SpecOfTerm<X> : std::type_identity<typename X::spec> {};

/// Each public function names its `Result` itself, since every helper in between would add lines to a refusal.
template <class X>
using TermSpec = typename SpecOfTerm<X>::type;

/// An operand as the untyped operations take it. A weight is gathered only when its elements are needed.
template <class T, class X>
decltype(auto) term(const X& x) {
  constexpr bool fits = TermOfType<X, T>;  // Given the concept itself, clang would explain each of its clauses.
  static_assert(fits,
                "the operands need one element type, and a real one to divide, to take a function or to meet a "
                "fraction: convert a tensor or a mask with cast<float>(x) or cast<bfloat16>(x)");
  if constexpr (Number<X>) {
    return static_cast<double>(x);
  } else if constexpr (TypedTensor<X>) {
    return x.untyped();
  } else {
    return cast(x.untyped(dtype_of<T>), dtype_of<T>);
  }
}

template <class T, class X>
  requires is_bare_parameter<X>
Value term(const X& parameter) {
  static_assert(std::is_void_v<X>,
                "a parameter is no operand until you name the layout to use it in: pass parameter.as<P<\"...\">>()");
  return parameter.value().untyped();
}

/// An operand of any real type, such as a norm's scale. A weight comes as float32.
template <RealOperand X>
Value wide_term(const X& x) {
  if constexpr (is_bare_parameter<X>) {
    return term<float>(x);
  } else {
    return x.untyped(DType::float32);
  }
}

}  // namespace detail
}  // namespace tessera

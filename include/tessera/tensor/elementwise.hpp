#pragma once
// Element-by-element operations. Dimensions meet by name, and one operand must have all of the other's.
//
// An operand is a tensor or a `Weight`. A weight takes the element type of the tensor beside it, or else float.

#include "tessera/layout/elementwise_rules.hpp"
#include "tessera/tensor/operand.hpp"

namespace tessera {
namespace detail {

using kernels::BinaryOp;
using kernels::UnaryOp;

Value binary(BinaryOp op, const Value& a, const Value& b);
Value binary(BinaryOp op, const Term& a, const Term& b);
Value power(const Term& base, const Term& exponent);
Value unary(UnaryOp op, const Value& x);
/// `x * factor + shift`.
Value affine(const Value& x, float factor, float shift);
/// A float32 scalar that may multiply or divide `x`, whatever its marks.
Value constant_for(const Value& x, float value);
Value deferred_sum(const Value& a, const Value& b);
Value swiglu(const Value& gate, const Value& up);
Value deferred_swiglu(const Value& gate, const Value& up);

/// `swiglu` as the input of a product that follows at once. If that quantizes it, only its codes are ever stored.
template <Real T, class A, class B>
auto swiglu_for_product(const ShardedTensor<T, A>& gate, const ShardedTensor<T, B>& up) {
  return ShardedTensor<T, Result<"swiglu", rules::nonlinear_pair, A, B>>(detail::trusted,
                                                                         deferred_swiglu(gate.untyped(), up.untyped()));
}

/// Real tensors have faster overloads of their own for arithmetic with a number.
template <class A, class B>
concept ArithmeticTerms = Terms<A, B> && !(Real<ElementOf<A, B>> && (Number<A> || Number<B>));

template <class X>
using SameLayout = ShardedTensor<ElementOf<X>, TermSpec<X>>;
template <class X>
using WithNumber = ShardedTensor<ElementOf<X>, Result<"arithmetic with a number", rules::nonlinear, TermSpec<X>>>;

template <class Spec, class X>
ShardedTensor<RealOf<X>, Spec> mapped(UnaryOp op, const X& x) {
  return {trusted, unary(op, term<RealOf<X>>(x))};
}

}  // namespace detail

/// Whether tensors with these specs can be added or subtracted.
template <class A, class B>
concept Addable = detail::Allowed<rules::add, A, B>;

/// Whether tensors with these specs can be multiplied element by element.
template <class A, class B>
concept Multipliable = detail::Allowed<rules::multiply, A, B>;

/// Whether a tensor with this spec has no pending sum, as `exp` and its like require.
template <class Spec>
concept Finished = detail::Allowed<rules::nonlinear, Spec>;

/// The sum. An int32 tensor takes an integer too, and wraps around, as in `-` and `*`.
template <class A, class B>
  requires detail::ArithmeticTerms<A, B>
auto operator+(const A& a, const B& b) {
  using T = detail::ElementOf<A, B>;
  using Out = detail::Result<"add", rules::add, detail::TermSpec<A>, detail::TermSpec<B>>;
  return ShardedTensor<T, Out>(detail::trusted,
                               detail::binary(detail::BinaryOp::add, detail::term<T>(a), detail::term<T>(b)));
}

/// The difference.
template <class A, class B>
  requires detail::ArithmeticTerms<A, B>
auto operator-(const A& a, const B& b) {
  using T = detail::ElementOf<A, B>;
  using Out = detail::Result<"sub", rules::add, detail::TermSpec<A>, detail::TermSpec<B>>;
  return ShardedTensor<T, Out>(detail::trusted,
                               detail::binary(detail::BinaryOp::subtract, detail::term<T>(a), detail::term<T>(b)));
}

/// The product.
template <class A, class B>
  requires detail::ArithmeticTerms<A, B>
auto operator*(const A& a, const B& b) {
  using T = detail::ElementOf<A, B>;
  using Out = detail::Result<"mul", rules::multiply, detail::TermSpec<A>, detail::TermSpec<B>>;
  return ShardedTensor<T, Out>(detail::trusted,
                               detail::binary(detail::BinaryOp::multiply, detail::term<T>(a), detail::term<T>(b)));
}

/// The quotient of real operands.
template <class A, class B>
  requires detail::ArithmeticTerms<A, B>
auto operator/(const A& a, const B& b) {
  using T = detail::RealOf<A, B>;
  using Out = detail::Result<"div", rules::divide, detail::TermSpec<A>, detail::TermSpec<B>>;
  return ShardedTensor<T, Out>(detail::trusted,
                               detail::binary(detail::BinaryOp::divide, detail::term<T>(a), detail::term<T>(b)));
}

/// The larger of each pair, of which one may be a number. A NaN wins. At a tie, each gets half the gradient.
template <class A, class B>
  requires detail::Terms<A, B>
auto maximum(const A& a, const B& b) {
  using T = detail::ElementOf<A, B>;
  using Out = detail::Result<"maximum", rules::nonlinear_pair, detail::TermSpec<A>, detail::TermSpec<B>>;
  return ShardedTensor<T, Out>(detail::trusted,
                               detail::binary(detail::BinaryOp::maximum, detail::term<T>(a), detail::term<T>(b)));
}

/// The smaller of each pair, of which one may be a number. A NaN wins. At a tie, each gets half the gradient.
template <class A, class B>
  requires detail::Terms<A, B>
auto minimum(const A& a, const B& b) {
  using T = detail::ElementOf<A, B>;
  using Out = detail::Result<"minimum", rules::nonlinear_pair, detail::TermSpec<A>, detail::TermSpec<B>>;
  return ShardedTensor<T, Out>(detail::trusted,
                               detail::binary(detail::BinaryOp::minimum, detail::term<T>(a), detail::term<T>(b)));
}

/// `a` to the power `b`, with the special cases of `std::pow`. Either may be a number.
template <class A, class B>
  requires detail::Terms<A, B>
auto pow(const A& a, const B& b) {
  using T = detail::RealOf<A, B>;
  using Out = detail::Result<"pow", rules::nonlinear_pair, detail::TermSpec<A>, detail::TermSpec<B>>;
  return ShardedTensor<T, Out>(detail::trusted, detail::power(detail::term<T>(a), detail::term<T>(b)));
}

/// Makes `a` the handle of `a + b`, which must have its spec. Other handles keep the old tensor.
template <Element T, class A, class B>
  requires detail::Terms<ShardedTensor<T, A>, B>
ShardedTensor<T, A>& operator+=(ShardedTensor<T, A>& a, const B& b) {
  return a = a + b;
}

/// `silu(gate) * up`, in one pass.
template <Real T, class A, class B>
auto swiglu(const ShardedTensor<T, A>& gate, const ShardedTensor<T, B>& up) {
  using Out = detail::Result<"swiglu", rules::nonlinear_pair, A, B>;
  return ShardedTensor<T, Out>(detail::trusted, detail::swiglu(gate.untyped(), up.untyped()));
}

/// `stream + update`, for a residual connection. A GPU adds them only when the elements are first wanted, so that an
/// RMSNorm of the sum, and the quantization of that, take fewer passes over memory.
template <Real T, class Spec>
ShardedTensor<T, Spec> add_residual(const ShardedTensor<T, Spec>& stream, const ShardedTensor<T, Spec>& update) {
  return {detail::trusted, detail::deferred_sum(stream.untyped(), update.untyped())};
}

/// `e^x`.
template <detail::AnyOperand X>
auto exp(const X& x) {
  using Out = detail::Result<"exp", rules::nonlinear, detail::TermSpec<X>>;
  return detail::mapped<Out>(detail::UnaryOp::exp, x);
}

/// The natural logarithm.
template <detail::AnyOperand X>
auto log(const X& x) {
  using Out = detail::Result<"log", rules::nonlinear, detail::TermSpec<X>>;
  return detail::mapped<Out>(detail::UnaryOp::log, x);
}

/// The square root.
template <detail::AnyOperand X>
auto sqrt(const X& x) {
  using Out = detail::Result<"sqrt", rules::nonlinear, detail::TermSpec<X>>;
  return detail::mapped<Out>(detail::UnaryOp::sqrt, x);
}

/// `1 / sqrt(x)`.
template <detail::AnyOperand X>
auto rsqrt(const X& x) {
  using Out = detail::Result<"rsqrt", rules::nonlinear, detail::TermSpec<X>>;
  return detail::mapped<Out>(detail::UnaryOp::rsqrt, x);
}

/// The absolute value. Its gradient is 0 at 0.
template <detail::AnyOperand X>
auto abs(const X& x) {
  using Out = detail::Result<"abs", rules::nonlinear, detail::TermSpec<X>>;
  return detail::mapped<Out>(detail::UnaryOp::abs, x);
}

/// The error function.
template <detail::AnyOperand X>
auto erf(const X& x) {
  using Out = detail::Result<"erf", rules::nonlinear, detail::TermSpec<X>>;
  return detail::mapped<Out>(detail::UnaryOp::erf, x);
}

/// The hyperbolic tangent.
template <detail::AnyOperand X>
auto tanh(const X& x) {
  using Out = detail::Result<"tanh", rules::nonlinear, detail::TermSpec<X>>;
  return detail::mapped<Out>(detail::UnaryOp::tanh, x);
}

/// `1 / (1 + e^-x)`.
template <detail::AnyOperand X>
auto sigmoid(const X& x) {
  using Out = detail::Result<"sigmoid", rules::nonlinear, detail::TermSpec<X>>;
  return detail::mapped<Out>(detail::UnaryOp::sigmoid, x);
}

/// `x * sigmoid(x)`.
template <detail::AnyOperand X>
auto silu(const X& x) {
  using Out = detail::Result<"silu", rules::nonlinear, detail::TermSpec<X>>;
  return detail::mapped<Out>(detail::UnaryOp::silu, x);
}

/// `log(1 + e^x)`, without overflow.
template <detail::AnyOperand X>
auto softplus(const X& x) {
  using Out = detail::Result<"softplus", rules::nonlinear, detail::TermSpec<X>>;
  return detail::mapped<Out>(detail::UnaryOp::softplus, x);
}

/// `x` where it is positive or NaN, and otherwise 0. Its gradient is 0 at 0.
template <detail::AnyOperand X>
auto relu(const X& x) {
  using Out = detail::Result<"relu", rules::nonlinear, detail::TermSpec<X>>;
  return detail::mapped<Out>(detail::UnaryOp::relu, x);
}

/// The exact GELU, `x * (1 + erf(x / sqrt(2))) / 2`.
template <detail::AnyOperand X>
auto gelu(const X& x) {
  using Out = detail::Result<"gelu", rules::nonlinear, detail::TermSpec<X>>;
  return detail::mapped<Out>(detail::UnaryOp::gelu, x);
}

/// GELU's tanh approximation, which transformers calls `gelu_new` and `gelu_pytorch_tanh`.
template <detail::AnyOperand X>
auto gelu_tanh(const X& x) {
  using Out = detail::Result<"gelu_tanh", rules::nonlinear, detail::TermSpec<X>>;
  return detail::mapped<Out>(detail::UnaryOp::gelu_tanh, x);
}

/// `x` with another element type.
template <Real To, Element T, class Spec>
ShardedTensor<To, Spec> cast(const ShardedTensor<T, Spec>& x) {
  return ShardedTensor<To, Spec>(detail::trusted, detail::cast(x.untyped(), dtype_of<To>));
}

/// Scales every element. That distributes over a pending sum, so any layout is kept.
template <detail::RealOperand X>
detail::SameLayout<X> operator*(const X& x, float factor) {
  return detail::SameLayout<X>(detail::trusted, detail::affine(detail::term<detail::ElementOf<X>>(x), factor, 0));
}

/// Scales every element, with the number first.
template <detail::RealOperand X>
detail::SameLayout<X> operator*(float factor, const X& x) {
  return x * factor;
}

/// The negation, in any layout.
template <detail::RealOperand X>
detail::SameLayout<X> operator-(const X& x) {
  return x * -1.0F;
}

/// The negation of integers, which wraps around.
template <class Spec>
auto operator-(const ShardedTensor<std::int32_t, Spec>& x) {
  return 0 - x;
}

/// Divides every element, in any layout.
template <detail::RealOperand X>
detail::SameLayout<X> operator/(const X& x, float divisor) {
  const detail::Value& value = detail::term<detail::ElementOf<X>>(x);
  return detail::SameLayout<X>(detail::trusted,
                               detail::binary(detail::BinaryOp::divide, value, detail::constant_for(value, divisor)));
}

/// The number over each element. `x` may not be a pending sum.
template <detail::RealOperand X>
auto operator/(float dividend, const X& x) {
  const detail::Value& value = detail::term<detail::ElementOf<X>>(x);
  return detail::WithNumber<X>(
      detail::trusted,
      detail::cast(detail::binary(detail::BinaryOp::divide, detail::constant_for(value, dividend), value),
                   value.dtype()));
}

/// Adds to every element. `x` may not be a pending sum, since each rank would add the number.
template <detail::RealOperand X>
auto operator+(const X& x, float shift) {
  return detail::WithNumber<X>(detail::trusted, detail::affine(detail::term<detail::ElementOf<X>>(x), 1, shift));
}

/// Adds to every element, with the number first.
template <detail::RealOperand X>
auto operator+(float shift, const X& x) {
  return x + shift;
}

/// Subtracts from every element. `x` may not be a pending sum.
template <detail::RealOperand X>
auto operator-(const X& x, float shift) {
  return x + -shift;
}

/// The number minus each element. `x` may not be a pending sum.
template <detail::RealOperand X>
auto operator-(float shift, const X& x) {
  return detail::WithNumber<X>(detail::trusted, detail::affine(detail::term<detail::ElementOf<X>>(x), -1, shift));
}

}  // namespace tessera

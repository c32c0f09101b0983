#pragma once
// Element-by-element operations. Dimensions meet by name, and one operand must have all of the other's.

#include "tessera/layout/elementwise_rules.hpp"
#include "tessera/tensor/sharded_tensor.hpp"

namespace tessera {
namespace detail {

using kernels::BinaryOp;
using kernels::UnaryOp;

Value binary(BinaryOp op, const Value& a, const Value& b);
Value unary(UnaryOp op, const Value& x);
/// `x * factor + shift`.
Value affine(const Value& x, float factor, float shift);
/// A float32 scalar that may multiply or divide `x`, whatever its marks.
Value constant_for(const Value& x, float value);
Value cast(const Value& x, DType dtype);
Value swiglu(const Value& gate, const Value& up);
Value deferred_swiglu(const Value& gate, const Value& up);

/// `swiglu` as the input of a product that follows at once. If that quantizes it, only its codes are ever stored.
template <Real T, class A, class B>
auto swiglu_for_product(const ShardedTensor<T, A>& gate, const ShardedTensor<T, B>& up) {
  return ShardedTensor<T, Result<"swiglu", rules::nonlinear_pair, A, B>>(detail::trusted,
                                                                         deferred_swiglu(gate.untyped(), up.untyped()));
}

template <class T, class Spec>
using WithNumber = ShardedTensor<T, Result<"arithmetic with a number", rules::nonlinear, Spec>>;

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

/// The sum.
template <Real T, class A, class B>
auto operator+(const ShardedTensor<T, A>& a, const ShardedTensor<T, B>& b) {
  using Out = detail::Result<"add", rules::add, A, B>;
  return ShardedTensor<T, Out>(detail::trusted, detail::binary(detail::BinaryOp::add, a.untyped(), b.untyped()));
}

/// The difference.
template <Real T, class A, class B>
auto operator-(const ShardedTensor<T, A>& a, const ShardedTensor<T, B>& b) {
  using Out = detail::Result<"sub", rules::add, A, B>;
  return ShardedTensor<T, Out>(detail::trusted, detail::binary(detail::BinaryOp::subtract, a.untyped(), b.untyped()));
}

/// The product.
template <Real T, class A, class B>
auto operator*(const ShardedTensor<T, A>& a, const ShardedTensor<T, B>& b) {
  using Out = detail::Result<"mul", rules::multiply, A, B>;
  return ShardedTensor<T, Out>(detail::trusted, detail::binary(detail::BinaryOp::multiply, a.untyped(), b.untyped()));
}

/// The quotient.
template <Real T, class A, class B>
auto operator/(const ShardedTensor<T, A>& a, const ShardedTensor<T, B>& b) {
  using Out = detail::Result<"div", rules::divide, A, B>;
  return ShardedTensor<T, Out>(detail::trusted, detail::binary(detail::BinaryOp::divide, a.untyped(), b.untyped()));
}

/// The larger of each pair. Where they are equal, each gets half the gradient.
template <Real T, class A, class B>
auto maximum(const ShardedTensor<T, A>& a, const ShardedTensor<T, B>& b) {
  using Out = detail::Result<"maximum", rules::nonlinear_pair, A, B>;
  return ShardedTensor<T, Out>(detail::trusted, detail::binary(detail::BinaryOp::maximum, a.untyped(), b.untyped()));
}

/// Makes `a` the handle of `a + b`, which must have its spec. Other handles keep the old tensor.
template <Real T, class A, class B>
ShardedTensor<T, A>& operator+=(ShardedTensor<T, A>& a, const ShardedTensor<T, B>& b) {
  return a = a + b;
}

/// `silu(gate) * up`, in one pass.
template <Real T, class A, class B>
auto swiglu(const ShardedTensor<T, A>& gate, const ShardedTensor<T, B>& up) {
  using Out = detail::Result<"swiglu", rules::nonlinear_pair, A, B>;
  return ShardedTensor<T, Out>(detail::trusted, detail::swiglu(gate.untyped(), up.untyped()));
}

/// `e^x`.
template <Real T, class Spec>
auto exp(const ShardedTensor<T, Spec>& x) {
  using Out = detail::Result<"exp", rules::nonlinear, Spec>;
  return ShardedTensor<T, Out>(detail::trusted, detail::unary(detail::UnaryOp::exp, x.untyped()));
}

/// The natural logarithm.
template <Real T, class Spec>
auto log(const ShardedTensor<T, Spec>& x) {
  using Out = detail::Result<"log", rules::nonlinear, Spec>;
  return ShardedTensor<T, Out>(detail::trusted, detail::unary(detail::UnaryOp::log, x.untyped()));
}

/// The square root.
template <Real T, class Spec>
auto sqrt(const ShardedTensor<T, Spec>& x) {
  using Out = detail::Result<"sqrt", rules::nonlinear, Spec>;
  return ShardedTensor<T, Out>(detail::trusted, detail::unary(detail::UnaryOp::sqrt, x.untyped()));
}

/// `1 / sqrt(x)`.
template <Real T, class Spec>
auto rsqrt(const ShardedTensor<T, Spec>& x) {
  using Out = detail::Result<"rsqrt", rules::nonlinear, Spec>;
  return ShardedTensor<T, Out>(detail::trusted, detail::unary(detail::UnaryOp::rsqrt, x.untyped()));
}

/// The hyperbolic tangent.
template <Real T, class Spec>
auto tanh(const ShardedTensor<T, Spec>& x) {
  using Out = detail::Result<"tanh", rules::nonlinear, Spec>;
  return ShardedTensor<T, Out>(detail::trusted, detail::unary(detail::UnaryOp::tanh, x.untyped()));
}

/// `1 / (1 + e^-x)`.
template <Real T, class Spec>
auto sigmoid(const ShardedTensor<T, Spec>& x) {
  using Out = detail::Result<"sigmoid", rules::nonlinear, Spec>;
  return ShardedTensor<T, Out>(detail::trusted, detail::unary(detail::UnaryOp::sigmoid, x.untyped()));
}

/// `x * sigmoid(x)`.
template <Real T, class Spec>
auto silu(const ShardedTensor<T, Spec>& x) {
  using Out = detail::Result<"silu", rules::nonlinear, Spec>;
  return ShardedTensor<T, Out>(detail::trusted, detail::unary(detail::UnaryOp::silu, x.untyped()));
}

/// `log(1 + e^x)`, without overflow.
template <Real T, class Spec>
auto softplus(const ShardedTensor<T, Spec>& x) {
  using Out = detail::Result<"softplus", rules::nonlinear, Spec>;
  return ShardedTensor<T, Out>(detail::trusted, detail::unary(detail::UnaryOp::softplus, x.untyped()));
}

/// `x` with another element type.
template <Real To, Element T, class Spec>
ShardedTensor<To, Spec> cast(const ShardedTensor<T, Spec>& x) {
  return ShardedTensor<To, Spec>(detail::trusted, detail::cast(x.untyped(), dtype_of<To>));
}

/// Scales every element. That distributes over a pending sum, so any layout is kept.
template <Real T, class Spec>
ShardedTensor<T, Spec> operator*(const ShardedTensor<T, Spec>& x, float factor) {
  return ShardedTensor<T, Spec>(detail::trusted, detail::affine(x.untyped(), factor, 0));
}

/// The same, with the number first.
template <Real T, class Spec>
ShardedTensor<T, Spec> operator*(float factor, const ShardedTensor<T, Spec>& x) {
  return x * factor;
}

/// The negation, in any layout.
template <Real T, class Spec>
ShardedTensor<T, Spec> operator-(const ShardedTensor<T, Spec>& x) {
  return x * -1.0F;
}

/// Divides every element, in any layout.
template <Real T, class Spec>
ShardedTensor<T, Spec> operator/(const ShardedTensor<T, Spec>& x, float divisor) {
  const detail::Value& value = x.untyped();
  return ShardedTensor<T, Spec>(detail::trusted,
                                detail::binary(detail::BinaryOp::divide, value, detail::constant_for(value, divisor)));
}

/// The number over each element. `x` may not be a pending sum.
template <Real T, class Spec>
auto operator/(float dividend, const ShardedTensor<T, Spec>& x) {
  const detail::Value& value = x.untyped();
  return detail::WithNumber<T, Spec>(
      detail::trusted,
      detail::cast(detail::binary(detail::BinaryOp::divide, detail::constant_for(value, dividend), value),
                   dtype_of<T>));
}

/// Adds to every element. `x` may not be a pending sum, since each rank would add the number.
template <Real T, class Spec>
auto operator+(const ShardedTensor<T, Spec>& x, float shift) {
  return detail::WithNumber<T, Spec>(detail::trusted, detail::affine(x.untyped(), 1, shift));
}

/// The same, with the number first.
template <Real T, class Spec>
auto operator+(float shift, const ShardedTensor<T, Spec>& x) {
  return x + shift;
}

/// Subtracts from every element. `x` may not be a pending sum.
template <Real T, class Spec>
auto operator-(const ShardedTensor<T, Spec>& x, float shift) {
  return x + -shift;
}

/// The number minus each element. `x` may not be a pending sum.
template <Real T, class Spec>
auto operator-(float shift, const ShardedTensor<T, Spec>& x) {
  return detail::WithNumber<T, Spec>(detail::trusted, detail::affine(x.untyped(), -1, shift));
}

}  // namespace tessera

#pragma once
// Comparisons, and choosing by them. A mask is an int32 tensor that holds 1 for true and 0 for false.
//
// Operands are as in tensor/elementwise.hpp. A number is first rounded to the element type of the tensor beside it.

#include <cstdint>

#include "tessera/layout/elementwise_rules.hpp"
#include "tessera/tensor/operand.hpp"

namespace tessera {
namespace detail {

using kernels::Comparison;

Value compare(Comparison op, const Term& a, const Term& b);
Value where(const Value& mask, const Term& a, const Term& b, DType dtype);
Value clamp(const Value& x, const Term& low, const Term& high);

template <class A, class B>
auto mask_of(Comparison op, const A& a, const B& b) {
  using T = ElementOf<A, B>;
  return ResultOf<std::int32_t, "compare", rules::compare, A, B>(trusted, compare(op, term<T>(a), term<T>(b)));
}

}  // namespace detail

/// The mask of where `a` equals `b`. A NaN equals nothing, itself included.
template <class A, class B>
  requires detail::Terms<A, B>
auto operator==(const A& a, const B& b) {
  return detail::mask_of(detail::Comparison::equal, a, b);
}

/// The mask of where `a` differs from `b`, so `x != x` finds the NaNs.
template <class A, class B>
  requires detail::Terms<A, B>
auto operator!=(const A& a, const B& b) {
  return detail::mask_of(detail::Comparison::not_equal, a, b);
}

/// The mask of where `a` is below `b`.
template <class A, class B>
  requires detail::Terms<A, B>
auto operator<(const A& a, const B& b) {
  return detail::mask_of(detail::Comparison::less, a, b);
}

/// The mask of where `a` is at most `b`.
template <class A, class B>
  requires detail::Terms<A, B>
auto operator<=(const A& a, const B& b) {
  return detail::mask_of(detail::Comparison::less_equal, a, b);
}

/// The mask of where `a` is above `b`.
template <class A, class B>
  requires detail::Terms<A, B>
auto operator>(const A& a, const B& b) {
  return detail::mask_of(detail::Comparison::greater, a, b);
}

/// The mask of where `a` is at least `b`.
template <class A, class B>
  requires detail::Terms<A, B>
auto operator>=(const A& a, const B& b) {
  return detail::mask_of(detail::Comparison::greater_equal, a, b);
}

/// The mask of where neither `a` nor `b` is 0.
template <class A, class B>
auto operator&&(const ShardedTensor<std::int32_t, A>& a, const ShardedTensor<std::int32_t, B>& b) {
  return detail::mask_of(detail::Comparison::both, a, b);
}

/// The mask of where `a` or `b` is not 0.
template <class A, class B>
auto operator||(const ShardedTensor<std::int32_t, A>& a, const ShardedTensor<std::int32_t, B>& b) {
  return detail::mask_of(detail::Comparison::either, a, b);
}

/// The mask of where `mask` is 0.
template <class Spec>
auto operator!(const ShardedTensor<std::int32_t, Spec>& mask) {
  return detail::mask_of(detail::Comparison::equal, mask, 0);
}

/// `a` where `mask` is not 0, and `b` elsewhere. One of the three has all the others' dimensions. The side not taken
/// gets a gradient of 0, and a NaN or an infinity in it does not reach the result.
template <class Spec, class A, class B>
  requires detail::Alike<A, B>
auto where(const ShardedTensor<std::int32_t, Spec>& mask, const A& a, const B& b) {
  using T = detail::ElementOf<A, B>;
  return detail::ResultOf<T, "where", rules::where, ShardedTensor<std::int32_t, Spec>, A, B>(
      detail::trusted, detail::where(mask.untyped(), detail::term<T>(a), detail::term<T>(b), dtype_of<T>));
}

/// `x` raised to at least `low`, and then lowered to at most `high`. A NaN stays. At a bound, `x` gets all the
/// gradient.
template <detail::TensorOrWeight X, class Low, class High>
  requires detail::Terms<X, Low, High>
auto clamp(const X& x, const Low& low, const High& high) {
  using T = detail::ElementOf<X, Low, High>;
  return detail::ResultOf<T, "clamp", rules::clamp, X, Low, High>(
      detail::trusted, detail::clamp(detail::term<T>(x), detail::term<T>(low), detail::term<T>(high)));
}

}  // namespace tessera

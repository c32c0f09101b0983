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

template <class Spec, class A, class B>
ShardedTensor<std::int32_t, Spec> mask_of(Comparison op, const A& a, const B& b) {
  return {trusted, compare(op, term<ElementOf<A, B>>(a), term<ElementOf<A, B>>(b))};
}

}  // namespace detail

/// The mask of where `a` equals `b`. A NaN equals nothing, itself included.
template <class A, class B>
  requires detail::Terms<A, B>
auto operator==(const A& a, const B& b) {
  using Out = detail::Result<"compare", rules::compare, detail::TermSpec<A>, detail::TermSpec<B>>;
  return detail::mask_of<Out>(detail::Comparison::equal, a, b);
}

/// The mask of where `a` differs from `b`, so `x != x` finds the NaNs.
template <class A, class B>
  requires detail::Terms<A, B>
auto operator!=(const A& a, const B& b) {
  using Out = detail::Result<"compare", rules::compare, detail::TermSpec<A>, detail::TermSpec<B>>;
  return detail::mask_of<Out>(detail::Comparison::not_equal, a, b);
}

/// The mask of where `a` is below `b`.
template <class A, class B>
  requires detail::Terms<A, B>
auto operator<(const A& a, const B& b) {
  using Out = detail::Result<"compare", rules::compare, detail::TermSpec<A>, detail::TermSpec<B>>;
  return detail::mask_of<Out>(detail::Comparison::less, a, b);
}

/// The mask of where `a` is at most `b`.
template <class A, class B>
  requires detail::Terms<A, B>
auto operator<=(const A& a, const B& b) {
  using Out = detail::Result<"compare", rules::compare, detail::TermSpec<A>, detail::TermSpec<B>>;
  return detail::mask_of<Out>(detail::Comparison::less_equal, a, b);
}

/// The mask of where `a` is above `b`.
template <class A, class B>
  requires detail::Terms<A, B>
auto operator>(const A& a, const B& b) {
  using Out = detail::Result<"compare", rules::compare, detail::TermSpec<A>, detail::TermSpec<B>>;
  return detail::mask_of<Out>(detail::Comparison::greater, a, b);
}

/// The mask of where `a` is at least `b`.
template <class A, class B>
  requires detail::Terms<A, B>
auto operator>=(const A& a, const B& b) {
  using Out = detail::Result<"compare", rules::compare, detail::TermSpec<A>, detail::TermSpec<B>>;
  return detail::mask_of<Out>(detail::Comparison::greater_equal, a, b);
}

/// The mask of where neither `a` nor `b` is 0.
template <class A, class B>
auto operator&&(const ShardedTensor<std::int32_t, A>& a, const ShardedTensor<std::int32_t, B>& b) {
  using Out = detail::Result<"compare", rules::compare, A, B>;
  return detail::mask_of<Out>(detail::Comparison::both, a, b);
}

/// The mask of where `a` or `b` is not 0.
template <class A, class B>
auto operator||(const ShardedTensor<std::int32_t, A>& a, const ShardedTensor<std::int32_t, B>& b) {
  using Out = detail::Result<"compare", rules::compare, A, B>;
  return detail::mask_of<Out>(detail::Comparison::either, a, b);
}

/// The mask of where `mask` is 0.
template <class Spec>
auto operator!(const ShardedTensor<std::int32_t, Spec>& mask) {
  return mask == 0;
}

/// `a` where `mask` is not 0, and `b` elsewhere. One of the three has all the others' dimensions. The side not taken
/// gets a gradient of 0, and a NaN or an infinity in it does not reach the result.
template <class Spec, class A, class B>
  requires detail::TermsOrNumbers<A, B>
auto where(const ShardedTensor<std::int32_t, Spec>& mask, const A& a, const B& b) {
  using T = detail::ElementOf<A, B>;
  using Out = detail::Result<"where", rules::where, Spec, detail::TermSpec<A>, detail::TermSpec<B>>;
  return ShardedTensor<T, Out>(detail::trusted,
                               detail::where(mask.untyped(), detail::term<T>(a), detail::term<T>(b), dtype_of<T>));
}

/// `x` raised to at least `low`, and then lowered to at most `high`. A NaN stays. At a bound, `x` gets all the
/// gradient.
template <detail::TensorOrWeight X, class Low, class High>
  requires detail::Terms<X, Low, High>
auto clamp(const X& x, const Low& low, const High& high) {
  using T = detail::ElementOf<X, Low, High>;
  using Out = detail::Result<"clamp", rules::clamp, detail::TermSpec<X>, detail::TermSpec<Low>, detail::TermSpec<High>>;
  return ShardedTensor<T, Out>(detail::trusted,
                               detail::clamp(detail::term<T>(x), detail::term<T>(low), detail::term<T>(high)));
}

}  // namespace tessera

#pragma once
// Grouped GEMMs for MoE experts: each run of consecutive rows is multiplied by its own matrix.
//
// `sizes` has the groups' dimension, and holds the lengths of this rank's own runs: `Routing::sizes()`, or a tensor of
// yours. A run may be empty, and rows past the last run are ignored.

#include <cstdint>

#include "tessera/layout/expert_rules.hpp"
#include "tessera/tensor/sharded_tensor.hpp"

namespace tessera {
namespace detail {

Value gmm(const Value& x, const Value& w, const Value& sizes);
Value tgmm(const Value& a, const Value& b, const Value& sizes);

template <class T, class X, class W, class Sizes>
using GmmResult = ShardedTensor<T, Result<"gmm", rules::gmm, X, W, Sizes>>;

template <class T, class A, class B, class Sizes>
using TgmmResult = ShardedTensor<T, Result<"tgmm", rules::tgmm, A, B, Sizes>>;

}  // namespace detail

/// Each run of the rows of `x` times its matrix of `w`: `rows embed` and `experts mlp embed` give `rows mlp`.
template <Real T, class X, class W, class Sizes>
auto gmm(const ShardedTensor<T, X>& x, const ShardedTensor<T, W>& w, const ShardedTensor<std::int32_t, Sizes>& sizes) {
  return detail::GmmResult<T, X, W, Sizes>(detail::trusted, detail::gmm(x.untyped(), w.untyped(), sizes.untyped()));
}

/// For each run, the product of `a` and `b` over its rows: `rows mlp` and `rows embed` give `experts mlp embed`.
template <Real T, class A, class B, class Sizes>
auto tgmm(const ShardedTensor<T, A>& a, const ShardedTensor<T, B>& b, const ShardedTensor<std::int32_t, Sizes>& sizes) {
  return detail::TgmmResult<T, A, B, Sizes>(detail::trusted, detail::tgmm(a.untyped(), b.untyped(), sizes.untyped()));
}

}  // namespace tessera

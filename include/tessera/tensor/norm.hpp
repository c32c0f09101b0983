#pragma once
// Normalisation over one dimension, computed in float32 whatever the element type.

#include "tessera/layout/network_rules.hpp"
#include "tessera/tensor/operand.hpp"

namespace tessera {
namespace detail {

Value rms_norm(const Value& x, const Value& scale, const Name& dim, float epsilon);
/// `bias` may be null.
Value layer_norm(const Value& x, const Value& scale, const Value* bias, const Name& dim, float epsilon);

}  // namespace detail

/// `x / sqrt(mean(x^2) + epsilon) * scale` over `Dim`, which is the scale's one dimension.
///
/// The scale may lie in any way: it is realigned to how `x` splits `Dim`, keeping its marks, which costs nothing if
/// the two already agree. If `Dim` is split, the mean is all-reduced.
template <Text Dim, Real T, class Spec, detail::RealOperand Scale>
auto rms_norm(const ShardedTensor<T, Spec>& x, const Scale& scale, float epsilon) {
  using Over = detail::OneName<Dim>;
  using Out = detail::Result<"rms_norm", rules::rms_norm, Spec, detail::TermSpec<Scale>, Over>;
  return ShardedTensor<T, Out>(
      detail::trusted, detail::rms_norm(x.untyped(), detail::wide_term(scale), detail::argument<Over>, epsilon));
}

/// `(x - mean(x)) / sqrt(variance(x) + epsilon) * scale + bias` over `Dim`. The scale and the bias may each lie in any
/// way, like the scale of `rms_norm`. If `Dim` is split, the mean and the variance are all-reduced.
template <Text Dim, Real T, class Spec, detail::RealOperand Scale, detail::RealOperand Bias>
auto layer_norm(const ShardedTensor<T, Spec>& x, const Scale& scale, const Bias& bias, float epsilon) {
  using Over = detail::OneName<Dim>;
  using Out =
      detail::Result<"layer_norm", rules::layer_norm, Spec, detail::TermSpec<Scale>, detail::TermSpec<Bias>, Over>;
  const detail::Value shift = detail::wide_term(bias);
  return ShardedTensor<T, Out>(detail::trusted, detail::layer_norm(x.untyped(), detail::wide_term(scale), &shift,
                                                                   detail::argument<Over>, epsilon));
}

/// `layer_norm` without a bias.
template <Text Dim, Real T, class Spec, detail::RealOperand Scale>
auto layer_norm(const ShardedTensor<T, Spec>& x, const Scale& scale, float epsilon) {
  using Over = detail::OneName<Dim>;
  using Out = detail::Result<"layer_norm", rules::rms_norm, Spec, detail::TermSpec<Scale>, Over>;
  return ShardedTensor<T, Out>(detail::trusted, detail::layer_norm(x.untyped(), detail::wide_term(scale), nullptr,
                                                                   detail::argument<Over>, epsilon));
}

}  // namespace tessera

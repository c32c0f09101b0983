#pragma once

#include "tessera/layout/network_rules.hpp"
#include "tessera/tensor/sharded_tensor.hpp"

namespace tessera {
namespace detail {

Value rms_norm(const Value& x, const Value& scale, const Name& dim, float epsilon);

}  // namespace detail

/// `x / sqrt(mean(x^2) + epsilon) * scale` over `Dim`, which is the scale's one dimension.
///
/// The scale may lie in any way: it is realigned to how `x` splits `Dim`, keeping its marks, which costs nothing if
/// the two already agree. If `Dim` is split, the mean is all-reduced.
template <Text Dim, Real T, class Spec, Operand Scale>
auto rms_norm(const ShardedTensor<T, Spec>& x, const Scale& scale, float epsilon) {
  using Over = detail::OneName<Dim>;
  using Out = detail::Result<"rms_norm", rules::rms_norm, Spec, typename Scale::spec, Over>;
  return ShardedTensor<T, Out>(
      detail::trusted, detail::rms_norm(x.untyped(), scale.untyped(DType::float32), detail::argument<Over>, epsilon));
}

}  // namespace tessera

#pragma once
// Normalisation layers.

#include <cstdint>

#include "tessera/layout/logical_rules.hpp"
#include "tessera/nn/module.hpp"
#include "tessera/tensor/elementwise.hpp"
#include "tessera/tensor/norm.hpp"

namespace tessera {
namespace detail {

constexpr Verdict shared_rule(const Layout& operand, const Layout& partner) { return {shared_with(operand, partner)}; }

}  // namespace detail

/// RMS normalisation over the dimension `Dim`. The rules store its scale under the logical name `norm`.
template <class Rules, Text Dim>
class RmsNorm {
 public:
  /// A zero-centred norm multiplies by 1 plus its weights, which start at 0.
  RmsNorm(Rank& rank, std::int64_t width, float epsilon, bool zero_centred = false)
      : scale_(rank, {width}, {.kind = zero_centred ? ParameterKind::bias : ParameterKind::scale}),
        epsilon_(epsilon),
        zero_centred_(zero_centred) {}

  /// The result lies like `x`. It communicates only if `x` or the stored scale is split along `Dim`.
  template <Real T, class Spec>
  auto operator()(const ShardedTensor<T, Spec>& x) const {
    const auto weights = scale_.template as<Marked>();
    return zero_centred_ ? rms_norm<Dim>(x, materialize<float>(weights) + 1, epsilon_)
                         : rms_norm<Dim>(x, weights, epsilon_);
  }

  /// Names the scale `weight`.
  void visit(ParameterVisitor& visitor) const { visitor("weight", scale_); }

 private:
  using AtRest = detail::Result<"rename", rules::rename, Stored<Rules, "norm">, P<"norm">, detail::OneName<Dim>>;
  // The marks let the scale's gradient stay a pending sum until the optimizer's step.
  using Marked = detail::SpecOf<detail::Applied<"norm", detail::shared_rule, AtRest, Shared<Rules, "">>>;

  Parameter<AtRest> scale_;
  float epsilon_;
  bool zero_centred_;
};

}  // namespace tessera

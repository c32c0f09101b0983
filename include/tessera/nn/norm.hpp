#pragma once

#include <cstdint>

#include "tessera/layout/logical_rules.hpp"
#include "tessera/nn/module.hpp"
#include "tessera/tensor/norm.hpp"

namespace tessera {
namespace detail {

constexpr Verdict shared_rule(const Layout& operand, const Layout& partner) { return {shared_with(operand, partner)}; }

}  // namespace detail

/// RMS normalisation over the dimension `Dim`. The rules store its scale under the logical name `norm`.
template <class Rules, Text Dim>
class RmsNorm {
 public:
  RmsNorm(Rank& rank, std::int64_t width, float epsilon)
      : scale_(rank, {width}, {.kind = ParameterKind::scale}), epsilon_(epsilon) {}

  template <Real T, class Spec>
  auto operator()(const ShardedTensor<T, Spec>& x) const {
    return rms_norm<Dim>(x, scale_.template as<Marked>(), epsilon_);
  }

  void visit(ParameterVisitor& visitor) const { visitor("weight", scale_); }

 private:
  using AtRest = detail::Result<"rename", rules::rename, Stored<Rules, "norm">, P<"norm">, detail::OneName<Dim>>;
  // The marks let the scale's gradient stay a pending sum until the optimizer's step.
  using Marked = detail::SpecOf<detail::Applied<"norm", detail::shared_rule, AtRest, Shared<Rules, "">>>;

  Parameter<AtRest> scale_;
  float epsilon_;
};

}  // namespace tessera

#pragma once
// RMSNorm and LayerNorm.

#include <cstdint>
#include <optional>

#include "tessera/layout/logical_rules.hpp"
#include "tessera/nn/module.hpp"
#include "tessera/tensor/elementwise.hpp"
#include "tessera/tensor/norm.hpp"

namespace tessera {
namespace detail {

constexpr Verdict shared_rule(const Layout& operand, const Layout& partner) { return {shared_with(operand, partner)}; }

template <class Rules, Text Dim>
using NormAtRest = Result<"rename", rules::rename, Stored<Rules, "norm">, P<"norm">, OneName<Dim>>;

/// The marks let the gradient of a norm's weights stay a pending sum until the optimizer's step.
template <class Rules, Text Dim>
using NormInUse = SpecOf<Applied<"norm", shared_rule, NormAtRest<Rules, Dim>, Shared<Rules, "">>>;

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
    return rms_norm<Dim>(x, factors(), epsilon_);
  }

  /// What it multiplies by: its weights, plus 1 if it is zero-centred.
  auto factors() const {
    const auto weights = materialize<float>(scale_.template as<detail::NormInUse<Rules, Dim>>());
    return zero_centred_ ? weights + 1 : weights;
  }
  /// What it adds to the mean square.
  float epsilon() const { return epsilon_; }

  /// Names the scale `weight`.
  void visit(ParameterVisitor& visitor) const { visitor("weight", scale_); }

 private:
  Parameter<detail::NormAtRest<Rules, Dim>> scale_;
  float epsilon_;
  bool zero_centred_;
};

/// Layer normalisation over the dimension `Dim`. The rules store its scale and its bias under the logical name `norm`.
template <class Rules, Text Dim>
class LayerNorm {
 public:
  /// The scale starts at 1, and the bias, if it has one, at 0.
  LayerNorm(Rank& rank, std::int64_t width, float epsilon, bool bias = true)
      : scale_(rank, {width}, {.kind = ParameterKind::scale}), epsilon_(epsilon) {
    if (bias) bias_.emplace(rank, Shape{width}, ParameterOptions{.kind = ParameterKind::bias});
  }

  /// The result lies like `x`. It communicates only if `x` or the stored weights are split along `Dim`.
  template <Real T, class Spec>
  auto operator()(const ShardedTensor<T, Spec>& x) const {
    using Marked = detail::NormInUse<Rules, Dim>;
    const auto scale = scale_.template as<Marked>();
    return bias_ ? layer_norm<Dim>(x, scale, bias_->template as<Marked>(), epsilon_)
                 : layer_norm<Dim>(x, scale, epsilon_);
  }

  /// Names the scale `weight`, and the bias `bias`.
  void visit(ParameterVisitor& visitor) const {
    visitor("weight", scale_);
    visitor("bias", bias_);
  }

 private:
  Parameter<detail::NormAtRest<Rules, Dim>> scale_;
  std::optional<Parameter<detail::NormAtRest<Rules, Dim>>> bias_;
  float epsilon_;
};

}  // namespace tessera

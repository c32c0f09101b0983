#include "tessera/tensor/norm.hpp"

#include <optional>

#include "tensor/deferred.hpp"
#include "tensor/local.hpp"
#include "tensor/rope.hpp"
#include "tensor/tape.hpp"
#include "tessera/tensor/elementwise.hpp"
#include "tessera/tensor/reduce.hpp"
#include "tessera/tensor/reshard.hpp"

namespace tessera::detail {
namespace {

/// A scale or a bias, checked against `x`, in float32 and split like the dimension that it has.
Value realigned(std::string_view operation, const Value& x, const Value& stored, const Name& dim) {
  const Layout& layout = x.layout();
  require(rules::rms_norm(layout, stored.layout().with_unreduced({}), dim), operation, {&layout, &stored.layout()});
  joined(operation, x, stored, layout);
  return cast(reshard(stored, rules::realigned_scale(layout, stored.layout())), DType::float32);
}

/// RMSNorm of a float32 tensor from plain operations, for a dimension that is split or is not the last.
Value composed_norm(const Value& wide, const Value& scale, const Name& dim, float epsilon) {
  const Value inverse_rms =
      unary(UnaryOp::rsqrt, affine(mean(binary(BinaryOp::multiply, wide, wide), {dim}), 1, epsilon));
  return binary(BinaryOp::multiply, binary(BinaryOp::multiply, wide, inverse_rms), scale);
}

Value fused_norm(const Value& x, const Value& scale, float epsilon, const std::optional<Rotation>& rotation = {}) {
  const std::int64_t rows = local_count(x.form(), x.layout().names() - scale.layout().names());
  const Value in = x.is_lazy() ? Value(x.form(), x.local()) : x.detached();
  const auto pass =
      std::make_shared<NormPass>(NormPass{in, scale.local(), x.device().empty(DType::float32, {rows}), epsilon});
  const Array out = pending<Deferred::Sum>(x) != nullptr && !rotation ? Array() : x.form().empty(x.dtype());
  if (out) pass->run(out, rotation ? std::optional(rotation->kernel(out, out, false)) : std::nullopt);
  const Value result = out ? Value(x.form(), out) : defer(x.form(), x.dtype(), Deferred::Normed{pass});

  const Form partial = scale.form().in(shared_with(scale.layout(), x.layout()).gradient());
  return record(result, {&x, &scale}, [pass, partial, rotation](const Value& gradient, const Inputs& inputs) {
    const Array measured = pass->measured_rows(), grad = gradient.local();
    const Dims shape = pass->shape();
    const Array dx = partial.device().empty(measured.dtype(), shape);
    const Array dscale = partial.empty(DType::float32);
    kernels::RmsNormGradient kernel{measured.view(),  pass->scale.view(), pass->inverse_rms.view(),
                                    grad.view(shape), dx.view(),          dscale.view()};
    if (rotation) kernel.rope = rotation->kernel(grad, grad, true);
    const std::optional<Value> so_far = inputs.take(0, gradient.layout(), dx.dtype());
    const Array addend = so_far ? so_far->local() : Array();
    if (addend) kernel.addend = addend.view(shape);
    partial.device().run(kernel);
    inputs.give(0, {gradient.form(), dx});
    inputs.give(1, {partial, dscale});
  });
}

Value fused_layer_norm(const Value& x, const Value& scale, const std::optional<Value>& bias, float epsilon) {
  const std::int64_t width = x.shape().back().size;
  const std::int64_t rows = local_count(x.form(), x.layout().names() - scale.layout().names());
  const Array in = x.local().reshaped({rows, width});
  const Array factors = scale.local();
  const Array shifts = bias ? bias->local() : Array();
  const Array out = x.device().empty(x.dtype(), in.shape());
  const Array means = x.device().empty(DType::float32, {rows});
  const Array inverse_std = x.device().empty(DType::float32, {rows});
  x.device().run(kernels::LayerNorm{in.view(), factors.view(), bias ? std::optional(shifts.view()) : std::nullopt,
                                    out.view(), means.view(), inverse_std.view(), epsilon});

  const Form partial = scale.form().in(shared_with(scale.layout(), x.layout()).gradient());
  const Value shift = bias.value_or(scale.detached());  // Without a bias, an input that wants no gradient.
  return record({x.form(), out}, {&x, &scale, &shift}, [=](const Value& gradient, const Inputs& inputs) {
    const Array dx = partial.device().empty(in.dtype(), in.shape());
    const Array dscale = partial.empty(DType::float32);
    partial.device().run(kernels::LayerNormGradient{in.view(), factors.view(), means.view(), inverse_std.view(),
                                                    gradient.local().view(in.shape()), dx.view(), dscale.view()});
    inputs.give(0, {gradient.form(), dx});
    inputs.give(1, {partial, dscale});
    if (inputs.wants(2)) inputs.give(2, reduced_locally(Reduction::sum, gradient, partial.layout.names()));
  });
}

}  // namespace

Value rms_norm(const Value& operand, const Value& stored_scale, const Name& dim, float epsilon) {
  const Value x = reshard(operand, operand.layout().with_unreduced({}));
  const Value scale = realigned("rms_norm", x, stored_scale, dim);
  if (has_whole_rows(x, dim)) return fused_norm(x, scale, epsilon);
  return reshard(cast(composed_norm(cast(x, DType::float32), scale, dim, epsilon), x.dtype()), x.layout());
}

Value rms_norm_and_rope(const Value& x, const Value& stored_scale, float epsilon, const Value& frequencies,
                        const RopeOptions& options) {
  const Name dim = stored_scale.layout().names()[0];
  if (!rules::rope(x.layout()) || !x.layout().unreduced().empty() || !has_whole_rows(x, dim))
    return rope(rms_norm(x, stored_scale, dim, epsilon), frequencies, options);
  const Value scale = realigned("rms_norm", x, stored_scale, dim);
  return fused_norm(x, scale, epsilon, Rotation(x, frequencies, options));
}

Value layer_norm(const Value& operand, const Value& stored_scale, const Value* stored_bias, const Name& dim,
                 float epsilon) {
  const Value x = reshard(operand, operand.layout().with_unreduced({}));
  const Value scale = realigned("layer_norm", x, stored_scale, dim);
  std::optional<Value> bias;
  if (stored_bias != nullptr) bias = realigned("layer_norm", x, *stored_bias, dim);
  if (has_whole_rows(x, dim)) return fused_layer_norm(x, scale, bias, epsilon);
  const Value wide = cast(x, DType::float32);
  const Value scaled = composed_norm(binary(BinaryOp::subtract, wide, mean(wide, {dim})), scale, dim, epsilon);
  return reshard(cast(bias ? binary(BinaryOp::add, scaled, *bias) : scaled, x.dtype()), x.layout());
}

}  // namespace tessera::detail

#include "tessera/tensor/norm.hpp"

#include "tensor/local.hpp"
#include "tensor/tape.hpp"
#include "tessera/tensor/elementwise.hpp"
#include "tessera/tensor/reduce.hpp"
#include "tessera/tensor/reshard.hpp"

namespace tessera::detail {
namespace {

/// For a dimension that is split, or is not the last.
Value composed_norm(const Value& x, const Value& scale, const Name& dim, float epsilon) {
  const Value wide = cast(x, DType::float32);
  const Value inverse_rms =
      unary(UnaryOp::rsqrt, affine(mean(binary(BinaryOp::multiply, wide, wide), {dim}), 1, epsilon));
  const Value scaled = binary(BinaryOp::multiply, binary(BinaryOp::multiply, wide, inverse_rms), scale);
  return reshard(cast(scaled, x.dtype()), x.layout());
}

Value fused_norm(const Value& x, const Value& scale, float epsilon) {
  const std::int64_t width = x.shape().back().size;
  const std::int64_t rows = local_count(x.form(), x.layout().names() - scale.layout().names());
  const Array in = x.local().reshaped({rows, width});
  const Array factors = scale.local();
  const Array out = x.device().empty(x.dtype(), in.shape());
  const Array inverse_rms = x.device().empty(DType::float32, {rows});
  x.device().run(kernels::RmsNorm{in.view(), factors.view(), out.view(), inverse_rms.view(), epsilon});

  const Form partial = scale.form().in(shared_with(scale.layout(), x.layout()).gradient());
  return record({x.form(), out}, {&x, &scale}, [=](const Value& gradient, const Inputs& inputs) {
    const Array dx = partial.device().empty(in.dtype(), in.shape());
    const Array dscale = partial.empty(DType::float32);
    partial.device().run(kernels::RmsNormGradient{in.view(), factors.view(), inverse_rms.view(),
                                                  gradient.local().view(in.shape()), dx.view(), dscale.view()});
    inputs.give(0, {gradient.form(), dx});
    inputs.give(1, {partial, dscale});
  });
}

}  // namespace

Value rms_norm(const Value& operand, const Value& stored_scale, const Name& dim, float epsilon) {
  const Value x = reshard(operand, operand.layout().with_unreduced({}));
  const Layout& layout = x.layout();
  require(rules::rms_norm(layout, stored_scale.layout().with_unreduced({}), dim), "rms_norm",
          {&layout, &stored_scale.layout()});
  joined("rms_norm", x, stored_scale, layout);
  const Value scale =
      cast(reshard(stored_scale, rules::realigned_scale(layout, stored_scale.layout())), DType::float32);
  const bool contiguous = layout.names().back() == dim && x.rank().mesh().size_of(layout.axes_of(dim)) == 1;
  return contiguous ? fused_norm(x, scale, epsilon) : composed_norm(x, scale, dim, epsilon);
}

}  // namespace tessera::detail

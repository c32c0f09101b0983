#include "tessera/raw/quantize.hpp"

#include "raw/call.hpp"

namespace tessera::raw {
namespace {

using detail::ContiguousOutput;
using detail::RawCall;
using detail::View;
using detail::kernels::Matrix;

constexpr DType fp8_types[] = {DType::e4m3, DType::e5m2};
constexpr DType code_types[] = {DType::e4m3, DType::e5m2, DType::int8};

View stacked(View matrices) {
  if (matrices.shape.size() == 3) return matrices;
  matrices.strides.insert(0, matrices.size());
  matrices.shape.insert(0, 1);
  return matrices;
}

/// Turns both if `wide` is column-major, so that it needs no copy.
void follow_memory_order(View& wide, Matrix& codes) {
  if (wide.contiguous() || !wide.transposed().contiguous()) return;
  wide = wide.transposed();
  codes = codes.transposed();
}

/// Calls `kernel(x, codes)` with stacks in the orders that the kernels take.
template <class Kernel>
void write_codes(Device& device, View x, Matrix codes, const Kernel& kernel) {
  if (x.size() == 0) return;
  follow_memory_order(x, codes);
  const Array values = detail::contiguous_input(device, x);
  // A GPU writes column-major codes itself, since its products want them.
  const bool transposed =
      device.preferences().tensor_cores && !codes.values.contiguous() && codes.values.transposed().contiguous();
  const ContiguousOutput room(device, transposed ? codes.values.transposed() : codes.values);
  const View to = stacked(room.view());
  kernel(stacked(values.view()), Matrix{transposed ? to.transposed() : to, stacked(codes.scales.value()), codes.block});
  room.deliver();
}

View values_to_quantize(RawCall& call, const ConstBuffer& x, const Buffer& codes) {
  call.require_matrices("x", x.shape);
  const View values = call.input("x", x, detail::real_types);
  call.require_shape("codes", codes.shape, x.shape, "that of x");
  return values;
}

}  // namespace

void quantize(Device& device, const ConstBuffer& x, const Buffer& codes, const Buffer& scales, ScaleBlock block,
              const QuantizeOptions& options) {
  RawCall call("quantize", device);
  const View values = values_to_quantize(call, x, codes);
  const Matrix target = call.with_output_scales("x", call.output("codes", codes, fp8_types), scales, block);
  if (values.size() == 0) {
    const ContiguousOutput room(device, target.scales.value());
    device.run(detail::kernels::Fill{room.view(), 1});
    return room.deliver();
  }
  write_codes(device, values, target, [&](const View& from, const Matrix& to) {
    const ContiguousOutput room(device, to.scales.value());
    detail::kernels::Encode encode{from, std::nullopt};
    encode.targets.push_back({.codes = {to.values, room.view(), to.block}, .power_of_two = options.power_of_two});
    device.run(encode);
    room.deliver();
  });
}

void quantize_with_scales(Device& device, const ConstBuffer& x, const Buffer& codes, const ConstBuffer& scales,
                          ScaleBlock block) {
  RawCall call("quantize_with_scales", device);
  const View values = values_to_quantize(call, x, codes);
  Matrix target = call.with_input_scales("x", values, scales, block);
  target.values = call.output("codes", codes, fp8_types);
  write_codes(device, values, target,
              [&](const View& from, const Matrix& to) { device.run(detail::kernels::Quantize{{from}, to}); });
}

void dequantize(Device& device, const Operand& codes, const Buffer& out) {
  RawCall call("dequantize", device);
  call.require_matrices("codes", codes.values.shape);
  Matrix source{call.input("codes", codes.values, code_types)};
  if (codes.scales) source = call.with_input_scales("codes", source.values, *codes.scales, codes.block);
  call.require_shape("out", out.shape, codes.values.shape, "that of the codes");
  View result = call.output("out", out, detail::real_types);
  if (result.size() == 0) return;
  follow_memory_order(result, source);
  const Array contiguous = detail::contiguous_input(device, source.values);
  const ContiguousOutput room(device, result);
  device.run(detail::kernels::Dequantize{{contiguous.view(), source.scales, source.block}, std::nullopt, room.view()});
  room.deliver();
}

}  // namespace tessera::raw

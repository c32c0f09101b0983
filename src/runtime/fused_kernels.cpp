#include "runtime/fused_kernels.hpp"

#include <algorithm>

#include "runtime/rounding.hpp"

namespace tessera::detail {
namespace {

using kernels::BinaryOp;

/// One value for each row of `matrix`, repeated along that row.
View along_rows(const View& values, const View& matrix) {
  return {values.base, values.offset, values.dtype, matrix.shape, {1, 0}};
}

void reduce_rows(Reduction op, const View& matrix, const View& out, Device& device) {
  device.run(
      kernels::Reduce{op, matrix.reshaped({matrix.shape[0], matrix.shape[1], 1}), out.reshaped({out.size(), 1})});
}

void rotate(kernels::Rope rope, const View& from, const View& to, Device& device) {
  rope.x = from.reshaped(rope.x.shape);
  rope.out = to.reshaped(rope.x.shape);
  device.run(rope);
}

template <class Part>
  requires only_for_gpus<kernels::Merged<Part>>
void run_apart(const kernels::Merged<Part>& merged, Device& device) {
  for (const Part& part : merged.parts) device.run(part);
}

void run_apart(const kernels::RmsNorm& kernel, Device& device) {
  if (kernel.sum) device.run(kernels::Binary{BinaryOp::add, kernel.sum->a, kernel.sum->b, kernel.x});
  const Array normed = kernel.rope || kernel.only_statistics ? device.empty(kernel.x.dtype, kernel.x.shape) : Array();
  device.run(kernels::RmsNorm{kernel.x, kernel.scale, normed ? normed.view() : kernel.out, kernel.inverse_rms,
                              kernel.epsilon});
  if (kernel.rope && !kernel.only_statistics) rotate(*kernel.rope, normed.view(), kernel.out, device);
}

void run_apart(const kernels::RmsNormGradient& kernel, Device& device) {
  const Array turned = kernel.rope ? device.empty(kernel.grad.dtype, kernel.grad.shape) : Array();
  if (kernel.rope) rotate(*kernel.rope, kernel.grad, turned.view(), device);
  device.run(kernels::RmsNormGradient{kernel.x, kernel.scale, kernel.inverse_rms, turned ? turned.view() : kernel.grad,
                                      kernel.dx, kernel.dscale});
  if (kernel.addend) device.run(kernels::Binary{BinaryOp::add, kernel.dx, *kernel.addend, kernel.dx});
}

void run_apart(const kernels::Proportions& kernel, Device& device) {
  const auto& [x, out, totals, softmax, epsilon, factor] = kernel;
  if (softmax) {
    const Array shifted = device.empty(DType::float32, x.shape);
    reduce_rows(Reduction::max, x, totals, device);
    device.run(kernels::Binary{BinaryOp::subtract, x, along_rows(totals, x), shifted.view()});
    device.run(kernels::Unary{kernels::UnaryOp::exp, shifted.view(), out});
  }
  reduce_rows(Reduction::sum, softmax ? out : x, totals, device);
  if (epsilon != 0) device.run(kernels::Affine{totals, totals, 1, epsilon});
  device.run(kernels::Binary{BinaryOp::divide, softmax ? out : x, along_rows(totals, x), out});
  if (factor != 1) device.run(kernels::Affine{out, out, factor, 0});
}

void run_apart(const kernels::ProportionsGradient& kernel, Device& device) {
  const auto& [forward, grad, dx] = kernel;
  const Array dots = device.empty(DType::float32, forward.totals.shape);
  device.run(kernels::Binary{BinaryOp::multiply, grad, forward.out, dx});
  reduce_rows(Reduction::sum, dx, dots.view(), device);
  device.run(kernels::Affine{grad, dx, forward.factor, 0});
  device.run(kernels::Binary{BinaryOp::subtract, dx, along_rows(dots.view(), dx), dx});
  device.run(forward.softmax ? kernels::Binary{BinaryOp::multiply, dx, forward.out, dx}
                             : kernels::Binary{BinaryOp::divide, dx, along_rows(forward.totals, dx), dx});
}

void encode_in_passes(const View& tensor, const FixedList<kernels::Encode::Target, 2>& targets, Device& device) {
  for (const auto& [codes, factors, factor_block, power_of_two, counts] : targets) {
    const kernels::Matrix x{tensor, factors, factor_block};
    device.run(kernels::BlockStatistic{x, codes.block, codes.scales.value()});
    device.run(kernels::ScalesFromRange{*codes.scales, *codes.scales, codes.values.dtype, power_of_two});
    device.run(kernels::Quantize{x, codes, counts});
  }
}

void store_rows(const View& x, const kernels::Encode::Rows& rows, const View& out, Device& device) {
  const Dims shape{out.shape[0] * out.shape[1], out.shape[2]};
  const Array wide = rows.column_weights ? device.empty(DType::float32, shape) : Array();
  device.run(
      kernels::GatherRows{x.at(0), rows.index, rows.weights, wide ? wide.view() : out.reshaped(shape), rows.divisor});
  if (!rows.column_weights) return;
  const View& columns = *rows.column_weights;
  device.run(kernels::Binary{BinaryOp::multiply,
                             wide.view(),
                             {columns.base, columns.offset, columns.dtype, shape, {0, 1}},
                             out.reshaped(shape)});
}

void run_apart(const kernels::Encode& kernel, Device& device) {
  if (!kernel.up && !kernel.rows) return encode_in_passes(kernel.x, kernel.targets, device);
  const Array tensor = device.empty(kernel.x.dtype, kernel.shape());
  if (kernel.rows) {
    store_rows(kernel.x, *kernel.rows, tensor.view(), device);
  } else if (kernel.grad) {
    const Array dup = device.empty(kernel.x.dtype, kernel.shape());
    device.run(kernels::SwiGluGradient{kernel.x, kernel.up.value(), *kernel.grad, tensor.view(), dup.view()});
    encode_in_passes(dup.view(), kernel.up_targets, device);
  } else {
    device.run(kernels::SwiGlu{kernel.x, kernel.up.value(), tensor.view()});
  }
  encode_in_passes(tensor.view(), kernel.targets, device);
}

void run_apart(const kernels::TransposedGroupedGemm& kernel, Device& device) {
  const Array room = device.empty(kernel.out.dtype, kernel.out.shape);
  device.run(kernels::TransposedGroupedGemm{kernel.a, kernel.b, kernel.sizes, room.view(), kernel.sizes_on_host});
  device.run(kernels::Binary{BinaryOp::add, kernel.out, room.view(), kernel.out});
}

void run_apart(const kernels::CrossEntropy& kernel, Device& device) {
  kernels::CrossEntropy wide = kernel;
  wide.narrow_gradient.reset();
  device.run(wide);
  device.run(kernels::Copy{kernel.logits, kernel.narrow_gradient.value()});
}

/// A thread keeps the angles of one pack of a head, and finds its partners in another whole pack.
bool gpu_rotates(const kernels::Rope& rope) {
  return !rope.interleaved && rope.frequencies.size() % 8 == 0 && rope.x.shape[3] <= 256 && rope.x.size() > 0;
}

// Whether a GPU, or else a CPU, lacks a kernel.
template <class Kernel>
bool lacks(bool gpu, const Kernel& /*kernel*/) {
  return !gpu && only_for_gpus<Kernel>;
}
bool lacks(bool gpu, const kernels::TransposedGroupedGemm& kernel) { return !gpu && kernel.accumulate; }
bool lacks(bool gpu, const kernels::CrossEntropy& kernel) { return !gpu && kernel.narrow_gradient; }
bool lacks(bool gpu, const kernels::RmsNorm& kernel) {
  const bool with_stream = kernel.sum || kernel.only_statistics;
  return kernel.rope ? !gpu || with_stream || !gpu_rotates(*kernel.rope) : !gpu && with_stream;
}
bool lacks(bool gpu, const kernels::RmsNormGradient& kernel) {
  return kernel.rope ? !gpu || kernel.addend || !gpu_rotates(*kernel.rope) : !gpu && kernel.addend;
}
bool lacks(bool gpu, const kernels::Encode& kernel) {
  if (!gpu) return kernel.rows || kernel.grad;
  const auto suits = [&](const kernels::Encode::Target& target) {
    return gpu_encodes(kernel.shape(), target.codes.block);
  };
  return !std::ranges::all_of(kernel.targets, suits) || !std::ranges::all_of(kernel.up_targets, suits);
}

template <class Kernel>
concept HasParts = requires(const Kernel& kernel, Device& device) { run_apart(kernel, device); };

}  // namespace

bool gpu_encodes(const Dims& shape, ScaleBlock block) {
  const auto fits = [](std::int64_t side, std::int64_t extent) {
    return side == 1 || side == gpu_encode_tile || side >= extent;
  };
  const std::int64_t tiles = shape[0] * ceil_div(shape[1], gpu_encode_tile) * ceil_div(shape[2], gpu_encode_tile);
  return tiles > 0 && tiles < 1 << 30 && (block.rows > 1 || block.columns > 1) && fits(block.rows, shape[1]) &&
         fits(block.columns, shape[2]);
}

bool spans_gpu_tiles(const kernels::Matrix& codes) {
  const Dims& shape = codes.values.shape;
  return std::min(codes.block.rows, shape[1]) > gpu_encode_tile ||
         std::min(codes.block.columns, shape[2]) > gpu_encode_tile ||
         (shape[0] > 1 && codes.scales.value().strides[0] == 0);
}

bool runs_in_parts(const kernels::Kernel& kernel, const Device& device) {
  const auto is_lacking = [&device]<class Kernel>(const Kernel& fused) {
    return HasParts<Kernel> && lacks(device.preferences().gpu_fusions, fused);
  };
  return std::visit(is_lacking, kernel);
}

void run_parts(const kernels::Kernel& kernel, Device& device) {
  const auto run = [&device]<class Kernel>(const Kernel& fused) {
    if constexpr (HasParts<Kernel>) run_apart(fused, device);
  };
  std::visit(run, kernel);
}

}  // namespace tessera::detail

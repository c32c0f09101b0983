#include "runtime/fused_kernels.hpp"

#include <algorithm>

#include "runtime/rounding.hpp"

namespace tessera::detail {
namespace {

template <class Product>
void run_and_add(Product product, Device& device) {
  const View sum = product.out;
  const Array term = device.empty(sum.dtype, sum.shape);
  product.out = term.view();
  device.run(product);
  device.run(kernels::Binary{kernels::BinaryOp::add, sum, product.out, sum});
}

template <class Product>
void run_apart(const kernels::Merged<Product>& merged, Device& device) {
  device.run(merged.parts[0]);
  for (Product part : merged.parts.subspan(1)) {
    if constexpr (requires { part.accumulate; }) {
      part.accumulate = merged.summed;
      device.run(part);
    } else {
      merged.summed ? run_and_add(part, device) : device.run(part);
    }
  }
}

void run_apart(const kernels::Encode& kernel, Device& device) {
  const Array gated = kernel.up ? device.empty(kernel.x.dtype, kernel.x.shape) : Array();
  if (kernel.up) device.run(kernels::SwiGlu{kernel.x, *kernel.up, gated.view()});
  for (const auto& [codes, factors, factor_block, power_of_two, counts] : kernel.targets) {
    const kernels::Matrix x{kernel.up ? gated.view() : kernel.x, factors, factor_block};
    device.run(kernels::BlockStatistic{x, codes.block, codes.scales.value()});
    device.run(kernels::ScalesFromRange{*codes.scales, *codes.scales, codes.values.dtype, power_of_two});
    device.run(kernels::Quantize{x, codes, counts});
  }
}

void run_apart(const kernels::TransposedGroupedGemm& kernel, Device& device) {
  kernels::TransposedGroupedGemm term = kernel;
  term.accumulate = false;
  run_and_add(term, device);
}

void run_apart(const kernels::CrossEntropy& kernel, Device& device) {
  kernels::CrossEntropy wide = kernel;
  wide.narrow_gradient.reset();
  device.run(wide);
  device.run(kernels::Copy{kernel.logits, kernel.narrow_gradient.value()});
}

template <class Kernel>
concept HasParts = requires(const Kernel& kernel, Device& device) { run_apart(kernel, device); };

}  // namespace

bool gpu_encodes(const Dims& shape, ScaleBlock block) {
  const auto fits = [](std::int64_t side, std::int64_t extent) {
    return side == 1 || side == gpu_encode_tile || extent <= std::min(side, gpu_encode_tile);
  };
  const std::int64_t tiles = shape[0] * ceil_div(shape[1], gpu_encode_tile) * ceil_div(shape[2], gpu_encode_tile);
  return tiles > 0 && tiles < 1 << 30 && (block.rows > 1 || block.columns > 1) && fits(block.rows, shape[1]) &&
         fits(block.columns, shape[2]);
}

bool runs_in_parts(const kernels::Kernel& kernel, const Device& device) {
  if (!std::visit([]<class Kernel>(const Kernel&) { return HasParts<Kernel>; }, kernel)) return false;
  const bool like_cpu = device.preferences().fuses;
  if (const auto* outer = std::get_if<kernels::TransposedGroupedGemm>(&kernel)) return like_cpu && outer->accumulate;
  if (const auto* loss = std::get_if<kernels::CrossEntropy>(&kernel)) return like_cpu && loss->narrow_gradient;
  const auto* encode = std::get_if<kernels::Encode>(&kernel);
  const auto suits_gpu = [&](const kernels::Encode::Target& target) {
    return !target.factors && gpu_encodes(encode->x.shape, target.codes.block);
  };
  return !like_cpu && (encode == nullptr || !std::ranges::all_of(encode->targets, suits_gpu));
}

void run_parts(const kernels::Kernel& kernel, Device& device) {
  const auto run = [&device]<class Kernel>(const Kernel& fused) {
    if constexpr (HasParts<Kernel>) run_apart(fused, device);
  };
  std::visit(run, kernel);
}

}  // namespace tessera::detail

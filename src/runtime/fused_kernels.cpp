#include "runtime/fused_kernels.hpp"

namespace tessera::detail {
namespace {

template <class Product>
void run_apart(const kernels::Merged<Product>& merged, Device& device) {
  device.run(merged.parts[0]);
  for (Product part : merged.parts.subspan(1)) {
    const View sum = part.out;
    const Array term = merged.summed ? device.empty(sum.dtype, sum.shape) : Array();
    if (merged.summed) part.out = term.view();
    device.run(part);
    if (merged.summed) device.run(kernels::Binary{kernels::BinaryOp::add, sum, part.out, sum});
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

void run_apart(const kernels::AdamW& kernel, Device& device) {
  kernels::AdamW update = kernel;
  update.working_copy.reset();
  device.run(update);
  device.run(kernels::Copy{kernel.weights, kernel.working_copy.value()});
}

template <class Kernel>
concept HasParts = requires(const Kernel& kernel, Device& device) { run_apart(kernel, device); };

}  // namespace

bool is_fused(const kernels::Kernel& kernel) {
  if (const auto* update = std::get_if<kernels::AdamW>(&kernel)) return update->working_copy.has_value();
  return std::visit([]<class Kernel>(const Kernel&) { return HasParts<Kernel>; }, kernel);
}

void run_parts(const kernels::Kernel& kernel, Device& device) {
  const auto run = [&device]<class Kernel>(const Kernel& fused) {
    if constexpr (HasParts<Kernel>) run_apart(fused, device);
  };
  std::visit(run, kernel);
}

}  // namespace tessera::detail

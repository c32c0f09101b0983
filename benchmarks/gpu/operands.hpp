#pragma once
// Random operands that are made on the device, so that full sizes cost no time on the host.

#include <cstdint>
#include <optional>

#include "tessera/runtime/device.hpp"

namespace tessera::bench {

struct Operand {
  Array values, scales;
  detail::kernels::Matrix matrix;
};

/// The same calls give the same values on every device.
class RandomOperands {
 public:
  explicit RandomOperands(Device& device) : device_(device) {}

  /// Standard normal values. Zeros would let a GPU run at a higher clock.
  Array normal(DType dtype, const Dims& shape) {
    const Array values = device_.empty(DType::bfloat16, shape);
    device_.run(detail::kernels::RandomNormal{values.view(), Box::whole(shape).origin, shape, ++seed_});
    return device_.convert(values, dtype);
  }

  /// A matrix or a stack. One in fp8 has scales that all differ.
  Operand matrix(DType dtype, const Dims& shape, ScaleBlock block) {
    const Array values = normal(dtype, shape);
    if (size_of(dtype) > 1) return {values, {}, {values.view(), std::nullopt, block}};
    Dims grid = block.grid(shape[shape.size() - 2], shape.back());
    if (shape.size() == 3) grid.insert(0, shape[0]);
    const Array exponents = normal(DType::float32, grid), scales = device_.empty(DType::float32, grid);
    device_.run(detail::kernels::Unary{detail::kernels::UnaryOp::sigmoid, exponents.view(), scales.view()});
    return {values, scales, {values.view(), scales.view(), block}};
  }

 private:
  Device& device_;
  std::uint64_t seed_ = 0;
};

}  // namespace tessera::bench

#pragma once
// Making and reading fp8 codes in the caller's buffers, which are matrices or stacks of them. Any strides will do, but
// a buffer that is not contiguous goes through a scratch copy.

#include "tessera/raw/buffer.hpp"

namespace tessera::raw {

/// How `quantize` chooses scales.
struct QuantizeOptions {
  bool power_of_two = false;  ///< Rounds each scale up to a power of two.
};

/// Writes a scale for each block of `x`, which is its largest magnitude over the largest code, and then the e4m3 or
/// e5m2 codes nearest to `x / scale`. A block of zeros gets the scale 1, and one with a NaN or an infinity gets NaN.
void quantize(Device& device, const ConstBuffer& x, const Buffer& codes, const Buffer& scales, ScaleBlock block,
              const QuantizeOptions& options = {});

/// The same with scales that the caller chose, as in delayed scaling. Values beyond the codes' range saturate.
void quantize_with_scales(Device& device, const ConstBuffer& x, const Buffer& codes, const ConstBuffer& scales,
                          ScaleBlock block);

/// Writes the values that e4m3, e5m2 or int8 codes stand for, as float32 or bfloat16.
void dequantize(Device& device, const Operand& codes, const Buffer& out);

}  // namespace tessera::raw

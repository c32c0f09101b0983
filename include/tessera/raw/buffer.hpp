#pragma once
// Descriptions of memory that the caller owns. The function that gets one checks it, and throws an `InputError`.

#include <optional>
#include <string_view>

#include "tessera/runtime/device.hpp"
#include "tessera/runtime/scale_block.hpp"

namespace tessera::raw {

/// Whose memory a buffer is in.
struct Location {
  DeviceKind kind = DeviceKind::cpu;  ///< The host's or a GPU's.
  int ordinal = 0;                    ///< Which GPU, as CUDA numbers them. It is 0 for the host.

  friend bool operator==(const Location&, const Location&) = default;
};

/// Elements that a kernel reads.
struct ConstBuffer {
  const void* data = nullptr;    ///< The first element, aligned to its own size.
  DType dtype = DType::float32;  ///< The type of the elements.
  Dims shape{};                  ///< The extents, outermost first.
  Dims strides{};                ///< In elements, and not negative. None means contiguous and row-major.
  /// If set, it must be the device's. A GPU asks the driver in any case, but the CPU has nobody to ask.
  std::optional<Location> location{};

  /// The same memory with its last two dimensions exchanged.
  ConstBuffer transposed() const;
};

/// Elements that a kernel may write. They may not overlap each other, or any other buffer of the call.
struct Buffer {
  ///@{
  /// As in `ConstBuffer`.
  void* data = nullptr;
  DType dtype = DType::float32;
  Dims shape{};
  Dims strides{};
  std::optional<Location> location{};
  Buffer transposed() const;
  ///@}

  /// Any buffer can be read.
  operator ConstBuffer() const { return {data, dtype, shape, strides, location}; }
};

/// A matrix, or a stack of them, that stands for `values[i, j] * scales[i / block.rows, j / block.columns]`.
struct Operand {
  ConstBuffer values;  ///< e4m3, e5m2, int8, bfloat16 or float32.
  /// float32 with any strides, of shape `block.grid(rows, columns)` for each matrix. Extents of 1 may be left out, and
  /// a single scale may serve a whole stack.
  std::optional<ConstBuffer> scales;
  ScaleBlock block;  ///< The elements that share a scale.

  ///@{
  /// Values as they are.
  Operand(const ConstBuffer& unscaled) : values(unscaled) {}
  Operand(const Buffer& unscaled) : values(unscaled) {}
  ///@}
  /// Codes and their scales.
  Operand(const ConstBuffer& codes, const ConstBuffer& code_scales, ScaleBlock scale_block)
      : values(codes), scales(code_scales), block(scale_block) {}

  /// The transpose of each matrix, in the same memory.
  Operand transposed() const;
};

/// The elements of one of `device`'s arrays, for as long as the array lives. A tensor's array must only be read.
Buffer buffer_of(Device& device, const Array& array);

}  // namespace tessera::raw

namespace tessera::detail {

/// The strides of `buffer`, whether or not it states them. It checks them and the extents for the argument `name`.
Dims raw_strides(std::string_view operation, std::string_view name, const raw::ConstBuffer& buffer);

}  // namespace tessera::detail
